"""Keeps the quota of a preemptor's `Booking` from the moment that its victims are chosen until it starts.

A preemption is *recent* at first. For a short window the root cohort counts all victims as still running, and then
lets all that have stopped leave at once. So the outcome does not depend on which of them was quickest.

If victims outlast the window, the preemptor is *nominated*. Usage then counts it in place of its victims, and
scheduling carries on around it. Subtracting `PreemptionState.nominated_usage` gives the real usage.
"""

from dataclasses import dataclass

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.local_queue import accumulate
from sluice.scheduler.cache.records import AdmittedWorkload, PendingPreemption, PendingWorkload, RootCohort
from sluice.scheduler.queue.manager import QueueManager

_WINDOW_SECONDS = 2.0


@dataclass(slots=True)
class PendingPreemptions:
    _cache: Cache
    _queues: QueueManager

    def open(self, root: RootCohort, preemption: PendingPreemption) -> None:
        entry = preemption.entry
        entry.preemption, entry.resume = preemption, None
        for victim in preemption.victims:
            victim.preemption = preemption
        root.preemptions.recent[preemption] = None
        entry.queue.order.sticky = {entry: None}
        self._queues.reporter.mark(entry)

    def close(self, root: RootCohort, preemption: PendingPreemption) -> None:
        """Stops keeping the quota. A preemptor that is still pending is the next that its queue tries."""
        if preemption in root.preemptions.nominated:
            self.set_nominated(root, preemption, False)
        root.preemptions.recent.pop(preemption, None)
        self._free_gone_victims(root, preemption)
        for victim in preemption.victims:
            victim.preemption = None
        entry, queue = preemption.entry, preemption.entry.queue
        entry.preemption = None
        if entry in queue.pending:
            self._queues.push_and_report(entry)
            if entry.eq_class is not None:
                self._queues.set_inadmissible(queue, entry.eq_class, False)
            queue.order.sticky[entry] = None

    def close_all(self, root: RootCohort) -> None:
        for preemption in [*root.preemptions.recent, *root.preemptions.nominated]:
            self.close(root, preemption)
            preemption.entry.interrupted = True
        self._push_returned(root)

    def victim_left(self, root: RootCohort, preemption: PendingPreemption) -> None:
        self._queues.reporter.mark(preemption.entry, refresh=True)
        if preemption in root.preemptions.nominated:
            self.set_nominated(root, preemption, False)
            self._free_gone_victims(root, preemption)
            self.set_nominated(root, preemption, True)

    def add_victim(self, root: RootCohort, preemption: PendingPreemption, victim: AdmittedWorkload) -> None:
        if is_nominated := preemption in root.preemptions.nominated:
            self.set_nominated(root, preemption, False)
        preemption.victims.append(victim)
        victim.preemption = preemption
        if is_nominated:
            self.set_nominated(root, preemption, True)

    @staticmethod
    def open_window(root: RootCohort, now: float) -> None:
        """Opens none while a preemptor is nominated: victims are slow here, so it would only delay the queue."""
        state = root.preemptions
        if state.window_ends_at is None and not state.nominated:
            state.window_ends_at = now + _WINDOW_SECONDS

    @staticmethod
    def return_after_window(root: RootCohort, victim: PendingWorkload) -> None:
        root.preemptions.returned.append(victim)

    def end_window(self, root: RootCohort) -> None:
        state = root.preemptions
        state.window_ends_at = None
        for preemption in list(state.recent):
            if not (preemption.victims or preemption.assignment.awaited):
                self.close(root, preemption)
                continue
            self._free_gone_victims(root, preemption)
            del state.recent[preemption]
            self.set_nominated(root, preemption, True)
            root.queueing.recheck_nominated = True
            queue = preemption.entry.queue
            if not queue.spec.strict_fifo:
                queue.order.discard(preemption.entry)
                root.queueing.ready[queue] = None
        self._push_returned(root)

    def set_nominated(self, root: RootCohort, preemption: PendingPreemption, is_nominated: bool) -> None:
        self._cache.version += 1
        state, sign = root.preemptions, 1 if is_nominated else -1
        resource_node.add(preemption.charge, sign)
        accumulate(state.nominated_usage, preemption.charge, sign)
        for victim in preemption.victims:
            resource_node.add(victim.charge, -sign)
            accumulate(state.nominated_usage, victim.charge, -sign)
            root.borrowers.update(victim.queue)
        root.borrowers.update(preemption.entry.queue)
        if is_nominated:
            state.nominated[preemption] = None
        else:
            del state.nominated[preemption]

    def _free_gone_victims(self, root: RootCohort, preemption: PendingPreemption) -> None:
        for victim in preemption.victims:
            if victim.gone:
                self._cache.free_quota(victim)
                root.queueing.quota_freed = True
        preemption.victims = [victim for victim in preemption.victims if not victim.gone]

    def _push_returned(self, root: RootCohort) -> None:
        returned, root.preemptions.returned = root.preemptions.returned, []
        for entry in returned:
            if entry in entry.queue.pending:
                self._queues.push_and_report(entry)
