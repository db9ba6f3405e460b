"""The statements that write and read the history. All of it blocks, and raises UserError if the database fails."""

import operator
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

from peewee import EXCLUDED, SQL, Case, Table, Tuple, chunked, fn

from sluice.api.history import HistoryGap, HistoryQuery
from sluice.history.connection import Connection
from sluice.history.location import Location
from sluice.history.rows import Row, closed, merged
from sluice.text import printable

_RECORDS: Any = Table("sluice_records", Row._fields)
_GAPS: Any = Table("sluice_gaps", ("since", "until", "records"))
# It holds the last time when a replica had written all that it saw.
_HEARTBEAT: Any = Table("sluice_heartbeat", ("at",))
_COLUMNS = [getattr(_RECORDS, name) for name in Row._fields]
_ROWS_AT_ONCE, _DELETED_AT_ONCE = 500, 20_000


class Page(NamedTuple):
    records: list[str]  # as JSON, the latest submission first
    following: str  # the `continue` of the next page, if there is one
    gaps: list[HistoryGap]


class Database:
    def __init__(self, location: Location) -> None:
        self._connection = Connection(location)

    def close(self) -> None:
        self._connection.close()

    def write(self, rows: Sequence[Row], gaps: Sequence[HistoryGap] = ()) -> None:
        """Merges the rows, one for each Workload, into those that are stored. Repeating it changes nothing."""
        with self._connection.transaction(write=True) as db:
            stored = {row.uid: row for row in _select(db, [row.uid for row in rows])}
            updated = (merged(stored[row.uid], row) if row.uid in stored else row for row in rows)
            _upsert(db, [row for row in updated if row != stored.get(row.uid)])
            for gap in gaps:
                _GAPS.delete().where(_GAPS.since == gap.since).execute(db)
                _GAPS.insert(**gap.model_dump()).execute(db)

    def close_vanished(self, present: Collection[str]) -> int:
        """Ends the open records of all Workloads but those with these UIDs, and returns how many there were."""
        with self._connection.transaction(write=True) as db:
            last_alive = _HEARTBEAT.select(fn.MAX(_HEARTBEAT.at)).scalar(db) or 0.0
            still_open = _RECORDS.select(_RECORDS.uid).where(_RECORDS.final == False)  # noqa: E712
            vanished = [uid for (uid,) in still_open.tuples().execute(db) if uid not in present]
            for uids in chunked(vanished, _ROWS_AT_ONCE):
                _upsert(db, [closed(row, last_alive) for row in _select(db, uids)])
        return len(vanished)

    def beat(self, now: float, keep_since: float) -> None:
        """Notes that all until now is recorded, and deletes some of what ended before `keep_since`."""
        with self._connection.transaction(write=True) as db:
            _HEARTBEAT.delete().execute(db)
            _HEARTBEAT.insert(at=now).execute(db)
            old = _RECORDS.select(_RECORDS.uid).where(_RECORDS.final == True, _RECORDS.ended < keep_since)  # noqa: E712
            _RECORDS.delete().where(_RECORDS.uid.in_(old.limit(_DELETED_AT_ONCE))).execute(db)
            _GAPS.delete().where(_GAPS.until < keep_since).execute(db)

    def namespaces(self, query: HistoryQuery, user: str) -> list[str]:
        """Returns those with matching records on any page. Those in which the user submitted some come first."""
        select = _RECORDS.select(_RECORDS.namespace).group_by(_RECORDS.namespace)
        for condition in _conditions(query.model_copy(update={"after": ""})):
            select = select.where(condition)
        own = fn.MAX(Case(None, [(_RECORDS.submitter == printable(user), 1)], 0))
        with self._connection.transaction(write=False) as db:
            return [name for (name,) in select.order_by(own.desc(), _RECORDS.namespace).tuples().execute(db)]

    def read(self, query: HistoryQuery, namespaces: Collection[str] | None = None) -> Page:
        """`namespaces` narrows the query further."""
        select = _RECORDS.select(_RECORDS.submitted, _RECORDS.uid, _RECORDS.record)
        if namespaces is not None:
            select = select.where(_RECORDS.namespace.in_(list(namespaces)))
        for condition in _conditions(query):
            select = select.where(condition)
        select = select.order_by(_RECORDS.submitted.desc(), _RECORDS.uid.desc()).limit(query.limit + 1)
        with self._connection.transaction(write=False) as db:
            found = list(select.tuples().execute(db))
            gaps = [HistoryGap(**gap) for gap in _GAPS.select().order_by(_GAPS.since).execute(db)]
        page = found[: query.limit]
        return Page(
            [record for _, _, record in page],
            f"{page[-1][0]}/{page[-1][1]}" if len(found) > len(page) else "",
            [
                g
                for g in gaps
                if g.until >= (query.since or 0) and (query.until is None or g.since < query.until)
            ],
        )


def _select(db: Any, uids: Sequence[str]) -> list[Row]:
    found = _RECORDS.select(*_COLUMNS).where(_RECORDS.uid.in_(uids)).tuples().execute(db)
    return [row._replace(final=bool(row.final)) for row in map(Row._make, found)]  # SQLite has only integers.


def _upsert(db: Any, rows: Sequence[Row]) -> None:
    if rows:
        # Peewee would wrap each value in an object, which takes longer than the database's own work.
        placeholders = f"({', '.join([db.param] * len(_COLUMNS))})"
        values = SQL(f"VALUES {', '.join([placeholders] * len(rows))}", list(chain.from_iterable(rows)))
        update = {column: getattr(EXCLUDED, column.name) for column in _COLUMNS[1:]}
        _RECORDS.insert(values, _COLUMNS).on_conflict(conflict_target=[_RECORDS.uid], update=update).execute(
            db
        )


def _conditions(query: HistoryQuery) -> Iterator[Any]:
    for column, wanted in (
        (_RECORDS.namespace, [query.namespace] if query.namespace else ()),
        (_RECORDS.submitter, query.user),
        (_RECORDS.local_queue, query.local_queue),
        (_RECORDS.cluster_queue, query.cluster_queue),
        (_RECORDS.state, query.state),
    ):
        if wanted:
            yield column.in_([printable(each) for each in wanted])
    if query.name:
        yield reduce(operator.or_, (_named(printable(name)) for name in query.name))
    if query.node:
        yield reduce(operator.or_, (_RECORDS.nodes.contains(f",{printable(node)},") for node in query.node))
    if query.since is not None:
        yield _RECORDS.ended.is_null() | (_RECORDS.ended >= query.since)
    if query.until is not None:
        yield _RECORDS.submitted < query.until
    if query.after:
        submitted, _, uid = query.after.partition("/")
        yield Tuple(_RECORDS.submitted, _RECORDS.uid) < Tuple(int(submitted), uid)


def _named(text: str) -> Any:
    kind, _, name = text.rpartition("/")
    kind = kind.partition(".")[0].lower()  # kubectl prints job.batch/train
    if not kind:
        return (_RECORDS.workload == name) | (_RECORDS.job_name == name)
    if kind in ("workload", "workloads", "wl"):
        return _RECORDS.workload == name
    return _RECORDS.job_kind.in_([kind, kind.removesuffix("s")]) & (_RECORDS.job_name == name)
