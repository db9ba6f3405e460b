"""Chooses whose room a gang should take."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from sluice.engine.nodes.cluster import NodeState, Occupant
from sluice.engine.nodes.demand import Demand, Plan
from sluice.engine.nodes.draft import Draft
from sluice.engine.nodes.model import NodeModel
from sluice.engine.nodes.needs import Needs
from sluice.engine.nodes.placement import Gang
from sluice.engine.nodes.search import Search

Evicted = dict[Hashable, Occupant]


class Eviction(NamedTuple):
    victims: tuple[int, ...]  # indexes of candidates, ascending; none if the gang fits already
    plan: Plan  # for the model without them


class _Tally:
    """An upper bound on one demand's room, kept up from just the nodes that change."""

    def __init__(self, model: NodeModel, demand: Demand) -> None:
        self._needs = Needs.of(model, demand)
        self._count = demand.count
        request = demand.topology
        confined = request and request.required and request.level in request.levels
        self._levels = request.levels[: request.depth(request.level or "")] if request and confined else ()
        self._pods: dict[str, int] = {}
        self._by_domain: Counter[tuple[str, ...]] = Counter()
        self.roomy_domains = 0
        for node, room in self._needs.rooms(model).items():
            self._set(model.state(node), room.pods)

    def update(self, state: NodeState) -> None:
        room = self._needs.room(state)
        self._set(state, room.pods if room else 0)

    def _set(self, state: NodeState, pods: int) -> None:
        if change := pods - self._pods.get(state.name, 0):
            self._pods[state.name] = pods
            domain = tuple(state.labels[level] for level in self._levels)
            before = self._by_domain[domain]
            self._by_domain[domain] += change
            self.roomy_domains += (before + change >= self._count) - (before >= self._count)


class _Trial:
    """A what-if from which candidates are taken and to which they are given back."""

    def __init__(self, model: NodeModel, demands: Sequence[Demand]) -> None:
        self.world = model.what_if()
        self._demands = demands
        self._tallies = [_Tally(model, demand) for demand in demands]
        self.draft: Draft | None = None  # the last that was found
        self._planned: dict[str, Counter[str]] | None = None  # what it asks of each node, if that is all

    @property
    def promising(self) -> bool:
        return all(tally.roomy_domains for tally in self._tallies)

    def take(self, keys: Iterable[Hashable]) -> Evicted:
        evicted = {key: occupant for key in keys if (occupant := self.world.evict(key))}
        self._recount(evicted)
        return evicted

    def give_back(self, evicted: Evicted) -> None:
        for key, occupant in evicted.items():
            self.world.occupy(key, occupant)
        self._recount(evicted)

    def _recount(self, evicted: Evicted) -> None:
        for node in {occupant.node for occupant in evicted.values()}:
            for tally in self._tallies:
                tally.update(self.world.state(node))

    def search(self) -> bool:
        draft = Search(self.world.what_if(), self._demands).run() if self.promising else None
        if draft is None:
            return False
        self.draft, self._planned = draft, None
        if not any(step.fit.interacts for step in draft.steps):
            self._planned = {}
            for step in draft.steps:
                for node, pods in Counter(step.nodes).items():
                    asked = self._planned.setdefault(node, Counter())
                    for resource, amount in (*step.fit.shape.requests, ("pods", 1)):
                        asked[resource] += amount * pods
        return True

    def draft_survives(self, returned: Evicted) -> bool:
        """Whether the draft surely still holds now that these are back."""
        if self._planned is None:
            return False
        for node, shape, _ in returned.values():
            asked, state = self._planned.get(node), self.world.state(node)
            if shape.anti_affinity or (shape.volumes and any(d.shape.volumes for d in self._demands)):
                return False
            if asked and (shape.host_ports or any(state.free(r) < amount for r, amount in asked.items())):
                return False
        return True


def find_victims(
    model: NodeModel, demands: Sequence[Demand], candidates: Iterable[Collection[Hashable]]
) -> Eviction | None:
    """A set of candidates whose eviction lets the demands fit, and from which none can be spared.

    Each candidate is the keys of occupants that go together, and the first is the most expendable. They are
    read lazily. None means that evicting them all would not do. The model is left as it is.
    """
    gang = Gang(model, demands)
    trial = _Trial(model, gang.demands)
    # More room never hurts pods that need no others, so for them the searches can grow further apart.
    monotone = not any(demand.shape.affinity or demand.shape.spread for demand in gang.demands)
    taken: list[Evicted] = []
    found, unsearched, stride = trial.search(), 0, 1
    for keys in () if found else candidates:
        taken.append(trial.take(keys))
        unsearched += bool(taken[-1]) and trial.promising
        if unsearched >= stride:
            if found := trial.search():
                break
            unsearched, stride = 0, stride * 2 if monotone else 1
    if not found and not (unsearched and trial.search()):
        return None
    victims = []
    for index, evicted in reversed(list(enumerate(taken))):
        trial.give_back(evicted)
        if evicted and not trial.draft_survives(evicted) and not trial.search():
            trial.take(evicted)
            victims.append(index)
    assert trial.draft is not None
    return Eviction(tuple(reversed(victims)), gang.plan(trial.world, trial.draft))
