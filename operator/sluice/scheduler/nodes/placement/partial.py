"""A placement that is being built, and the check that kube-scheduler can bind it in any order.

The search places pods in one order that works, but kube-scheduler binds the pinned pods in an order of its own.
Resources, ports and anti-affinity hold in every order or in none. A pod that waits for another, by affinity or
spread, is tried again when that one binds. What remains is a hazard: a constraint under which some order
leaves a pinned pod unschedulable for good.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra import DeviceId
from sluice.scheduler.nodes.filters import pod_affinity
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter

Hazard = tuple[int, str]  # the index of a demand, and its constraint in plain words


class PlacedPods(NamedTuple):
    """Some or all of the pods of one demand, with the filter that placed them."""

    demand: int
    filter: PodSetFilter
    nodes: list[str]


class PartialPlacement:
    def __init__(self, before: NodeCache, steps: tuple[PlacedPods, ...] = ()) -> None:
        """`before` holds the pods of every step but the last, since a last step rarely needs its snapshot."""
        self._before, self.steps = before, steps

    @cached_property
    def cache(self) -> NodeCache:
        """The nodes with the pods of every step on them."""
        if not self.steps:
            return self._before
        snapshot, last = self._before.snapshot(), self.steps[-1]
        snapshot.add_simulated_pods(last.filter.shape, last.nodes)
        return snapshot

    def with_pods(self, demand: int, pod_set_filter: PodSetFilter, nodes: list[str]) -> "PartialPlacement":
        return PartialPlacement(self.cache, (*self.steps, PlacedPods(demand, pod_set_filter, nodes)))

    @cached_property
    def hazards(self) -> list[Hazard]:
        return [*self._affinity_hazards(), *self._spread_hazards(), *self._device_hazards()]

    def _affinity_hazards(self) -> Iterator[Hazard]:
        for step in self.steps[:-1]:
            if step.filter.affinity.first_pod_chooses_domain:
                final = pod_affinity.PodAffinityFilter(self.cache, step.filter.shape)
                if any(len(domains) > 1 for domains in final.affinity_domains.values()):
                    yield step.demand, "pod affinity that depends on which pod is bound first"

    def _spread_hazards(self) -> Iterator[Hazard]:
        waiting = {}
        for demand, pod_set_filter, nodes in self.steps:
            shape = pod_set_filter.shape
            for spread in shape.spread:
                if spread.honor_affinity:
                    # A pinned pod sees one node and one domain, so only minDomains can still refuse it.
                    if spread.min_domains > 1:
                        matchers = (pod_affinity.spread_matcher(shape, spread),)
                        pods = pod_affinity.count_matching_pods(self.cache, matchers, terminating=False)
                        if any(pods.get(node, 0) > spread.max_skew for node in nodes):
                            yield demand, f"minDomains over {spread.topology_key}, which a pin would break"
                    continue
                initial = pod_affinity.SpreadCounts(self.steps[0].filter.cache, shape, spread)
                final = pod_affinity.SpreadCounts(self.cache, shape, spread)
                fullest = max(final.count(self.cache.node_info(node).labels) for node in nodes)
                words = f"topology spread over {spread.topology_key} that depends on the order of binding"
                if fullest - final.minimum > spread.max_skew:
                    yield demand, words
                elif fullest - initial.minimum > spread.max_skew:
                    waiting[demand, spread] = words
        # Under one constraint, some domain can always take its next pod. Under two, the pods may deadlock.
        if len({spread for _, spread in waiting}) > 1:
            yield from ((demand, words) for (demand, _), words in waiting.items())

    def _device_hazards(self) -> Iterator[Hazard]:
        """kube-scheduler chooses the devices, so a pod that accepts any may get the one that another needs."""
        allocators = [(step.demand, step.filter.allocator) for step in self.steps if step.filter.allocator]
        if len({demand for demand, _ in allocators}) < 2:
            return
        taken: Counter[tuple[int, frozenset[DeviceId]]] = Counter()
        for demand, allocator in allocators:
            for candidates, count in allocator.taken.items():
                taken[demand, candidates - allocators[0][1].used_at_start] += count
        competitors: dict[DeviceId, list[tuple[int, frozenset[DeviceId]]]] = {}
        for key in taken:
            for device in key[1]:
                competitors.setdefault(device, []).append(key)
        for (demand, candidates), count in taken.items():
            others = {key for device in candidates for key in competitors[device] if key[0] != demand}
            lost = sum(min(taken[key], len(candidates & key[1])) for key in others)
            if lost and count + lost > len(candidates):
                yield demand, "devices that other pods of the gang might be given first"
