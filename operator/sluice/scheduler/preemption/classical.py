"""Chooses victims by quota and priority, when fair sharing is off."""

import heapq
import math
from collections.abc import Iterator

from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode
from sluice.scheduler.cache.resource_node import ResourceNode
from sluice.scheduler.heap import Rank
from sluice.scheduler.preemption.simulation import PreemptionSimulation, Victim

# Whose workloads go first: queues that use quota which is more the preemptor's than theirs, the other
# borrowers, and last its own queue.
_OWED, _PEER, _OWN = range(3)

# A queue that may have candidates: its kind, and its nodes below the cohort that it shares with the preemptor.
_Source = tuple[int, ClusterQueueNode, list[ResourceNode]]
_Offer = tuple[Rank, Victim, list[ResourceNode]]


def find_victims(simulation: PreemptionSimulation) -> list[Victim]:
    kinds = _kinds(simulation) if simulation.may_reclaim() else {}
    for may_borrow in _attempts(simulation, kinds):
        simulation.may_borrow = may_borrow
        for _, victim, side in _in_order(simulation, kinds):
            if _borrowing(simulation, side):  # victims in a sibling queue may have ended it since the offer
                simulation.take(*victim)
                if simulation.fits():
                    return simulation.conclude()
        simulation.undo()
    return []


def _borrowers(simulation: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> Iterator[_Source]:
    """By their first holders, and only as far as any of those might be taken."""
    ceiling = (
        simulation.entry.workload.priority if simulation.queue.spec.preemption.reclaim != "Any" else math.inf
    )
    for queue in simulation.root.borrowers.by_victim() if kinds else ():
        staying, priority, *_ = queue.admitted[0].rank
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
    """Merges the queues' offers. A queue is looked into only once its first holder could be the next."""
    heap: list[tuple[_Offer, Iterator[_Offer]]] = []

    def push(offers: Iterator[_Offer]) -> None:
        if offer := next(offers, None):
            heapq.heappush(heap, (offer, offers))

    def before(bound: Rank | None) -> Iterator[_Offer]:
        while heap and (bound is None or heap[0][0][0] < bound):
            offer, offers = heapq.heappop(heap)
            yield offer
            push(offers)

    push(_offers(simulation, (_OWN, simulation.queue, [])))
    best = min(kinds.values(), default=_PEER)
    if (
        best == _OWED
        or not simulation.may_borrow
        or simulation.queue.spec.preemption.while_borrowing != "Never"
    ):
        for source in _borrowers(simulation, kinds):
            first = source[1].admitted[0].rank
            yield from before((first[0], best, first))
            push(_offers(simulation, source))
    yield from before(None)


def _kinds(simulation: PreemptionSimulation) -> dict[ResourceNode, int]:
    """By common cohort: whether the preemptor's side of it has quota of its own for the whole request."""
    kinds: dict[ResourceNode, int] = {}
    request, covered = simulation.charge, False
    for cohort in simulation.queue.ancestors():
        covered = covered or all(quota.used + amount <= quota.total for quota, amount in request.items())
        kinds[cohort] = _OWED if covered else _PEER
        request = {
            cohort.quota(quota.key): max(0, amount - max(0, quota.guaranteed - quota.used))
            for quota, amount in request.items()
        }
    return kinds


def _attempts(simulation: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> tuple[bool, ...]:
    """Whether the preemptor may end up borrowing, for each attempt. Not borrowing allows more victims."""
    never = simulation.queue.spec.preemption.while_borrowing == "Never"
    if not kinds or (
        never and any(quota.used >= quota.total for quota in map(simulation.queue.quota, simulation.short))
    ):
        return (True,)
    present = (kind for kind, queue, _ in _borrowers(simulation, kinds) if any(simulation.candidates(queue)))
    first = next(present, None)
    if first is None:
        return (True,)
    if never and first != _OWED and not (_OWED in kinds.values() and _OWED in present):
        return (False, True)
    return (True, False)


def _offers(simulation: PreemptionSimulation, source: _Source) -> Iterator[_Offer]:
    kind, queue, side = source
    for admitted in simulation.candidates(queue):
        reason = "InClusterQueue" if kind == _OWN else "InCohortReclamation"
        if kind == _PEER and _yields_to_borrower(simulation, admitted):
            reason = "InCohortReclaimWhileBorrowing"
        elif kind == _PEER and simulation.may_borrow:
            if admitted.reservation.evicting or queue.usage_based:
                continue
            return  # the rest have no lower priority
        if not _borrowing(simulation, side):
            return
        yield (admitted.rank[0], kind, admitted.rank, queue.name), Victim(admitted, reason), side


def _borrowing(simulation: PreemptionSimulation, side: list[ResourceNode]) -> bool:
    return all(node.borrows_any(simulation.short) for node in side)


def _yields_to_borrower(simulation: PreemptionSimulation, admitted: AdmittedWorkload) -> bool:
    policy, priority = simulation.queue.spec.preemption, admitted.workload.priority
    return (
        policy.while_borrowing != "Never"
        and priority < simulation.entry.workload.priority
        and (policy.max_priority_threshold is None or priority <= policy.max_priority_threshold)
    )
