"""Chooses victims by quota and priority, when fair sharing is off."""

import heapq
from collections.abc import Iterator

from sluice.engine.heap import Rank
from sluice.engine.quota import Node
from sluice.engine.state import Holder, Queue
from sluice.engine.trial import Trial, Victim

# Whose workloads go first: queues that use quota which is more the preemptor's than theirs, the other
# borrowers, and last its own queue.
_OWED, _PEER, _OWN = range(3)

# A queue with candidates: its kind, and its nodes below the cohort that it shares with the preemptor.
_Source = tuple[int, Queue, list[Node]]


def find_victims(trial: Trial) -> list[Victim]:
    sources = _sources(trial)
    for may_borrow in _attempts(trial, {kind for kind, _, _ in sources}):
        trial.may_borrow = may_borrow
        for _, victim, side in heapq.merge(*(_offers(trial, source) for source in sources)):
            if _borrowing(trial, side):  # victims in a sibling queue may have ended it since the offer
                trial.take(*victim)
                if trial.fits():
                    return trial.conclude()
        trial.undo()
    return []


def _sources(trial: Trial) -> list[_Source]:
    sources: list[_Source] = [(_OWN, trial.queue, [])]
    if rivals := trial.rivals():
        kinds = _kinds(trial)
        for queue in rivals:
            side: list[Node] = []
            node: Node | None = queue
            while node is not None and node not in kinds:
                side.append(node)
                node = node.parent
            if node and _borrowing(trial, side) and any(trial.candidates(queue)):
                sources.append((kinds[node], queue, side))
    return sources


def _kinds(trial: Trial) -> dict[Node, int]:
    """By common cohort: whether the preemptor's side of it has quota of its own for the whole request."""
    kinds: dict[Node, int] = {}
    request, covered = trial.charge, False
    for cohort in trial.queue.ancestors():
        covered = covered or all(cell.used + amount <= cell.quota for cell, amount in request.items())
        kinds[cohort] = _OWED if covered else _PEER
        request = {
            cohort.cell(cell.key): max(0, amount - max(0, cell.kept - cell.used))
            for cell, amount in request.items()
        }
    return kinds


def _attempts(trial: Trial, kinds: set[int]) -> tuple[bool, ...]:
    """Whether the preemptor may end up borrowing, for each attempt. Not borrowing allows more victims."""
    if kinds == {_OWN}:
        return (True,)
    if trial.queue.spec.preemption.while_borrowing == "Never":
        if any(cell.used >= cell.quota for cell in map(trial.queue.cell, trial.short)):
            return (True,)
        if _OWED not in kinds:
            return (False, True)
    return (True, False)


def _offers(trial: Trial, source: _Source) -> Iterator[tuple[Rank, Victim, list[Node]]]:
    kind, queue, side = source
    for holder in trial.candidates(queue):
        reason = "InClusterQueue" if kind == _OWN else "InCohortReclamation"
        if kind == _PEER and _yields_to_borrower(trial, holder):
            reason = "InCohortReclaimWhileBorrowing"
        elif kind == _PEER and trial.may_borrow:
            continue
        if not _borrowing(trial, side):
            return
        yield (holder.rank[0], kind, holder.rank, queue.name), Victim(holder, reason), side


def _borrowing(trial: Trial, side: list[Node]) -> bool:
    return all(node.borrows_any(trial.short) for node in side)


def _yields_to_borrower(trial: Trial, holder: Holder) -> bool:
    policy, priority = trial.queue.spec.preemption, holder.workload.priority
    return (
        policy.while_borrowing != "Never"
        and priority < trial.entry.workload.priority
        and (policy.max_priority_threshold is None or priority <= policy.max_priority_threshold)
    )
