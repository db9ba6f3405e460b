"""What the hierarchy imposes on one application, beyond its queue's quota."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from sluice.api import queues_yaml as wire
from sluice.api.config import parse_duration
from sluice.api.queues_yaml import in_scheduler_units
from sluice.scheduler.application_policy import ApplicationPolicy, UserLimit
from sluice.translate.yunikorn.quotas import scheduler_name
from sluice.translate.yunikorn.tree import (
    ANYONE,
    PREEMPTION_DELAY,
    PREEMPTION_POLICY,
    SORT_POLICY,
    QueueInfo,
    QueueTree,
    User,
)

# What counts as equal use in a fair queue that has neither a guarantee nor a max.
_EQUAL_USE = {"cpu": 1000, "memory": 4 * 2**30}


@dataclass(frozen=True, slots=True)
class ApplicationInfo:
    """All that a task's Workload needs to know of its application."""

    queue: str  # the scheduler's name for it
    terms: ApplicationPolicy
    submitted_at: float
    sequence: int
    preemption_delay: float  # seconds
    reserving: bool  # no task may start until its task groups have their room


def terms(tree: QueueTree, path: str, application: str, user: User) -> ApplicationPolicy:
    above = tree.above(path)
    leaf = above[0]
    fence = next((queue for queue in above if queue.properties.get(PREEMPTION_POLICY) == "fence"), None)
    scale = {name: amount for name, amount in (leaf.guaranteed or tree.ceiling(path)).items() if amount}
    fair = leaf.properties.get(SORT_POLICY) == "fair"
    return ApplicationPolicy(
        application,
        tuple(_limits(above, user)),
        fair_scale=tuple((scale or _EQUAL_USE).items()) if fair else (),
        preemptible=leaf.properties.get(PREEMPTION_POLICY) != "disabled",
        # Without a guarantee there is nothing to take back.
        preempts=any(queue.guaranteed for queue in above),
        fence=scheduler_name(fence.path) if fence else "",
    )


def preemption_delay(queue: QueueInfo) -> float:
    """In seconds. Reading the file has warned of a value that is no duration."""
    with contextlib.suppress(ValueError):
        return parse_duration(queue.properties.get(PREEMPTION_DELAY, "0"))
    return 0.0


def _limits(above: list[QueueInfo], user: User) -> Iterator[UserLimit]:
    group = _group(above, user)
    for queue in above:
        if queue.max_applications:
            yield UserLimit(f"queue {queue.path}", applications=queue.max_applications)
        own = _naming(queue, "users", user.name) or _naming(queue, "users", ANYONE)
        shared = _naming(queue, "groups", group)
        for who, limit in ((f"user {user.name}", own), (f"group {group}", shared)):
            if limit:
                resources = tuple(in_scheduler_units(limit.maxresources).items())
                yield UserLimit(f"{who} in queue {queue.path}", resources, limit.maxapplications)


def _group(above: list[QueueInfo], user: User) -> str:
    """An application counts for one group: the first of its user's that a limit names, from the leaf up."""
    for queue in above:
        for name in (name for limit in queue.limits for name in limit.groups):
            if name in user.groups or (name == ANYONE and user.groups):
                return name
    return ""


def _naming(queue: QueueInfo, kind: str, name: str) -> wire.LimitConfig | None:
    return next((limit for limit in queue.limits if name in getattr(limit, kind)), None)
