"""Saves what a migration may change, as files that kubectl can apply."""

import json
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from sluice.api.base import Obj
from sluice.errors import UserError

_SERVER_SET = ("resourceVersion", "uid", "creationTimestamp", "generation", "managedFields")


def as_list(objects: Iterable[Obj]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}, indent=1)


def reapplicable(obj: Obj) -> Obj:
    """Returns the object without what the API server fills in, so that kubectl can write it again."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVER_SET}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def save(parent: Path, files: Mapping[str, str]) -> Path:
    """Writes to a new directory that only its owner can read, since pod templates and Helm values may hold secrets."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=time.strftime("kueue-backup-%Y%m%d-%H%M%S-"), dir=parent))
        for name, text in files.items():
            (directory / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot save the backup in {parent}, so nothing was changed: {error}") from error
    return directory
