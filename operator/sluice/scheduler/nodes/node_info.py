"""The records that the node cache holds for nodes, pods and volumes."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.nodes.room import Room, room_after, room_of
from sluice.scheduler.pod_shape import NODE_NAME, HostPort, PodShape
from sluice.scheduler.selectors import Labels, Selector, TaintInfo, selects
from sluice.scheduler.types import Key

# The terms of a node selector, of which one must match. Where it is optional, None matches every node.
NodeTerms = tuple[Selector, ...]
POD_SLOT = ("pods", 1)  # what every pod takes from a node beside its requests


def matches_terms(terms: NodeTerms | None, labels: Labels) -> bool:
    return terms is None or any(selects(term, labels) for term in terms)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Mapping[str, int]  # must include `pods`, or the node takes none
    labels: Labels = field(default_factory=dict)
    taints: tuple[TaintInfo, ...] = ()
    cordoned: bool = False
    ready: bool = True


class PodInfo(NamedTuple):
    """A pod that counts against a node. It may be bound, assumed, or booked before it exists."""

    node: str
    shape: PodShape
    terminating: bool = False  # keeps its resources, but no longer counts towards topology spread
    name: str = ""  # empty if it cannot be preempted: a static pod, or one that is not bound
    priority: int = 0
    grace_ends_at: float = math.inf  # finite only for a terminating pod
    daemon: bool = False  # a DaemonSet's, so that it belongs on its node whatever else runs there


class AssumedPod(NamedTuple):
    """The node cache's key for a pod that is planned, but not bound."""

    workload: Key
    pod_set: str
    rank: int
    nominated: bool = False  # it is a preemptor's, so it may overlap the pods that are leaving


class DisruptionBudget(NamedTuple):
    selector: Selector
    allowed: int
    disrupted: frozenset[str] = frozenset()  # the names of pods that `allowed` has counted already


class VolumeClaim(NamedTuple):
    volume: str = ""  # empty until the claim is bound
    exclusive: bool = False  # ReadWriteOncePod
    deleting: bool = False
    storage_class: str = ""  # empty if the claim names its volume itself


class Volume(NamedTuple):
    node_affinity: tuple[NodeTerms, ...] = ()  # all must match
    driver: str = ""  # empty unless it is a CSI volume
    handle: str = ""


class NodeInfo(NamedTuple):
    """A node and its pods. It is immutable, so snapshots share it."""

    name: str
    node: Node | None  # None while pods name a node that is not known
    labels: Labels  # the node's labels, and its name under NODE_NAME
    pods: Mapping[Hashable, PodInfo]
    requested: Mapping[str, int]  # includes `pods`
    ports: tuple[HostPort, ...]
    room: Room | None = None  # None if it has no devices

    @staticmethod
    def unknown(name: str) -> "NodeInfo":
        return NodeInfo(name, None, {}, {}, {}, ())

    @property
    def allocatable(self) -> Mapping[str, int]:
        return self.node.allocatable if self.node else {}

    @property
    def ready(self) -> bool:
        return self.node is not None and self.node.ready

    @property
    def schedulable(self) -> bool:
        return self.node is not None and self.node.ready and not self.node.cordoned

    def free(self, resource: str) -> int:
        return max(0, self.allocatable.get(resource, 0) - self.requested.get(resource, 0))

    def with_node(self, node: Node | None) -> "NodeInfo":
        if node is None:
            return self._replace(node=None, labels={}, room=None)
        labels, room = {**node.labels, NODE_NAME: node.name}, room_of(node.allocatable, self.requested)
        return self._replace(node=node, labels=labels, room=room)

    def with_pod(self, key: Hashable, pod: PodInfo) -> "NodeInfo":
        pods, ports = {**self.pods, key: pod}, self.ports + pod.shape.host_ports
        room = self.room and room_after(self.room, pod.shape.requests, 1)
        return NodeInfo(self.name, self.node, self.labels, pods, self._requested_plus(pod, 1), ports, room)

    def without_pod(self, key: Hashable) -> "NodeInfo":
        pods, ports = dict(self.pods), self.ports
        pod = pods.pop(key)
        if pod.shape.host_ports:
            ports = tuple(port for other in pods.values() for port in other.shape.host_ports)
        room = self.room and room_after(self.room, pod.shape.requests, -1)
        return NodeInfo(self.name, self.node, self.labels, pods, self._requested_plus(pod, -1), ports, room)

    def _requested_plus(self, pod: PodInfo, sign: int) -> dict[str, int]:
        requested = dict(self.requested)
        for resource, amount in (*pod.shape.requests, POD_SLOT):
            if total := requested.pop(resource, 0) + sign * amount:
                requested[resource] = total
        return requested
