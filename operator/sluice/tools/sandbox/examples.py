"""Finds the example manifests, which are inside the package in a wheel and beside it in a checkout."""

from pathlib import Path

import yaml

from sluice.api.base import Obj

_PACKAGE = Path(__file__).resolve().parents[2]
DIRECTORY = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parents[1] / "examples"


def load(name: str) -> list[Obj]:
    return list(yaml.safe_load_all((DIRECTORY / name).read_text()))
