"""EASY backfill: the head of a backfilling queue has a booking, and nobody may start who would delay it.

A booking binds its own queue, the rest of its cohort tree, and whoever is placed on the same nodes. Two things
outrank it: the booking of a head that is further ahead, and a queue's own quota, if the head would borrow.
"""

import math
from collections.abc import Hashable, Iterator
from itertools import islice

from sluice.scheduler.backfill.head_reservation import HeadReservation, HeadReserver, add_to_nodes, charged
from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.records import ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.flavorassigner.assigner import Assignment
from sluice.scheduler.flavorassigner.requests import could_have_quota

_MOST_CONTENDERS = 8  # at the front of a queue that are tried for a booking, if the first can have none


class Backfill:
    def __init__(self, cache: Cache, assumed_pods: AssumedPods) -> None:
        self._cache, self._assumed_pods = cache, assumed_pods
        self._reserver = HeadReserver(cache, assumed_pods)
        self.queues: dict[ClusterQueueNode, None] = {}
        self._reservations: dict[PendingWorkload, HeadReservation | None] = {}
        self._reserved_for: Hashable = None  # the version of the facts behind those
        # By tree, the heads that keep some of its work waiting, each with who led its queue then.
        self._held: dict[RootCohort, dict[PendingWorkload, PendingWorkload | None]] = {}
        self._holding: dict[
            RootCohort, dict[RootCohort, None]
        ] = {}  # by the tree of such a head, those that wait
        self._doubtful: dict[RootCohort, bool] = {}  # of those that wait; True if they are surely released
        self._by_root: dict[RootCohort, list[ClusterQueueNode]] = {}

    def note(self, queue: ClusterQueueNode) -> None:
        """Its tree has been rebuilt."""
        self._reserved_for = None
        self._by_root.clear()
        if queue.spec.timing.backfill and not queue.inactive:
            self.queues[queue] = None
        else:
            self.queues.pop(queue, None)

    def clear(self, assignment: Assignment, now: float) -> Assignment | HeadReservation:
        """This nomination or another that delays no head; else the booking that is in its way."""
        entry = assignment.entry
        root = entry.queue.root
        assert root is not None
        if entry.has_preempted:  # it was cleared then, and its victims must not have gone for nothing
            return assignment
        with resource_node.without(root.holds):
            reservations = list(self._binding(root, entry, now))
            blocker = self._blocker(assignment, reservations)
            if blocker is None:
                return assignment
            detour = self._detour(entry, reservations)
            if detour and self._blocker(detour, reservations) is None:
                return detour
        self._held.setdefault(root, {})[blocker.head] = self._leader(blocker.head.queue)
        assert blocker.head.queue.root is not None
        self._holding.setdefault(blocker.head.queue.root, {})[root] = None
        self._doubtful.setdefault(root, False)
        return blocker

    def reservation(
        self, queue: ClusterQueueNode, before: PendingWorkload | None = None
    ) -> HeadReservation | None:
        """Of the queue's head, unless that is `before` or behind it."""
        version = self._cache.version, self._assumed_pods.nodes_version
        if version != self._reserved_for:
            self._reservations, self._reserved_for = {}, version
        for contender in islice(self._contenders(queue), _MOST_CONTENDERS):
            if contender is before:
                return None
            if contender not in self._reservations:
                self._reservations[contender] = self._reserver.reserve(contender)
            if reservation := self._reservations[contender]:
                return reservation
        return None

    def review(self, root: RootCohort | None) -> None:
        """Its queues may have other heads by the time that `released` is next asked."""
        if root in self._holding:
            waiting = self._holding[root] = {
                other: None for other in self._holding[root] if other in self._held
            }
            for other in waiting:
                self._doubtful.setdefault(other, False)

    def released(self) -> list[RootCohort]:
        """The trees with work that waits for a head which has gone or been overtaken."""
        if self._doubtful:
            self._doubtful = {t: True for t, sure in self._doubtful.items() if sure or self._is_released(t)}
        return list(self._doubtful)

    def _is_released(self, root: RootCohort) -> bool:
        heads = self._held[root]
        return any(
            head.eq_class is None or self._leader(head.queue) is not led for head, led in heads.items()
        )

    def forget(self, root: RootCohort) -> None:
        """Its parked work gets another try."""
        self._held.pop(root, None)
        self._doubtful.pop(root, None)

    def abandon(self, root: RootCohort) -> None:
        self.forget(root)
        self._doubtful.update((other, True) for other in self._holding.pop(root, ()) if other in self._held)

    def _queues_in(self, root: RootCohort) -> list[ClusterQueueNode]:
        if not self._by_root:
            for queue in self.queues:
                if queue.root is not None:
                    self._by_root.setdefault(queue.root, []).append(queue)
        return self._by_root.get(root, [])

    def _binding(self, root: RootCohort, entry: PendingWorkload, now: float) -> Iterator[HeadReservation]:
        limit = entry.workload.run_limit
        for queue in self.queues if entry.may_be_placed else self._queues_in(root):
            if queue.root is None:
                continue
            reservation = self.reservation(queue, before=entry)
            if reservation is None or (limit is not None and now + limit <= reservation.start < math.inf):
                continue
            competes = queue is not entry.queue and entry.queue in self.queues
            if not (
                competes
                and entry.rank < reservation.head.rank
                and self.reservation(entry.queue, entry) is None
            ):
                yield reservation

    def _blocker(self, assignment: Assignment, reservations: list[HeadReservation]) -> HeadReservation | None:
        queue = assignment.entry.queue
        for reservation in reservations:
            theirs = reservation.head.queue
            related = theirs.root is queue.root
            if (
                related
                and theirs is not queue
                and reservation.assignment.borrowing
                and not assignment.borrowing
            ):
                continue
            if not self._reserver.spares(reservation, assignment):
                return reservation
        return None

    def _detour(self, entry: PendingWorkload, reservations: list[HeadReservation]) -> Assignment | None:
        """Other flavors, other nodes or fewer pods, found with the heads' room taken already."""
        aside: Charge = {}
        for reservation in reservations:
            if reservation.head.queue.root is entry.queue.root:
                quotas = entry.queue.quotas.values()
                with resource_node.without(reservation.released), charged(reservation.assignment.charge):
                    then = [max(0, quota.available()) for quota in quotas]
                for quota, left in zip(quotas, then, strict=True):
                    aside[quota] = max(aside.get(quota, 0), quota.available() - left)
        view = None
        if entry.may_be_placed:
            view = self._assumed_pods.view(entry).what_if()
            for reservation in reservations:
                add_to_nodes(view, reservation.assignment)
        with charged(aside):
            return self._reserver.assign(entry, view)

    def _leader(self, queue: ClusterQueueNode) -> PendingWorkload | None:
        return next(self._contenders(queue), None) if queue in self.queues else None

    def _contenders(self, queue: ClusterQueueNode) -> Iterator[PendingWorkload]:
        """One of each batch, in order. What can never fit holds nobody up, and a preemptor has its claim."""
        for entry in queue.order.leaders():
            eq_class = entry.eq_class
            unfit = (
                eq_class is None or eq_class.excluded or eq_class.unresolvable or entry.preemption is not None
            )
            if not unfit and could_have_quota(entry, self._cache.settings):
                yield entry
