"""Objects as an administrator is told of them."""

from collections.abc import Sequence

from sluice.api.base import Obj

_NAMES_SHOWN = 5


def name_of(obj: Obj) -> str:
    return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))


def listed(objects: Sequence[Obj]) -> str:
    more = f" and {len(objects) - _NAMES_SHOWN} more" if len(objects) > _NAMES_SHOWN else ""
    return ", ".join(map(name_of, objects[:_NAMES_SHOWN])) + more
