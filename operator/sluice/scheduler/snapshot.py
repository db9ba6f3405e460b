"""Copies the scheduler's records for `Scheduler.snapshot`.

This is `copy.deepcopy` made fit for a large scheduler. It shares everything that is immutable, forks the
copy-on-write node cache, does not recurse from record to record, and can leave out whole root cohorts. It finds
fields by itself, so a new field needs no code here. A frozen dataclass or a frozenset is shared, and therefore
must never refer to a mutable record.
"""

from collections.abc import Iterable
from enum import Enum
from functools import cache
from types import GeneratorType, MappingProxyType, MemberDescriptorType, MethodType, NoneType
from typing import Any, TypeVar

from sluice.scheduler.heap import LazyHeap
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.types import FlavorResource, Key

T = TypeVar("T")

_IMMUTABLE = (NoneType, int, float, str, frozenset, range, Enum, MappingProxyType, Key, FlavorResource)
_LEFT_OUT: Any = object()


def copy_records(top: T, left_out: Iterable[object] = ()) -> T:
    """Returns a copy of `top` and of all that it refers to. A suspended generator becomes None.

    The collections of the copy lack the records in `left_out`, and every record whose `queue` is among those.
    """
    copier = _Copier(left_out)
    result: T = copier.copy(top)
    while copier.unfilled:
        copier.fill(*copier.unfilled.pop())
    return result


class _Copier:
    def __init__(self, left_out: Iterable[object]) -> None:
        self._copies: dict[int, Any] = dict.fromkeys(map(id, left_out), _LEFT_OUT)  # by the original's id
        self.unfilled: list[tuple[Any, Any]] = []  # records, each with a copy that has no fields yet

    def copy(self, value: Any) -> Any:
        kind: type = type(value)
        if _is_immutable(kind):
            return value
        found = self._copies.get(id(value))
        if found is None:
            found = self._copies[id(value)] = self._create(value, kind)
        return found

    def _create(self, value: Any, kind: Any) -> Any:
        if isinstance(value, tuple):
            if all(map(_is_immutable, map(type, value))):
                return value
            items = list(map(self.copy, value))
            return _LEFT_OUT if _LEFT_OUT in items else tuple.__new__(kind, items)
        if isinstance(value, dict):
            pairs = zip(map(self.copy, value), map(self.copy, value.values()), strict=True)
            kept = {key: item for key, item in pairs if key is not _LEFT_OUT and item is not _LEFT_OUT}
            return kept if kind is dict else kind(kept)
        if isinstance(value, (list, set)):
            return kind(item for item in map(self.copy, value) if item is not _LEFT_OUT)
        if kind is NodeCache:
            return value.snapshot()
        if kind is MethodType:
            return MethodType(value.__func__, self.copy(value.__self__))
        if kind is GeneratorType:
            return None
        if self._copies.get(id(getattr(value, "queue", None))) is _LEFT_OUT:
            return _LEFT_OUT
        # This raises TypeError for a built-in type that no case above handles.
        record = object.__new__(kind)
        self.unfilled.append((value, record))
        return record

    def fill(self, original: Any, record: Any) -> None:
        if isinstance(original, LazyHeap):
            record.fill_from(original, self.copy, skip=_LEFT_OUT)
            return
        kind: type = type(original)
        for name in _slots(kind) or vars(original):
            setattr(record, name, self.copy(getattr(original, name)))


@cache
def _is_immutable(kind: type) -> bool:
    parameters = getattr(kind, "__dataclass_params__", None)
    return parameters.frozen if parameters else issubclass(kind, _IMMUTABLE)


@cache
def _slots(kind: type) -> list[str]:
    return [name for name in dir(kind) if isinstance(getattr(kind, name), MemberDescriptorType)]
