"""When work that the nodes refused is tried again.

Nothing is told of a change. Those who wait are grouped by what could help them, and each group remembers one
version, so a change costs nothing until somebody asks.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.pending_queue import EquivalenceClass
from sluice.scheduler.cache.records import ClusterQueueNode, PendingPreemption, PendingWorkload
from sluice.scheduler.nodes.placement.gang import room_version
from sluice.scheduler.types import UNQUEUED, PreemptionPolicy

# A try costs in proportion to the nodes. After many of them the watch rests for about as long, and takes the
# changes of that time together.
_SECONDS_PER_TRY = 0.0005
_SECONDS_PER_TRY_AND_NODE = 0.000002
_SHORTEST_REST_SECONDS = 0.01
_LONGEST_REST_SECONDS = 2.0

Waiter = EquivalenceClass | PendingPreemption


class _Hint(NamedTuple):
    """What could help, besides a change to the nodes themselves, their volumes or their devices."""

    departures: bool
    arrivals: bool  # it has constraints on other pods
    victims: bool


@dataclass(slots=True)
class _Group:
    version: tuple[int, int]
    waiters: dict[Waiter, ClusterQueueNode] = field(default_factory=dict)
    queues: set[ClusterQueueNode] = field(default_factory=set)


class QueueingHints:
    def __init__(self, assumed_pods: AssumedPods, rests: bool) -> None:
        self._assumed_pods, self._rests = assumed_pods, rests
        self._groups: dict[_Hint, _Group] = {}
        self.quiet_until = 0.0  # zero while it does not rest
        self._rest = 0.0

    def add(self, waiter: Waiter, entry: PendingWorkload, crowded: bool) -> None:
        """Unless the nodes were `crowded`, it matters only whether they could ever hold the workload."""
        workload = entry.workload
        if entry.queue.name == UNQUEUED:
            preempts = workload.preempts_pods
        else:
            preempts = entry.queue.spec.preemption != PreemptionPolicy()
        arrivals = any(shape.watches_others for shape in workload.shapes())
        hint = _Hint(crowded, crowded and arrivals, crowded and preempts)
        self._prune()
        group = self._groups.get(hint)
        if group is None:
            group = self._groups[hint] = _Group(self._version(hint))
        group.waiters[waiter] = entry.queue
        group.queues.add(entry.queue)

    @property
    def busy(self) -> bool:
        return bool(self._groups) and not self.quiet_until and bool(self._due())

    @property
    def wake_at(self) -> float | None:
        if not self._groups:
            return None
        if self.quiet_until and self._due():
            return self.quiet_until
        self._prune()
        return self._assumed_pods.wake_at if any(hint.victims for hint in self._groups) else None

    def owes(self, queues: list[ClusterQueueNode]) -> bool:
        """Whether some in these queues are due a try."""
        return any(not self._groups[hint].queues.isdisjoint(queues) for hint in self._due())

    def take_due(self, now: float) -> dict[Waiter, ClusterQueueNode]:
        if self.quiet_until:
            if now < self.quiet_until <= now + self._rest:  # a clock that jumps back ends it
                return {}
            self.quiet_until = 0.0
        due: dict[Waiter, ClusterQueueNode] = {}
        for hint in self._due() if self._groups else ():
            due.update((w, queue) for w, queue in self._groups.pop(hint).waiters.items() if _waits(w))
        if due and self._rests:
            cost = len(due) * (
                _SECONDS_PER_TRY + _SECONDS_PER_TRY_AND_NODE * self._assumed_pods.node_cache.size
            )
            self._rest = min(cost, _LONGEST_REST_SECONDS) if cost >= _SHORTEST_REST_SECONDS else 0.0
            self.rest_from(now)
        return due

    def rest_from(self, now: float) -> None:
        """The rest counts from the last try, or churn would keep the end of a long line from its turn."""
        if self._rest:
            self.quiet_until = now + self._rest

    def _due(self) -> list[_Hint]:
        self._prune()
        return [hint for hint, group in self._groups.items() if group.version != self._version(hint)]

    def _version(self, hint: _Hint) -> tuple[int, int]:
        node_cache = self._assumed_pods.node_cache
        room = (
            room_version(node_cache, watches_others=hint.arrivals) if hint.departures else node_cache.layout
        )
        return room, self._assumed_pods.version if hint.victims else 0

    def _prune(self) -> None:
        """Drops the groups in which nobody waits any more."""
        for hint, group in list(self._groups.items()):
            waiters = group.waiters
            while waiters and not _waits(next(reversed(waiters))):
                waiters.popitem()
            if not waiters:
                del self._groups[hint]


def _waits(waiter: Waiter) -> bool:
    return bool(waiter.entries) if isinstance(waiter, EquivalenceClass) else waiter.entry.preemption is waiter
