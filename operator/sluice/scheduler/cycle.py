"""One round over a tree: every queue's head is judged against the same state, then they take turns."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain

from sluice.scheduler.backfill.head_reservation import HeadReservation
from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.assumed_pods import slots_of
from sluice.scheduler.cache.records import AdmittedWorkload, PendingPreemption, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.decisions import Admit, Preempt, PreemptPods
from sluice.scheduler.entry_iterator import ClassicalIterator, FairSharingIterator
from sluice.scheduler.flavorassigner.assigner import Assignment, FlavorAssigner
from sluice.scheduler.flavorassigner.node_fit import NodeFitAssigner, is_lost, placed_now
from sluice.scheduler.nodes.filters.pod_affinity import repelling_terms
from sluice.scheduler.queue.pending_preemptions import WINDOW_SECONDS
from sluice.scheduler.types import UNQUEUED, Key, Reservation


class SchedulingCycle:
    def __init__(self, context: SchedulerContext, root: RootCohort) -> None:
        self._context = context
        self._cache = context.cache
        self._settings = context.cache.settings
        self._assumed_pods = context.assumed_pods
        self._root = root
        self.heads: list[PendingWorkload] = []
        self.progressed = False
        self._to_tell_apart: list[PendingWorkload] = []
        self.searches_before: list[Hashable] = []

    def run(self, futile: bool) -> Iterator[None]:
        """Yields after each step. Facts may change between steps, so each turn checks its fit again.

        In a `futile` round nobody can start, so the heads that a refusal would not park are left out.
        """
        root = self._root
        order = (
            FairSharingIterator()
            if self._settings.fair_strategies and len(root.ready) > 1
            else ClassicalIterator()
        )
        interrupted = ClassicalIterator()
        for queue in list(root.ready):
            entry = None if queue.inactive else queue.order.head()
            if entry is None or entry.preemption is not None:
                del root.ready[queue]
                continue
            if futile and queue.spec.strict_fifo and not entry.may_be_placed:
                entry.resume, entry.interrupted = None, False
                self._context.reporter.refresh(queue)
                root.effort += 1
                continue
            self.heads.append(entry)
            if entry.resume:
                self.searches_before.append(_search(entry))
            assignment = self._nominate(entry)
            (interrupted if entry.interrupted else order).add(assignment)
            entry.interrupted = False
            yield
        for preemption in root.recent:
            self._hold(preemption.assignment.charge)
        for assignment in chain(interrupted, order):
            if assignment.entry.eq_class is not None:
                self._context.reporter.refresh(assignment.entry.queue)
                self._take_turn(assignment)
                yield
        resource_node.add(root.holds, -1)
        root.holds = {}
        for entry in self._to_tell_apart:
            if entry.eq_class is not None:
                entry.split_by_limit = True
                self._cache.push(entry)
                yield

    def _nominate(
        self, entry: PendingWorkload, may_preempt: bool = True, earlier: Assignment | None = None
    ) -> Assignment:
        if self._over_limit(entry):
            return Assignment(entry, [], possible=False)
        if entry.may_be_placed:
            return NodeFitAssigner(
                self._assumed_pods, self._root, entry, self._settings, may_preempt, earlier
            ).assign()
        return FlavorAssigner(self._root, entry, self._settings, may_preempt, earlier).assign()

    def _over_limit(self, entry: PendingWorkload) -> bool:
        if entry.workload.terms is None:
            return False
        preemptors = (
            preemption.entry.workload for preemption in chain(self._root.recent, self._root.nominated)
        )
        return self._cache.limits.refusal(entry.workload, preemptors) is not None

    def searches_after(self) -> list[Hashable]:
        return [_search(entry) for entry in self.heads if entry.resume]

    def recheck_nominated(self) -> Iterator[None]:
        """Starts the preemptors that now have room, wherever it came from."""
        root, preemptions = self._root, self._context.preemptions
        for preemption in list(root.nominated):
            if preemption not in root.nominated:
                continue
            preemptions.set_nominated(root, preemption, False)
            assignment = self._assignment_now(preemption)
            if assignment and self._really_fits(assignment.charge) and not self._blocked(preemption.entry):
                self._admit(assignment)
                preemptions.close(root, preemption)
                root.ready[preemption.entry.queue] = None
                root.freed |= assignment is not preemption.assignment
            elif assignment or self._is_worth_waiting(preemption):
                preemptions.set_nominated(root, preemption, True)
                if preemption.assignment.placement:
                    self._context.hints.add(preemption, preemption.entry, crowded=True)
            else:
                preemptions.close(root, preemption)
                root.freed = True
            yield

    def _is_worth_waiting(self, preemption: PendingPreemption) -> bool:
        assignment = preemption.assignment
        if not (preemption.victims or any(map(self._assumed_pods.is_leaving, assignment.awaited))):
            return False
        return not (assignment.placement and is_lost(self._assumed_pods, assignment))

    def _assignment_now(self, preemption: PendingPreemption) -> Assignment | None:
        """What it claimed, if that is free; else other room, if it would not now preempt instead."""
        entry = preemption.entry
        if entry.queue.spec.strict_fifo and entry.queue.order.head() is not entry:
            return None
        if resource_node.has_room(preemption.assignment.charge) and not self._over_limit(entry):
            if not preemption.assignment.placement:
                return preemption.assignment
            if placed := placed_now(self._assumed_pods, preemption.assignment):
                return placed
        for may_preempt in (False, True):  # the first is cheap, and nearly always settles it
            assignment = self._nominate(entry, may_preempt)
            if not assignment.fits:
                return None
        return assignment

    def _take_turn(self, assignment: Assignment) -> None:
        root, entry = self._root, assignment.entry
        if entry.workload.terms and (not assignment.counts or self._over_limit(entry)):
            with resource_node.without(root.holds):  # its limits may have filled or emptied since
                assignment = self._nominate(entry)
        moved = (
            assignment.nodes_version is not None
            and assignment.nodes_version != self._assumed_pods.nodes_version
        )
        # Victims by pod priority may be of other trees, whose changes do not stir this one.
        moved = moved or any(admitted.gone for admitted in assignment.priority_victims)
        if moved or (assignment.victims and root.stirred):  # its nodes may be taken, or its victims gone
            borrowing = assignment.borrowing
            with resource_node.without(root.holds):
                assignment = self._nominate(entry)
            if moved and assignment.borrowing > borrowing:  # its turn would have come later
                self.progressed = True
                return
        if any(victim.admitted.preemption for victim in assignment.victims):
            with resource_node.without(*self._leaving()):
                assignment = self._nominate(entry, earlier=assignment)
            if assignment.fits:  # in what the other preemptions leave over
                self._await_victims(assignment)
                return
        if self._context.backfill.queues and (assignment.fits or assignment.preempts):
            cleared = self._context.backfill.clear(assignment, self._context.now)
            if isinstance(cleared, HeadReservation):
                self._hold_back(assignment, cleared)
                return
            assignment = cleared
        self._carry_out(assignment)

    def _carry_out(self, assignment: Assignment) -> None:
        root, entry = self._root, assignment.entry
        entry.resume = assignment.resume or None
        if entry.resume and entry.eq_class is not None:  # a search that has begun is not given up
            self._cache.set_inadmissible(entry.queue, entry.eq_class, False)
        if not (assignment.fits or assignment.preempts):
            if assignment.possible and entry.queue.spec.preemption.reclaim != "Any":
                self._hold(_unreclaimable(assignment))
            self._refuse(assignment)
        elif not self._will_fit(assignment):
            root.tries += 1  # an earlier turn took the room; it stays at the head
        elif assignment.preempts:
            self._preempt(assignment)
        elif not self._really_fits(assignment.charge):
            if not root.recent:
                self._refuse(assignment)
        elif self._blocked(entry):
            entry.resume = None
            self._hold(assignment.charge)
        else:
            self._admit(assignment)

    def _leaving(self) -> list[Charge]:
        return [victim.charge for preemption in self._root.recent for victim in preemption.victims]

    def _will_fit(self, assignment: Assignment) -> bool:
        """Whether it fits once all victims have left and all preemptors have started."""
        if resource_node.has_room(assignment.charge):
            return True
        leaving = [*self._leaving(), *(victim.admitted.charge for victim in assignment.victims)]
        if not leaving:
            return False
        with resource_node.without(*leaving):
            return resource_node.has_room(assignment.charge)

    def _really_fits(self, charge: Charge) -> bool:
        """Whether it fits beside all that may still be running."""
        root = self._root
        if not root.nominated_usage and resource_node.has_room(charge):
            return True
        with resource_node.without(root.holds, root.nominated_usage):
            return resource_node.has_room(charge)

    def _blocked(self, entry: PendingWorkload) -> bool:
        if entry.queue.name == UNQUEUED:
            return False
        if self._cache.blocked:
            self._context.blocked_roots[self._root] = None
        return self._cache.blocked

    def _hold(self, charge: Charge) -> None:
        resource_node.add(charge)
        resource_node.merge(self._root.holds, charge)

    def _hold_back(self, assignment: Assignment, reservation: HeadReservation) -> None:
        """Others in its batch may have a shorter limit, so they are told apart from now on."""
        entry = assignment.entry
        entry.resume = None
        if entry.eq_class is not None and not entry.split_by_limit:
            self._to_tell_apart += entry.eq_class.entries
            self.progressed = True
        else:
            assignment.crowded = bool(assignment.placement)
            self._refuse(assignment, reservation.head.queue.name)

    def _refuse(self, assignment: Assignment, held_for: str = "") -> None:
        entry = assignment.entry
        queue, eq_class = entry.queue, entry.eq_class
        self._root.tries += 1
        if entry.resume or eq_class is None:
            return
        if assignment.crowded and self._single_out(entry):
            self.progressed = True
            return
        if assignment.nodes_version is not None:
            self._context.hints.add(eq_class, entry, assignment.crowded and not assignment.unresolvable)
        eq_class.held_for = held_for
        if eq_class.unresolvable != assignment.unresolvable:
            eq_class.unresolvable = assignment.unresolvable
            self._context.reporter.recheck(eq_class)
        if queue.spec.strict_fifo and not eq_class.unresolvable:
            return
        # One that came in ahead of it since the round began may have more right to preempt.
        if eq_class.entries.first() is entry or entry in queue.order.sticky:
            self._cache.set_inadmissible(queue, eq_class, True)
        self.progressed = True

    def _single_out(self, entry: PendingWorkload) -> bool:
        """Takes it out of its batch if others' anti-affinity repels labels that the rest may not have."""
        found = repelling_terms(self._assumed_pods.node_cache, entry.workload.shapes())
        keys = entry.label_keys_used.union(*(term.label_keys() for term in found))
        if keys == entry.label_keys_used:
            return False
        entry.label_keys_used = keys
        self._cache.push(entry)
        return True

    def _admit(self, assignment: Assignment) -> None:
        entry, cache = assignment.entry, self._cache
        admission = assignment.admission()
        ready = not self._settings.block_until_ready
        slots = slots_of(entry.workload, assignment.placement) if assignment.placement else ()
        reservation = Reservation(admission, self._context.now, admitted=False, ready=ready, slots=slots)
        if not (entry.preempted_by or entry.has_preempted):
            entry.queue.epoch += 1
        cache.drop_pending(entry)
        admitted = cache.add_admitted(entry.workload, reservation, entry.queue, entry.preempted_by)
        cache.set_entry_penalty(admitted, entry.queue.usage_based)
        self._assumed_pods.drop_nomination(entry)
        self._assumed_pods.hold(admitted)
        if slots:
            # Whoever waits for nodes finds this victim now, and not once its pods are bound.
            self._assumed_pods.version += 1
        self._context.ager.forget(entry)
        self._context.reporter.forget(entry)
        self._context.reporter.refresh(entry.queue)
        self._context.decisions.append(Admit(entry.workload.key, admission))
        self.progressed = True

    def _preempt(self, assignment: Assignment) -> None:
        root, entry = self._root, assignment.entry
        preemptors = {**entry.preemptors(), entry.workload.uid: entry.queue}
        entry.has_preempted = True
        for admitted, reason in assignment.victims:
            if admitted.reservation.evicting:
                continue
            self._evict(admitted, entry, reason)
            admitted.remember(preemptors)
            # Where victims are known to be slow, a window would only delay the queue.
            if root.window_ends_at is None and not root.nominated:
                root.window_ends_at = self._context.now + WINDOW_SECONDS
        for admitted in assignment.priority_victims:
            self._evict(admitted, entry, "ByPodPriority")
        if assignment.pod_victims:
            self._preempt_pods(assignment)
        self._await_victims(assignment)

    def _evict(self, admitted: AdmittedWorkload, preemptor: PendingWorkload, reason: str) -> None:
        self._cache.update_admitted(admitted, admitted.workload, replace(admitted.reservation, evicting=True))
        self._assumed_pods.hold(admitted)
        self._context.decisions.append(Preempt(admitted.workload.key, preemptor.workload.key, reason))

    def _preempt_pods(self, assignment: Assignment) -> None:
        node_cache, uids = self._assumed_pods.node_cache, assignment.pod_victims
        pods = tuple(Key(pod.shape.namespace, pod.name) for uid in uids if (pod := node_cache.occupant(uid)))
        self._assumed_pods.expect_to_go(uids)
        self._context.decisions.append(
            PreemptPods(pods, tuple(map(str, uids)), assignment.entry.workload.key)
        )

    def _await_victims(self, assignment: Assignment) -> None:
        victims = [victim.admitted for victim in assignment.victims]
        preemption = PendingPreemption(assignment.entry, assignment, victims)
        self._context.preemptions.open(self._root, preemption)
        self._assumed_pods.nominate(assignment.entry, assignment.placement or {})
        self._hold(assignment.charge)
        self.progressed = True


def _search(entry: PendingWorkload) -> Hashable:
    return entry, *(entry.resume or {}).items()


def _unreclaimable(assignment: Assignment) -> Charge:
    """What a blocked head keeps from later turns, because it could not take it back from them."""
    charge: Charge = {}
    for quota, amount in assignment.charge.items():
        limit = quota.borrowing_limit if assignment.borrowing else 0
        charge[quota] = amount if limit is None else max(0, min(amount, quota.total + limit - quota.used))
    return charge
