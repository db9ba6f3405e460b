"""Places a gang, or says why not."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter, effective_shape
from sluice.scheduler.nodes.filters.pod_affinity import Matcher, resident_label_keys
from sluice.scheduler.nodes.placement.fit_errors import explain
from sluice.scheduler.nodes.placement.plan import PartialPlacement
from sluice.scheduler.nodes.placement.search import Search
from sluice.scheduler.nodes.placement.types import FitError, Placement, PodSetDemand


class MergedDemands:
    """The caller's demands, with those that no constraint can tell apart merged into one."""

    def __init__(self, model: NodeCache, demands: Sequence[PodSetDemand]) -> None:
        self._asked = demands
        self.members: list[list[int]] = []  # for each merged demand, the caller's indexes
        self.demands: list[PodSetDemand] = []
        visible = _visible_labels(model, demands) if len(demands) > 1 else None
        known: dict[Hashable, int] = {}
        for index, demand in enumerate(demands):
            if demand.count <= 0:
                continue
            shape = effective_shape(demand)
            shape = shape if visible is None else shape.seen_through(visible)
            apart = visible is None or (demand.topology and demand.topology.constrains)
            at = known.setdefault(index if apart else (shape, demand.topology), len(known))
            if at == len(self.demands):
                self.members.append([])
                self.demands.append(PodSetDemand(shape, topology=demand.topology))
            self.members[at].append(index)
        self.demands = [
            replace(demand, count=sum(demands[index].count for index in members))
            for demand, members in zip(self.demands, self.members, strict=True)
        ]

    def plan(self, model: NodeCache, draft: PartialPlacement) -> Placement:
        placed: list[list[str]] = [[] for _ in self.demands]
        doubts: list[list[str]] = [[] for _ in self.demands]
        for step in draft.steps:
            placed[step.demand] += step.nodes
            doubts[step.demand] += step.fit.unjudged
        for at, hazard in draft.hazards:
            doubts[at].append(hazard)
        nodes: list[tuple[str, ...]] = [()] * len(self._asked)
        unjudged = nodes.copy()
        for at, demand in enumerate(self.demands):
            ranked = iter(_by_rank(model, demand, placed[at]))
            for index in self.members[at]:
                nodes[index] = tuple(islice(ranked, self._asked[index].count))
                unjudged[index] = tuple(dict.fromkeys(doubts[at]))
        return Placement(tuple(nodes), tuple(unjudged))


def _visible_labels(model: NodeCache, demands: Sequence[PodSetDemand]) -> set[str]:
    return resident_label_keys(model).union(*(demand.shape.label_keys() for demand in demands))


def _by_rank(model: NodeCache, demand: PodSetDemand, nodes: list[str]) -> list[str]:
    """Neighbours in rank are neighbours in the topology, which also keeps each slice in its domain."""
    if demand.topology is None:
        return sorted(nodes)
    levels = demand.topology.levels
    paths = {node: [model.state(node).labels[level] for level in levels] for node in set(nodes)}
    return sorted(nodes, key=lambda node: (paths[node], node))


def find_plan(model: NodeCache, demands: Sequence[PodSetDemand]) -> Placement | None:
    """`place` without the cost of explaining a refusal."""
    gang = MergedDemands(model, demands)
    draft = Search(model, gang.demands).run()
    return gang.plan(model, draft) if draft else None


def place(model: NodeCache, demands: Sequence[PodSetDemand]) -> Placement | FitError:
    """A node for every pod of every demand, or for none. The model is left as it is."""
    gang = MergedDemands(model, demands)
    search = Search(model, gang.demands)
    if draft := search.run():
        return gang.plan(model, draft)
    at, message = explain(model, gang.demands, search.stuck)
    return FitError(gang.members[at][0], message)


def measure_rooms(model: NodeCache, demand: PodSetDemand) -> None:
    """The model remembers them, so placing such pods then looks again only at the nodes that have changed."""
    NodeFilter.of(model, demand).rooms(model)


def fits_when_empty(model: NodeCache, demands: Sequence[PodSetDemand]) -> bool:
    """If not, no amount of waiting or preemption helps on the present nodes."""
    demands, hopeful = MergedDemands(model, demands).demands, []
    for demand in demands:
        # Affinity to pods outside the gang may be met some day, though no empty node meets it.
        matchers = [Matcher.of(model, term) for term in demand.shape.affinity]
        inside = any(all(matcher.matches(other.shape) for matcher in matchers) for other in demands)
        hopeful.append(demand if inside else replace(demand, shape=replace(demand.shape, affinity=())))
    return Search(model.emptied(), hopeful).run() is not None


def room_version(model: NodeCache, *, watches_others: bool) -> int:
    """A refusal stands for as long as this number stays the same."""
    # A new or relabelled pod can meet an affinity, lift an anti-affinity or even out a spread.
    return model.changed if watches_others else model.grown
