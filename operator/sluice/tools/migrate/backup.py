"""Saves what a migration may change."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from sluice.api.base import Obj
from sluice.errors import UserError

_SERVERS = ("resourceVersion", "uid", "creationTimestamp", "generation", "managedFields")


def as_list(objects: Sequence[Obj]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=1)


def reapplicable(obj: Obj) -> Obj:
    """Without what the API server fills in, so that kubectl can write it again."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVERS}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def save(parent: Path, files: Mapping[str, str]) -> Path:
    """In a new directory that only its owner can read, since pod templates and Helm's values may hold secrets."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=time.strftime("kueue-backup-%Y%m%d-%H%M%S-"), dir=parent))
        for name, text in files.items():
            (directory / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot save the backup in {parent}, so nothing was changed: {error}") from error
    return directory
