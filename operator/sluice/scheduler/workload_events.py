"""What follows when a workload arrives, gets quota, changes or leaves."""

from sluice.scheduler.cache.cache import usage_of
from sluice.scheduler.cache.hierarchy import Hierarchy
from sluice.scheduler.cache.records import NO_OUSTERS, AdmittedWorkload, PendingWorkload
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.loop import SchedulingLoop
from sluice.scheduler.types import Key, Reservation, WorkloadInfo


class WorkloadEvents:
    def __init__(self, context: SchedulerContext, loop: SchedulingLoop, hierarchy: Hierarchy) -> None:
        self._loop, self._hierarchy = loop, hierarchy
        self._cache, self._claims, self._reporter = context.cache, context.claims, context.reporter
        self._assumed_pods, self._backfill, self._ager = context.assumed_pods, context.backfill, context.ager

    def submit(self, workload: WorkloadInfo) -> None:
        cache = self._cache
        old = cache.entries.get(workload.key) or cache.holders.get(workload.key)
        if isinstance(old, PendingWorkload) and old.workload == workload:
            return
        same = old if old and old.workload.uid == workload.uid else None
        tree = old.queue.tree if old else None
        held_back = isinstance(same, AdmittedWorkload) and tree is not None and same.claim in tree.fresh
        self._withdraw(old)
        self._assumed_pods.release(workload.key)
        ousted_by = same.ousted_by if same and same.workload.priority == workload.priority else NO_OUSTERS
        entry = cache.add_entry(workload, self._hierarchy.queue(workload.queue), ousted_by)
        if isinstance(same, PendingWorkload):
            entry.told = same.told
        self._ager.track(entry)
        if held_back and tree is not None and tree is entry.queue.tree:
            tree.returned.append(entry)
        else:
            self._arrive(entry, is_new=not isinstance(same, AdmittedWorkload))
        self._tidy(old)

    def reserve(self, workload: WorkloadInfo, reservation: Reservation) -> None:
        cache = self._cache
        old = cache.entries.get(workload.key) or cache.holders.get(workload.key)
        if isinstance(old, AdmittedWorkload) and _same_charge(old, workload, reservation):
            holder = old
            self._update_holder(holder, workload, reservation)
        else:
            holder = self._replace_holder(old, workload, reservation)
        self._assumed_pods.hold(holder)
        if holder.entering and reservation.admitted:
            cache.set_entering(holder, False)
            holder.account.consume(holder.usage)

    def remove(self, key: Key) -> None:
        old = self._cache.entries.get(key) or self._cache.holders.get(key)
        if isinstance(old, AdmittedWorkload) and not old.reservation.evicting:
            old.queue.epoch += 1
        self._withdraw(old)
        self._assumed_pods.release(key)
        self._tidy(old)

    def readmit(self, entry: PendingWorkload) -> None:
        """The namespace selector has changed its mind about it."""
        self._drop_claim(entry)
        self._arrive(entry, is_new=True)

    def _arrive(self, entry: PendingWorkload, is_new: bool) -> None:
        queue, tree = entry.queue, entry.queue.tree
        self._cache.line_up(entry)
        self._reporter.tell(entry)
        self._reporter.refresh(queue)
        batch = entry.batch
        if batch is None or tree is None:
            return
        self._backfill.review(tree)
        if (
            queue.spec.preemption.within_queue == "LowerOrNewerEqualPriority"
            and batch.entries.first() is entry
        ):
            self._cache.set_parked(queue, batch, False)  # being older, it may preempt where others could not
        if queue.nested or queue.line.is_due(batch):
            behind = queue.spec.strict_fifo and queue.line.head() is not entry
            if queue.nested or tree.freed or not behind:
                tree.newcomers |= is_new
                self._loop.stir_queue(queue)

    def _withdraw(self, old: PendingWorkload | AdmittedWorkload | None) -> None:
        if isinstance(old, PendingWorkload):
            was_active = old.batch is not None and old.queue.line.is_due(old.batch)
            self._cache.drop_entry(old)
            self._reporter.forget(old)
            self._ager.forget(old)
            self._backfill.review(old.queue.tree)
            self._assumed_pods.revoke(old)
            self._drop_claim(old)
            if old.queue.entries:
                self._reporter.refresh(old.queue)
            if was_active or old.queue.nested:
                self._loop.stir_queue(old.queue)
        elif old is not None:
            self._release(old)

    def _release(self, holder: AdmittedWorkload) -> None:
        tree = holder.queue.tree
        self._cache.drop_holder(holder)
        if tree is None or holder.claim is None:
            self._cache.vacate(holder)
        else:
            self._claims.victim_left(tree, holder.claim)
        if tree is not None:
            self._loop.free(tree)

    def _drop_claim(self, party: PendingWorkload | AdmittedWorkload) -> None:
        tree = party.queue.tree
        if party.claim is not None and tree is not None:
            self._claims.close(tree, party.claim)
            self._loop.free(tree)

    def _update_holder(
        self, holder: AdmittedWorkload, workload: WorkloadInfo, reservation: Reservation
    ) -> None:
        before = holder.workload.priority, holder.workload.queued_at, holder.reservation.evicting
        new_terms = holder.workload.terms != workload.terms
        now_stuck = reservation.stuck and not holder.reservation.stuck
        self._cache.update_holder(holder, workload, reservation)
        if now_stuck:
            self._drop_claim(holder)
        if (new_terms or now_stuck) and holder.queue.tree is not None:
            self._loop.free(holder.queue.tree)
        if before != (workload.priority, workload.queued_at, reservation.evicting):
            if not reservation.evicting:
                self._drop_claim(holder)
            if before[:2] != (workload.priority, workload.queued_at):
                holder.queue.epoch += 1
            if holder.queue.tree is not None:
                self._loop.free(holder.queue.tree)

    def _replace_holder(
        self, old: PendingWorkload | AdmittedWorkload | None, workload: WorkloadInfo, reservation: Reservation
    ) -> AdmittedWorkload:
        same = old if old and old.workload.uid == workload.uid else None
        entering = isinstance(same, AdmittedWorkload) and same.entering
        queue = self._hierarchy.queue(reservation.admission.queue)
        # A victim whose usage shrinks as its pods stop still owes the rest to its preemptor.
        still_victim = isinstance(same, AdmittedWorkload) and same.queue is queue and reservation.evicting
        if old is not None and (reservation.stuck or not still_victim):
            self._drop_claim(old)
        claim = old.claim if old else None
        self._withdraw(old)
        holder = self._cache.add_holder(workload, reservation, queue, same.ousted_by if same else NO_OUSTERS)
        self._cache.set_entering(holder, entering)
        if claim is not None and queue.tree is not None:
            self._claims.add_victim(queue.tree, claim, holder)
        if queue.tree is not None and queue.tree.ready:  # a blocked head may now have a victim
            self._loop.stir(queue.tree)
        if queue.entries:
            self._reporter.refresh(queue)
        self._tidy(old)
        return holder

    def _tidy(self, old: PendingWorkload | AdmittedWorkload | None) -> None:
        if old is not None:
            self._hierarchy.forget_if_unused(old.queue)
            self._cache.forget_if_unused(old.account)


def _same_charge(holder: AdmittedWorkload, workload: WorkloadInfo, reservation: Reservation) -> bool:
    old, admission = holder.workload, reservation.admission
    if (old.uid, old.local_queue, holder.queue.name) != (workload.uid, workload.local_queue, admission.queue):
        return False
    return admission == holder.reservation.admission or usage_of(admission) == holder.usage
