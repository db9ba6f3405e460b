"""Ranks the sets of workloads whose leaving would make room on one node, by the work that is lost for each pod.

The cost is bounded. Only the nodes that are nearest to having room are weighed, and only so many sets on each.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.records import AdmittedWorkload
from sluice.scheduler.defragmentation.movable import Movable
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.node_info import POD_SLOT, NodeInfo
from sluice.scheduler.nodes.types import PodSetDemand

MOST_NODES = 128  # that are weighed, of those on which enough work consents
_MOST_SETS_TRIED, _SETS_KEPT = 64, 3  # for one node and number of pods
_MOST_PODS = 8  # that room is made for on one node
_PODS_PER_STEP = 50


class Candidate(NamedTuple):
    cost: float  # its lost work
    movable: Movable


class Option(NamedTuple):
    cost: float  # for each pod that it makes room for
    node: str
    moved: tuple[Movable, ...]


Freed = tuple[Candidate, Mapping[str, int]]  # with what it holds on one node


class NodeOptions:
    def __init__(
        self,
        assumed_pods: AssumedPods,
        view: NodeCache,
        candidate: Callable[[AdmittedWorkload], Candidate | None],
        most_moves: int,
    ) -> None:
        self._assumed_pods, self._view, self._candidate = assumed_pods, view, candidate
        self._most_moves = most_moves

    def ranked(self, demands: Sequence[PodSetDemand]) -> list[Option]:
        options, singly = list[Option](), list[Option]()
        share = max(1, MOST_NODES // len(demands))
        for demand in demands[:MOST_NODES]:
            needs = NodeFilter.of(self._view, demand)
            # Something other than the resources of its own node may be what keeps the pod out.
            alone = len(demands) == 1 and demand.shape.is_self_contained
            other_causes = not alone or bool(needs.host_ports or needs.dra_backed)
            for info in islice(self._promising(needs, demand.count), share):
                freed = self._candidates_on(info)
                options += self._on_node(info, needs, demand.count, freed)
                if other_causes:
                    singly += (Option(each.cost, info.name, (each.movable,)) for each, _ in freed)
        return sorted(options, key=_rank) + sorted(singly, key=_rank)

    def _promising(self, needs: NodeFilter, count: int) -> Iterator[NodeInfo]:
        """Yields the nodes on which one more pod would fit without the work that consents, the nearest first."""
        gaps = self._view.map_nodes(("gap", needs), partial(_gap, needs))
        seen = 0
        for _, name in sorted(zip(gaps.values(), gaps, strict=True)):
            info = self._view.node_info(name)
            steps, seen = divmod(seen + len(info.pods), _PODS_PER_STEP)
            self._assumed_pods.allowance.extra += steps
            if self._could_be_cleared(info, needs, count):
                yield info

    def _could_be_cleared(self, info: NodeInfo, needs: NodeFilter, count: int) -> bool:
        owner = self._assumed_pods.owner
        staying = [pod for key, pod in info.pods.items() if not ((of := owner(key)) and of.is_movable)]
        if len(staying) == len(info.pods):
            return False
        pods = 1 if count == 1 else min(count, _fitting(info, needs) + 1)
        spare = {resource: info.allocatable[resource] - n * pods for resource, n in _amounts(info, needs)}
        for pod in staying:
            for resource, amount in (*pod.shape.requests, POD_SLOT):
                if resource in spare:
                    spare[resource] -= amount
        return min(spare.values()) >= 0

    def _candidates_on(self, info: NodeInfo) -> list[Freed]:
        """Returns the cheapest first."""
        freed: dict[Candidate, Counter[str]] = {}
        for key, pod in info.pods.items():
            if (owner := self._assumed_pods.owner(key)) and (candidate := self._candidate(owner)):
                freed.setdefault(candidate, Counter()).update(dict((*pod.shape.requests, POD_SLOT)))
        self._assumed_pods.allowance.extra += 1
        return sorted(freed.items(), key=lambda item: (item[0].cost, item[0].movable.admitted.workload.uid))

    def _on_node(self, info: NodeInfo, needs: NodeFilter, count: int, freed: list[Freed]) -> Iterator[Option]:
        fitting = _fitting(info, needs)
        for more in range(1, min(count - fitting, _MOST_PODS) + 1):
            covers = _covers(_lacking(info, needs, fitting + more), freed, self._most_moves)
            if not covers:
                return
            for cover in covers:
                cost = sum(each.cost for each in cover)
                yield Option(cost / more, info.name, tuple(each.movable for each in cover))


def _rank(option: Option) -> tuple[float, int, str]:
    return option.cost, len(option.moved), option.node


def _amounts(info: NodeInfo, needs: NodeFilter) -> list[tuple[str, int]]:
    """Leaves out what devices provide on this node."""
    requests = (*needs.requests, POD_SLOT)
    return [(r, n) for r, n in requests if n and (r not in needs.dra_backed or info.allocatable.get(r))]


def _fitting(info: NodeInfo, needs: NodeFilter) -> int:
    return min(info.free(resource) // amount for resource, amount in _amounts(info, needs))


def _lacking(info: NodeInfo, needs: NodeFilter, pods: int) -> dict[str, int]:
    total, used = info.allocatable, info.requested
    short = ((r, amount * pods + used.get(r, 0) - total.get(r, 0)) for r, amount in _amounts(info, needs))
    return {resource: amount for resource, amount in short if amount > 0}


def _gap(needs: NodeFilter, info: NodeInfo) -> float | None:
    """Returns 1 plus the largest part of a pod that the node lacks, or None if no move could help there."""
    amounts = _amounts(info, needs)
    if not info.pods or any(amount > info.allocatable.get(resource, 0) for resource, amount in amounts):
        return None
    if needs.rejection(info._replace(ports=())):
        return None
    return 1 + max(max(0, amount - info.free(resource)) / amount for resource, amount in amounts)


def _less(lacking: Mapping[str, int], freed: Mapping[str, int]) -> dict[str, int]:
    return {r: amount - freed.get(r, 0) for r, amount in lacking.items() if amount > freed.get(r, 0)}


def _covers(lacking: Mapping[str, int], freed: Sequence[Freed], most: int) -> list[tuple[Candidate, ...]]:
    """Returns the cheapest few sets that free what is lacking. The very cheapest may have nowhere to go."""
    from_here = [Counter[str]()]
    for _, amounts in reversed(freed):
        from_here.append(from_here[-1].copy())
        from_here[-1].update(amounts)
    from_here.reverse()
    found: list[tuple[float, int, tuple[Candidate, ...]]] = []
    stack: list[tuple[int, Mapping[str, int], float, tuple[Candidate, ...]]] = [(0, lacking, 0.0, ())]
    for _ in range(_MOST_SETS_TRIED + len(freed)):
        if not stack:
            break
        index, left, cost, chosen = stack.pop()
        if len(found) == _SETS_KEPT and (cost, len(chosen)) >= found[-1][:2]:
            continue
        if not left:
            found = sorted([*found, (cost, len(chosen), chosen)], key=lambda each: each[:2])[:_SETS_KEPT]
        elif len(chosen) < most and not _less(left, from_here[index]):
            candidate, amounts = freed[index]
            stack.append((index + 1, left, cost, chosen))
            if (after := _less(left, amounts)) != left:
                stack.append((index + 1, after, cost + candidate.cost, (*chosen, candidate)))
    return [chosen for _, _, chosen in found]
