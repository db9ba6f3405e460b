"""The queues of a tree that borrow, in the orders in which preemption looks at them.

A search takes them from the front until it has enough, so its cost does not grow with the tree. The orders
are brought up to date only when a search asks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sluice.scheduler.cache.resource_node import ResourceNode
from sluice.scheduler.heap import Rank, SortedItems

if TYPE_CHECKING:
    from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode

_MOST_COMPARED = 64  # holders of one queue


class Borrowers:
    __slots__ = ("_by_share", "_by_victim", "_moved", "queues", "uniform")

    def __init__(self) -> None:
        self.queues: dict[ClusterQueueNode, None] = {}
        self.uniform: set[ResourceNode] = set()  # queues whose share any victim would lower, as of `by_share`
        self._moved: dict[ClusterQueueNode, None] = {}
        self._by_victim: SortedItems[ClusterQueueNode] = SortedItems()
        self._by_share: dict[ResourceNode, SortedItems[ResourceNode]] = {}

    def note(self, queue: ClusterQueueNode) -> None:
        """Its usage or its holders have changed."""
        if queue.parent is None:
            return
        self._moved[queue] = None
        if queue.borrows():
            self.queues[queue] = None
        else:
            self.queues.pop(queue, None)

    def besides(self, queue: ClusterQueueNode) -> bool:
        return len(self.queues) > (queue in self.queues)

    def by_victim(self) -> Iterator[ClusterQueueNode]:
        """By the rank of their first holders. A scheduler asks for this order or for the other, never both."""
        while self._moved:
            queue, _ = self._moved.popitem()
            if queue in self.queues and queue.admitted:
                self._by_victim.put(queue, queue.admitted[0].rank)
            else:
                self._by_victim.discard(queue)
        return iter(self._by_victim.items)

    def by_share(self) -> dict[ResourceNode, SortedItems[ResourceNode]]:
        """For each cohort, its children that borrow, by `standing`. The cells must hold no what-if."""
        cohorts: dict[ResourceNode, None] = {}
        while self._moved:
            queue, _ = self._moved.popitem()
            cohorts.update(dict.fromkeys(queue.cohorts))
            self._rank(queue, bool(queue.admitted) and queue.borrows(), next(iter(queue.admitted), None))
            if _is_uniform(queue):
                self.uniform.add(queue)
            else:
                self.uniform.discard(queue)
        for cohort in cohorts:
            self._rank(cohort, cohort.borrows(), None)
        return self._by_share

    def _rank(self, node: ResourceNode, borrows: bool, first: AdmittedWorkload | None) -> None:
        if node.parent is None:
            return
        siblings = self._by_share.get(node.parent)
        if siblings is None:
            siblings = self._by_share[node.parent] = SortedItems()
        if borrows:
            siblings.put(node, standing(node, first, ours=False))
        else:
            siblings.discard(node)


def _is_uniform(queue: ClusterQueueNode) -> bool:
    if len(queue.admitted) > _MOST_COMPARED:
        return False
    borrowed = {quota for quota in queue.quotas.values() if quota.used > quota.total}
    return all(borrowed <= admitted.charge.keys() for admitted in queue.admitted)


def standing(node: ResourceNode, victim: AdmittedWorkload | None, ours: bool) -> Rank:
    """The highest share goes first. Then cohorts go before queues, and queues go by their next victim."""
    infinite, share = node.share()
    tie_break = (0, ours, node.name) if victim is None else (1, victim.rank[0], ours, victim.rank)
    return not infinite, -share, tie_break
