"""A queues.yaml on disk, by itself or in its ConfigMap."""

from pathlib import Path

from pydantic import ValidationError

from sluice.api import yaml_file
from sluice.api.base import Model, Obj, ObjectMeta, empty
from sluice.api.parse_errors import describe
from sluice.errors import UserError
from sluice.translate.yunikorn import configmaps, validation
from sluice.translate.yunikorn.tree import QueueTree


class _ConfigMap(Model):
    metadata: ObjectMeta
    data: dict[str, str | None] = empty(dict, "Text by key.")
    binary_data: dict[str, str] = empty(dict, "Base64 by key.")


def read_file(file: Path) -> tuple[str, QueueTree, list[str]]:
    """Its text, its hierarchy, and warnings."""
    where = str(file)
    try:
        text = yaml_file.text(file)
        documents = [each for each in yaml_file.parse(text, yaml_file.TextLoader) if isinstance(each, dict)]
        if maps := [_config_map(each) for each in documents if each.get("kind") == "ConfigMap"]:
            settings = configmaps.settings_of(maps)
            if not settings.text:
                raise ValueError(
                    f"no ConfigMap named {' or '.join(configmaps.NAMES)} has the key {settings.key}"
                )
            text, where = settings.text, f"{file}: {settings.key}"
        tree, warnings = validation.load(text)
    except ValueError as error:
        raise UserError(f"{where}: {error}") from None
    return text, tree, [f"{where}: {warning}" for warning in warnings]


def _config_map(obj: Obj) -> Obj:
    """No API server has checked this one."""
    try:
        found = _ConfigMap.model_validate(obj)
    except ValidationError as error:
        raise ValueError(f"ConfigMap: {'; '.join(describe(error))}") from None
    data = {key: text or "" for key, text in found.data.items()}
    return {"metadata": {"name": found.metadata.name}, "data": data, "binaryData": found.binary_data}
