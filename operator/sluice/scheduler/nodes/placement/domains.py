"""Topology-aware placement: chooses a domain for a pod set, and distributes its pods within that domain.

The levels of a Topology, such as block and rack, make a tree whose leaves are nodes. Counts of the pods that
fit are summed from the leaves up. The pod set takes the tightest domain that holds it, to keep large domains
free for large gangs, and then uses as few children as it can at each level on the way down. Between
equally tight domains, it takes the one whose devices stay more usable.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeCapacity
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.nodes.types import TopologyRequest

DomainPath = tuple[str, ...]  # the values of the levels' labels, widest first


def _node_paths(cache: NodeCache, levels: tuple[str, ...]) -> Mapping[str, DomainPath]:
    """Returns the path of each node that has all the labels. It ends with the node's name."""

    def path(info: NodeInfo) -> DomainPath | None:
        values = [info.labels[level] for level in levels if level in info.labels]
        return (*values, info.name) if len(values) == len(levels) else None

    return cache.map_nodes(("paths", levels), path)


def nodes_by_domain(cache: NodeCache, levels: tuple[str, ...]) -> dict[DomainPath, list[str]]:
    members: dict[DomainPath, list[str]] = {}
    for node, path in _node_paths(cache, levels).items():
        members.setdefault(path[:-1], []).append(node)
    return members


@dataclass(slots=True)
class Domain:
    """A subtree of the topology. It includes only the nodes on which a pod fits."""

    path: DomainPath
    pods: int = 0  # how many fit in whole slices
    unsliced_pods: int = 0  # how many would fit without slices
    children: list["Domain"] = field(default_factory=list)
    leaf: NodeCapacity | None = None
    score: float = math.inf  # the best of its nodes' scores from packing.py

    def tightness(self) -> tuple[int, int, float, DomainPath]:
        return self.pods, self.unsliced_pods, self.score, self.path

    def capacities(self) -> list[NodeCapacity]:
        return [self.leaf] if self.leaf else [leaf for child in self.children for leaf in child.capacities()]


class DomainTree:
    def __init__(
        self,
        cache: NodeCache,
        request: TopologyRequest,
        leaves: Iterable[NodeCapacity],
        scores: Mapping[str, float] | None = None,
    ) -> None:
        self._request = request
        paths = _node_paths(cache, request.levels)
        score = (scores or {}).get
        layer = [Domain(paths[c.node], c.pods, c.pods, [], c, score(c.node, math.inf)) for c in leaves]
        self._layers = [layer]  # by depth; depth 0 is the whole topology
        for depth in reversed(range(len(request.levels) + 1)):
            parents: dict[DomainPath, Domain] = {}
            for child in layer:
                path = child.path[:depth]
                parent = parents.get(path) or parents.setdefault(path, Domain(path, score=child.score))
                if child.score < parent.score:
                    parent.score = child.score
                parent.children.append(child)
                parent.pods += child.pods
                parent.unsliced_pods += child.unsliced_pods
            layer, size = list(parents.values()), self._slice_size(depth)
            for parent in layer:
                parent.pods -= parent.pods % size
            self._layers.insert(0, layer)

    def _slice_size(self, depth: int) -> int:
        """Returns the size of the largest slice that must not be split across domains of this depth."""
        request = self._request
        return max((layer.size for layer in request.slices if request.depth(layer.level) >= depth), default=1)

    def _round_up(self, count: int) -> int:
        """Rounds up to whole slices, since a short last slice still needs the capacity of a full one."""
        return count + -count % self._slice_size(0)

    def depths(self) -> Sequence[int]:
        """Returns the depths at which one domain may hold the whole pod set, best first."""
        request = self._request
        depth = 0 if request.level is None else request.depth(request.level)
        return (depth,) if request.required else range(depth, -1, -1)

    def candidates(self, count: int) -> Iterator[list[Domain]]:
        """Yields, for each of `depths`, the domains that hold `count` pods, tightest first."""
        count = self._round_up(count)
        for depth in self.depths():
            yield sorted((d for d in self._layers[depth] if d.pods >= count), key=Domain.tightness)

    def largest_capacity(self) -> int:
        return max((domain.pods for depth in self.depths() for domain in self._layers[depth]), default=0)

    def distribute(self, domain: Domain, count: int) -> list[NodeCapacity]:
        """Returns the nodes to use, each with the number of pods to put there, in the order of the topology."""
        shares = []
        for _, leaf in sorted(self._descend(domain, self._round_up(count))):
            if count:
                shares.append(leaf._replace(pods=min(leaf.pods, count)))
                count -= shares[-1].pods
        return shares

    def _descend(self, domain: Domain, count: int) -> Iterator[tuple[DomainPath, NodeCapacity]]:
        """Fills the largest children until one can hold the rest, then takes the tightest that can."""
        if domain.leaf:
            yield domain.path, domain.leaf._replace(pods=count)
            return
        children = sorted(domain.children, key=lambda child: (-child.pods, child.unsliced_pods, child.path))
        for index, child in enumerate(children):
            if child.pods >= count:
                last = min((other for other in children[index:] if other.pods >= count), key=Domain.tightness)
                yield from self._descend(last, count)
                return
            yield from self._descend(child, child.pods)
            count -= child.pods
