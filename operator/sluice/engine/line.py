"""The order of a ClusterQueue's pending workloads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING

from sluice.engine.accounts import Account, Tally
from sluice.engine.heap import LazyHeap
from sluice.engine.limits import FairLane
from sluice.engine.model import PodSet

if TYPE_CHECKING:
    from sluice.engine.flavors import Demand
    from sluice.engine.state import Entry

# Where usage decides the order: a LocalQueue, or an application.
Lane = Account | FairLane | None


class Batch:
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
    )

    def __init__(self, key: Hashable, lane: Lane, barred: bool) -> None:
        self.key = key
        self.lane = lane
        self.barred = barred  # by the namespace selector; such a batch stays parked
        self.parked = barred
        self.hopeless = False  # it could not fit on the present nodes even if they were empty
        self.held_for = ""  # the queue whose booking last refused it
        self.entries: LazyHeap[Entry] = LazyHeap()
        self.accounts: dict[Account, int] = {}
        self.demand: Demand | None = None
        self.reason: str | None = None  # the last reason code found for it


class Line:
    """Each batch is either parked or active, and is ranked by its first entry."""

    __slots__ = ("active", "batches", "favoured", "parked", "tally")

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.batches: dict[Hashable, Batch] = {}
        self.active: dict[Lane, LazyHeap[Batch]] = {}
        self.parked: LazyHeap[Batch] = LazyHeap()
        self.favoured: dict[Entry, None] = {}  # preemptors, which stay ahead until they start

    def add(self, entry: Entry, lane: Lane, barred: bool) -> Batch:
        workload = entry.workload
        key = (
            workload.priority,
            lane,
            barred,
            frozenset(entry.ousted_by),
            entry.timed and (workload.run_limit,),
            workload.terms and workload.terms.likeness,
            *map(_likeness, workload.pod_sets),
            entry.may_be_placed and _likeness_on_nodes(entry),
        )
        batch = self.batches.get(key)
        if batch is None:
            batch = self.batches[key] = Batch(key, lane, barred)
        entry.batch = batch
        batch.entries.put(entry, entry.rank)
        batch.accounts[entry.account] = batch.accounts.get(entry.account, 0) + 1
        if batch.parked:
            self._count_parked(entry.account, 1)
        if batch.entries.first() is entry:
            self._list(batch)
        return batch

    def discard(self, entry: Entry) -> None:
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
        elif was_first:
            self._list(batch)

    def move(self, entry: Entry) -> None:
        """Its rank has changed."""
        if entry.batch is not None:
            entry.batch.entries.put(entry, entry.rank)
            self._list(entry.batch)

    def leaders(self) -> Iterator[Entry]:
        """The first of each batch in order, parked or not. The very first is cheap."""
        heaps = [heap for heap in (self.parked, *self.active.values()) if heap]
        first = None
        if heaps and heaps[0].first().lane is None:
            first = min((heap.first().entries.first() for heap in heaps), key=_place)
            yield first
        firsts = sorted((batch.entries.first() for batch in self.batches.values()), key=_place)
        yield from (entry for entry in firsts if entry is not first)

    def position(self, entry: Entry) -> int:
        place = _place(entry)
        return sum(_place(other) < place for other in entry.queue.entries)

    def head(self) -> Entry | None:
        for entry in self.favoured:
            if entry.batch is not None and not entry.batch.parked:
                return entry
        if not self.active:
            return None
        if (batches := self.active.get(None)) is not None:
            return batches.first().entries.first()
        return min((batches.first().entries.first() for batches in self.active.values()), key=_place)

    def front(self, limit: int) -> list[Entry]:
        """The first few in order, parked or not."""
        heaps = (self.parked, *self.active.values())
        entries = [
            e for heap in heaps for batch in heap.smallest(limit) for e in batch.entries.smallest(limit)
        ]
        return sorted(entries, key=_place)[:limit]

    def set_parked(self, batch: Batch, parked: bool) -> None:
        if batch.parked == parked or batch.barred:
            return
        self._unlist(batch)
        batch.parked = parked
        self._list(batch)
        for account, count in batch.accounts.items():
            self._count_parked(account, count if parked else -count)

    def _count_parked(self, account: Account, count: int) -> None:
        self.tally.parked += count
        account.tally.parked += count

    def _list(self, batch: Batch) -> None:
        heap = self.parked if batch.parked else self.active.get(batch.lane)
        if heap is None:
            heap = self.active[batch.lane] = LazyHeap()
        heap.put(batch, batch.entries.first().rank)

    def _unlist(self, batch: Batch) -> None:
        if batch.parked:
            self.parked.discard(batch)
            return
        heap = self.active[batch.lane]
        heap.discard(batch)
        if not heap:
            del self.active[batch.lane]


def _likeness(pod_set: PodSet) -> Hashable:
    """All of a pod set that the quota's verdict depends on."""
    shape = pod_set.shape
    constraints = shape.node_selector, shape.node_affinity, shape.tolerations
    amounts = frozenset(pod_set.requests.items()), tuple(pod_set.shared.items())
    return pod_set.name, pod_set.count, pod_set.min_count, amounts, constraints, pod_set.closeness


def _likeness_on_nodes(entry: Entry) -> Hashable:
    """What placement depends on besides. Most pod labels, such as a Job's name, are nothing to it."""
    workload = entry.workload
    keys = workload.label_keys() | entry.visible
    shapes = tuple(shape.seen_through(keys) for shape in workload.shapes())
    sizes = tuple(len(pod_set.members) for pod_set in workload.pod_sets)
    rights = workload.preempts_pods and workload.priority_of_pods, workload.preempts_pods, workload.bookings
    return shapes, sizes, entry.visible, workload.node_fit, frozenset(workload.min_resources.items()), rights


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=_place)


def _place(entry: Entry) -> tuple[int, float, tuple[int, float, int, str]]:
    if entry.batch and isinstance(lane := entry.batch.lane, FairLane):
        return -entry.workload.priority, lane.share, entry.rank
    return 0, entry.account.share if entry.queue.usage_based else 0.0, entry.rank
