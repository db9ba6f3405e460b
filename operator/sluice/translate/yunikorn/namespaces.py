"""Reads YuniKorn's annotations on a namespace."""

import json
from dataclasses import dataclass, field

from sluice.api.application import YUNIKORN
from sluice.api.base import Obj
from sluice.api.quantity import parse_amount, quantity_problems
from sluice.api.scalars import parse_count
from sluice.translate.records import annotations_of


@dataclass(frozen=True, slots=True)
class NamespaceSettings:
    """Every setting but `parent_queue` applies only to queues that a placement rule creates."""

    max: dict[str, int] = field(default_factory=dict)
    guaranteed: dict[str, int] = field(default_factory=dict)
    max_applications: int = 0
    parent_queue: str = ""
    warnings: tuple[str, ...] = ()


def namespace_settings(namespace: Obj | None) -> NamespaceSettings:
    given = {
        key.removeprefix(YUNIKORN): value
        for key, value in annotations_of(namespace or {}).items()
        if key.startswith(YUNIKORN) and value
    }
    warnings: list[str] = []

    def ignore(key: str, cause: object) -> None:
        warnings.append(f"The annotation {YUNIKORN}{key} is ignored: {cause}")

    def amounts(key: str, text: str) -> dict[str, int]:
        try:
            return _amounts(json.loads(text))
        except (ValueError, RecursionError) as error:
            ignore(key, error)
            return {}

    deprecated = {r: given.pop(key) for r in ("cpu", "memory") if (key := f"namespace.max.{r}") in given}
    quota = given.pop("namespace.quota", "")
    maximum = amounts("namespace.quota" if quota else "namespace.max.*", quota or json.dumps(deprecated))
    guaranteed = amounts("namespace.guaranteed", given.pop("namespace.guaranteed", "{}"))
    if (count := parse_count(stated := given.pop("namespace.maxApps", "0"))) is None:
        ignore("namespace.maxApps", f"{stated!r} is not a whole number")
    parent = given.pop("parentqueue", "")
    warnings += [f"The annotation {YUNIKORN}{key} has no effect in Sluice" for key in given]
    return NamespaceSettings(maximum, guaranteed, count or 0, parent, tuple(warnings))


def _amounts(given: object) -> dict[str, int]:
    if not isinstance(given, dict):
        raise ValueError('it must be a JSON map, as in {"cpu": "8", "memory": "32Gi"}')
    for name, amount in given.items():
        for problem in quantity_problems(amount, name):
            raise ValueError(problem)
    amounts = {name: parse_amount(name, amount) for name, amount in given.items()}
    if amounts and not any(amounts.values()):
        raise ValueError("all its amounts are zero")
    return amounts
