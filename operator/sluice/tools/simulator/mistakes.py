"""Finds mistakes in the manifests of --queues, which would make a change seem to have no effect."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sluice.api import known_annotations, v1beta1
from sluice.api.base import KUEUE_V1BETA1, Obj, ObjectMeta
from sluice.api.crds import MODELS
from sluice.api.openapi import kind_schema
from sluice.api.parse_errors import closest, field_path, suggestion
from sluice.api.resources import BUDGETS, KUEUE_GROUP
from sluice.errors import UserError
from sluice.text import abbreviated
from sluice.tools.cluster_copy import FILE_KINDS
from sluice.tools.simulator.manifests import title

_GROUPS = (KUEUE_GROUP, BUDGETS.group)
_KINDS = [kind for kind, r in FILE_KINDS.items() if r.group in _GROUPS and kind != "Workload"]
_METADATA = [
    *(field.alias for field in ObjectMeta.model_fields.values()),
    *("generateName", "selfLink", "deletionGracePeriodSeconds", "managedFields"),
]
_NEARLY_EQUAL = 0.85  # as difflib rates two words
_MOST_NAMED = 10


def refuse_misspelt(path: Path, documents: Sequence[Obj]) -> None:
    """Refuses the kinds and fields that `kubectl apply` would. The documents have passed `manifests.objects`."""
    for number, obj in enumerate(documents, 1):
        kind, version = obj["kind"], str(obj.get("apiVersion", KUEUE_GROUP))
        if kind in _KINDS:
            if found := [*_unknown_fields(obj, _schema(kind, version == KUEUE_V1BETA1), ())]:
                raise UserError(f"{path}: {kind} {obj['metadata']['name']}: {'; '.join(found)}")
        elif version.startswith(_GROUPS) and (meant := closest(kind, _KINDS, _NEARLY_EQUAL)):
            raise UserError(f"{path}: document {number}: there is no kind {kind}; did you mean {meant}?")


@functools.cache
def _schema(kind: str, older: bool) -> Obj:
    schema = kind_schema(MODELS[kind])
    schema = v1beta1.schema(kind, schema) if older else schema
    # The status is not checked, since nobody types one and another version of Kueue may have written it.
    schema["properties"] |= {"metadata": {"properties": {name: {} for name in _METADATA}}, "status": {}}
    return schema


def _unknown_fields(value: Any, schema: Obj, steps: tuple[str | int, ...]) -> Iterator[str]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _unknown_fields(item, schema["items"], (*steps, index))
    elif isinstance(value, dict) and (known := schema.get("properties")):
        for key, item in value.items():
            if key in known:
                yield from _unknown_fields(item, known[key], (*steps, key))
            else:
                yield f"{field_path((*steps, key))}: unknown field; {suggestion(key, known)}"


def without_effect(objects: Sequence[Obj]) -> list[str]:
    """Returns notes on what a cluster would accept, though its author is unlikely to have meant it."""
    queues = [obj for obj in objects if obj["kind"] in _KINDS]
    counts = Counter(map(title, queues))
    notes = [f"{name} is given {n} times, and the last counts" for name, n in counts.items() if n > 1]
    for obj in queues:
        for key, hint in known_annotations.without_effect(
            obj["kind"], obj["metadata"].get("annotations") or ()
        ):
            notes.append(f"{key} on {title(obj)} has no effect; {hint}")
    return notes


def unmatched(changed: Sequence[Obj], recorded: Sequence[Obj]) -> list[str]:
    """Returns a note on the objects that replace nothing in a snapshot, since its work may never use them."""
    if not changed:
        return ["It holds no queue, flavor or node, so the snapshot is played unchanged"]
    known = set(map(title, recorded))
    # Sluice's own kinds need nothing to refer to them.
    queues = (
        title(obj)
        for obj in changed
        if obj["kind"] in _KINDS and FILE_KINDS[obj["kind"]].group == KUEUE_GROUP
    )
    added = [name for name in queues if name not in known]
    named = abbreviated(added, _MOST_NAMED)
    return [f"Added, since the snapshot has nothing of that name to replace: {named}"] if added else []
