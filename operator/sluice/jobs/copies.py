"""Builds the copies of dispatched work that run on a worker, and mirrors their status on the manager."""

from collections.abc import Mapping, Sequence

from sluice.api import keys, multikueue
from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.frameworks import put_at, value_at
from sluice.api.resources import PODS, Resource
from sluice.api.workload import Workload
from sluice.api.writes import Event, Update, Write, merge_patch
from sluice.jobs.protocols import DispatchableJob
from sluice.translate.records import annotations_of, conditions_of, find_condition, labels_of, true_condition

# These describe the original alone.
_NOT_COPIED = (
    "kubectl.kubernetes.io/last-applied-configuration",
    keys.JOB_UID,
    keys.INITIAL_STATUS,
    keys.POD_CHANGES,
    keys.STOPPED_BY,
    keys.CHILD,
    keys.PREBUILT_WORKLOAD,
)
_POD_STATUS = ("phase", "reason", "message", "startTime", "containerStatuses", "initContainerStatuses")
_POD_ADDRESSES = ("hostIP", "hostIPs", "podIP", "podIPs")
# The values of managedBy by which each kind names its usual controller.
_OWN_CONTROLLERS = (
    keys.JOB_CONTROLLER,
    "jobset.sigs.k8s.io/jobset-controller",
    "kubeflow.org/training-operator",
    "kubeflow.org/mpi-operator",
    "trainer.kubeflow.org/trainjob-controller",
    "ray.io/kuberay-operator",
    "workload.codeflare.dev/appwrapper-controller",
)


def copy_of(resource: Resource, obj: Obj) -> Obj:
    """Returns the object without its status, its owners and whatever else only the manager knows."""
    metadata = {
        "namespace": obj["metadata"]["namespace"],
        "name": obj["metadata"]["name"],
        "labels": {k: v for k, v in labels_of(obj).items() if k not in _NOT_COPIED},
        "annotations": {k: v for k, v in annotations_of(obj).items() if k not in _NOT_COPIED}
        | {keys.ORIGIN_UID: obj["metadata"]["uid"]},
    }
    return resource.type_meta | {"metadata": metadata, "spec": obj["spec"]}


def unmanaged_copy(resource: Resource, obj: Obj, managed_by: str) -> Obj:
    """Like `copy_of`, and clears the field at the path `managed_by`, so that the kind's own controller runs it."""
    parent, _, field = managed_by.rpartition(".")
    value_at(obj, parent, {}).pop(field, None)
    labels_of(obj).pop(keys.MANAGED, None)
    return copy_of(resource, obj)


def leave_to_multikueue(obj: Obj, managed_by: str) -> None:
    """Sets the field at the path `managed_by` of a new object, unless its user named some other controller."""
    if value_at(obj, managed_by) in (None, *_OWN_CONTROLLERS):
        put_at(obj, managed_by, multikueue.CONTROLLER)


def not_managed(obj: Obj, managed_by: str) -> str:
    """Returns why the kind's own controller would run the object on the manager too, or an empty string."""
    if not managed_by:
        return f"a {obj['kind']} has no managedBy field, so it would also run in this cluster"
    if (found := value_at(obj, managed_by)) == multikueue.CONTROLLER:
        return ""
    return (
        f"{managed_by} must be {multikueue.CONTROLLER}, but is {found or 'unset'}. Sluice sets it when the "
        f"{obj['kind']} is created in a queue that dispatches, if this cluster knows the field: create it again"
    )


def runs_nowhere(obj: Obj, managed_by: str, workload: Workload) -> Event | None:
    """Returns a warning if the object is left to MultiKueue, and its admitted Workload has no worker."""
    if not managed_by or value_at(obj, managed_by) != multikueue.CONTROLLER or workload.status.cluster_name:
        return None
    message = (
        f"It stays suspended: {managed_by} is {multikueue.CONTROLLER}, but LocalQueue {workload.spec.queue_name} "
        f"has sent it to no worker. Move it to a queue that dispatches, or create it again without {managed_by}"
    )
    return Event(obj, "NotDispatched", message, warning=True, routine=False)


def set_status(resource: Resource, obj: Obj, status: Obj) -> list[Write]:
    patch = merge_patch(obj.get("status") or {}, status)
    return [Update(resource, obj, {"status": patch}, "status")] if patch else []


def emptied(status: Obj) -> Obj:
    """Returns a status that says nothing. Its lists and maps stay, since a CRD may require them."""
    return {key: type(value)() for key, value in status.items() if isinstance(value, list | dict)}


def job_status(original: Obj, copy: Obj) -> Obj:
    """Returns the status to mirror. A second copy starts afresh, but counters and start times cannot go back."""
    old, status = original.get("status") or {}, dict(copy.get("status") or {})
    for counter in ("succeeded", "failed"):
        if count := max(old.get(counter, 0), status.get(counter, 0)):
            status[counter] = count
    if "startTime" in old:
        status["startTime"] = old["startTime"]
        if "completionTime" in status:  # The clocks of two workers may differ.
            status["completionTime"] = max(status["completionTime"], old["startTime"])
    if "conditions" in status and not true_condition(copy, "Complete", "Failed"):
        status["conditions"] = [
            each for each in status["conditions"] if each["type"] not in keys.JOB_FINISHING_CONDITIONS
        ]
    return status


def suspended_job_status(original: Obj, now: float) -> Obj:
    """Returns the status of a Job that has no pods anywhere."""
    old = original.get("status") or {}
    suspended = true_condition(original, "Suspended") or {
        "type": "Suspended",
        "status": "True",
        "reason": "JobSuspended",
        "message": "It runs on no worker",
        "lastTransitionTime": timestamp(now),
    }
    kept = {key: old[key] for key in ("succeeded", "failed", "startTime") if key in old}
    return kept | {"conditions": [suspended]}


def _pod_status(original: Obj, copy: Obj) -> Obj:
    mirrored = (*_POD_STATUS, *_POD_ADDRESSES)
    status = {key: value for key, value in (original.get("status") or {}).items() if key not in mirrored}
    status |= {key: value for key, value in (copy.get("status") or {}).items() if key in mirrored}
    # A pod that says it is unschedulable would make the manager's autoscaler add a node.
    scheduled = true_condition(copy, "PodScheduled") or find_condition(original, "PodScheduled")
    others = [each for each in conditions_of(copy) if each["type"] != "PodScheduled"]
    return {"phase": "Pending"} | status | {"conditions": [*filter(None, [scheduled]), *others]}


class DispatchablePods(DispatchableJob):
    """Each pod is copied. The originals stay gated, and show the status of their copies."""

    def copies(self, workload: Workload) -> list[Obj]:
        found = []
        for pod in (pod for pod in self.pods if pod.is_waiting):
            found.append(copy := copy_of(PODS, pod.load()))
            if keys.IS_GROUP in workload.metadata.annotations:
                copy["metadata"]["annotations"][keys.ROLE_HASH] = pod.pod_set
        return found

    def mirror(self, copies: Mapping[str, Obj]) -> list[Write]:
        pods = (pod.load() for pod in self.pods if pod.is_waiting and pod.key.name in copies)
        return [w for p in pods for w in set_status(PODS, p, _pod_status(p, copies[p["metadata"]["name"]]))]

    def reset_status(self, now: float) -> Sequence[Write]:
        gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
        pods = (pod.load() for pod in self.pods if pod.is_waiting)
        return [
            write
            for pod in pods
            if true_condition(pod, "PodScheduled")
            for write in set_status(PODS, pod, _pod_status(pod, {}) | {"conditions": [gated]})
        ]
