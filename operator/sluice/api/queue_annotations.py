"""A ClusterQueue's annotations: run times, backfill, ageing, and what becomes of work that cannot go on."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from sluice.api.scalars import LARGEST_INT32, parse_count, parse_flag, parse_span
from sluice.scheduler.types import Ageing, Timing

BACKFILL = "sluice.dev/backfill"
DEFAULT_RUN_TIME = "sluice.dev/default-run-time"
MAX_RUN_TIME = "sluice.dev/max-run-time"
MIN_RUN_TIME = "sluice.dev/min-run-time"
AGEING_INTERVAL = "sluice.dev/ageing-interval"
AGEING_STEP = "sluice.dev/ageing-step"
AGEING_CAP = "sluice.dev/ageing-cap"
QUOTA_SHARE = "sluice.dev/quota-share"
MAX_PER_USER = "sluice.dev/max-per-user"  # user_annotations.py reads this and the next.
ALLOWED_PRIORITY_CLASSES = "sluice.dev/priority-classes"
ANNOTATIONS = (
    BACKFILL,
    DEFAULT_RUN_TIME,
    MAX_RUN_TIME,
    MIN_RUN_TIME,
    AGEING_INTERVAL,
    AGEING_STEP,
    AGEING_CAP,
    QUOTA_SHARE,
    MAX_PER_USER,
    ALLOWED_PRIORITY_CLASSES,
)

ON_TIME_LIMIT = "sluice.dev/on-time-limit"
ON_NODE_LOSS = "sluice.dev/on-node-loss"
VICTIM_ORDER = "sluice.dev/victim-order"
ORDER = "sluice.dev/order"
FAIL, REQUEUE, LEAST_LOST_WORK, WFP = "Fail", "Requeue", "LeastLostWork", "WFP"
# The first choice of each is its default.
CHOICES = {
    ON_TIME_LIMIT: ("Deactivate", FAIL),
    ON_NODE_LOSS: ("Wait", REQUEUE),
    ORDER: ("FIFO", WFP),
    VICTIM_ORDER: ("LatestAdmitted", LEAST_LOST_WORK),
}

T = TypeVar("T")


def read_timing(annotations: Mapping[str, str]) -> tuple[Timing, list[str]]:
    """Returns what the annotations set, and their problems, each as "field.path: cause"."""
    problems: list[str] = []

    def report(key: str, cause: object) -> None:
        problems.append(f"metadata.annotations[{key}]: {cause}")

    def read(key: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(annotations[key]) if key in annotations else None
        except ValueError as error:
            report(key, error)
            return None

    default, most = read(DEFAULT_RUN_TIME, _seconds), read(MAX_RUN_TIME, _seconds)
    if default and most and default > most:
        report(DEFAULT_RUN_TIME, f"{default} s is more than the {most} s of {MAX_RUN_TIME}")
    interval, step, cap = read(AGEING_INTERVAL, _seconds), read(AGEING_STEP, _count), read(AGEING_CAP, _count)
    if any(key in annotations for key in (AGEING_INTERVAL, AGEING_STEP, AGEING_CAP)):
        for key in (AGEING_INTERVAL, AGEING_CAP):
            if key not in annotations:
                report(key, "is missing, and ageing needs it")
    ageing = Ageing(interval, step or 1, cap) if interval and cap else None
    timing = Timing(bool(read(BACKFILL, _flag)), default, most, read(MIN_RUN_TIME, parse_span) or 0.0, ageing)
    return timing, problems


def _flag(text: str) -> bool:
    if (flag := parse_flag(text)) is None:
        raise ValueError(f"must be true or false, not {text!r}")
    return flag


def _seconds(text: str) -> int:
    seconds = parse_span(text)
    if not 1 <= seconds <= LARGEST_INT32:
        raise ValueError(f"must be from 1 to {LARGEST_INT32} seconds, not {text!r}")
    return round(seconds)


def _count(text: str) -> int:
    if not (count := parse_count(text)):
        raise ValueError(f"must be a whole number from 1 to {LARGEST_INT32}, not {text!r}")
    return count


def policy_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    for key, choices in CHOICES.items():
        if key in annotations and annotations[key] not in choices:
            yield f"metadata.annotations[{key}]: must be {' or '.join(choices)}, not {annotations[key]!r}"
