"""A priority queue whose items can be removed or moved."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Rank = tuple[Any, ...]

_serials = count()  # keeps items themselves from being compared


class LazyHeap(Generic[T]):
    """Removal only voids an item's ticket; void tickets are dropped when they surface or pile up."""

    __slots__ = ("_heap", "_tickets")

    def __init__(self) -> None:
        self._heap: list[tuple[Rank, int, T]] = []
        self._tickets: dict[T, tuple[Rank, int, T]] = {}

    def __len__(self) -> int:
        return len(self._tickets)

    def __iter__(self) -> Iterator[T]:
        return iter(self._tickets)

    def put(self, item: T, rank: Rank) -> None:
        self._tickets[item] = ticket = (rank, next(_serials), item)
        heapq.heappush(self._heap, ticket)
        self._compact()

    def discard(self, item: T) -> None:
        self._tickets.pop(item, None)
        self._compact()

    def first(self) -> T:
        heap, tickets = self._heap, self._tickets
        while tickets.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][2]

    def smallest(self, limit: int) -> list[T]:
        heap, tickets = self._heap, self._tickets
        if len(tickets) <= limit:
            return list(tickets)
        found: list[tuple[Rank, int, T]] = []
        while len(found) < limit:
            ticket = heapq.heappop(heap)
            if tickets.get(ticket[2]) is ticket:
                found.append(ticket)
        for ticket in found:
            heapq.heappush(heap, ticket)
        return [ticket[2] for ticket in found]

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._tickets) + 8:
            self._heap = list(self._tickets.values())
            heapq.heapify(self._heap)
