"""A blocked head's earliest start, and the quota and nodes as they will be then."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.cache import Cache, ending_of
from sluice.scheduler.cache.records import AdmittedWorkload, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.flavorassigner.assigner import Assignment, FlavorAssigner
from sluice.scheduler.flavorassigner.node_fit import NodeFitAssigner
from sluice.scheduler.flavorassigner.requests import has_quota
from sluice.scheduler.nodes.assumed_pods import AssumedPod, AssumedPods
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.queue.heap import SortedItems

# When it ends, when it began, the quota that it frees in the head's tree, and its keys in the node model.
_Lease = tuple[float, float, Charge, list[Hashable]]


@dataclass(slots=True, eq=False)
class HeadReservation:
    start: float  # infinite if the head needs the room of work that has no limit
    nomination: Assignment  # of the head, then
    released: Charge  # by then
    world: NodeCache | None  # the nodes then, if the head may be placed

    @property
    def head(self) -> PendingWorkload:
        return self.nomination.entry


class HeadReserver:
    """The cells must hold facts and pledges only, and are left as they were."""

    def __init__(self, cache: Cache, assumed_pods: AssumedPods) -> None:
        self._cache, self._assumed_pods = cache, assumed_pods

    def book(self, head: PendingWorkload) -> HeadReservation | None:
        """None if it would not fit even after all admitted work has ended."""
        later = self._leases(head)
        leases = self._fewest_for_quota(head, later)
        if leases is None:
            return None
        low = len(leases)
        for lease in later:  # as far as the first that ends later than those
            leases.append(lease)
            if not low or lease[0] != leases[low - 1][0] or lease[0] == math.inf:
                break
        if booking := self._after(head, leases, low):
            return booking
        leases += later
        high = len(leases)
        booking = self._after(head, leases, high)
        while booking and high - low > 1:
            middle = (low + high) // 2
            if sooner := self._after(head, leases, middle):
                booking, high = sooner, middle
            else:
                low = middle
        return booking

    def spares(self, booking: HeadReservation, other: Assignment) -> bool:
        """Whether the head still fits at its start if `other` is running then."""
        head, world = booking.head, booking.world
        if world is not None and other.placement:
            world = world.without(other.awaited)
            seat(world, other)
        if other.entry.queue.tree is not head.queue.tree:
            return self._spares(booking, world, {})
        change = dict(other.charge)
        for holder, _ in other.victims:
            if holder.ends_at > booking.start:
                resource_node.merge(change, holder.charge, -1)
        return self._spares(booking, world, change)

    def _spares(self, booking: HeadReservation, world: NodeCache | None, change: Charge) -> bool:
        with resource_node.without(booking.released), charged(change):
            if world is booking.world and resource_node.has_room(booking.nomination.charge):
                return True
            return self._fit(booking.head, world) is not None

    def _leases(self, head: PendingWorkload) -> Iterator[_Lease]:
        """Soonest to end first. For quota alone, they cost only as far as they are read."""
        tree = head.queue.tree
        assert tree is not None
        if not head.may_be_placed:
            return self._in_tree(tree, placed=False)
        return iter(
            sorted(chain(self._in_tree(tree, placed=True), self._elsewhere(tree)), key=itemgetter(0, 1))
        )

    def _in_tree(self, tree: RootCohort, placed: bool) -> Iterator[_Lease]:
        for holder in _endings(tree).items:
            charge = {} if holder.claim in tree.pledges else holder.charge
            keys = self._assumed_pods.keys_of(holder) if placed else []
            tree.effort += 1
            yield holder.ends_at, holder.reservation.reserved_at, charge, keys
        for claim in tree.pledges:
            yield math.inf, math.inf, claim.nomination.charge, []

    def _elsewhere(self, tree: RootCohort) -> Iterator[_Lease]:
        assumed_pods = self._assumed_pods
        for holder in self._cache.holders.values():
            if holder.queue.tree is not tree and (keys := assumed_pods.keys_of(holder)):
                yield holder.ends_at, holder.reservation.reserved_at, {}, keys
        yield -math.inf, 0.0, {}, assumed_pods.leaving()
        yield math.inf, math.inf, {}, list(assumed_pods.promised())

    def _fewest_for_quota(self, head: PendingWorkload, leases: Iterator[_Lease]) -> list[_Lease] | None:
        """Those that must end at least, which is cheap to tell and nearly always enough."""
        ended: list[_Lease] = []
        try:
            while not (found := has_quota(head, self._cache.settings)) and (lease := next(leases, None)):
                resource_node.add(lease[2], -1)
                ended.append(lease)
        finally:  # another tree's pass may be asking, and a failure rebuilds only that tree
            for lease in ended:
                resource_node.add(lease[2])
        return ended if found else None

    def _after(self, head: PendingWorkload, leases: list[_Lease], count: int) -> HeadReservation | None:
        """Work with no limit is taken to end oldest first, so that newcomers cannot keep the head out."""
        start = leases[count - 1][0] if count else -math.inf
        while count < len(leases) and leases[count][0] == start != math.inf:
            count += 1
        released: Charge = {}
        for lease in leases[:count]:
            resource_node.merge(released, lease[2])
        world = None
        if head.may_be_placed:
            world = self._assumed_pods.view(head).without(key for lease in leases[:count] for key in lease[3])
        with resource_node.without(released):
            nomination = self._fit(head, world)
        return HeadReservation(start, nomination, released, world) if nomination else None

    def _fit(self, head: PendingWorkload, world: NodeCache | None) -> Assignment | None:
        resume, head.resume = head.resume, None
        nomination = self.nominate(head, world)
        head.resume = resume
        return nomination

    def nominate(self, entry: PendingWorkload, world: NodeCache | None) -> Assignment | None:
        """How it fits without preempting, on these nodes."""
        tree, settings = entry.queue.tree, self._cache.settings
        assert tree is not None
        if not has_quota(entry, settings):
            return None
        if world is None:
            found = FlavorAssigner(tree, entry, settings, may_preempt=False).nominate()
        else:
            found = NodeFitAssigner(self._assumed_pods, tree, entry, settings, may_preempt=False).nominate_on(
                world
            )
        return found if found.fits else None


def _endings(tree: RootCohort) -> SortedItems[AdmittedWorkload]:
    if tree.endings is None:
        tree.endings = SortedItems()
        for holder in sorted((holder for queue in tree.queues for holder in queue.holders), key=ending_of):
            tree.endings.put(holder, ending_of(holder))
    return tree.endings


def seat(world: NodeCache, nomination: Assignment) -> None:
    workload = nomination.entry.workload
    for index, placed in (nomination.placement or {}).items():
        pod_set = workload.pod_sets[index]
        for rank, node in enumerate(placed.nodes):
            spot = AssumedPod(workload.key, pod_set.name, rank, promised=True)
            world.occupy(spot, PodInfo(node, pod_set.shape_of(rank)))


@contextmanager
def charged(charge: Charge) -> Iterator[None]:
    resource_node.add(charge)
    try:
        yield
    finally:
        resource_node.add(charge, -1)
