"""All that the scheduler knows about why one workload waits."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from sluice.scheduler.cache.pending_queue import in_order
from sluice.scheduler.cache.records import PendingWorkload
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.flavorassigner.node_feasibility import why_never, why_not_now
from sluice.scheduler.flavorassigner.requests import GroupRequest, requests_of
from sluice.scheduler.types import FlavorResource, Key, Resources


class Shortfall(NamedTuple):
    resource: str
    needs: int
    free: int
    possible: int  # with all that the queue could borrow


class FlavorRejection(NamedTuple):
    pod_set: str
    flavor: str
    mismatch: str  # why the pods cannot run there; if empty, there are shortfalls
    shortfalls: tuple[Shortfall, ...]


class QuotaHolder(NamedTuple):
    key: Key
    queue: str
    priority: int
    usage: Resources  # of the quota that the workload could use
    ends_at: float  # infinite without a limit
    protected_until: float


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: str
    message: str
    never: bool  # no amount of waiting helps
    position: int  # from 0
    pending: int  # in its queue, itself included
    boost: int  # what ageing adds to its priority
    refusals: tuple[FlavorRejection, ...] = ()
    nodes: str = ""  # what is missing on them
    holdings: tuple[QuotaHolder, ...] = ()  # in its cohort tree, soonest to end first
    booked: bool = False  # it is the head for which its queue keeps room
    head_starts_at: float | None = None  # if its queue keeps room for anyone
    borrowers: tuple[str, ...] = ()  # the other queues in its tree that borrow


def outline(context: SchedulerContext, entry: PendingWorkload, position: int) -> Diagnosis:
    """The part that is cheap enough to give for every workload in a long queue."""
    reason, message = context.reporter.wait_reason(entry)
    never = reason in ("ExceedsMaxQuota", "NoMatchingFlavor") or message.startswith("can never fit")
    return Diagnosis(reason, message, never, position, len(entry.queue.pending), entry.boost)


def outlines(context: SchedulerContext, keys: Collection[Key]) -> dict[Key, Diagnosis]:
    """Of those that are pending. Each queue is sorted once."""
    entries = context.cache.pending
    return {
        entry.workload.key: outline(context, entry, position)
        for queue in {entries[key].queue for key in keys if key in entries}
        for position, entry in enumerate(in_order(queue.pending))
        if entry.workload.key in keys
    }


def diagnose(context: SchedulerContext, entry: PendingWorkload) -> Diagnosis:
    queue, settings = entry.queue, context.cache.settings
    found = outline(context, entry, queue.order.position(entry))
    needs = [] if queue.inactive else requests_of(entry, settings).needs
    never_placed = nodes = ""
    if entry.may_be_placed and not queue.inactive:
        never_placed = why_never(context.assumed_pods, entry, settings)
        nodes = never_placed or why_not_now(context.assumed_pods, entry, settings)
    reservation = context.backfill.reservation(queue) if queue in context.backfill.queues else None
    return replace(
        found,
        never=found.never or bool(never_placed),
        refusals=tuple(refusal for need in needs for refusal in _rejections(entry, need)),
        nodes=nodes,
        holdings=_quota_users(entry, needs),
        booked=reservation is not None and reservation.head is entry,
        head_starts_at=reservation.start if reservation else None,
        borrowers=tuple(
            other.name for other in (queue.root.borrowers.queues if queue.root else ()) if other is not queue
        ),
    )


def _rejections(entry: PendingWorkload, need: GroupRequest) -> list[FlavorRejection]:
    pod_set = entry.workload.pod_sets[need.slot[0]]
    refusals = []
    for (flavor, quotas), mismatch in need.options:
        shortfalls = tuple(
            Shortfall(resource, amount, max(0, quotas[resource].available()), quotas[resource].potential)
            for resource, amount in need.amounts(pod_set.fewest).items()
            if not mismatch and amount > max(0, quotas[resource].available())
        )
        if mismatch or shortfalls:
            refusals.append(FlavorRejection(pod_set.name, flavor.name, mismatch or "", shortfalls))
    return refusals


def _quota_users(entry: PendingWorkload, needs: list[GroupRequest]) -> tuple[QuotaHolder, ...]:
    wanted = {
        FlavorResource(option.flavor.name, resource)
        for need in needs
        for option, mismatch in need.options
        for resource in need.requests
        if not mismatch
    }
    holdings = []
    for queue in entry.queue.root.queues if entry.queue.root else ():
        for admitted in queue.admitted:
            usage: dict[str, int] = {}
            for key in wanted & admitted.usage.keys():
                usage[key.resource] = usage.get(key.resource, 0) + admitted.usage[key]
            if usage and not admitted.gone:
                workload, times = admitted.workload, (admitted.ends_at, admitted.protected_until)
                holdings.append(QuotaHolder(workload.key, queue.name, workload.priority, usage, *times))
    return tuple(sorted(holdings, key=lambda holding: (holding.ends_at, holding.key)))
