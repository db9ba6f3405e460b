"""Tables, objects and confirmations, in kubectl's formats."""

import json
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.text import printable

if TYPE_CHECKING:
    from sluice.api.base import Obj

_QUIET_SECONDS = 3


class ObjectFormat(StrEnum):
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    NAME = "name"


class ReportFormat(StrEnum):
    """How a command prints what it has worked out."""

    TEXT = "text"
    JSON = "json"


class DryRun(StrEnum):
    NONE = "none"
    CLIENT = "client"
    SERVER = "server"

    @property
    def params(self) -> dict[str, str]:
        return {"dryRun": "All"} if self is DryRun.SERVER else {}


ObjectOutput = Annotated[ObjectFormat | None, typer.Option("--output", "-o", help="What to print.")]
ReportOutput = Annotated[ReportFormat, typer.Option("--output", "-o", help="What to print.")]
DryRunOption = Annotated[
    DryRun, typer.Option("--dry-run", help="Change nothing: only print, or let the server check it too.")
]


@dataclass(frozen=True)
class WriteFlags:
    """The flags of commands that write an object."""

    dry_run: DryRunOption = DryRun.NONE
    output: ObjectOutput = None


@contextmanager
def slow_read_notice() -> Iterator[None]:
    """Tells someone at a terminal why nothing is printed yet. It takes a thread, since the scheduler never yields."""
    words = "Working through the whole cluster, which takes a while when many workloads wait.\n"
    timer = threading.Timer(_QUIET_SECONDS, sys.stderr.write, [words])
    if sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def table(rows: Sequence[Mapping[str, object]], *, headers: bool = True) -> list[str]:
    """The first row's keys are the columns. No cell is blank, so that awk can count them."""
    cells = [[key.upper() for key in rows[0]]] if headers and rows else []
    cells += [["-" if cell in (None, "") else printable(str(cell)) for cell in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def reference(obj: "Obj") -> str:
    group = obj["apiVersion"].rpartition("/")[0]
    return f"{obj['kind'].lower()}{'.' * bool(group)}{group}/{obj['metadata']['name']}"


def print_objects(objects: Sequence["Obj"], output: ObjectFormat, *, single: bool = False) -> None:
    import yaml

    for obj in objects:
        obj["metadata"].pop("managedFields", None)
    document = objects[0] if single else {"apiVersion": "v1", "kind": "List", "items": list(objects)}
    if output is ObjectFormat.JSON:
        print(json.dumps(document, indent=2))
    elif output is ObjectFormat.YAML:
        print(yaml.safe_dump(document), end="")
    else:
        for obj in objects:
            print(reference(obj))


def print_written(obj: "Obj", done: str, change: WriteFlags) -> None:
    if change.output and change.output is not ObjectFormat.WIDE:
        print_objects([obj], change.output, single=True)
    else:
        print(
            f"{reference(obj)} {done}" + f" ({change.dry_run} dry run)" * (change.dry_run is not DryRun.NONE)
        )
