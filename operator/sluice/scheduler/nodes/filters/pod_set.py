"""Every constraint on one pod set, and the filling of nodes with it."""

import heapq
from collections import Counter, deque
from collections.abc import Collection, Iterable
from functools import cached_property

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra.allocator import Allocator
from sluice.scheduler.nodes.filters.node import NodeFilter, Room, effective_shape
from sluice.scheduler.nodes.filters.pod_affinity import PodAffinityFilter
from sluice.scheduler.nodes.filters.volumes import VolumeFilter
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.nodes.placement.types import PodSetDemand


class PodSetFilter:
    """The room for one demand on the nodes of `scope`, or on all. It counts the pods that `fill` places."""

    def __init__(self, model: NodeCache, demand: PodSetDemand, scope: Collection[str] | None = None) -> None:
        self.model = model
        self.shape = shape = effective_shape(demand)
        self.needs = NodeFilter.of(model, demand)
        self.neighbours = PodAffinityFilter(model, shape)
        self.allocator = Allocator(model, shape) if shape.claims or self.needs.served else None
        self._mounts = VolumeFilter(model, shape, demand.count)
        self.blocker = (
            (demand.topology and demand.topology.problem())
            or (self.allocator and self.allocator.blocker())
            or self._mounts.blocker
        )
        # Whether a pod on one node can change the room on another, or needs more than amounts and ports.
        self.interacts = shape.watches_others or self.allocator is not None
        self.ruled_out: Counter[str] = Counter()  # nodes that had room, by what took it
        # Exact unless `interacts`; then each is an upper bound.
        self.candidates = {} if self.blocker else self._candidates(scope)

    @property
    def unjudged(self) -> list[str]:
        devices = sorted(self.allocator.unjudged) if self.allocator else []
        return [*self.shape.unjudged, *self._mounts.unjudged, *devices]

    def _candidates(self, scope: Collection[str] | None) -> dict[str, Room]:
        table = self.needs.rooms(self.model)
        rooms = dict(table) if scope is None else {node: table[node] for node in scope if node in table}
        if not self.neighbours.rules_out_nodes and not self._mounts.attachments:
            return rooms
        narrowed = {}
        for node, room in rooms.items():
            state = self.model.state(node)
            if obstacle := self.neighbours.obstacle(state.labels):
                self.ruled_out[obstacle] += 1
            elif self._mounts.attachments and not self._mounts.attachable(state):
                self.ruled_out["the limit on attached volumes"] += 1
            elif room.pods > 1 and self.neighbours.alone_on(state.labels):
                narrowed[node] = Room(room.strands, room.free_share, 1, node)
            else:
                narrowed[node] = room
        return narrowed

    @cached_property
    def rooms(self) -> dict[str, Room]:
        """The candidates as far as their devices allow, which is slow to tell. Read it before `fill`."""
        if self.allocator is None:
            return self.candidates
        narrowed = {}
        for node, room in self.candidates.items():
            state = self.model.state(node)
            if not self.allocator.reachable(state):
                self.ruled_out["a claim whose devices are elsewhere"] += 1
            elif pods := self.allocator.room(state, room.pods):
                narrowed[node] = Room(room.strands, room.free_share, pods, node)
            else:
                self.ruled_out["too few free devices"] += 1
        return narrowed

    @property
    def room(self) -> int:
        return sum(room.pods for room in self.rooms.values())

    def fill(self, rooms: Iterable[Room], count: int, *, evenly: bool = False) -> list[str]:
        """A node for each of as many pods as fit, up to `count`: tightest first, or each node in turn."""
        if self.interacts or evenly:
            return self._fill_one_by_one(rooms, count, evenly)
        nodes: list[str] = []
        for room in heapq.nsmallest(count, rooms):
            nodes += [room.node] * min(room.pods, count - len(nodes))
        return nodes

    def _fill_one_by_one(self, rooms: Iterable[Room], count: int, evenly: bool) -> list[str]:
        # Spread allows or refuses all nodes of a queue together, so a turn need look only at its head.
        queues: dict[tuple[str, ...], deque[tuple[NodeInfo, int]]] = {}
        for room in sorted(rooms, key=lambda r: (r.strands, -r.pods, r.node)) if evenly else sorted(rooms):
            state = self.model.state(room.node)
            domains = tuple(state.labels[spread.topology_key] for spread in self.shape.spread)
            queues.setdefault(domains, deque()).append((state, room.pods))
        nodes: list[str] = []
        waiting, before = list(queues.values()), -1
        while before < len(nodes) < count:
            before = len(nodes)
            for queue in waiting:
                while queue and len(nodes) < count and self.neighbours.balanced(queue[0][0].labels):
                    state, pods = queue.popleft()
                    if self._take(state):
                        nodes.append(state.name)
                        if pods > 1:
                            queue.insert(len(queue) if evenly else 0, (state, pods - 1))
            waiting = [queue for queue in waiting if queue]
        return nodes

    def _take(self, state: NodeInfo) -> bool:
        if self.neighbours.obstacle(state.labels) or (self.allocator and not self.allocator.take(state)):
            return False
        self.neighbours.record(state.labels)
        return True
