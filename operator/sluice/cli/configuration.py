"""The operator's Configuration, for commands that must decide as it does."""

import sys
import tempfile
from pathlib import Path

from sluice.api.config import Configuration, load_configuration
from sluice.api.resources import CONFIG_MAPS
from sluice.kube.client import ApiError, Client
from sluice.replica import OWN_NAMESPACE

_NAME, _KEY = "sluice-config", "config.yaml"


def read(path: Path | None) -> Configuration:
    configuration, warnings = load_configuration(path)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return configuration


async def of_operator(client: Client, path: Path | None) -> Configuration:
    """From the file, else from the chart's ConfigMap if the caller may read that, else the defaults."""
    if path:
        return read(path)
    for namespace in (OWN_NAMESPACE, ""):
        try:
            maps = [
                each
                async for each in client.list(CONFIG_MAPS, namespace, fieldSelector=f"metadata.name={_NAME}")
            ]
        except ApiError as error:
            if error.status != 403:
                raise
            continue
        if found := next((each for each in maps if _KEY in each.get("data", ())), None):
            with tempfile.TemporaryDirectory() as directory:
                (file := Path(directory, _KEY)).write_text(found["data"][_KEY], encoding="utf-8")
                configuration, _ = load_configuration(file)
            return configuration.model_copy(update={"namespace": found["metadata"]["namespace"]})
    return Configuration()
