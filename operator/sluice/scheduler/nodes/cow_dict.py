"""A dictionary that is cheap to copy, which is what makes a snapshot of the node cache cheap."""

from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_SHARDS = 256


class CopyOnWriteDict(Generic[K, V]):
    """Copies share each shard until one of them writes to it. Values are never None, and have no order."""

    __slots__ = ("_owned", "_shards")

    def __init__(self) -> None:
        self._shards: dict[int, dict[K, V]] = {}
        self._owned: set[int] = set()  # the shards that no copy shares

    def copy(self) -> "CopyOnWriteDict[K, V]":
        other: CopyOnWriteDict[K, V] = CopyOnWriteDict()
        other._shards = self._shards.copy()
        self._owned.clear()
        return other

    def get(self, key: K) -> V | None:
        shard = self._shards.get(hash(key) % _SHARDS)
        return shard.get(key) if shard else None

    def put(self, key: K, value: V | None) -> bool:
        """Sets the key, or removes it if the value is None. Returns whether anything changed."""
        if self.get(key) == value:
            return False
        index = hash(key) % _SHARDS
        if index not in self._owned:
            self._shards[index] = dict(self._shards.get(index, {}))
            self._owned.add(index)
        if value is None:
            del self._shards[index][key]
        else:
            self._shards[index][key] = value
        return True

    def items(self) -> Iterator[tuple[K, V]]:
        return chain.from_iterable(shard.items() for shard in self._shards.values())

    def values(self) -> Iterator[V]:
        return chain.from_iterable(shard.values() for shard in self._shards.values())
