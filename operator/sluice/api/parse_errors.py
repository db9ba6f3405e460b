"""Rewords pydantic's errors as "field.path: cause", for people who write YAML."""

import difflib
import re
import reprlib
from collections.abc import Collection, Iterable

from pydantic import AfterValidator, ValidationError
from pydantic_core import ErrorDetails

_EXPECTED = {
    "model": "a map",
    "dict": "a map",
    "list": "a list",
    "string": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
}


def matching(pattern: str, what: str) -> AfterValidator:
    """Returns a validator whose error says what the text should be, rather than showing the pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


def field_path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def closest(word: str, known: Collection[str], cutoff: float = 0.7) -> str | None:
    """Returns the known word that this may be a typo of. `cutoff` is difflib's, from 0 to 1."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def suggestion(word: str, known: Collection[str]) -> str:
    close = closest(word, known)
    return f"did you mean {close}?" if close else f"expected one of {', '.join(known)}"


def describe(error: ValidationError, within: str = "") -> list[str]:
    """Returns one line for each invalid field. `within` is the path of the value that was parsed."""
    causes: dict[str, str] = {}
    for detail in error.errors():
        # A quantity fails once for each member of its union, and pydantic adds the member to the path.
        steps = [step for step in detail["loc"] if step not in ("str", "int", "[key]")]
        causes.setdefault(field_path([within, *steps] if within else steps), _cause(detail))
    return [f"{path}: {cause}" if path else cause for path, cause in causes.items()]


def _cause(detail: ErrorDetails) -> str:
    if detail["type"] == "missing":
        return "is required"
    if detail["type"] == "extra_forbidden":
        return "unknown field"
    if detail["type"] == "value_error":
        return str(detail["ctx"]["error"])
    expected = _EXPECTED.get(detail["type"].partition("_")[0])
    cause = f"must be {expected}" if expected else detail["msg"].replace("Input should", "must", 1)
    return f"{cause}, not {reprlib.repr(detail['input'])}"
