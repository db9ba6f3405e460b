"""A ClusterQueue's annotations that bound its users: how much each may hold, and which priority classes they name."""

import re
from collections.abc import Iterator, Mapping

from sluice.api import labels
from sluice.api.quantity import parse_amount, quantity_problems
from sluice.api.queue_annotations import ALLOWED_PRIORITY_CLASSES, MAX_PER_USER
from sluice.api.schema import SUBDOMAIN
from sluice.scheduler.types import Amounts


def max_per_user(annotations: Mapping[str, str]) -> Amounts:
    """Returns nothing for a value with problems, which makes its queue inactive anyway."""
    if MAX_PER_USER not in annotations or any(_limit_problems(annotations[MAX_PER_USER])):
        return ()
    return tuple(
        sorted((name, parse_amount(name, text)) for name, _, text in _pairs(annotations[MAX_PER_USER]))
    )


def priority_classes(annotations: Mapping[str, str]) -> list[str] | None:
    """Returns None if the queue allows every class."""
    text = annotations.get(ALLOWED_PRIORITY_CLASSES)
    return None if text is None else _items(text)


def user_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    """Yields each as "field.path: cause"."""
    if MAX_PER_USER in annotations:
        yield from _limit_problems(annotations[MAX_PER_USER])
    path, names = f"metadata.annotations[{ALLOWED_PRIORITY_CLASSES}]", priority_classes(annotations)
    if names == []:
        yield f"{path}: names no class; give a list such as low,normal, or remove it to allow all"
    for name in names or ():
        if not re.fullmatch(SUBDOMAIN, name):
            yield f"{path}: {name!r} is not the name of a class; give a list such as low,normal"


def _items(text: str) -> list[str]:
    return [item for item in map(str.strip, text.split(",")) if item]


def _pairs(text: str) -> list[list[str]]:
    return [[part.strip() for part in item.partition("=")] for item in _items(text)]


def _limit_problems(text: str) -> Iterator[str]:
    path, example = f"metadata.annotations[{MAX_PER_USER}]", "nvidia.com/gpu=16,cpu=200"
    if not (pairs := _pairs(text)):
        yield f"{path}: names no resource; give a list such as {example}, or remove it"
    seen = set()
    for name, equals, quantity in pairs:
        if not (name and equals):
            yield f"{path}: {name + equals + quantity!r} is not RESOURCE=QUANTITY; give a list such as {example}"
            continue
        yield from labels.key_problems(name, path)
        yield from quantity_problems(quantity, f"{path}: {name}")
        if name in seen:
            yield f"{path}: {name} is given twice"
        seen.add(name)
