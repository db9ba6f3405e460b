"""Reads fields of pod specs that nothing has validated. A wrong type raises ValueError with the field's path."""

from collections.abc import Sequence
from typing import Any

from sluice.api.base import Obj


def _type_error(path: str, key: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"{path}.{key} must be {expected}, not {value!r:.60}".lstrip("."))


def section(parent: Obj, key: str, path: str) -> Obj:
    if (value := parent.get(key)) is None:
        return {}
    if not isinstance(value, dict):
        raise _type_error(path, key, "an object", value)
    return value


def objects(value: Any, path: str) -> Sequence[Obj]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple):
        raise _type_error("", path, "a list", value)
    for index, item in enumerate(value):
        if not isinstance(item, dict):
            raise _type_error("", f"{path}[{index}]", "an object", item)
    return value


def entries(parent: Obj, key: str, path: str) -> Sequence[Obj]:
    value = parent.get(key)
    return () if value is None else objects(value, f"{path}.{key}")


def text(parent: Obj, key: str, path: str, default: str = "") -> str:
    value = parent.get(key)
    if value is not None and not isinstance(value, str):
        raise _type_error(path, key, "a string", value)
    return value or default


def integer(parent: Obj, key: str, path: str, default: int = 0) -> int:
    if (value := parent.get(key)) is None:
        return default
    if type(value) is not int:
        raise _type_error(path, key, "an integer", value)
    return value


def texts(parent: Obj, key: str, path: str) -> tuple[str, ...]:
    if (value := parent.get(key)) is None:
        return ()
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _type_error(path, key, "a list of strings", value)
    return tuple(value)


def pairs(parent: Obj, key: str, path: str) -> tuple[tuple[str, str], ...]:
    """Returns the items of a map of strings, sorted by key."""
    values = section(parent, key, path)
    for name, value in values.items():
        if not isinstance(value, str):
            raise _type_error(path, f"{key}[{name}]", "a string", value)
    return tuple(sorted(values.items()))
