"""Chooses whole nodes: those that are free soonest and, among equals, those that are closest in the topology."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache


class Occupancy(NamedTuple):
    free_at: float  # infinite if work without a run limit is there
    pods: int


def closest_nodes(
    cache: NodeCache,
    candidates: Mapping[str, Occupancy],
    count: int,
    needed_at: float,
    near: Sequence[str],
    levels: Sequence[str],
) -> list[str]:
    """Returns `count` of the candidates, to go with the nodes in `near`. All that are free in time are equal."""
    if not 0 < count < len(candidates):
        return sorted(candidates)[:count]
    ready_at = {node: max(needed_at, occupancy.free_at) for node, occupancy in candidates.items()}
    latest = sorted(ready_at.values())[count - 1]
    sure = sorted(node for node, at in ready_at.items() if at < latest)
    equal = [node for node, at in ready_at.items() if at == latest]
    fixed, count = [*near, *sure], count - len(sure)
    paths = {n: tuple(cache.node_info(n).labels.get(level, "") for level in levels) for n in (*fixed, *equal)}

    def domains_of(node: str) -> list[tuple[str, ...]]:
        return [paths[node][:depth] for depth in range(len(levels) + 1)]

    sizes = Counter(domain for node in equal for domain in domains_of(node))
    in_use = Counter(domain for node in fixed for domain in domains_of(node))
    enough = [domain for domain, size in sizes.items() if size >= count and in_use[domain] == len(fixed)]
    depth = max(map(len, enough))
    choices: dict[tuple[str, ...], list[str]] = {domain: [] for domain in enough if len(domain) == depth}
    # Within the narrowest domain that has enough, fill the parts that are in use, and then the largest.
    for node in sorted(
        equal, key=lambda n: ([(not in_use[d], -sizes[d], d) for d in domains_of(n)], candidates[n], n)
    ):
        if len(chosen := choices.get(paths[node][:depth], [])) < count:
            chosen.append(node)
    return sure + min(choices.values(), key=lambda nodes: (max(candidates[n] for n in nodes), nodes))
