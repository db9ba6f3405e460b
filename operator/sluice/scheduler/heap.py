"""Ordered collections whose items can be removed or moved."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T")
SortKey = tuple[Any, ...]

_serials = count()  # keeps items themselves from being compared


class LazyHeap(Generic[T]):
    """Removal leaves a dead element in the heap. Those are dropped when they surface or pile up."""

    __slots__ = ("_heap", "_live")

    def __init__(self) -> None:
        self._heap: list[tuple[SortKey, int, T]] = []
        self._live: dict[T, tuple[SortKey, int, T]] = {}

    def __len__(self) -> int:
        return len(self._live)

    def __iter__(self) -> Iterator[T]:
        return iter(self._live)

    def __contains__(self, item: T) -> bool:
        return item in self._live

    def sort_key(self, item: T) -> SortKey:
        return self._live[item][0]

    def put(self, item: T, sort_key: SortKey) -> None:
        self._live[item] = element = (sort_key, next(_serials), item)
        heapq.heappush(self._heap, element)
        if len(self._heap) > 2 * len(self._live) + 8:
            self._compact()

    def discard(self, item: T) -> None:
        if self._live.pop(item, None) and len(self._heap) > 2 * len(self._live) + 8:
            self._compact()

    def first(self) -> T:
        heap, live = self._heap, self._live
        while live.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][2]

    def smallest(self, limit: int) -> list[T]:
        heap, live = self._heap, self._live
        if len(live) <= limit:
            return list(live)
        found: list[tuple[SortKey, int, T]] = []
        while len(found) < limit:
            element = heapq.heappop(heap)
            if live.get(element[2]) is element:
                found.append(element)
        for element in found:
            heapq.heappush(heap, element)
        return [element[2] for element in found]

    def _compact(self) -> None:
        self._heap = list(self._live.values())
        heapq.heapify(self._heap)


class Timers(LazyHeap[T]):
    """Keeps a due time for each item."""

    __slots__ = ()

    def set(self, item: T, due: float) -> None:
        self.put(item, (due,))

    @property
    def earliest(self) -> float | None:
        return self.sort_key(self.first())[0] if self._live else None

    def take(self, now: float) -> T | None:
        """Removes and returns the earliest item, if it is due."""
        if not self._live or self.sort_key(item := self.first())[0] > now:
            return None
        self.discard(item)
        return item


class SortedItems(Generic[T]):
    """A sorted list, for items that are read in order again and again. A change moves memory, which is quick."""

    __slots__ = ("_sort_key_of", "items", "sort_keys")

    def __init__(self) -> None:
        self.items: list[T] = []
        self.sort_keys: list[SortKey] = []
        self._sort_key_of: dict[T, SortKey] = {}

    def put(self, item: T, sort_key: SortKey) -> int:
        """Returns the first position that has changed."""
        vacated = self.discard(item)
        position = bisect_left(self.sort_keys, sort_key)
        self.items.insert(position, item)
        self.sort_keys.insert(position, sort_key)
        self._sort_key_of[item] = sort_key
        return min(vacated, position)

    def discard(self, item: T) -> int:
        """Returns the first position that has changed."""
        position = self.position(item)
        if position < len(self.items):
            del self.items[position], self.sort_keys[position], self._sort_key_of[item]
        return position

    def position(self, item: T) -> int:
        """Returns the length of the list for an item that is not in it."""
        sort_key = self._sort_key_of.get(item)
        if sort_key is None:
            return len(self.items)
        return self.items.index(item, bisect_left(self.sort_keys, sort_key))
