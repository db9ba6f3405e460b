"""Computes a BatchApplication's status from its pods and the Workload of its task groups."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from typing import Literal

from sluice.api import application as api
from sluice.api import conditions
from sluice.api.application import BatchApplication, BatchApplicationStatus, TaskStatus
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED, seconds
from sluice.api.workload import Workload
from sluice.jobs.kinds.yunikorn import TaskPod
from sluice.translate.admissions import quantities
from sluice.translate.yunikorn.pod_metadata import member_requests

_State = Literal["New", "Accepted", "Reserving", "Running", "Completed", "Rejected", "Failed"]


def status_of(
    application: BatchApplication, pods: Sequence[TaskPod], groups: Workload | None, now: float
) -> tuple[BatchApplicationStatus, float | None]:
    """Returns the status, and the time at which a timeout will change it. `pods` are oldest first."""
    spec, stored = application.spec, application.status
    unfinished = [pod for pod in pods if pod.unfinished]
    running = [pod for pod in unfinished if not pod.gated]
    usage: dict[str, int] = defaultdict(int)
    for pod in running:
        for name, amount in pod.requests.items():  # several times faster than a Counter
            usage[name] += amount
    listed = islice(chain(unfinished, (pod for pod in pods if not pod.unfinished)), api.MAX_TASKS_LISTED)
    status = BatchApplicationStatus(
        message=spec.rejection or stored.message,
        counts=api.TaskCounts(
            total=len(pods),
            waiting=len(unfinished) - len(running),
            running=len(running),
            completed=len(pods) - len(unfinished),
        ),
        usage=quantities(usage),
        tasks=list(map(_task, listed)),
        reservation=stored.reservation,
    )
    # An application that a user created by hand stays New until it has had a pod.
    if not unfinished and (pods or spec.submitted_at or stored.state not in (None, "New")):
        status.finished_at = stored.finished_at or conditions.timestamp(now)
    due = None
    if spec.task_groups and stored.reservation not in ("Released", "Failed"):
        due = _follow_reservation(application, status, groups, now)
    if status.reservation == "Held":
        reserved = {group.name: member_requests(group) for group in spec.task_groups}
        since = seconds(spec.submitted_at)
        current = (pod for pod in pods if pod.group in reserved and pod.created >= since)
        status.outgrown = dict(Counter(pod.group for pod in current if not pod.fits(reserved[pod.group])))
    status.state = _state(application, status)
    return status, due


def _task(pod: TaskPod) -> TaskStatus:
    task = TaskStatus(name=pod.key.name, uid=pod.uid, state="Completed", node_name=pod.node or None)
    if pod.is_waiting:
        task.state = "New"
    elif pod.may_be_running:
        task.state = "Allocated" if pod.node else "Scheduling"
        task.node_name = pod.node or pod.planned_node or None
    return task


def _follow_reservation(
    application: BatchApplication, status: BatchApplicationStatus, groups: Workload | None, now: float
) -> float | None:
    """Sets the reservation's state in `status`, and returns the time of the gang timeout if that is to come."""
    spec, found = application.spec, groups.status.conditions if groups else []
    lost = groups is None and status.reservation == "Held"
    if status.finished_at or lost or conditions.find_true(found, FINISHED):
        status.reservation, status.message = "Released", ""
        return None
    evicted = conditions.find_true(found, EVICTED)
    admitted = None if evicted else conditions.find_true(found, ADMITTED)
    last = admitted or evicted
    submitted = spec.submitted_at or application.metadata.creation_timestamp
    since = last.last_transition_time if last else submitted
    due = seconds(since) + spec.gang_timeout_seconds + 1  # timestamps are rounded down
    if now < due:
        status.reservation, status.message = "Held" if admitted else "Waiting", ""
        return due
    if admitted:
        status.reservation = "Released"
        return None
    hard, cause = spec.gang_style == "Hard", conditions.find(found, QUOTA_RESERVED)
    status.reservation = "Failed" if hard else "Released"
    status.message = (
        f"Its task groups got no room within {spec.gang_timeout_seconds} s"
        + (f" ({cause.message})" if cause else "")
        + ("" if hard else ", so its tasks are admitted one by one")
    )
    return None


def _state(application: BatchApplication, status: BatchApplicationStatus) -> _State:
    if application.spec.rejection:
        return "Rejected"
    if status.reservation == "Failed":
        return "Failed"
    if status.finished_at:
        return "Completed"
    if not status.counts.total:
        return "New"
    if status.reservation == "Waiting":
        return "Reserving"
    return "Running" if status.counts.running or application.status.state == "Running" else "Accepted"
