"""Evaluates the CEL selectors of device classes and requests, with the functions that Kubernetes adds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from sluice.api.base import Obj
from sluice.api.quantity import parse_quantity
from sluice.scheduler.nodes.dra.index import Device

if TYPE_CHECKING:
    import cel


class Trait(NamedTuple):
    section: str  # attributes or capacity
    domain: str
    name: str
    kind: str  # int, bool, string, version or quantity
    value: Any


class Traits(NamedTuple):
    """All that a selector can see of a device."""

    driver: str
    shareable: bool
    values: tuple[Trait, ...]


def traits(driver: str, device: Obj) -> Traits:
    values = []
    for section in ("attributes", "capacity"):
        for qualified, stated in sorted((device.get(section) or {}).items()):
            domain, _, name = qualified.rpartition("/")
            kind, value = (
                ("quantity", stated["value"]) if section == "capacity" else next(iter(stated.items()))
            )
            value = tuple(value) if isinstance(value, list) else value
            values.append(_shared(section, domain or driver, name, kind, value))
    return Traits(driver, bool(device.get("allowMultipleAllocations")), tuple(values))


_shared = lru_cache(maxsize=4096, typed=True)(Trait)


@dataclass(frozen=True, slots=True)
class CelSelector:
    expression: str

    def __call__(self, device: Device) -> bool | None:
        seen = cast(Traits, device.traits)
        if _reads_by_name(self.expression):
            # Without their serial numbers, a fleet's devices come to a handful of evaluations.
            named = tuple(trait for trait in seen.values if trait.name in self.expression)
            seen = Traits(seen.driver, seen.shareable, named)
        return _evaluate(self.expression, seen)

    def __str__(self) -> str:
        return repr(self.expression if len(self.expression) <= 80 else f"{self.expression[:77]}...")


_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
# Whatever could count or walk a map, compare it whole, or compute a key.
_INDIRECT = re.compile(
    r"""\b(size|all|exists|exists_one|map|filter)\s*\(|[+{\\]|\[\s*[^'"\s\d]|\bin\s+device"""
)


@lru_cache(maxsize=1024)
def _reads_by_name(expression: str) -> bool:
    return not _INDIRECT.search(expression)


def _expand_bindings(expression: str) -> str:
    """The library lacks the macro `cel.bind(x, value, body)`, which is `[value].map(x, body)[0]`."""
    opened: list[list[int]] = []  # for each open bracket, where it starts and where its commas are
    for token in re.finditer(rf"{_STRING}|//.*|cel\s*\.\s*bind\s*\(|[(\[{{,}}\])]", expression):
        word = token.group()
        if word in "([{" or word.startswith("cel"):
            opened.append([token.start()])
        elif word == "," and opened:
            opened[-1].append(token.start())
        elif word in ")]}" and opened:
            start, *commas = opened.pop()
            if expression[start] == "c" and len(commas) == 2:
                name = expression[expression.index("(", start) + 1 : commas[0]]
                value, body = expression[commas[0] + 1 : commas[1]], expression[commas[1] + 1 : token.start()]
                expanded = f"[{value}].map({name}, {body})[0]"
                return _expand_bindings(expression[:start] + expanded + expression[token.end() :])
    return expression


@lru_cache(maxsize=256)
def _compile(expression: str) -> "cel.Program | None":
    import cel  # slow to import, and most clusters have no selectors

    try:
        return cel.compile(_expand_bindings(expression))
    except (ValueError, RecursionError):
        return None


@lru_cache(maxsize=65536)
def _evaluate(expression: str, seen: Traits) -> bool | None:
    program = _compile(expression)
    if program is None:
        return None
    # A domain that the device does not have is an empty map, not an error.
    domains = [literal[1:-1] for literal in re.findall(_STRING, expression)]
    device: Obj = {"driver": seen.driver, "allowMultipleAllocations": seen.shareable}
    for section in ("attributes", "capacity"):
        device[section] = {domain: {} for domain in domains}
    try:
        for section, domain, name, kind, value in seen.values:
            device[section].setdefault(domain, {})[name] = _TYPED[kind](value) if kind in _TYPED else value
        verdict = program.execute({**_FUNCTIONS, "device": device})
    except Exception:  # the library raises whichever built-in exception is nearest to the CEL error
        return None
    return verdict if isinstance(verdict, bool) else None


# The library has no custom types. These two are maps in a normal form, so that `==` compares their values.


def _quantity(text: str) -> Obj:
    return {"quantity": str(parse_quantity(text))}


def _amount(value: Obj | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _semver(text: str) -> Obj:
    match = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", text)
    if match is None:
        raise ValueError(f"{text!r} is not a semantic version")
    return {"version": [int(part) for part in match.groups()[:3]], "prerelease": match[4] or ""}


def _order(value: Obj) -> Any:
    if "quantity" in value:
        return _amount(value)
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in value["prerelease"].split(".")]
    return value["version"], not value["prerelease"], parts


def _compare(one: Obj, other: Obj) -> int:
    return int(_order(one) > _order(other)) - int(_order(one) < _order(other))


def _integer(value: Obj) -> int:
    if _amount(value).denominator != 1:
        raise ValueError("the quantity is not an integer")
    return int(_amount(value))


_TYPED = {"quantity": _quantity, "version": _semver}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": _quantity,
    "semver": _semver,
    "compareTo": _compare,
    "isGreaterThan": lambda one, other: _compare(one, other) > 0,
    "isLessThan": lambda one, other: _compare(one, other) < 0,
    "add": lambda one, other: {"quantity": str(_amount(one) + _amount(other))},
    "sub": lambda one, other: {"quantity": str(_amount(one) - _amount(other))},
    "sign": lambda value: _compare(value, {"quantity": "0"}),
    "isInteger": lambda value: _amount(value).denominator == 1,
    "asInteger": _integer,
    "asApproximateFloat": lambda value: float(_amount(value)),
    "major": lambda value: value["version"][0],
    "minor": lambda value: value["version"][1],
    "patch": lambda value: value["version"][2],
    "lowerAscii": lambda text: text.encode().lower().decode(),
    "upperAscii": lambda text: text.encode().upper().decode(),
    "trim": str.strip,
}
