"""Kueue's annotation that keeps work out of its queue until other controllers have each removed their name from it."""

import re

from sluice.api import cel, keys
from sluice.api.cel import Rule
from sluice.api.schema import SUBDOMAIN

_LONGEST = 63
_PATH = r"[A-Za-z0-9/._~%!$&'()*+;=:-]+"


def validate(value: str) -> None:
    """Raises ValueError."""
    names = [name.strip() for name in value.split(",")] if value else []
    for name in names:
        domain, _, path = name.partition("/")
        if len(name) > _LONGEST or not (re.fullmatch(SUBDOMAIN, domain) and re.fullmatch(_PATH, path)):
            raise ValueError(
                f"{keys.ADMISSION_GATED_BY} lists names such as example.com/quota-check, "
                f"of up to {_LONGEST} characters, and {name!r} is not one"
            )
    if len(set(names)) < len(names):
        raise ValueError(f"{keys.ADMISSION_GATED_BY} lists a name twice")


def only_removed() -> Rule:
    """A gate that came later might come after the admission, and so hold nothing."""
    new, old = (cel.annotation(obj, keys.ADMISSION_GATED_BY) for obj in ("object", "oldObject"))
    return (
        f"{new} == {old} || {new} == '' "
        f"|| {old} != '' && {new}.split(',').all(gate, {old}.split(',').exists(was, was.trim() == gate.trim()))",
        f"names can be removed from {keys.ADMISSION_GATED_BY}, but not added once the work is created",
    )
