"""Parses a table's cells. Each parser returns None for an unknown value, and raises ValueError for a bad one."""

import functools
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from fractions import Fraction

from sluice.api.quantity import parse_amount, parse_quantity
from sluice.api.scalars import parse_span

_UNKNOWN = {
    *("", "-", "-1", "-1.0", "na", "n/a", "nan", "nat", "none", "null", "unknown"),
    *("unlimited", "infinite", "partition_limit", "invalid"),  # what sacct prints instead of a time limit
}
TIME_UNITS = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("", "s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), 3600.0),
    **dict.fromkeys(("d", "days"), 86400.0),
}
# Maps each spelling to the suffix of a Kubernetes quantity.
AMOUNT_UNITS = {
    **dict.fromkeys(("", "b", "bytes", "cores", "count"), ""),
    **dict.fromkeys(("m", "milli", "millis", "millicores"), "m"),
    "k": "k",
    "kb": "k",
    "mb": "M",
    "g": "G",
    "gb": "G",
    "t": "T",
    "tb": "T",
    **{f"{prefix.lower()}{end}": f"{prefix}i" for prefix in "KMGT" for end in ("i", "ib")},
}
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_CLOCK = re.compile(r"(?:([0-9]{1,6})(?:-| days?,? ))?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_SHORT_CLOCK = re.compile(r"([0-9]{1,6}):([0-5][0-9](?:\.[0-9]+)?)")
_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[ T]+([0-9]{1,2})(?=:))?")
_COMPACT_DATE = re.compile(
    r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])((?:[0-5][0-9]){0,3})"
)
_WITH_UNIT = re.compile(r"([0-9.,]+) ?([A-Za-z]+)")


def is_unknown(text: str) -> bool:
    return text.lower() in _UNKNOWN


def number(text: str) -> str | None:
    """Returns the number in plain notation, or None if the text is not a number."""
    if _PLAIN.fullmatch(text):
        return text
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError("has a comma that may mark decimals or thousands: write it without one")
    if re.fullmatch(r"-?[0-9]+,[0-9]+", text):
        return text.replace(",", ".")
    if re.fullmatch(r"[0-9]{1,3}(?:[, '\u00a0\u202f][0-9]{3})+(?:\.[0-9]+)?", text):
        return re.sub(r"[^0-9.]", "", text)
    return None


def is_short_clock(text: str) -> bool:
    return bool(_SHORT_CLOCK.fullmatch(text))


def duration(text: str, unit: str) -> float | None:
    """Returns seconds. As in Slurm, 30:00 is minutes and seconds, unless `unit` is hours."""
    if is_unknown(text):
        return None
    if plain := number(text):
        if float(plain) < 0:
            raise ValueError("is negative")
        return float(plain) * TIME_UNITS[unit]
    if clock := _CLOCK.fullmatch(text):
        return sum(float(n or 0) * size for n, size in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    if clock := _SHORT_CLOCK.fullmatch(text):
        return (int(clock[1]) * 60 + float(clock[2])) * (60 if TIME_UNITS[unit] == 3600 else 1)
    try:
        return parse_span(text.lower())
    except ValueError:
        raise ValueError("is not a duration, such as 90, 1h30m, 01:30:00 or 2-00:00:00") from None


def timestamp(text: str, unit: str) -> float | None:
    """Returns seconds. `unit` may be a strptime format, and a date without a zone is in UTC."""
    if is_unknown(text):
        return None
    if "%" not in unit and (number(text) or _CLOCK.fullmatch(text)):
        return duration(text, unit)
    try:
        if "%" in unit:
            date = datetime.strptime(text, unit)
        else:
            date = datetime.fromisoformat(_padded(text.upper().removesuffix(" UTC")))
    except ValueError:
        raise ValueError(
            f"does not match {unit}"
            if "%" in unit
            else "is neither a number nor a date like 2026-01-31 14:00: give its format as the unit, "
            "as in --column 'submit=HEADER:%d/%m/%Y %H:%M'"
        ) from None
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()


def _padded(text: str) -> str:
    """Pads a date such as 2026/3/2 9:00, as people and spreadsheets write it, into ISO format."""
    if not (parts := _DATE.match(text)):
        return text
    hour = f" {parts[4]:0>2}" if parts[4] else ""
    return f"{parts[1]}-{parts[2]:0>2}-{parts[3]:0>2}{hour}{text[parts.end() :]}"


def other_reading(times: Sequence[float]) -> tuple[str, str] | None:
    """Returns what a column of bare numbers may hold instead of seconds, and the unit that would say so."""
    first, last = min(times), max(times)
    if all(time.is_integer() and _COMPACT_DATE.fullmatch(f"{time:.0f}") for time in times):
        return "dates without separators", "%Y%m%d%H%M%S"[: len(f"{last:.0f}") - 2]
    # Spreadsheets count days from 1900, so this century's dates would pass for half a day of seconds.
    if 36526 <= first <= last < min(73051, first + 3660) and any(time % 1 for time in times):
        return "a spreadsheet's day numbers", "d"
    # Read as seconds, even the smallest of these thresholds would be over 3,000 years.
    for least, name, unit in ((1e17, "nano", "ns"), (1e14, "micro", "us"), (1e11, "milli", "ms")):
        if last >= least:
            return f"{name}seconds", unit
    return None


def integer(text: str) -> int | None:
    if text != "-1" and is_unknown(text):
        return None
    plain = number(text)
    if plain is None or Fraction(plain).denominator != 1:
        raise ValueError("is not a whole number")
    return int(Fraction(plain))


@functools.lru_cache(maxsize=4096)
def amount(resource: str, text: str, unit: str) -> int | None:
    """Returns the amount in the scheduler's units. A unit in the cell overrides the column's."""
    if is_unknown(text):
        return None
    if plain := number(text):
        scaled = parse_quantity(plain) * parse_quantity(f"1{amount_suffix(unit)}")
        found = math.ceil(scaled * parse_amount(resource, 1))
        # Kubernetes itself prints 1.1Gi as 1181116006400m, so only a tiny amount counts as a mistake.
        if amount_suffix(unit) == "m" and is_too_few_bytes(resource, found):
            raise ValueError("is in thousandths of a byte: for megabytes, write M or Mi")
    else:
        parts = _WITH_UNIT.fullmatch(text)
        if not (parts and (plain := number(parts[1])) and amount_suffix(parts[2])):
            raise ValueError("is not an amount, such as 2, 500m or 4Gi")
        return amount(resource, plain, parts[2])
    if found < 0:
        raise ValueError("is negative")
    return found


def is_too_few_bytes(resource: str, amount: float) -> bool:
    return resource in ("memory", "ephemeral-storage") and 0 < amount < 10**6


def amount_suffix(unit: str) -> str | None:
    """Returns the quantity suffix for a unit. Case matters only between `m` and `M`."""
    return "M" if unit == "M" else AMOUNT_UNITS.get(unit.lower())
