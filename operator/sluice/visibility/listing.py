"""An index of all Workloads at the time of a snapshot, from which a page of a list is cut."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sluice.api.conditions import QUOTA_RESERVED
from sluice.api.resources import POD_GROUPS, WORKLOADS
from sluice.api.visibility import EstimateQuery, KueuectlStatus
from sluice.scheduler.snapshot import Snapshot
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import Key, WorkloadInfo
from sluice.state.cluster_state import ClusterState
from sluice.state.lifecycle import WorkloadState
from sluice.translate.records import ObjectRecord, find_condition, submitter_of
from sluice.visibility.admitted import has_unschedulable, pod_owners
from sluice.visibility.stored import kueuectl_status

_PER_STEP = 500  # Workloads
_MOST_QUERIES = 64  # whose matches are kept
_STAGES: dict[KueuectlStatus, int] = {
    "Pending": 0,
    "Deactivated": 0,
    "QuotaReserved": 1,
    "Admitted": 2,
    "Finished": 3,
}

# The key, the status, the ClusterQueue, the LocalQueue's name, and what the scheduler has of a pending Workload.
# It is a plain tuple, which is several times quicker to make than a named one.
Row = tuple[Key, KueuectlStatus, str, str, WorkloadInfo | None]


class Matches(NamedTuple):
    rows: Sequence[Row]
    counts: dict[KueuectlStatus, int]


class WorkloadIndex:
    """What waits comes first, by its position. The rest follows by its status, newest first."""

    def __init__(self, state: ClusterState, snapshot: Snapshot, texts: dict[ObjectRecord, str]) -> None:
        """`texts` is what a search reads of each Workload. It is slow to make, so it outlives the index."""
        self._state, self._snapshot, self._texts = state, snapshot, texts
        self._rows: list[Row] | None = None
        self._matches: dict[EstimateQuery, Matches] = {}

    def matching(self, query: EstimateQuery) -> Steps[Matches]:
        query = query.model_copy(update={"offset": 0, "limit": 0})
        if query not in self._matches:
            if self._rows is None:
                self._rows = yield from self._build()
            if len(self._matches) >= _MOST_QUERIES:
                self._matches.clear()
            self._matches[query] = yield from self._filter(self._rows, query)
        return self._matches[query]

    def _build(self) -> Steps[list[Row]]:
        orders = []
        for _, queue in sorted(self._snapshot.queues.items()):
            orders += [queue.pending.workloads] if queue.pending else []
            yield
        rows: list[Row] = []
        position = 0
        while orders := [order for order in orders if position < len(order)]:
            stop = position + max(1, _PER_STEP // len(orders))
            pending = (order[n] for n in range(position, stop) for order in orders if n < len(order))
            rows += [(each.key, "Pending", each.queue, each.local_queue, each) for each in pending]
            position = stop
            yield
        queued = {row[0] for row in rows}
        yield
        others = []
        for record in [record for record in self._state.store.all(WORKLOADS) if record.key not in queued]:
            row = self._row(record)
            others.append((_STAGES[row[1]], -record.created, record.key, row))
            yield
        return rows + [each[-1] for each in sorted(others)]

    def _row(self, record: ObjectRecord) -> Row:
        """Reads the JSON only if the operator's memory does not tell enough."""
        tracked, key = self._state.workload_sync.get(record.key), record.key
        if tracked.state is WorkloadState.FINISHED and (counted := tracked.counted):
            return key, "Finished", counted.cluster_queue, counted.local_queue.name, None
        if tracked.state is WorkloadState.ADMITTED and (info := self._state.scheduler.workload(key)):
            return key, "Admitted", info.queue, info.local_queue, None
        obj = record.load()
        name = obj["spec"].get("queueName", "")
        local = self._state.queue_sync.local_queues.get(Key(key.namespace, name))
        admission = (obj.get("status") or {}).get("admission")
        queue = admission["clusterQueue"] if admission else local.obj.spec.cluster_queue if local else ""
        return key, kueuectl_status(obj), queue, name, None

    def _filter(self, rows: list[Row], query: EstimateQuery) -> Steps[Matches]:
        namespace, names, local_queue = query.namespace, set(query.name), query.local_queue
        queues, words = self._queues(query), query.search.lower().split()
        if words and len(self._texts) > 2 * len(rows):
            self._texts.clear()  # Most are of versions that are gone.
        matches: list[Row] = []
        counts = Counter[KueuectlStatus]()
        for start in range(0, len(rows), _PER_STEP):
            found = [
                row
                for row in rows[start : start + _PER_STEP]
                if (not namespace or row[0].namespace == namespace)
                and (not names or row[0].name in names)
                and (not local_queue or row[3] == local_queue)
                and (queues is None or row[2] in queues)
            ]
            if query.unschedulable:
                found = yield from self._unschedulable(found)
            if words:
                texts = []
                for row in found:
                    texts.append(self._text(row))
                    yield
                found = [row for row, text in zip(found, texts, strict=True) if all(w in text for w in words)]
            counts.update(row[1] for row in found)
            matches += [row for row in found if row[1] in query.status] if query.status else found
            yield
        return Matches(matches, dict(counts))

    def _unschedulable(self, rows: list[Row]) -> Steps[list[Row]]:
        found = []
        for row in (row for row in rows if row[1] == "Admitted"):
            if has_unschedulable(self._state.owner_index.of(row[0])[1]):
                found.append(row)
            yield
        return found

    def _queues(self, query: EstimateQuery) -> Collection[str] | None:
        if not query.cohort:
            return {query.cluster_queue} if query.cluster_queue else None
        names = [query.cluster_queue] if query.cluster_queue else self._snapshot.queues
        return {name for name in names if query.cohort in self._state.scheduler.queue_report(name).path}

    def _text(self, row: Row) -> str:
        """A job is found as KIND/NAME and as NAMESPACE/NAME."""
        key = row[0]
        if (record := self._state.store.get(WORKLOADS, key)) is None:
            return ""
        if record not in self._texts:
            obj = record.load()
            references = obj["metadata"].get("ownerReferences") or ()
            owners = [f"{owner['kind']}/{owner['name']}" for owner in references]
            if any(owner["kind"] == POD_GROUPS.kind for owner in references):
                owners += pod_owners(self._state.owner_index.of(key)[1])
            namespaced = [f"{key.namespace}/{owner.partition('/')[2]}" for owner in owners]
            waiting = find_condition(obj, QUOTA_RESERVED)
            words = [f"workload/{key.name}", str(key), *owners, *namespaced, row[3], submitter_of(obj)]
            self._texts[record] = " ".join(
                [*words, waiting.get("reason", ""), waiting.get("message", "")]
            ).lower()
        return f"{self._texts[record]} {row[1].lower()} {row[2]}"
