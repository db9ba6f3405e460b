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
from sluice.jobs.injection import INJECTED, MARK_LABELS, unmark, without_defaults
from sluice.translate.records import annotations_of, labels_of

_ALWAYS_SET = (*MARK_LABELS, keys.WORKLOAD, keys.TEMPLATE_ENTRIES)


def list_entries(template: Obj) -> None:
    """Annotates an owner's template that has just been given its admission."""
    listed = {
        field: entries
        for part, fields in INJECTED.items()
        for field in fields
        if (entries := [e for e in map(_identity, template[part].get(field) or ()) if e not in _ALWAYS_SET])
    }
    template["metadata"]["annotations"][keys.TEMPLATE_ENTRIES] = orjson.dumps(listed).decode()


def correct(job: Obj, old: Obj | None) -> None:
    """Changes a Job that its owner's controller is creating or updating."""
    template = value_at(job, "spec.template", {})
    if old:
        _drop_outdated(template, _listed(old["spec"]["template"]), _listed(template))
    elif _cleans_redis(template):
        # No node is planned for it, and the cluster's deletion waits for it.
        _drop_outdated(template, {"schedulingGates": [{"name": keys.TOPOLOGY_GATE}]}, {})


def correct_unpaid(job: Obj) -> None:
    """Changes a new Job that no queued work pays for.

    A deleted RayJob is gone before KubeRay cleans up after its cluster. The policies would refuse that Job for the
    marks of the old admission, and the cluster's finalizer would stay for ever. Without them it is an ordinary Job.
    """
    if _cleans_redis(template := value_at(job, "spec.template", {})):
        correct(job, None)
        unmark(template["metadata"])
        unmark(job["metadata"])


def _cleans_redis(template: Obj) -> bool:
    """KubeRay makes this Job from the head's template while a cluster with GCS fault tolerance is deleted."""
    return labels_of(template).get("ray.io/node-type") == "redis-cleanup"


def _drop_outdated(template: Obj, before: Obj | None, now: Obj | None) -> None:
    if before is None or now is None:
        return
    for part, fields in INJECTED.items():
        for field in fields:
            outdated = [entry for entry in before.get(field, ()) if entry not in now.get(field, ())]
            if not (outdated and (held := value_at(template, f"{part}.{field}"))):
                continue
            kept = [entry for entry in held if _identity(entry) not in outdated]
            template[part][field] = {key: held[key] for key in kept} if isinstance(held, dict) else kept


def _listed(template: Obj) -> dict[str, list[Any]] | None:
    """None if it has no list, or its user wrote something else there."""
    try:
        listed = orjson.loads(annotations_of(template).get(keys.TEMPLATE_ENTRIES, ""))
    except ValueError:
        return None
    return listed if isinstance(listed, dict) and all(isinstance(v, list) for v in listed.values()) else None


def _identity(entry: str | Obj) -> str | Obj:
    """A map's key, a scheduling gate or a toleration."""
    return entry if isinstance(entry, str) or "name" in entry else without_defaults(entry)
