"""Jobs to simulate, whatever file they came from."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sluice.api import files
from sluice.api.limits import MOST_TRACE_BYTES, MOST_TRACE_LINES
from sluice.errors import UserError
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import PodSetInfo

GPU = "nvidia.com/gpu"


@dataclass(frozen=True, slots=True)
class TraceJob:
    name: str
    submit: float
    run_time: float | None  # None if it is unknown
    pod_sets: tuple[PodSetInfo, ...]
    limit: float | None = None
    queue: str = ""  # as the trace names it
    namespace: str = ""
    priority: int = 0
    node_fit: bool = False  # a gang, which needs no queue


@dataclass(slots=True)
class Trace:
    jobs: list[TraceJob] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by cause
    notes: list[str] = field(default_factory=list)
    recorded: bool = False  # in a snapshot, so its queues, namespaces and charges are the cluster's own


def pods(count: int, requests: Mapping[str, int]) -> tuple[PodSetInfo, ...]:
    wanted = {resource: amount for resource, amount in requests.items() if amount}
    return (PodSetInfo("main", count, wanted, PodShape(tuple(sorted(wanted.items())))),)


def read_bytes(path: Path) -> bytes:
    try:
        return files.read(path, MOST_TRACE_BYTES)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None


def as_text(path: Path, content: bytes, errors: str = "strict") -> str:
    """Of a file that has a job or a node on each line. `errors` is as for `bytes.decode`."""
    if max(content.count(b"\n"), content.count(b"\r")) > MOST_TRACE_LINES:
        raise UserError(f"{path}: has more than {MOST_TRACE_LINES:,} lines, which is the limit")
    try:
        return content.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}: line {line} is not UTF-8 text: save the file as UTF-8") from None
