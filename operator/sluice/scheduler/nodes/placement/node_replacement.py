"""Finds new nodes for the pods of a failed node, without breaking their gang's topology.

The other pods stay where they are. The lost ranks of each slice are placed again as a small demand of their
own, with a node selector for the domain of the surviving pods. A preferred level is widened until they fit.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.types import FitError, Placement, PodSetDemand, TopologyRequest
from sluice.scheduler.pod_shape import NODE_NAME
from sluice.scheduler.selectors import Labels, Requirement

NodesByRank = list[str | None]  # None where the pod has lost its node


def unfit_pods(
    cache: NodeCache, demands: Sequence[PodSetDemand], nodes: Sequence[Sequence[str]]
) -> set[tuple[int, int]]:
    """Returns the demand and position of each pod that no longer fits its node, beside the pods before it.

    The cache should not hold these pods. Only NodeFilter runs, so pods on other nodes do not matter.
    """
    snapshot, unfit = cache.snapshot(), set()
    for index, (demand, ranks) in enumerate(zip(demands, nodes, strict=True)):
        node_filter = NodeFilter.of(snapshot, demand)
        for position, node in enumerate(ranks):
            if node_filter.capacity(snapshot.node_info(node)):
                snapshot.add_simulated_pods(demand.shape, [node])
            else:
                unfit.add((index, position))
    return unfit


def replace_nodes(
    cache: NodeCache, demands: Sequence[PodSetDemand], nodes: Sequence[Sequence[str]], failed: Collection[str]
) -> Placement | FitError:
    """Returns the placement `nodes` with only the ranks on `failed` nodes moved.

    The cache should hold the gang's pods. Those on the failed nodes may be there or not, but remove them if
    they have anti-affinity wider than a node.
    """
    snapshot, elsewhere = cache.snapshot(), Requirement(NODE_NAME, "NotIn", tuple(sorted(failed)))
    kept: list[NodesByRank] = [[None if node in failed else node for node in ranks] for ranks in nodes]
    unmodeled: list[dict[str, None]] = [{} for _ in demands]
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
        for lost in _lost_ranks_by_slice(kept[index], request):
            replacement = replace(demand, shape=demand.shape.requiring(elsewhere), count=len(lost))
            for attempt in _near_peers(snapshot, replacement, kept[index], group, lost[0]):
                if isinstance(outcome := place(snapshot, [attempt]), Placement):
                    break
            if isinstance(outcome, FitError):
                where = ", ".join(f"{key}={value}" for key, value in attempt.node_labels.items())
                message = f"on nodes with {where}: {outcome.message}" if where else outcome.message
                return FitError(index, message)
            unmodeled[index].update(dict.fromkeys(outcome.unmodeled[0]))
            snapshot.add_simulated_pods(demand.effective_shape(), outcome.nodes[0])
            for rank, node in zip(lost, outcome.nodes[0], strict=True):
                kept[index][rank] = node
    return Placement(tuple(tuple(filter(None, ranks)) for ranks in kept), tuple(map(tuple, unmodeled)))


def _lost_ranks_by_slice(ranks: NodesByRank, request: TopologyRequest) -> list[list[int]]:
    size = request.slices[-1].size if request.slices else len(ranks)
    lost = [rank for rank, node in enumerate(ranks) if node is None]
    return [list(run) for _, run in groupby(lost, lambda rank: rank // size)]


def _domain_labels(cache: NodeCache, peers: NodesByRank, levels: Sequence[str]) -> Labels:
    """Returns these labels from the first peer whose node is still known."""
    for node in filter(None, peers):
        labels = cache.node_info(node).labels
        if all(level in labels for level in levels):
            return {level: labels[level] for level in levels}
    return {}


def _near_peers(
    cache: NodeCache, demand: PodSetDemand, ranks: NodesByRank, group: list[NodesByRank], first_lost: int
) -> Iterator[PodSetDemand]:
    """Yields variants of the demand to try in turn: nearest to its peers first, and last what is required."""
    if (request := demand.topology) is None:
        yield demand
        return
    peers = [node for member in group for node in member]
    bounds = [(request.level, peers)] if request.level and request.required else []
    for layer in request.slices:
        start = first_lost - first_lost % layer.size
        bounds.append((layer.level, ranks[start : start + layer.size]))
    required: dict[str, str] = {}
    for level, others in bounds:
        required |= _domain_labels(cache, others, request.levels[: request.depth(level)])
    # The lost ranks must not be split across the narrowest bound, even if none of their peers is left.
    within = TopologyRequest(request.levels, bounds[-1][0], True) if bounds else replace(request, group="")
    preferred = request.depth(request.level) if request.level and not request.required else 0
    for depth in range(preferred, -1, -1):
        labels = {**_domain_labels(cache, peers, request.levels[:depth]), **required, **demand.node_labels}
        yield replace(demand, node_labels=labels, topology=within)
