"""Preemption by pod priority, as kube-scheduler does it, for work that has no queue."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, starmap

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.local_queue import accumulate
from sluice.scheduler.cache.records import AdmittedWorkload
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.filters.pod_affinity import repelling_terms
from sluice.scheduler.nodes.node_info import NodeInfo, PodInfo
from sluice.scheduler.nodes.placement.node_victims import NodeVictims
from sluice.scheduler.selectors import selects
from sluice.scheduler.types import Key

GANG_LABEL = "scheduling.x-k8s.io/pod-group"
_NODES_PER_STEP = 8


@dataclass(slots=True, eq=False)
class VictimGroup:
    """Pods that are preempted together or not at all."""

    occupants: dict[Hashable, PodInfo] = field(default_factory=dict)
    workloads: dict[AdmittedWorkload, None] = field(default_factory=dict)
    disruptions: dict[Key, int] = field(default_factory=dict)  # by PodDisruptionBudget

    def rank(self) -> tuple[int, int, str, str]:
        """The lowest priority and the fewest pods go first. Then nodes are cleared one after another."""
        occupants = self.occupants
        node, key = min((occupant.node, str(key)) for key, occupant in occupants.items())
        return max(occupant.priority for occupant in occupants.values()), len(occupants), node, key


class Candidates:
    """All that a gang of this priority may preempt. They are found in order, and only as far as they are read."""

    def __init__(self, assumed_pods: AssumedPods, view: NodeCache, request: PlacementRequest) -> None:
        self._assumed_pods, self._view, self._priority = (
            assumed_pods,
            view,
            request.workload.priority_of_pods,
        )
        self._gangs: dict[Key, list[Hashable]] | None = None
        self._budgets: dict[str, list[Key]] = {}
        for budget, _ in view.budgets.items():
            self._budgets.setdefault(budget.namespace, []).append(budget)
        self._nodes: dict[int, list[str]] = {}  # by the lower priorities that are on them
        for node, priorities in view.table("priorities", _priorities).items():
            for priority in priorities:
                if priority < self._priority:
                    self._nodes.setdefault(priority, []).append(node)
        self._wanted: dict[NodeFilter, int] = {}  # pods of the gang, if only its own nodes matter
        for demand in request.demands if self._nodes and _is_local(view, request) else ():
            self._wanted[NodeFilter.of(view, demand)] = demand.count
        self._useful: dict[str, bool] = {}
        self._any_leaving = False
        self._found: list[VictimGroup] = []
        self._search = self._in_order()

    def might_do(self) -> bool:
        """False if there are none, counting those who are leaving already, or surely too few."""
        if not self._nodes or not all(starmap(self._could_hold, self._wanted.items())):
            return False
        return any(self._groups()) or self._any_leaving

    def _could_hold(self, needs: NodeFilter, count: int) -> bool:
        """Whether the nodes would have the room if all of lower priority were gone."""
        rooms = needs.rooms(self._view)
        count -= sum(room.pods for room in rooms.values())
        leaving = (pod.node for key in self._assumed_pods.leaving() if (pod := self._view.occupant(key)))
        for looked_at, node in enumerate(dict.fromkeys(chain(*self._nodes.values(), leaving))):
            if count <= 0:
                break
            self._assumed_pods.effort += not looked_at % _NODES_PER_STEP
            if cleared := needs.room(self._cleared(self._view.state(node))):
                count -= cleared.pods - (rooms[node].pods if node in rooms else 0)
        return count <= 0

    def _groups(self) -> Iterator[VictimGroup]:
        yield from self._found
        while group := next(self._search, None):
            self._found.append(group)
            yield group

    def _in_order(self) -> Iterator[VictimGroup]:
        """By `Unit.rank`. Within a priority, lone pods come out in that order, and the others follow."""
        seen: set[Hashable] = set()
        later: list[VictimGroup] = []
        for priority in sorted(self._nodes):
            for node in filter(self._is_useful, sorted(self._nodes[priority])):
                occupants = self._view.state(node).occupants
                for key in sorted((k for k, each in occupants.items() if each.priority == priority), key=str):
                    group = None if key in seen else self._consider(key, occupants[key], seen)
                    if group and len(group.occupants) == 1:
                        yield group
                    elif group:
                        later.append(group)
            later.sort(key=VictimGroup.rank, reverse=True)
            while later and later[-1].rank()[0] <= priority:
                yield later.pop()
        yield from reversed(later)

    def _is_useful(self, node: str) -> bool:
        """Whether an eviction there could help."""
        if node not in self._useful:
            cleared = self._cleared(self._view.state(node))
            self._useful[node] = not self._wanted or any(needs.room(cleared) for needs in self._wanted)
        return self._useful[node]

    def _cleared(self, state: NodeInfo) -> NodeInfo:
        """As far as amounts go, the node without all that might be taken from it."""
        requested: dict[str, int] = {}
        for key, occupant in state.occupants.items():
            if occupant.priority >= self._priority and not self._assumed_pods.is_leaving(key):
                for resource, amount in (*occupant.shape.requests, ("pods", 1)):
                    requested[resource] = requested.get(resource, 0) + amount
        return NodeInfo(state.name, state.node, state.labels, state.occupants, requested, ())

    def _is_pod(self, key: Hashable, occupant: PodInfo) -> bool:
        """Static pods, bookings and promises are nobody's to take, and taking a stuck pod frees nothing."""
        assumed_pods = self._assumed_pods
        return bool(occupant.name or assumed_pods.owner(key)) and not assumed_pods.is_stuck(key, occupant)

    def _consider(self, first: Hashable, occupant: PodInfo, seen: set[Hashable]) -> VictimGroup | None:
        assumed_pods = self._assumed_pods
        if not self._is_pod(first, occupant):
            return None
        if assumed_pods.is_leaving(first):
            self._any_leaving = True
            return None
        group = self._group_of(first)
        seen.update(group.occupants)
        assumed_pods.effort += len(group.occupants)
        if any(map(assumed_pods.is_protected, group.workloads)):
            return None
        if any(o.priority >= self._priority or assumed_pods.is_exempt(k) for k, o in group.occupants.items()):
            return None
        for each in group.occupants.values():
            accumulate(group.disruptions, dict.fromkeys(self._budgets_of(each), 1), 1)
        return group

    def _group_of(self, first: Hashable) -> VictimGroup:
        assumed_pods, group = self._assumed_pods, VictimGroup()
        gangs: set[Key] = set()
        left = [first]
        while left:
            key = left.pop()
            occupant = self._view.occupant(key)
            if occupant is None or key in group.occupants:
                continue
            if assumed_pods.is_leaving(key) or not self._is_pod(key, occupant):
                continue
            group.occupants[key] = occupant
            if (admitted := assumed_pods.owner(key)) and admitted not in group.workloads:
                group.workloads[admitted] = None
                left += assumed_pods.keys_of(admitted)
            if (gang := _gang(occupant)) and gang not in gangs:
                gangs.add(gang)
                left += self._members(gang)
        return group

    def _members(self, gang: Key) -> list[Hashable]:
        if self._gangs is None:
            self._gangs = {}
            for on_node in self._view.table("gangs", _gangs).values():
                for name, key in on_node:
                    self._gangs.setdefault(name, []).append(key)
        return self._gangs.get(gang, [])

    def _budgets_of(self, occupant: PodInfo) -> Iterable[Key]:
        shape = occupant.shape
        for key in self._budgets.get(shape.namespace, ()) if occupant.name else ():
            budget = self._view.budgets.get(key)
            if (
                budget
                and occupant.name not in budget.disrupted
                and selects(budget.selector, dict(shape.labels))
            ):
                yield key

    def choose(self, node_victims: NodeVictims) -> list[VictimGroup] | None:
        """Leaves the clearing without the units that it returns.

        Budgets are first weighed against each unit alone, since most units are on nodes that are of no use.
        If the choice then breaks one, those within the budgets in sum are tried first.
        """
        first = self._clear(node_victims, self._harmless_first())
        if first is None or not self._excess(first):
            return first
        node_victims.give_back(
            {key: occupant for group in first for key, occupant in group.occupants.items()}
        )
        second = self._clear(node_victims, self._within_budgets_first(chain(first, self._harmless_first())))
        if second is not None and self._excess(second) < self._excess(first):
            return second
        node_victims.give_back({key: o for group in second or () for key, o in group.occupants.items()})
        return self._clear(node_victims, self._harmless_first())

    def _harmless_first(self) -> Iterator[VictimGroup]:
        harmful = []
        for group in self._groups():
            if group.disruptions and self._excess([group]):
                harmful.append(group)
            else:
                yield group
        yield from harmful

    @staticmethod
    def _clear(node_victims: NodeVictims, groups: Iterable[VictimGroup]) -> list[VictimGroup] | None:
        offered: list[VictimGroup] = []

        def offer(group: VictimGroup) -> Collection[Hashable]:
            offered.append(group)
            return group.occupants

        chosen = node_victims.clear(map(offer, groups))
        return None if chosen is None else [offered[index] for index in chosen]

    def _allowed(self, key: Key) -> int:
        budget = self._view.budgets.get(key)
        return budget.allowed if budget else 0

    def _excess(self, groups: Iterable[VictimGroup]) -> int:
        total: Counter[Key] = Counter()
        for group in groups:
            total.update(group.disruptions)
        return sum(max(0, count - self._allowed(key)) for key, count in total.items())

    def _within_budgets_first(self, groups: Iterable[VictimGroup]) -> list[VictimGroup]:
        spent: Counter[Key] = Counter()
        within = set()
        for group in dict.fromkeys(groups):
            if all(spent[key] + count <= self._allowed(key) for key, count in group.disruptions.items()):
                spent.update(group.disruptions)
                within.add(group)
        return sorted(self._groups(), key=lambda group: group not in within)


def _is_local(view: NodeCache, request: PlacementRequest) -> bool:
    """Whether an eviction can help only on a node that the gang then uses."""
    shapes = [(demand.shape, demand.count) for demand in request.demands]
    if any(shape.watches_others or shape.claims or shape.volumes for shape, _ in shapes):
        return False
    for resource, amount in request.workload.min_resources.items():
        asked = sum(count * {**dict(shape.requests), "pods": 1}.get(resource, 0) for shape, count in shapes)
        if amount > asked:
            return False
    return not repelling_terms(view, request.workload.shapes())


def _priorities(state: NodeInfo) -> tuple[int, ...]:
    return tuple({occupant.priority for occupant in state.occupants.values()})


def _gang(occupant: PodInfo) -> Key | None:
    shape = occupant.shape
    return next(
        (Key(shape.namespace, name) for key, name in shape.labels if key == GANG_LABEL and name), None
    )


def _gangs(state: NodeInfo) -> list[tuple[Key, Hashable]]:
    return [(gang, key) for key, occupant in state.occupants.items() if (gang := _gang(occupant))]
