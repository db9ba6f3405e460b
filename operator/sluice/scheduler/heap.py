"""Ordered collections whose items can be removed or moved."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator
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

    def __contains__(self, item: T) -> bool:
        return item in self._tickets

    def rank(self, item: T) -> Rank:
        return self._tickets[item][0]

    def put(self, item: T, rank: Rank) -> None:
        self._tickets[item] = ticket = (rank, next(_serials), item)
        heapq.heappush(self._heap, ticket)
        if len(self._heap) > 2 * len(self._tickets) + 8:
            self._compact()

    def discard(self, item: T) -> None:
        if self._tickets.pop(item, None) and len(self._heap) > 2 * len(self._tickets) + 8:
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

    def fill_from(self, other: "LazyHeap[T]", copy: Callable[[T], T], skip: T) -> None:
        """Makes this heap hold copies of the other's items in the same order, except copies that are `skip`."""
        tickets = ((rank, serial, copy(item)) for rank, serial, item in other._tickets.values())
        self._tickets = {ticket[2]: ticket for ticket in tickets if ticket[2] is not skip}
        self._compact()

    def _compact(self) -> None:
        self._heap = list(self._tickets.values())
        heapq.heapify(self._heap)


class Timers(LazyHeap[T]):
    """A time for each item."""

    __slots__ = ()

    def set(self, item: T, due: float) -> None:
        self.put(item, (due,))

    @property
    def earliest(self) -> float | None:
        return self.rank(self.first())[0] if self._tickets else None

    def take(self, now: float) -> T | None:
        """Removes the earliest, if it is due."""
        if not self._tickets or self.rank(item := self.first())[0] > now:
            return None
        self.discard(item)
        return item


class SortedItems(Generic[T]):
    """A sorted list, for what is read in order again and again. A change moves memory, which is quick."""

    __slots__ = ("_rank_of", "items", "ranks")

    def __init__(self) -> None:
        self.items: list[T] = []
        self.ranks: list[Rank] = []
        self._rank_of: dict[T, Rank] = {}

    def put(self, item: T, rank: Rank) -> int:
        """Returns the first position that has changed."""
        vacated = self.discard(item)
        position = bisect_left(self.ranks, rank)
        self.items.insert(position, item)
        self.ranks.insert(position, rank)
        self._rank_of[item] = rank
        return min(vacated, position)

    def discard(self, item: T) -> int:
        """Returns the first position that has changed."""
        rank = self._rank_of.pop(item, None)
        if rank is None:
            return len(self.items)
        position = self.items.index(item, bisect_left(self.ranks, rank))
        del self.items[position], self.ranks[position]
        return position
