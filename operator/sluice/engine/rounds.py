"""One round over a tree: every queue's head is judged against the same state, then they take turns."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from sluice.engine import quota
from sluice.engine.claims import WINDOW_SECONDS, Claims
from sluice.engine.decisions import Admit, Decision, Preempt
from sluice.engine.ledger import Ledger
from sluice.engine.model import Reservation
from sluice.engine.nomination import Nomination, Nominator
from sluice.engine.ordering import ByBorrowing, ByShare
from sluice.engine.quota import Charge
from sluice.engine.reasons import Reporter
from sluice.engine.state import Claim, Entry, Tree


@dataclass(slots=True)
class Context:
    """What all rounds share. A round may span several calls of `schedule`, which sets the last two."""

    ledger: Ledger
    claims: Claims
    reporter: Reporter
    blocked_trees: dict[Tree, None]  # those with a head that only waits for another workload's pods
    decisions: list[Decision]
    now: float = 0.0


class Round:
    def __init__(self, context: Context, tree: Tree) -> None:
        self._context = context
        self._ledger = context.ledger
        self._settings = context.ledger.settings
        self._tree = tree
        self.heads: list[Entry] = []
        self.progressed = False
        self.searches_before: list[Hashable] = []

    def run(self) -> Iterator[None]:
        """Yields after each step. Facts may change between steps, so each turn checks its fit again."""
        tree = self._tree
        order = ByShare() if self._settings.fair_strategies and tree.branches else ByBorrowing()
        interrupted = ByBorrowing()
        for queue in list(tree.ready):
            entry = None if queue.inactive else queue.line.head()
            if entry is None or entry.claim is not None:
                del tree.ready[queue]
                continue
            self.heads.append(entry)
            if entry.resume:
                self.searches_before.append(_search(entry))
            nomination = Nominator(tree, entry, self._settings).nominate()
            (interrupted if entry.interrupted else order).add(nomination)
            entry.interrupted = False
            yield
        for claim in tree.fresh:
            self._hold(claim.nomination.charge)
        for nomination in chain(interrupted, order):
            if nomination.entry.batch is not None:
                self._context.reporter.refresh(nomination.entry.queue)
                self._take_turn(nomination)
                yield
        quota.add(tree.holds, -1)
        tree.holds = {}

    def searches_after(self) -> list[Hashable]:
        return [_search(entry) for entry in self.heads if entry.resume]

    def review_pledges(self) -> Iterator[None]:
        """Starts the preemptors that now have room, wherever it came from."""
        tree, claims = self._tree, self._context.claims
        for claim in list(tree.pledges):
            if claim not in tree.pledges:
                continue
            claims.set_pledged(tree, claim, False)
            nomination = self._redemption(claim)
            if nomination and self._really_fits(nomination.charge) and not self._blocked():
                self._admit(nomination)
                claims.close(tree, claim)
                tree.ready[claim.entry.queue] = None
                tree.freed |= nomination is not claim.nomination
            elif nomination or claim.victims:
                claims.set_pledged(tree, claim, True)
            else:
                claims.close(tree, claim)
                tree.freed = True
            yield

    def _redemption(self, claim: Claim) -> Nomination | None:
        """What it claimed, if that is free; else other room, if it would not now preempt instead."""
        entry = claim.entry
        if entry.queue.spec.strict_fifo and entry.queue.line.head() is not entry:
            return None
        if quota.has_room(claim.nomination.charge):
            return claim.nomination
        for may_preempt in (False, True):  # the first is cheap, and nearly always settles it
            nomination = Nominator(self._tree, entry, self._settings, may_preempt).nominate()
            if not nomination.fits:
                return None
        return nomination

    def _take_turn(self, nomination: Nomination) -> None:
        tree, entry = self._tree, nomination.entry
        if nomination.victims and tree.stirred:  # they may be gone or no longer needed
            with quota.without(tree.holds):
                nomination = Nominator(tree, entry, self._settings).nominate()
        if any(victim.holder.claim for victim in nomination.victims):
            with quota.without(*self._leaving()):
                nomination = Nominator(tree, entry, self._settings, earlier=nomination).nominate()
            if nomination.fits:  # in what the other preemptions leave over
                self._claim(nomination)
                return
        entry.resume = nomination.resume or None
        if not (nomination.fits or nomination.victims):
            if nomination.possible and entry.queue.spec.preemption.reclaim != "Any":
                self._hold(_unreclaimable(nomination))
            self._refuse(entry)
        elif not self._will_fit(nomination):
            return  # an earlier turn took the room; it stays at the head
        elif nomination.victims:
            self._preempt(nomination)
        elif not self._really_fits(nomination.charge):
            if not tree.fresh:
                self._refuse(entry)
        elif self._blocked():
            entry.resume = None
            self._hold(nomination.charge)
        else:
            self._admit(nomination)

    def _leaving(self) -> list[Charge]:
        return [victim.charge for claim in self._tree.fresh for victim in claim.victims]

    def _will_fit(self, nomination: Nomination) -> bool:
        """Whether it fits once all victims have left and all preemptors have started."""
        if quota.has_room(nomination.charge):
            return True
        leaving = [*self._leaving(), *(victim.holder.charge for victim in nomination.victims)]
        if not leaving:
            return False
        with quota.without(*leaving):
            return quota.has_room(nomination.charge)

    def _really_fits(self, charge: Charge) -> bool:
        """Whether it fits beside all that may still be running."""
        tree = self._tree
        if not tree.pledged and quota.has_room(charge):
            return True
        with quota.without(tree.holds, tree.pledged):
            return quota.has_room(charge)

    def _blocked(self) -> bool:
        if self._ledger.blocked:
            self._context.blocked_trees[self._tree] = None
        return self._ledger.blocked

    def _hold(self, charge: Charge) -> None:
        quota.add(charge)
        quota.merge(self._tree.holds, charge)

    def _refuse(self, entry: Entry) -> None:
        queue, batch = entry.queue, entry.batch
        if queue.spec.strict_fifo or entry.resume or batch is None:
            return
        # One that came in ahead of it since the round began may have more right to preempt.
        if batch.entries.first() is entry or entry in queue.line.favoured:
            queue.line.set_parked(batch, True)
            self._tree.parked[queue] = None
            self._ledger.touch(queue, *batch.accounts)
        self.progressed = True

    def _admit(self, nomination: Nomination) -> None:
        entry, ledger = nomination.entry, self._ledger
        admission = nomination.admission()
        ready = not self._settings.block_until_ready
        reservation = Reservation(admission, self._context.now, admitted=False, ready=ready)
        if not (entry.ousted_by or entry.has_preempted):
            entry.queue.epoch += 1
        ledger.drop_entry(entry)
        holder = ledger.add_holder(entry.workload, reservation, entry.queue, entry.ousted_by)
        ledger.set_entering(holder, entry.queue.usage_based)
        self._context.reporter.forget(entry)
        self._context.reporter.refresh(entry.queue)
        self._context.decisions.append(Admit(entry.workload.key, admission))
        self.progressed = True

    def _preempt(self, nomination: Nomination) -> None:
        tree, entry = self._tree, nomination.entry
        ousters = {**entry.ousters(), entry.workload.uid: entry.queue}
        entry.has_preempted = True
        for holder, reason in nomination.victims:
            if holder.reservation.evicting:
                continue
            self._ledger.update_holder(holder, holder.workload, replace(holder.reservation, evicting=True))
            holder.remember(ousters)
            self._context.decisions.append(Preempt(holder.workload.key, entry.workload.key, reason))
            # Where victims are known to be slow, a window would only delay the queue.
            if tree.fresh_until is None and not tree.pledges:
                tree.fresh_until = self._context.now + WINDOW_SECONDS
        self._claim(nomination)

    def _claim(self, nomination: Nomination) -> None:
        victims = [victim.holder for victim in nomination.victims]
        claim = Claim(nomination.entry, nomination, victims)
        self._context.claims.open(self._tree, claim)
        self._hold(nomination.charge)
        self.progressed = True


def _search(entry: Entry) -> Hashable:
    return entry, *(entry.resume or {}).items()


def _unreclaimable(nomination: Nomination) -> Charge:
    """What a blocked head keeps from later turns, because it could not take it back from them."""
    charge: Charge = {}
    for cell, amount in nomination.charge.items():
        limit = cell.borrowing_limit if nomination.borrowing else 0
        charge[cell] = amount if limit is None else max(0, min(amount, cell.quota + limit - cell.used))
    return charge
