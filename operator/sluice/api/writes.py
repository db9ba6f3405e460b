"""Changes to the cluster, as values. Whoever decides them performs no I/O."""

from dataclasses import dataclass

from sluice.api.base import Obj
from sluice.api.resources import Resource


@dataclass(frozen=True, slots=True)
class Create:
    resource: Resource
    obj: Obj


@dataclass(frozen=True, slots=True)
class Update:
    """Takes effect only on the very version of the object that `obj` is."""

    resource: Resource
    obj: Obj
    patch: Obj  # a JSON merge patch
    subresource: str = ""


@dataclass(frozen=True, slots=True)
class Delete:
    resource: Resource
    obj: Obj


Write = Create | Update | Delete


@dataclass(frozen=True, slots=True)
class Event:
    about: Obj
    reason: str
    message: str
    warning: bool = False
    routine: bool = True  # may be dropped in a burst


def merge_patch(old: Obj, new: Obj) -> Obj:
    """What turns `old` into `new`; empty when they are equal."""
    patch: Obj = {key: None for key in old if key not in new}
    for key, value in new.items():
        before = old.get(key)
        if value != before:
            patch[key] = (
                merge_patch(before, value) if isinstance(before, dict) and isinstance(value, dict) else value
            )
    return patch


def with_finalizer(resource: Resource, obj: Obj, finalizer: str, wanted: bool) -> list[Write]:
    present = obj["metadata"].get("finalizers", [])
    if (finalizer in present) == wanted:
        return []
    finalizers = [*present, finalizer] if wanted else [name for name in present if name != finalizer]
    return [Update(resource, obj, {"metadata": {"finalizers": finalizers}})]
