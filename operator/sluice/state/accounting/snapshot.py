"""The totals as of one moment, on which a report or a batch of writes can be computed with pauses."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from sluice.api.periods import Calendar, Period
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import FlavorResource
from sluice.state.accounting.charges import (
    BORROWED_SCALE,
    CHANGES_PER_STEP,
    BorrowedTime,
    Charges,
    Usage,
    integrate,
    preempted,
)
from sluice.state.accounting.rows import Account, Rows
from sluice.state.accounting.shards import ShardId, StoredTotals

# Returns a ClusterQueue's nominal quota, or None if it has no cohort to borrow from.
NominalQuota = Callable[[str], Usage | None]


@dataclass(frozen=True)
class UsageSnapshot:
    calendar: Calendar
    stored: StoredTotals
    charges: Charges
    complete_until: int  # Nothing before this is counted any more.
    until: int
    nominal_quota: NominalQuota

    def unwritten(self) -> Steps[dict[ShardId, Rows]]:
        """Returns the use that the stored shards lack, by the shard that it belongs in."""
        days = list(self.stored.days_between(self.calendar, self.complete_until, self.until))
        by_queue: defaultdict[str, list[Account]] = defaultdict(list)
        for account in self.charges.held | self.charges.changes:
            by_queue[account.cluster_queue].append(account)
        found: defaultdict[ShardId, Rows] = defaultdict(dict)
        for queue, accounts in by_queue.items():
            borrowed = BorrowedTime()
            if (nominal := self.nominal_quota(queue)) is not None:
                borrowed = yield from BorrowedTime.of(nominal, self.charges, accounts, self.complete_until)
            for account in accounts:
                for day in days:
                    shard, counted_until = self.stored.locate(account, day)
                    period = Period(max(counted_until, self.complete_until), min(day.end, self.until))
                    if period.start < period.end and (
                        rows := (yield from self._rows(account, period, borrowed))
                    ):
                        found[ShardId("Day", day, shard)] |= rows
        return dict(found)

    def _rows(self, account: Account, period: Period, clock: BorrowedTime) -> Steps[Rows]:
        used, borrowed, lost = (Counter[FlavorResource]() for _ in range(3))
        held = self.charges.held.get(account, {})
        changes = self.charges.changes.get(account, [])
        for first in range(0, len(changes) or 1, CHANGES_PER_STEP):
            some = changes[first : first + CHANGES_PER_STEP]
            used.update(integrate(held, some, period))
            lost.update(preempted(some, period))
            if clock.moments:
                borrowed.update(integrate(held, some, period, clock.read))
            held = {}
            yield
        return {
            (*account, *key): (used[key], (borrowed[key] + BORROWED_SCALE // 2) // BORROWED_SCALE, lost[key])
            for key in used
            if used[key] or lost[key]
        }
