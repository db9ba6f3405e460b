"""Memoizes a function of a node, and computes it again only for the nodes that changed.

The cache keeps each NodeInfo in a numbered slot, beside a generation that no other NodeInfo ever gets. A table
remembers the generations that its values came from, so comparing two lists of integers finds what is stale.
That holds whichever snapshot asks, so a cache and all its snapshots share one memo.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from sluice.scheduler.nodes.node_info import NodeInfo

# Bounds the memory of all tables together, at some 100 bytes a cell.
_MAX_CELLS = 400_000
_MIN_TABLES = 16
_MAX_TABLES = 1024
_CHUNK = 64

_Compute = Callable[[NodeInfo], Any]


class _Table:
    def __init__(self) -> None:
        self.generations: list[int] = []  # by slot
        self.names: list[str] = []  # by slot
        self.values: dict[str, Any] = {}  # by node name

    def refresh(self, compute: _Compute, infos: Sequence[NodeInfo], generations: list[int]) -> None:
        names, values = self.names, self.values
        stale = _differences(self.generations, generations)
        # A node may have moved to another slot, so drop every stale value before computing any.
        for slot in (*stale, *range(len(infos), len(names))):
            values.pop(names[slot], None)
        stale += range(len(names), len(infos))
        del names[len(infos) :]
        names += [""] * (len(infos) - len(names))
        for slot in stale:
            info = infos[slot]
            names[slot] = info.name
            if info.node is not None and (value := compute(info)):
                values[info.name] = value
        self.generations = generations.copy()


class NodeMemo:
    def __init__(self) -> None:
        self._tables: dict[Hashable, _Table] = {}  # least recently used first

    def read(
        self, key: Hashable, compute: _Compute, infos: Sequence[NodeInfo], generations: list[int]
    ) -> Mapping[str, Any]:
        table = self._tables.pop(key, None) or _Table()
        limit = min(_MAX_TABLES, max(_MIN_TABLES, _MAX_CELLS // (len(infos) + 1)))
        while len(self._tables) >= limit:
            del self._tables[next(iter(self._tables))]
        if table.generations != generations:
            table.refresh(compute, infos, generations)
        self._tables[key] = table
        return table.values


def _differences(old: list[int], new: list[int]) -> list[int]:
    """Returns the slots that differ. Whole lists compare far faster than their items, hence the chunks."""
    slots: list[int] = []
    for start in range(0, len(old), _CHUNK):
        before, after = old[start : start + _CHUNK], new[start : start + _CHUNK]
        if before != after:
            slots += compress(count(start), map(ne, before, after))
    return slots
