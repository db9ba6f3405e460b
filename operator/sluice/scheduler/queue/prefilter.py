"""Tells cheaply when nobody in a queue could start, so that a round need not try them one by one."""

from sluice.scheduler.cache.records import ClusterQueueNode, RootCohort
from sluice.scheduler.flavorassigner.requests import has_quota
from sluice.scheduler.types import SchedulerSettings


def may_admit_any(root: RootCohort, queue: ClusterQueueNode, settings: SchedulerSettings) -> bool:
    """False only if, as things stand, none of its workloads can fit or preempt."""
    if queue.inactive or not queue.order.classes:
        return False
    policy = queue.spec.preemption
    if policy.within_queue != "Never" and queue.admitted:
        ceiling = queue.order.top_priority() - (policy.within_queue == "LowerPriority")
        if queue.admitted[0].reservation.evicting or queue.admitted[0].workload.priority <= ceiling:
            return True
    reclaims = policy.reclaim != "Never" and root.borrowers.besides(queue)
    if reclaims and (settings.fair_strategies or policy.while_borrowing != "Never" or len(queue.cohorts) > 1):
        return True
    if queue.spec.strict_fifo and not reclaims:
        head = queue.order.head()
        return head is not None and (head.may_be_placed or has_quota(head, settings))
    return _min_requests_fit(queue, reclaims)


def _min_requests_fit(queue: ClusterQueueNode, reclaims: bool) -> bool:
    """One that `reclaims` may also have what is unused of the queue's own quota."""
    least = queue.order.min_requests.least()
    for options in queue.options:
        for _, quotas in options:
            for resource, quota in quotas.items():
                amount = least.get(resource)
                if (
                    amount
                    and amount > quota.available()
                    and not (reclaims and quota.used + amount <= quota.total)
                ):
                    break
            else:
                break
        else:
            if options:
                return False
    return True
