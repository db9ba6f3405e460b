"""Answers a UsageQuery from a snapshot of the totals, for the read API and for `sluice usage` alike."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.periods import HOUR, Calendar, Period
from sluice.api.usage import PRICES, Span, parse_prices
from sluice.api.visibility import MAX_ITEMS, UsageQuery
from sluice.scheduler.quantity import hourly_unit
from sluice.scheduler.steps import Steps
from sluice.state.accounting.rows import Row
from sluice.state.accounting.snapshot import UsageSnapshot
from sluice.state.accounting.time_range import TimeRange, fit, read_range
from sluice.text import abbreviated

_DIGITS = 6  # of hours and costs
_Prices = Mapping[tuple[str, str], Decimal]  # by flavor and resource
# By day, month, ClusterQueue, namespace, user, flavor and resource. A key that was not asked for is empty.
_Groups = dict[tuple[str, ...], list[int]]
_FIELDS = ("day", "month", "clusterQueue", "namespace", "user", "flavor")


class _Part(NamedTuple):
    span: Span
    period: Period
    rows: Callable[[], Iterable[Row]]


class Report:
    def __init__(self, snapshot: UsageSnapshot, query: UsageQuery) -> None:
        """Raises ValueError, and so do its steps."""
        self._snapshot, self._query, self._calendar = snapshot, query, snapshot.calendar
        zone = Calendar(query.time_zone) if query.time_zone else self._calendar
        self._asked = read_range(query, zone, snapshot.until)
        self._unwritten: list[_Part] | None = None

    def _parts(self) -> Steps[list[_Part]]:
        """Returns all the totals, oldest first."""
        if self._unwritten is None:
            batches = yield from self._snapshot.unwritten()
            self._unwritten = [_Part(each.span, each.period, rows.items) for each, rows in batches.items()]
        stored = [
            _Part(each.span, each.period, record.rows) for each, record in self._snapshot.stored.in_force()
        ]
        return sorted(stored + self._unwritten, key=lambda part: part.period)

    def namespaces(self, user: str) -> Steps[list[str]]:
        """Returns those that have use in the time asked for. The ones in which this user has some come first."""
        own: dict[str, bool] = {}
        for part in (yield from self._parts()):
            for key, _ in part.rows() if self._asked.overlaps(part.period) else ():
                own[key[1]] = key[2] == user or own.get(key[1], False)
            yield
        return sorted(own, key=lambda namespace: (not own[namespace], namespace))

    def answer(
        self, namespaces: Collection[str] | None, annotations: Mapping[str, Mapping[str, str]]
    ) -> Steps[Obj]:
        """Returns a UsageList as JSON. `annotations` are those of each ResourceFlavor."""
        parts, covered = (yield from self._parts()), self._asked
        for part in parts:
            cut = any(part.period.start < bound.moment < part.period.end for bound in covered)
            if cut and next(self._matching(part, namespaces), None):
                covered = fit(covered, part.span, part.period, self._calendar, self._snapshot.until)
            yield
        chosen = [part for part in parts if covered.overlaps(part.period)]
        chosen = chosen if covered.since.moment < self._snapshot.until else []
        notes = list(self._notes(covered, parts))
        groups = yield from self._group(chosen, namespaces)
        items = yield from self._items(groups, _prices(annotations, notes), notes)
        return {
            "items": items,
            "since": self._text(covered.since.moment),
            "until": self._text(max(covered.since.moment, min(covered.until.moment, self._snapshot.until))),
            "timeZone": self._calendar.name,
            "priced": any("cost" in item for item in items),
            "notes": notes,
            "onlyNamespaces": None if namespaces is None else sorted(namespaces),
        }

    def _text(self, moment: int) -> str:
        return self._calendar.local(moment).isoformat(timespec="seconds")

    def _matching(self, part: _Part, namespaces: Collection[str] | None) -> Iterator[Row]:
        query, rows = self._query, iter(part.rows())
        for index, wanted in ((0, query.cluster_queue), (2, query.user), (4, query.resource)):
            rows = _having(rows, index, wanted) if wanted else rows
        return rows if namespaces is None else _having(rows, 1, namespaces)

    def _notes(self, covered: TimeRange, parts: list[_Part]) -> Iterator[str]:
        for verb, asked, fitted in zip(("begins", "ends"), self._asked, covered, strict=True):
            if asked != fitted:
                yield (
                    f"Usage is kept by whole days in {self._calendar.name}, so this {verb} at"
                    f" {self._text(fitted.moment)}, and not at {self._text(asked.moment)}"
                )
        if (
            (self._query.since or self._query.month)
            and parts
            and covered.since.moment < parts[0].period.start
        ):
            yield f"No usage is stored from before {self._text(parts[0].period.start)}"
        if "day" in self._query.by and any(p.span == "Month" and covered.overlaps(p.period) for p in parts):
            yield "The days of old months have been added up, and each of those shows as one day"
        if unreadable := sorted(self._snapshot.stored.unreadable):
            yield f"These UsageTotals cannot be read, and are left out: {abbreviated(unreadable, 5)}"

    def _group(self, parts: Iterable[_Part], namespaces: Collection[str] | None) -> Steps[_Groups]:
        """Flavors stay apart, since each has its own prices."""
        by_day, by_month, by_queue, by_namespace, by_user, _ = (name in self._query.by for name in _FIELDS)
        groups: _Groups = defaultdict(lambda: [0, 0, 0])
        for part in parts:
            middle = self._calendar.local(part.period.middle)
            month = f"{middle:%Y-%m}"
            when = (f"{middle:%Y-%m-%d}" if part.span == "Day" else month) * by_day, month * by_month
            for (queue, namespace, user, flavor, resource), sums in self._matching(part, namespaces):
                total = groups[
                    *when, queue * by_queue, namespace * by_namespace, user * by_user, flavor, resource
                ]
                total[0] += sums[0]
                total[1] += sums[1]
                total[2] += sums[2]
            if len(groups) > MAX_ITEMS:
                raise ValueError(
                    f"the answer would have over {MAX_ITEMS} rows: ask for fewer keys, days or resources"
                )
            yield
        return groups

    def _items(self, groups: _Groups, prices: _Prices, notes: list[str]) -> Steps[list[Obj]]:
        by = list(dict.fromkeys(self._query.by))
        places = [_FIELDS.index(name) for name in by]
        merged: dict[tuple[str, ...], tuple[list[int], list[Decimal]]] = {}
        unpriced: set[tuple[str, str]] = set()
        for key, sums in groups.items():
            totals, costs = merged.setdefault((*(key[place] for place in places), key[-1]), ([0, 0, 0], []))
            totals[:] = map(sum, zip(totals, sums, strict=True))
            if (price := prices.get((key[-2], key[-1]))) is None:
                unpriced.add((key[-2], key[-1]))
            else:
                costs.append(price * sums[0])
            yield
        priced = {resource for _, resource in prices}
        if missing := sorted(
            f"{resource} on {flavor}" for flavor, resource in unpriced if resource in priced
        ):
            notes.append(f"The cost leaves out what has no price: {abbreviated(missing, 5)}")
        items = []
        for key in sorted(merged):
            items.append(dict(zip(by, key, strict=False)) | _figures(key[-1], *merged[key]))
            yield
        return items


def _having(rows: Iterator[Row], index: int, values: Collection[str]) -> Iterator[Row]:
    wanted = set(values)
    return (row for row in rows if row[0][index] in wanted)


def _prices(annotations: Mapping[str, Mapping[str, str]], notes: list[str]) -> _Prices:
    prices: dict[tuple[str, str], Decimal] = {}
    for flavor, own in sorted(annotations.items()):
        try:
            prices |= {
                (flavor, resource): price for resource, price in parse_prices(own.get(PRICES, "")).items()
            }
        except ValueError as error:
            notes.append(f"ResourceFlavor {flavor} has no prices, since {PRICES} cannot be read: {error}")
    return prices


def _figures(resource: str, sums: list[int], costs: list[Decimal]) -> Obj:
    unit, size = hourly_unit(resource)
    hours, borrowed, preempted = (round(each / (size * HOUR), _DIGITS) for each in sums)
    figures = {
        "resource": resource,
        "unit": unit,
        "hours": hours,
        "borrowedHours": borrowed,
        "preemptedHours": preempted,
    }
    return figures | ({"cost": round(float(sum(costs)) / (size * HOUR), _DIGITS)} if costs else {})
