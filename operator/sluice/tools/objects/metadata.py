"""Names and owners of objects of any kind."""

from collections.abc import Iterable

from sluice.api.base import Obj
from sluice.text import abbreviated

_NAMES_SHOWN = 5


def name_of(obj: Obj) -> str:
    """Returns NAMESPACE/NAME, or just the name of a cluster-scoped object."""
    return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))


def listed(objects: Iterable[Obj]) -> str:
    return abbreviated([name_of(obj) for obj in objects], _NAMES_SHOWN)


def owners_of(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def owner_uids(objects: Iterable[Obj]) -> set[str]:
    return {owner["uid"] for obj in objects for owner in owners_of(obj)}


def owner_kinds(obj: Obj) -> set[tuple[str, str]]:
    """Returns the apiVersion and kind of each owner."""
    return {(owner["apiVersion"], owner["kind"]) for owner in owners_of(obj)}
