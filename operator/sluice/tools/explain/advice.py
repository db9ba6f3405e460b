"""Suggests what would let a waiting workload start."""

import math
from collections.abc import Iterator

from sluice.api import keys, queue_annotations
from sluice.api.scalars import format_span
from sluice.scheduler.diagnosis.detail import Diagnosis, FlavorRejection
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.types import UNQUEUED, WorkloadInfo
from sluice.state.queue_sync import QueueSync


def advise(found: Diagnosis, workload: WorkloadInfo, queue_sync: QueueSync, now: float) -> Iterator[str]:
    # YuniKorn's queues are not Kubernetes objects, and its tasks ignore Kueue's labels.
    in_file = queue_sync.only_declared(workload.queue)
    if found.reason in ("Misconfigured", "Suspended"):
        yield f"Use another queue, or ask an administrator about ClusterQueue {workload.queue}."
        return
    if found.reason == "NoMatchingFlavor":
        yield "Change its requests, node selector or tolerations to suit a flavor, or use another queue."
        return
    if found.reason in ("WaitingForQuota", "ExceedsMaxQuota"):
        yield from _on_quota(found, workload, in_file)
    if found.nodes:
        yield "Make its pods smaller or fewer, loosen their constraints, or add nodes that suit them."
    if found.never:
        return
    if in_file or workload.queue == UNQUEUED:
        if found.position:
            yield f"Give its pods a higher priorityClassName to pass the {found.position} ahead."
        return
    gap = 0.0 if found.has_head_reservation or found.head_starts_at is None else found.head_starts_at - now
    if 1 <= gap < (workload.run_limit or math.inf):
        yield f"Give it a time limit under {format_span(gap)} (the label {keys.MAX_EXECUTION_TIME}) to backfill."
    if found.position:
        yield f"Give it a higher priority (the label {keys.PRIORITY_CLASS}) to pass the {found.position} ahead."
    yield from _on_policy(found, workload, queue_sync)


def _on_quota(found: Diagnosis, workload: WorkloadInfo, in_file: bool) -> Iterator[str]:
    def distance(refusal: FlavorRejection) -> tuple[bool, int]:
        """A flavor that has none of a resource, such as GPUs on CPU nodes, is the last to ask more of."""
        return not all(each.possible for each in refusal.shortfalls), len(refusal.shortfalls)

    nearest = min((refusal for refusal in found.rejections if refusal.shortfalls), key=distance, default=None)
    if nearest is None:
        return
    room = {s.resource: (s.needs, s.possible if found.never else s.free) for s in nearest.shortfalls}
    room = {resource: (needs, has) for resource, (needs, has) in room.items() if needs > has}
    if room and all(has for _, has in room.values()):
        yield f"Ask for at most {_amounts({r: has for r, (_, has) in room.items()})} in all."
    if room:
        more = _amounts({resource: needs - has for resource, (needs, has) in room.items()})
        if in_file:
            yield f"Have the max of queue {workload.queue}, or of one above it, raised by {more} in queues.yaml."
        else:
            yield f"Have the quota of flavor {nearest.flavor} in ClusterQueue {workload.queue} raised by {more}."


def _on_policy(found: Diagnosis, workload: WorkloadInfo, queue_sync: QueueSync) -> Iterator[str]:
    entry = queue_sync.cluster_queues.get(workload.queue)
    if entry is None:
        return
    policy = entry.obj.spec.preemption
    own = [user for user in found.quota_users if user.queue == workload.queue]
    if policy.within_cluster_queue == "Never" and any(user.priority < workload.priority for user in own):
        yield "Work of lower priority holds quota, but the ClusterQueue's withinClusterQueue is Never."
    if policy.reclaim_within_cohort == "Never" and found.borrowers:
        borrowers = ", ".join(found.borrowers[:5])
        yield f"Others borrow in its cohort ({borrowers}), but the ClusterQueue's reclaimWithinCohort is Never."
    if any(user.ends_at == math.inf for user in found.quota_users):
        yield f"The annotation {queue_annotations.DEFAULT_RUN_TIME} on a ClusterQueue gives all new work a time limit."


def _amounts(amounts: dict[str, int]) -> str:
    return " and ".join(f"{format_amount(name, amount)} {name}" for name, amount in amounts.items())
