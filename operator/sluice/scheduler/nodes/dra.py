"""The node cache's records for Dynamic Resource Allocation, and an index of the devices on each node."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sluice.scheduler.nodes.node_info import NodeInfo, NodeTerms, matches_terms
from sluice.scheduler.selectors import TaintInfo, TolerationInfo, untolerated

_MAX_MEMOIZED_REQUESTS = 64


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str


@dataclass(frozen=True, slots=True)
class Device:
    id: DeviceId
    attributes: Hashable = None  # opaque to all but selectors
    node: str = ""  # set for a node-local device; otherwise `node_selector` says who can use it
    node_selector: NodeTerms | None = None
    taints: tuple[TaintInfo, ...] = ()
    shareable: bool = False  # allowMultipleAllocations: an allocation does not use it up
    unmodeled: str = ""  # a feature of the device that counting cannot judge, in plain words


# A selector is hashable and pure. It returns None where it cannot be evaluated.
DeviceSelector = Callable[[Device], bool | None]


class ResourceSlice(NamedTuple):
    driver: str
    pool: str
    devices: tuple[Device, ...]
    generation: int = 0
    slice_count: int = 1


class DeviceClass(NamedTuple):
    selectors: tuple[DeviceSelector, ...] = ()
    resources: tuple[str, ...] = ()  # extended resources that it backs on nodes that do not advertise them


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    device_class: str
    count: int | None = 1  # None takes every device that matches
    selectors: tuple[DeviceSelector, ...] = ()
    tolerations: tuple[TolerationInfo, ...] = ()
    admin: bool = False  # adminAccess: it may get devices that are in use, and uses none up


class ClaimSpec(NamedTuple):
    requests: tuple[tuple[DeviceRequest, ...], ...]  # each request's firstAvailable alternatives, best first
    unmodeled: tuple[str, ...] = ()


class ResourceClaim(NamedTuple):
    spec: ClaimSpec
    allocated: tuple[DeviceId, ...] | None = None  # leaves out devices held for admin access
    node_selector: NodeTerms | None = None  # the nodes that can use the allocated devices
    reserved_for: frozenset[Hashable] = frozenset()  # the keys of pods
    deleting: bool = False


class MatchingDevices(NamedTuple):
    """The devices that one node could give to one request, whether or not they are in use."""

    usable: tuple[Device, ...]
    complete: bool  # no other device could match, so allocationMode All can be met
    unmodeled: frozenset[str]


class DeviceIndex:
    """The devices of each pool's newest generation, by the nodes that can use them."""

    def __init__(self, slices: Iterable[tuple[str, ResourceSlice]]) -> None:
        self._local: dict[str, list[Device]] = {}
        self._remote: dict[NodeTerms | None, list[Device]] = {}
        self._incomplete_pools: set[tuple[str, str]] = set()
        self._memo: dict[Hashable, dict[Hashable, MatchingDevices]] = {}
        pools: dict[tuple[str, str], list[ResourceSlice]] = {}
        for _, part in sorted(slices, key=lambda named: named[0]):
            pools.setdefault((part.driver, part.pool), []).append(part)
        for pool, parts in pools.items():
            generation = max(part.generation for part in parts)
            newest = [part for part in parts if part.generation == generation]
            if len(newest) != newest[0].slice_count:
                self._incomplete_pools.add(pool)
            for device in {d.id: d for part in newest for d in part.devices}.values():
                if device.node:
                    self._local.setdefault(device.node, []).append(device)
                else:
                    self._remote.setdefault(device.node_selector, []).append(device)

    def on_node(self, name: str) -> list[Device]:
        """Returns the devices that only this node can use."""
        return self._local.get(name, [])

    def matching(self, info: NodeInfo, device_class: DeviceClass, request: DeviceRequest) -> MatchingDevices:
        if len(self._memo) > _MAX_MEMOIZED_REQUESTS:
            self._memo.clear()
        selectors = device_class.selectors + request.selectors
        known = self._memo.setdefault((selectors, request.tolerations), {})
        remote = tuple(terms for terms in self._remote if matches_terms(terms, info.labels))
        key = info.name if info.name in self._local else "", remote
        if key not in known:
            devices = self._local.get(info.name, []) + [d for terms in remote for d in self._remote[terms]]
            known[key] = self._select(devices, selectors, request)
        return known[key]

    def _select(
        self, devices: list[Device], selectors: tuple[DeviceSelector, ...], request: DeviceRequest
    ) -> MatchingDevices:
        usable, complete = [], True
        unmodeled: set[str] = set()
        for device in devices:
            if device.id[:2] in self._incomplete_pools:
                complete = False
                continue
            # As in kube-scheduler, a selector is not evaluated once an earlier one has said no.
            failed = []
            for selector in selectors:
                if (verdict := selector(device)) is None:
                    failed.append(f"the device selector {selector}")
                elif not verdict:
                    break
            else:
                if untolerated(device.taints, request.tolerations):
                    complete = False
                    continue
                usable.append(device)
                unmodeled.update(filter(None, (*failed, device.unmodeled)))
        return MatchingDevices(tuple(usable), complete, frozenset(unmodeled))
