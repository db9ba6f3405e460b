"""What follows when a workload arrives, gets quota, changes or leaves."""

from sluice.scheduler.cache.cache import usage_of
from sluice.scheduler.cache.hierarchy import Hierarchy
from sluice.scheduler.cache.records import NO_PREEMPTORS, AdmittedWorkload, PendingWorkload
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.loop import SchedulingLoop
from sluice.scheduler.types import Key, Reservation, WorkloadInfo


class WorkloadEvents:
    def __init__(self, context: SchedulerContext, loop: SchedulingLoop, hierarchy: Hierarchy) -> None:
        self._loop, self._hierarchy = loop, hierarchy
        self._cache, self._preemptions, self._reporter = context.cache, context.preemptions, context.reporter
        self._assumed_pods, self._backfill, self._ager = context.assumed_pods, context.backfill, context.ager

    def submit(self, workload: WorkloadInfo) -> None:
        cache = self._cache
        old = cache.pending.get(workload.key) or cache.admitted.get(workload.key)
        if isinstance(old, PendingWorkload) and old.workload == workload:
            return
        same = old if old and old.workload.uid == workload.uid else None
        root = old.queue.root if old else None
        held_back = isinstance(same, AdmittedWorkload) and root is not None and same.preemption in root.recent
        self._withdraw(old)
        self._assumed_pods.release(workload.key)
        preempted_by = (
            same.preempted_by if same and same.workload.priority == workload.priority else NO_PREEMPTORS
        )
        entry = cache.add_pending(workload, self._hierarchy.queue(workload.queue), preempted_by)
        if isinstance(same, PendingWorkload):
            entry.reported = same.reported
        self._ager.track(entry)
        if held_back and root is not None and root is entry.queue.root:
            root.returned.append(entry)
        else:
            self._arrive(entry, is_new=not isinstance(same, AdmittedWorkload))
        self._forget_unused(old)

    def reserve(self, workload: WorkloadInfo, reservation: Reservation) -> None:
        cache = self._cache
        old = cache.pending.get(workload.key) or cache.admitted.get(workload.key)
        if isinstance(old, AdmittedWorkload) and _same_charge(old, workload, reservation):
            admitted = old
            self._update_admitted(admitted, workload, reservation)
        else:
            admitted = self._replace_admitted(old, workload, reservation)
        self._assumed_pods.hold(admitted)
        if admitted.has_entry_penalty and reservation.admitted:
            cache.set_entry_penalty(admitted, False)
            admitted.local_queue.consume(admitted.usage)

    def remove(self, key: Key) -> None:
        old = self._cache.pending.get(key) or self._cache.admitted.get(key)
        if isinstance(old, AdmittedWorkload) and not old.reservation.evicting:
            old.queue.epoch += 1
        self._withdraw(old)
        self._assumed_pods.release(key)
        self._forget_unused(old)

    def readmit(self, entry: PendingWorkload) -> None:
        """The namespace selector has changed its mind about it."""
        self._cancel_preemption(entry)
        self._arrive(entry, is_new=True)

    def _arrive(self, entry: PendingWorkload, is_new: bool) -> None:
        queue, root = entry.queue, entry.queue.root
        self._cache.push(entry)
        self._reporter.mark(entry)
        self._reporter.refresh(queue)
        eq_class = entry.eq_class
        if eq_class is None or root is None:
            return
        self._backfill.review(root)
        if (
            queue.spec.preemption.within_queue == "LowerOrNewerEqualPriority"
            and eq_class.entries.first() is entry
        ):
            self._cache.set_inadmissible(
                queue, eq_class, False
            )  # being older, it may preempt where others could not
        if queue.nested or queue.order.is_due(eq_class):
            behind = queue.spec.strict_fifo and queue.order.head() is not entry
            if queue.nested or root.freed or not behind:
                root.newcomers |= is_new
                self._loop.stir_queue(queue)

    def _withdraw(self, old: PendingWorkload | AdmittedWorkload | None) -> None:
        if isinstance(old, PendingWorkload):
            was_active = old.eq_class is not None and old.queue.order.is_due(old.eq_class)
            self._cache.drop_pending(old)
            self._reporter.forget(old)
            self._ager.forget(old)
            self._backfill.review(old.queue.root)
            self._assumed_pods.drop_nomination(old)
            self._cancel_preemption(old)
            if old.queue.pending:
                self._reporter.refresh(old.queue)
            if was_active or old.queue.nested:
                self._loop.stir_queue(old.queue)
        elif old is not None:
            self._release(old)

    def _release(self, admitted: AdmittedWorkload) -> None:
        root = admitted.queue.root
        self._cache.drop_admitted(admitted)
        if root is None or admitted.preemption is None:
            self._cache.vacate(admitted)
        else:
            self._preemptions.victim_left(root, admitted.preemption)
        if root is not None:
            self._loop.free(root)

    def _cancel_preemption(self, record: PendingWorkload | AdmittedWorkload) -> None:
        root = record.queue.root
        if record.preemption is not None and root is not None:
            self._preemptions.close(root, record.preemption)
            self._loop.free(root)

    def _update_admitted(
        self, admitted: AdmittedWorkload, workload: WorkloadInfo, reservation: Reservation
    ) -> None:
        before = admitted.workload.priority, admitted.workload.queued_at, admitted.reservation.evicting
        new_terms = admitted.workload.terms != workload.terms
        now_stuck = reservation.stuck and not admitted.reservation.stuck
        self._cache.update_admitted(admitted, workload, reservation)
        if now_stuck:
            self._cancel_preemption(admitted)
        if (new_terms or now_stuck) and admitted.queue.root is not None:
            self._loop.free(admitted.queue.root)
        if before != (workload.priority, workload.queued_at, reservation.evicting):
            if not reservation.evicting:
                self._cancel_preemption(admitted)
            if before[:2] != (workload.priority, workload.queued_at):
                admitted.queue.epoch += 1
            if admitted.queue.root is not None:
                self._loop.free(admitted.queue.root)

    def _replace_admitted(
        self, old: PendingWorkload | AdmittedWorkload | None, workload: WorkloadInfo, reservation: Reservation
    ) -> AdmittedWorkload:
        same = old if old and old.workload.uid == workload.uid else None
        has_entry_penalty = isinstance(same, AdmittedWorkload) and same.has_entry_penalty
        queue = self._hierarchy.queue(reservation.admission.queue)
        # A victim whose usage shrinks as its pods stop still owes the rest to its preemptor.
        still_victim = isinstance(same, AdmittedWorkload) and same.queue is queue and reservation.evicting
        if old is not None and (reservation.stuck or not still_victim):
            self._cancel_preemption(old)
        preemption = old.preemption if old else None
        self._withdraw(old)
        admitted = self._cache.add_admitted(
            workload, reservation, queue, same.preempted_by if same else NO_PREEMPTORS
        )
        self._cache.set_entry_penalty(admitted, has_entry_penalty)
        if preemption is not None and queue.root is not None:
            self._preemptions.add_victim(queue.root, preemption, admitted)
        if queue.root is not None and queue.root.ready:  # a blocked head may now have a victim
            self._loop.stir(queue.root)
        if queue.pending:
            self._reporter.refresh(queue)
        self._forget_unused(old)
        return admitted

    def _forget_unused(self, old: PendingWorkload | AdmittedWorkload | None) -> None:
        if old is not None:
            self._hierarchy.forget_if_unused(old.queue)
            self._cache.forget_if_unused(old.local_queue)


def _same_charge(admitted: AdmittedWorkload, workload: WorkloadInfo, reservation: Reservation) -> bool:
    old, admission = admitted.workload, reservation.admission
    if (old.uid, old.local_queue, admitted.queue.name) != (
        workload.uid,
        workload.local_queue,
        admission.queue,
    ):
        return False
    return admission == admitted.reservation.admission or usage_of(admission) == admitted.usage
