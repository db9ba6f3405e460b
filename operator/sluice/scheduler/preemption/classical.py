"""Chooses victims by quota and priority, when fair sharing is off."""

import heapq
import math
from collections.abc import Iterator

from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode, Victim
from sluice.scheduler.cache.resource_node import ResourceNode, fits_without_borrowing
from sluice.scheduler.heap import SortKey
from sluice.scheduler.preemption.simulation import PreemptionSimulation

# The kinds of queue, in the order that victims are taken: those that use quota which is more the preemptor's
# than theirs, the other borrowers, and the preemptor's own queue.
_RECLAIMABLE, _PEER, _OWN = range(3)

# A queue that may have candidates: its kind, the queue, and its path up to the cohort shared with the preemptor.
_Source = tuple[int, ClusterQueueNode, list[ResourceNode]]
_Offer = tuple[SortKey, Victim, list[ResourceNode]]


def find_victims(simulation: PreemptionSimulation) -> list[Victim]:
    kinds = _kinds(simulation) if simulation.may_reclaim() else {}
    for may_borrow in _attempts(simulation, kinds):
        simulation.may_borrow = may_borrow
        for _, victim, side in _in_order(simulation, kinds):
            if _borrowing(simulation, side):  # victims in a sibling queue may have ended the borrowing
                simulation.add_victim(*victim)
                if simulation.fits():
                    return simulation.minimal_victims()
        simulation.reset()
    return []


def _borrowers(simulation: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> Iterator[_Source]:
    """Yields the borrowing queues by their first victims, and only as far as any of those may be taken."""
    ceiling = simulation.entry.workload.priority if simulation.policy.reclaim != "Any" else math.inf
    for queue in simulation.root.borrowers.by_victim() if kinds else ():
        staying, priority, *_ = queue.admitted[0].sort_key
        if staying and priority >= ceiling:
            return
        if simulation.is_borrower(queue):
            side: list[ResourceNode] = []
            node: ResourceNode | None = queue
            while node is not None and node not in kinds:
                side.append(node)
                node = node.parent
            if node and _borrowing(simulation, side):
                yield kinds[node], queue, side


def _in_order(simulation: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> Iterator[_Offer]:
    """Merges the queues' candidates. A queue is looked into only once its first victim could be the next."""
    heap: list[tuple[_Offer, Iterator[_Offer]]] = []

    def push(offers: Iterator[_Offer]) -> None:
        if offer := next(offers, None):
            heapq.heappush(heap, (offer, offers))

    def before(bound: SortKey | None) -> Iterator[_Offer]:
        while heap and (bound is None or heap[0][0][0] < bound):
            offer, offers = heapq.heappop(heap)
            yield offer
            push(offers)

    push(_offers(simulation, (_OWN, simulation.queue, [])))
    best = min(kinds.values(), default=_PEER)
    if best == _RECLAIMABLE or not simulation.may_borrow or simulation.policy.while_borrowing != "Never":
        for source in _borrowers(simulation, kinds):
            first = simulation.lowest_sort_key(source[1])
            yield from before((first[0], best, first))
            push(_offers(simulation, source))
    yield from before(None)


def _kinds(simulation: PreemptionSimulation) -> dict[ResourceNode, int]:
    """For each cohort above the preemptor, returns the kind of the queues that share it with the preemptor."""
    kinds: dict[ResourceNode, int] = {}
    request, covered = simulation.charge, False
    for cohort in simulation.queue.ancestors():
        covered = covered or fits_without_borrowing(request)
        kinds[cohort] = _RECLAIMABLE if covered else _PEER
        request = {
            cohort.quota(quota.key): max(0, amount - max(0, quota.guaranteed - quota.used))
            for quota, amount in request.items()
        }
    return kinds


def _attempts(simulation: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> tuple[bool, ...]:
    """Returns, for each attempt, whether the preemptor may borrow. Not borrowing allows more victims."""
    never = simulation.policy.while_borrowing == "Never"
    lacking = map(simulation.queue.quota, simulation.short)
    if not kinds or (never and any(quota.used >= quota.total for quota in lacking)):
        return (True,)
    present = (kind for kind, queue, _ in _borrowers(simulation, kinds) if any(simulation.candidates(queue)))
    first = next(present, None)
    if first is None:
        return (True,)
    if never and first != _RECLAIMABLE and not (_RECLAIMABLE in kinds.values() and _RECLAIMABLE in present):
        return (False, True)
    return (True, False)


def _offers(simulation: PreemptionSimulation, source: _Source) -> Iterator[_Offer]:
    kind, queue, side = source
    for admitted in simulation.candidates(queue):
        reason = "InClusterQueue" if kind == _OWN else "InCohortReclamation"
        if kind == _PEER and _yields_to_borrower(simulation, admitted):
            reason = "InCohortReclaimWhileBorrowing"
        elif kind == _PEER and simulation.may_borrow:
            if admitted.reservation.evicting or queue.order.usage_based:
                continue
            return  # the rest have no lower priority
        if not _borrowing(simulation, side):
            return
        sort_key = simulation.sort_key(admitted)
        yield (sort_key[0], kind, sort_key, queue.name), Victim(admitted, reason), side


def _borrowing(simulation: PreemptionSimulation, side: list[ResourceNode]) -> bool:
    return all(node.borrows_any(simulation.short) for node in side)


def _yields_to_borrower(simulation: PreemptionSimulation, admitted: AdmittedWorkload) -> bool:
    policy, priority = simulation.policy, admitted.workload.priority
    return (
        policy.while_borrowing != "Never"
        and priority < simulation.entry.workload.priority
        and (policy.max_priority_threshold is None or priority <= policy.max_priority_threshold)
    )
