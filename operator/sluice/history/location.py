"""Says which database keeps the history."""

import os
from pathlib import Path
from typing import Literal, NamedTuple


class Location(NamedTuple):
    engine: Literal["PostgreSQL", "SQLite"]
    path: Path  # the file that holds PostgreSQL's URL, or SQLite's own


def local_file(cluster_uid: str) -> Location:
    """Each cluster has a file of its own, or one's operator would take the other's Workloads for deleted."""
    given = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = given if given.is_absolute() else Path.home() / ".local/state"
    return Location("SQLite", state / "sluice" / f"history-{cluster_uid}.db")
