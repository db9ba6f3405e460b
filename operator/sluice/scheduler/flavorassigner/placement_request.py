"""Turns a workload and its flavors into demands on the nodes, and their placement back into pod sets."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sluice.scheduler.cache.records import PendingWorkload, PodSetPlacement, PodSetPlacements
from sluice.scheduler.cache.requests import FlavorOption, GroupRequest
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.pod_affinity import anti_affinity_label_keys
from sluice.scheduler.nodes.placement.gang import find_placement
from sluice.scheduler.nodes.types import FitError, Placement, PodSetDemand, Slices, TopologyRequest
from sluice.scheduler.pod_shape import NODE_NAME, PodShape
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import ClusterQueueInfo, FlavorInfo, PodSetInfo, TopologyRequestInfo, WorkloadInfo


class Part(NamedTuple):
    """The pods that one demand stands for."""

    pod_set: int
    ranks: Sequence[int]


def is_placed(
    queue: ClusterQueueInfo, workload: WorkloadInfo, pod_set: PodSetInfo, flavors: Iterable[FlavorInfo]
) -> bool:
    if workload.node_fit or not queue.has_quota or pod_set.topology_request:
        return True
    return any(flavor.node_fit or flavor.levels for flavor in flavors)


@dataclass(slots=True)
class PlacementRequest:
    workload: WorkloadInfo
    demands: list[PodSetDemand]
    parts: list[Part]  # one for each demand

    @staticmethod
    def of(
        node_cache: NodeCache, workload: WorkloadInfo, sets: Mapping[int, tuple[int, Sequence[FlavorInfo]]]
    ) -> "PlacementRequest":
        """`sets` has the count and the flavors of each pod set to place, by its index."""
        request = PlacementRequest(workload, [], [])
        label_keys: set[str] = set()
        if any(workload.pod_sets[index].members for index in sets):
            label_keys = anti_affinity_label_keys(node_cache) | workload.label_keys()
        for index, (count, flavors) in sets.items():
            if count > 0:
                request._add(index, count, flavors, label_keys)
        return request

    @staticmethod
    def for_admission(
        node_cache: NodeCache,
        entry: PendingWorkload,
        counts: Sequence[int],
        chosen: Iterable[tuple[GroupRequest, FlavorOption]],
    ) -> "PlacementRequest":
        """Covers only the pod sets that must have nodes before they get quota."""
        flavors: list[list[FlavorInfo]] = [[] for _ in counts]
        for need, option in chosen:
            flavors[need.slot[0]].append(option.flavor)
        workload, queue = entry.workload, entry.queue.spec
        sets = {
            index: (counts[index], flavors[index])
            for index, pod_set in enumerate(workload.pod_sets)
            if is_placed(queue, workload, pod_set, flavors[index])
            and not any(flavor.name in queue.delayed_flavors for flavor in flavors[index])
        }
        return PlacementRequest.of(node_cache, workload, sets)

    def _add(self, index: int, count: int, flavors: Sequence[FlavorInfo], label_keys: set[str]) -> None:
        pod_set = self.workload.pod_sets[index]
        labels = {key: value for flavor in flavors for key, value in flavor.node_labels.items()}
        tolerations = tuple(toleration for flavor in flavors for toleration in flavor.tolerations)
        topology = _topology(next((f.levels for f in flavors if f.levels), ()), pod_set.topology_request)
        kinds = _kinds(pod_set, count, label_keys)
        unmodeled: tuple[str, ...] = ()
        if len(kinds) > 1 and topology and topology.constrains:
            if topology.slices:
                unmodeled = ("topology slices of pods that differ in their volumes, claims or labels",)
            topology = replace(topology, slices=(), group=topology.group or f"pod set {pod_set.name}")
        for shape, ranks in kinds.items():
            judged = replace(shape, unmodeled=shape.unmodeled + unmodeled) if unmodeled else shape
            self.demands.append(PodSetDemand(judged, len(ranks), labels, tolerations, topology))
            self.parts.append(Part(index, ranks))

    def placement(self, plan: Placement) -> PodSetPlacements:
        nodes: dict[int, dict[int, str]] = {}
        unmodeled: dict[int, dict[str, None]] = {}
        for (index, ranks), names, unchecked in zip(self.parts, plan.nodes, plan.unmodeled, strict=True):
            nodes.setdefault(index, {}).update(zip(ranks, names, strict=True))
            unmodeled.setdefault(index, {}).update(dict.fromkeys(unchecked))
        ordered = {index: tuple(by_rank[r] for r in range(len(by_rank))) for index, by_rank in nodes.items()}
        return {index: PodSetPlacement(ordered[index], tuple(unmodeled[index])) for index in nodes}

    def nodes_of(self, placement: PodSetPlacements) -> list[list[str]]:
        """Returns the nodes of each demand. This is the inverse of `placement`."""
        return [[placement[index].nodes[rank] for rank in ranks] for index, ranks in self.parts]

    def find(self, view: NodeCache, booked: Collection[str]) -> PodSetPlacements | None:
        """Prefers the `booked` nodes, or else the workload's booking would lie idle beside it."""
        if self.shortfall(view):
            return None
        plan = None
        if booked and not any(demand.shape.spread for demand in self.demands):
            plan = find_placement(view, [_confined(demand, booked) for demand in self.demands])
        for demands in self._near_running_pods(view) if self.workload.near else ():
            plan = plan or find_placement(view, demands)
        plan = plan or find_placement(view, self.demands)
        return None if plan is None else self.placement(plan)

    def _near_running_pods(self, view: NodeCache) -> Iterator[list[PodSetDemand]]:
        """Yields the demands confined to the nodes of the pods that they join, and then to ever wider domains."""
        if any(demand.shape.spread for demand in self.demands):
            return
        yield [_confined(demand, self.workload.near) for demand in self.demands]
        nodes = [view.node_info(name).labels for name in self.workload.near]
        for level in reversed(next((d.topology.levels for d in self.demands if d.topology), ())):
            within = Requirement(level, "In", tuple(sorted({each[level] for each in nodes if level in each})))
            yield [replace(demand, shape=demand.shape.requiring(within)) for demand in self.demands]

    def shortfall(self, view: NodeCache) -> dict[str, int]:
        """Returns what all nodes together have free of each of the `min_resources` that they lack."""
        wanted = self.workload.min_resources
        free = {resource: view.free(resource) for resource in wanted}
        return {resource: amount for resource, amount in free.items() if amount < wanted[resource]}

    def message(self, error: FitError) -> str:
        pod_sets = self.workload.pod_sets
        if len(pod_sets) == 1:
            return error.message
        return f"for pod set {pod_sets[self.parts[error.demand].pod_set].name}, {error.message}"


def _topology(levels: tuple[str, ...], request: TopologyRequestInfo | None) -> TopologyRequest | None:
    if request is None:
        return TopologyRequest(levels) if levels else None
    slices = tuple(Slices(*layer) for layer in request.slices)
    return TopologyRequest(levels, request.level, request.required, slices, request.group)


def _kinds(pod_set: PodSetInfo, count: int, label_keys: set[str]) -> Mapping[PodShape, Sequence[int]]:
    """Groups together the ranks whose pods look the same to placement."""
    if not pod_set.members:
        return {pod_set.shape: range(count)}
    kinds: dict[PodShape, list[int]] = {}
    for rank in range(count):
        kinds.setdefault(pod_set.shape_of(rank).with_only_labels(label_keys), []).append(rank)
    return kinds


def _confined(demand: PodSetDemand, nodes: Collection[str]) -> PodSetDemand:
    return replace(demand, shape=demand.shape.requiring(Requirement(NODE_NAME, "In", tuple(sorted(nodes)))))
