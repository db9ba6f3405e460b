"""Converts a Budget to the scheduler's type."""

from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction

from sluice.api import conditions
from sluice.api.budget import Budget, BudgetPeriod
from sluice.api.periods import Calendar
from sluice.api.scalars import parse_span
from sluice.scheduler.quantity import hourly_unit, millis
from sluice.scheduler.types import BudgetInfo


@dataclass(frozen=True)
class CalendarPeriods:
    calendar: Calendar
    period: BudgetPeriod
    created: int  # milliseconds since the epoch

    def around(self, moment: int) -> tuple[int, int | None]:
        calendar = self.calendar
        match self.period:
            case "Daily":
                return calendar.day(moment)
            case "Weekly":
                day = calendar.local(calendar.day(moment).middle).date()
                monday = day - timedelta(day.weekday())
                return calendar.midnight(monday), calendar.midnight(monday + timedelta(7))
            case "Monthly":
                return calendar.month(moment)
            case "Once":  # Old usage is kept only by whole months, so no other start would stay exact.
                return calendar.month(min(moment, self.created)).start, None

    def describe(self, moment: int) -> str:
        return f"{self.calendar.local(moment):%Y-%m-%d %H:%M} {self.calendar.name}"


def budget(wire: Budget, calendar: Calendar) -> BudgetInfo:
    """The Budget must be valid."""
    spec, created = wire.spec, millis(conditions.seconds(wire.metadata.creation_timestamp))
    return BudgetInfo(
        wire.metadata.name,
        {resource: parse_use(resource, limit) for resource, limit in spec.limits.items()},
        CalendarPeriods(calendar, spec.period, created),
        spec.when_exhausted,
        spec.cluster_queue or "",
        spec.cohort or "",
        spec.namespace or "",
        spec.user or "",
    )


def parse_use(resource: str, text: str) -> int:
    """Returns an amount times milliseconds. Raises ValueError."""
    return round(Fraction(parse_span(text)) * 1000) * hourly_unit(resource)[1]
