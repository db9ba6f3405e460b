"""The order of a ClusterQueue's pending workloads."""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING

from sluice.scheduler.cache.local_queue import Counters, LocalQueueUsage
from sluice.scheduler.cache.user_limits import ApplicationQueue
from sluice.scheduler.heap import LazyHeap, SortedItems
from sluice.scheduler.types import PodSetInfo, WorkloadInfo

if TYPE_CHECKING:
    from sluice.scheduler.cache.records import PendingWorkload
    from sluice.scheduler.flavorassigner.requests import WorkloadRequests

# Where usage decides the order: a LocalQueue, or an application.
ShareGroup = LocalQueueUsage | ApplicationQueue | None


class EquivalenceClass:
    """Pending workloads that would all get the same verdict, so that one refusal parks them all."""

    __slots__ = (
        "entries",
        "excluded",
        "held_for",
        "inadmissible",
        "key",
        "local_queues",
        "reason",
        "requests",
        "share_group",
        "tried",
        "unresolvable",
    )

    def __init__(self, key: Hashable, share_group: ShareGroup, excluded: bool) -> None:
        self.key = key
        self.share_group = share_group
        self.excluded = excluded  # by the namespace selector; such a batch stays parked
        self.inadmissible = excluded
        self.tried = 0  # how often its line had been woken when it was last refused
        self.unresolvable = False  # it could not fit on the present nodes even if they were empty
        self.held_for = ""  # the queue whose booking last refused it
        self.entries: LazyHeap[PendingWorkload] = LazyHeap()
        self.local_queues: dict[LocalQueueUsage, int] = {}
        self.requests: WorkloadRequests | None = None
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
        "classes",
        "counters",
        "grouped",
        "inadmissible",
        "min_requests",
        "sticky",
    )

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.active: dict[ShareGroup, LazyHeap[EquivalenceClass]] = {}
        self.inadmissible: SortedItems[EquivalenceClass] = SortedItems()
        self.sticky: dict[
            PendingWorkload, None
        ] = {}  # preemptors; they stay ahead, unless strictly overruled
        self.min_requests = MinRequests()  # of the batches that are not barred
        self.grouped = 0  # how many batches have a lane
        self._wakes = 0
        self._next: int | None = None  # none of the parked before this position is owed a try; None for all

    def add(self, entry: PendingWorkload, share_group: ShareGroup, excluded: bool) -> EquivalenceClass:
        workload = entry.workload
        key = (
            workload.priority,
            share_group,
            excluded,
            frozenset(entry.preempted_by) if entry.preempted_by else None,
            entry.split_by_limit and (workload.run_limit,),
            workload.terms and workload.terms.equivalence_key,
            *map(_pod_set_key, workload.pod_sets),
            entry.may_be_placed and _placement_key(entry),
        )
        eq_class = self.classes.get(key)
        if eq_class is None:
            eq_class = self.classes[key] = EquivalenceClass(key, share_group, excluded)
            self._count_class(eq_class, workload, 1)
        entry.eq_class = eq_class
        eq_class.entries.put(entry, entry.rank)
        eq_class.local_queues[entry.local_queue] = eq_class.local_queues.get(entry.local_queue, 0) + 1
        if eq_class.inadmissible:
            self._count_inadmissible(entry.local_queue, 1)
        if eq_class.entries.first() is entry:
            self._list(eq_class)
        return eq_class

    def discard(self, entry: PendingWorkload) -> None:
        self.sticky.pop(entry, None)
        eq_class, entry.eq_class = entry.eq_class, None
        if eq_class is None:
            return
        was_first = eq_class.entries.first() is entry
        eq_class.entries.discard(entry)
        eq_class.local_queues[entry.local_queue] -= 1
        if not eq_class.local_queues[entry.local_queue]:
            del eq_class.local_queues[entry.local_queue]
        if eq_class.inadmissible:
            self._count_inadmissible(entry.local_queue, -1)
        if not eq_class.entries:
            self._unlist(eq_class)
            del self.classes[eq_class.key]
            self._count_class(eq_class, entry.workload, -1)
        elif was_first:
            self._list(eq_class)

    def move(self, entry: PendingWorkload) -> None:
        """Its rank has changed."""
        if entry.eq_class is not None:
            entry.eq_class.entries.put(entry, entry.rank)
            self._list(entry.eq_class)

    def leaders(self) -> Iterator[PendingWorkload]:
        """The first of each batch in order, parked or not. The early ones are cheap."""
        if self.grouped:
            return iter(in_order(eq_class.entries.first() for eq_class in self.classes.values()))
        firsts = (eq_class.entries.first() for eq_class in self.inadmissible.items)
        return heapq.merge(firsts, self._active_leaders(), key=_place) if self.active else firsts

    def _active_leaders(self) -> Iterator[PendingWorkload]:
        classes = self.active[None]
        yield classes.first().entries.first()
        yield from in_order(eq_class.entries.first() for eq_class in classes)[1:]

    def position(self, entry: PendingWorkload) -> int:
        place = _place(entry)
        return sum(_place(other) < place for other in entry.queue.pending)

    def head(self) -> PendingWorkload | None:
        """The next to try. Where there are lanes, those that are owed a try must have been made active."""
        first = self._first()
        for entry in self.sticky:
            if entry.eq_class is not None and self.is_due(entry.eq_class):
                return first if first and entry.queue.spec.strict_fifo and _overrules(first, entry) else entry
        return first

    def _first(self) -> PendingWorkload | None:
        due = self.first_due()
        head = due.entries.first() if due else None
        if not self.active:
            return head
        if (classes := self.active.get(None)) is not None:
            first = classes.first().entries.first()
            return first if head is None or first.rank < head.rank else head
        return min((classes.first().entries.first() for classes in self.active.values()), key=_place)

    def front(self, limit: int) -> list[PendingWorkload]:
        """The first few in order, parked or not."""
        classes = self.inadmissible.items[:limit]
        for heap in self.active.values():
            classes += heap.smallest(limit)
        return in_order(entry for eq_class in classes for entry in eq_class.entries.smallest(limit))[:limit]

    def top_priority(self) -> int:
        """No entry has a higher one. The line must not be empty."""
        ranks = self.inadmissible.ranks[:1] + [heap.rank(heap.first()) for heap in self.active.values()]
        return int(-min(ranks)[0])

    def wake(self) -> None:
        """The parked are owed another try, except the barred and the hopeless."""
        self._wakes += 1
        self._next = 0

    def rest(self) -> None:
        """Those that are still owed a try go without."""
        self._next = None

    def is_due(self, eq_class: EquivalenceClass) -> bool:
        """Whether it is active or owed a try."""
        if not eq_class.inadmissible:
            return True
        return (
            self._next is not None
            and eq_class.tried != self._wakes
            and not (eq_class.excluded or eq_class.unresolvable)
        )

    def first_due(self) -> EquivalenceClass | None:
        if self._next is None:
            return None
        classes = self.inadmissible.items
        for position in range(self._next, len(classes)):
            if self.is_due(classes[position]):
                self._next = position
                return classes[position]
        self._next = None
        return None

    def set_inadmissible(self, eq_class: EquivalenceClass, inadmissible: bool) -> bool:
        """Returns whether the counters have changed."""
        eq_class.tried = self._wakes
        if eq_class.inadmissible == inadmissible or eq_class.excluded:
            return False
        self._unlist(eq_class)
        eq_class.inadmissible = inadmissible
        self._list(eq_class)
        for local_queue, count in eq_class.local_queues.items():
            self._count_inadmissible(local_queue, count if inadmissible else -count)
        return True

    def _count_class(self, eq_class: EquivalenceClass, workload: WorkloadInfo, sign: int) -> None:
        if eq_class.share_group is not None:
            self.grouped += sign
        if not eq_class.excluded:
            self.min_requests.count(workload, sign)

    def _count_inadmissible(self, local_queue: LocalQueueUsage, count: int) -> None:
        self.counters.inadmissible += count
        local_queue.counters.inadmissible += count

    def _list(self, eq_class: EquivalenceClass) -> None:
        rank = eq_class.entries.first().rank
        if eq_class.inadmissible:
            self._rewind(self.inadmissible.put(eq_class, rank))
            return
        heap = self.active.get(eq_class.share_group)
        if heap is None:
            heap = self.active[eq_class.share_group] = LazyHeap()
        heap.put(eq_class, rank)

    def _unlist(self, eq_class: EquivalenceClass) -> None:
        if eq_class.inadmissible:
            self._rewind(self.inadmissible.discard(eq_class))
            return
        heap = self.active[eq_class.share_group]
        heap.discard(eq_class)
        if not heap:
            del self.active[eq_class.share_group]

    def _rewind(self, position: int) -> None:
        if self._next is not None and position < self._next:
            self._next = position


def _overrules(first: PendingWorkload, preemptor: PendingWorkload) -> bool:
    """Ageing or low usage does not, or it would take the room and be preempted for it again and again."""
    theirs, ours = ((-entry.workload.priority, *entry.rank[1:]) for entry in (first, preemptor))
    return theirs < ours


def _pod_set_key(pod_set: PodSetInfo) -> Hashable:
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


def _placement_key(entry: PendingWorkload) -> Hashable:
    """What placement depends on besides. Most pod labels, such as a Job's name, are nothing to it."""
    workload = entry.workload
    keys = workload.label_keys() | entry.label_keys_used
    shapes = tuple(shape.seen_through(keys) for shape in workload.shapes())
    sizes = tuple(len(pod_set.members) for pod_set in workload.pod_sets)
    rights = workload.preempts_pods and workload.priority_of_pods, workload.preempts_pods, workload.bookings
    return (
        shapes,
        sizes,
        entry.label_keys_used,
        workload.node_fit,
        frozenset(workload.min_resources.items()),
        rights,
    )


def in_order(entries: Iterable[PendingWorkload]) -> list[PendingWorkload]:
    return sorted(entries, key=_place)


def _place(entry: PendingWorkload) -> tuple[int, float, tuple[int, float, int, str]]:
    if entry.eq_class and isinstance(share_group := entry.eq_class.share_group, ApplicationQueue):
        return -entry.workload.priority, share_group.share, entry.rank
    return 0, entry.local_queue.share if entry.queue.usage_based else 0.0, entry.rank
