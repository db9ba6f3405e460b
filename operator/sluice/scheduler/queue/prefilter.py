"""Tells cheaply when nobody in a queue could start, so that a round need not try them one by one."""

from sluice.scheduler.cache.records import ClusterQueueNode, RootCohort
from sluice.scheduler.flavorassigner.requests import has_quota
from sluice.scheduler.types import SchedulerSettings


def has_chance(tree: RootCohort, queue: ClusterQueueNode, settings: SchedulerSettings) -> bool:
    """False only if, as things stand, none of its workloads can fit or preempt."""
    if queue.inactive or not queue.line.batches:
        return False
    policy = queue.spec.preemption
    if policy.within_queue != "Never" and queue.holders:
        ceiling = queue.line.top_priority() - (policy.within_queue == "LowerPriority")
        if queue.holders[0].reservation.evicting or queue.holders[0].workload.priority <= ceiling:
            return True
    reclaims = policy.reclaim != "Never" and tree.borrowers.besides(queue)
    if reclaims and (
        settings.fair_strategies or policy.while_borrowing != "Never" or len(queue.branches) > 1
    ):
        return True
    if queue.spec.strict_fifo and not reclaims:
        head = queue.line.head()
        return head is not None and (head.may_be_placed or has_quota(head, settings))
    return _floor_fits(queue, reclaims)


def _floor_fits(queue: ClusterQueueNode, reclaims: bool) -> bool:
    """One that `reclaims` may also have what is unused of the queue's own quota."""
    least = queue.line.floor.least()
    for options in queue.options:
        for _, cells in options:
            for resource, cell in cells.items():
                amount = least.get(resource)
                if (
                    amount
                    and amount > cell.available()
                    and not (reclaims and cell.used + amount <= cell.quota)
                ):
                    break
            else:
                break
        else:
            if options:
                return False
    return True
