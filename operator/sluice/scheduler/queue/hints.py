"""Decides when work that the nodes refused is tried again, as kube-scheduler's QueueingHints do.

Changes to the nodes are not announced. Waiters are grouped by what could help them and each group remembers one
version, so a change costs nothing until the scheduler asks.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.allowance import node_backoff_seconds
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.records import ClusterQueueNode, PendingClass, PendingPreemption, PendingWorkload
from sluice.scheduler.nodes.placement.gang import fit_generation
from sluice.scheduler.types import PreemptionPolicy

Waiter = PendingClass | PendingPreemption


class _Hint(NamedTuple):
    """What could help a waiter, besides a change to the nodes themselves, their volumes or their devices."""

    departures: bool
    arrivals: bool  # it has constraints on other pods
    victims: bool


@dataclass(slots=True)
class _HintGroup:
    version: tuple[int, int]
    waiters: dict[Waiter, ClusterQueueNode] = field(default_factory=dict)
    queues: set[ClusterQueueNode] = field(default_factory=set)


class QueueingHints:
    def __init__(self, assumed_pods: AssumedPods) -> None:
        self._assumed_pods = assumed_pods
        self._groups: dict[_Hint, _HintGroup] = {}
        self.backoff_until = 0.0  # zero when there is no backoff
        self._backoff_seconds = 0.0

    def add(self, waiter: Waiter, entry: PendingWorkload, crowded: bool) -> None:
        """Unless the nodes were `crowded`, all that matters is whether they could ever hold the workload."""
        workload, spec = entry.workload, entry.queue.spec
        has_policy = spec.preemption != PreemptionPolicy() or entry.queue.defragments
        preempts = workload.preempts_pods if spec.preempts_by_pod_priority else has_policy
        arrivals = any(shape.depends_on_other_pods for shape in workload.shapes())
        hint = _Hint(crowded, crowded and arrivals, crowded and preempts)
        self._prune()
        group = self._groups.get(hint)
        if group is None:
            group = self._groups[hint] = _HintGroup(self._version(hint))
        group.waiters[waiter] = entry.queue
        group.queues.add(entry.queue)

    @property
    def busy(self) -> bool:
        return bool(self._groups and not self.backoff_until and self._due())

    @property
    def is_backing_off(self) -> bool:
        return bool(self.backoff_until and self._due())

    @property
    def wake_at(self) -> float | None:
        if not self._groups:
            return None
        if self.is_backing_off:
            return self.backoff_until
        self._prune()
        return self._assumed_pods.wake_at if any(hint.victims for hint in self._groups) else None

    def any_due(self, queues: list[ClusterQueueNode]) -> bool:
        return any(not self._groups[hint].queues.isdisjoint(queues) for hint in self._due())

    def take_due(self, now: float) -> dict[Waiter, ClusterQueueNode]:
        # The upper bound ends the backoff if the clock jumps back.
        if self.backoff_until and now < self.backoff_until <= now + self._backoff_seconds:
            return {}
        self.backoff_until = 0.0
        due: dict[Waiter, ClusterQueueNode] = {}
        for hint in self._due() if self._groups else ():
            due.update((w, queue) for w, queue in self._groups.pop(hint).waiters.items() if _still_waits(w))
        if due:
            self._backoff_seconds = node_backoff_seconds(len(due), self._assumed_pods.node_cache.size)
            self.back_off(now)
        return due

    def back_off(self, now: float) -> None:
        if self._backoff_seconds:
            self.backoff_until = now + self._backoff_seconds

    def _due(self) -> list[_Hint]:
        self._prune()
        return [hint for hint, group in self._groups.items() if group.version != self._version(hint)]

    def _version(self, hint: _Hint) -> tuple[int, int]:
        nodes = self._assumed_pods.node_cache
        room = nodes.layout_generation
        if hint.departures:
            room = fit_generation(nodes, depends_on_pods=hint.arrivals)
        return room, self._assumed_pods.version if hint.victims else 0

    def _prune(self) -> None:
        """Drops the groups in which nobody waits any more."""
        for hint, group in list(self._groups.items()):
            waiters = group.waiters
            while waiters and not _still_waits(next(reversed(waiters))):
                waiters.popitem()
            if not waiters:
                del self._groups[hint]


def _still_waits(waiter: Waiter) -> bool:
    if isinstance(waiter, PendingPreemption):
        return waiter.entry.preemption is waiter
    return bool(waiter.entries)
