"""One round over a tree: every queue's head is judged against the same state, then they take turns."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain

from sluice.scheduler.backfill.head_reservation import HeadReservation
from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import AdmittedWorkload, PendingPreemption, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.decisions import Admit, Preempt, PreemptPods
from sluice.scheduler.entry_iterator import ClassicalIterator, FairSharingIterator
from sluice.scheduler.flavorassigner.assigner import Assignment, FlavorAssigner
from sluice.scheduler.flavorassigner.node_fit import NodeFitAssigner, is_lost, redeemed
from sluice.scheduler.nodes.assumed_pods import slots_of
from sluice.scheduler.nodes.filters.pod_affinity import repelling_terms
from sluice.scheduler.preemption.nominated import WINDOW_SECONDS
from sluice.scheduler.types import UNQUEUED, Key, Reservation


class SchedulingCycle:
    def __init__(self, context: SchedulerContext, tree: RootCohort) -> None:
        self._context = context
        self._cache = context.cache
        self._settings = context.cache.settings
        self._assumed_pods = context.assumed_pods
        self._tree = tree
        self.heads: list[PendingWorkload] = []
        self.progressed = False
        self._to_tell_apart: list[PendingWorkload] = []
        self.searches_before: list[Hashable] = []

    def run(self, futile: bool) -> Iterator[None]:
        """Yields after each step. Facts may change between steps, so each turn checks its fit again.

        In a `futile` round nobody can start, so the heads that a refusal would not park are left out.
        """
        tree = self._tree
        order = (
            FairSharingIterator()
            if self._settings.fair_strategies and len(tree.ready) > 1
            else ClassicalIterator()
        )
        interrupted = ClassicalIterator()
        for queue in list(tree.ready):
            entry = None if queue.inactive else queue.line.head()
            if entry is None or entry.claim is not None:
                del tree.ready[queue]
                continue
            if futile and queue.spec.strict_fifo and not entry.may_be_placed:
                entry.resume, entry.interrupted = None, False
                self._context.reporter.refresh(queue)
                tree.effort += 1
                continue
            self.heads.append(entry)
            if entry.resume:
                self.searches_before.append(_search(entry))
            nomination = self._nominate(entry)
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
        resource_node.add(tree.holds, -1)
        tree.holds = {}
        for entry in self._to_tell_apart:
            if entry.batch is not None:
                entry.timed = True
                self._cache.line_up(entry)
                yield

    def _nominate(
        self, entry: PendingWorkload, may_preempt: bool = True, earlier: Assignment | None = None
    ) -> Assignment:
        if self._over_limit(entry):
            return Assignment(entry, [], possible=False)
        if entry.may_be_placed:
            return NodeFitAssigner(
                self._assumed_pods, self._tree, entry, self._settings, may_preempt, earlier
            ).nominate()
        return FlavorAssigner(self._tree, entry, self._settings, may_preempt, earlier).nominate()

    def _over_limit(self, entry: PendingWorkload) -> bool:
        if entry.workload.terms is None:
            return False
        promised = (claim.entry.workload for claim in chain(self._tree.fresh, self._tree.pledges))
        return self._cache.limits.refusal(entry.workload, promised) is not None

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
            if nomination and self._really_fits(nomination.charge) and not self._blocked(claim.entry):
                self._admit(nomination)
                claims.close(tree, claim)
                tree.ready[claim.entry.queue] = None
                tree.freed |= nomination is not claim.nomination
            elif nomination or self._is_worth_waiting(claim):
                claims.set_pledged(tree, claim, True)
                if claim.nomination.placement:
                    self._context.watch.add(claim, claim.entry, crowded=True)
            else:
                claims.close(tree, claim)
                tree.freed = True
            yield

    def _is_worth_waiting(self, claim: PendingPreemption) -> bool:
        nomination = claim.nomination
        if not (claim.victims or any(map(self._assumed_pods.is_leaving, nomination.awaited))):
            return False
        return not (nomination.placement and is_lost(self._assumed_pods, nomination))

    def _redemption(self, claim: PendingPreemption) -> Assignment | None:
        """What it claimed, if that is free; else other room, if it would not now preempt instead."""
        entry = claim.entry
        if entry.queue.spec.strict_fifo and entry.queue.line.head() is not entry:
            return None
        if resource_node.has_room(claim.nomination.charge) and not self._over_limit(entry):
            if not claim.nomination.placement:
                return claim.nomination
            if placed := redeemed(self._assumed_pods, claim.nomination):
                return placed
        for may_preempt in (False, True):  # the first is cheap, and nearly always settles it
            nomination = self._nominate(entry, may_preempt)
            if not nomination.fits:
                return None
        return nomination

    def _take_turn(self, nomination: Assignment) -> None:
        tree, entry = self._tree, nomination.entry
        if entry.workload.terms and (not nomination.counts or self._over_limit(entry)):
            with resource_node.without(tree.holds):  # its limits may have filled or emptied since
                nomination = self._nominate(entry)
        moved = nomination.stamp is not None and nomination.stamp != self._assumed_pods.stamp
        # Victims by pod priority may be of other trees, whose changes do not stir this one.
        moved = moved or any(holder.gone for holder in nomination.outranked)
        if moved or (nomination.victims and tree.stirred):  # its nodes may be taken, or its victims gone
            borrowing = nomination.borrowing
            with resource_node.without(tree.holds):
                nomination = self._nominate(entry)
            if moved and nomination.borrowing > borrowing:  # its turn would have come later
                self.progressed = True
                return
        if any(victim.holder.claim for victim in nomination.victims):
            with resource_node.without(*self._leaving()):
                nomination = self._nominate(entry, earlier=nomination)
            if nomination.fits:  # in what the other preemptions leave over
                self._claim(nomination)
                return
        if self._context.backfill.queues and (nomination.fits or nomination.preempts):
            cleared = self._context.backfill.clear(nomination, self._context.now)
            if isinstance(cleared, HeadReservation):
                self._hold_back(nomination, cleared)
                return
            nomination = cleared
        self._carry_out(nomination)

    def _carry_out(self, nomination: Assignment) -> None:
        tree, entry = self._tree, nomination.entry
        entry.resume = nomination.resume or None
        if entry.resume and entry.batch is not None:  # a search that has begun is not given up
            self._cache.set_parked(entry.queue, entry.batch, False)
        if not (nomination.fits or nomination.preempts):
            if nomination.possible and entry.queue.spec.preemption.reclaim != "Any":
                self._hold(_unreclaimable(nomination))
            self._refuse(nomination)
        elif not self._will_fit(nomination):
            tree.tries += 1  # an earlier turn took the room; it stays at the head
        elif nomination.preempts:
            self._preempt(nomination)
        elif not self._really_fits(nomination.charge):
            if not tree.fresh:
                self._refuse(nomination)
        elif self._blocked(entry):
            entry.resume = None
            self._hold(nomination.charge)
        else:
            self._admit(nomination)

    def _leaving(self) -> list[Charge]:
        return [victim.charge for claim in self._tree.fresh for victim in claim.victims]

    def _will_fit(self, nomination: Assignment) -> bool:
        """Whether it fits once all victims have left and all preemptors have started."""
        if resource_node.has_room(nomination.charge):
            return True
        leaving = [*self._leaving(), *(victim.holder.charge for victim in nomination.victims)]
        if not leaving:
            return False
        with resource_node.without(*leaving):
            return resource_node.has_room(nomination.charge)

    def _really_fits(self, charge: Charge) -> bool:
        """Whether it fits beside all that may still be running."""
        tree = self._tree
        if not tree.pledged and resource_node.has_room(charge):
            return True
        with resource_node.without(tree.holds, tree.pledged):
            return resource_node.has_room(charge)

    def _blocked(self, entry: PendingWorkload) -> bool:
        if entry.queue.name == UNQUEUED:
            return False
        if self._cache.blocked:
            self._context.blocked_trees[self._tree] = None
        return self._cache.blocked

    def _hold(self, charge: Charge) -> None:
        resource_node.add(charge)
        resource_node.merge(self._tree.holds, charge)

    def _hold_back(self, nomination: Assignment, booking: HeadReservation) -> None:
        """Others in its batch may have a shorter limit, so they are told apart from now on."""
        entry = nomination.entry
        entry.resume = None
        if entry.batch is not None and not entry.timed:
            self._to_tell_apart += entry.batch.entries
            self.progressed = True
        else:
            nomination.crowded = bool(nomination.placement)
            self._refuse(nomination, booking.head.queue.name)

    def _refuse(self, nomination: Assignment, held_for: str = "") -> None:
        entry = nomination.entry
        queue, batch = entry.queue, entry.batch
        self._tree.tries += 1
        if entry.resume or batch is None:
            return
        if nomination.crowded and self._single_out(entry):
            self.progressed = True
            return
        if nomination.stamp is not None:
            self._context.watch.add(batch, entry, nomination.crowded and not nomination.hopeless)
        batch.held_for = held_for
        if batch.hopeless != nomination.hopeless:
            batch.hopeless = nomination.hopeless
            self._context.reporter.recheck(batch)
        if queue.spec.strict_fifo and not batch.hopeless:
            return
        # One that came in ahead of it since the round began may have more right to preempt.
        if batch.entries.first() is entry or entry in queue.line.favoured:
            self._cache.set_parked(queue, batch, True)
        self.progressed = True

    def _single_out(self, entry: PendingWorkload) -> bool:
        """Takes it out of its batch if others' anti-affinity repels labels that the rest may not have."""
        terms = repelling_terms(self._assumed_pods.model, entry.workload.shapes())
        keys = entry.visible.union(*(term.label_keys() for term in terms))
        if keys == entry.visible:
            return False
        entry.visible = keys
        self._cache.line_up(entry)
        return True

    def _admit(self, nomination: Assignment) -> None:
        entry, cache = nomination.entry, self._cache
        admission = nomination.admission()
        ready = not self._settings.block_until_ready
        slots = slots_of(entry.workload, nomination.placement) if nomination.placement else ()
        reservation = Reservation(admission, self._context.now, admitted=False, ready=ready, slots=slots)
        if not (entry.ousted_by or entry.has_preempted):
            entry.queue.epoch += 1
        cache.drop_entry(entry)
        holder = cache.add_holder(entry.workload, reservation, entry.queue, entry.ousted_by)
        cache.set_entering(holder, entry.queue.usage_based)
        self._assumed_pods.revoke(entry)
        self._assumed_pods.hold(holder)
        if slots:
            # Whoever waits for nodes finds this victim now, and not once its pods are bound.
            self._assumed_pods.version += 1
        self._context.ager.forget(entry)
        self._context.reporter.forget(entry)
        self._context.reporter.refresh(entry.queue)
        self._context.decisions.append(Admit(entry.workload.key, admission))
        self.progressed = True

    def _preempt(self, nomination: Assignment) -> None:
        tree, entry = self._tree, nomination.entry
        ousters = {**entry.ousters(), entry.workload.uid: entry.queue}
        entry.has_preempted = True
        for holder, reason in nomination.victims:
            if holder.reservation.evicting:
                continue
            self._evict(holder, entry, reason)
            holder.remember(ousters)
            # Where victims are known to be slow, a window would only delay the queue.
            if tree.fresh_until is None and not tree.pledges:
                tree.fresh_until = self._context.now + WINDOW_SECONDS
        for holder in nomination.outranked:
            self._evict(holder, entry, "ByPodPriority")
        if nomination.displaced:
            self._displace(nomination)
        self._claim(nomination)

    def _evict(self, holder: AdmittedWorkload, preemptor: PendingWorkload, reason: str) -> None:
        self._cache.update_holder(holder, holder.workload, replace(holder.reservation, evicting=True))
        self._assumed_pods.hold(holder)
        self._context.decisions.append(Preempt(holder.workload.key, preemptor.workload.key, reason))

    def _displace(self, nomination: Assignment) -> None:
        model, uids = self._assumed_pods.model, nomination.displaced
        pods = tuple(Key(pod.shape.namespace, pod.name) for uid in uids if (pod := model.occupant(uid)))
        self._assumed_pods.expect_to_go(uids)
        self._context.decisions.append(
            PreemptPods(pods, tuple(map(str, uids)), nomination.entry.workload.key)
        )

    def _claim(self, nomination: Assignment) -> None:
        victims = [victim.holder for victim in nomination.victims]
        claim = PendingPreemption(nomination.entry, nomination, victims)
        self._context.claims.open(self._tree, claim)
        self._assumed_pods.promise(nomination.entry, nomination.placement or {})
        self._hold(nomination.charge)
        self.progressed = True


def _search(entry: PendingWorkload) -> Hashable:
    return entry, *(entry.resume or {}).items()


def _unreclaimable(nomination: Assignment) -> Charge:
    """What a blocked head keeps from later turns, because it could not take it back from them."""
    charge: Charge = {}
    for cell, amount in nomination.charge.items():
        limit = cell.borrowing_limit if nomination.borrowing else 0
        charge[cell] = amount if limit is None else max(0, min(amount, cell.quota + limit - cell.used))
    return charge
