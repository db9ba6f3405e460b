"""The operator's Configuration, for commands that must decide as it does."""

import sys
from pathlib import Path

from sluice.api.config import Configuration, load_configuration
from sluice.kube.client import Client
from sluice.tools.installation import sluice_configuration


def read(path: Path | None) -> Configuration:
    configuration, warnings = load_configuration(path)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return configuration


async def of_operator(client: Client, path: Path | None) -> Configuration:
    """From the file, else from the chart's ConfigMap if the caller may read that, else the defaults."""
    if path:
        return read(path)
    return await sluice_configuration(client) or Configuration()
