"""Whose room on the nodes is whose, and who is about to give it up."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.decisions import PreemptPods
from sluice.scheduler.flavorassigner.placement_request import PodSetPlacements
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import NodeInfo, PodInfo
from sluice.scheduler.types import Key, PlannedPod, WorkloadInfo

# A pod that was told to go and shows no sign of it by then is given up on, and is left alone for a while.
DEPARTURE_SECONDS = PreemptPods.TIMEOUT_SECONDS
EXEMPTION_SECONDS = 600.0

# A search of the nodes, in the steps that bound how long one call of the scheduler takes.
_STEPS_PER_SEARCH = 4
_NODES_PER_STEP = 100


class AssumedPod(NamedTuple):
    """The key in the node model of a pod that is planned."""

    workload: Key
    pod_set: str
    rank: int
    nominated: bool = False  # to a preemptor, so it may overlap the room of those who are leaving


@dataclass(slots=True, eq=False)
class _PlacedWorkload:
    admitted: AdmittedWorkload
    workload: WorkloadInfo  # that gave the slots their shapes
    slots: set[PlannedPod] = field(default_factory=set)
    pods: frozenset[str] = frozenset()

    @property
    def queue(self) -> ClusterQueueNode:
        return self.admitted.queue


class AssumedPods:
    def __init__(self, stuck_after: float) -> None:
        self.node_cache, self._stuck_after = NodeCache(), stuck_after
        self.version = 0  # changes when a preemptor may have other victims than before
        self.effort = 0  # what searches of the nodes have cost and no budget has paid, in steps
        self._placed: dict[Key, _PlacedWorkload] = {}
        self._owners: dict[Hashable, _PlacedWorkload] = {}  # of bound pods
        self._evicting: dict[_PlacedWorkload, None] = {}
        self.nominations: dict[PendingWorkload, list[AssumedPod]] = {}
        # Pods by deadline, earliest first. The deadline of those told to go is set by the next `tick`.
        self._newly_deleting: list[Hashable] = []
        self._deleting: dict[Hashable, float] = {}
        self._exempt: dict[Hashable, float] = {}
        self._now = 0.0
        self._retry_at = math.inf  # when a holder that was passed over has had its minimum run time

    @property
    def nodes_version(self) -> tuple[int, int]:
        """A placement, or a refusal, stands for as long as this stays the same."""
        return self.node_cache.changed, self.version

    def count_search(self, times: int = 1) -> None:
        self.effort += times * (_STEPS_PER_SEARCH + self.node_cache.size // _NODES_PER_STEP)

    def take_effort(self) -> int:
        effort, self.effort = self.effort, 0
        return effort

    # Holders

    def hold(self, admitted: AdmittedWorkload) -> None:
        """Brings its slots and pods up to date with its reservation."""
        workload, reservation = admitted.workload, admitted.reservation
        placed = self._placed.get(workload.key)
        if placed is None:
            if not (reservation.slots or reservation.pods):
                return
            placed = self._placed[workload.key] = _PlacedWorkload(admitted, workload)
        placed.admitted = admitted
        self._set_slots(placed, set(reservation.slots))
        self._set_pods(placed, frozenset(reservation.pods))
        leaving = reservation.evicting and not reservation.stuck
        if leaving != (placed in self._evicting):
            self.version += 1
            if leaving:
                self._evicting[placed] = None
            else:
                del self._evicting[placed]

    def release(self, key: Key) -> None:
        placed = self._placed.pop(key, None)
        if placed is None:
            return
        if placed in self._evicting:
            del self._evicting[placed]
            self.expect_to_go(sorted(placed.pods))
        self._set_slots(placed, set())
        self._set_pods(placed, frozenset())

    def _set_slots(self, placed: _PlacedWorkload, slots: set[PlannedPod]) -> None:
        before, workload = placed.workload, placed.admitted.workload
        for name, rank, _ in placed.slots - slots:
            self.node_cache.vacate(AssumedPod(workload.key, name, rank))
        same = (before.pod_sets, before.priority_of_pods) == (workload.pod_sets, workload.priority_of_pods)
        pod_sets = {pod_set.name: pod_set for pod_set in workload.pod_sets}
        for name, rank, node in slots - placed.slots if same else slots:
            if name in pod_sets:
                occupant = PodInfo(node, pod_sets[name].shape_of(rank), priority=workload.priority_of_pods)
                self.node_cache.occupy(AssumedPod(workload.key, name, rank), occupant)
        placed.workload, placed.slots = workload, slots

    def _set_pods(self, placed: _PlacedWorkload, pods: frozenset[str]) -> None:
        for uid in placed.pods - pods:
            if self._owners.get(uid) is placed:
                del self._owners[uid]
        if gained := pods - placed.pods:
            self._owners.update(dict.fromkeys(gained, placed))
            self.version += 1
        placed.pods = pods

    def keys_of(self, admitted: AdmittedWorkload) -> list[Hashable]:
        placed = self._placed.get(admitted.workload.key)
        return _keys(placed) if placed and placed.admitted is admitted else []

    def owner(self, key: Hashable) -> AdmittedWorkload | None:
        if isinstance(key, AssumedPod):
            placed = None if key.nominated else self._placed.get(key.workload)
        else:
            placed = self._owners.get(key)
        return placed.admitted if placed else None

    # Preemptors

    def nominate(self, entry: PendingWorkload, placement: PodSetPlacements) -> None:
        """Keeps this room from everybody else."""
        self.drop_nomination(entry)
        workload, assumed_keys = entry.workload, []
        for index, placed in placement.items():
            pod_set = workload.pod_sets[index]
            for rank, node in enumerate(placed.nodes):
                assumed_keys.append(AssumedPod(workload.key, pod_set.name, rank, nominated=True))
                occupant = PodInfo(node, pod_set.shape_of(rank), priority=workload.priority_of_pods)
                self.node_cache.occupy(assumed_keys[-1], occupant)
        if assumed_keys:
            self.nominations[entry] = assumed_keys

    def drop_nomination(self, entry: PendingWorkload) -> None:
        for assumed in self.nominations.pop(entry, ()):
            self.node_cache.vacate(assumed)

    def drop_stale_nominations(self, root: RootCohort) -> None:
        """A promise outlasts its claim until the preemptor has had its turn, or another tree could cut in."""
        for entry in [e for e in self.nominations if e.preemption is None and e.queue.root is root]:
            self.drop_nomination(entry)

    def view(self, entry: PendingWorkload) -> NodeCache:
        """The nodes as this workload finds them: what is promised to it or booked for it is free."""
        own = [*self.nominations.get(entry, ()), *entry.workload.bookings]
        return self.node_cache.without(own) if own else self.node_cache

    def booked_nodes(self, workload: WorkloadInfo) -> set[str]:
        return {occupant.node for key in workload.bookings if (occupant := self.node_cache.occupant(key))}

    def nominated(self) -> Iterator[AssumedPod]:
        return (assumed for assumed_keys in self.nominations.values() for assumed in assumed_keys)

    # Those who are leaving

    def expect_to_go(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if self._lingers(key) and key not in self._deleting:
                self._deleting[key] = math.inf
                self._newly_deleting.append(key)

    def expect_to_stay(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if self._deleting.pop(key, None) is not None:
                self.version += 1

    def is_leaving(self, key: Hashable) -> bool:
        occupant = self.node_cache.occupant(key)
        if occupant is None or self.is_stuck(key, occupant):
            return False
        if occupant.terminating or key in self._deleting:
            return True
        owner = self.owner(key)
        return owner is not None and owner.reservation.evicting

    def is_stuck(self, key: Hashable, occupant: PodInfo) -> bool:
        """It was told to go, and is so late that nobody counts on its room."""
        owner = self.owner(key)
        if owner is not None and owner.reservation.evicting:
            return owner.reservation.stuck
        return occupant.grace_ends_at + self._stuck_after <= self._now

    def _next_stuck_at(self) -> float:
        """When the next terminating pod will count as stuck, if any preemptor may be waiting for it."""
        pods = filter(None, map(self.node_cache.occupant, self._terminating() if self.nominations else ()))
        times = (pod.grace_ends_at + self._stuck_after for pod in pods)
        return min((time for time in times if time > self._now), default=math.inf)

    def _terminating(self) -> Iterator[Hashable]:
        return (
            key for on_node in self.node_cache.table("terminating", _terminating).values() for key in on_node
        )

    def is_exempt(self, key: Hashable) -> bool:
        return key in self._exempt

    def is_protected(self, admitted: AdmittedWorkload) -> bool:
        if admitted.protected_until > self._now:
            self._retry_at = min(self._retry_at, admitted.protected_until)
        return admitted.protected_until > self._now

    def leaving(self) -> list[Hashable]:
        """In an order that depends on the facts alone."""
        keys = set(filter(self.is_leaving, self._terminating()))
        keys.update(self._deleting, *map(_keys, self._evicting))
        present = [
            (occupant.node, str(key), key) for key in keys if (occupant := self.node_cache.occupant(key))
        ]
        return [key for _, _, key in sorted(present, key=lambda item: item[:2])]

    def tick(self, now: float) -> None:
        if self.nominations and self._next_stuck_at() <= now:
            self.version += 1
        self._now = now
        if self._retry_at <= now:
            self._retry_at = math.inf
            self.version += 1
        if not (self._deleting or self._exempt):
            return
        for key in self._newly_deleting:
            if key in self._deleting:
                self._deleting[key] = now + DEPARTURE_SECONDS
        self._newly_deleting.clear()
        for deadlines in (self._deleting, self._exempt):
            while deadlines and deadlines[key := next(iter(deadlines))] <= now:
                del deadlines[key]
                if self._lingers(key):
                    self.version += 1
                    if deadlines is self._deleting:
                        self._exempt[key] = now + EXEMPTION_SECONDS

    @property
    def wake_at(self) -> float | None:
        """When a pod that should have gone is given up on, or may be chosen again."""
        times = [self._retry_at, self._next_stuck_at()]
        for deadlines in (self._deleting, self._exempt):
            while deadlines and not self._lingers(key := next(iter(deadlines))):
                del deadlines[key]
            times.append(next(iter(deadlines.values()), math.inf))
        return None if min(times) == math.inf else min(times)

    def _lingers(self, key: Hashable) -> bool:
        occupant = self.node_cache.occupant(key)
        return occupant is not None and not occupant.terminating


def slots_of(workload: WorkloadInfo, placement: PodSetPlacements) -> tuple[PlannedPod, ...]:
    return tuple(
        PlannedPod(workload.pod_sets[index].name, rank, node)
        for index, placed in placement.items()
        for rank, node in enumerate(placed.nodes)
    )


def _keys(placed: _PlacedWorkload) -> list[Hashable]:
    return [*(AssumedPod(placed.workload.key, name, rank) for name, rank, _ in placed.slots), *placed.pods]


def _terminating(state: NodeInfo) -> list[Hashable]:
    return [key for key, occupant in state.occupants.items() if occupant.terminating]
