"""Jobs to simulate, whatever file they came from."""

import gzip
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sluice.engine.model import PodSet
from sluice.engine.shape import PodShape
from sluice.errors import UserError

GPU = "nvidia.com/gpu"


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    submit: float
    run_time: float | None  # None if it is unknown
    pod_sets: tuple[PodSet, ...]
    limit: float | None = None
    queue: str = ""  # as the trace names it
    namespace: str = ""
    priority: int = 0
    node_fit: bool = False  # a gang, which needs no queue


@dataclass(slots=True)
class Trace:
    jobs: list[Job] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by cause
    notes: list[str] = field(default_factory=list)
    recorded: bool = False  # in a snapshot, so its queues, namespaces and charges are the cluster's own


def pods(count: int, requests: Mapping[str, int]) -> tuple[PodSet, ...]:
    wanted = {resource: amount for resource, amount in requests.items() if amount}
    return (PodSet("main", count, wanted, PodShape(tuple(sorted(wanted.items())))),)


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return (gzip.decompress(content) if path.suffix.lower() == ".gz" else content).decode("utf-8-sig")
    except (OSError, EOFError) as error:
        raise UserError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}: line {line} is not UTF-8 text: save the file as UTF-8") from None
