"""Prints tables, objects and confirmations in kubectl's formats, and defines the flags that choose among them."""

import csv
import json
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.errors import UserError
from sluice.text import printable

if TYPE_CHECKING:
    from sluice.api.base import Obj

_QUIET_SECONDS = 3
_FORMULA = re.compile(r'(^|;)(?=[ "]*[=+@-])')


class ObjectFormat(StrEnum):
    """How a command prints Kubernetes objects."""

    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    NAME = "name"


class ReportFormat(StrEnum):
    """How a command prints a result of its own, such as an explanation."""

    TEXT = "text"
    JSON = "json"


class TableFormat(StrEnum):
    """How a command prints rows that a spreadsheet can take."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"


class DryRun(StrEnum):
    NONE = "none"
    CLIENT = "client"
    SERVER = "server"


OUTPUT = typer.Option("--output", "-o", help="What to print.")
ObjectOutput = Annotated[ObjectFormat | None, OUTPUT]
ReportOutput = Annotated[ReportFormat, OUTPUT]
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
    """Tells someone at a terminal why nothing is printed yet. It uses a thread, since scheduling never yields."""
    words = "Working through the whole cluster, which takes a while when many workloads wait.\n"
    timer = threading.Timer(_QUIET_SECONDS, sys.stderr.write, [words])
    if sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def table(rows: Sequence[Mapping[str, object]], *, headers: bool = True) -> list[str]:
    """Returns aligned lines, with the first row's keys as headers. No cell is blank, so awk can count them."""
    cells = [[key.upper() for key in rows[0]]] if headers and rows else []
    cells += [["-" if cell in (None, "") else printable(str(cell)) for cell in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def reference(obj: "Obj") -> str:
    """Returns the name as kubectl prints it, such as job.batch/train."""
    group = obj["apiVersion"].rpartition("/")[0]
    return f"{obj['kind'].lower()}{'.' * bool(group)}{group}/{obj['metadata']['name']}"


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


@contextmanager
def json_report(output: ReportFormat, **fields: object) -> Iterator["Obj"]:
    """For a command that prints as it goes. It fills in the report, which `-o json` prints even after a failure.

    The running text then goes to standard error.
    """
    report: Obj = fields
    if output is not ReportFormat.JSON:
        yield report
        return
    try:
        with redirect_stdout(sys.stderr):
            yield report
    except UserError as error:
        print_json(report | {"error": str(error)})
        raise
    print_json(report)


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


def _csv_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula, even where it splits cells at a semicolon."""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value


def print_warning(warning: str) -> None:
    print(f"warning: {warning}", file=sys.stderr)


def print_objects(objects: Sequence["Obj"], output: ObjectFormat, *, single: bool = False) -> None:
    import yaml

    for obj in objects:
        obj["metadata"].pop("managedFields", None)
    document = objects[0] if single else {"apiVersion": "v1", "kind": "List", "items": list(objects)}
    if output is ObjectFormat.JSON:
        print_json(document)
    elif output is ObjectFormat.YAML:
        print(yaml.safe_dump(document), end="")
    else:
        for obj in objects:
            print(reference(obj))


def print_manifests(
    objects: Sequence["Obj"], output: ObjectFormat | None, remarks: Sequence[str] = ()
) -> None:
    """Prints objects for `kubectl apply`: by default as YAML documents, under the remarks as comments."""
    import yaml

    if output is ObjectFormat.JSON or output is ObjectFormat.NAME:
        print_objects(objects, output)
        sys.stderr.writelines(f"{remark}\n" for remark in remarks)
        return
    comments = "".join(f"# {remark}\n" for remark in remarks)
    print(comments + yaml.safe_dump_all(objects, sort_keys=False), end="", flush=True)
    if not sys.stdout.isatty():  # Nobody reads what is piped to kubectl.
        sys.stderr.write(comments)


def print_written(obj: "Obj", done: str, flags: WriteFlags) -> None:
    if flags.output and flags.output is not ObjectFormat.WIDE:
        print_objects([obj], flags.output, single=True)
    else:
        suffix = "" if flags.dry_run is DryRun.NONE else f" ({flags.dry_run} dry run)"
        print(f"{reference(obj)} {done}{suffix}")
