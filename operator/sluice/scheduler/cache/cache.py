"""Who waits and who holds quota, with every counter that follows from it."""

from bisect import bisect_left, insort
from operator import attrgetter

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.local_queue import LocalQueueUsage, accumulate
from sluice.scheduler.cache.pending_queue import EquivalenceClass
from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode, PendingWorkload, Preemptors
from sluice.scheduler.cache.user_limits import ApplicationQueue, UserLimits
from sluice.scheduler.decisions import Changes
from sluice.scheduler.heap import Rank
from sluice.scheduler.selectors import Labels, selects
from sluice.scheduler.types import (
    UNQUEUED,
    AdmissionInfo,
    FlavorResource,
    Key,
    Reservation,
    SchedulerSettings,
    WorkloadInfo,
)

_rank = attrgetter("rank")


def usage_of(admission: AdmissionInfo) -> dict[FlavorResource, int]:
    usage: dict[FlavorResource, int] = {}
    for assignment in admission.assignments:
        for resource, flavor in assignment.flavors.items():
            if amount := assignment.usage.get(resource):
                key = FlavorResource(flavor, resource)
                usage[key] = usage.get(key, 0) + amount
    return usage


class Cache:
    def __init__(self, settings: SchedulerSettings, changes: Changes) -> None:
        self.settings = settings
        self.pending: dict[Key, PendingWorkload] = {}
        self.admitted: dict[Key, AdmittedWorkload] = {}
        self.local_queues: dict[Key, LocalQueueUsage] = {}
        self.namespaces: dict[str, Labels] = {}
        self.version = 0  # changes with the holders
        self.limits = UserLimits()
        self._changes = changes
        self._unready = 0

    @property
    def blocked(self) -> bool:
        """Whether admissions wait for the pods of an earlier one."""
        return self.settings.block_until_ready and self._unready > 0

    def local_queue(self, key: Key) -> LocalQueueUsage:
        local_queue = self.local_queues.get(key)
        if local_queue is None:
            local_queue = self.local_queues[key] = LocalQueueUsage(key, self.settings.usage_decay)
        return local_queue

    def forget_if_unused(self, local_queue: LocalQueueUsage) -> None:
        if not (
            local_queue.spec
            or local_queue.counters.pending
            or local_queue.counters.reserving
            or local_queue.restored
        ):
            self.local_queues.pop(local_queue.key, None)

    def add_pending(
        self, workload: WorkloadInfo, queue: ClusterQueueNode, preempted_by: Preemptors
    ) -> PendingWorkload:
        """Counts it as pending. It takes part in scheduling once it is lined up."""
        local_queue = self.local_queue(Key(workload.key.namespace, workload.local_queue))
        entry = self.pending[workload.key] = PendingWorkload(workload, queue, local_queue, preempted_by)
        queue.pending[entry] = None
        self._count_pending(entry, 1)
        return entry

    def drop_pending(self, entry: PendingWorkload) -> None:
        del self.pending[entry.workload.key], entry.queue.pending[entry]
        entry.queue.order.discard(entry)
        self._count_pending(entry, -1)

    def is_pending(self, entry: PendingWorkload) -> bool:
        return entry in entry.queue.pending

    def push(self, entry: PendingWorkload) -> None:
        queue = entry.queue
        queue.order.discard(entry)
        policy = entry.workload.terms
        fair = ApplicationQueue(self.limits, policy) if policy and policy.fair_scale else None
        queue.order.add(entry, entry.local_queue if queue.usage_based else fair, self.is_excluded(entry))
        self.touch(queue, entry.local_queue)
        if queue.root is not None:
            queue.root.ready[queue] = None

    def set_inadmissible(
        self, queue: ClusterQueueNode, eq_class: EquivalenceClass, inadmissible: bool
    ) -> None:
        if queue.order.set_inadmissible(eq_class, inadmissible):
            self.touch(queue, *eq_class.local_queues)
        if inadmissible and queue.root is not None:
            queue.root.inadmissible[queue] = None

    def is_excluded(self, entry: PendingWorkload) -> bool:
        selector = entry.queue.spec.namespace_selector
        if not selector:
            return selector is None
        return not selects(selector, self.namespaces.get(entry.workload.key.namespace, {}))

    def add_admitted(
        self,
        workload: WorkloadInfo,
        reservation: Reservation,
        queue: ClusterQueueNode,
        preempted_by: Preemptors,
    ) -> AdmittedWorkload:
        local_queue = self.local_queue(Key(workload.key.namespace, workload.local_queue))
        admitted = AdmittedWorkload(
            workload, reservation, queue, local_queue, usage_of(reservation.admission), preempted_by
        )
        self.admitted[workload.key] = admitted
        self.version += 1
        self._count_reserving(admitted, 1)
        self._list(admitted)
        if queue.root is not None:
            admitted.charge = {queue.quota(key): amount for key, amount in admitted.usage.items()}
            resource_node.add(admitted.charge)
            note_borrowing(queue)
        return admitted

    def update_admitted(
        self, admitted: AdmittedWorkload, workload: WorkloadInfo, reservation: Reservation
    ) -> None:
        """For changes that leave its queues and its usage as they are."""
        self.version += 1
        old = admitted.reservation
        recount = old.ready != reservation.ready or admitted.workload.terms != workload.terms
        if old.admitted != reservation.admitted and not recount:
            self._count_admitted(admitted, 1 if reservation.admitted else -1)
        move = _rank_of(workload, reservation) != admitted.rank
        if recount:
            self._count_reserving(admitted, -1)
        if move:
            self._unlist(admitted)
        admitted.workload, admitted.reservation = workload, reservation
        if move:
            self._list(admitted)
            note_borrowing(admitted.queue)
        else:
            self._note_ending(admitted)
        if recount:
            self._count_reserving(admitted, 1)

    def drop_admitted(self, admitted: AdmittedWorkload) -> None:
        """Stops counting it. Its quota stays taken until `vacate`."""
        del self.admitted[admitted.workload.key]
        admitted.gone = True
        self._count_reserving(admitted, -1)
        self.set_entry_penalty(admitted, False)

    def vacate(self, admitted: AdmittedWorkload) -> None:
        self.version += 1
        self._unlist(admitted)
        if admitted.queue.root is not None:
            resource_node.add(admitted.charge, -1)
            note_borrowing(admitted.queue)
            self.touch(admitted.queue)

    @staticmethod
    def set_entry_penalty(admitted: AdmittedWorkload, has_entry_penalty: bool) -> None:
        if admitted.has_entry_penalty != has_entry_penalty:
            admitted.has_entry_penalty = has_entry_penalty
            admitted.local_queue.enter(admitted.usage, 1 if has_entry_penalty else -1)

    def touch(self, queue: ClusterQueueNode, *local_queues: LocalQueueUsage) -> None:
        changes = self._changes
        changes.queues.add(queue.name)
        for cohort in queue.cohorts:
            changes.cohorts.add(cohort.name)
        for local_queue in local_queues:
            changes.local_queues.add(local_queue.key)

    def _count_pending(self, entry: PendingWorkload, sign: int) -> None:
        queue = entry.queue
        queue.counters.pending += sign
        if queue.nested and queue.root is not None:
            queue.root.shifted = True  # Kueue retries parked workloads after this in nested cohorts alone
        entry.local_queue.counters.pending += sign
        for pod_set in entry.workload.pod_sets:
            accumulate(queue.pending_requests, pod_set.requests, sign * pod_set.count)
            if pod_set.shared and pod_set.count:
                accumulate(queue.pending_requests, pod_set.shared, sign)
        self._changes.queues.add(queue.name)
        self._changes.local_queues.add(entry.local_queue.key)

    def _count_reserving(self, admitted: AdmittedWorkload, sign: int) -> None:
        queue, usage = admitted.queue, admitted.usage
        for counters in (queue.counters, admitted.local_queue.counters):
            counters.reserving += sign
            accumulate(counters.reserved, usage, sign)
        if queue.root is not None:
            for cohort in queue.cohorts:
                accumulate(cohort.counters.reserved, usage, sign)
        if admitted.workload.terms is not None:
            self.limits.count(admitted.workload.terms, usage, sign)
        if not admitted.reservation.ready and queue.name != UNQUEUED:
            self._unready += sign
        if admitted.reservation.admitted:
            self._count_admitted(admitted, sign)
        else:
            self.touch(queue, admitted.local_queue)

    def _count_admitted(self, admitted: AdmittedWorkload, sign: int) -> None:
        queue = admitted.queue
        for counters in (queue.counters, admitted.local_queue.counters):
            counters.admitted += sign
            accumulate(counters.used, admitted.usage, sign)
        if queue.root is not None:
            for cohort in queue.cohorts:
                cohort.counters.admitted += sign
        self.touch(queue, admitted.local_queue)

    def _list(self, admitted: AdmittedWorkload) -> None:
        admitted.rank = _rank_of(admitted.workload, admitted.reservation)
        insort(admitted.queue.admitted, admitted, key=_rank)
        self._note_ending(admitted)

    @staticmethod
    def _note_ending(admitted: AdmittedWorkload) -> None:
        if (root := admitted.queue.root) is not None and root.endings is not None:
            root.endings.put(admitted, ending_of(admitted))

    @staticmethod
    def _unlist(admitted: AdmittedWorkload) -> None:
        workloads = admitted.queue.admitted
        del workloads[workloads.index(admitted, bisect_left(workloads, admitted.rank, key=_rank))]
        if (root := admitted.queue.root) is not None and root.endings is not None:
            root.endings.discard(admitted)


def note_borrowing(queue: ClusterQueueNode) -> None:
    if queue.root is not None:
        queue.root.borrowers.note(queue)


def ending_of(admitted: AdmittedWorkload) -> Rank:
    return admitted.ends_at, admitted.reservation.reserved_at, admitted.queue.name, admitted.rank


def _rank_of(workload: WorkloadInfo, reservation: Reservation) -> tuple[bool, int, float, str]:
    return not reservation.evicting, workload.priority, -reservation.reserved_at, workload.uid
