"""Checks that a placed Workload's pods get bound. Ungating is not binding, and other pods can take their nodes."""

from collections.abc import Sequence

from sluice.api import keys
from sluice.api.conditions import ADMITTED, PODS_SCHEDULED
from sluice.api.queue_annotations import ON_NODE_LOSS, REQUEUE
from sluice.api.resources import JOBS
from sluice.api.writes import Update, Write
from sluice.controllers.workload.topology_assignment import give_up
from sluice.jobs.interface import GenericJob
from sluice.jobs.protocols import IncrementalJob, JobWithNodeFit
from sluice.state.lifecycle import EvictionReason
from sluice.state.pod_owners import are_recreated, is_replaced, job_of, owner_kind
from sluice.state.status_builder import StatusBuilder
from sluice.state.workload_view import WorkloadView
from sluice.text import abbreviated
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import PodRecord

_STRANDED, _REPLACEMENT_STRANDED = "Stranded", "ReplacementStranded"
_REPLACING = "ReplacementPending"
_USUAL_BINDING = 5.0  # seconds that a replacement pod may take to be bound before that is reported


def track(status: StatusBuilder, job: GenericJob) -> None:
    """Keeps the PodsScheduled condition true to the pods, and acts when the bind timeout has passed."""
    view, condition, pods = status.view, status.find(PODS_SCHEDULED), status.view.work.pods
    if condition is None:
        return
    replacing = condition.reason in (_REPLACING, _REPLACEMENT_STRANDED)
    was_bound = replacing or condition.status == "True"
    bound = sum(bool(pod.node) and pod.may_be_running for pod in pods)
    short = bound < sum(reserved_counts(status.workload).values())
    obstacle = status.no_room or (_lost_pod(view) if was_bound else "")
    # A replacement that has found room is still missing until it is bound.
    missing = bool(obstacle) or (replacing and short)
    unbound = [pod for pod in pods if (pod.may_be_running and not pod.node) or (pod.is_waiting and missing)]
    own_timeout = job.bind_timeout if isinstance(job, JobWithNodeFit) else None
    timeout = own_timeout or view.configuration.sluice.pod_groups.default_timeout

    def unbound_for(seconds: float) -> list[PodRecord]:
        return [pod for pod in unbound if status.due(max(pod.released_at, status.since(ADMITTED)) + seconds)]

    if late := [pod for pod in unbound_for(timeout) if not pod.foreign_gates]:
        message = f"Not bound within {timeout:g} s: {_describe(late, obstacle)}"
        _time_out(status, job, late, message, was_bound=was_bound)
    elif was_bound and (slow := unbound if missing else unbound_for(_USUAL_BINDING)):
        status.put(PODS_SCHEDULED, False, _REPLACING, f"Waiting for a node: {_describe(slow, obstacle)}")
    elif was_bound or not (unbound or short):
        # The message keeps naming the constraints that could not be judged.
        kept = condition.reason in ("UnjudgedConstraint", "Bound")
        status.put(PODS_SCHEDULED, True, "Bound", condition.message if kept else "All its pods are bound")


def _describe(pods: Sequence[PodRecord], obstacle: str) -> str:
    names = abbreviated([pod.key.name for pod in pods], 3)
    return f"{names}. {obstacle}" if obstacle else names


def _lost_pod(view: WorkloadView) -> str:
    """Names a pod that is terminating on a failed node. It keeps its quota, since nothing confirms its end."""
    for pod in view.work.pods:
        if pod.deleting and pod.may_be_running and not view.node_healthy(pod.node):
            return f"Pod {pod.key.name} is still terminating on node {pod.node}, which is not ready"
    return ""


def _time_out(
    status: StatusBuilder, job: GenericJob, late: Sequence[PodRecord], message: str, *, was_bound: bool
) -> None:
    view, all_or_nothing = status.view, not isinstance(job, IncrementalJob)
    if all_or_nothing and was_bound and view.queue_annotation(ON_NODE_LOSS) == REQUEUE:
        status.evict(EvictionReason.NODE_FAILURES, message)
        return
    if all_or_nothing and not was_bound and _restartable(view, job):
        give_up(status, message)
        return
    status.stranded = [pod for pod in late if pod.may_be_running and _expendable(view, pod)]
    if not status.stranded:
        message += ". They keep waiting, since Sluice deletes no pod that might not be created again"
    if status.put(PODS_SCHEDULED, False, _REPLACEMENT_STRANDED if was_bound else _STRANDED, message):
        status.warn(_STRANDED, message)


def _restartable(view: WorkloadView, job: GenericJob) -> bool:
    running = (pod for pod in view.work.pods if pod.may_be_running)
    return view.configuration.sluice.pod_groups.delete_stranded_pods or are_recreated(view, job, running)


def _expendable(view: WorkloadView, pod: PodRecord) -> bool:
    """Whether deleting this unbound pod makes way for a better placed one. A Job would count it as a failure."""
    if view.configuration.sluice.pod_groups.delete_stranded_pods or is_replaced(pod):
        return True
    return (
        owner_kind(pod) == JOBS.kind
        and bool(pod.planned_node)
        and view.nodes.labels(pod.planned_node) is None
    )


def suspend_owners(view: WorkloadView) -> list[Write] | None:
    """Suspends the Jobs behind a gang, so that they delete its pods. Returns None once no Job has a pod left."""
    owners = [job_of(view, pod) for pod in view.work.pods if pod.may_be_running and not pod.deleting]
    jobs = [record.load() for record in {record.uid: record for record in owners if record}.values()]
    if not jobs:
        return None
    patch = {"metadata": {"annotations": {keys.RESTARTING: "true"}}, "spec": {"suspend": True}}
    return [Update(JOBS, job, patch) for job in jobs if not job["spec"].get("suspend")]
