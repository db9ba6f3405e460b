"""Room on the node model that is held for a ProvisioningRequest's pods until they come."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import NodeInfo, PodInfo
from sluice.scheduler.nodes.placement.gang import find_plan
from sluice.scheduler.nodes.placement.types import Placement, PodSetDemand
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key


class BookedPod(NamedTuple):
    """The key in the node model of one pod's booked room."""

    request: Key
    pod_set: int
    number: int


class Shares:
    """Which of a request's pod sets each consumer stands in for. A pod does not say, so the likest gets it."""

    def __init__(
        self, demands: Sequence[PodSetDemand], consumers: Iterable[tuple[Hashable, PodShape]] = ()
    ) -> None:
        self.demands = demands
        self._sets: dict[Hashable, int] = {}
        self._taken: Counter[int] = Counter()
        for consumer, shape in consumers:
            self.take(consumer, shape)

    def left(self, index: int) -> int:
        return max(0, self.demands[index].count - self._taken[index])

    def unclaimed(self) -> list[PodSetDemand]:
        return [replace(demand, count=self.left(index)) for index, demand in enumerate(self.demands)]

    def take(self, consumer: Hashable, shape: PodShape) -> int:
        def likeness(index: int) -> tuple[bool, ...]:
            own = self.demands[index].shape
            size = own.requests == shape.requests
            return self.left(index) > 0, size, set(own.node_selector) <= set(shape.node_selector)

        if consumer not in self._sets:
            self._sets[consumer] = index = max(range(len(self.demands)), key=likeness)
            self._taken[index] += 1
        return self._sets[consumer]

    def give_back(self, consumer: Hashable) -> None:
        if (index := self._sets.pop(consumer, None)) is not None:
            self._taken[index] -= 1


@dataclass(slots=True)
class _Booking:
    request: Key
    shares: Shares
    places: list[dict[Hashable, str]] = field(default_factory=list)  # by pod set: occupants' keys and nodes
    tried_at: int = -1  # the model's `grown` when it last came up short


class BookedCapacity:
    """By the request's key. A booking occupies nodes, so it holds against whatever else is placed."""

    def __init__(self, model: NodeCache) -> None:
        self._model = model
        self._config_events = 0  # counts the changes to bookings that the model may not show
        self._repaired_at = (-1, -1)  # a `_version`
        self._bookings: dict[Key, _Booking] = {}
        self._planned: dict[Key, tuple[Sequence[Key], set[Hashable]]] = {}  # by workload: requests, occupants
        self.placeholders: dict[Key, Collection[str]] = {}  # the UIDs of real pods that hold a request's room

    def __contains__(self, request: object) -> bool:
        return request in self._bookings

    def book(self, request: Key, demands: Sequence[PodSetDemand], plan: Placement | None = None) -> None:
        """Without a plan, `repair` finds the nodes."""
        self.release(request)
        self._config_events += 1
        self._bookings[request] = booking = _Booking(request, Shares(demands), [{} for _ in demands])
        self._occupy(booking, plan.nodes if plan else ())
        for workload, (requests, occupants) in list(self._planned.items()):
            if request in requests:
                self.plan(workload, requests, occupants)

    def release(self, request: Key) -> None:
        if booking := self._bookings.pop(request, None):
            self._vacate(booking)

    def consume(self, request: Key, consumer: Hashable, shape: PodShape, node: str) -> None:
        """A consumer, bound or planned, occupies this node in its own right, so the booking shrinks."""
        if (booking := self._bookings.get(request)) is None:
            return
        index = booking.shares.take(consumer, shape)
        places = booking.places[index]
        if len(places) > booking.shares.left(index):
            here = (key for key in self._model.state(node).occupants if key in places)
            key = next(here, next(iter(places)))
            del places[key]
            self._model.vacate(key)

    def plan(self, workload: Key, requests: Sequence[Key], occupants: Collection[Hashable]) -> None:
        """These are now the planned pods of a workload that consumes these requests."""
        earlier, before = self._planned.pop(workload, ((), set()))
        for request in earlier:
            if booking := self._bookings.get(request):
                for key in before.difference(occupants) if request in requests else before:
                    booking.shares.give_back(key)
                    booking.tried_at = -1
                    self._config_events += 1
        if occupants:
            self._planned[workload] = requests, set(occupants)
        for request in [request for request in requests if request in self._bookings][:1]:
            for key in occupants:
                if occupant := self._model.occupant(key):
                    self.consume(request, key, occupant.shape, occupant.node)

    def lent(self, request: Key) -> list[Hashable]:
        """The occupants that give way to this request's consumers. The list stays the same as a booking moves."""
        booking = self._bookings.get(request)
        demands = enumerate(booking.shares.demands if booking else ())
        booked = [
            BookedPod(request, index, number) for index, demand in demands for number in range(demand.count)
        ]
        return [*booked, *sorted(self.placeholders.get(request, ()))]

    def nodes(self) -> set[str]:
        """Those with booked room."""
        return {node for b in self._bookings.values() for places in b.places for node in places.values()}

    def repair(self) -> None:
        """Finds new nodes for bookings that have lost theirs. kube-scheduler knows nothing of bookings."""
        for _ in self.repairs():
            pass

    def repairs(self) -> Iterator[None]:
        """`repair`, with a step for each booking. What changes between two steps is left to the next pass."""
        if self._repaired_at == self._version:
            return
        undisturbed = True
        for booking in list(self._bookings.values()):
            if self._bookings.get(booking.request) is booking:
                self._repair(booking)
            version = self._version
            yield
            undisturbed = undisturbed and version == self._version
        if undisturbed:
            self._repaired_at = self._version

    @property
    def _version(self) -> tuple[int, int]:
        return self._model.changed, self._config_events

    def _repair(self, booking: _Booking) -> None:
        wanted, sound = booking.shares.unclaimed(), self._model.table("sound", _is_sound)
        short = any(len(places) < d.count for places, d in zip(booking.places, wanted, strict=True))
        lost = any(not sound.keys() >= set(places.values()) for places in booking.places)
        if (short and booking.tried_at != self._model.grown) or lost:
            self._vacate(booking)
            self._occupy(booking, place_most(self._model, wanted))
            booking.tried_at = self._model.grown

    def _occupy(self, booking: _Booking, nodes: Sequence[Sequence[str]]) -> None:
        for index, planned in enumerate(nodes):
            for number, node in enumerate(planned):
                key = BookedPod(booking.request, index, number)
                booking.places[index][key] = node
                self._model.occupy(key, PodInfo(node, booking.shares.demands[index].shape))

    def _vacate(self, booking: _Booking) -> None:
        for places in booking.places:
            for key in places:
                self._model.vacate(key)
            places.clear()


def _is_sound(state: NodeInfo) -> bool:
    usable = state.node is not None and state.node.ready and not state.node.cordoned
    return usable and all(n <= state.allocatable.get(resource, n) for resource, n in state.requested.items())


def place_most(model: NodeCache, demands: Sequence[PodSetDemand]) -> Sequence[Sequence[str]]:
    """By demand, nodes for as many of its pods as fit. The model is left as it is."""
    if plan := find_plan(model, demands):
        return plan.nodes
    trial, found = model.what_if(), []
    for demand in demands:
        nodes: Sequence[str] = ()
        refused = demand.count + 1
        while refused - len(nodes) > 1:
            # Mostly none fits, which one pod shows.
            tried = (len(nodes) + refused) // 2 if nodes else 1
            if plan := find_plan(trial, [replace(demand, count=tried)]):
                nodes = plan.nodes[0]
            else:
                refused = tried
        inject(trial, [demand], [nodes])
        found.append(nodes)
    return found


def inject(simulation: NodeCache, demands: Sequence[PodSetDemand], nodes: Iterable[Sequence[str]]) -> None:
    """Puts these pods on a what-if."""
    for demand, planned in zip(demands, nodes, strict=True):
        for node in planned:
            simulation.occupy(object(), PodInfo(node, demand.shape))
