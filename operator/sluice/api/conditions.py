"""Status conditions, and the timestamps in them."""

import time
from datetime import datetime

from sluice.api.base import Condition

ACTIVE = "Active"
EXHAUSTED = "Exhausted"
ACCEPTED, CLEAR = "Accepted", "Clear"
QUOTA_SHARE = "sluice.dev/QuotaShare"
MOVED = "sluice.dev/Moved"
QUOTA_RESERVED = "QuotaReserved"
ADMITTED = "Admitted"
EVICTED = "Evicted"
PREEMPTED = "Preempted"
REQUEUED = "Requeued"
DEACTIVATION_TARGET = "DeactivationTarget"
PODS_READY = "PodsReady"
WAITING_FOR_REPLACEMENTS = "WaitingForReplacementPods"
PODS_SCHEDULED = "PodsScheduled"
RESIZED = "sluice.dev/Resized"  # since when a slice holds its job's quota, in place of a smaller one
SHRINKING = "sluice.dev/Shrinking"
FINISHED = "Finished"

_LONGEST_MESSAGE = 4096  # In characters. The schema allows more, but nobody reads that much.


def seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def find(conditions: list[Condition], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def find_true(conditions: list[Condition], kind: str) -> Condition | None:
    """Returns the condition of this type, if its status is True."""
    condition = find(conditions, kind)
    return condition if condition and condition.status == "True" else None


def clipped(message: str) -> str:
    return message[:_LONGEST_MESSAGE]


def put(
    conditions: list[Condition],
    kind: str,
    holds: bool,
    reason: str,
    message: str,
    *,
    now: float,
    generation: int | None,
) -> None:
    """Sets a condition. Its time moves only when its status does, so timers can count from it."""
    status = "True" if holds else "False"
    old = find(conditions, kind)
    new = Condition(
        type=kind,
        status=status,
        reason=reason,
        message=clipped(message),
        last_transition_time=old.last_transition_time if old and old.status == status else timestamp(now),
        observed_generation=generation,
    )
    if old:
        conditions[conditions.index(old)] = new
    else:
        conditions.append(new)


def remove(conditions: list[Condition], kind: str) -> None:
    conditions[:] = [condition for condition in conditions if condition.type != kind]
