"""What the node model is told about devices (DRA), and an index of those that can be allocated."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sluice.scheduler.nodes.node_info import NodeInfo, NodeTerms, reaches
from sluice.scheduler.selectors import TaintInfo, TolerationInfo, untolerated

_MAX_REMEMBERED_REQUESTS = 64


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str


@dataclass(frozen=True, slots=True)
class Device:
    id: DeviceId
    traits: Hashable = None  # only selectors look inside
    node: str = ""  # the one node that has it; otherwise `reach` decides
    reach: NodeTerms | None = None  # None is every node
    taints: tuple[TaintInfo, ...] = ()
    shareable: bool = False  # an allocation does not use it up
    unjudged: str = ""  # what counting cannot decide about it


# Hashable and pure. It answers None where it cannot be evaluated.
DeviceSelector = Callable[[Device], bool | None]


class DeviceSlice(NamedTuple):
    driver: str
    pool: str
    devices: tuple[Device, ...]
    generation: int = 0
    slice_count: int = 1


class DeviceClass(NamedTuple):
    selectors: tuple[DeviceSelector, ...] = ()
    resources: tuple[str, ...] = ()  # extended resources that it serves on nodes that do not advertise them


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    device_class: str
    count: int | None = 1  # None takes every device that matches
    selectors: tuple[DeviceSelector, ...] = ()
    tolerations: tuple[TolerationInfo, ...] = ()
    admin: bool = False  # may have devices that are in use, and takes none


class ClaimSpec(NamedTuple):
    requests: tuple[tuple[DeviceRequest, ...], ...]  # each request's alternatives, best first
    unjudged: tuple[str, ...] = ()


class ResourceClaim(NamedTuple):
    spec: ClaimSpec
    allocated: tuple[DeviceId, ...] | None = None  # without those held for admin access
    reach: NodeTerms | None = None
    reserved_for: frozenset[Hashable] = frozenset()  # keys of occupants
    deleting: bool = False


class Matches(NamedTuple):
    """The devices that one node can give to one request, in use or not."""

    usable: tuple[Device, ...]
    complete: bool  # no other device could match, so a request for all of them can be met
    unjudged: frozenset[str]


class DeviceIndex:
    """The devices of each pool's newest generation, by the nodes that reach them."""

    def __init__(self, slices: Iterable[tuple[str, DeviceSlice]]) -> None:
        self._local: dict[str, list[Device]] = {}
        self._remote: dict[NodeTerms | None, list[Device]] = {}
        self._incomplete: set[tuple[str, str]] = set()
        self._matches: dict[Hashable, dict[Hashable, Matches]] = {}
        pools: dict[tuple[str, str], list[DeviceSlice]] = {}
        for _, part in sorted(slices, key=lambda named: named[0]):
            pools.setdefault((part.driver, part.pool), []).append(part)
        for pool, parts in pools.items():
            generation = max(part.generation for part in parts)
            newest = [part for part in parts if part.generation == generation]
            if len(newest) != newest[0].slice_count:
                self._incomplete.add(pool)
            for device in {d.id: d for part in newest for d in part.devices}.values():
                if device.node:
                    self._local.setdefault(device.node, []).append(device)
                else:
                    self._remote.setdefault(device.reach, []).append(device)

    def matches(
        self, state: NodeInfo, selectors: tuple[DeviceSelector, ...], tolerations: tuple[TolerationInfo, ...]
    ) -> Matches:
        if len(self._matches) > _MAX_REMEMBERED_REQUESTS:
            self._matches.clear()
        known = self._matches.setdefault((selectors, tolerations), {})
        remote = tuple(terms for terms in self._remote if reaches(terms, state.labels))
        key = state.name if state.name in self._local else "", remote
        if key not in known:
            devices = self._local.get(state.name, []) + [d for terms in remote for d in self._remote[terms]]
            known[key] = self._select(devices, selectors, tolerations)
        return known[key]

    def _select(
        self,
        devices: list[Device],
        selectors: tuple[DeviceSelector, ...],
        tolerations: tuple[TolerationInfo, ...],
    ) -> Matches:
        usable, complete = [], True
        unjudged: set[str] = set()
        for device in devices:
            if device.id[:2] in self._incomplete:
                complete = False
                continue
            # As in kube-scheduler, a selector is not evaluated once an earlier one has said no.
            doubts = []
            for selector in selectors:
                verdict = selector(device)
                if verdict is None:
                    doubts.append(f"the device selector {selector}")
                elif not verdict:
                    break
            else:
                if untolerated(device.taints, tolerations):
                    complete = False
                    continue
                usable.append(device)
                unjudged.update(filter(None, (*doubts, device.unjudged)))
        return Matches(tuple(usable), complete, frozenset(unjudged))
