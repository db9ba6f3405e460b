"""The stored totals: one UsageTotal for each day, or several once that is full, and pages for each old month.

An account's use goes to the shard whose prefix its hash has. A shard that would grow too large is marked full and
keeps what it has, and the four with a longer prefix take over from there. No total ever moves, so one write is enough.
"""

import csv
import hashlib
import logging
import zlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple, Self

from pydantic import ValidationError

from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.parse_errors import describe
from sluice.api.periods import HOUR, Calendar, Period
from sluice.api.usage import Span, UsageTotalSpec
from sluice.scheduler.quantity import millis
from sluice.state.accounting import rows
from sluice.state.accounting.rows import Account, Row
from sluice.translate.records import MetadataRecord

logger = logging.getLogger(__name__)

MAX_BYTES = 128 * 1024  # of one object's totals. etcd takes 1.5 MiB, but a write must not hold the event loop
MAX_DEPTH = 5  # digits of a prefix, which makes 1,024 shards a day
_LONGEST: dict[Span, int] = {"Day": 49 * HOUR, "Month": 33 * 24 * HOUR}


class ShardId(NamedTuple):
    span: Span
    period: Period
    shard: str = ""

    @property
    def name(self) -> str:
        """The API server lets only one of two leaders create an object of this name."""
        start = datetime.fromtimestamp(self.period.start / 1000, UTC)
        return f"{self.span.lower()}-{start:%Y%m%dt%H%Mz}-{self.shard}".removesuffix("-")

    def spec(
        self, zone: str, totals: str, counted_until: int, complete_until: int, *, full: bool = False
    ) -> Obj:
        return UsageTotalSpec(
            span=self.span,
            start=_timestamp(self.period.start),
            end=_timestamp(self.period.end),
            time_zone=zone,
            shard=self.shard,
            full=full,
            counted_until=_timestamp(counted_until),
            complete_until=_timestamp(complete_until),
            totals=totals,
            checksum=zlib.crc32(totals.encode()),
        ).wire()


def _timestamp(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{moment % 1000:03}Z"


class ShardRecord(MetadataRecord):
    """A UsageTotal. One that cannot be read has a `problem` and no `id`, and only keeps its name taken."""

    __slots__ = ("complete_until", "counted_until", "full", "id", "problem", "time_zone", "totals")

    def __init__(self, obj: Obj) -> None:
        super().__init__(obj)
        self.id: ShardId | None = None
        self.problem, self.totals, self.time_zone, self.full = "", "", "", False
        self.counted_until = self.complete_until = 0
        try:
            self._read(UsageTotalSpec.model_validate(obj.get("spec") or {}))
        except (ValueError, OverflowError) as error:
            cause = "; ".join(describe(error)) if isinstance(error, ValidationError) else str(error)
            self.problem = f"UsageTotal {self.key.name} is left out: {cause}"

    def _read(self, spec: UsageTotalSpec) -> None:
        times = spec.start, spec.end, spec.counted_until, spec.complete_until
        start, end, counted, complete = (millis(seconds(each)) for each in times)
        found = ShardId(spec.span, Period(start, end), spec.shard)
        if found.name != self.key.name:
            raise ValueError(f"its spec is that of {found.name}")
        if not (start < end <= start + _LONGEST[spec.span] and start <= counted <= end):
            raise ValueError(f"its times do not make a {spec.span.lower()}")
        if zlib.crc32(spec.totals.encode()) != spec.checksum:
            raise ValueError("its totals do not match their checksum")
        self.id, self.totals, self.time_zone, self.full = found, spec.totals, spec.time_zone, spec.full
        self.counted_until, self.complete_until = counted, complete

    def rows(self) -> list[Row]:
        """They are parsed each time, since the text takes a fifth of their memory."""
        try:
            return list(rows.decode(self.totals))
        except (ValueError, csv.Error) as error:
            logger.warning("UsageTotal %s is left out: %s", self.key.name, error)
            return []

    @property
    def reference(self) -> Obj:
        """What a write needs in order to name this version."""
        return {"metadata": {"name": self.key.name, "uid": self.uid, "resourceVersion": str(self.version)}}


@lru_cache(maxsize=16384)
def _prefixes(account: Account) -> tuple[str, ...]:
    """Returns the shards that an account can be in, shortest first. Stored shards depend on this hash."""
    digest = hashlib.sha256("\n".join(account).encode()).digest()
    digits = "".join(str(byte % 4) for byte in digest[:MAX_DEPTH])
    return tuple(digits[:length] for length in range(MAX_DEPTH + 1))


Shards = Mapping[str, ShardRecord]  # of one period


class StoredTotals:
    """An index of the UsageTotals. Its inner maps are replaced and never changed, so a copy is cheap."""

    def __init__(self) -> None:
        self.days: dict[Period, Shards] = {}
        self.months: dict[Period, Shards] = {}
        self.unreadable: dict[str, ShardRecord] = {}  # by name

    def copy(self) -> Self:
        copy = type(self)()
        copy.days, copy.months, copy.unreadable = dict(self.days), dict(self.months), dict(self.unreadable)
        return copy

    def _of(self, span: Span) -> dict[Period, Shards]:
        return self.days if span == "Day" else self.months

    def get(self, shard: ShardId) -> ShardRecord | None:
        return self._of(shard.span).get(shard.period, {}).get(shard.shard)

    def add(self, record: ShardRecord) -> None:
        if record.id is None:
            self.unreadable[record.key.name] = record
        else:
            periods = self._of(record.id.span)
            periods[record.id.period] = {**periods.get(record.id.period, {}), record.id.shard: record}

    def remove(self, record: ShardRecord) -> None:
        if record.id is None:
            del self.unreadable[record.key.name]
            return
        periods = self._of(record.id.span)
        if rest := {n: other for n, other in periods.pop(record.id.period).items() if other is not record}:
            periods[record.id.period] = rest

    def days_of(self, month: Period) -> list[Period]:
        """A day that a change of time zone has left across two months is in the one that has most of it."""
        return sorted(day for day in self.days if month.start <= day.middle < month.end)

    def is_folded(self, month: Period) -> bool:
        """A month's first page is written last. From then on its pages count, and its days do not."""
        return "" in self.months.get(month, ()) or not self.days_of(month)

    def in_force(self) -> list[tuple[ShardId, ShardRecord]]:
        """Returns the shards whose totals add up to all that is stored, oldest first."""
        folded = [month for month in self.months if self.is_folded(month)]
        replaced = {day for month in folded for day in self.days_of(month)}
        periods = [*(self.months[m] for m in folded), *(s for d, s in self.days.items() if d not in replaced)]
        found = [(record.id, record) for shards in periods for record in shards.values() if record.id]
        return sorted(found, key=lambda each: each[0].period)

    def days_between(self, calendar: Calendar, start: int, end: int) -> Iterator[Period]:
        """Stored days keep their bounds when the time zone changes, and the next day is cut to fit."""
        while start < end:
            day = next((each for each in reversed(self.days) if each.start <= start < each.end), None)
            if day is None:
                whole = calendar.day(start)
                day = Period(
                    max([whole.start, *(each.end for each in self.days if each.end <= start)]),
                    min([whole.end, *(each.start for each in self.days if each.start > start)]),
                )
            yield day
            start = day.end

    def locate(self, account: Account, day: Period) -> tuple[str, int]:
        """Returns the shard that takes an account's further use, and the moment up to which that is counted."""
        shards, prefixes = self.days.get(day, {}), _prefixes(account)
        depth, counted_until = 0, day.start
        for length, prefix in enumerate(prefixes):
            if record := shards.get(prefix):
                depth, counted_until = length + record.full, max(counted_until, record.counted_until)
            elif self.unreadable and ShardId("Day", day, prefix).name in self.unreadable:
                depth = length + 1
        return prefixes[min(depth, MAX_DEPTH)], counted_until
