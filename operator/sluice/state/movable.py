"""Decides whether a Workload may be moved to other nodes."""

from sluice.api import conditions
from sluice.api.defragmentation import MOVABLE
from sluice.api.scalars import parse_flag
from sluice.api.workload import Workload
from sluice.jobs.kinds.pod import LonePod
from sluice.state.lifecycle import EvictionReason
from sluice.state.pod_owners import are_recreated
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import annotations_of, controller_of


def returns_as(view: WorkloadView, workload: Workload) -> str:
    """Returns WorkloadInfo's field of this name. An admission check might refuse the work a second start."""
    job = view.job
    if job is None or not _consents(view, workload) or not view.may_be_placed:
        return ""
    if workload.status.admission_checks or was_moved(workload) or job.finished(workload):
        return ""
    pods = [pod for pod in view.work.pods if not pod.ended]
    if not ((pods or view.suspendable) and are_recreated(view, job, pods)):
        return ""
    owner = controller_of(job.obj) if isinstance(job, LonePod) else None
    return str(owner["uid"]) if owner else workload.metadata.uid or ""


def was_moved(workload: Workload) -> bool:
    """The condition is on the replacement of a pod, and the count is on work that has lost the place held for it."""
    stats = workload.status.scheduling_stats
    evicted = any(
        each.reason == EvictionReason.DEFRAGMENTATION for each in (stats.evictions if stats else ())
    )
    return evicted or bool(conditions.find_true(workload.status.conditions, conditions.MOVED))


def _consents(view: WorkloadView, workload: Workload) -> bool:
    """The job's word goes before its templates', and theirs before the queue's. Anything but true is a refusal."""
    said = [annotations_of(view.job.obj).get(MOVABLE) if view.job else None]
    if said == [None]:
        said = [annotations_of(pod_set.template).get(MOVABLE) for pod_set in workload.spec.pod_sets]
    default = view.queue_annotation(MOVABLE) or ""
    return all(parse_flag(default if word is None else word) for word in said)
