"""The order of a ClusterQueue's pending workloads."""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING

from sluice.scheduler.cache.local_queue import Counters, LocalQueueUsage
from sluice.scheduler.cache.user_limits import ApplicationQueue
from sluice.scheduler.queue.heap import LazyHeap, SortedItems
from sluice.scheduler.types import PodSetInfo, WorkloadInfo

if TYPE_CHECKING:
    from sluice.scheduler.cache.records import PendingWorkload
    from sluice.scheduler.flavorassigner.requests import WorkloadRequests

# Where usage decides the order: a LocalQueue, or an application.
Lane = LocalQueueUsage | ApplicationQueue | None


class EquivalenceClass:
    """Pending workloads that would all get the same verdict, so that one refusal parks them all."""

    __slots__ = (
        "accounts",
        "barred",
        "demand",
        "entries",
        "held_for",
        "hopeless",
        "key",
        "lane",
        "parked",
        "reason",
        "tried",
    )

    def __init__(self, key: Hashable, lane: Lane, barred: bool) -> None:
        self.key = key
        self.lane = lane
        self.barred = barred  # by the namespace selector; such a batch stays parked
        self.parked = barred
        self.tried = 0  # how often its line had been woken when it was last refused
        self.hopeless = False  # it could not fit on the present nodes even if they were empty
        self.held_for = ""  # the queue whose booking last refused it
        self.entries: LazyHeap[PendingWorkload] = LazyHeap()
        self.accounts: dict[LocalQueueUsage, int] = {}
        self.demand: WorkloadRequests | None = None
        self.reason: str | None = None  # the last reason code found for it


class MinRequests:
    """Of each resource, the least that any of some workloads needs in one flavor."""

    __slots__ = ("_amounts", "_count", "_least")

    def __init__(self) -> None:
        self._amounts: dict[str, list[int]] = {}  # sorted
        self._count = 0
        self._least: dict[str, int] | None = None

    def count(self, workload: WorkloadInfo, sign: int) -> None:
        self._count += sign
        self._least = None
        for pod_set in workload.pod_sets[:1]:
            fewest = pod_set.fewest
            for resource, amount in {**pod_set.requests, "pods": 1}.items():
                amounts = self._amounts.setdefault(resource, [])
                if sign > 0:
                    insort(amounts, amount * fewest)
                elif len(amounts) > 1:
                    del amounts[bisect_left(amounts, amount * fewest)]
                else:
                    del self._amounts[resource]

    def least(self) -> dict[str, int]:
        if self._least is None:
            self._least = {r: each[0] for r, each in self._amounts.items() if len(each) == self._count}
        return self._least


class PendingQueue:
    """Each batch is either parked or active, and is ranked by its first entry.

    Waking moves nothing: the parked are then owed a try, and are offered as heads in their turn. So a wake costs
    as much as the tries that are made, however many are parked.
    """

    __slots__ = (
        "_next",
        "_wakes",
        "active",
        "batches",
        "favoured",
        "floor",
        "laned",
        "parked",
        "tally",
    )

    def __init__(self, tally: Counters) -> None:
        self.tally = tally
        self.batches: dict[Hashable, EquivalenceClass] = {}
        self.active: dict[Lane, LazyHeap[EquivalenceClass]] = {}
        self.parked: SortedItems[EquivalenceClass] = SortedItems()
        self.favoured: dict[
            PendingWorkload, None
        ] = {}  # preemptors; they stay ahead, unless strictly overruled
        self.floor = MinRequests()  # of the batches that are not barred
        self.laned = 0  # how many batches have a lane
        self._wakes = 0
        self._next: int | None = None  # none of the parked before this position is owed a try; None for all

    def add(self, entry: PendingWorkload, lane: Lane, barred: bool) -> EquivalenceClass:
        workload = entry.workload
        key = (
            workload.priority,
            lane,
            barred,
            frozenset(entry.ousted_by) if entry.ousted_by else None,
            entry.timed and (workload.run_limit,),
            workload.terms and workload.terms.likeness,
            *map(_likeness, workload.pod_sets),
            entry.may_be_placed and _likeness_on_nodes(entry),
        )
        batch = self.batches.get(key)
        if batch is None:
            batch = self.batches[key] = EquivalenceClass(key, lane, barred)
            self._count_batch(batch, workload, 1)
        entry.batch = batch
        batch.entries.put(entry, entry.rank)
        batch.accounts[entry.account] = batch.accounts.get(entry.account, 0) + 1
        if batch.parked:
            self._count_parked(entry.account, 1)
        if batch.entries.first() is entry:
            self._list(batch)
        return batch

    def discard(self, entry: PendingWorkload) -> None:
        self.favoured.pop(entry, None)
        batch, entry.batch = entry.batch, None
        if batch is None:
            return
        was_first = batch.entries.first() is entry
        batch.entries.discard(entry)
        batch.accounts[entry.account] -= 1
        if not batch.accounts[entry.account]:
            del batch.accounts[entry.account]
        if batch.parked:
            self._count_parked(entry.account, -1)
        if not batch.entries:
            self._unlist(batch)
            del self.batches[batch.key]
            self._count_batch(batch, entry.workload, -1)
        elif was_first:
            self._list(batch)

    def move(self, entry: PendingWorkload) -> None:
        """Its rank has changed."""
        if entry.batch is not None:
            entry.batch.entries.put(entry, entry.rank)
            self._list(entry.batch)

    def leaders(self) -> Iterator[PendingWorkload]:
        """The first of each batch in order, parked or not. The early ones are cheap."""
        if self.laned:
            return iter(in_order(batch.entries.first() for batch in self.batches.values()))
        firsts = (batch.entries.first() for batch in self.parked.items)
        return heapq.merge(firsts, self._active_leaders(), key=_place) if self.active else firsts

    def _active_leaders(self) -> Iterator[PendingWorkload]:
        batches = self.active[None]
        yield batches.first().entries.first()
        yield from in_order(batch.entries.first() for batch in batches)[1:]

    def position(self, entry: PendingWorkload) -> int:
        place = _place(entry)
        return sum(_place(other) < place for other in entry.queue.entries)

    def head(self) -> PendingWorkload | None:
        """The next to try. Where there are lanes, those that are owed a try must have been made active."""
        first = self._first()
        for entry in self.favoured:
            if entry.batch is not None and self.is_due(entry.batch):
                return first if first and entry.queue.spec.strict_fifo and _overrules(first, entry) else entry
        return first

    def _first(self) -> PendingWorkload | None:
        owed = self.first_owed()
        head = owed.entries.first() if owed else None
        if not self.active:
            return head
        if (batches := self.active.get(None)) is not None:
            first = batches.first().entries.first()
            return first if head is None or first.rank < head.rank else head
        return min((batches.first().entries.first() for batches in self.active.values()), key=_place)

    def front(self, limit: int) -> list[PendingWorkload]:
        """The first few in order, parked or not."""
        batches = self.parked.items[:limit]
        for heap in self.active.values():
            batches += heap.smallest(limit)
        return in_order(entry for batch in batches for entry in batch.entries.smallest(limit))[:limit]

    def top_priority(self) -> int:
        """No entry has a higher one. The line must not be empty."""
        ranks = self.parked.ranks[:1] + [heap.rank(heap.first()) for heap in self.active.values()]
        return int(-min(ranks)[0])

    def wake(self) -> None:
        """The parked are owed another try, except the barred and the hopeless."""
        self._wakes += 1
        self._next = 0

    def rest(self) -> None:
        """Those that are still owed a try go without."""
        self._next = None

    def is_due(self, batch: EquivalenceClass) -> bool:
        """Whether it is active or owed a try."""
        if not batch.parked:
            return True
        return self._next is not None and batch.tried != self._wakes and not (batch.barred or batch.hopeless)

    def first_owed(self) -> EquivalenceClass | None:
        if self._next is None:
            return None
        batches = self.parked.items
        for position in range(self._next, len(batches)):
            if self.is_due(batches[position]):
                self._next = position
                return batches[position]
        self._next = None
        return None

    def set_parked(self, batch: EquivalenceClass, parked: bool) -> bool:
        """Returns whether the counters have changed."""
        batch.tried = self._wakes
        if batch.parked == parked or batch.barred:
            return False
        self._unlist(batch)
        batch.parked = parked
        self._list(batch)
        for account, count in batch.accounts.items():
            self._count_parked(account, count if parked else -count)
        return True

    def _count_batch(self, batch: EquivalenceClass, workload: WorkloadInfo, sign: int) -> None:
        if batch.lane is not None:
            self.laned += sign
        if not batch.barred:
            self.floor.count(workload, sign)

    def _count_parked(self, account: LocalQueueUsage, count: int) -> None:
        self.tally.parked += count
        account.tally.parked += count

    def _list(self, batch: EquivalenceClass) -> None:
        rank = batch.entries.first().rank
        if batch.parked:
            self._rewind(self.parked.put(batch, rank))
            return
        heap = self.active.get(batch.lane)
        if heap is None:
            heap = self.active[batch.lane] = LazyHeap()
        heap.put(batch, rank)

    def _unlist(self, batch: EquivalenceClass) -> None:
        if batch.parked:
            self._rewind(self.parked.discard(batch))
            return
        heap = self.active[batch.lane]
        heap.discard(batch)
        if not heap:
            del self.active[batch.lane]

    def _rewind(self, position: int) -> None:
        if self._next is not None and position < self._next:
            self._next = position


def _overrules(first: PendingWorkload, preemptor: PendingWorkload) -> bool:
    """Ageing or low usage does not, or it would take the room and be preempted for it again and again."""
    theirs, ours = ((-entry.workload.priority, *entry.rank[1:]) for entry in (first, preemptor))
    return theirs < ours


def _likeness(pod_set: PodSetInfo) -> Hashable:
    """All of a pod set that the quota's verdict depends on. It is flat, since each batch keeps one."""
    shape, requests = pod_set.shape, pod_set.requests
    resources = sorted(requests)
    return (
        pod_set.name,
        pod_set.count,
        pod_set.min_count,
        shape.node_selector,
        shape.node_affinity,
        shape.tolerations,
        pod_set.closeness,
        tuple(pod_set.shared.items()),
        *resources,
        *map(requests.__getitem__, resources),
    )


def _likeness_on_nodes(entry: PendingWorkload) -> Hashable:
    """What placement depends on besides. Most pod labels, such as a Job's name, are nothing to it."""
    workload = entry.workload
    keys = workload.label_keys() | entry.visible
    shapes = tuple(shape.seen_through(keys) for shape in workload.shapes())
    sizes = tuple(len(pod_set.members) for pod_set in workload.pod_sets)
    rights = workload.preempts_pods and workload.priority_of_pods, workload.preempts_pods, workload.bookings
    return shapes, sizes, entry.visible, workload.node_fit, frozenset(workload.min_resources.items()), rights


def in_order(entries: Iterable[PendingWorkload]) -> list[PendingWorkload]:
    return sorted(entries, key=_place)


def _place(entry: PendingWorkload) -> tuple[int, float, tuple[int, float, int, str]]:
    if entry.batch and isinstance(lane := entry.batch.lane, ApplicationQueue):
        return -entry.workload.priority, lane.share, entry.rank
    return 0, entry.account.share if entry.queue.usage_based else 0.0, entry.rank
