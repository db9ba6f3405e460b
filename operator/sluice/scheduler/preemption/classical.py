"""Chooses victims by quota and priority, when fair sharing is off."""

import heapq
import math
from collections.abc import Iterator

from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode
from sluice.scheduler.cache.resource_node import ResourceNode
from sluice.scheduler.preemption.simulation import PreemptionSimulation, Victim
from sluice.scheduler.queue.heap import Rank

# Whose workloads go first: queues that use quota which is more the preemptor's than theirs, the other
# borrowers, and last its own queue.
_OWED, _PEER, _OWN = range(3)

# A queue that may have candidates: its kind, and its nodes below the cohort that it shares with the preemptor.
_Source = tuple[int, ClusterQueueNode, list[ResourceNode]]
_Offer = tuple[Rank, Victim, list[ResourceNode]]


def find_victims(trial: PreemptionSimulation) -> list[Victim]:
    kinds = _kinds(trial) if trial.may_reclaim() else {}
    for may_borrow in _attempts(trial, kinds):
        trial.may_borrow = may_borrow
        for _, victim, side in _in_order(trial, kinds):
            if _borrowing(trial, side):  # victims in a sibling queue may have ended it since the offer
                trial.take(*victim)
                if trial.fits():
                    return trial.conclude()
        trial.undo()
    return []


def _rivals(trial: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> Iterator[_Source]:
    """By their first holders, and only as far as any of those might be taken."""
    ceiling = trial.entry.workload.priority if trial.queue.spec.preemption.reclaim != "Any" else math.inf
    for queue in trial.tree.borrowers.by_victim() if kinds else ():
        staying, priority, *_ = queue.holders[0].rank
        if staying and priority >= ceiling:
            return
        if trial.is_rival(queue):
            side: list[ResourceNode] = []
            node: ResourceNode | None = queue
            while node is not None and node not in kinds:
                side.append(node)
                node = node.parent
            if node and _borrowing(trial, side):
                yield kinds[node], queue, side


def _in_order(trial: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> Iterator[_Offer]:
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

    push(_offers(trial, (_OWN, trial.queue, [])))
    best = min(kinds.values(), default=_PEER)
    if best == _OWED or not trial.may_borrow or trial.queue.spec.preemption.while_borrowing != "Never":
        for source in _rivals(trial, kinds):
            first = source[1].holders[0].rank
            yield from before((first[0], best, first))
            push(_offers(trial, source))
    yield from before(None)


def _kinds(trial: PreemptionSimulation) -> dict[ResourceNode, int]:
    """By common cohort: whether the preemptor's side of it has quota of its own for the whole request."""
    kinds: dict[ResourceNode, int] = {}
    request, covered = trial.charge, False
    for cohort in trial.queue.ancestors():
        covered = covered or all(cell.used + amount <= cell.quota for cell, amount in request.items())
        kinds[cohort] = _OWED if covered else _PEER
        request = {
            cohort.cell(cell.key): max(0, amount - max(0, cell.kept - cell.used))
            for cell, amount in request.items()
        }
    return kinds


def _attempts(trial: PreemptionSimulation, kinds: dict[ResourceNode, int]) -> tuple[bool, ...]:
    """Whether the preemptor may end up borrowing, for each attempt. Not borrowing allows more victims."""
    never = trial.queue.spec.preemption.while_borrowing == "Never"
    if not kinds or (never and any(cell.used >= cell.quota for cell in map(trial.queue.cell, trial.short))):
        return (True,)
    present = (kind for kind, queue, _ in _rivals(trial, kinds) if any(trial.candidates(queue)))
    first = next(present, None)
    if first is None:
        return (True,)
    if never and first != _OWED and not (_OWED in kinds.values() and _OWED in present):
        return (False, True)
    return (True, False)


def _offers(trial: PreemptionSimulation, source: _Source) -> Iterator[_Offer]:
    kind, queue, side = source
    for holder in trial.candidates(queue):
        reason = "InClusterQueue" if kind == _OWN else "InCohortReclamation"
        if kind == _PEER and _yields_to_borrower(trial, holder):
            reason = "InCohortReclaimWhileBorrowing"
        elif kind == _PEER and trial.may_borrow:
            if holder.reservation.evicting or queue.usage_based:
                continue
            return  # the rest have no lower priority
        if not _borrowing(trial, side):
            return
        yield (holder.rank[0], kind, holder.rank, queue.name), Victim(holder, reason), side


def _borrowing(trial: PreemptionSimulation, side: list[ResourceNode]) -> bool:
    return all(node.borrows_any(trial.short) for node in side)


def _yields_to_borrower(trial: PreemptionSimulation, holder: AdmittedWorkload) -> bool:
    policy, priority = trial.queue.spec.preemption, holder.workload.priority
    return (
        policy.while_borrowing != "Never"
        and priority < trial.entry.workload.priority
        and (policy.max_priority_threshold is None or priority <= policy.max_priority_threshold)
    )
