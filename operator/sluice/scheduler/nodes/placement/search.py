"""Finds nodes for several pod sets at once: greedily in a few orders, then exhaustively if they are small."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.filters.pod_affinity import Matcher, resident_terms
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter
from sluice.scheduler.nodes.placement.domains import DomainTree, domains
from sluice.scheduler.nodes.placement.plan import PartialPlacement, PlacedPods
from sluice.scheduler.nodes.placement.types import PodSetDemand, TopologyRequest
from sluice.scheduler.pod_shape import NODE_NAME
from sluice.scheduler.types import Key

# Packing is NP-hard. These bound the time spent on a gang that passes every count and still does not fit.
_MAX_ORDERS = 4
_MAX_DOMAINS_TRIED = 128  # of each level
_MAX_PODS_FOR_EXHAUSTIVE = 12
_EXHAUSTIVE_BUDGET = 30_000  # in nodes looked at

Unit = tuple[int, ...]  # demands that may have to share a domain
Scope = Collection[str] | None


def _topology(demand: PodSetDemand) -> TopologyRequest | None:
    return demand.topology if demand.topology and demand.topology.constrains else None


def _total_requests(demands: Iterable[PodSetDemand]) -> Counter[str]:
    total: Counter[str] = Counter()
    for demand in demands:
        for resource, amount in (*demand.shape.requests, ("pods", 1)):
            total[resource] += amount * demand.count
    return total


class Search:
    def __init__(self, model: NodeCache, demands: Sequence[PodSetDemand]) -> None:
        self._model = model
        self._demands = demands
        self._needs = [NodeFilter.of(model, demand) for demand in demands]
        self._ties = self._find_ties()
        self._budget = _EXHAUSTIVE_BUDGET
        self.stuck = 0  # the demand that the first attempt could not place

    def run(self) -> PartialPlacement | None:
        """The first draft that binds in any order, or failing that, the first one at all."""
        risky = None
        for draft in self._drafts():
            if not draft.hazards:
                return draft
            risky = risky or draft
        return risky

    def _drafts(self) -> Iterator[PartialPlacement]:
        for index, demand in enumerate(self._demands):
            if demand.topology and demand.topology.problem():
                self.stuck = index
                return
        units = self._units()
        outcome = self._attempt(units, evenly=False)
        if isinstance(outcome, PartialPlacement):
            yield outcome
        else:
            self.stuck = self._blame(outcome)
            if not self._worth_more_attempts():
                return
        order = list(units)
        for _ in range(min(_MAX_ORDERS, len(units) - 1)):
            first = order[-1] if isinstance(outcome, PartialPlacement) else outcome
            if first == order[0]:
                break
            order.insert(0, order.pop(order.index(first)))
            outcome = self._attempt(order, evenly=False)
            if isinstance(outcome, PartialPlacement):
                yield outcome
        if isinstance(outcome := self._attempt(units, evenly=True), PartialPlacement):
            yield outcome
        small = 1 < sum(demand.count for demand in self._demands) <= _MAX_PODS_FOR_EXHAUSTIVE
        if small and not any(map(_topology, self._demands)):
            left = tuple(index for unit in units for index in unit for _ in range(self._demands[index].count))
            yield from self._exhaust(PartialPlacement(self._model), left, set())

    # What can be told without placing anything

    def _room(self, index: int, scope: Scope = None) -> int:
        rooms = self._needs[index].rooms(self._model)
        chosen = rooms.values() if scope is None else (rooms[node] for node in scope if node in rooms)
        return sum(room.pods for room in chosen)

    def _blame(self, unit: Unit) -> int:
        if len(self._demands) == 1:
            return 0
        short = (index for index, demand in enumerate(self._demands) if self._room(index) < demand.count)
        return next(short, max(unit, key=lambda index: self._demands[index].count))

    def _enough(self, unit: Unit, scope: Scope) -> bool:
        """Whether each of these demands has room by itself, and their sum is free."""
        if any(self._room(index, scope) < self._demands[index].count for index in unit):
            return False
        if len(unit) == 1:
            return True
        nodes = (
            {node for index in unit for node in self._needs[index].rooms(self._model)}
            if scope is None
            else scope
        )
        states = [self._model.state(node) for node in nodes]
        served = {resource for index in unit for resource in self._needs[index].served}
        return all(
            resource in served or amount <= sum(state.free(resource) for state in states)
            for resource, amount in _total_requests(self._demands[index] for index in unit).items()
        )

    def _worth_more_attempts(self) -> bool:
        if len(self._demands) == 1 and not self._demands[0].shape.spread:
            return False  # identical pods, for which the order of nodes changes nothing
        if not self._enough(tuple(range(len(self._demands))), None):
            return False
        # The room of pods with affinity may come only with the rest of the gang.
        return all(d.shape.affinity or PodSetFilter(self._model, d).room >= d.count for d in self._demands)

    # Which demands go together, and in what order

    def _find_ties(self) -> list[tuple[int, int, str]]:
        """Pairs of demands, and the node label that the first may have to share with the second."""
        ties = []
        loose = [(index, demand.shape) for index, demand in enumerate(self._demands) if not _topology(demand)]
        for index, shape in loose:
            for term in shape.affinity:
                matcher = Matcher.of(self._model, term)
                ties += [
                    (index, other, term.topology_key) for other, theirs in loose if matcher.matches(theirs)
                ]
            for ref in shape.claims:
                claim = self._model.claims.get(Key(shape.namespace, ref.claim))
                if claim and not self._model.holds_devices(claim):
                    ties += [(index, other, NODE_NAME) for other, theirs in loose if ref in theirs.claims]
        return ties

    def _units(self) -> list[Unit]:
        """Those with the least room come first, which are the largest and the most constrained."""
        if len(self._demands) == 1:
            return [(0,)]
        links = [(one, other) for one, other, _ in self._ties]
        groups: dict[str, int] = {}
        for index, demand in enumerate(self._demands):
            if (request := _topology(demand)) and request.group:
                links.append((index, groups.setdefault(request.group, index)))
        joined = {index: {index} for index in range(len(self._demands))}
        for one, other in links:
            if joined[one] is not joined[other]:
                merged = joined[one] | joined[other]
                joined.update(dict.fromkeys(merged, merged))
        # A pod with affinity to another of the gang can only follow it.
        follows = {one for one, other, key in self._ties if one != other and key != NODE_NAME}
        rank = [
            (index in follows, not _topology(self._demands[index]), self._room(index)) for index in joined
        ]
        order = sorted(joined, key=rank.__getitem__)
        return list(dict.fromkeys(tuple(sorted(joined[index], key=order.index)) for index in order))

    # Greedy attempts

    def _attempt(self, units: Sequence[Unit], evenly: bool) -> PartialPlacement | Unit:
        """The draft, or the unit that found no room."""
        draft = PartialPlacement(self._model)
        for unit in units:
            placed = self._place_unit(draft, unit, evenly)
            if placed is None:
                return unit
            draft = placed
        return draft

    def _place_unit(self, draft: PartialPlacement, unit: Unit, evenly: bool) -> PartialPlacement | None:
        for scope in self._scopes(draft, unit):
            for order in dict.fromkeys((unit, unit[::-1])):
                trial: PartialPlacement | None = draft
                for index in order:
                    trial = trial and self._place_demand(trial, index, scope, evenly)
                if trial:
                    return trial
        return None

    def _scopes(self, draft: PartialPlacement, unit: Unit) -> Iterator[Scope]:
        """The sets of nodes to confine a unit to, best first."""
        main = self._demands[max(unit, key=lambda index: self._demands[index].count)]
        if len(unit) > 1 and (request := _topology(main)):
            tree = DomainTree(draft.world, request, PodSetFilter(draft.world, main).rooms.values())
            members = {depth: domains(draft.world, request.levels[:depth]) for depth in tree.depths()}
            for level in tree.candidates(main.count):
                scopes = (members[len(domain.path)][domain.path] for domain in level)
                yield from islice((s for s in scopes if self._enough(unit, s)), _MAX_DOMAINS_TRIED)
            return
        yield None
        if keys := tuple(sorted({key for one, _, key in self._ties if one in unit})):
            roomy = [
                (path, nodes)
                for path, nodes in domains(draft.world, keys).items()
                if self._enough(unit, nodes)
            ]
            roomy.sort(key=lambda domain: (self._room(unit[0], domain[1]), domain[0]))
            yield from (nodes for _, nodes in roomy[:_MAX_DOMAINS_TRIED])

    def _place_demand(
        self, draft: PartialPlacement, index: int, scope: Scope, evenly: bool
    ) -> PartialPlacement | None:
        world, demand = draft.world, self._demands[index]
        fit = PodSetFilter(world, demand, scope)
        request = _topology(demand)
        if request is None:
            nodes = fit.fill((fit.rooms if evenly else fit.candidates).values(), demand.count, evenly=evenly)
            return draft.then(PlacedPods(index, fit, nodes)) if len(nodes) == demand.count else None
        tree = DomainTree(world, request, fit.rooms.values())
        for domain in (
            each for level in tree.candidates(demand.count) for each in level[:_MAX_DOMAINS_TRIED]
        ):
            choices = [tree.share_out(domain, demand.count)]
            if (fit.interacts or evenly) and not request.slices:
                choices.insert(0 if evenly else 1, domain.rooms())
            for rooms in choices:
                trial = PodSetFilter(world, demand, [room.node for room in rooms])
                nodes = trial.fill(rooms, demand.count, evenly=evenly)
                if len(nodes) == demand.count:
                    return draft.then(PlacedPods(index, trial, nodes))
        return None

    # Backtracking

    def _exhaust(
        self, draft: PartialPlacement, left: tuple[int, ...], seen: set[Hashable]
    ) -> Iterator[PartialPlacement]:
        """Every way to place the pods that are left, each given as its demand, while the budget lasts."""
        if not left:
            yield draft
            return
        index, world = left[0], draft.world
        demand = replace(self._demands[index], count=1)
        rooms = sorted(PodSetFilter(world, demand).rooms.values())
        self._budget -= len(rooms)
        placed = [(step.demand, step.nodes[0]) for step in draft.steps]
        tried = set()
        for room in rooms:
            if self._budget <= 0:
                return
            likeness = self._likeness(world, room.node)
            outcome = tuple(sorted([*placed, (index, room.node)]))
            if likeness in tried or outcome in seen:
                continue
            tried.add(likeness)
            self._budget -= self._cost_of_a_step
            fit = PodSetFilter(world, demand, (room.node,))
            if fit.fill((room,), 1):
                seen.add(outcome)
                yield from self._exhaust(draft.then(PlacedPods(index, fit, [room.node])), left[1:], seen)

    @cached_property
    def _by_amounts_alone(self) -> bool:
        shapes = [demand.shape for demand in self._demands]
        devices = any(shape.claims for shape in shapes) or any(needs.served for needs in self._needs)
        others = any(shape.watches_others or shape.volumes for shape in shapes) or resident_terms(self._model)
        return not (devices or others)

    @cached_property
    def _cost_of_a_step(self) -> int:
        """In nodes looked at. Copying the model is quick; other constraints go through all of it."""
        nodes = sum(1 for _ in self._model.states())
        return 50 + (nodes // 20 if self._by_amounts_alone else nodes)

    def _likeness(self, world: NodeCache, node: str) -> Hashable:
        """Equal for nodes that are interchangeable to these demands."""
        if not self._by_amounts_alone:
            return node
        state = world.state(node)
        free = tuple(state.free(resource) for resource in _total_requests(self._demands))
        return free, state.ports, tuple(needs.obstacle(state) for needs in self._needs)
