"""Preemption by pod priority, as kube-scheduler does it, for work that has no queue."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import repeat

from sluice.engine.constraints import selects
from sluice.engine.model import Key
from sluice.engine.nodes import Clearing, Needs, NodeModel, NodeState, Occupant, repelling_terms
from sluice.engine.placing.request import Request
from sluice.engine.placing.tenancy import Tenancy
from sluice.engine.state import Holder

GANG_LABEL = "scheduling.x-k8s.io/pod-group"


@dataclass(slots=True, eq=False)
class Unit:
    """Pods that are preempted together or not at all."""

    occupants: dict[Hashable, Occupant] = field(default_factory=dict)
    holders: dict[Holder, None] = field(default_factory=dict)
    disruptions: Counter[Key] = field(default_factory=Counter)  # by PodDisruptionBudget

    def rank(self) -> tuple[int, int, str, str]:
        """The lowest priority and the fewest pods go first. Then nodes are cleared one after another."""
        occupants = self.occupants
        node, key = min((occupant.node, str(key)) for key, occupant in occupants.items())
        return max(occupant.priority for occupant in occupants.values()), len(occupants), node, key


class Candidates:
    """All that a gang of this priority may preempt."""

    def __init__(self, tenancy: Tenancy, world: NodeModel, request: Request) -> None:
        priority = request.workload.priority_of_pods
        self._tenancy, self._world, self._priority = tenancy, world, priority
        self._gangs: dict[Key, list[Hashable]] | None = None
        self._budgets: dict[str, list[Key]] = {}
        self.units: list[Unit] = []
        self.exist = False  # counting those who are leaving already
        nodes = [node for node, (low,) in world.table("lowest priority", _lowest).items() if low < priority]
        if not nodes:
            return
        for budget, _ in world.budgets.items():
            self._budgets.setdefault(budget.namespace, []).append(budget)
        seen: set[Hashable] = set()
        for node in self._useful(request, nodes):
            for key, occupant in world.state(node).occupants.items():
                if occupant.priority < priority and key not in seen and self._is_pod(key, occupant):
                    self._consider(key, seen)
        self.units.sort(key=Unit.rank)
        tenancy.effort += len(seen) + len(nodes) // 4

    def _useful(self, request: Request, nodes: list[str]) -> list[str]:
        """Those on which an eviction could help."""
        if not _is_local(self._world, request):
            return nodes
        needs = {Needs.of(self._world, demand) for demand in request.demands}
        return [node for node in nodes if any(map(Needs.room, needs, repeat(self._cleared(node))))]

    def _cleared(self, node: str) -> NodeState:
        """As far as amounts go, the node without all that might be taken from it."""
        state, requested = self._world.state(node), Counter[str]()
        for key, occupant in state.occupants.items():
            if occupant.priority >= self._priority and not self._tenancy.is_leaving(key):
                for resource, amount in (*occupant.shape.requests, ("pods", 1)):
                    requested[resource] += amount
        return state._replace(requested=requested, ports=())

    def _is_pod(self, key: Hashable, occupant: Occupant) -> bool:
        """Static pods, bookings and promises are nobody's to take."""
        return bool(occupant.name) or self._tenancy.owner(key) is not None

    def _consider(self, first: Hashable, seen: set[Hashable]) -> None:
        tenancy = self._tenancy
        if tenancy.is_leaving(first):
            self.exist = True
            return
        unit = self._unit(first)
        seen.update(unit.occupants)
        if any(map(tenancy.is_protected, unit.holders)):
            return
        if all(
            o.priority < self._priority and not tenancy.is_reprieved(k) for k, o in unit.occupants.items()
        ):
            for occupant in unit.occupants.values():
                unit.disruptions.update(self._budgets_of(occupant))
            self.units.append(unit)
            self.exist = True

    def _unit(self, first: Hashable) -> Unit:
        tenancy, unit = self._tenancy, Unit()
        gangs: set[Key] = set()
        left = [first]
        while left:
            key = left.pop()
            occupant = self._world.occupant(key)
            if occupant is None or key in unit.occupants:
                continue
            if tenancy.is_leaving(key) or not self._is_pod(key, occupant):
                continue
            unit.occupants[key] = occupant
            if (holder := tenancy.owner(key)) and holder not in unit.holders:
                unit.holders[holder] = None
                left += tenancy.keys_of(holder)
            if (gang := _gang(occupant)) and gang not in gangs:
                gangs.add(gang)
                left += self._members(gang)
        return unit

    def _members(self, gang: Key) -> list[Hashable]:
        if self._gangs is None:
            self._gangs = {}
            for on_node in self._world.table("gangs", _gangs).values():
                for name, key in on_node:
                    self._gangs.setdefault(name, []).append(key)
        return self._gangs.get(gang, [])

    def _budgets_of(self, occupant: Occupant) -> Iterable[Key]:
        shape = occupant.shape
        for key in self._budgets.get(shape.namespace, ()) if occupant.name else ():
            budget = self._world.budgets.get(key)
            if (
                budget
                and occupant.name not in budget.disrupted
                and selects(budget.selector, dict(shape.labels))
            ):
                yield key

    def choose(self, clearing: Clearing) -> list[Unit] | None:
        """Leaves the clearing without the units that it returns.

        Budgets are first weighed against each unit alone, since most units are on nodes that are of no use.
        If the choice then breaks one, those within the budgets in sum are tried first.
        """
        alone = sorted(self.units, key=lambda unit: self._excess([unit]) > 0)
        first = self._clear(clearing, alone)
        if first is None or not self._excess(first):
            return first
        clearing.give_back({key: occupant for unit in first for key, occupant in unit.occupants.items()})
        second = self._clear(clearing, self._within_budgets_first([*first, *alone]))
        if second is not None and self._excess(second) < self._excess(first):
            return second
        clearing.give_back({key: o for unit in second or () for key, o in unit.occupants.items()})
        return self._clear(clearing, alone)

    @staticmethod
    def _clear(clearing: Clearing, units: list[Unit]) -> list[Unit] | None:
        chosen = clearing.clear(unit.occupants for unit in units)
        return None if chosen is None else [units[index] for index in chosen]

    def _allowed(self, key: Key) -> int:
        budget = self._world.budgets.get(key)
        return budget.allowed if budget else 0

    def _excess(self, units: Iterable[Unit]) -> int:
        total: Counter[Key] = Counter()
        for unit in units:
            total.update(unit.disruptions)
        return sum(max(0, count - self._allowed(key)) for key, count in total.items())

    def _within_budgets_first(self, units: list[Unit]) -> list[Unit]:
        spent: Counter[Key] = Counter()
        within = set()
        for unit in dict.fromkeys(units):
            if all(spent[key] + count <= self._allowed(key) for key, count in unit.disruptions.items()):
                spent.update(unit.disruptions)
                within.add(unit)
        return sorted(self.units, key=lambda unit: unit not in within)


def _is_local(world: NodeModel, request: Request) -> bool:
    """Whether an eviction can help only on a node that the gang then uses."""
    shapes = [(demand.shape, demand.count) for demand in request.demands]
    if any(shape.watches_others or shape.claims or shape.volumes for shape, _ in shapes):
        return False
    for resource, amount in request.workload.min_resources.items():
        asked = sum(count * {**dict(shape.requests), "pods": 1}.get(resource, 0) for shape, count in shapes)
        if amount > asked:
            return False
    return not repelling_terms(world, request.workload.shapes())


def _lowest(state: NodeState) -> tuple[int] | None:
    return (min(occupant.priority for occupant in state.occupants.values()),) if state.occupants else None


def _gang(occupant: Occupant) -> Key | None:
    shape = occupant.shape
    return next(
        (Key(shape.namespace, name) for key, name in shape.labels if key == GANG_LABEL and name), None
    )


def _gangs(state: NodeState) -> list[tuple[Key, Hashable]]:
    return [(gang, key) for key, occupant in state.occupants.items() if (gang := _gang(occupant))]
