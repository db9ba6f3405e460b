"""Runs every filter for one pod set, and fills the feasible nodes with its pods.

kube-scheduler asks whether one pod fits a node. The pods of a set are identical, so this asks how many fit, once
for each node. That count is exact unless the pods are interdependent, which means that placing one can change
what fits on other nodes. Such pods are placed one at a time, with the filters updated after each.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Collection, Iterable
from functools import cached_property

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.dynamic_resources import Allocator
from sluice.scheduler.nodes.filters.node import NodeCapacity, NodeFilter
from sluice.scheduler.nodes.filters.packing import Packing
from sluice.scheduler.nodes.filters.pod_affinity import PodAffinityFilter
from sluice.scheduler.nodes.filters.volumes import VolumeFilter
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.nodes.types import PodSetDemand


class PodSetFilter:
    """Filters the nodes of `scope`, or all nodes, for one demand. It remembers the pods that `fill` places."""

    def __init__(self, cache: NodeCache, demand: PodSetDemand, scope: Collection[str] | None = None) -> None:
        self.cache = cache
        self.shape = shape = demand.effective_shape()
        self.node_filter = NodeFilter.of(cache, demand)
        self.affinity = PodAffinityFilter(cache, shape)
        self.allocator = Allocator(cache, shape) if shape.claims or self.node_filter.dra_backed else None
        self._volumes = VolumeFilter(cache, shape, demand.count)
        self.blocker = (
            (demand.topology and demand.topology.problem())
            or (self.allocator and self.allocator.blocker())
            or self._volumes.blocker
        )
        self.interdependent = shape.depends_on_other_pods or self.allocator is not None
        self.ruled_out: Counter[str] = Counter()  # by reason, nodes that failed after passing `node_filter`
        self.candidates = {} if self.blocker else self._candidates(scope)  # devices are not checked yet

    @property
    def unmodeled(self) -> list[str]:
        devices = sorted(self.allocator.unmodeled) if self.allocator else []
        return [*self.shape.unmodeled, *self._volumes.unmodeled, *devices]

    def _candidates(self, scope: Collection[str] | None) -> dict[str, NodeCapacity]:
        known = self.node_filter.capacities(self.cache)
        capacities = dict(known) if scope is None else {node: known[node] for node in scope if node in known}
        if not self.affinity.rules_out_nodes and not self._volumes.attachments:
            return capacities
        feasible = {}
        for node, capacity in capacities.items():
            info = self.cache.node_info(node)
            if reason := self.affinity.rejection(info.labels):
                self.ruled_out[reason] += 1
            elif self._volumes.attachments and not self._volumes.attachable(info):
                self.ruled_out["the limit on attached volumes"] += 1
            elif capacity.pods > 1 and self.affinity.allows_only_one(info.labels):
                feasible[node] = NodeCapacity(
                    capacity.wastes_accelerators, capacity.free_share, 1, node, capacity.room
                )
            else:
                feasible[node] = capacity
        return feasible

    @cached_property
    def capacities(self) -> dict[str, NodeCapacity]:
        """The candidates, limited by their free devices. That is slow, so it is lazy. Read it before `fill`."""
        if self.allocator is None:
            return self.candidates
        feasible = {}
        for node, capacity in self.candidates.items():
            info = self.cache.node_info(node)
            if not self.allocator.reachable(info):
                self.ruled_out["a claim whose devices are elsewhere"] += 1
            elif pods := self.allocator.capacity(info, capacity.pods):
                feasible[node] = capacity._replace(pods=pods)
            else:
                self.ruled_out["too few free devices"] += 1
        return feasible

    def fill(self, capacities: Iterable[NodeCapacity], count: int, *, evenly: bool = False) -> list[str]:
        """Returns a node for each pod that fits, up to `count`. It goes by best fit, or takes the nodes in turn."""
        if self.interdependent or evenly:
            order = (lambda c: (c.wastes_accelerators, -c.pods, c.node)) if evenly else None
            return self._fill_one_by_one(sorted(capacities, key=order), count, evenly)
        nodes: list[str] = []
        for capacity in heapq.nsmallest(count, capacities):
            nodes += [capacity.node] * min(capacity.pods, count - len(nodes))
        return nodes

    def pack(self, packing: Packing, count: int) -> list[str]:
        """Does what `fill` does with the candidates, but first takes those whose devices stay most usable."""
        if not self.interdependent:
            return packing.fill(self.candidates)
        scores, order = packing.scores(self.candidates), sorted(self.candidates.values())
        order.sort(key=lambda capacity: scores.get(capacity.node, math.inf))
        return self._fill_one_by_one(order, count, evenly=False)

    def _fill_one_by_one(self, capacities: Iterable[NodeCapacity], count: int, evenly: bool) -> list[str]:
        # Nodes in the same spread domains share a queue. Spread allows all of them or none, so only its head is asked.
        queues: dict[tuple[str, ...], deque[tuple[NodeInfo, int]]] = {}
        for capacity in capacities:
            info = self.cache.node_info(capacity.node)
            domains = tuple(info.labels[spread.topology_key] for spread in self.shape.spread)
            queues.setdefault(domains, deque()).append((info, capacity.pods))
        nodes: list[str] = []
        remaining, before = list(queues.values()), -1
        while before < len(nodes) < count:
            before = len(nodes)
            for queue in remaining:
                while queue and len(nodes) < count and self.affinity.spread_allows(queue[0][0].labels):
                    info, pods = queue.popleft()
                    if self._reserve(info):
                        nodes.append(info.name)
                        if pods > 1:
                            queue.insert(len(queue) if evenly else 0, (info, pods - 1))
            remaining = [queue for queue in remaining if queue]
        return nodes

    def _reserve(self, info: NodeInfo) -> bool:
        if self.affinity.rejection(info.labels) or (self.allocator and not self.allocator.reserve(info)):
            return False
        self.affinity.add_pod(info.labels)
        return True
