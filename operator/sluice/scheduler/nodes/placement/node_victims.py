"""Chooses whose room a gang should take."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.node_info import NodeInfo, PodInfo
from sluice.scheduler.nodes.placement.gang import MergedDemands
from sluice.scheduler.nodes.placement.plan import PartialPlacement
from sluice.scheduler.nodes.placement.search import Search
from sluice.scheduler.nodes.placement.types import Placement, PodSetDemand

Evicted = dict[Hashable, PodInfo]


class _CapacityBound:
    """An upper bound on one demand's room, kept up from just the nodes that change."""

    def __init__(self, model: NodeCache, demand: PodSetDemand) -> None:
        self._needs = NodeFilter.of(model, demand)
        self._count = demand.count
        request = demand.topology
        confined = request and request.required and request.level in request.levels
        self._levels = request.levels[: request.depth(request.level or "")] if request and confined else ()
        self._pods: dict[str, int] = {}
        self._by_domain: Counter[tuple[str, ...]] = Counter()
        self.roomy_domains = 0
        for node, room in self._needs.rooms(model).items():
            self._set(model.state(node), room.pods)

    def update(self, state: NodeInfo) -> None:
        room = self._needs.room(state)
        self._set(state, room.pods if room else 0)

    def _set(self, state: NodeInfo, pods: int) -> None:
        if change := pods - self._pods.get(state.name, 0):
            self._pods[state.name] = pods
            domain = tuple(state.labels[level] for level in self._levels)
            before = self._by_domain[domain]
            self._by_domain[domain] += change
            self.roomy_domains += (before + change >= self._count) - (before >= self._count)


class NodeVictims:
    """A what-if from which occupants are taken and to which they are given back, to make room for a gang."""

    def __init__(
        self, model: NodeCache, demands: Sequence[PodSetDemand], minimum: Mapping[str, int] | None = None
    ) -> None:
        """`minimum` must be free as well, on all nodes together."""
        self._world = model.what_if()
        self._gang = MergedDemands(model, demands)
        self._demands = self._gang.demands
        self._minimum = minimum or {}
        self._tallies = [_CapacityBound(model, demand) for demand in self._demands]
        self._draft: PartialPlacement | None = None  # the last that was found
        self._planned: dict[str, Counter[str]] | None = None  # what it asks of each node, if that is all
        self._searched = (-1, False)  # the version of the world at the last search, and the outcome

    def take(self, keys: Iterable[Hashable]) -> Evicted:
        evicted = {key: occupant for key in keys if (occupant := self._world.evict(key))}
        self._recount(evicted)
        return evicted

    def give_back(self, evicted: Evicted) -> None:
        for key, occupant in evicted.items():
            self._world.occupy(key, occupant)
        self._recount(evicted)

    def search(self) -> bool:
        """Whether the gang fits now."""
        if self._searched[0] != self._world.changed:
            draft = Search(self._world.what_if(), self._demands).run() if self._promising() else None
            self._searched = self._world.changed, draft is not None
            if draft is not None:
                self._adopt(draft)
        return self._searched[1]

    def spare(self, evicted: Evicted) -> bool:
        """Gives these back if the gang, which fits, would still fit."""
        self.give_back(evicted)
        if not evicted or self._draft_survives(evicted) or self.search():
            return True
        self.take(evicted)
        return False

    def clear(self, candidates: Iterable[Collection[Hashable]]) -> list[int] | None:
        """Takes a set of candidates that lets the gang fit, and from which none can be spared.

        Each candidate is the keys of occupants that go together, and the first is the most expendable. They
        are read lazily. Returns their indexes, or takes none and returns None if all together would not do.
        """
        # More room never hurts pods that need no others, so for them the searches can grow further apart.
        monotone = not any(demand.shape.affinity or demand.shape.spread for demand in self._demands)
        taken: list[Evicted] = []
        unsearched, stride = 0, 1
        for keys in () if self.search() else candidates:
            taken.append(self.take(keys))
            unsearched += bool(taken[-1]) and self._promising()
            if unsearched >= stride:
                if self.search():
                    break
                unsearched, stride = 0, stride * 2 if monotone else 1
        if not self.search():
            self.give_back({key: occupant for evicted in taken for key, occupant in evicted.items()})
            return None
        return [index for index in reversed(range(len(taken))) if not self.spare(taken[index])][::-1]

    def plan(self) -> Placement:
        """For the world as it is, in which the gang must fit."""
        assert self._draft is not None
        return self._gang.plan(self._world, self._draft)

    def _promising(self) -> bool:
        return all(tally.roomy_domains for tally in self._tallies) and self._has_minimum()

    def _has_minimum(self) -> bool:
        return all(self._world.free(resource) >= amount for resource, amount in self._minimum.items())

    def _recount(self, evicted: Evicted) -> None:
        for node in {occupant.node for occupant in evicted.values()}:
            for tally in self._tallies:
                tally.update(self._world.state(node))

    def _adopt(self, draft: PartialPlacement) -> None:
        self._draft, self._planned = draft, None
        if not any(step.fit.interacts for step in draft.steps):
            self._planned = {}
            for step in draft.steps:
                for node, pods in Counter(step.nodes).items():
                    asked = self._planned.setdefault(node, Counter())
                    for resource, amount in (*step.fit.shape.requests, ("pods", 1)):
                        asked[resource] += amount * pods

    def _draft_survives(self, returned: Evicted) -> bool:
        """Whether the draft surely still holds now that these are back."""
        if self._planned is None:
            return False
        for occupant in returned.values():
            shape = occupant.shape
            asked, state = self._planned.get(occupant.node), self._world.state(occupant.node)
            if shape.anti_affinity or (shape.volumes and any(d.shape.volumes for d in self._demands)):
                return False
            if asked and (shape.host_ports or any(state.free(r) < amount for r, amount in asked.items())):
                return False
        return self._has_minimum()
