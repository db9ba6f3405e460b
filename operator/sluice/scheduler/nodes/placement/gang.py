"""Places a gang, or says why it does not fit.

No function here changes the cache. To keep a placement, add a pod with the demand's `effective_shape` to each
of its nodes. Caches with equal contents give equal placements, whatever the order in which they were filled.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.filters.pod_affinity import PodMatcher, anti_affinity_label_keys
from sluice.scheduler.nodes.placement.fit_errors import explain_failure
from sluice.scheduler.nodes.placement.partial import PartialPlacement
from sluice.scheduler.nodes.placement.search import GangSearch
from sluice.scheduler.nodes.types import FitError, Placement, PodSetDemand


def place(cache: NodeCache, demands: Sequence[PodSetDemand]) -> Placement | FitError:
    """Returns a node for every pod of every demand, or the reason why there is none."""
    gang = MergedDemands(cache, demands)
    search = GangSearch(cache, gang.demands)
    if found := search.run():
        return gang.placement(cache, found)
    index, message = explain_failure(cache, gang.demands, search.failed_demand)
    return FitError(gang.members[index][0], message)


def find_placement(cache: NodeCache, demands: Sequence[PodSetDemand]) -> Placement | None:
    """Does what `place` does, without the cost of explaining a failure."""
    gang = MergedDemands(cache, demands)
    found = GangSearch(cache, gang.demands).run()
    return gang.placement(cache, found) if found else None


def fits_when_empty(cache: NodeCache, demands: Sequence[PodSetDemand]) -> bool:
    """Returns False if no amount of waiting or preemption could make the gang fit on the present nodes."""
    demands, relaxed = MergedDemands(cache, demands).demands, []
    for demand in demands:
        # Affinity to pods outside the gang may be met some day, though no empty node meets it.
        matchers = [PodMatcher.of(cache, term) for term in demand.shape.affinity]
        inside = any(all(matcher.matches(other.shape) for matcher in matchers) for other in demands)
        relaxed.append(demand if inside else replace(demand, shape=replace(demand.shape, affinity=())))
    return GangSearch(cache.emptied(), relaxed).run() is not None


def precompute_capacities(cache: NodeCache, demand: PodSetDemand) -> None:
    """Fills the cache's memo, so that placing such pods later looks only at the nodes that have changed."""
    NodeFilter.of(cache, demand).capacities(cache)


def fit_generation(cache: NodeCache, *, depends_on_pods: bool) -> int:
    """A gang that did not fit need not be tried again until this number changes."""
    # A new or relabelled pod can meet an affinity, lift an anti-affinity or even out a spread.
    return cache.generation if depends_on_pods else cache.freed_generation


class MergedDemands:
    """Merges the demands that no constraint can tell apart, such as pods that differ only by an index label."""

    def __init__(self, cache: NodeCache, demands: Sequence[PodSetDemand]) -> None:
        self._original = demands
        shapes = [demand.effective_shape() for demand in demands]
        if len(demands) > 1:
            keys = anti_affinity_label_keys(cache).union(*(shape.label_keys() for shape in shapes))
            shapes = [shape.with_only_labels(keys) for shape in shapes]
        merged: dict[Hashable, list[int]] = {}
        for index, demand in enumerate(demands):
            if demand.count > 0:
                apart = len(demands) == 1 or demand.constraining_topology
                merged.setdefault(index if apart else (shapes[index], demand.topology), []).append(index)
        self.members = list(merged.values())  # for each merged demand, the indexes of the original ones
        self.demands = [
            PodSetDemand(shapes[m[0]], sum(demands[i].count for i in m), topology=demands[m[0]].topology)
            for m in self.members
        ]

    def placement(self, cache: NodeCache, found: PartialPlacement) -> Placement:
        """Splits a placement of the merged demands among the original ones."""
        placed: list[list[str]] = [[] for _ in self.demands]
        constraints: list[list[str]] = [[] for _ in self.demands]
        for step in found.steps:
            placed[step.demand] += step.nodes
            constraints[step.demand] += step.filter.unmodeled
        for merged, hazard in found.hazards:
            constraints[merged].append(hazard)
        nodes: list[tuple[str, ...]] = [()] * len(self._original)
        unmodeled = nodes.copy()
        for merged, demand in enumerate(self.demands):
            ranked = iter(_in_rank_order(cache, demand, placed[merged]))
            for index in self.members[merged]:
                nodes[index] = tuple(islice(ranked, self._original[index].count))
                unmodeled[index] = tuple(dict.fromkeys(constraints[merged]))
        return Placement(tuple(nodes), tuple(unmodeled))


def _in_rank_order(cache: NodeCache, demand: PodSetDemand, nodes: list[str]) -> list[str]:
    """Sorts so that adjacent ranks are adjacent in the topology, which also keeps each slice in its domain."""
    if demand.topology is None:
        return sorted(nodes)
    levels = demand.topology.levels
    paths = {node: [cache.node_info(node).labels[level] for level in levels] for node in set(nodes)}
    return sorted(nodes, key=lambda node: (paths[node], node))
