"""Adds the use that is not stored yet to the stored totals. The leader, a standby and the tools all have one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from sluice.api.periods import Calendar, Period
from sluice.api.resources import USAGE_TOTALS
from sluice.clock import Clock
from sluice.kube.store import Change, Store
from sluice.scheduler.quantity import millis
from sluice.scheduler.steps import Steps, finish
from sluice.state.accounting.charges import ChargeChange, Charges, integrate
from sluice.state.accounting.rows import Account
from sluice.state.accounting.shards import ShardRecord, StoredTotals
from sluice.state.accounting.snapshot import NominalQuota, UsageSnapshot

logger = logging.getLogger(__name__)

MAX_CHANGES = 100_000  # that are kept while the totals cannot be written. A Workload makes two
_CLOCK_SKEW = 300_000  # milliseconds that another replica's clock may be ahead
_CACHED_STARTS = 64


class _StoredSince:
    """What each account has used of each resource, in the stored periods from one moment on."""

    def __init__(self) -> None:
        self.records: set[ShardRecord] = set()
        self.used: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        self.version = -1

    def count(self, record: ShardRecord, sign: int) -> None:
        for (queue, namespace, user, _, resource), (used, _, _) in record.rows():
            self.used[Account(queue, namespace, user)][resource] += sign * used
        (self.records.add if sign > 0 else self.records.remove)(record)


class UsageTotals:
    def __init__(self, store: Store, clock: Clock, calendar: Calendar, nominal_quota: NominalQuota) -> None:
        self.calendar, self._clock, self._nominal_quota = calendar, clock, nominal_quota
        self.stored, self._charges = StoredTotals(), Charges()
        self._version = 0  # changes with `stored`
        # On a cluster without totals, the work that is still there is counted from the first of the month.
        self._first, self._complete_until = calendar.month(millis(clock.now())).start, 0
        self._max_changes = MAX_CHANGES
        self._since: dict[int, _StoredSince] = {}  # least recently asked first
        self._accounts: defaultdict[tuple[int, str], set[Account]] = defaultdict(set)  # by field and value
        store.listen(USAGE_TOTALS, self._on_change)

    @property
    def complete_until(self) -> int:
        """All use before this moment is stored, or lost."""
        return self._complete_until or self._first

    def advance(self, complete_until: int) -> None:
        if complete_until > self._complete_until:
            self._complete_until = complete_until
            self._charges.forget_until(complete_until)
            self._max_changes = self._charges.count + MAX_CHANGES

    def _on_change(self, change: Change) -> None:
        self._version += 1
        if isinstance(change.old, ShardRecord):
            self.stored.remove(change.old)
        if isinstance(new := change.new, ShardRecord):
            self.stored.add(new)
            if new.problem:
                logger.warning("%s", new.problem)
            elif new.complete_until <= millis(self._clock.now()) + _CLOCK_SKEW:
                self.advance(new.complete_until)

    def record(self, account: Account, change: ChargeChange) -> None:
        if change.sign > 0 and account not in self._charges.held:
            self._index([account])
        self._charges.add(account, change)

    def shed(self) -> None:
        """Gives up the older half of the changes if there are too many. Call it now and then."""
        if self._charges.count > self._max_changes:
            moments = sorted(change.at for change in chain(*self._charges.changes.values()))
            lost = (moments[len(moments) // 2] - self.complete_until) / 1000
            logger.warning("Usage has not been stored for too long, and its oldest %.0f s are lost", lost)
            self.advance(moments[len(moments) // 2])

    def snapshot(self, until: float) -> UsageSnapshot:
        stored, charges = self.stored.copy(), self._charges.copy()
        return UsageSnapshot(
            self.calendar, stored, charges, self.complete_until, millis(until), self._nominal_quota
        )

    # Questions. An account matches if it passes each filter that is not None.

    def used(
        self,
        since: float,
        *,
        cluster_queues: Collection[str] | None = None,
        namespace: str | None = None,
        user: str | None = None,
    ) -> Counter[str]:
        """Returns by resource what has been used up to now, as amounts in the scheduler's units times milliseconds.

        `since` should be the start of a day. A day or a folded month counts whole if most of it is later, and
        otherwise not at all. The cost grows with the matching accounts, once `load` has read the stored totals.
        """
        start, now = millis(since), millis(self._clock.now())
        stored, total = finish(self.load(since)).used, Counter[str]()
        days = [
            d for d in self.stored.days_between(self.calendar, self.complete_until, now) if d.middle >= start
        ]
        for account in self._matching(cluster_queues, namespace, user):
            total.update(stored.get(account))
            held, changes = self._charges.held.get(account, {}), self._charges.changes.get(account, ())
            for period in self._uncounted(account, days, now) if held or changes else ():
                for key, amount in integrate(held, changes, period).items():
                    total[key.resource] += amount
        return +total

    def load(self, since: float) -> Steps[_StoredSince]:
        """Reads the shards that `used` needs and has not read yet, one in each step."""
        start = millis(since)
        sums = self._since[start] = self._since.pop(start, _StoredSince())
        if len(self._since) > _CACHED_STARTS:
            del self._since[next(iter(self._since))]
        while sums.version != (version := self._version):
            wanted = {record for shard, record in self.stored.in_force() if shard.period.middle >= start}
            for record in sums.records ^ wanted:
                known = len(sums.used)
                sums.count(record, 1 if record in wanted else -1)
                self._index(islice(reversed(sums.used), len(sums.used) - known))
                yield
                if version != self._version or sums.version == version:
                    break  # The store has changed during the pause, or another caller has read the rest.
            else:
                sums.version = version
        return sums

    def _uncounted(self, account: Account, days: Iterable[Period], now: int) -> list[Period]:
        periods: list[Period] = []
        for day in days:
            start, end = max(self.stored.locate(account, day)[1], self.complete_until), min(day.end, now)
            if periods and periods[-1].end == start:
                start = periods.pop().start
            if start < end:
                periods.append(Period(start, end))
        return periods

    def _index(self, accounts: Iterable[Account]) -> None:
        for account in accounts:
            for entry in enumerate(account):
                self._accounts[entry].add(account)

    def _matching(
        self, queues: Collection[str] | None, namespace: str | None, user: str | None
    ) -> Iterator[Account]:
        if user is not None or namespace is not None:
            entries = [(2, user) if user is not None else (1, namespace or "")]
        elif queues is not None:
            entries = [(0, queue) for queue in set(queues)]
        else:
            entries = [entry for entry in self._accounts if entry[0] == 0]
        for account in chain.from_iterable(self._accounts.get(entry, ()) for entry in entries):
            if namespace in (None, account.namespace) and (queues is None or account.cluster_queue in queues):
                yield account
