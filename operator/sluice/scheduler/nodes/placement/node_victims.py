"""Chooses the pods to preempt so that a gang fits on the nodes.

As in kube-scheduler, candidates are removed from a snapshot until the gang fits, and then each is reprieved if
the gang fits without its eviction. A search of the nodes is expensive. So none runs until a cheap upper bound
says that the gang may fit, and none runs for a reprieve that plainly leaves the last placement valid.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.node_info import POD_SLOT, NodeInfo, PodInfo
from sluice.scheduler.nodes.placement.gang import MergedDemands
from sluice.scheduler.nodes.placement.partial import PartialPlacement
from sluice.scheduler.nodes.placement.search import GangSearch
from sluice.scheduler.nodes.types import Placement, PodSetDemand

RemovedPods = dict[Hashable, PodInfo]


class _CapacityBound:
    """Counts the domains that may hold one demand. Without a required level, the cluster is one domain."""

    def __init__(self, cache: NodeCache, demand: PodSetDemand) -> None:
        self._filter, self._count = NodeFilter.of(cache, demand), demand.count
        self._levels: tuple[str, ...] = ()
        if (request := demand.topology) and request.required and request.level in request.levels:
            self._levels = request.levels[: request.depth(request.level)]
        self._by_node: dict[str, int] = {}
        self._by_domain: Counter[tuple[str, ...]] = Counter()
        self.feasible_domains = 0
        for node, capacity in self._filter.capacities(cache).items():
            self._set(cache.node_info(node), capacity.pods)

    def update(self, info: NodeInfo) -> None:
        capacity = self._filter.capacity(info)
        self._set(info, capacity.pods if capacity else 0)

    def _set(self, info: NodeInfo, pods: int) -> None:
        if change := pods - self._by_node.get(info.name, 0):
            self._by_node[info.name] = pods
            domain = tuple(info.labels[level] for level in self._levels)
            before = self._by_domain[domain]
            self._by_domain[domain] += change
            self.feasible_domains += (before + change >= self._count) - (before >= self._count)


class NodeVictims:
    """A snapshot from which pods are removed, and to which they are added back, until a gang just fits."""

    def __init__(
        self, cache: NodeCache, demands: Sequence[PodSetDemand], minimum: Mapping[str, int] | None = None
    ) -> None:
        """The gang fits only if the amounts in `minimum` are free as well, on all nodes together."""
        self._snapshot = cache.snapshot()
        self._gang = MergedDemands(cache, demands)
        self._minimum = minimum or {}
        self._bounds = [_CapacityBound(cache, demand) for demand in self._gang.demands]
        self._found: PartialPlacement | None = None  # by the last search that succeeded
        self._found_requests: dict[str, Counter[str]] | None = None  # by node, if pods are independent
        self._searched_generation, self._fitted = -1, False

    def remove_pods(self, keys: Iterable[Hashable]) -> RemovedPods:
        removed = {key: pod for key in keys if (pod := self._snapshot.evict(key))}
        self._update_bounds(removed)
        return removed

    def add_pods(self, removed: RemovedPods) -> None:
        for key, pod in removed.items():
            self._snapshot.add_pod(key, pod)
        self._update_bounds(removed)

    def fits(self) -> bool:
        if self._searched_generation != self._snapshot.generation:
            found = self._may_fit() and GangSearch(self._snapshot.snapshot(), self._gang.demands).run()
            self._searched_generation, self._fitted = self._snapshot.generation, bool(found)
            if found:
                self._found, self._found_requests = found, _requests_by_node(found)
        return self._fitted

    def reprieve(self, removed: RemovedPods) -> bool:
        """Adds these pods back if the gang, which must fit now, would still fit. Returns whether it did."""
        self.add_pods(removed)
        if not removed or self._placement_survives(removed) or self.fits():
            return True
        self.remove_pods(removed)
        return False

    def select_victims(self, candidates: Iterable[Collection[Hashable]]) -> list[int] | None:
        """Removes a minimal set of candidates that lets the gang fit, and returns their indexes.

        Each candidate is the keys of pods that go together, and the first is the most expendable. They are
        read lazily. If removing all of them would not do, none is removed and the result is None.
        """
        # Without affinity or spread, removing a pod never hurts, so the searches can grow further apart.
        monotone = not any(demand.shape.affinity or demand.shape.spread for demand in self._gang.demands)
        removed: list[RemovedPods] = []
        unsearched, stride = 0, 1
        for keys in () if self.fits() else candidates:
            removed.append(self.remove_pods(keys))
            unsearched += bool(removed[-1]) and self._may_fit()
            if unsearched >= stride:
                if self.fits():
                    break
                unsearched, stride = 0, stride * 2 if monotone else 1
        if not self.fits():
            self.add_pods({key: pod for pods in removed for key, pod in pods.items()})
            return None
        return [index for index in reversed(range(len(removed))) if not self.reprieve(removed[index])][::-1]

    def plan(self) -> Placement:
        """Returns the gang's placement once the removed pods have gone. The gang must fit."""
        assert self._found is not None
        return self._gang.placement(self._snapshot, self._found)

    def _may_fit(self) -> bool:
        return all(bound.feasible_domains for bound in self._bounds) and self._has_minimum()

    def _has_minimum(self) -> bool:
        return all(self._snapshot.free(resource) >= amount for resource, amount in self._minimum.items())

    def _update_bounds(self, pods: RemovedPods) -> None:
        for node in {pod.node for pod in pods.values()}:
            for bound in self._bounds:
                bound.update(self._snapshot.node_info(node))

    def _placement_survives(self, returned: RemovedPods) -> bool:
        """Returns True if the last placement surely holds with these pods back. False may be wrong."""
        if self._found_requests is None:
            return False
        for pod in returned.values():
            shape = pod.shape
            needed, info = self._found_requests.get(pod.node), self._snapshot.node_info(pod.node)
            if shape.anti_affinity or (shape.volumes and any(d.shape.volumes for d in self._gang.demands)):
                return False
            if needed and (shape.host_ports or any(info.free(r) < amount for r, amount in needed.items())):
                return False
        return self._has_minimum()


def _requests_by_node(found: PartialPlacement) -> dict[str, Counter[str]] | None:
    if any(step.filter.interdependent for step in found.steps):
        return None
    requests: dict[str, Counter[str]] = {}
    for step in found.steps:
        for node, pods in Counter(step.nodes).items():
            on_node = requests.setdefault(node, Counter())
            for resource, amount in (*step.filter.shape.requests, POD_SLOT):
                on_node[resource] += amount * pods
    return requests
