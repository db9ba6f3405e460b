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
REPRIEVE_SECONDS = 600.0

# A search of the nodes, in the steps that bound how long one call of the scheduler takes.
_STEPS_PER_SEARCH = 4
_NODES_PER_STEP = 100


class AssumedPod(NamedTuple):
    """The key in the node model of a pod that is planned."""

    workload: Key
    pod_set: str
    rank: int
    promised: bool = False  # to a preemptor, so it may overlap the room of those who are leaving


@dataclass(slots=True, eq=False)
class _PlacedWorkload:
    holder: AdmittedWorkload
    workload: WorkloadInfo  # that gave the slots their shapes
    slots: set[PlannedPod] = field(default_factory=set)
    pods: frozenset[str] = frozenset()

    @property
    def queue(self) -> ClusterQueueNode:
        return self.holder.queue


class AssumedPods:
    def __init__(self, stuck_after: float) -> None:
        self.model, self._stuck_after = NodeCache(), stuck_after
        self.version = 0  # changes when a preemptor may have other victims than before
        self.effort = 0  # what searches of the nodes have cost and no budget has paid, in steps
        self._tenants: dict[Key, _PlacedWorkload] = {}
        self._owners: dict[Hashable, _PlacedWorkload] = {}  # of bound pods
        self._evicting: dict[_PlacedWorkload, None] = {}
        self.promises: dict[PendingWorkload, list[AssumedPod]] = {}
        # Pods by deadline, earliest first. The deadline of those told to go is set by the next `tick`.
        self._told: list[Hashable] = []
        self._doomed: dict[Hashable, float] = {}
        self._reprieved: dict[Hashable, float] = {}
        self._now = 0.0
        self._retry_at = math.inf  # when a holder that was passed over has had its minimum run time

    @property
    def stamp(self) -> tuple[int, int]:
        """A placement, or a refusal, stands for as long as this stays the same."""
        return self.model.changed, self.version

    def count_search(self, times: int = 1) -> None:
        self.effort += times * (_STEPS_PER_SEARCH + self.model.size // _NODES_PER_STEP)

    def take_effort(self) -> int:
        effort, self.effort = self.effort, 0
        return effort

    # Holders

    def hold(self, holder: AdmittedWorkload) -> None:
        """Brings its slots and pods up to date with its reservation."""
        workload, reservation = holder.workload, holder.reservation
        tenant = self._tenants.get(workload.key)
        if tenant is None:
            if not (reservation.slots or reservation.pods):
                return
            tenant = self._tenants[workload.key] = _PlacedWorkload(holder, workload)
        tenant.holder = holder
        self._set_slots(tenant, set(reservation.slots))
        self._set_pods(tenant, frozenset(reservation.pods))
        leaving = reservation.evicting and not reservation.stuck
        if leaving != (tenant in self._evicting):
            self.version += 1
            if leaving:
                self._evicting[tenant] = None
            else:
                del self._evicting[tenant]

    def release(self, key: Key) -> None:
        tenant = self._tenants.pop(key, None)
        if tenant is None:
            return
        if tenant in self._evicting:
            del self._evicting[tenant]
            self.expect_to_go(sorted(tenant.pods))
        self._set_slots(tenant, set())
        self._set_pods(tenant, frozenset())

    def _set_slots(self, tenant: _PlacedWorkload, slots: set[PlannedPod]) -> None:
        before, workload = tenant.workload, tenant.holder.workload
        for name, rank, _ in tenant.slots - slots:
            self.model.vacate(AssumedPod(workload.key, name, rank))
        same = (before.pod_sets, before.priority_of_pods) == (workload.pod_sets, workload.priority_of_pods)
        pod_sets = {pod_set.name: pod_set for pod_set in workload.pod_sets}
        for name, rank, node in slots - tenant.slots if same else slots:
            if name in pod_sets:
                occupant = PodInfo(node, pod_sets[name].shape_of(rank), priority=workload.priority_of_pods)
                self.model.occupy(AssumedPod(workload.key, name, rank), occupant)
        tenant.workload, tenant.slots = workload, slots

    def _set_pods(self, tenant: _PlacedWorkload, pods: frozenset[str]) -> None:
        for uid in tenant.pods - pods:
            if self._owners.get(uid) is tenant:
                del self._owners[uid]
        if gained := pods - tenant.pods:
            self._owners.update(dict.fromkeys(gained, tenant))
            self.version += 1
        tenant.pods = pods

    def keys_of(self, holder: AdmittedWorkload) -> list[Hashable]:
        tenant = self._tenants.get(holder.workload.key)
        return _keys(tenant) if tenant and tenant.holder is holder else []

    def owner(self, key: Hashable) -> AdmittedWorkload | None:
        if isinstance(key, AssumedPod):
            tenant = None if key.promised else self._tenants.get(key.workload)
        else:
            tenant = self._owners.get(key)
        return tenant.holder if tenant else None

    # Preemptors

    def promise(self, entry: PendingWorkload, placement: PodSetPlacements) -> None:
        """Keeps this room from everybody else."""
        self.revoke(entry)
        workload, spots = entry.workload, []
        for index, placed in placement.items():
            pod_set = workload.pod_sets[index]
            for rank, node in enumerate(placed.nodes):
                spots.append(AssumedPod(workload.key, pod_set.name, rank, promised=True))
                occupant = PodInfo(node, pod_set.shape_of(rank), priority=workload.priority_of_pods)
                self.model.occupy(spots[-1], occupant)
        if spots:
            self.promises[entry] = spots

    def revoke(self, entry: PendingWorkload) -> None:
        for spot in self.promises.pop(entry, ()):
            self.model.vacate(spot)

    def revoke_unclaimed(self, tree: RootCohort) -> None:
        """A promise outlasts its claim until the preemptor has had its turn, or another tree could cut in."""
        for entry in [e for e in self.promises if e.claim is None and e.queue.tree is tree]:
            self.revoke(entry)

    def view(self, entry: PendingWorkload) -> NodeCache:
        """The nodes as this workload finds them: what is promised to it or booked for it is free."""
        own = [*self.promises.get(entry, ()), *entry.workload.bookings]
        return self.model.without(own) if own else self.model

    def booked_nodes(self, workload: WorkloadInfo) -> set[str]:
        return {occupant.node for key in workload.bookings if (occupant := self.model.occupant(key))}

    def promised(self) -> Iterator[AssumedPod]:
        return (spot for spots in self.promises.values() for spot in spots)

    # Those who are leaving

    def expect_to_go(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if self._lingers(key) and key not in self._doomed:
                self._doomed[key] = math.inf
                self._told.append(key)

    def expect_to_stay(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if self._doomed.pop(key, None) is not None:
                self.version += 1

    def is_leaving(self, key: Hashable) -> bool:
        occupant = self.model.occupant(key)
        if occupant is None or self.is_stuck(key, occupant):
            return False
        if occupant.terminating or key in self._doomed:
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
        pods = filter(None, map(self.model.occupant, self._terminating() if self.promises else ()))
        times = (pod.grace_ends_at + self._stuck_after for pod in pods)
        return min((time for time in times if time > self._now), default=math.inf)

    def _terminating(self) -> Iterator[Hashable]:
        return (key for on_node in self.model.table("terminating", _terminating).values() for key in on_node)

    def is_reprieved(self, key: Hashable) -> bool:
        return key in self._reprieved

    def is_protected(self, holder: AdmittedWorkload) -> bool:
        if holder.protected_until > self._now:
            self._retry_at = min(self._retry_at, holder.protected_until)
        return holder.protected_until > self._now

    def leaving(self) -> list[Hashable]:
        """In an order that depends on the facts alone."""
        keys = set(filter(self.is_leaving, self._terminating()))
        keys.update(self._doomed, *map(_keys, self._evicting))
        present = [(occupant.node, str(key), key) for key in keys if (occupant := self.model.occupant(key))]
        return [key for _, _, key in sorted(present, key=lambda item: item[:2])]

    def tick(self, now: float) -> None:
        if self.promises and self._next_stuck_at() <= now:
            self.version += 1
        self._now = now
        if self._retry_at <= now:
            self._retry_at = math.inf
            self.version += 1
        if not (self._doomed or self._reprieved):
            return
        for key in self._told:
            if key in self._doomed:
                self._doomed[key] = now + DEPARTURE_SECONDS
        self._told.clear()
        for deadlines in (self._doomed, self._reprieved):
            while deadlines and deadlines[key := next(iter(deadlines))] <= now:
                del deadlines[key]
                if self._lingers(key):
                    self.version += 1
                    if deadlines is self._doomed:
                        self._reprieved[key] = now + REPRIEVE_SECONDS

    @property
    def wake_at(self) -> float | None:
        """When a pod that should have gone is given up on, or may be chosen again."""
        times = [self._retry_at, self._next_stuck_at()]
        for deadlines in (self._doomed, self._reprieved):
            while deadlines and not self._lingers(key := next(iter(deadlines))):
                del deadlines[key]
            times.append(next(iter(deadlines.values()), math.inf))
        return None if min(times) == math.inf else min(times)

    def _lingers(self, key: Hashable) -> bool:
        occupant = self.model.occupant(key)
        return occupant is not None and not occupant.terminating


def slots_of(workload: WorkloadInfo, placement: PodSetPlacements) -> tuple[PlannedPod, ...]:
    return tuple(
        PlannedPod(workload.pod_sets[index].name, rank, node)
        for index, placed in placement.items()
        for rank, node in enumerate(placed.nodes)
    )


def _keys(tenant: _PlacedWorkload) -> list[Hashable]:
    return [*(AssumedPod(tenant.workload.key, name, rank) for name, rank, _ in tenant.slots), *tenant.pods]


def _terminating(state: NodeInfo) -> list[Hashable]:
    return [key for key, occupant in state.occupants.items() if occupant.terminating]
