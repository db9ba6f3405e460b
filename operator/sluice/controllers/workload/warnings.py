"""Warnings for work that would otherwise wait in silence, for something that is not Sluice's to change."""

import math
from collections.abc import Iterator

from sluice.api import keys
from sluice.api.conditions import FINISHED
from sluice.api.workload import Workload
from sluice.api.writes import Event
from sluice.jobs.protocols import JobWithNodeFit
from sluice.scheduler.lost_work import MAX_CLOCK_SKEW
from sluice.state import priority_classes
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import labels_of

_GATE_TIMEOUT = 5.0  # seconds in which another controller usually removes its scheduling gate


def of_pods(view: WorkloadView) -> Iterator[tuple[float, Event]]:
    """Yields each warning with the time from which it is due."""
    is_gang = isinstance(view.job, JobWithNodeFit)
    # A pod that waits for quota may rightly keep another gate until Sluice has removed its own.
    expected = view.workload is None or view.workload.status.admission is not None or is_gang
    gated = (pod for pod in view.work.pods if pod.foreign_gates and not (pod.ended or pod.deleting))
    if expected and (pod := next(gated, None)):
        gates = ", ".join(pod.foreign_gates)
        message = (
            f"Pod {pod.key.name} cannot start until another controller removes its scheduling gate {gates}"
        )
        if pod.gated and is_gang:
            message += (
                ". Sluice places a gang only after that, so that controller must not wait for Sluice's gate"
            )
        for about in filter(None, (pod.load(), view.obj)):
            yield (
                pod.created + _GATE_TIMEOUT,
                Event(about, "SchedulingGated", message, warning=True, routine=False),
            )
    if view.stuck_at < math.inf:
        pod = next(pod for pod in view.work.pods if pod.may_be_running)
        message = (
            f"Pod {pod.key.name} is still terminating long after its grace period, and stays charged. "
            f"If node {pod.node} is lost for good, delete the pod with --force"
        )
        event = Event(view.obj or pod.load(), "StuckTerminating", message, warning=True, routine=False)
        yield view.stuck_at, event


def ignored_checkpoint(view: WorkloadView, now: float) -> list[Event]:
    """The message leaves out the value, so that work which keeps writing bad ones is not warned each time."""
    for record, at in view.checkpoints():
        if at is None or at > now + MAX_CLOCK_SKEW:
            cause = "is in the future" if at else "is not a time with a zone, such as 2026-03-01T14:30:00Z"
            message = f"The annotation {keys.LAST_CHECKPOINT} is ignored, since it {cause}"
            return [Event(record.load(), "CheckpointIgnored", message, warning=True)]
    return []


def missing_pod_group(view: WorkloadView) -> Iterator[Event]:
    for pod in (pod.load() for pod in view.work.pods if pod.is_waiting and pod.gang == view.key.name):
        message = f"Waiting for PodGroup {labels_of(pod)[keys.POD_GROUP]} to be created"
        yield Event(pod, "PodGroupNotFound", message, warning=True)


def name_conflicts(view: WorkloadView, workload: Workload) -> Iterator[Event]:
    """Warns jobs and pods that name this Workload and cannot have it."""
    job, finished = view.job, view.find_true(FINISHED)
    served = {job.record.uid, *(owner["uid"] for owner in job.owner_references())} if job else set()
    message = f"Workload {view.key.name} belongs to other work"
    if finished and finished.reason in ("Succeeded", "Failed"):
        served, message = {owner.uid for owner in workload.metadata.owner_references}, already_finished(view)
    are_members = bool(job and not (finished or view.suspendable) and job.record not in view.work.pods)
    pods = [
        pod for pod in view.work.pods if pod.is_waiting and pod.managed and not are_members and not pod.gang
    ]
    for record in (*(record for _, record in view.owners if not record.deleting), *pods):
        if record.uid not in served and not view.orphaned:
            yield Event(record.load(), "WorkloadNameConflict", message, warning=True)


def already_finished(view: WorkloadView) -> str:
    return f"Workload {view.key.name} has finished: delete its pods, or use another name"


def refused_priority(view: WorkloadView, workload: Workload) -> list[Event]:
    if not (view.job and (refusal := priority_classes.of_new_label(view, workload))):
        return []
    message = f"It keeps its priority, and cannot be admitted again. {refusal}"
    return [Event(view.job.obj, "PriorityClassNotAllowed", message, warning=True, routine=False)]
