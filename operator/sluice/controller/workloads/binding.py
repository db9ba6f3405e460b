"""Whether the pods of a placed Workload get bound. Letting a pod go is not binding it: others can take its room."""

from collections.abc import Sequence

from sluice.api import keys
from sluice.api.conditions import ADMITTED, PODS_SCHEDULED
from sluice.api.resources import JOBS
from sluice.api.writes import Update, Write
from sluice.controller.workloads.placement import give_up
from sluice.controller.workloads.status import Status
from sluice.controller.workloads.view import View
from sluice.engine.model import Key
from sluice.facts.admissions import held_counts
from sluice.facts.records import Pod, Record, controller_of
from sluice.integrations.work import Job

_RECREATING = ("ReplicaSet", "ReplicationController", "StatefulSet")
_STRANDED, _REPLACEMENT_STRANDED = "Stranded", "ReplacementStranded"


def track(status: Status, job: Job) -> None:
    condition, pods = status.find(PODS_SCHEDULED), status.view.work.pods
    if condition is None or not status.holding(ADMITTED):
        return
    was_whole = condition.status == "True" or condition.reason == _REPLACEMENT_STRANDED
    unbound = [pod for pod in pods if (pod.may_run and not pod.node) or (pod.waits and status.no_room)]
    settings = status.view.configuration.sluice.pod_groups
    timeout, admitted_at = job.bind_timeout or settings.default_timeout, status.since(ADMITTED)
    late = [
        pod for pod in unbound if not pod.blocked and status.due(max(pod.released_at, admitted_at) + timeout)
    ]
    if not late:
        bound = sum(bool(pod.node) and pod.may_run for pod in pods)
        if was_whole or (not unbound and bound >= sum(held_counts(status.workload).values())):
            # What could not be judged stays on record.
            kept = condition.reason in ("UnjudgedConstraint", "Bound")
            status.put(PODS_SCHEDULED, True, "Bound", condition.message if kept else "All its pods are bound")
        return
    names = ", ".join(pod.key.name for pod in late[:3]) + (
        f" and {len(late) - 3} more" if len(late) > 3 else ""
    )
    message = f"Not bound within {timeout:g} s: {names}" + (f". {status.no_room}" if status.no_room else "")
    running = [pod for pod in pods if pod.may_run]
    if (
        job.all_or_nothing
        and not was_whole
        and (settings.delete_stranded_pods or _restartable(status.view, job, running))
    ):
        give_up(status, message)
        return
    status.stranded = [pod for pod in late if pod.may_run and _expendable(status.view, pod)]
    if not status.stranded:
        message += ". They keep waiting, since Sluice deletes no pod that might not be created again"
    if status.put(PODS_SCHEDULED, False, _REPLACEMENT_STRANDED if was_whole else _STRANDED, message):
        for job_too in (False, True):
            status.tell(_STRANDED, message, warning=True, routine=False, job=job_too)


def _restartable(view: View, job: Job, pods: Sequence[Pod]) -> bool:
    """Whether stopping it loses nothing. A Job is suspended for a gang of its pods, but not for a single one."""
    by_job = job.record not in view.work.pods or len(view.work.pods) > 1
    return job.suspendable or all(
        _owner_kind(pod) in _RECREATING or (by_job and _job_of(view, pod)) for pod in pods
    )


def _expendable(view: View, pod: Pod) -> bool:
    """An unbound pod whose deletion makes way for a better placed one. To a Job it counts as a failure."""
    if view.configuration.sluice.pod_groups.delete_stranded_pods or _owner_kind(pod) in _RECREATING:
        return True
    return (
        _owner_kind(pod) == JOBS.kind
        and bool(pod.planned_node)
        and view.nodes.labels(pod.planned_node) is None
    )


def _owner_kind(pod: Pod) -> str:
    owner = controller_of(pod.load())
    return str(owner["kind"]) if owner else ""


def _job_of(view: View, pod: Pod) -> Record | None:
    owner = controller_of(pod.load())
    if owner is None or owner["kind"] != JOBS.kind or JOBS not in view.mirror.resources:
        return None
    record = view.mirror.get(JOBS, Key(pod.key.namespace, owner["name"]))
    return record if record and record.uid == owner["uid"] else None


def suspend_owners(view: View) -> list[Write] | None:
    """Has the Jobs behind a gang delete its pods themselves. None once no pod of a Job is left to stop."""
    owners = [_job_of(view, pod) for pod in view.work.pods if pod.may_run and not pod.deleting]
    jobs = [record.load() for record in {record.uid: record for record in owners if record}.values()]
    if not jobs:
        return None
    patch = {"metadata": {"annotations": {keys.RESTARTING: "true"}}, "spec": {"suspend": True}}
    return [Update(JOBS, job, patch) for job in jobs if not job["spec"].get("suspend")]
