"""Days and months in a time zone. Moments are whole milliseconds since the epoch, so that sums are exact."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from sluice.scheduler.quantity import millis

HOUR = 3_600_000


class Period(NamedTuple):
    start: int
    end: int  # the first moment after it

    @property
    def middle(self) -> int:
        return (self.start + self.end) // 2


def time_zone(name: str) -> tzinfo:
    """Raises ValueError."""
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as UTC or Europe/Berlin") from None


class Calendar:
    def __init__(self, zone: str = "UTC") -> None:
        """Raises ValueError."""
        self.name, self.zone = zone, time_zone(zone)

    def local(self, moment: int) -> datetime:
        return datetime.fromtimestamp(moment / 1000, self.zone)

    def midnight(self, day: date) -> int:
        return millis(datetime.combine(day, time(), self.zone).timestamp())

    def day(self, moment: int) -> Period:
        day = self.local(moment).date()
        # Where clocks go back across midnight, the repeated hour has the date of a day that is over.
        day += timedelta(1 if moment >= self.midnight(day + timedelta(1)) else 0)
        return Period(self.midnight(day), self.midnight(day + timedelta(1)))

    def month(self, moment: int, back: int = 0) -> Period:
        """Returns the month of this moment, or the one that is `back` months before it."""
        local = self.local(moment)
        index = local.year * 12 + local.month - 1 - back
        return Period(*(self.midnight(date(n // 12, n % 12 + 1, 1)) for n in (index, index + 1)))
