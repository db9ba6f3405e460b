"""The scheduler's inputs at one moment, from which `Scheduler.restore` builds another scheduler.

The inputs are immutable, so taking a snapshot only copies references, and all the real work can be done later, in
steps. A restored scheduler knows what a restarted operator would: it lacks backoffs, and the claims of preemptors
whose victims are still leaving. A new kind of input must be added both here and to `Scheduler.restore`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple, Self

from sluice.scheduler import types
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.hierarchy import Hierarchy
from sluice.scheduler.cache.records import ClusterQueueNode
from sluice.scheduler.heap import SortKey
from sluice.scheduler.nodes.booked_capacity import BookedCapacity
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.selectors import Labels
from sluice.scheduler.types import Key, Reservation, WorkloadInfo


class QueueOrder:
    """The pending workloads of one ClusterQueue. They are sorted when they are first read."""

    def __init__(self, entries: list[tuple[SortKey, int, WorkloadInfo]]) -> None:
        """Each entry has a number that is the same for all of one equivalence class."""
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    @cached_property
    def _sorted(self) -> list[tuple[SortKey, int, WorkloadInfo]]:
        return sorted(self._entries, key=itemgetter(0))

    @cached_property
    def workloads(self) -> Sequence[WorkloadInfo]:
        return list(map(itemgetter(2), self._sorted))

    @cached_property
    def sort_keys(self) -> Sequence[SortKey]:
        return list(map(itemgetter(0), self._sorted))

    @cached_property
    def class_numbers(self) -> Sequence[int]:
        return list(map(itemgetter(1), self._sorted))

    @cached_property
    def positions(self) -> Mapping[Key, int]:
        return {workload.key: position for position, workload in enumerate(self.workloads)}

    @cached_property
    def classes(self) -> Mapping[int, Sequence[WorkloadInfo]]:
        """The members of each equivalence class, in order."""
        found: dict[int, list[WorkloadInfo]] = {}
        for _, number, workload in self._sorted:
            found.setdefault(number, []).append(workload)
        return found


class QueueSnapshot(NamedTuple):
    spec: types.ClusterQueueInfo | None  # None if workloads name a queue that does not exist
    admitted: Sequence[tuple[WorkloadInfo, Reservation]]
    pending: QueueOrder
    root: frozenset[str]  # the queues of its root cohort, itself included
    needs_nodes: bool  # some of its work is admitted only if the nodes can hold it
    retained: Mapping[types.FlavorResource, int]


class LocalQueueSnapshot(NamedTuple):
    spec: types.LocalQueueInfo
    consumed: Mapping[str, float]
    sampled_at: float | None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Change none of its parts. Use it on the scheduler's own thread."""

    settings: types.SchedulerSettings
    flavors: Mapping[str, types.FlavorInfo]
    cohorts: Sequence[types.CohortInfo]
    queues: Mapping[str, QueueSnapshot]
    local_queues: Sequence[LocalQueueSnapshot]
    namespaces: Mapping[str, Labels]
    nodes: NodeCache
    bookings: BookedCapacity

    @classmethod
    def take(
        cls, cache: Cache, hierarchy: Hierarchy, assumed_pods: AssumedPods, bookings: BookedCapacity
    ) -> Self:
        """The hierarchy must have been rebuilt."""
        nodes = assumed_pods.node_cache.with_own_memo()
        for key in assumed_pods.nominated():
            nodes.remove_pod(key)
        roots = {
            root: frozenset(queue.name for queue in root.queues)
            for root in {queue.root for queue in hierarchy.queues.values() if queue.root}
        }
        by_limit = any(queue.spec.timing.backfill for queue in hierarchy.queues.values())
        queues = {
            name: QueueSnapshot(
                hierarchy.effective_spec(queue),
                [(each.workload, each.reservation) for each in queue.admitted if not each.gone],
                _order(queue, by_limit),
                roots[queue.root] if queue.root else frozenset([name]),
                queue.checks_nodes
                or any(each.entries.first().may_be_placed for each in queue.order.classes.values()),
                queue.retained,
            )
            for name, queue in hierarchy.queues.items()
        }
        return cls(
            cache.settings,
            dict(hierarchy.flavors),
            [cohort.spec for cohort in hierarchy.cohorts.values() if cohort.spec],
            queues,
            [
                LocalQueueSnapshot(each.spec, each.consumed_with_penalties(), each.sampled_at)
                for each in cache.local_queues.values()
                if each.spec
            ],
            dict(cache.namespaces),
            nodes,
            bookings.copy(nodes),
        )

    def queue(self, name: str) -> QueueSnapshot:
        return self.queues.get(name) or QueueSnapshot(None, (), QueueOrder([]), frozenset([name]), False, {})

    def related(self, workloads: Iterable[WorkloadInfo]) -> frozenset[str]:
        """Returns the ClusterQueues whose work can affect these: their root cohorts', unless more ties them."""
        named = {(workload.queue, workload.node_fit) for workload in workloads}
        names = frozenset().union(*(self.queue(name).root for name, _ in named))
        # All root cohorts compete for the nodes, and under blockAdmission they take turns.
        needs_nodes = any(fit for _, fit in named) or any(self.queue(name).needs_nodes for name in names)
        return names.union(self.queues) if needs_nodes or self.settings.block_until_ready else names

    def emptied(self) -> Self:
        """Returns the same queues and nodes with no work at all."""
        queues = {name: q._replace(admitted=(), pending=QueueOrder([])) for name, q in self.queues.items()}
        nodes = self.nodes.emptied()
        return replace(self, queues=queues, nodes=nodes, bookings=BookedCapacity(nodes))


def _order(queue: ClusterQueueNode, by_limit: bool) -> QueueOrder:
    """Backfill splits a class by run limit only once it has refused it, so `by_limit` does that beforehand."""
    sort_key, entries = queue.order.sort_key, queue.pending
    if not by_limit:
        return QueueOrder([(sort_key(e), id(e.eq_class or e), e.workload) for e in entries])
    numbers: dict[object, int] = {}
    return QueueOrder(
        [
            (
                sort_key(e),
                numbers.setdefault((e.eq_class or e, e.workload.run_limit), len(numbers)),
                e.workload,
            )
            for e in entries
        ]
    )
