"""Searches for nodes for several pod sets at once.

Demands that may have to share a domain form a group. The search places one group after another, greedily, the
most constrained first, where they leave most devices usable. If that fails, it goes by best fit and tries a few
other orders, then spreads the pods evenly instead of packing them, and for a small gang finally backtracks pod by
pod. Packing is NP-hard, so each stage is bounded, and a tight gang of many shapes may be refused although some
arrangement exists.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.filters.packing import Packing
from sluice.scheduler.nodes.filters.pod_affinity import PodMatcher, existing_anti_affinity
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter
from sluice.scheduler.nodes.fragmentation import PodMix
from sluice.scheduler.nodes.node_info import POD_SLOT
from sluice.scheduler.nodes.placement.domains import DomainTree, nodes_by_domain
from sluice.scheduler.nodes.placement.partial import PartialPlacement
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.pod_shape import NODE_NAME
from sluice.scheduler.types import Key

_MAX_ORDERS = 4
_MAX_DOMAINS_TRIED = 128  # of each level
_MAX_PODS_FOR_BACKTRACKING = 12
_BACKTRACKING_ALLOWANCE = 30_000  # in nodes looked at

Group = tuple[int, ...]  # indexes of demands
Scope = Collection[str] | None  # names of nodes; None is all of them


def _total_requests(demands: Iterable[PodSetDemand]) -> Counter[str]:
    total: Counter[str] = Counter()
    for demand in demands:
        for resource, amount in (*demand.shape.requests, POD_SLOT):
            total[resource] += amount * demand.count
    return total


class GangSearch:
    def __init__(self, cache: NodeCache, demands: Sequence[PodSetDemand]) -> None:
        self._cache, self._demands = cache, demands
        self._filters = [NodeFilter.of(cache, demand) for demand in demands]
        self._colocations = self._find_colocations()
        self._allowance = _BACKTRACKING_ALLOWANCE
        self._mix: PodMix | None = cache.mix()  # None once best fit has taken over
        self.failed_demand = 0  # the index of the demand that the first attempt could not place

    def run(self) -> PartialPlacement | None:
        """Returns the first complete placement without hazards or, failing that, the first with some."""
        fallback = None
        for placement in self._attempts():
            if isinstance(placement, PartialPlacement):
                if not placement.hazards:
                    return placement
                fallback = fallback or placement
        return fallback

    def _attempts(self) -> Iterator[PartialPlacement | Group]:
        """Yields the outcome of each attempt: a complete placement, or the group that did not fit."""
        for index, demand in enumerate(self._demands):
            if demand.topology and demand.topology.problem():
                self.failed_demand = index
                return
        groups = self._groups()
        yield (outcome := self._place_groups(groups, evenly=False))
        if not isinstance(outcome, PartialPlacement):
            self.failed_demand = self._blame(outcome)
            if not self._worth_more_attempts():
                return
        if self._mix:  # keeping devices usable must never keep out a gang that fits
            self._mix = None
            yield (outcome := self._place_groups(groups, evenly=False))
        order = list(groups)
        for _ in range(min(_MAX_ORDERS, len(groups) - 1)):
            # Move the group that failed to the front. If the last attempt only had hazards, move its last group.
            first = order[-1] if isinstance(outcome, PartialPlacement) else outcome
            if first == order[0]:
                break
            order.insert(0, order.pop(order.index(first)))
            yield (outcome := self._place_groups(order, evenly=False))
        yield self._place_groups(groups, evenly=True)
        small = 1 < sum(demand.count for demand in self._demands) <= _MAX_PODS_FOR_BACKTRACKING
        if small and not any(demand.constraining_topology for demand in self._demands):
            pods = tuple(i for group in groups for i in group for _ in range(self._demands[i].count))
            yield from self._backtrack(PartialPlacement(self._cache), pods, set())

    # Cheap bounds, which place nothing

    def _capacity(self, index: int, scope: Scope = None) -> int:
        known = self._filters[index].capacities(self._cache)
        chosen = known.values() if scope is None else (known[node] for node in scope if node in known)
        return sum(capacity.pods for capacity in chosen)

    def _largest(self, group: Group) -> int:
        return max(group, key=lambda index: self._demands[index].count)

    def _blame(self, group: Group) -> int:
        if len(self._demands) == 1:
            return 0
        short = (index for index, demand in enumerate(self._demands) if self._capacity(index) < demand.count)
        return next(short, self._largest(group))

    def _may_fit(self, group: Group, scope: Scope) -> bool:
        """Returns whether each of these demands fits by itself, and the sum of their requests is free."""
        if any(self._capacity(index, scope) < self._demands[index].count for index in group):
            return False
        if len(group) == 1:
            return True
        if scope is None:
            scope = {node for index in group for node in self._filters[index].capacities(self._cache)}
        infos = [self._cache.node_info(node) for node in scope]
        dra_backed = {resource for index in group for resource in self._filters[index].dra_backed}
        return all(
            resource in dra_backed or amount <= sum(info.free(resource) for info in infos)
            for resource, amount in _total_requests(self._demands[index] for index in group).items()
        )

    def _worth_more_attempts(self) -> bool:
        if len(self._demands) == 1 and not self._demands[0].shape.spread:
            return False  # the pods are identical, so the order of nodes changes nothing
        # Pods with affinity may fit only once the rest of the gang is placed.
        return self._may_fit(tuple(range(len(self._demands))), None) and all(
            sum(each.pods for each in PodSetFilter(self._cache, demand).capacities.values()) >= demand.count
            for demand in self._demands
            if not demand.shape.affinity
        )

    # Grouping and ordering

    def _find_colocations(self) -> list[tuple[int, int, str]]:
        """Returns pairs of demands, each with a node label that the first may have to share with the second."""
        found = []
        shapes = {index: d.shape for index, d in enumerate(self._demands) if not d.constraining_topology}
        for index, shape in shapes.items():
            for term in shape.affinity:
                matches = PodMatcher.of(self._cache, term).matches
                found += [(index, other, term.topology_key) for other in shapes if matches(shapes[other])]
            for ref in shape.claims:
                claim = self._cache.claims.get(Key(shape.namespace, ref.claim))
                if claim and not self._cache.holds_devices(claim):
                    found += [(index, other, NODE_NAME) for other in shapes if ref in shapes[other].claims]
        return found

    def _groups(self) -> list[Group]:
        """Returns the groups in order: those with a topology request first, then those with least capacity."""
        if len(self._demands) == 1:
            return [(0,)]
        links = [(one, other) for one, other, _ in self._colocations]
        first_by_name: dict[str, int] = {}
        for index, demand in enumerate(self._demands):
            if (request := demand.constraining_topology) and request.group:
                links.append((index, first_by_name.setdefault(request.group, index)))
        joined = {index: {index} for index in range(len(self._demands))}
        for one, other in links:
            if joined[one] is not joined[other]:
                merged = joined[one] | joined[other]
                joined.update(dict.fromkeys(merged, merged))
        # A pod with affinity to another of the gang can only be placed after it.
        late = {one for one, other, key in self._colocations if one != other and key != NODE_NAME}
        order = sorted(
            joined, key=lambda i: (i in late, not self._demands[i].constraining_topology, self._capacity(i))
        )
        return list(dict.fromkeys(tuple(sorted(joined[index], key=order.index)) for index in order))

    # Greedy attempts

    def _place_groups(self, groups: Sequence[Group], evenly: bool) -> PartialPlacement | Group:
        partial = PartialPlacement(self._cache)
        for group in groups:
            if (placed := self._place_group(partial, group, evenly)) is None:
                return group
            partial = placed
        return partial

    def _place_group(self, partial: PartialPlacement, group: Group, evenly: bool) -> PartialPlacement | None:
        for scope in self._scopes(partial.cache, group):
            for order in dict.fromkeys((group, group[::-1])):
                trial: PartialPlacement | None = partial
                for index in order:
                    trial = trial and self._place_demand(trial, index, scope, evenly)
                if trial:
                    return trial
        return None

    def _scopes(self, cache: NodeCache, group: Group) -> Iterator[Scope]:
        """Yields the sets of nodes to confine a group to, best first."""
        main = self._demands[self._largest(group)]
        if len(group) > 1 and (request := main.constraining_topology):
            tree = DomainTree(cache, request, PodSetFilter(cache, main).capacities.values())
            members = {depth: nodes_by_domain(cache, request.levels[:depth]) for depth in tree.depths()}
            for level in tree.candidates(main.count):
                scopes = (members[len(domain.path)][domain.path] for domain in level)
                yield from islice((s for s in scopes if self._may_fit(group, s)), _MAX_DOMAINS_TRIED)
            return
        yield None
        if keys := tuple(sorted({key for one, _, key in self._colocations if one in group})):
            domains = nodes_by_domain(cache, keys)
            paths = [path for path, nodes in domains.items() if self._may_fit(group, nodes)]
            paths.sort(key=lambda path: (self._capacity(group[0], domains[path]), path))
            yield from (domains[path] for path in paths[:_MAX_DOMAINS_TRIED])

    def _place_demand(
        self, partial: PartialPlacement, index: int, scope: Scope, evenly: bool
    ) -> PartialPlacement | None:
        cache, demand = partial.cache, self._demands[index]
        pod_set_filter = PodSetFilter(cache, demand, scope)
        packing = Packing(cache, self._mix, demand.shape.requests, demand.count) if self._mix else None
        if (request := demand.constraining_topology) is None:
            if packing:
                nodes = pod_set_filter.pack(packing, demand.count)
            else:
                feasible = pod_set_filter.capacities if evenly else pod_set_filter.candidates
                nodes = pod_set_filter.fill(feasible.values(), demand.count, evenly=evenly)
            return partial.with_pods(index, pod_set_filter, nodes) if len(nodes) == demand.count else None
        scores = packing.scores(pod_set_filter.capacities) if packing else None
        tree = DomainTree(cache, request, pod_set_filter.capacities.values(), scores)
        for domain in (d for level in tree.candidates(demand.count) for d in level[:_MAX_DOMAINS_TRIED]):
            choices = [tree.distribute(domain, demand.count)]
            # The counts of interdependent pods are only upper bounds, so offer them the whole domain as well.
            if (pod_set_filter.interdependent or evenly) and not request.slices:
                choices.insert(0 if evenly else 1, domain.capacities())
            for capacities in choices:
                trial = PodSetFilter(cache, demand, [capacity.node for capacity in capacities])
                nodes = trial.fill(capacities, demand.count, evenly=evenly)
                if len(nodes) == demand.count:
                    return partial.with_pods(index, trial, nodes)
        return None

    # Backtracking

    def _backtrack(
        self, partial: PartialPlacement, pods: tuple[int, ...], seen: set[Hashable]
    ) -> Iterator[PartialPlacement]:
        """Yields every way to place these pods, each given as its demand's index, while the allowance lasts."""
        if not pods:
            yield partial
            return
        index, cache = pods[0], partial.cache
        demand = replace(self._demands[index], count=1)
        capacities = sorted(PodSetFilter(cache, demand).capacities.values())
        self._allowance -= len(capacities)
        placed = [(step.demand, step.nodes[0]) for step in partial.steps]
        tried = set()
        for capacity in capacities:
            if self._allowance <= 0:
                return
            node_class = self._equivalence_class(cache, capacity.node)
            arrangement = tuple(sorted([*placed, (index, capacity.node)]))
            if node_class in tried or arrangement in seen:
                continue
            tried.add(node_class)
            self._allowance -= self._cost_of_a_step
            trial = PodSetFilter(cache, demand, (capacity.node,))
            if nodes := trial.fill((capacity,), 1):
                seen.add(arrangement)
                yield from self._backtrack(partial.with_pods(index, trial, nodes), pods[1:], seen)

    @cached_property
    def _node_filter_suffices(self) -> bool:
        shapes = [demand.shape for demand in self._demands]
        dra_backed = any(node_filter.dra_backed for node_filter in self._filters)
        self_contained = all(shape.is_self_contained for shape in shapes)
        return self_contained and not (dra_backed or existing_anti_affinity(self._cache))

    @cached_property
    def _cost_of_a_step(self) -> int:
        """The cost in nodes looked at. A snapshot is quick, but the other filters go through every node."""
        nodes = sum(1 for _ in self._cache.node_infos())
        return 50 + (nodes // 20 if self._node_filter_suffices else nodes)

    def _equivalence_class(self, cache: NodeCache, node: str) -> Hashable:
        """Returns a value that is equal for nodes which these demands cannot tell apart."""
        if not self._node_filter_suffices:
            return node
        info = cache.node_info(node)
        free = tuple(info.free(resource) for resource in _total_requests(self._demands))
        return free, info.ports, tuple(node_filter.rejection(info) for node_filter in self._filters)
