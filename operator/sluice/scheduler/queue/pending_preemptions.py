"""Keeps quota for a preemptor from the moment its victims are chosen until it starts.

A claim starts out *fresh*. For a short window the tree pretends that no victim has left yet, and then lets
all leave at once, so that the outcome does not depend on which of them was quickest.

A claim whose victims outlast the window becomes a *pledge*: the tree's cells count the preemptor instead
of its victims, and everything else carries on around it. `Tree.pledged` leads back to the real usage.
"""

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.cache import Cache, note_borrowing
from sluice.scheduler.cache.records import AdmittedWorkload, PendingPreemption, RootCohort
from sluice.scheduler.diagnosis.throttle import WaitReporter

WINDOW_SECONDS = 2.0


class PendingPreemptions:
    def __init__(self, cache: Cache, reporter: WaitReporter) -> None:
        self._cache = cache
        self._reporter = reporter

    def open(self, root: RootCohort, preemption: PendingPreemption) -> None:
        entry = preemption.entry
        entry.preemption, entry.resume = preemption, None
        for victim in preemption.victims:
            victim.preemption = preemption
        root.recent[preemption] = None
        entry.queue.order.sticky = {entry: None}
        self._reporter.mark(entry)

    def close(self, root: RootCohort, preemption: PendingPreemption) -> None:
        """Gives up the promise. A preemptor that still waits is the next that its queue tries."""
        if preemption in root.nominated:
            self.set_nominated(root, preemption, False)
        root.recent.pop(preemption, None)
        self._let_go(root, preemption)
        for victim in preemption.victims:
            victim.preemption = None
        entry, order = preemption.entry, preemption.entry.queue.order
        entry.preemption = None
        if self._cache.is_pending(entry):
            self._cache.push(entry)
            if entry.eq_class is not None:
                self._cache.set_inadmissible(entry.queue, entry.eq_class, False)
            order.sticky[entry] = None
            self._reporter.mark(entry)

    def close_all(self, root: RootCohort) -> None:
        for preemption in [*root.recent, *root.nominated]:
            self.close(root, preemption)
            preemption.entry.interrupted = True
        self._push_returned(root)

    def victim_left(self, root: RootCohort, preemption: PendingPreemption) -> None:
        self._reporter.mark(preemption.entry, refresh=True)
        if preemption in root.nominated:
            self.set_nominated(root, preemption, False)
            self._let_go(root, preemption)
            self.set_nominated(root, preemption, True)

    def add_victim(self, root: RootCohort, preemption: PendingPreemption, victim: AdmittedWorkload) -> None:
        is_nominated = preemption in root.nominated
        if is_nominated:
            self.set_nominated(root, preemption, False)
        preemption.victims.append(victim)
        victim.preemption = preemption
        if is_nominated:
            self.set_nominated(root, preemption, True)

    @staticmethod
    def window_expired(root: RootCohort, now: float) -> bool:
        """Claims that opened no window expire at once."""
        return bool(root.recent) if root.window_ends_at is None else now >= root.window_ends_at

    @staticmethod
    def awaits_victims(root: RootCohort) -> bool:
        return root.window_ends_at is not None and any(
            not v.gone for preemption in root.recent for v in preemption.victims
        )

    def end_window(self, root: RootCohort) -> None:
        root.window_ends_at = None
        for preemption in list(root.recent):
            if not (preemption.victims or preemption.assignment.awaited):
                self.close(root, preemption)
                continue
            self._let_go(root, preemption)
            del root.recent[preemption]
            self.set_nominated(root, preemption, True)
            root.recheck_nominated = True
            queue = preemption.entry.queue
            if not queue.spec.strict_fifo:
                queue.order.discard(preemption.entry)
                root.ready[queue] = None
        self._push_returned(root)

    def set_nominated(self, root: RootCohort, preemption: PendingPreemption, is_nominated: bool) -> None:
        self._cache.version += 1
        sign = 1 if is_nominated else -1
        resource_node.add(preemption.assignment.charge, sign)
        resource_node.merge(root.nominated_usage, preemption.assignment.charge, sign)
        for victim in preemption.victims:
            resource_node.add(victim.charge, -sign)
            resource_node.merge(root.nominated_usage, victim.charge, -sign)
            note_borrowing(victim.queue)
        note_borrowing(preemption.entry.queue)
        if is_nominated:
            root.nominated[preemption] = None
        else:
            del root.nominated[preemption]

    def _let_go(self, root: RootCohort, preemption: PendingPreemption) -> None:
        staying: list[AdmittedWorkload] = []
        for victim in preemption.victims:
            if victim.gone:
                self._cache.vacate(victim)
                root.freed = True
            else:
                staying.append(victim)
        preemption.victims = staying

    def _push_returned(self, root: RootCohort) -> None:
        returned, root.returned = root.returned, []
        for entry in returned:
            if self._cache.is_pending(entry):
                self._cache.push(entry)
                self._reporter.mark(entry)
