"""A sweep is a Job whose pods are queued one by one, as a Deployment's are. The Job itself has no Workload.

The user asks with an annotation, but it is the marked template that makes a Job a sweep. Only that guarantees that
its pods are gated, so no edit of the annotation can free a Job from its quota.
"""

from sluice.api import keys, multikueue
from sluice.api.base import Obj
from sluice.api.frameworks import value_at
from sluice.api.resources import JOBS, PODS
from sluice.api.scalars import parse_flag
from sluice.api.writes import Update
from sluice.translate.records import annotation_or_label, annotations_of, labels_of

PARENT = "batch/job"  # The value of SUSPENDING_PARENT on a sweep's template and pods.
# The Job's labels that decide how each pod is queued.
QUEUE_LABELS = (keys.QUEUE, keys.PRIORITY_CLASS, keys.MAX_EXECUTION_TIME)

_EXCLUDED_ON_JOB = {
    keys.ELASTIC: "which resizes one Workload: a sweep can be resized without it",
    keys.MIN_PARALLELISM: "since a sweep already starts with as many pods as fit",
    keys.PREBUILT_WORKLOAD: "which is one Workload for the whole Job",
    keys.ADMISSION_GATED_BY: "which holds one Workload: create the Job suspended instead",
}
_EXCLUDED_ON_PODS = {
    keys.POD_GROUP: "since a PodGroup starts its pods together",
    keys.GROUP_NAME: "since a pod group starts its pods together",
    keys.PREBUILT_WORKLOAD: "which would give all its pods one Workload",
}
# Evictions that the pod brought on itself. Its replacement would meet the same end, for ever.
_FAILURES = ("WorkloadEvictedDueToDeactivatedDueTo", "WorkloadEvictedDueToPodsReadyTimeout")


def is_sweep(obj: Obj) -> bool:
    """Takes an object of any kind."""
    if (obj.get("apiVersion"), obj.get("kind")) != (JOBS.api_version, JOBS.kind):
        return False
    return is_member(value_at(obj, "spec.template", {}))


def is_member(pod_or_template: Obj) -> bool:
    marked = annotations_of(pod_or_template).get(keys.SUSPENDING_PARENT) == PARENT
    # The policies refuse a new pod that is labelled as managed and is not gated.
    return marked and {keys.QUEUE, keys.MANAGED} <= labels_of(pod_or_template).keys()


def requested(job: Obj) -> bool:
    """Whether a new Job asks to be a sweep. Raises ValueError if it does and cannot be one."""
    key = keys.INDEPENDENT_PODS
    if (wanted := parse_flag(text := annotations_of(job).get(key, "false"))) is None:
        raise ValueError(f"{key} must be true or false, not {text!r}")
    if not wanted:
        return False
    if keys.QUEUE not in labels_of(job):
        raise ValueError(
            f"{key} needs the label {keys.QUEUE} on the Job, which its pods take their queue from"
        )
    for part, excluded in ((job, _EXCLUDED_ON_JOB), (job["spec"]["template"], _EXCLUDED_ON_PODS)):
        for other, why in excluded.items():
            if annotation_or_label(part, other).lower() not in ("", "false"):
                raise ValueError(f"{key} cannot be combined with {other}, {why}")
    if job["spec"].get("managedBy") == multikueue.CONTROLLER:
        raise ValueError(
            f"{key} cannot be combined with MultiKueue, which sends whole Jobs to other clusters"
        )
    if value_at(job, "spec.template.spec.nodeName"):
        raise ValueError(
            f"{key} cannot be combined with nodeName, which would start its pods without admission"
        )
    if job["spec"].get("manualSelector"):
        raise ValueError(
            f"{key} cannot be combined with manualSelector, or a preempted pod would count as a failure"
        )
    return True


def handed_down(entries: dict[str, str]) -> dict[str, str]:
    """Returns those other labels or annotations of the Job that Sluice reads from queued work, here its pods."""
    own = (keys.INDEPENDENT_PODS, keys.SUBMITTER, keys.LAST_CHECKPOINT)
    prefixes = (keys.OWN_PREFIX, keys.PROVISIONING_PREFIX)
    return {key: value for key, value in entries.items() if key.startswith(prefixes) and key not in own}


def release_from_job(pod: Obj, reason: str) -> Update | None:
    """Returns the write that takes a pod out of its sweep's selector, if that must precede its deletion.

    The Job controller then lets go of the pod, counts it neither way, and makes another at once. A podFailurePolicy
    would not do: it needs `restartPolicy: Never`, and counts a pod that exits 0 on SIGTERM as done.
    """
    selected = [key for key in keys.JOB_UID_LABELS if key in labels_of(pod)]
    if not (selected and is_member(pod)) or reason.startswith(_FAILURES):
        return None
    return Update(PODS, pod, {"metadata": {"labels": dict.fromkeys(selected)}})
