"""Remembers an answer for each node, and works it out again only for the nodes that changed."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne
from typing import Any, TypeVar

from sluice.scheduler.nodes.node_info import NodeInfo

T = TypeVar("T")

# Bounds the memory of all tables together, at some 100 bytes a cell.
_MAX_CELLS = 400_000
_MIN_TABLES = 16
_MAX_TABLES = 1024
_CHUNK = 64


@dataclass(slots=True)
class _Table:
    stamps: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)


class NodeMemo:
    """Each state of each node has a stamp of its own. So a model and all its what-ifs can share these."""

    def __init__(self) -> None:
        self._tables: dict[Hashable, _Table] = {}  # least recently used first

    def read(
        self,
        key: Hashable,
        compute: Callable[[NodeInfo], T | None],
        states: Sequence[NodeInfo],
        stamps: list[int],
    ) -> Mapping[str, T]:
        table = self._tables.pop(key, None) or _Table()
        limit = min(_MAX_TABLES, max(_MIN_TABLES, _MAX_CELLS // (len(states) + 1)))
        while len(self._tables) >= limit:
            del self._tables[next(iter(self._tables))]
        if table.stamps != stamps:
            _refresh(table, compute, states, stamps)
        self._tables[key] = table
        return table.values


def _differences(old: list[int], new: list[int]) -> list[int]:
    """Lists compare far faster than their items do, so go through only the chunks that differ."""
    slots: list[int] = []
    for start in range(0, len(old), _CHUNK):
        before, after = old[start : start + _CHUNK], new[start : start + _CHUNK]
        if before != after:
            slots += compress(count(start), map(ne, before, after))
    return slots


def _refresh(
    table: _Table, compute: Callable[[NodeInfo], Any], states: Sequence[NodeInfo], stamps: list[int]
) -> None:
    names, values = table.names, table.values
    changed = _differences(table.stamps, stamps)
    # A name may have moved to another slot, so forget all before computing any.
    for slot in (*changed, *range(len(stamps), len(names))):
        values.pop(names[slot], None)
    changed += range(len(names), len(stamps))
    del names[len(stamps) :]
    names += [""] * (len(stamps) - len(names))
    for slot in changed:
        state = states[slot]
        names[slot] = state.name
        if state.node is not None and (value := compute(state)):
            values[state.name] = value
    table.stamps = stamps.copy()
