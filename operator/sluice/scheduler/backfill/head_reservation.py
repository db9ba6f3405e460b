"""A blocked head's earliest start, and the quota and nodes as they will be then."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.assumed_pods import AssumedPod, AssumedPods
from sluice.scheduler.cache.cache import Cache, ending_of
from sluice.scheduler.cache.records import AdmittedWorkload, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.flavorassigner.assigner import Assignment, FlavorAssigner
from sluice.scheduler.flavorassigner.node_fit import NodeFitAssigner
from sluice.scheduler.flavorassigner.requests import has_quota
from sluice.scheduler.heap import SortedItems
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import PodInfo

# When it ends, when it began, the quota that it frees in the head's tree, and its keys in the node model.
_Ending = tuple[float, float, Charge, list[Hashable]]


@dataclass(slots=True, eq=False)
class HeadReservation:
    start: float  # infinite if the head needs the room of work that has no limit
    assignment: Assignment  # of the head, then
    released: Charge  # by then
    view: NodeCache | None  # the nodes then, if the head may be placed

    @property
    def head(self) -> PendingWorkload:
        return self.assignment.entry


class HeadReserver:
    """The cells must hold facts and pledges only, and are left as they were."""

    def __init__(self, cache: Cache, assumed_pods: AssumedPods) -> None:
        self._cache, self._assumed_pods = cache, assumed_pods

    def reserve(self, head: PendingWorkload) -> HeadReservation | None:
        """None if it would not fit even after all admitted work has ended."""
        later = self._future_endings(head)
        endings = self._fewest_for_quota(head, later)
        if endings is None:
            return None
        low = len(endings)
        for ending in later:  # as far as the first that ends later than those
            endings.append(ending)
            if not low or ending[0] != endings[low - 1][0] or ending[0] == math.inf:
                break
        if reservation := self._after(head, endings, low):
            return reservation
        endings += later
        high = len(endings)
        reservation = self._after(head, endings, high)
        while reservation and high - low > 1:
            middle = (low + high) // 2
            if sooner := self._after(head, endings, middle):
                reservation, high = sooner, middle
            else:
                low = middle
        return reservation

    def spares(self, reservation: HeadReservation, other: Assignment) -> bool:
        """Whether the head still fits at its start if `other` is running then."""
        head, view = reservation.head, reservation.view
        if view is not None and other.placement:
            view = view.without(other.awaited)
            add_to_nodes(view, other)
        if other.entry.queue.root is not head.queue.root:
            return self._spares(reservation, view, {})
        change = dict(other.charge)
        for admitted, _ in other.victims:
            if admitted.ends_at > reservation.start:
                resource_node.merge(change, admitted.charge, -1)
        return self._spares(reservation, view, change)

    def _spares(self, reservation: HeadReservation, view: NodeCache | None, change: Charge) -> bool:
        with resource_node.without(reservation.released), charged(change):
            if view is reservation.view and resource_node.has_room(reservation.assignment.charge):
                return True
            return self._fit(reservation.head, view) is not None

    def _future_endings(self, head: PendingWorkload) -> Iterator[_Ending]:
        """Soonest to end first. For quota alone, they cost only as far as they are read."""
        root = head.queue.root
        assert root is not None
        if not head.may_be_placed:
            return self._in_tree(root, placed=False)
        return iter(
            sorted(chain(self._in_tree(root, placed=True), self._elsewhere(root)), key=itemgetter(0, 1))
        )

    def _in_tree(self, root: RootCohort, placed: bool) -> Iterator[_Ending]:
        for admitted in _endings(root).items:
            charge = {} if admitted.preemption in root.nominated else admitted.charge
            keys = self._assumed_pods.keys_of(admitted) if placed else []
            root.effort += 1
            yield admitted.ends_at, admitted.reservation.reserved_at, charge, keys
        for preemption in root.nominated:
            yield math.inf, math.inf, preemption.assignment.charge, []

    def _elsewhere(self, root: RootCohort) -> Iterator[_Ending]:
        assumed_pods = self._assumed_pods
        for admitted in self._cache.admitted.values():
            if admitted.queue.root is not root and (keys := assumed_pods.keys_of(admitted)):
                yield admitted.ends_at, admitted.reservation.reserved_at, {}, keys
        yield -math.inf, 0.0, {}, assumed_pods.leaving()
        yield math.inf, math.inf, {}, list(assumed_pods.nominated())

    def _fewest_for_quota(self, head: PendingWorkload, endings: Iterator[_Ending]) -> list[_Ending] | None:
        """Those that must end at least, which is cheap to tell and nearly always enough."""
        ended: list[_Ending] = []
        try:
            while not (found := has_quota(head, self._cache.settings)) and (ending := next(endings, None)):
                resource_node.add(ending[2], -1)
                ended.append(ending)
        finally:  # another tree's pass may be asking, and a failure rebuilds only that tree
            for ending in ended:
                resource_node.add(ending[2])
        return ended if found else None

    def _after(self, head: PendingWorkload, endings: list[_Ending], count: int) -> HeadReservation | None:
        """Work with no limit is taken to end oldest first, so that newcomers cannot keep the head out."""
        start = endings[count - 1][0] if count else -math.inf
        while count < len(endings) and endings[count][0] == start != math.inf:
            count += 1
        released: Charge = {}
        for ending in endings[:count]:
            resource_node.merge(released, ending[2])
        view = None
        if head.may_be_placed:
            view = self._assumed_pods.view(head).without(
                key for ending in endings[:count] for key in ending[3]
            )
        with resource_node.without(released):
            assignment = self._fit(head, view)
        return HeadReservation(start, assignment, released, view) if assignment else None

    def _fit(self, head: PendingWorkload, view: NodeCache | None) -> Assignment | None:
        resume, head.resume = head.resume, None
        assignment = self.assign(head, view)
        head.resume = resume
        return assignment

    def assign(self, entry: PendingWorkload, view: NodeCache | None) -> Assignment | None:
        """How it fits without preempting, on these nodes."""
        root, settings = entry.queue.root, self._cache.settings
        assert root is not None
        if not has_quota(entry, settings):
            return None
        if view is None:
            found = FlavorAssigner(root, entry, settings, may_preempt=False).assign()
        else:
            found = NodeFitAssigner(self._assumed_pods, root, entry, settings, may_preempt=False).assign_on(
                view
            )
        return found if found.fits else None


def _endings(root: RootCohort) -> SortedItems[AdmittedWorkload]:
    if root.endings is None:
        root.endings = SortedItems()
        for admitted in sorted(
            (admitted for queue in root.queues for admitted in queue.admitted), key=ending_of
        ):
            root.endings.put(admitted, ending_of(admitted))
    return root.endings


def add_to_nodes(view: NodeCache, assignment: Assignment) -> None:
    workload = assignment.entry.workload
    for index, placed in (assignment.placement or {}).items():
        pod_set = workload.pod_sets[index]
        for rank, node in enumerate(placed.nodes):
            assumed = AssumedPod(workload.key, pod_set.name, rank, nominated=True)
            view.occupy(assumed, PodInfo(node, pod_set.shape_of(rank)))


@contextmanager
def charged(charge: Charge) -> Iterator[None]:
    resource_node.add(charge)
    try:
        yield
    finally:
        resource_node.add(charge, -1)
