"""Puts workloads' planned pods on the node cache, and tracks which pods belong to whom and which are leaving."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from sluice.scheduler.allowance import StepAllowance
from sluice.scheduler.cache.node_reservations import NodeReservations
from sluice.scheduler.cache.records import (
    AdmittedWorkload,
    MinRunTimer,
    PendingPreemption,
    PendingWorkload,
    RootCohort,
)
from sluice.scheduler.decisions import PreemptPods
from sluice.scheduler.nodes.booking import Booking, Owner, ReservedNodes
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import AssumedPod, NodeInfo, PodInfo
from sluice.scheduler.types import Key, PlannedPod, WorkloadInfo

# A pod that did not begin to terminate in time is not chosen as a victim again for this long.
EXEMPTION_SECONDS = 600.0


@dataclass(slots=True, eq=False)
class _PlacedWorkload:
    admitted: AdmittedWorkload
    workload: WorkloadInfo  # the version that gave the planned pods their shapes
    planned: set[PlannedPod] = field(default_factory=set)
    bound: frozenset[str] = frozenset()

    def pod_keys(self) -> list[Hashable]:
        return [*(AssumedPod(self.workload.key, name, rank) for name, rank, _ in self.planned), *self.bound]


class AssumedPods:
    def __init__(self, node_cache: NodeCache, stuck_after: float, allowance: StepAllowance) -> None:
        self.node_cache, self.allowance, self._stuck_after = node_cache, allowance, stuck_after
        self.version = 0  # changes when a preemptor may find other victims than before
        self.min_run, self.node_reservations = MinRunTimer(), NodeReservations()
        self.nominations: dict[PendingWorkload, Booking] = {}  # the preemptors' that have nodes
        self.move_bookings: dict[Owner, Booking] = {}
        self.movable: set[Key] = set()
        self._placed: dict[Key, _PlacedWorkload] = {}
        self._owners: dict[Hashable, _PlacedWorkload] = {}  # of bound pods
        self._evicting: dict[_PlacedWorkload, None] = {}
        # Pods with their deadlines, earliest first. The next `tick` gives the newly deleting theirs.
        self._deleting: dict[Hashable, float] = {}
        self._exempt: dict[Hashable, float] = {}
        self._newly_deleting: list[Hashable] = []
        self._now = 0.0

    @property
    def nodes_version(self) -> tuple[int, int]:
        """A placement, or a refusal, is valid for as long as this stays the same."""
        return self.node_cache.generation, self.version

    def count_search(self, times: int = 1) -> None:
        self.allowance.add_node_search(self.node_cache.size, times)

    # Admitted workloads

    def sync(self, admitted: AdmittedWorkload) -> None:
        """Brings the workload's planned and bound pods up to date with its reservation."""
        workload, reservation = admitted.workload, admitted.reservation
        placed = self._placed.get(workload.key)
        if placed is None:
            if not (reservation.planned_pods or reservation.pods):
                return
            placed = self._placed[workload.key] = _PlacedWorkload(admitted, workload)
        placed.admitted = admitted
        self._set_planned(placed, set(reservation.planned_pods))
        self._set_bound(placed, frozenset(reservation.pods))
        if not admitted.is_movable:
            self.movable.discard(workload.key)
        elif workload.key not in self.movable:
            self.movable.add(workload.key)
            self.version += 1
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
        self.movable.discard(key)
        if placed in self._evicting:
            del self._evicting[placed]
            self.expect_to_go(sorted(placed.bound))
        self._set_planned(placed, set())
        self._set_bound(placed, frozenset())

    def pod_bound(self, key: Key, pod_set: str, node: str) -> None:
        """Takes one of the workload's planned pods off the node. The next `sync` corrects a wrong choice of rank."""
        if (placed := self._placed.get(key)) is None:
            return
        here = [
            PlannedPod(pod.pod_set, pod.rank, node)
            for pod in self.node_cache.node_info(node).pods
            if isinstance(pod, AssumedPod) and pod.workload == key and not pod.nominated
        ]
        if here:
            # A prebuilt Workload's pod set may have another name than its pods give.
            planned = min(here, key=lambda each: (each.pod_set != pod_set, each))
            placed.planned.discard(planned)
            self.node_cache.remove_pod(AssumedPod(key, planned.pod_set, planned.rank))

    def _set_planned(self, placed: _PlacedWorkload, planned: set[PlannedPod]) -> None:
        before, workload = placed.workload, placed.admitted.workload
        for name, rank, _ in placed.planned - planned:
            self.node_cache.remove_pod(AssumedPod(workload.key, name, rank))
        same = (before.pod_sets, before.priority_of_pods) == (workload.pod_sets, workload.priority_of_pods)
        pod_sets = {pod_set.name: pod_set for pod_set in workload.pod_sets}
        for name, rank, node in planned - placed.planned if same else planned:
            if name in pod_sets:
                pod = PodInfo(node, pod_sets[name].shape_of(rank), priority=workload.priority_of_pods)
                self.node_cache.add_pod(AssumedPod(workload.key, name, rank), pod)
        placed.workload, placed.planned = workload, planned

    def _set_bound(self, placed: _PlacedWorkload, uids: frozenset[str]) -> None:
        for uid in placed.bound - uids:
            if self._owners.get(uid) is placed:
                del self._owners[uid]
        if gained := uids - placed.bound:
            self._owners.update(dict.fromkeys(gained, placed))
            self.version += 1
        placed.bound = uids

    def keys_of(self, admitted: AdmittedWorkload) -> list[Hashable]:
        placed = self._placed.get(admitted.workload.key)
        return placed.pod_keys() if placed and placed.admitted is admitted else []

    def owner(self, key: Hashable) -> AdmittedWorkload | None:
        if isinstance(key, AssumedPod):
            placed = None if key.nominated else self._placed.get(key.workload)
        else:
            placed = self._owners.get(key)
        return placed.admitted if placed else None

    def occupants(self, node: str) -> Iterator[tuple[PodInfo, AdmittedWorkload | None]]:
        """Yields the node's pods with their workloads, except stand-ins and the pods that belong on every node."""
        for key, pod in self.node_cache.node_info(node).pods.items():
            if (owner := self.owner(key)) or (pod.name and not pod.daemon):
                yield pod, owner

    def reserved_from(self, admitted: AdmittedWorkload) -> ReservedNodes | None:
        """Returns the nodes that further pods of this workload may not use."""
        now = self.node_reservations.now
        return self.node_reservations.seen_by(admitted.workload, now, admitted.ends_at - now)

    # Preemptors

    def nominate(self, preemption: PendingPreemption) -> None:
        """Keeps the preemptor's room on the nodes from everybody else."""
        self.drop_nomination(preemption.entry)
        if preemption.booking.pods:
            self.node_cache.book(preemption.booking)
            self.nominations[preemption.entry] = preemption.booking

    def drop_nomination(self, entry: PendingWorkload) -> None:
        if booking := self.nominations.pop(entry, None):
            self.node_cache.release(booking.owner)

    def drop_stale_nominations(self, root: RootCohort) -> None:
        """A nomination outlasts its preemption until the pass ends, or else another cohort could take the room."""
        for entry in [e for e in self.nominations if e.preemption is None and e.queue.root is root]:
            self.drop_nomination(entry)

    def book_move(self, booking: Booking) -> None:
        self.node_cache.book(booking)
        self.move_bookings[booking.owner] = booking

    def release_move(self, booking: Booking) -> None:
        self.node_cache.release(booking.owner)
        del self.move_bookings[booking.owner]

    def nominated(self) -> Iterator[Hashable]:
        """Yields the stand-ins that may overlap pods which are leaving."""
        bookings = chain(self.nominations.values(), self.move_bookings.values())
        return (key for booking in bookings for key in booking.pods)

    def view(self, entry: PendingWorkload, start: float = -math.inf, delay: float = 0.0) -> NodeCache:
        """Returns the nodes as this workload finds them: the room that is booked for it is free.

        Reserved nodes are open to it if they would be at `start`, which is now at the earliest, and `delay` later.
        """
        booking = self.node_cache.bookings.get(Owner("Workload", entry.workload.key))
        own = [*(booking.pods if booking else ()), *entry.workload.bookings]
        view = self.node_cache.without(own) if own else self.node_cache
        if not self.node_reservations.accepted:
            return view
        workload, start = entry.workload, max(start, self.node_reservations.now)
        return view.with_reserved(self.node_reservations.seen_by(workload, start, workload.run_limit, delay))

    def booked_nodes(self, workload: WorkloadInfo) -> set[str]:
        return {pod.node for key in workload.bookings if (pod := self.node_cache.pod_info(key))}

    # Pods that are leaving

    def expect_to_go(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if self._is_running(key) and key not in self._deleting:
                self._deleting[key] = math.inf
                self._newly_deleting.append(key)

    def expect_to_stay(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if self._deleting.pop(key, None) is not None:
                self.version += 1

    def is_leaving(self, key: Hashable) -> bool:
        pod = self.node_cache.pod_info(key)
        if pod is None or self.is_stuck(key, pod):
            return False
        if pod.terminating or key in self._deleting:
            return True
        owner = self.owner(key)
        return owner is not None and owner.reservation.evicting

    def is_stuck(self, key: Hashable, pod: PodInfo) -> bool:
        """Returns whether the pod is so late in leaving that nobody counts on its room."""
        owner = self.owner(key)
        if owner is not None and owner.reservation.evicting:
            return owner.reservation.stuck
        return pod.grace_ends_at + self._stuck_after <= self._now

    def is_exempt(self, key: Hashable) -> bool:
        return key in self._exempt

    def leaving(self) -> list[Hashable]:
        """The order of the result does not depend on the order in which events came."""
        keys = set(filter(self.is_leaving, self._terminating()))
        keys.update(self._deleting, *(placed.pod_keys() for placed in self._evicting))
        present = [(pod.node, str(key), key) for key in keys if (pod := self.node_cache.pod_info(key))]
        return [key for _, _, key in sorted(present, key=lambda item: item[:2])]

    def tick(self, now: float) -> None:
        if self.nominations and self._next_stuck_at() <= now:
            self.version += 1
        self._now = self.min_run.now = now
        if self.min_run.retry_at <= now:
            self.min_run.retry_at = math.inf
            self.version += 1
        if not (self._deleting or self._exempt):
            return
        for key in self._newly_deleting:
            if key in self._deleting:
                self._deleting[key] = now + PreemptPods.TIMEOUT_SECONDS
        self._newly_deleting.clear()
        for deadlines in (self._deleting, self._exempt):
            while deadlines and deadlines[key := next(iter(deadlines))] <= now:
                del deadlines[key]
                if self._is_running(key):
                    self.version += 1
                    if deadlines is self._deleting:
                        self._exempt[key] = now + EXEMPTION_SECONDS

    @property
    def wake_at(self) -> float | None:
        """When the passing of time will next change which pods can be victims."""
        times = [self.min_run.retry_at, self._next_stuck_at()]
        for deadlines in (self._deleting, self._exempt):
            while deadlines and not self._is_running(key := next(iter(deadlines))):
                del deadlines[key]
            times.append(next(iter(deadlines.values()), math.inf))
        return None if min(times) == math.inf else min(times)

    def _next_stuck_at(self) -> float:
        """Returns when the next terminating pod will count as stuck, if a preemptor may be waiting for it."""
        pods = filter(None, map(self.node_cache.pod_info, self._terminating() if self.nominations else ()))
        times = (pod.grace_ends_at + self._stuck_after for pod in pods)
        return min((time for time in times if time > self._now), default=math.inf)

    def _terminating(self) -> Iterator[Hashable]:
        return chain.from_iterable(self.node_cache.map_nodes("terminating", _terminating).values())

    def _is_running(self, key: Hashable) -> bool:
        pod = self.node_cache.pod_info(key)
        return pod is not None and not pod.terminating


def _terminating(node: NodeInfo) -> list[Hashable]:
    return [key for key, pod in node.pods.items() if pod.terminating]
