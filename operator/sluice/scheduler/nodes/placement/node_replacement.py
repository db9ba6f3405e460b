"""Finds new nodes for the pods of a failed one, without breaking their gang's topology."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter, effective_shape
from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.placement.types import FitError, Placement, PodSetDemand, TopologyRequest
from sluice.scheduler.pod_shape import NODE_NAME
from sluice.scheduler.selectors import Labels, Requirement

Ranks = list[str | None]  # None where the pod has lost its node


def unseated(
    model: NodeCache, demands: Sequence[PodSetDemand], nodes: Sequence[Sequence[str]]
) -> set[tuple[int, int]]:
    """The demand and position of each pod whose node would not take it now, beside those before it.

    The model should not hold these pods. Each node is judged by itself, so not by what is on the others.
    """
    world, tag, found = model.what_if(), object(), set()
    for index, (demand, ranks) in enumerate(zip(demands, nodes, strict=True)):
        needs = NodeFilter.of(world, demand)
        for position, node in enumerate(ranks):
            if needs.room(world.state(node)):
                world.occupy((tag, index, position), PodInfo(node, demand.shape))
            else:
                found.add((index, position))
    return found


def replace_nodes(
    model: NodeCache, demands: Sequence[PodSetDemand], nodes: Sequence[Sequence[str]], failed: Collection[str]
) -> Placement | FitError:
    """The plan `nodes` again, with only the ranks on `failed` nodes moved.

    The model should hold the gang's pods. Those on the failed nodes may be there or not, but vacate them if
    they have anti-affinity wider than a node.
    """
    world, tag = model.what_if(), object()
    kept: list[Ranks] = [[None if node in failed else node for node in ranks] for ranks in nodes]
    unjudged: list[dict[str, None]] = [{} for _ in demands]
    for index, demand in enumerate(demands):
        request = demand.topology or TopologyRequest(())
        if problem := request.problem():
            return FitError(index, problem)
        group = [
            ranks
            for ranks, other in zip(kept, demands, strict=True)
            if ranks is kept[index]
            or (request.group and other.topology and other.topology.group == request.group)
        ]
        for run in _lost_runs(kept[index], request):
            for confined in _confinements(world, _avoiding(demand, failed), kept[index], group, run):
                if isinstance(outcome := place(world, [confined]), Placement):
                    break
            if isinstance(outcome, FitError):
                where = ", ".join(f"{key}={value}" for key, value in confined.node_labels.items())
                message = f"on nodes with {where}: {outcome.message}" if where else outcome.message
                return replace(outcome, demand=index, message=message)
            unjudged[index].update(dict.fromkeys(outcome.unjudged[0]))
            for rank, node in zip(run, outcome.nodes[0], strict=True):
                kept[index][rank] = node
                world.occupy((tag, index, rank), PodInfo(node, effective_shape(demand)))
    return Placement(tuple(tuple(filter(None, ranks)) for ranks in kept), tuple(map(tuple, unjudged)))


def _lost_runs(ranks: Ranks, request: TopologyRequest) -> list[list[int]]:
    """The ranks without a node, by their narrowest slice."""
    size = request.slices[-1].size if request.slices else len(ranks)
    lost = [rank for rank, node in enumerate(ranks) if node is None]
    return [list(run) for _, run in groupby(lost, lambda rank: rank // size)]


def _avoiding(demand: PodSetDemand, failed: Collection[str]) -> PodSetDemand:
    elsewhere = Requirement(NODE_NAME, "NotIn", tuple(sorted(failed)))
    return replace(demand, shape=demand.shape.requiring(elsewhere))


def _domain(model: NodeCache, peers: Sequence[str | None], levels: Sequence[str]) -> Labels:
    """These labels of the first peer whose node is still known."""
    for node in filter(None, peers):
        labels = model.state(node).labels
        if all(level in labels for level in levels):
            return {level: labels[level] for level in levels}
    return {}


def _confinements(
    model: NodeCache, demand: PodSetDemand, ranks: Ranks, group: list[Ranks], run: list[int]
) -> Iterator[PodSetDemand]:
    """The run as demands to try in turn: nearest to its peers first, and last what is merely required."""
    request = demand.topology
    if request is None:
        yield replace(demand, count=len(run))
        return
    peers = [node for member in group for node in member]
    bounds = [(request.level, peers)] if request.level and request.required else []
    for layer in request.slices:
        start = run[0] - run[0] % layer.size
        bounds.append((layer.level, ranks[start : start + layer.size]))
    required: dict[str, str] = {}
    for level, others in bounds:
        required |= _domain(model, others, request.levels[: request.depth(level)])
    # The run itself must not be split across the narrowest bound, even if none of its peers is left.
    within = TopologyRequest(request.levels, bounds[-1][0], True) if bounds else replace(request, group="")
    preferred = request.depth(request.level) if request.level and not request.required else 0
    for depth in range(preferred, -1, -1):
        labels = {**_domain(model, peers, request.levels[:depth]), **required, **demand.node_labels}
        yield replace(demand, count=len(run), node_labels=labels, topology=within)
