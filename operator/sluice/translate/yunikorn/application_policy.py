"""Works out the limits, ordering and preemption rules that the queue tree imposes on one application."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from sluice.api.config import parse_duration
from sluice.api.queues_yaml import LimitConfig, in_scheduler_units
from sluice.scheduler.types import ApplicationPolicy, UserLimit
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

# These amounts count as equal usage in a fair queue that has neither a guarantee nor a max.
_DEFAULT_FAIR_SCALE = {"cpu": 1000, "memory": 4 * 2**30}


@dataclass(frozen=True, slots=True)
class ApplicationInfo:
    """All that a task's Workload needs to know of its application."""

    queue: str  # the name of its ClusterQueue in the scheduler
    policy: ApplicationPolicy
    submitted_at: float
    sequence: int
    preemption_delay: float  # seconds
    reserving: bool  # no task may start until its task groups are admitted


def policy_for(tree: QueueTree, path: str, application: str, user: User) -> ApplicationPolicy:
    ancestry = tree.ancestry(path)
    leaf = ancestry[0]
    fence = next((queue for queue in ancestry if queue.properties.get(PREEMPTION_POLICY) == "fence"), None)
    scale = {name: amount for name, amount in (leaf.guaranteed or tree.effective_max(path)).items() if amount}
    fair = leaf.properties.get(SORT_POLICY) == "fair"
    return ApplicationPolicy(
        application,
        tuple(_limits(ancestry, user)),
        fair_scale=tuple((scale or _DEFAULT_FAIR_SCALE).items()) if fair else (),
        preemptible=leaf.properties.get(PREEMPTION_POLICY) != "disabled",
        # Without a guarantee there is nothing to reclaim.
        preempts=any(queue.guaranteed for queue in ancestry),
        fence=scheduler_name(fence.path) if fence else "",
    )


def preemption_delay(queue: QueueInfo) -> float:
    """Returns seconds. A value that is no duration counts as zero, and loading the file has warned of it."""
    with contextlib.suppress(ValueError):
        return parse_duration(queue.properties.get(PREEMPTION_DELAY, "0"))
    return 0.0


def _limits(ancestry: list[QueueInfo], user: User) -> Iterator[UserLimit]:
    group = _charged_group(ancestry, user)
    for queue in ancestry:
        if queue.max_applications:
            yield UserLimit(f"queue {queue.path}", applications=queue.max_applications)
        own = _limit_for(queue, "users", user.name) or _limit_for(queue, "users", ANYONE)
        shared = _limit_for(queue, "groups", group)
        for who, limit in ((f"user {user.name}", own), (f"group {group}", shared)):
            if limit:
                resources = tuple(in_scheduler_units(limit.maxresources).items())
                yield UserLimit(f"{who} in queue {queue.path}", resources, limit.maxapplications)


def _charged_group(ancestry: list[QueueInfo], user: User) -> str:
    """Returns the one group that an application counts for: the first that a limit names, from the leaf up."""
    for queue in ancestry:
        for name in (name for limit in queue.limits for name in limit.groups):
            if name in user.groups or (name == ANYONE and user.groups):
                return name
    return ""


def _limit_for(queue: QueueInfo, kind: str, name: str) -> LimitConfig | None:
    return next((limit for limit in queue.limits if name in getattr(limit, kind)), None)
