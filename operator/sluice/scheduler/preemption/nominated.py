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

    def open(self, tree: RootCohort, claim: PendingPreemption) -> None:
        entry = claim.entry
        entry.claim, entry.resume = claim, None
        for victim in claim.victims:
            victim.claim = claim
        tree.fresh[claim] = None
        entry.queue.line.favoured = {entry: None}
        self._reporter.tell(entry)

    def close(self, tree: RootCohort, claim: PendingPreemption) -> None:
        """Gives up the promise. A preemptor that still waits is the next that its queue tries."""
        if claim in tree.pledges:
            self.set_pledged(tree, claim, False)
        tree.fresh.pop(claim, None)
        self._let_go(tree, claim)
        for victim in claim.victims:
            victim.claim = None
        entry, line = claim.entry, claim.entry.queue.line
        entry.claim = None
        if self._cache.is_pending(entry):
            self._cache.line_up(entry)
            if entry.batch is not None:
                self._cache.set_parked(entry.queue, entry.batch, False)
            line.favoured[entry] = None
            self._reporter.tell(entry)

    def close_all(self, tree: RootCohort) -> None:
        for claim in [*tree.fresh, *tree.pledges]:
            self.close(tree, claim)
            claim.entry.interrupted = True
        self._line_up_returned(tree)

    def victim_left(self, tree: RootCohort, claim: PendingPreemption) -> None:
        self._reporter.tell(claim.entry, refresh=True)
        if claim in tree.pledges:
            self.set_pledged(tree, claim, False)
            self._let_go(tree, claim)
            self.set_pledged(tree, claim, True)

    def add_victim(self, tree: RootCohort, claim: PendingPreemption, victim: AdmittedWorkload) -> None:
        pledged = claim in tree.pledges
        if pledged:
            self.set_pledged(tree, claim, False)
        claim.victims.append(victim)
        victim.claim = claim
        if pledged:
            self.set_pledged(tree, claim, True)

    @staticmethod
    def window_expired(tree: RootCohort, now: float) -> bool:
        """Claims that opened no window expire at once."""
        return bool(tree.fresh) if tree.fresh_until is None else now >= tree.fresh_until

    @staticmethod
    def awaits_victims(tree: RootCohort) -> bool:
        return tree.fresh_until is not None and any(not v.gone for claim in tree.fresh for v in claim.victims)

    def end_window(self, tree: RootCohort) -> None:
        tree.fresh_until = None
        for claim in list(tree.fresh):
            if not (claim.victims or claim.nomination.awaited):
                self.close(tree, claim)
                continue
            self._let_go(tree, claim)
            del tree.fresh[claim]
            self.set_pledged(tree, claim, True)
            tree.review_pledges = True
            queue = claim.entry.queue
            if not queue.spec.strict_fifo:
                queue.line.discard(claim.entry)
                tree.ready[queue] = None
        self._line_up_returned(tree)

    def set_pledged(self, tree: RootCohort, claim: PendingPreemption, pledged: bool) -> None:
        self._cache.version += 1
        sign = 1 if pledged else -1
        resource_node.add(claim.nomination.charge, sign)
        resource_node.merge(tree.pledged, claim.nomination.charge, sign)
        for victim in claim.victims:
            resource_node.add(victim.charge, -sign)
            resource_node.merge(tree.pledged, victim.charge, -sign)
            note_borrowing(victim.queue)
        note_borrowing(claim.entry.queue)
        if pledged:
            tree.pledges[claim] = None
        else:
            del tree.pledges[claim]

    def _let_go(self, tree: RootCohort, claim: PendingPreemption) -> None:
        staying: list[AdmittedWorkload] = []
        for victim in claim.victims:
            if victim.gone:
                self._cache.vacate(victim)
                tree.freed = True
            else:
                staying.append(victim)
        claim.victims = staying

    def _line_up_returned(self, tree: RootCohort) -> None:
        returned, tree.returned = tree.returned, []
        for entry in returned:
            if self._cache.is_pending(entry):
                self._cache.line_up(entry)
                self._reporter.tell(entry)
