"""Reads --since, --until and --month, and fits them to totals that exist only for whole days and months."""

import re
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sluice.api.periods import HOUR, Calendar, Period
from sluice.api.scalars import parse_span
from sluice.api.usage import Span
from sluice.api.visibility import UsageQuery
from sluice.scheduler.quantity import millis

_DAYS_BACK = {"today": 0, "yesterday": 1}
_ZONES_APART = 26 * HOUR  # at the most
_YEARS = range(1971, 9999)


class Bound(NamedTuple):
    flag: str
    moment: int
    is_date: bool = True  # It was given as a day or a month, and not as a time.


class TimeRange(NamedTuple):
    since: Bound
    until: Bound

    def overlaps(self, period: Period) -> bool:
        return self.since.moment < period.end and period.start < self.until.moment


def read_range(query: UsageQuery, calendar: Calendar, now: int) -> TimeRange:
    """Raises ValueError."""
    if query.month and (query.since or query.until):
        raise ValueError("give either month, or since and until")
    if query.month:
        start, end = _month(query.month.strip().lower(), calendar, now)
        return TimeRange(Bound("month", start), Bound("month", end))
    until = _bound("until", query.until, calendar, now) if query.until else Bound("until", now, False)
    if not query.since:
        last = min(until.moment, now + 1) - 1 if query.until else now
        return TimeRange(Bound("since", calendar.month(last).start), until)
    since = _bound("since", query.since, calendar, now)
    if query.until and until.moment <= since.moment:
        raise ValueError(f"until ({query.until}) must be later than since ({query.since})")
    return TimeRange(since, until)


def _month(text: str, calendar: Calendar, now: int) -> Period:
    if text in ("this", "last"):
        return calendar.month(now, back=int(text == "last"))
    match = re.fullmatch("([0-9]{4})-(0?[1-9]|1[0-2])", text)
    if match is None or int(match[1]) not in _YEARS:
        raise ValueError(f"month: {text!r} is not a month, such as 2026-03, this or last")
    return calendar.month(calendar.midnight(date(int(match[1]), int(match[2]), 15)))


def _bound(flag: str, text: str, calendar: Calendar, now: int) -> Bound:
    """A day is included, whichever end it is."""
    try:
        found = _day_or_time(text.strip(), calendar.local(now))
        if found.year not in _YEARS:
            raise ValueError(text)
    except (ValueError, OverflowError):
        examples = "2026-03-14, today, yesterday, 7d (ago) or 2026-03-14T00:00:00Z"
        raise ValueError(f"{flag}: {text!r} is not a day or a time, such as {examples}") from None
    if isinstance(found, datetime):
        return Bound(flag, millis(found.replace(tzinfo=found.tzinfo or calendar.zone).timestamp()), False)
    return Bound(flag, calendar.midnight(found + timedelta(int(flag == "until"))))


def _day_or_time(text: str, now: datetime) -> date:
    if text.lower() in _DAYS_BACK:
        return now.date() - timedelta(_DAYS_BACK[text.lower()])
    if text.lower() == "now":
        return now
    if re.fullmatch("[0-9]{1,6}d", text):
        return now.date() - timedelta(int(text[:-1]))
    if re.fullmatch("[0-9. dhms]+[dhms]", text):
        return datetime.fromtimestamp(now.timestamp() - parse_span(text), now.tzinfo)
    return datetime.fromisoformat(text.upper()) if len(text) > len("2026-03-14") else date.fromisoformat(text)


def fit(asked: TimeRange, span: Span, period: Period, calendar: Calendar, now: int) -> TimeRange:
    """Moves a bound that cuts through a period's use to one of its edges. Raises ValueError if none is near.

    A date in another time zone goes to the nearer edge, so that reports on successive months add up. A time of day
    goes outwards, so that nothing which was asked for is missing.
    """
    bounds = []
    for bound, outer in zip(asked, period, strict=True):
        if not period.start < bound.moment < min(period.end, now):
            bounds.append(bound)
            continue
        nearer = period.start if bound.moment <= period.middle else period.end
        edge = nearer if bound.is_date else outer
        # Midnight in the totals' own zone is a day inside the month, and not the month's edge in another zone.
        inside = calendar.day(bound.moment).start == bound.moment or abs(edge - bound.moment) > _ZONES_APART
        if span == "Month" and inside:
            name = f"{calendar.local(period.middle):%Y-%m}"
            raise ValueError(
                f"{bound.flag}: only the total of all {name} is kept, so ask for that whole month"
            )
        bounds.append(bound._replace(moment=edge))
    return TimeRange(*bounds)
