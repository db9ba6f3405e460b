"""Whether the pods of a placed Workload get bound. Letting a pod go is not binding it: others can take its room."""

from collections.abc import Sequence

from sluice.api import keys
from sluice.api.conditions import ADMITTED, PODS_SCHEDULED
from sluice.api.queue_policies import ON_NODE_LOSS, REQUEUE
from sluice.api.resources import JOBS
from sluice.api.writes import Update, Write
from sluice.controllers.workload.status_builder import StatusBuilder
from sluice.controllers.workload.topology_assignment import give_up
from sluice.jobs.interface import GenericJob
from sluice.jobs.protocols import IncrementalJob, JobWithNodeFit, SuspendableJob
from sluice.scheduler.types import Key
from sluice.state.workload_view import WorkloadView
from sluice.translate.admissions import held_counts
from sluice.translate.records import Pod, Record, controller_of

_RECREATING = ("ReplicaSet", "ReplicationController", "StatefulSet")
_STRANDED, _REPLACEMENT_STRANDED = "Stranded", "ReplacementStranded"
_REPLACING = "ReplacementPending"
_USUAL_BINDING = 5.0  # seconds in which a further pod of running work is bound without a word


def track(status: StatusBuilder, job: GenericJob) -> None:
    view, condition, pods = status.view, status.find(PODS_SCHEDULED), status.view.work.pods
    if condition is None or not status.holding(ADMITTED):
        return
    replacing = condition.reason in (_REPLACING, _REPLACEMENT_STRANDED)
    was_whole = replacing or condition.status == "True"
    short = _bound(pods) < sum(held_counts(status.workload).values())
    obstacle = status.no_room or (_lost_pod(view) if was_whole else "")
    # A replacement that has found room is still missing until it is bound.
    missing = bool(obstacle) or (replacing and short)
    unbound = [pod for pod in pods if (pod.may_run and not pod.node) or (pod.waits and missing)]
    own_timeout = job.bind_timeout if isinstance(job, JobWithNodeFit) else None
    timeout = own_timeout or view.configuration.sluice.pod_groups.default_timeout

    def unbound_for(seconds: float) -> list[Pod]:
        return [pod for pod in unbound if status.due(max(pod.released_at, status.since(ADMITTED)) + seconds)]

    if late := [pod for pod in unbound_for(timeout) if not pod.foreign_gates]:
        message = f"Not bound within {timeout:g} s: {_names(late)}" + f". {obstacle}" * bool(obstacle)
        _time_out(status, job, late, message, was_whole=was_whole)
    elif was_whole and (slow := unbound if missing else unbound_for(_USUAL_BINDING)):
        message = f"Waiting for a node: {_names(slow)}" + f". {obstacle}" * bool(obstacle)
        status.put(PODS_SCHEDULED, False, _REPLACING, message)
    elif was_whole or not (unbound or short):
        # What could not be judged stays on record.
        kept = condition.reason in ("UnjudgedConstraint", "Bound")
        status.put(PODS_SCHEDULED, True, "Bound", condition.message if kept else "All its pods are bound")


def _bound(pods: Sequence[Pod]) -> int:
    return sum(bool(pod.node) and pod.may_run for pod in pods)


def _names(pods: Sequence[Pod]) -> str:
    return ", ".join(pod.key.name for pod in pods[:3]) + f" and {len(pods) - 3} more" * (len(pods) > 3)


def _lost_pod(view: WorkloadView) -> str:
    """A pod that is deleted from a failed node keeps its place, since nothing confirms its end."""
    for pod in view.work.pods:
        if pod.deleting and pod.may_run and not view.node_healthy(pod.node):
            return f"Pod {pod.key.name} is still terminating on node {pod.node}, which is not ready"
    return ""


def _time_out(
    status: StatusBuilder, job: GenericJob, late: Sequence[Pod], message: str, *, was_whole: bool
) -> None:
    view = status.view
    if not isinstance(job, IncrementalJob) and was_whole and view.queue_policy(ON_NODE_LOSS) == REQUEUE:
        status.evict("NodeFailures", message)
        return
    running = [pod for pod in view.work.pods if pod.may_run]
    expendable = view.configuration.sluice.pod_groups.delete_stranded_pods
    if (
        not isinstance(job, IncrementalJob)
        and not was_whole
        and (expendable or _restartable(view, job, running))
    ):
        give_up(status, message)
        return
    status.stranded = [pod for pod in late if pod.may_run and _expendable(view, pod)]
    if not status.stranded:
        message += ". They keep waiting, since Sluice deletes no pod that might not be created again"
    if status.put(PODS_SCHEDULED, False, _REPLACEMENT_STRANDED if was_whole else _STRANDED, message):
        for job_too in (False, True):
            status.tell(_STRANDED, message, warning=True, routine=False, job=job_too)


def _restartable(view: WorkloadView, job: GenericJob, pods: Sequence[Pod]) -> bool:
    """Whether stopping it loses nothing. A Job is suspended for a gang of its pods, but not for a single one."""
    by_job = job.record not in view.work.pods or len(view.work.pods) > 1
    return isinstance(job, SuspendableJob) or all(
        _owner_kind(pod) in _RECREATING or (by_job and _job_of(view, pod)) for pod in pods
    )


def _expendable(view: WorkloadView, pod: Pod) -> bool:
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


def _job_of(view: WorkloadView, pod: Pod) -> Record | None:
    owner = controller_of(pod.load())
    if owner is None or owner["kind"] != JOBS.kind or JOBS not in view.store.resources:
        return None
    record = view.store.get(JOBS, Key(pod.key.namespace, owner["name"]))
    return record if record and record.uid == owner["uid"] else None


def suspend_owners(view: WorkloadView) -> list[Write] | None:
    """Has the Jobs behind a gang delete its pods themselves. None once no pod of a Job is left to stop."""
    owners = [_job_of(view, pod) for pod in view.work.pods if pod.may_run and not pod.deleting]
    jobs = [record.load() for record in {record.uid: record for record in owners if record}.values()]
    if not jobs:
        return None
    patch = {"metadata": {"annotations": {keys.RESTARTING: "true"}}, "spec": {"suspend": True}}
    return [Update(JOBS, job, patch) for job in jobs if not job["spec"].get("suspend")]
