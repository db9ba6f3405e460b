"""A queues.yaml on disk, by itself or in its ConfigMap."""

from pathlib import Path

from sluice.api import yaml_file
from sluice.errors import UserError
from sluice.facts.yunikorn import checks, configmaps
from sluice.facts.yunikorn.tree import Tree


def read_file(file: Path) -> tuple[str, Tree, list[str]]:
    """Its text, its hierarchy, and warnings."""
    where = str(file)
    try:
        text = yaml_file.text(file)
        documents = [each for each in yaml_file.parse(text, yaml_file.TextLoader) if isinstance(each, dict)]
        if maps := [each for each in documents if each.get("kind") == "ConfigMap"]:
            settings = configmaps.settings_of(maps)
            if not settings.text:
                raise ValueError(
                    f"no ConfigMap named {' or '.join(configmaps.NAMES)} has the key {settings.key}"
                )
            text, where = settings.text, f"{file}: {settings.key}"
        tree, warnings = checks.load(text)
    except ValueError as error:
        raise UserError(f"{where}: {error}") from None
    return text, tree, [f"{where}: {warning}" for warning in warnings]
