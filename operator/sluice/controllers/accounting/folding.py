"""Plans the writes that fold old days into months, and that delete what is past its retention. It performs no I/O."""

from collections.abc import Iterable

from sluice.api.config import Usage
from sluice.api.periods import Period
from sluice.api.resources import USAGE_TOTALS
from sluice.api.writes import Create, Delete, Write
from sluice.scheduler.steps import Steps
from sluice.state.accounting import rows
from sluice.state.accounting.rows import Rows
from sluice.state.accounting.shards import MAX_BYTES, ShardId, ShardRecord, Shards, StoredTotals
from sluice.state.accounting.snapshot import UsageSnapshot

_ROWS_PER_STEP = 50


def plan_folding(snapshot: UsageSnapshot, settings: Usage) -> Steps[list[Write]]:
    """Returns the next writes, to make in order and only while each succeeds. Ask again after them.

    The totals in force are the same before and after each write of a fold.
    """
    stored, calendar = snapshot.stored, snapshot.calendar
    kept_from = calendar.month(snapshot.until, settings.retention_months).start
    # Days go first, so that those of a folded month never count again.
    periods = [*stored.days.items(), *stored.months.items()]
    expired = [shards for period, shards in periods if period.middle < kept_from]
    replaced = [stored.days[day] for m in stored.months if stored.is_folded(m) for day in stored.days_of(m)]
    if writes := _delete(expired) or _delete(replaced):
        return writes
    daily_from = calendar.month(snapshot.until, settings.daily_months - 1).start
    for month in sorted({calendar.month(day.middle) for day in stored.days if day.middle < daily_from}):
        days = stored.days_of(month)
        if max(month.end, days[-1].end) > snapshot.complete_until or _is_obstructed(stored, month):
            continue
        if pages := stored.months.get(month):
            # Either an earlier fold broke off, or somebody's finalizer keeps a day that was folded.
            if stored.is_folded(month):
                continue
            return _delete([pages])
        records = [record for day in days for record in stored.days[day].values()]
        return (yield from _pages(snapshot, month, records))
    return []


def _is_obstructed(stored: StoredTotals, month: Period) -> bool:
    """A month keeps its days until somebody has mended or deleted those of its objects that cannot be read."""
    first, following = (ShardId("Day", Period(moment, moment)).name for moment in month)
    pages = ShardId("Month", month).name
    return any(first <= name < following or name.startswith(pages) for name in stored.unreadable)


def _delete(periods: Iterable[Shards]) -> list[Write]:
    records = (record for shards in periods for record in shards.values())
    return [Delete(USAGE_TOTALS, record.reference) for record in records if not record.deleting]


def _pages(snapshot: UsageSnapshot, month: Period, days: Iterable[ShardRecord]) -> Steps[list[Write]]:
    """The same days give the same pages, so a former leader's late write of one does no harm."""
    sums: Rows = {}
    for record in sorted(days, key=lambda each: each.key):
        rows.add(sums, record.rows())
        yield
    ordered, pages = list(sums.items()), [b""]
    for first in range(0, len(ordered), _ROWS_PER_STEP):
        text = rows.encode(dict(ordered[first : first + _ROWS_PER_STEP])).encode()
        if len(pages[-1]) + len(text) > MAX_BYTES:
            pages.append(b"")
        pages[-1] += text
        yield
    writes: list[Write] = []
    for number, page in reversed(list(enumerate(pages))):
        shard = ShardId("Month", month, str(number or ""))
        spec = shard.spec(snapshot.calendar.name, page.decode(), month.end, snapshot.complete_until)
        writes.append(Create(USAGE_TOTALS, {"metadata": {"name": shard.name}, "spec": spec}))
    return writes
