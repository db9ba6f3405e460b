"""Chooses victims from whoever borrows the largest share, when fair sharing is on."""

from collections.abc import Iterator

from sluice.engine import quota
from sluice.engine.heap import LazyHeap, Rank
from sluice.engine.model import FairStrategy
from sluice.engine.quota import Node, Share
from sluice.engine.state import Holder, Queue
from sluice.engine.trial import Trial, Victim


def find_victims(trial: Trial, strategies: tuple[FairStrategy, ...]) -> list[Victim]:
    candidates = {queue: trial.candidates(queue) for queue in (trial.queue, *trial.rivals())}
    quota.add(trial.charge)  # shares count the preemptor as if it ran
    spared: dict[Queue, list[Holder]] = {}
    found = _first_pass(_Targets(trial, candidates), strategies[0], spared)
    if not found and len(strategies) > 1:
        found = _second_pass(_Targets(trial, {queue: iter(holders) for queue, holders in spared.items()}))
    quota.add(trial.charge, -1)
    if found:
        return trial.conclude()
    trial.undo()
    return []


class _Targets:
    """Leads from the root to the queue with candidates, through the highest share at each level."""

    def __init__(self, trial: Trial, candidates: dict[Queue, Iterator[Holder]]) -> None:
        self.trial = trial
        self._path: list[Node] = [trial.queue, *trial.queue.ancestors()]
        self._rest = candidates
        self._next: dict[Node, Holder] = {}
        self._children: dict[Node, LazyHeap[Node]] = {}
        for queue, holders in candidates.items():
            if (holder := next(holders, None)) is not None:
                self._next[queue] = holder
                self._rank(queue)

    def __iter__(self) -> Iterator[Queue]:
        """The caller pops from or drops each queue that it is given."""
        root = self._path[-1]
        while self._children.get(root) or root in self._next:
            node = root
            while not isinstance(node, Queue):
                node = self._children[node].first()
            yield node
            self._rank(node)

    def pop(self, queue: Queue) -> Holder | None:
        holder = self._next.pop(queue, None)
        if (following := next(self._rest[queue], None)) is not None:
            self._next[queue] = following
        return holder

    def drop(self, queue: Queue) -> None:
        self._next.pop(queue, None)

    def sides(self, queue: Queue) -> tuple[Node, Node]:
        """The preemptor's and the queue's nodes just below the cohort that they share."""
        theirs: Node = queue
        for cohort in queue.ancestors():
            if cohort in self._path:
                return self._path[self._path.index(cohort) - 1], theirs
            theirs = cohort
        return self.trial.queue, queue

    def take(self, holder: Holder, reason: str) -> bool:
        """Whether the preemptor fits once this one is gone too."""
        self.trial.take(holder, reason)
        with quota.without(self.trial.charge):
            return self.trial.fits()

    def _rank(self, node: Node) -> None:
        while (parent := node.parent) is not None:
            siblings = self._children.get(parent)
            if siblings is None:
                siblings = self._children[parent] = LazyHeap()
            if (node in self._next or self._children.get(node)) and (node in self._path or node.borrows()):
                infinite, share = node.share()
                siblings.put(node, (not infinite, -share, self._tie_break(node)))
            else:
                siblings.discard(node)
            node = parent

    def _tie_break(self, node: Node) -> Rank:
        """Cohorts go before queues, and queues go by their next victim."""
        holder = self._next.get(node)
        if holder is None:
            return (0, node in self._path, node.name)
        return (1, holder.rank[0], node is self.trial.queue, holder.rank)


def _first_pass(targets: _Targets, strategy: FairStrategy, spared: dict[Queue, list[Holder]]) -> bool:
    trial = targets.trial
    entitled = not trial.queue.borrows_any(trial.short)
    for queue in targets:
        if queue is trial.queue or entitled:
            reason = "InClusterQueue" if queue is trial.queue else "InCohortReclamation"
            if (holder := targets.pop(queue)) and targets.take(holder, reason):
                return True
            continue
        ours, theirs = targets.sides(queue)
        share = ours.share()
        while holder := targets.pop(queue):
            if _is_fair(strategy, share, theirs, holder):
                if targets.take(holder, "InCohortFairSharing"):
                    return True
                break
            spared.setdefault(queue, []).append(holder)
            if share > theirs.share():  # no victim of this queue can pass, and the second pass needs only one
                targets.drop(queue)
                break
    return False


def _second_pass(targets: _Targets) -> bool:
    for queue in targets:
        ours, theirs = targets.sides(queue)
        holder = targets.pop(queue)
        targets.drop(queue)
        if holder and ours.share() < theirs.share() and targets.take(holder, "InCohortFairSharing"):
            return True
    return False


def _is_fair(strategy: FairStrategy, share: Share, theirs: Node, holder: Holder) -> bool:
    if strategy == "LessThanInitialShare":
        return share < theirs.share()
    with quota.without(holder.charge):
        return share <= theirs.share()
