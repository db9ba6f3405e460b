"""Parses counts, flags and durations where every value is text: in labels, annotations and arguments."""

import re

LARGEST_INT32 = 2**31 - 1

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]+)?)"
_SPAN = re.compile("".join(rf"(?:{_NUMBER}{unit} ?)?" for unit in _UNITS))


def parse_count(text: str, most: int = LARGEST_INT32) -> int | None:
    """Returns a whole number from 0 to `most`, or None. `int` alone would accept signs, spaces and any script."""
    if not (text.isascii() and text.isdigit()) or len(digits := text.lstrip("0")) > len(str(most)):
        return None
    return count if (count := int(digits or "0")) <= most else None


def parse_flag(text: str) -> bool | None:
    """Returns the value of "true" or "false", in any case, or None."""
    return {"true": True, "false": False}.get(text.lower())


def parse_span(text: str) -> float:
    """Returns the seconds in a bare number, or in parts such as 1d12h. Raises ValueError."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    match = _SPAN.fullmatch(text)
    if not (text and match):
        raise ValueError(f"{text!r} is not a duration, such as 90 (seconds), 5m, 1h30m or 2d")
    return sum(float(n) * size for n, size in zip(match.groups(), _UNITS.values(), strict=True) if n)


def format_span(seconds: float) -> str:
    """Formats seconds in their two largest units, such as 2h5m."""
    left, parts = round(seconds), list[str]()
    for unit, size in _UNITS.items():
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"
