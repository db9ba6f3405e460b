"""Kubernetes quantities ("500m", "4Gi", "1e3"), read exactly."""

import functools
import math
import re
import reprlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

_SUFFIXES = {
    "": Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_GRAMMAR = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]))?"
)

# Both are far beyond any real amount. They bound the size of the integers that a value can make us build.
_MAX_EXPONENT = 999
_MAX_LENGTH = 1000
# Shares and usage histories are floats, which end at 1e308. Sums and products of quantities must stay below that.
_LARGEST = Fraction(10**100)


def parse_quantity(value: str | int | float) -> Fraction:
    """Returns the exact value, capped at 1e100. Anything but a quantity, whatever its type, raises ValueError."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    match = _GRAMMAR.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise ValueError(f"{reprlib.repr(value)} is not a quantity, such as 2, 500m, 4Gi or 4G")
    number, exponent, suffix = match.groups()
    if exponent is None:
        exact = Fraction(number) * _SUFFIXES[suffix or ""]
    elif abs(int(exponent)) > _MAX_EXPONENT:
        raise ValueError(f"{reprlib.repr(value)} has an exponent beyond {_MAX_EXPONENT}")
    else:
        exact = Fraction(number) * Fraction(10) ** int(exponent)
    return max(-_LARGEST, min(exact, _LARGEST))


def parse_amount(resource: str, value: str | int | float) -> int:
    """Returns a quantity in the scheduler's units: millicores for cpu and whole units otherwise, rounded up."""
    scale = 1000 if resource == "cpu" else 1
    try:
        return _scaled(value, scale)
    except TypeError:
        # A list or a map cannot key the cache; let the parser say what is wrong with it.
        return math.ceil(parse_quantity(value) * scale)


@functools.lru_cache(maxsize=4096, typed=True)
def _scaled(value: str | int | float, scale: int) -> int:
    return math.ceil(parse_quantity(value) * scale)


def quantity_problems(value: Any, path: str) -> Iterator[str]:
    """Yields "path: cause" unless the value is a quantity of zero or more."""
    try:
        # The cached amount decides the usual case, but it rounds a tiny negative value up to zero.
        if parse_amount("", value) <= 0 and parse_quantity(value) < 0:
            yield f"{path}: must not be negative, but is {value}"
    except ValueError as error:
        yield f"{path}: {error}"
