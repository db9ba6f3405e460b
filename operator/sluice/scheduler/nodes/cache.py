"""The nodes, what occupies them, and the volumes and devices that tie pods to them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import count
from typing import Generic, TypeVar

from sluice.scheduler.nodes.cow_dict import CopyOnWriteDict
from sluice.scheduler.nodes.dra.index import ClaimSpec, DeviceClass, DeviceIndex, DeviceSlice, ResourceClaim
from sluice.scheduler.nodes.memo import NodeMemo
from sluice.scheduler.nodes.node_info import DisruptionBudget, Node, NodeInfo, PodInfo, Volume, VolumeClaim
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.selectors import Labels
from sluice.scheduler.types import Key

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# Shared by all models, so that a what-if and its original never give one stamp to different states.
_stamps = count(1)
_VACANT = NodeInfo.unknown("")


class _Derived(Generic[T]):
    """Worked out once for a model and all its what-ifs. One whose facts change takes a new holder."""

    value: T | None = None


class NodeCache:
    """Takes facts in any order. Each `set_` method takes None for a deletion, and ignores a repeat.

    The dictionaries are there to be read. Write through the methods, which keep the versions true.
    """

    def __init__(self) -> None:
        self.namespaces: CopyOnWriteDict[str, Labels] = CopyOnWriteDict()
        self.volume_claims: CopyOnWriteDict[Key, VolumeClaim] = CopyOnWriteDict()
        self.volumes: CopyOnWriteDict[str, Volume] = CopyOnWriteDict()
        self.delayed_binding: CopyOnWriteDict[str, bool] = (
            CopyOnWriteDict()
        )  # by StorageClass: WaitForFirstConsumer
        self.attach_limits: CopyOnWriteDict[str, Mapping[str, int]] = (
            CopyOnWriteDict()
        )  # node -> driver -> volumes
        self.device_classes: CopyOnWriteDict[str, DeviceClass] = CopyOnWriteDict()
        self.slices: CopyOnWriteDict[str, DeviceSlice] = CopyOnWriteDict()
        self.claims: CopyOnWriteDict[Key, ResourceClaim] = CopyOnWriteDict()
        self.claim_templates: CopyOnWriteDict[Key, ClaimSpec] = CopyOnWriteDict()
        self.budgets: CopyOnWriteDict[Key, DisruptionBudget] = CopyOnWriteDict()
        self._occupants: CopyOnWriteDict[Hashable, PodInfo] = CopyOnWriteDict()
        self._evicted: CopyOnWriteDict[Hashable, bool] = CopyOnWriteDict()
        self._slots: CopyOnWriteDict[str, int] = CopyOnWriteDict()
        self._states: list[NodeInfo] = []
        self._stamps: list[int] = []
        self._vacant_slots: list[int] = []
        self._tables = NodeMemo()
        self._device_index: _Derived[DeviceIndex] = _Derived()
        self._bare: _Derived[NodeCache] = _Derived()
        self._all_evicted = False
        self.layout = 0  # changes with the nodes, volumes and devices, but not with occupants
        self.grown = 0  # changes whenever room may have grown
        self.changed = 0  # changes with every fact

    def what_if(self) -> "NodeCache":
        """An independent copy: nothing done to either reaches the other."""
        other = NodeCache.__new__(NodeCache)
        for name, value in vars(self).items():
            if isinstance(value, CopyOnWriteDict):
                value = value.fork()
            elif isinstance(value, list):
                value = value.copy()
            setattr(other, name, value)
        return other

    def without(self, keys: Iterable[Hashable]) -> "NodeCache":
        """A what-if from which these occupants are evicted."""
        other = self.what_if()
        for key in keys:
            other.evict(key)
        return other

    def emptied(self) -> "NodeCache":
        """A what-if with no occupants and no device in use."""
        if self._bare.value is None:
            self._bare.value = NodeCache()
            for state in self.states():
                self._bare.value._store(NodeInfo(state.name, state.node, state.labels, {}, {}, ()))
        other, bare = self.what_if(), self._bare.value.what_if()
        other._slots, other._states, other._stamps = bare._slots, bare._states, bare._stamps
        other._occupants, other._vacant_slots, other._tables = bare._occupants, [], bare._tables
        other._all_evicted = True
        return other

    # Nodes and occupants

    def set_node(self, name: str, node: Node | None) -> None:
        state = self.state(name)
        if state.node != node:
            self._store(state.with_node(node))
            self._bare = _Derived()
            self.layout = self.grown = self.changed

    def occupy(self, key: Hashable, occupant: PodInfo) -> None:
        """Replaces whatever had this key. The node may be unknown or full: facts are not judged."""
        old = self._occupants.get(key)
        if old == occupant:
            return
        if old is not None:
            self._store(self.state(old.node).removing(key))
        self._store(self.state(occupant.node).adding(key, occupant))
        self._occupants.put(key, occupant)
        self._evicted.put(key, None)
        if old is not None and (old.node != occupant.node or _held(old.shape) != _held(occupant.shape)):
            self.grown = self.changed

    def vacate(self, key: Hashable) -> PodInfo | None:
        old = self._occupants.get(key)
        if old is not None:
            self._occupants.put(key, None)
            self._store(self.state(old.node).removing(key))
            self.grown = self.changed
        return old

    def evict(self, key: Hashable) -> PodInfo | None:
        """For what-ifs: `vacate`, and free each claim that only evicted pods hold. `occupy` undoes it."""
        old = self.vacate(key)
        if old is not None and old.shape.claims:
            self._evicted.put(key, True)
        return old

    def occupant(self, key: Hashable) -> PodInfo | None:
        return self._occupants.get(key)

    def state(self, name: str) -> NodeInfo:
        slot = self._slots.get(name)
        return NodeInfo.unknown(name) if slot is None else self._states[slot]

    def states(self) -> Iterator[NodeInfo]:
        """Of the nodes that exist, in no particular order."""
        return (state for state in self._states if state.node is not None)

    @property
    def size(self) -> int:
        """About how many nodes there are."""
        return len(self._states) - len(self._vacant_slots)

    def free(self, resource: str) -> int:
        """On all nodes together, whatever their state."""
        return sum(self.table(("free", resource), lambda state: state.free(resource)).values())

    def table(self, key: Hashable, compute: Callable[[NodeInfo], T | None]) -> Mapping[str, T]:
        """By node, the results of `compute` that are not empty, in no particular order.

        `compute` may depend on nothing but `key` and the state. The next read of the same key, from any
        copy of the model, changes the mapping in place.
        """
        return self._tables.read(key, compute, self._states, self._stamps)

    def _store(self, state: NodeInfo) -> None:
        slot = self._slots.get(state.name)
        if slot is None:
            if not self._vacant_slots:
                self._vacant_slots.append(len(self._states))
                self._states.append(_VACANT)
                self._stamps.append(0)
            slot = self._vacant_slots.pop()
            self._slots.put(state.name, slot)
        if state.node is None and not state.occupants:
            self._slots.put(state.name, None)
            self._vacant_slots.append(slot)
            state = _VACANT
        self._states[slot] = state
        self._stamps[slot] = self.changed = next(_stamps)

    # Everything else

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        self._set(self.namespaces, name, labels)

    def set_delayed_binding(self, storage_class: str, delayed: bool | None) -> None:
        self._set(self.delayed_binding, storage_class, delayed)

    def set_volume_claim(self, key: Key, claim: VolumeClaim | None) -> None:
        self._set(self.volume_claims, key, claim)

    def set_volume(self, name: str, volume: Volume | None) -> None:
        self._set(self.volumes, name, volume)

    def set_attach_limits(self, node: str, limits: Mapping[str, int] | None) -> None:
        self._set(self.attach_limits, node, limits)

    def set_device_class(self, name: str, device_class: DeviceClass | None) -> None:
        self._set(self.device_classes, name, device_class)

    def set_slice(self, name: str, device_slice: DeviceSlice | None) -> None:
        if self._set(self.slices, name, device_slice):
            self._device_index = _Derived()

    def set_claim(self, key: Key, claim: ResourceClaim | None) -> None:
        self._set(self.claims, key, claim)

    def set_claim_template(self, key: Key, spec: ClaimSpec | None) -> None:
        self._set(self.claim_templates, key, spec)

    def set_budget(self, key: Key, budget: DisruptionBudget | None) -> None:
        """Budgets only order victims, so they change no version."""
        self.budgets.put(key, budget)

    def _set(self, facts: CopyOnWriteDict[K, T], key: K, value: T | None) -> bool:
        changed = facts.put(key, value)
        if changed:
            self.layout = self.grown = self.changed = next(_stamps)
        return changed

    def device_index(self) -> DeviceIndex:
        if self._device_index.value is None:
            self._device_index.value = DeviceIndex(self.slices.items())
        return self._device_index.value

    def holds_devices(self, claim: ResourceClaim) -> bool:
        if claim.allocated is None or self._all_evicted:
            return False
        return not claim.reserved_for or not all(map(self._evicted.get, claim.reserved_for))


def _held(shape: PodShape) -> Hashable:
    """What an occupant denies to pods that have no constraint on other pods."""
    return shape.requests, shape.host_ports, shape.anti_affinity, shape.volumes, shape.claims
