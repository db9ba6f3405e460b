"""Decides whether a Workload may be moved to other nodes."""

from sluice.api import conditions
from sluice.api.defragmentation import MOVABLE
from sluice.api.resources import PODS
from sluice.api.scalars import parse_flag
from sluice.api.workload import Workload
from sluice.jobs.protocols import ComposableJob
from sluice.state.lifecycle import EvictionReason
from sluice.state.pod_owners import are_recreated
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import annotations_of, controller_of


def returns_as(view: WorkloadView, workload: Workload) -> str:
    """Returns WorkloadInfo's field of this name."""
    if (consents := own_consent(view, workload)) is None:
        consents = parse_flag(view.queue_annotation(MOVABLE) or "")
    if not (consents and view.may_be_placed and would_return(view, workload)):
        return ""
    # Elastic work may return at another size than the one that a move has found room for.
    if view.elastic or (view.job and view.job.finished(workload)):
        return ""
    job = view.job
    lone_pod = job.obj if job and job.resource is PODS and not isinstance(job, ComposableJob) else None
    owner = controller_of(lone_pod) if lone_pod else None
    return str(owner["uid"]) if owner else workload.metadata.uid or ""


def own_consent(view: WorkloadView, workload: Workload) -> bool | None:
    """Returns None if that is left to its queue. The job's word goes before its templates', and only true consents."""
    of_job = annotations_of(view.job.obj).get(MOVABLE) if view.job else None
    of_templates = (annotations_of(pod_set.template).get(MOVABLE) for pod_set in workload.spec.pod_sets)
    said = [word for word in of_templates if word is not None] if of_job is None else [of_job]
    return all(map(parse_flag, said)) if said else None


def would_return(view: WorkloadView, workload: Workload) -> bool:
    """Whether it is sure to start again after an eviction. An admission check might refuse it a second time."""
    job, pods = view.job, [pod for pod in view.work.pods if not pod.ended]
    if job is None or workload.status.admission_checks or not (pods or view.suspendable):
        return False
    return are_recreated(view, job, pods)


def was_moved(workload: Workload) -> bool:
    """The condition is on the replacement of a pod, and the count is on work that has lost the place held for it."""
    stats = workload.status.scheduling_stats
    evicted = any(
        each.reason == EvictionReason.DEFRAGMENTATION for each in (stats.evictions if stats else ())
    )
    return evicted or bool(conditions.find_true(workload.status.conditions, conditions.MOVED))
