"""What a pod needs of one node, whatever is on the others."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.volumes import bound_volumes
from sluice.scheduler.nodes.node_info import NodeInfo, NodeTerms, reaches
from sluice.scheduler.nodes.placement.types import PodSetDemand
from sluice.scheduler.pod_shape import HostPort, PodShape
from sluice.scheduler.selectors import Labels, TaintInfo, TolerationInfo, untolerated

_CORDON = (TaintInfo("node.kubernetes.io/unschedulable"),)


class Room(NamedTuple):
    """One node's room for one kind of pod. The smallest is the one to fill first."""

    strands: bool  # the node has accelerators that the pod does not use
    free_share: float  # of what the pod asks for, so that nodes in use come before whole ones
    pods: int
    node: str


def effective_shape(demand: PodSetDemand) -> PodShape:
    """The shape once its flavors' labels and tolerations are on the pod."""
    shape = demand.shape
    if not demand.node_labels and not demand.tolerations:
        return shape
    return replace(
        shape,
        node_selector=tuple(sorted({*shape.node_selector, *demand.node_labels.items()})),
        tolerations=tuple(dict.fromkeys(shape.tolerations + demand.tolerations)),
    )


def selected(selector: tuple[tuple[str, str], ...], affinity: NodeTerms | None, labels: Labels) -> bool:
    for key, value in selector:
        if labels.get(key) != value:
            return False
    return affinity is None or reaches(affinity, labels)


def served_resources(model: NodeCache) -> dict[str, str]:
    """The device class behind each extended resource that one serves."""
    classes = sorted(model.device_classes.items(), key=lambda named: named[0], reverse=True)
    return {resource: name for name, device_class in classes for resource in device_class.resources}


class NodeFilter(NamedTuple):
    requests: tuple[tuple[str, int], ...]
    node_selector: tuple[tuple[str, str], ...]
    node_affinity: NodeTerms | None
    tolerations: tuple[TolerationInfo, ...]
    node_name: str
    host_ports: tuple[HostPort, ...]
    volume_reach: tuple[NodeTerms, ...]
    levels: tuple[str, ...]
    served: tuple[str, ...]  # requests that devices meet on nodes that do not advertise them

    @staticmethod
    def of(model: NodeCache, demand: PodSetDemand) -> "NodeFilter":
        shape = effective_shape(demand)
        served = served_resources(model)
        return NodeFilter(
            shape.requests,
            shape.node_selector,
            shape.node_affinity,
            shape.tolerations,
            shape.node_name,
            shape.host_ports,
            tuple(terms for volume in bound_volumes(model, shape) for terms in volume.reach),
            demand.topology.levels if demand.topology else (),
            tuple(resource for resource, _ in shape.requests if resource in served),
        )

    def obstacle(self, state: NodeInfo) -> str | None:
        """What, other than amounts, keeps the pod off this node. It reads on from "ruled out by"."""
        node, labels = state.node, state.labels
        if node is None or (self.node_name and self.node_name != node.name):
            return "nodeName"
        if not selected(self.node_selector, self.node_affinity, labels):
            return "the node selector or affinity"
        if not node.ready:
            return "not being ready"
        if node.cordoned and untolerated(_CORDON, self.tolerations):
            return "a cordon"
        if node.taints and (taint := untolerated(node.taints, self.tolerations)):
            return f"the taint {taint.key}"
        for level in self.levels:
            if level not in labels:
                return f"lacking the label {level}"
        for terms in self.volume_reach:
            if not reaches(terms, labels):
                return "a volume's node affinity"
        for port in self.host_ports:
            if any(map(port.conflicts, state.ports)):
                return f"host port {port.port}"
        return None

    def room(self, state: NodeInfo) -> Room | None:
        allocatable, requested = state.allocatable, state.requested
        pods = allocatable.get("pods", 0) - requested.get("pods", 0)
        shares = extended_shares = 0.0
        extended = 0
        for resource, amount in self.requests:
            total = allocatable.get(resource, 0)
            if not total and resource in self.served:
                continue
            free = total - requested.get(resource, 0)
            if free < amount:
                return None
            if free < amount * pods:
                pods = free // amount
            shares += free / total
            if "/" in resource:
                extended_shares += free / total
                extended += 1
        if pods <= 0 or self.obstacle(state):
            return None
        if self.host_ports:
            pods = 1
        if extended:
            return Room(False, extended_shares / extended, pods, state.name)
        strands = any(total and "/" in resource for resource, total in allocatable.items())
        return Room(strands, shares / (len(self.requests) or 1), pods, state.name)

    def rooms(self, model: NodeCache) -> Mapping[str, Room]:
        return model.table(self, self.room)
