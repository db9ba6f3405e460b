"""Corrects the Jobs that a framework's controller makes from templates that carry an admission.

JobSet and the MPI operator keep their Jobs through a suspension. On resuming one, they merge the owner's template
into the Job's and remove nothing, so the Job would keep the node selector of every flavor that it ever had. Each
admission therefore lists what the owner's template holds, and what only the previous list has is taken out.
"""

from typing import Any

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import value_at
from sluice.jobs.injection import ADMISSION_LABELS, INJECTED_FIELDS, without_defaults
from sluice.translate.records import annotations_of

_ALWAYS_SET = (*ADMISSION_LABELS, keys.WORKLOAD, keys.TEMPLATE_ENTRIES)


def record_entries(template: Obj) -> None:
    """Annotates an owner's template that has just been given its admission."""
    listed = {
        field: entries
        for part, fields in INJECTED_FIELDS.items()
        for field in fields
        if (entries := [e for e in map(_identity, template[part].get(field) or ()) if e not in _ALWAYS_SET])
    }
    template["metadata"]["annotations"][keys.TEMPLATE_ENTRIES] = orjson.dumps(listed).decode()


def remove_stale_entries(job: Obj, old: Obj) -> None:
    """Changes a Job that its owner's controller is updating."""
    template = value_at(job, "spec.template", {})
    before, now = _listed(old["spec"]["template"]), _listed(template)
    if before is None or now is None:
        return
    for part, fields in INJECTED_FIELDS.items():
        for field in fields:
            outdated = [entry for entry in before.get(field, ()) if entry not in now.get(field, ())]
            if not (outdated and (held := value_at(template, f"{part}.{field}"))):
                continue
            kept = [entry for entry in held if _identity(entry) not in outdated]
            template[part][field] = {key: held[key] for key in kept} if isinstance(held, dict) else kept


def _listed(template: Obj) -> dict[str, list[Any]] | None:
    """Returns the recorded entries, or None if there are none or a user wrote something else there."""
    try:
        listed = orjson.loads(annotations_of(template).get(keys.TEMPLATE_ENTRIES, ""))
    except ValueError:
        return None
    return listed if isinstance(listed, dict) and all(isinstance(v, list) for v in listed.values()) else None


def _identity(entry: str | Obj) -> str | Obj:
    """Returns what identifies an entry, which is a map's key, a scheduling gate or a toleration."""
    return entry if isinstance(entry, str) or "name" in entry else without_defaults(entry)
