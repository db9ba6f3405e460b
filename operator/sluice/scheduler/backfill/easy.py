"""EASY backfill: the head of a backfilling queue has a booking, and nobody may start who would delay it.

A booking binds its own queue, the rest of its cohort tree, and whoever is placed on the same nodes. Two things
outrank it: the booking of a head that is further ahead, and a queue's own quota, if the head would borrow.
"""

import math
from collections.abc import Hashable, Iterator
from itertools import islice

from sluice.scheduler.backfill.head_reservation import HeadReservation, HeadReserver, charged, seat
from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.records import ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.flavorassigner.assigner import Assignment
from sluice.scheduler.flavorassigner.requests import could_have_quota
from sluice.scheduler.nodes.assumed_pods import AssumedPods

_MOST_CONTENDERS = 8  # at the front of a queue that are tried for a booking, if the first can have none


class Backfill:
    def __init__(self, cache: Cache, assumed_pods: AssumedPods) -> None:
        self._cache, self._assumed_pods = cache, assumed_pods
        self._booker = HeadReserver(cache, assumed_pods)
        self.queues: dict[ClusterQueueNode, None] = {}
        self._bookings: dict[PendingWorkload, HeadReservation | None] = {}
        self._booked_at: Hashable = None  # the version of the facts behind those
        # By tree, the heads that keep some of its work waiting, each with who led its queue then.
        self._held: dict[RootCohort, dict[PendingWorkload, PendingWorkload | None]] = {}
        self._holding: dict[
            RootCohort, dict[RootCohort, None]
        ] = {}  # by the tree of such a head, those that wait
        self._doubtful: dict[RootCohort, bool] = {}  # of those that wait; True if they are surely released
        self._by_tree: dict[RootCohort, list[ClusterQueueNode]] = {}

    def note(self, queue: ClusterQueueNode) -> None:
        """Its tree has been rebuilt."""
        self._booked_at = None
        self._by_tree.clear()
        if queue.spec.timing.backfill and not queue.inactive:
            self.queues[queue] = None
        else:
            self.queues.pop(queue, None)

    def clear(self, nomination: Assignment, now: float) -> Assignment | HeadReservation:
        """This nomination or another that delays no head; else the booking that is in its way."""
        entry = nomination.entry
        tree = entry.queue.tree
        assert tree is not None
        if entry.has_preempted:  # it was cleared then, and its victims must not have gone for nothing
            return nomination
        with resource_node.without(tree.holds):
            bookings = list(self._binding(tree, entry, now))
            blocker = self._blocker(nomination, bookings)
            if blocker is None:
                return nomination
            detour = self._detour(entry, bookings)
            if detour and self._blocker(detour, bookings) is None:
                return detour
        self._held.setdefault(tree, {})[blocker.head] = self._leader(blocker.head.queue)
        assert blocker.head.queue.tree is not None
        self._holding.setdefault(blocker.head.queue.tree, {})[tree] = None
        self._doubtful.setdefault(tree, False)
        return blocker

    def booking(
        self, queue: ClusterQueueNode, before: PendingWorkload | None = None
    ) -> HeadReservation | None:
        """Of the queue's head, unless that is `before` or behind it."""
        version = self._cache.version, self._assumed_pods.stamp
        if version != self._booked_at:
            self._bookings, self._booked_at = {}, version
        for contender in islice(self._contenders(queue), _MOST_CONTENDERS):
            if contender is before:
                return None
            if contender not in self._bookings:
                self._bookings[contender] = self._booker.book(contender)
            if booking := self._bookings[contender]:
                return booking
        return None

    def review(self, tree: RootCohort | None) -> None:
        """Its queues may have other heads by the time that `released` is next asked."""
        if tree in self._holding:
            waiting = self._holding[tree] = {
                other: None for other in self._holding[tree] if other in self._held
            }
            for other in waiting:
                self._doubtful.setdefault(other, False)

    def released(self) -> list[RootCohort]:
        """The trees with work that waits for a head which has gone or been overtaken."""
        if self._doubtful:
            self._doubtful = {t: True for t, sure in self._doubtful.items() if sure or self._is_released(t)}
        return list(self._doubtful)

    def _is_released(self, tree: RootCohort) -> bool:
        heads = self._held[tree]
        return any(head.batch is None or self._leader(head.queue) is not led for head, led in heads.items())

    def forget(self, tree: RootCohort) -> None:
        """Its parked work gets another try."""
        self._held.pop(tree, None)
        self._doubtful.pop(tree, None)

    def abandon(self, tree: RootCohort) -> None:
        self.forget(tree)
        self._doubtful.update((other, True) for other in self._holding.pop(tree, ()) if other in self._held)

    def _queues_in(self, tree: RootCohort) -> list[ClusterQueueNode]:
        if not self._by_tree:
            for queue in self.queues:
                if queue.tree is not None:
                    self._by_tree.setdefault(queue.tree, []).append(queue)
        return self._by_tree.get(tree, [])

    def _binding(self, tree: RootCohort, entry: PendingWorkload, now: float) -> Iterator[HeadReservation]:
        limit = entry.workload.run_limit
        for queue in self.queues if entry.may_be_placed else self._queues_in(tree):
            if queue.tree is None:
                continue
            booking = self.booking(queue, before=entry)
            if booking is None or (limit is not None and now + limit <= booking.start < math.inf):
                continue
            rival = queue is not entry.queue and entry.queue in self.queues
            if not (rival and entry.rank < booking.head.rank and self.booking(entry.queue, entry) is None):
                yield booking

    def _blocker(self, nomination: Assignment, bookings: list[HeadReservation]) -> HeadReservation | None:
        queue = nomination.entry.queue
        for booking in bookings:
            theirs = booking.head.queue
            related = theirs.tree is queue.tree
            if related and theirs is not queue and booking.nomination.borrowing and not nomination.borrowing:
                continue
            if not self._booker.spares(booking, nomination):
                return booking
        return None

    def _detour(self, entry: PendingWorkload, bookings: list[HeadReservation]) -> Assignment | None:
        """Other flavors, other nodes or fewer pods, found with the heads' room taken already."""
        aside: Charge = {}
        for booking in bookings:
            if booking.head.queue.tree is entry.queue.tree:
                cells = entry.queue.cells.values()
                with resource_node.without(booking.released), charged(booking.nomination.charge):
                    then = [max(0, cell.available()) for cell in cells]
                for cell, left in zip(cells, then, strict=True):
                    aside[cell] = max(aside.get(cell, 0), cell.available() - left)
        world = None
        if entry.may_be_placed:
            world = self._assumed_pods.view(entry).what_if()
            for booking in bookings:
                seat(world, booking.nomination)
        with charged(aside):
            return self._booker.nominate(entry, world)

    def _leader(self, queue: ClusterQueueNode) -> PendingWorkload | None:
        return next(self._contenders(queue), None) if queue in self.queues else None

    def _contenders(self, queue: ClusterQueueNode) -> Iterator[PendingWorkload]:
        """One of each batch, in order. What can never fit holds nobody up, and a preemptor has its claim."""
        for entry in queue.line.leaders():
            batch = entry.batch
            unfit = batch is None or batch.barred or batch.hopeless or entry.claim is not None
            if not unfit and could_have_quota(entry, self._cache.settings):
                yield entry
