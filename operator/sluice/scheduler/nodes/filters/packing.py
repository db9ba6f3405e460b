"""Chooses among the nodes that can hold a pod set's pods: first those where the unusable devices grow least.

Best fit settles ties. nodes/fragmentation.py has the score. Where the nodes differ in very many ways, only some are
scored, as with kube-scheduler's percentageOfNodesToScore.
"""

import heapq
from collections.abc import Collection, Mapping
from itertools import compress
from operator import attrgetter

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeCapacity
from sluice.scheduler.nodes.fragmentation import PodMix
from sluice.scheduler.nodes.room import room_after
from sluice.scheduler.types import Amounts

# Beyond one of each for every pod: how many of the tightest nodes are scored, and how many from all over the cluster.
_TIGHTEST, _SAMPLED = 24, 48

_room, _node = attrgetter("room"), attrgetter("node")


class Packing:
    """Scores nodes for `count` pods with these requests."""

    def __init__(self, cache: NodeCache, mix: PodMix, requests: Amounts, count: int) -> None:
        self._cache, self._requests, self._count = cache, requests, count
        self._growths = mix.growths(requests, count)

    def scores(self, capacities: Mapping[str, NodeCapacity]) -> dict[str, float]:
        """Lower is better. It may leave out nodes, but not so many that the pods would lack room."""
        chosen = self._shortlist(capacities)
        return dict(zip(map(_node, chosen), map(self._growths.__getitem__, map(_room, chosen)), strict=True))

    def fill(self, capacities: Mapping[str, NodeCapacity]) -> list[str]:
        """Returns a node for each pod that fits. The pods must not depend on each other."""
        growths, heap = self._growths, self._best(self._shortlist(capacities))
        nodes: list[str] = []
        while heap and (left := self._count - len(nodes)):
            expected, capacity = heapq.heappop(heap)
            most = min(capacity.pods, left)
            growth, pods = growths.filling(capacity.room, most)
            if growth > expected:  # it cannot be filled as far as its score assumed
                heapq.heappush(heap, (growth, capacity))
                continue
            nodes += [capacity.node] * pods
            if capacity.room and pods < most:
                room = room_after(capacity.room, self._requests, pods)
                heapq.heappush(heap, (growths[room], capacity._replace(pods=capacity.pods - pods, room=room)))
        return nodes

    def _shortlist(self, capacities: Mapping[str, NodeCapacity]) -> Collection[NodeCapacity]:
        every, tightest, sampled = capacities.values(), self._count + _TIGHTEST, self._count + _SAMPLED
        if len(set(map(_room, every))) <= tightest + sampled:
            return every
        sample = filter(None, map(capacities.get, self._cache.sample(len(every) // sampled)))
        return {*heapq.nsmallest(tightest, every), *sample}

    def _best(self, capacities: Collection[NodeCapacity]) -> list[tuple[float, NodeCapacity]]:
        """Returns a heap of one node for each pod, and of those that tie with them."""
        scores = list(map(self._growths.__getitem__, map(_room, capacities)))
        worst = max(sorted(scores)[: self._count], default=0.0)
        heap = list(compress(zip(scores, capacities, strict=True), map(worst.__ge__, scores)))
        heapq.heapify(heap)
        return heap
