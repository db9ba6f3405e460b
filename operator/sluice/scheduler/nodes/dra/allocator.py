"""Which devices a pod's claims would get on a node.

Occupants hold no particular devices until their claims are allocated. Until then their share is worked out
afresh here, so that planned pods, bookings and pods whose claim has not been seen yet all count.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra.index import ClaimSpec, Device, DeviceId, DeviceRequest, Matches
from sluice.scheduler.nodes.filters.node import served_resources
from sluice.scheduler.nodes.node_info import NodeInfo, NodeTerms, reaches
from sluice.scheduler.pod_shape import NODE_NAME, PodShape
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import Key

_MAX_DEVICES_IN_A_CLAIM = 32
_MAX_COMBINATIONS = 256  # of firstAvailable alternatives that are tried on one node


class PendingClaim(NamedTuple):
    """A claim that has no devices yet."""

    shared: Key | None  # None if each pod gets its own
    spec: ClaimSpec


@dataclass(frozen=True, slots=True)
class DeviceChoice:
    """One request's choice: `count` of `candidates`."""

    want: int
    candidates: tuple[Device, ...]
    count: int
    admin: bool = False


class Allocator:
    """Gives devices to pods of one shape, one pod after another."""

    def __init__(self, model: NodeCache, shape: PodShape) -> None:
        self._model = model
        self._shape = shape
        self._index = model.device_index()
        self._served = served_resources(model)
        self._used: set[DeviceId] = set()
        self._ties: dict[Key, list[NodeTerms | None]] = {}  # where each claim's devices can be reached
        for key, claim in model.claims.items():
            if model.holds_devices(claim):
                self._used.update(claim.allocated or ())
                self._ties[key] = [claim.reach]
        self.unjudged: set[str] = set()
        self.wanted: Counter[frozenset[DeviceId]] = Counter()  # how many the placed pods take, and of which
        self._count_occupants()
        self.used_at_start = frozenset(self._used)

    def _count_occupants(self) -> None:
        served = frozenset(self._served)

        def users(state: NodeInfo) -> list[PodShape]:
            unadvertised = {resource for resource in served if not state.allocatable.get(resource)}
            shapes = (occupant.shape for occupant in state.occupants.values())
            found = [s for s in shapes if s.claims or not unadvertised.isdisjoint(dict(s.requests))]
            return sorted(found, key=lambda shape: (shape.namespace, shape.claims, shape.requests))

        for node, shapes in sorted(self._model.table(("device users", served), users).items()):
            state = self._model.state(node)
            for shape in shapes:
                wants = list(self._wants(shape, state))
                if wants and not self._allocate(wants, state):
                    # It cannot have all that it asks for, but may yet be given any of it.
                    for request in (r for want in wants for options in want.spec.requests for r in options):
                        self._used.update(d.id for d in self._free(request, state)[: request.count])

    def _specs(self, shape: PodShape) -> Iterator[PendingClaim]:
        for ref in shape.claims:
            key = Key(shape.namespace, ref.claim)
            if claim := self._model.claims.get(key):
                yield PendingClaim(key, claim.spec)
            elif spec := self._model.claim_templates.get(Key(shape.namespace, ref.template)):
                yield PendingClaim(None, spec)

    def _wants(self, shape: PodShape, state: NodeInfo) -> Iterator[PendingClaim]:
        named = set()
        for want in self._specs(shape):
            if want.shared is None or (want.shared not in self._ties and want.shared not in named):
                named.add(want.shared)
                yield want
        for resource, amount in shape.requests:
            if resource in self._served and not state.allocatable.get(resource):
                yield PendingClaim(None, ClaimSpec(((DeviceRequest(self._served[resource], amount),),)))

    def blocker(self) -> str | None:
        """What stops the pod on every node."""
        namespace = self._shape.namespace
        for ref in self._shape.claims:
            claim = self._model.claims.get(Key(namespace, ref.claim))
            if claim and claim.deleting:
                return f"ResourceClaim {ref.claim} is being deleted"
            if not claim and not self._model.claim_templates.get(Key(namespace, ref.template)):
                what = (
                    f"ResourceClaimTemplate {ref.template}" if ref.template else f"ResourceClaim {ref.claim}"
                )
                return f"{what} does not exist"
        for request in self.requests():
            if self._model.device_classes.get(request.device_class) is None:
                return f"DeviceClass {request.device_class} does not exist"
        return None

    def requests(self) -> list[DeviceRequest]:
        """Every request and alternative of the claims that have no devices yet."""
        wants = [want for want in self._specs(self._shape) if want.shared not in self._ties]
        return [request for want in wants for options in want.spec.requests for request in options]

    def reachable(self, state: NodeInfo) -> bool:
        """Whether the node reaches the devices that the pod's claims already have."""
        for ref in self._shape.claims:
            ties = self._ties.get(Key(self._shape.namespace, ref.claim), ())
            if not all(reaches(terms, state.labels) for terms in ties):
                return False
        return True

    def room(self, state: NodeInfo, most: int) -> int:
        """At most how many pods the node's free devices serve."""
        wants = list(self._wants(self._shape, state))
        private = [options for want in wants if want.shared is None for options in want.spec.requests]
        for options in (options for want in wants for options in want.spec.requests):
            picks = [pick for request in options if (pick := self._pick(0, request, state))]
            if not picks:
                return 0
            endless = any(pick.admin or any(device.shareable for device in pick.candidates) for pick in picks)
            if options in private and not endless:
                servings = sum(len(pick.candidates) // pick.count for pick in picks)
                most = min(most, servings // private.count(options))
        return most

    def take(self, state: NodeInfo) -> bool:
        wants = list(self._wants(self._shape, state))
        if not self.reachable(state):
            return False
        if not wants:
            return True
        chosen = self._allocate(wants, state)
        for request, pick in chosen or ():
            matches = self._matches(request, state)
            self.unjudged.update(matches.unjudged, wants[pick.want].spec.unjudged)
            if not pick.admin:
                self.wanted[frozenset(d.id for d in matches.usable if not d.shareable)] += pick.count
        return chosen is not None

    def _matches(self, request: DeviceRequest, state: NodeInfo) -> Matches:
        device_class = self._model.device_classes.get(request.device_class)
        if device_class is None:
            return Matches((), False, frozenset())
        return self._index.matches(state, device_class.selectors + request.selectors, request.tolerations)

    def _free(self, request: DeviceRequest, state: NodeInfo) -> tuple[Device, ...]:
        usable = self._matches(request, state).usable
        return usable if request.admin else tuple(d for d in usable if d.shareable or d.id not in self._used)

    def _pick(self, want: int, request: DeviceRequest, state: NodeInfo) -> DeviceChoice | None:
        free, count = self._free(request, state), request.count
        if count is None:
            matches = self._matches(request, state)
            count = len(matches.usable) if matches.complete else 0
        return DeviceChoice(want, free, count, request.admin) if 0 < count <= len(free) else None

    def _allocate(
        self, wants: list[PendingClaim], state: NodeInfo
    ) -> tuple[tuple[DeviceRequest, DeviceChoice], ...] | None:
        """Meets every request by its best alternative that leaves the others possible, or takes nothing."""
        requests = [
            [(request, pick) for request in options if (pick := self._pick(index, request, state))]
            for index, want in enumerate(wants)
            for options in want.spec.requests
        ]
        for chosen in islice(product(*requests), _MAX_COMBINATIONS):
            given = _assign([pick for _, pick in chosen])
            if given is None:
                continue
            self._ties.update((want.shared, []) for want in wants if want.shared)
            for pick, device in given:
                if not pick.admin:
                    self._used.add(device.id)
                if key := wants[pick.want].shared:
                    own_node = ((Requirement(NODE_NAME, "In", (device.node,)),),)
                    self._ties[key].append(own_node if device.node else device.reach)
            return chosen
        return None


def _assign(picks: Sequence[DeviceChoice]) -> list[tuple[DeviceChoice, Device]] | None:
    """Distinct devices for all picks: first fit, moving an earlier pick aside where a later one needs it."""
    sizes: Counter[int] = Counter()
    for pick in picks:
        sizes[pick.want] += pick.count
    if max(sizes.values(), default=0) > _MAX_DEVICES_IN_A_CLAIM:
        return None
    holders: dict[tuple[DeviceId, int], tuple[int, Device]] = {}

    def seat(index: int, device: Device) -> tuple[DeviceId, int]:
        return device.id, index if device.shareable or picks[index].admin else -1

    def give(index: int, moved: set[DeviceId]) -> bool:
        for device in picks[index].candidates:
            if seat(index, device) not in holders:
                holders[seat(index, device)] = index, device
                return True
        for device in picks[index].candidates:
            holder, _ = holders[seat(index, device)]
            if holder != index and device.id not in moved:
                moved.add(device.id)
                if give(holder, moved):
                    holders[seat(index, device)] = index, device
                    return True
        return False

    if all(give(index, set()) for index, pick in enumerate(picks) for _ in range(pick.count)):
        return [(picks[index], device) for index, device in holders.values()]
    return None
