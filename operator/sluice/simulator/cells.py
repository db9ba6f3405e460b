"""The values in a table's cells. Each reader gives None for an unknown one, and raises ValueError for a bad one."""

import functools
import math
import re
from datetime import UTC, datetime
from fractions import Fraction

from sluice.api.durations import parse_span
from sluice.api.quantity import parse_amount, parse_quantity

_UNKNOWN = {
    "",
    "-",
    "-1",
    "-1.0",
    "na",
    "n/a",
    "nan",
    "nat",
    "none",
    "null",
    "unknown",
    "unlimited",
    "infinite",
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
# To the suffixes of Kubernetes quantities.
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
_WITH_UNIT = re.compile(r"([0-9.,]+) ?([A-Za-z]+)")


def is_unknown(text: str) -> bool:
    return text.lower() in _UNKNOWN


def number(text: str) -> str | None:
    """In plain notation, if it is one."""
    if _PLAIN.fullmatch(text):
        return text
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError("has a comma that may mark decimals or thousands: write it without one")
    if re.fullmatch(r"-?[0-9]+,[0-9]+", text):
        return text.replace(",", ".")
    if re.fullmatch(r"[0-9]{1,3}(?:[, '\u00a0\u202f][0-9]{3})+(?:\.[0-9]+)?", text):
        return re.sub(r"[^0-9.]", "", text)
    return None


def span(text: str, unit: str) -> float | None:
    if is_unknown(text):
        return None
    if plain := number(text):
        if float(plain) < 0:
            raise ValueError("is negative")
        return float(plain) * TIME_UNITS[unit]
    if clock := _CLOCK.fullmatch(text):
        return sum(float(n or 0) * size for n, size in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    try:
        return parse_span(text.lower())
    except ValueError:
        raise ValueError("is not a duration, such as 90, 1h30m, 01:30:00 or 2-00:00:00") from None


def moment(text: str, unit: str) -> float | None:
    """`unit` may be a strptime format. A date without a zone is in UTC."""
    if is_unknown(text):
        return None
    if "%" not in unit and (number(text) or _CLOCK.fullmatch(text)):
        return span(text, unit)
    try:
        if "%" in unit:
            date = datetime.strptime(text, unit)
        else:
            iso = re.sub(r"^([0-9]{4})/([0-9]{2})/", r"\1-\2-", text.upper().removesuffix(" UTC"))
            date = datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError(
            f"does not match {unit}"
            if "%" in unit
            else "is neither a number nor a date like 2026-01-31 14:00: give its format as the unit, "
            "as in --column 'submit=HEADER:%d/%m/%Y %H:%M'"
        ) from None
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()


def whole(text: str) -> int | None:
    if text != "-1" and is_unknown(text):
        return None
    plain = number(text)
    if plain is None or Fraction(plain).denominator != 1:
        raise ValueError("is not a whole number")
    return int(Fraction(plain))


@functools.lru_cache(maxsize=4096)
def amount(resource: str, text: str, unit: str) -> int | None:
    """In the engine's units. A unit in the cell outranks the column's."""
    if is_unknown(text):
        return None
    if plain := number(text):
        scaled = parse_quantity(plain) * parse_quantity(f"1{amount_suffix(unit)}")
        found = math.ceil(scaled * parse_amount(resource, 1))
    else:
        parts = _WITH_UNIT.fullmatch(text)
        if not (parts and (plain := number(parts[1])) and amount_suffix(parts[2])):
            raise ValueError("is not an amount, such as 2, 500m or 4Gi")
        return amount(resource, plain, parts[2])
    if found < 0:
        raise ValueError("is negative")
    return found


def amount_suffix(unit: str) -> str | None:
    """Only `m` and `M` differ by their case."""
    return "M" if unit == "M" else AMOUNT_UNITS.get(unit.lower())
