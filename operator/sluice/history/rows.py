"""A record as the database stores it, and how two records of one Workload become one.

Records arrive twice, from both replicas, and out of order after an outage. Merging gives the same row all the same.
"""

from itertools import pairwise
from typing import NamedTuple

from sluice.api.history import Attempt, HistoryRecord, SmallerSize
from sluice.text import printable

_SAME_ERA = 60.0  # seconds within which resource versions decide which sighting is newer
UNSEEN = "NotObserved"  # the reason of a record whose Workload went away while nothing recorded it


class Row(NamedTuple):
    """The columns before `final` repeat what queries filter by."""

    uid: str
    namespace: str
    workload: str
    job_kind: str  # in lower case
    job_name: str
    submitter: str
    local_queue: str
    cluster_queue: str
    state: str
    nodes: str  # as ",a,b,"
    submitted: int
    ended: float | None
    final: bool  # The Workload can never run again.
    version: int  # the Workload's resourceVersion
    seen_at: float
    record: str  # a HistoryRecord, as JSON

    def load(self) -> HistoryRecord:
        return HistoryRecord.model_validate_json(self.record)


def row_of(record: HistoryRecord, final: bool, version: int, seen_at: float) -> Row:
    kind, _, name = record.job.partition("/")
    # PostgreSQL refuses a NUL in text, and one such row would hold up its whole batch for ever.
    return Row(
        uid=record.uid,
        namespace=record.namespace,
        workload=record.workload,
        job_kind=printable(kind.lower()),
        job_name=printable(name),
        submitter=printable(record.submitter),
        local_queue=printable(record.local_queue),
        cluster_queue=printable(record.cluster_queue),
        state=record.state,
        nodes=printable(f",{','.join(record.nodes)},"),
        submitted=int(record.submitted),
        ended=record.ended,
        final=final,
        version=version,
        seen_at=seen_at,
        record=record.model_dump_json(by_alias=True, exclude_defaults=True),
    )


def _age(row: Row, other: Row) -> tuple[float, float]:
    """A sort key. Versions go back when etcd is restored, and the clocks of two replicas differ a little."""
    return (row.version, row.seen_at) if abs(row.seen_at - other.seen_at) < _SAME_ERA else (row.seen_at, 0)


def merged(one: Row, other: Row) -> Row:
    """The newer row decides the state, unless the older one saw the end: work that has succeeded is deleted too."""
    older, newer = (one, other) if _age(one, other) <= _age(other, one) else (other, one)
    record, extra, deciding = newer.load(), older.load(), newer
    if older.final and not extra.end_estimated:
        record, extra, deciding = extra, record, older
    if extra.end_estimated and extra.attempts and not extra.attempts[-1].reason:
        extra.attempts[-1].ended = None  # That was a guess too.
    record.attempts = _merged_attempts(record, extra.attempts, deciding.seen_at)
    record.started = record.attempts[0].started if record.attempts else None
    record.nodes = sorted({*record.nodes, *extra.nodes})
    record.preemptions = max(record.preemptions, extra.preemptions)
    record.cluster_queue = record.cluster_queue or extra.cluster_queue
    record.time_limit_seconds = record.time_limit_seconds or extra.time_limit_seconds
    known = {pod_set.name: pod_set for pod_set in extra.pod_sets}
    for pod_set in record.pod_sets:
        if (
            pod_set.charged is None
            and (same := known.get(pod_set.name))
            and same.requests == pod_set.requests
        ):
            pod_set.charged = same.charged
    return row_of(record, deciding.final, deciding.version, deciding.seen_at)


def _merged_attempts(record: HistoryRecord, others: list[Attempt], seen_at: float) -> list[Attempt]:
    best: dict[tuple[float, int], Attempt] = {}
    sizes: dict[tuple[float, int], list[SmallerSize]] = {}
    for attempt in (*record.attempts, *others):
        key = attempt.started, attempt.earlier_evictions
        if key not in best or (attempt.reason and not best[key].reason):
            best[key] = attempt
        sizes.setdefault(key, []).extend(attempt.shrunk or ())
    for key, seen in sizes.items():
        # Within one attempt the size only falls, and each counts from when it was first seen.
        first = {sum(size.counts.values()): size for size in sorted(seen, key=lambda size: -size.since)}
        best[key].shrunk = [first[total] for total in sorted(first, reverse=True)] or None
    attempts = [best[key] for key in sorted(best)]
    # An attempt whose end was not seen lasted at most until the next thing that was.
    for attempt, following in pairwise(attempts):
        if not attempt.reason:
            attempt.ended = following.started
    if attempts and not (last := attempts[-1]).reason and record.state != "Running":
        last.ended = max(last.started, record.ended or last.ended or int(seen_at))
    return attempts


def closed(row: Row, last_alive: float) -> Row:
    """Ends the record of a Workload that has gone unseen. Recording is known to have worked until `last_alive`."""
    record = row.load()
    record.end_estimated = record.ended is None
    if record.end_estimated:
        record.state, record.reason = "Deleted", UNSEEN
        record.message = "It went away while nothing was recorded, so how and when it ended is not known"
        record.ended = int(max(last_alive, row.seen_at))
        record.attempts = _merged_attempts(record, [], row.seen_at)
    return row_of(record, True, row.version, row.seen_at)
