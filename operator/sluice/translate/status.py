"""The conditions of an object of any kind, as its JSON has them."""

from sluice.api.base import Obj


def conditions_of(obj: Obj) -> list[Obj]:
    return (obj.get("status") or {}).get("conditions") or []


def condition(obj: Obj, kind: str) -> Obj:
    """Empty if it has none of this type."""
    return next((each for each in conditions_of(obj) if each["type"] == kind), {})


def holds(obj: Obj, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"
