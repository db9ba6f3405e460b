"""Who waits and who holds quota, with every counter that follows from it."""

from bisect import bisect_left, insort
from operator import attrgetter

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.local_queue import LocalQueueUsage, accumulate
from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode, Ousters, PendingWorkload
from sluice.scheduler.cache.user_limits import ApplicationQueue, UserLimits
from sluice.scheduler.decisions import Changes
from sluice.scheduler.queue.cluster_queue import EquivalenceClass
from sluice.scheduler.queue.heap import Rank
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
        self.entries: dict[Key, PendingWorkload] = {}
        self.holders: dict[Key, AdmittedWorkload] = {}
        self.accounts: dict[Key, LocalQueueUsage] = {}
        self.namespaces: dict[str, Labels] = {}
        self.version = 0  # changes with the holders
        self.limits = UserLimits()
        self._changes = changes
        self._unready = 0

    @property
    def blocked(self) -> bool:
        """Whether admissions wait for the pods of an earlier one."""
        return self.settings.block_until_ready and self._unready > 0

    def account(self, key: Key) -> LocalQueueUsage:
        account = self.accounts.get(key)
        if account is None:
            account = self.accounts[key] = LocalQueueUsage(key, self.settings.usage_decay)
        return account

    def forget_if_unused(self, account: LocalQueueUsage) -> None:
        if not (account.spec or account.tally.pending or account.tally.reserving or account.restored):
            self.accounts.pop(account.key, None)

    def add_entry(
        self, workload: WorkloadInfo, queue: ClusterQueueNode, ousted_by: Ousters
    ) -> PendingWorkload:
        """Counts it as pending. It takes part in scheduling once it is lined up."""
        account = self.account(Key(workload.key.namespace, workload.local_queue))
        entry = self.entries[workload.key] = PendingWorkload(workload, queue, account, ousted_by)
        queue.entries[entry] = None
        self._count_entry(entry, 1)
        return entry

    def drop_entry(self, entry: PendingWorkload) -> None:
        del self.entries[entry.workload.key], entry.queue.entries[entry]
        entry.queue.line.discard(entry)
        self._count_entry(entry, -1)

    def is_pending(self, entry: PendingWorkload) -> bool:
        return entry in entry.queue.entries

    def line_up(self, entry: PendingWorkload) -> None:
        queue = entry.queue
        queue.line.discard(entry)
        terms = entry.workload.terms
        fair = ApplicationQueue(self.limits, terms) if terms and terms.fair_scale else None
        queue.line.add(entry, entry.account if queue.usage_based else fair, self.is_barred(entry))
        self.touch(queue, entry.account)
        if queue.tree is not None:
            queue.tree.ready[queue] = None

    def set_parked(self, queue: ClusterQueueNode, batch: EquivalenceClass, parked: bool) -> None:
        if queue.line.set_parked(batch, parked):
            self.touch(queue, *batch.accounts)
        if parked and queue.tree is not None:
            queue.tree.parked[queue] = None

    def is_barred(self, entry: PendingWorkload) -> bool:
        selector = entry.queue.spec.namespace_selector
        if not selector:
            return selector is None
        return not selects(selector, self.namespaces.get(entry.workload.key.namespace, {}))

    def add_holder(
        self, workload: WorkloadInfo, reservation: Reservation, queue: ClusterQueueNode, ousted_by: Ousters
    ) -> AdmittedWorkload:
        account = self.account(Key(workload.key.namespace, workload.local_queue))
        holder = AdmittedWorkload(
            workload, reservation, queue, account, usage_of(reservation.admission), ousted_by
        )
        self.holders[workload.key] = holder
        self.version += 1
        self._count_holder(holder, 1)
        self._list(holder)
        if queue.tree is not None:
            holder.charge = {queue.cell(key): amount for key, amount in holder.usage.items()}
            resource_node.add(holder.charge)
            note_borrowing(queue)
        return holder

    def update_holder(
        self, holder: AdmittedWorkload, workload: WorkloadInfo, reservation: Reservation
    ) -> None:
        """For changes that leave its queues and its usage as they are."""
        self.version += 1
        old = holder.reservation
        recount = old.ready != reservation.ready or holder.workload.terms != workload.terms
        if old.admitted != reservation.admitted and not recount:
            self._count_admitted(holder, 1 if reservation.admitted else -1)
        move = _rank_of(workload, reservation) != holder.rank
        if recount:
            self._count_holder(holder, -1)
        if move:
            self._unlist(holder)
        holder.workload, holder.reservation = workload, reservation
        if move:
            self._list(holder)
            note_borrowing(holder.queue)
        else:
            self._note_ending(holder)
        if recount:
            self._count_holder(holder, 1)

    def drop_holder(self, holder: AdmittedWorkload) -> None:
        """Stops counting it. Its quota stays taken until `vacate`."""
        del self.holders[holder.workload.key]
        holder.gone = True
        self._count_holder(holder, -1)
        self.set_entering(holder, False)

    def vacate(self, holder: AdmittedWorkload) -> None:
        self.version += 1
        self._unlist(holder)
        if holder.queue.tree is not None:
            resource_node.add(holder.charge, -1)
            note_borrowing(holder.queue)
            self.touch(holder.queue)

    @staticmethod
    def set_entering(holder: AdmittedWorkload, entering: bool) -> None:
        if holder.entering != entering:
            holder.entering = entering
            holder.account.enter(holder.usage, 1 if entering else -1)

    def touch(self, queue: ClusterQueueNode, *accounts: LocalQueueUsage) -> None:
        changes = self._changes
        changes.queues.add(queue.name)
        for branch in queue.branches:
            changes.cohorts.add(branch.name)
        for account in accounts:
            changes.local_queues.add(account.key)

    def _count_entry(self, entry: PendingWorkload, sign: int) -> None:
        queue = entry.queue
        queue.tally.pending += sign
        if queue.nested and queue.tree is not None:
            queue.tree.shifted = True  # Kueue retries parked workloads after this in nested cohorts alone
        entry.account.tally.pending += sign
        for pod_set in entry.workload.pod_sets:
            accumulate(queue.pending_requests, pod_set.requests, sign * pod_set.count)
            if pod_set.shared and pod_set.count:
                accumulate(queue.pending_requests, pod_set.shared, sign)
        self._changes.queues.add(queue.name)
        self._changes.local_queues.add(entry.account.key)

    def _count_holder(self, holder: AdmittedWorkload, sign: int) -> None:
        queue, usage = holder.queue, holder.usage
        for tally in (queue.tally, holder.account.tally):
            tally.reserving += sign
            accumulate(tally.reserved, usage, sign)
        if queue.tree is not None:
            for branch in queue.branches:
                accumulate(branch.tally.reserved, usage, sign)
        if holder.workload.terms is not None:
            self.limits.count(holder.workload.terms, usage, sign)
        if not holder.reservation.ready and queue.name != UNQUEUED:
            self._unready += sign
        if holder.reservation.admitted:
            self._count_admitted(holder, sign)
        else:
            self.touch(queue, holder.account)

    def _count_admitted(self, holder: AdmittedWorkload, sign: int) -> None:
        queue = holder.queue
        for tally in (queue.tally, holder.account.tally):
            tally.admitted += sign
            accumulate(tally.used, holder.usage, sign)
        if queue.tree is not None:
            for branch in queue.branches:
                branch.tally.admitted += sign
        self.touch(queue, holder.account)

    def _list(self, holder: AdmittedWorkload) -> None:
        holder.rank = _rank_of(holder.workload, holder.reservation)
        insort(holder.queue.holders, holder, key=_rank)
        self._note_ending(holder)

    @staticmethod
    def _note_ending(holder: AdmittedWorkload) -> None:
        if (tree := holder.queue.tree) is not None and tree.endings is not None:
            tree.endings.put(holder, ending_of(holder))

    @staticmethod
    def _unlist(holder: AdmittedWorkload) -> None:
        holders = holder.queue.holders
        del holders[holders.index(holder, bisect_left(holders, holder.rank, key=_rank))]
        if (tree := holder.queue.tree) is not None and tree.endings is not None:
            tree.endings.discard(holder)


def note_borrowing(queue: ClusterQueueNode) -> None:
    if queue.tree is not None:
        queue.tree.borrowers.note(queue)


def ending_of(holder: AdmittedWorkload) -> Rank:
    return holder.ends_at, holder.reservation.reserved_at, holder.queue.name, holder.rank


def _rank_of(workload: WorkloadInfo, reservation: Reservation) -> tuple[bool, int, float, str]:
    return not reservation.evicting, workload.priority, -reservation.reserved_at, workload.uid
