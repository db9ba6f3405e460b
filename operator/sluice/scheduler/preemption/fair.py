"""Chooses victims from whoever borrows the largest share, when fair sharing is on."""

from collections.abc import Iterator, Mapping

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode
from sluice.scheduler.cache.resource_node import ResourceNode, Share
from sluice.scheduler.preemption.candidates import standing
from sluice.scheduler.preemption.simulation import PreemptionSimulation, Victim
from sluice.scheduler.queue.heap import LazyHeap, SortedItems
from sluice.scheduler.types import FairStrategy


def find_victims(trial: PreemptionSimulation, strategies: tuple[FairStrategy, ...]) -> list[Victim]:
    while victims := _search(trial, strategies):
        holder = _would_reclaim(trial, victims)
        if holder is None:
            break
        trial.restart_without(holder.queue)
    return victims


def _would_reclaim(trial: PreemptionSimulation, victims: list[Victim]) -> AdmittedWorkload | None:
    """A victim that, with the others gone, would be within its queue's quota and may take that from borrowers.

    It would preempt in turn as soon as it was back in line, so the borrower would have gained nothing.
    """
    if len(victims) < 2:
        return None
    with resource_node.without(*(victim.holder.charge for victim in victims)):
        for holder, reason in victims:
            policy, outranks = (
                holder.queue.spec.preemption,
                holder.workload.priority > trial.entry.workload.priority,
            )
            if (
                reason == "InCohortFairSharing"
                and (policy.reclaim == "Any" or (policy.reclaim == "LowerPriority" and outranks))
                and not holder.reservation.evicting
                and all(cell.used + amount <= cell.quota for cell, amount in holder.charge.items())
            ):
                return holder
    return None


def _search(trial: PreemptionSimulation, strategies: tuple[FairStrategy, ...]) -> list[Victim]:
    queues: list[ClusterQueueNode] = [trial.queue]
    unopened: Mapping[ResourceNode, SortedItems[ResourceNode]] = {}
    if trial.unclaimed:  # the shares are not those of the facts
        queues += trial.rivals()
    elif trial.may_reclaim():
        unopened = trial.tree.borrowers.by_share()
    resource_node.add(trial.charge)  # shares count the preemptor as if it ran
    targets = _Targets(trial, {queue: trial.candidates(queue) for queue in queues}, unopened)
    found = _first_pass(targets, strategies[0])
    if not found and targets.spared and len(strategies) > 1:
        found = _second_pass(_Targets(trial, {q: iter(holders) for q, holders in targets.spared.items()}, {}))
    resource_node.add(trial.charge, -1)
    if found:
        return trial.conclude()
    trial.undo()
    return []


class _Targets:
    """Leads from the root to the queue with candidates, through the highest share at each level.

    The `unopened` children of a cohort are looked into only once they could be the next.
    """

    def __init__(
        self,
        trial: PreemptionSimulation,
        candidates: dict[ClusterQueueNode, Iterator[AdmittedWorkload]],
        unopened: Mapping[ResourceNode, SortedItems[ResourceNode]],
    ) -> None:
        self.trial = trial
        self.entitled = not trial.queue.borrows_any(trial.short)
        self.spared: dict[ClusterQueueNode, list[AdmittedWorkload]] = {}
        self._path: list[ResourceNode] = [trial.queue, *trial.queue.ancestors()]
        self._rest = dict(candidates)
        self._next: dict[ResourceNode, AdmittedWorkload] = {}
        self._children: dict[ResourceNode, LazyHeap[ResourceNode]] = {}
        self._unopened = unopened
        self._opened: dict[ResourceNode, int] = {}  # how many of them, by cohort
        for queue, holders in candidates.items():
            if (holder := next(holders, None)) is not None:
                self._next[queue] = holder
            if holder is not None or queue is trial.queue:
                self._rank_upwards(queue)

    def __iter__(self) -> Iterator[ClusterQueueNode]:
        """The caller pops from or drops each queue that it is given."""
        root = self._path[-1]
        while self._children.get(root) or root in self._next:
            node = root
            while not isinstance(node, ClusterQueueNode):
                node = self._children[node].first()
            yield node
            self._rank_upwards(node)

    def pop(self, queue: ClusterQueueNode) -> AdmittedWorkload | None:
        holder = self._next.pop(queue, None)
        if (following := next(self._rest[queue], None)) is not None:
            self._next[queue] = following
        return holder

    def drop(self, queue: ClusterQueueNode) -> None:
        self._next.pop(queue, None)

    def sides(self, queue: ClusterQueueNode) -> tuple[ResourceNode, ResourceNode]:
        """The preemptor's and the queue's nodes just below the cohort that they share."""
        theirs: ResourceNode = queue
        for cohort in queue.ancestors():
            if cohort in self._path:
                return self._path[self._path.index(cohort) - 1], theirs
            theirs = cohort
        return self.trial.queue, queue

    def take(self, holder: AdmittedWorkload, reason: str) -> bool:
        """Whether the preemptor fits once this one is gone too."""
        self.trial.take(holder, reason)
        with resource_node.without(self.trial.charge):
            return self.trial.fits()

    def _rank_upwards(self, node: ResourceNode) -> None:
        while (parent := node.parent) is not None:
            self._rank(node, parent)
            self._open(parent)
            node = parent

    def _rank(self, node: ResourceNode, parent: ResourceNode) -> None:
        siblings = self._children.get(parent)
        if siblings is None:
            siblings = self._children[parent] = LazyHeap()
        ours = node in self._path
        if (node in self._next or self._children.get(node)) and (ours or node.borrows()):
            siblings.put(node, standing(node, self._next.get(node), ours))
        else:
            siblings.discard(node)

    def _open(self, cohort: ResourceNode) -> None:
        """Until none of the unopened children could go before the first of the others."""
        unopened = self._unopened.get(cohort)
        if unopened is None:
            return
        lowest, queue = self._lowest_share(cohort), self.trial.queue
        # At our own share, a queue yields only a victim that would leave its share as it is.
        settled = cohort is queue.parent and not self.entitled and queue not in self._next
        uniform = self.trial.tree.borrowers.uniform if settled else ()
        for position in range(self._opened.get(cohort, 0), len(unopened.items)):
            child, bound, opened = (
                unopened.items[position],
                unopened.ranks[position],
                self._children.get(cohort),
            )
            share = not bound[0], -bound[1]
            if share < lowest or (opened and opened.rank(opened.first()) < bound):
                return
            self._opened[cohort] = position + 1
            if child in self._path or (share == lowest and child in uniform):
                continue
            if not isinstance(child, ClusterQueueNode):
                self._open(child)
            elif self.trial.is_rival(child):
                self._rest[child] = self.trial.candidates(child)
                self.pop(child)
            self._rank(child, cohort)

    def _lowest_share(self, cohort: ResourceNode) -> Share:
        """No strategy takes from a child with less. A second pass could lower the share of our cohort."""
        if self.entitled or cohort not in self._path:
            return resource_node.NO_SHARE
        ours = self._path[self._path.index(cohort) - 1]
        return ours.share() if ours is self.trial.queue or not self.spared else resource_node.NO_SHARE


def _first_pass(targets: _Targets, strategy: FairStrategy) -> bool:
    trial, entitled, spared = targets.trial, targets.entitled, targets.spared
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


def _is_fair(strategy: FairStrategy, share: Share, theirs: ResourceNode, holder: AdmittedWorkload) -> bool:
    if strategy == "LessThanInitialShare":
        return share < theirs.share()
    with resource_node.without(holder.charge):
        return share <= theirs.share()
