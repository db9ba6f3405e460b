"""What the node model is told about nodes, pods and volumes."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.pod_shape import NODE_NAME, HostPort, PodShape
from sluice.scheduler.selectors import Labels, Selector, TaintInfo, selects

# The terms of a node selector, of which one must hold.
NodeTerms = tuple[Selector, ...]


def reaches(terms: NodeTerms | None, labels: Labels) -> bool:
    return terms is None or any(selects(term, labels) for term in terms)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Mapping[str, int]  # with `pods`, or the node takes none
    labels: Labels = field(default_factory=dict)
    taints: tuple[TaintInfo, ...] = ()
    cordoned: bool = False
    ready: bool = True


class PodInfo(NamedTuple):
    """Whatever takes a pod's room on a node: a bound pod, a planned one or a booking."""

    node: str
    shape: PodShape
    terminating: bool = False  # holds its room, but no longer counts towards topology spread
    name: str = ""  # of a pod that may be preempted; empty for a static pod, and for what is no pod yet
    priority: int = 0
    grace_ends_at: float = math.inf  # of a terminating pod


class DisruptionBudget(NamedTuple):
    """A PodDisruptionBudget."""

    selector: Selector
    allowed: int
    disrupted: frozenset[str] = frozenset()  # the names of pods that `allowed` has counted already


class VolumeClaim(NamedTuple):
    volume: str = ""  # empty until it is bound
    exclusive: bool = False  # ReadWriteOncePod
    deleting: bool = False
    storage_class: str = ""  # that is to find it a volume; empty if it names its own


class Volume(NamedTuple):
    reach: tuple[NodeTerms, ...] = ()  # all must hold
    driver: str = ""  # of CSI
    handle: str = ""


class NodeInfo(NamedTuple):
    """A node and what is on it. It never changes, so copies of the model share it."""

    name: str
    node: Node | None  # None while only its occupants are known
    labels: Labels  # with NODE_NAME
    occupants: Mapping[Hashable, PodInfo]
    requested: Mapping[str, int]  # with `pods`
    ports: tuple[HostPort, ...]

    @staticmethod
    def unknown(name: str) -> "NodeInfo":
        return NodeInfo(name, None, {}, {}, {}, ())

    @property
    def allocatable(self) -> Mapping[str, int]:
        return self.node.allocatable if self.node else {}

    @property
    def ready(self) -> bool:
        return self.node is not None and self.node.ready

    def free(self, resource: str) -> int:
        return max(0, self.allocatable.get(resource, 0) - self.requested.get(resource, 0))

    def with_node(self, node: Node | None) -> "NodeInfo":
        return self._replace(node=node, labels={**node.labels, NODE_NAME: node.name} if node else {})

    def adding(self, key: Hashable, occupant: PodInfo) -> "NodeInfo":
        occupants = {**self.occupants, key: occupant}
        ports = self.ports + occupant.shape.host_ports
        return NodeInfo(self.name, self.node, self.labels, occupants, self._counting(occupant, 1), ports)

    def removing(self, key: Hashable) -> "NodeInfo":
        occupants = dict(self.occupants)
        gone = occupants.pop(key)
        ports = self.ports
        if gone.shape.host_ports:
            ports = tuple(port for other in occupants.values() for port in other.shape.host_ports)
        return NodeInfo(self.name, self.node, self.labels, occupants, self._counting(gone, -1), ports)

    def _counting(self, occupant: PodInfo, sign: int) -> dict[str, int]:
        requested = dict(self.requested)
        for resource, amount in (*occupant.shape.requests, ("pods", 1)):
            total = requested.pop(resource, 0) + sign * amount
            if total:
                requested[resource] = total
        return requested
