"""What a queue with a quota share held within that share before it shrank.

Such work borrowed nothing when it started, so other queues must not preempt it as a borrower. The amount falls as
the queue's work ends, and is forgotten once it is within the nominal quota. It never makes room for new work.
"""

from collections.abc import Iterator, Mapping, Set

from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode
from sluice.scheduler.types import ClusterQueueInfo, FlavorResource


def after_edit(queue: ClusterQueueNode, spec: ClusterQueueInfo | None) -> dict[FlavorResource, int]:
    """Returns the most that it may retain under this spec. A change of the share itself is meant to bite."""
    if spec is None or spec.quota_share is None or spec.quota_share != queue.spec.quota_share:
        return {}
    return {key: max(quota.nominal, queue.retained.get(key, 0)) for key, quota in queue.spec.quotas().items()}


def still_held(queue: ClusterQueueNode) -> dict[FlavorResource, int]:
    if not queue.retained:
        return {}
    reserved: Mapping[FlavorResource, int] = queue.counters.reserved
    return {
        key: held
        for key, quota in queue.spec.quotas().items()
        if (held := min(queue.retained.get(key, 0), reserved.get(key, 0))) > quota.nominal
    }


def borrowers(
    queue: ClusterQueueNode, candidates: Iterator[AdmittedWorkload], short: Set[FlavorResource]
) -> Iterator[AdmittedWorkload]:
    """Yields the first candidates that account for what the queue uses beyond both its quota and what it retains."""
    excess = {
        key: quota.used - max(quota.total, queue.retained.get(key, 0))
        for key in short
        if (quota := queue.quotas.get(key))
    }
    for admitted in candidates:
        if admitted.reservation.evicting or any(n > 0 and key in admitted.usage for key, n in excess.items()):
            excess = {key: amount - admitted.usage.get(key, 0) for key, amount in excess.items()}
            yield admitted
        elif all(amount <= 0 for amount in excess.values()):
            return
