"""Simulates DRA allocation, to tell whether a pod's claims could get their devices on a node.

A pod in the cache holds no particular devices until kube-scheduler allocates its claims. So each Allocator
starts by allocating for all such pods: assumed ones, booked ones, and those whose claim has not been seen yet.
Within one pod, giving distinct devices to its requests is a bipartite matching.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra import ClaimSpec, Device, DeviceId, DeviceRequest, MatchingDevices
from sluice.scheduler.nodes.node_info import NodeInfo, NodeTerms, matches_terms
from sluice.scheduler.pod_shape import NODE_NAME, PodShape
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import Key

_MAX_DEVICES_IN_A_CLAIM = 32  # Kubernetes' limit
_MAX_COMBINATIONS = 256  # of firstAvailable alternatives that are tried on one node


class _PodClaim(NamedTuple):
    shared: Key | None  # the ResourceClaim, or None if each pod gets a claim of its own
    spec: ClaimSpec


class _DeviceChoice(NamedTuple):
    """A request that can be met by any `needed` of the `candidates`."""

    claim: int  # the index among the pod's unallocated claims
    request: DeviceRequest
    candidates: tuple[Device, ...]
    needed: int


def dra_backed_resources(cache: NodeCache) -> dict[str, str]:
    """Returns the DeviceClass of each extended resource that has one. Of several, the first by name wins."""
    classes = sorted(cache.device_classes.items(), key=lambda named: named[0], reverse=True)
    return {resource: name for name, device_class in classes for resource in device_class.resources}


def _all_requests(claims: Iterable[_PodClaim]) -> list[DeviceRequest]:
    return [request for claim in claims for options in claim.spec.requests for request in options]


class Allocator:
    """Allocates devices to pods of one shape, one pod after another. The cache is not changed."""

    def __init__(self, cache: NodeCache, shape: PodShape) -> None:
        self._cache, self._shape = cache, shape
        self._index = cache.device_index()
        self._dra_backed = dra_backed_resources(cache)
        self._used: set[DeviceId] = set()
        # For each allocated claim, the selectors that a node must match to use its devices.
        self._allocated: dict[Key, list[NodeTerms | None]] = {}
        for key, claim in cache.claims.items():
            if cache.holds_devices(claim):
                self._used.update(claim.allocated or ())
                self._allocated[key] = [claim.node_selector]
        self.unmodeled: set[str] = set()
        # How many devices the placed pods take from each set of interchangeable devices.
        self.taken: Counter[frozenset[DeviceId]] = Counter()
        self._allocate_for_existing_pods()
        self.used_at_start = frozenset(self._used)

    def _allocate_for_existing_pods(self) -> None:
        dra_backed = frozenset(self._dra_backed)

        def users(info: NodeInfo) -> list[PodShape]:
            unadvertised = {resource for resource in dra_backed if not info.allocatable.get(resource)}
            shapes = (pod.shape for pod in info.pods.values())
            found = [s for s in shapes if s.claims or not unadvertised.isdisjoint(dict(s.requests))]
            return sorted(found, key=lambda shape: (shape.namespace, shape.claims, shape.requests))

        for node, shapes in sorted(self._cache.map_nodes(("device users", dra_backed), users).items()):
            info = self._cache.node_info(node)
            for shape in shapes:
                if (claims := self._unallocated_claims(shape, info)) and not self._allocate(claims, info):
                    # The pod cannot have all that it asks for, but it may yet be given any part of that.
                    for request in _all_requests(claims):
                        self._used.update(d.id for d in self._free(request, info)[: request.count])

    def _claims(self, shape: PodShape) -> Iterator[_PodClaim]:
        for ref in shape.claims:
            key = Key(shape.namespace, ref.claim)
            if claim := self._cache.claims.get(key):
                yield _PodClaim(key, claim.spec)
            elif spec := self._cache.claim_templates.get(Key(shape.namespace, ref.template)):
                yield _PodClaim(None, spec)

    def _unallocated_claims(self, shape: PodShape, info: NodeInfo) -> list[_PodClaim]:
        """Includes a claim for each extended resource that devices have to provide on this node."""
        claims: list[_PodClaim] = []
        for claim in self._claims(shape):
            if claim.shared is None or (claim.shared not in self._allocated and claim not in claims):
                claims.append(claim)
        for resource, amount in shape.requests:
            if resource in self._dra_backed and not info.allocatable.get(resource):
                request = DeviceRequest(self._dra_backed[resource], amount)
                claims.append(_PodClaim(None, ClaimSpec(((request,),))))
        return claims

    def blocker(self) -> str | None:
        """Returns what keeps the pod off every node."""
        namespace = self._shape.namespace
        for ref in self._shape.claims:
            claim = self._cache.claims.get(Key(namespace, ref.claim))
            if claim and claim.deleting:
                return f"ResourceClaim {ref.claim} is being deleted"
            if not claim and not self._cache.claim_templates.get(Key(namespace, ref.template)):
                kind = "ResourceClaimTemplate" if ref.template else "ResourceClaim"
                return f"{kind} {ref.template or ref.claim} does not exist"
        for request in self.requests():
            if self._cache.device_classes.get(request.device_class) is None:
                return f"DeviceClass {request.device_class} does not exist"
        return None

    def requests(self) -> list[DeviceRequest]:
        """Returns every request and alternative of the pod's unallocated claims."""
        return _all_requests(c for c in self._claims(self._shape) if c.shared not in self._allocated)

    def reachable(self, info: NodeInfo) -> bool:
        """Returns whether the node can use the devices that the pod's claims already have."""
        keys = (Key(self._shape.namespace, ref.claim) for ref in self._shape.claims)
        return all(matches_terms(each, info.labels) for key in keys for each in self._allocated.get(key, ()))

    def capacity(self, info: NodeInfo, limit: int) -> int:
        """Returns an upper bound, at most `limit`, on the pods that the node's free devices can serve."""
        claims = self._unallocated_claims(self._shape, info)
        per_pod = [options for claim in claims if claim.shared is None for options in claim.spec.requests]
        for options in (options for claim in claims for options in claim.spec.requests):
            if not (choices := self._choices(0, options, info)):
                return 0
            unlimited = any(c.request.admin or any(d.shareable for d in c.candidates) for c in choices)
            if options in per_pod and not unlimited:
                times_met = sum(len(choice.candidates) // choice.needed for choice in choices)
                limit = min(limit, times_met // per_pod.count(options))
        return limit

    def reserve(self, info: NodeInfo) -> bool:
        """Allocates devices for one more pod on this node. Returns False, and takes none, if it cannot."""
        if not self.reachable(info):
            return False
        if not (claims := self._unallocated_claims(self._shape, info)):
            return True
        chosen = self._allocate(claims, info)
        for choice in chosen or ():
            matching = self._matching(choice.request, info)
            self.unmodeled.update(matching.unmodeled, claims[choice.claim].spec.unmodeled)
            if not choice.request.admin:
                self.taken[frozenset(d.id for d in matching.usable if not d.shareable)] += choice.needed
        return chosen is not None

    def _matching(self, request: DeviceRequest, info: NodeInfo) -> MatchingDevices:
        if (device_class := self._cache.device_classes.get(request.device_class)) is None:
            return MatchingDevices((), False, frozenset())
        return self._index.matching(info, device_class, request)

    def _free(self, request: DeviceRequest, info: NodeInfo) -> tuple[Device, ...]:
        usable = self._matching(request, info).usable
        return usable if request.admin else tuple(d for d in usable if d.shareable or d.id not in self._used)

    def _choices(self, claim: int, options: Sequence[DeviceRequest], info: NodeInfo) -> list[_DeviceChoice]:
        """Returns the alternatives of one request for which the node has enough free devices."""
        choices = []
        for request in options:
            free, needed = self._free(request, info), request.count
            if needed is None:
                matching = self._matching(request, info)
                needed = len(matching.usable) if matching.complete else 0
            if 0 < needed <= len(free):
                choices.append(_DeviceChoice(claim, request, free, needed))
        return choices

    def _allocate(self, claims: list[_PodClaim], info: NodeInfo) -> tuple[_DeviceChoice, ...] | None:
        """Meets every request by its best alternative that leaves the others possible, or takes nothing."""
        alternatives = [
            self._choices(index, options, info)
            for index, claim in enumerate(claims)
            for options in claim.spec.requests
        ]
        for chosen in islice(product(*alternatives), _MAX_COMBINATIONS):
            if (assigned := _match_devices(chosen)) is None:
                continue
            self._allocated.update((claim.shared, []) for claim in claims if claim.shared)
            for choice, device in assigned:
                if not choice.request.admin:
                    self._used.add(device.id)
                if key := claims[choice.claim].shared:
                    own_node = ((Requirement(NODE_NAME, "In", (device.node,)),),)
                    self._allocated[key].append(own_node if device.node else device.node_selector)
            return chosen
        return None


def _match_devices(choices: Sequence[_DeviceChoice]) -> list[tuple[_DeviceChoice, Device]] | None:
    """Finds distinct devices for all choices, moving an earlier one aside where a later one needs its device."""
    sizes: Counter[int] = Counter()
    for choice in choices:
        sizes[choice.claim] += choice.needed
    if max(sizes.values(), default=0) > _MAX_DEVICES_IN_A_CLAIM:
        return None
    owners: dict[tuple[DeviceId, int], tuple[int, Device]] = {}

    def slot(index: int, device: Device) -> tuple[DeviceId, int]:
        """All choices compete for one slot of an exclusive device. Otherwise each has a slot of its own."""
        return device.id, index if device.shareable or choices[index].request.admin else -1

    def augment(index: int, moved: set[DeviceId]) -> bool:
        for device in choices[index].candidates:
            if slot(index, device) not in owners:
                owners[slot(index, device)] = index, device
                return True
        for device in choices[index].candidates:
            owner, _ = owners[slot(index, device)]
            if owner != index and device.id not in moved:
                moved.add(device.id)
                if augment(owner, moved):
                    owners[slot(index, device)] = index, device
                    return True
        return False

    if all(augment(index, set()) for index, choice in enumerate(choices) for _ in range(choice.needed)):
        return [(choices[index], device) for index, device in owners.values()]
    return None
