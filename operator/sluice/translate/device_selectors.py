"""Evaluates the CEL selectors of device classes and requests, with the functions that Kubernetes adds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from sluice.api.base import Obj
from sluice.api.quantity import parse_quantity
from sluice.scheduler.nodes.dra import Device

if TYPE_CHECKING:
    import cel


class _Attribute(NamedTuple):
    section: str  # attributes or capacity
    domain: str
    name: str
    kind: str  # int, bool, string, version or quantity
    value: Any


_interned_attribute = lru_cache(maxsize=4096, typed=True)(_Attribute)


class _DeviceView(NamedTuple):
    """All that a selector can see of a device, in a hashable form."""

    driver: str
    shareable: bool
    values: tuple[_Attribute, ...]


def device_attributes(driver: str, device: Obj) -> _DeviceView:
    values = []
    for section in ("attributes", "capacity"):
        for qualified, stated in sorted((device.get(section) or {}).items()):
            domain, _, name = qualified.rpartition("/")
            typed = {"quantity": stated["value"]} if section == "capacity" else stated
            kind, value = next(iter(typed.items()))
            value = tuple(value) if isinstance(value, list) else value
            values.append(_interned_attribute(section, domain or driver, name, kind, value))
    return _DeviceView(driver, bool(device.get("allowMultipleAllocations")), tuple(values))


@dataclass(frozen=True, slots=True)
class CelSelector:
    expression: str

    def __call__(self, device: Device) -> bool | None:
        view = cast(_DeviceView, device.attributes)
        if _reads_by_name(self.expression):
            # Without the attributes that it ignores, such as serial numbers, most devices share one cached result.
            named = tuple(each for each in view.values if each.name in self.expression)
            view = _DeviceView(view.driver, view.shareable, named)
        return _evaluate(self.expression, view)

    def __str__(self) -> str:
        return repr(self.expression if len(self.expression) <= 80 else f"{self.expression[:77]}...")


_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
# Matches whatever could read an attribute without naming it: counting, walking or comparing a map, or a computed key.
_INDIRECT = re.compile(
    r"""\b(size|all|exists|exists_one|map|filter)\s*\(|[+{\\]|\[\s*[^'"\s\d]|\bin\s+device"""
)


@lru_cache(maxsize=1024)
def _reads_by_name(expression: str) -> bool:
    return not _INDIRECT.search(expression)


def _expand_bindings(expression: str) -> str:
    """Rewrites `cel.bind(x, value, body)`, a macro that the library lacks, as `[value].map(x, body)[0]`."""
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
def _evaluate(expression: str, view: _DeviceView) -> bool | None:
    if (program := _compile(expression)) is None:
        return None
    # A domain that the device does not have is an empty map, not an error.
    domains = [literal[1:-1] for literal in re.findall(_STRING, expression)]
    device: Obj = {"driver": view.driver, "allowMultipleAllocations": view.shareable}
    for section in ("attributes", "capacity"):
        device[section] = {domain: {} for domain in domains}
    try:
        for section, domain, name, kind, value in view.values:
            parsed = _PARSERS[kind](value) if kind in _PARSERS else value
            device[section].setdefault(domain, {})[name] = parsed
        verdict = program.execute({**_FUNCTIONS, "device": device})
    except Exception:  # the library raises whichever built-in exception is nearest to the CEL error
        return None
    return verdict if isinstance(verdict, bool) else None


# The library has no custom types. Quantities and versions are normalized maps, so that `==` compares their values.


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


_PARSERS = {"quantity": _quantity, "version": _semver}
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
