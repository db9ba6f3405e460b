"""A plan in the making, and the check that kube-scheduler can bind it in any order."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra.index import DeviceId
from sluice.scheduler.nodes.filters.pod_affinity import PodAffinityFilter, Skew, matching, spread_matcher
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter
from sluice.scheduler.nodes.node_info import PodInfo


class PlacedPods(NamedTuple):
    """Some or all of the pods of one demand."""

    demand: int
    fit: PodSetFilter
    nodes: list[str]


class PartialPlacement:
    def __init__(self, model: NodeCache, steps: tuple[PlacedPods, ...] = ()) -> None:
        """`model` holds the pods of every step but the last."""
        self._model = model
        self.steps = steps

    @cached_property
    def world(self) -> NodeCache:
        """The model with the pods of every step."""
        if not self.steps:
            return self._model
        world, last, tag = self._model.what_if(), self.steps[-1], object()
        for rank, node in enumerate(last.nodes):
            world.occupy((tag, rank), PodInfo(node, last.fit.shape))
        return world

    def then(self, step: PlacedPods) -> "PartialPlacement":
        return PartialPlacement(self.world, (*self.steps, step))

    @cached_property
    def hazards(self) -> list[tuple[int, str]]:
        """Each demand whose pinned pods could be stranded if they were taken in another order, and by what.

        The steps are one order that works. Amounts, ports and anti-affinity hold in all or in none. A pod
        that waits for another, by affinity or spread, is tried again when that one binds.
        """
        return list(
            dict.fromkeys([*self._affinity_hazards(), *self._spread_hazards(), *self._device_hazards()])
        )

    def _affinity_hazards(self) -> Iterator[tuple[int, str]]:
        for step in self.steps[:-1]:
            if step.fit.neighbours.leads:
                attracted = PodAffinityFilter(self.world, step.fit.shape).attracted
                if any(len(domains) > 1 for domains in attracted.values()):
                    yield step.demand, "pod affinity that depends on which pod is bound first"

    def _spread_hazards(self) -> Iterator[tuple[int, str]]:
        waiting = {}
        for step in self.steps:
            shape = step.fit.shape
            for spread in shape.spread:
                words = f"topology spread over {spread.topology_key} that depends on the order of binding"
                if spread.honor_affinity:
                    # A pinned pod sees one node and one domain, so only minDomains can still refuse it.
                    if spread.min_domains > 1:
                        pods = matching(self.world, (spread_matcher(shape, spread),), terminating=False)
                        if any(pods.get(node, 0) > spread.max_skew for node in step.nodes):
                            yield (
                                step.demand,
                                f"minDomains over {spread.topology_key}, which a pin would break",
                            )
                    continue
                first, last = Skew(self.steps[0].fit.model, shape, spread), Skew(self.world, shape, spread)
                fullest = max(last.count(self.world.state(node).labels) for node in step.nodes)
                if fullest - last.minimum > spread.max_skew:
                    yield step.demand, words
                elif fullest - first.minimum > spread.max_skew:
                    waiting[step.demand, spread] = words
        # Pods that wait by one constraint always leave a domain that can go on. By two, they may deadlock.
        if len({spread for _, spread in waiting}) > 1:
            yield from ((demand, words) for (demand, _), words in waiting.items())

    def _device_hazards(self) -> Iterator[tuple[int, str]]:
        """kube-scheduler chooses the devices, so a pod that takes any can take the one that another needs."""
        allocators = [(step.demand, step.fit.allocator) for step in self.steps if step.fit.allocator]
        if len({demand for demand, _ in allocators}) < 2:
            return
        wanted: Counter[tuple[int, frozenset[DeviceId]]] = Counter()
        for demand, allocator in allocators:
            for candidates, count in allocator.wanted.items():
                wanted[demand, candidates - allocators[0][1].used_at_start] += count
        rivals: dict[DeviceId, list[tuple[int, frozenset[DeviceId]]]] = {}
        for key in wanted:
            for device in key[1]:
                rivals.setdefault(device, []).append(key)
        for (demand, candidates), count in wanted.items():
            others = {key for device in candidates for key in rivals[device] if key[0] != demand}
            lost = sum(min(wanted[key], len(candidates & key[1])) for key in others)
            if lost and count + lost > len(candidates):
                yield demand, "devices that other pods of the gang might be given first"
