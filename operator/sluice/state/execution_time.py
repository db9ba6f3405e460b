"""How long a Workload may run. A queue's limits are written into its spec, and enforced from there."""

from sluice.api.workload import Workload
from sluice.jobs.interface import GenericJob
from sluice.jobs.protocols import AdoptableJob, SuspendableJob
from sluice.state.workload_view import WorkloadView

_DEADLINE = "activeDeadlineSeconds"


def execution_time(view: WorkloadView, local_queue: str, own: int | None) -> int | None:
    """The maximumExecutionTimeSeconds of work that asks for `own`. A deadline spares it the default."""
    if isinstance(view.job, AdoptableJob) and view.job.adoptable:  # it was started under no such rule
        return own
    entry = view.local_queue(local_queue)
    if entry is None or view.cluster_queue(name := entry.wire.spec.cluster_queue) is None:
        return own
    timing = view.scheduler.timing(name)
    if own is None and timing.default_run and deadline(view.job):
        return timing.max_run  # even over a shorter deadline, since a Job's can be raised while it runs
    return timing.limit(own)


def run_limit(view: WorkloadView, workload: Workload) -> float | None:
    """Seconds from its admission until it is stopped."""
    limit, seconds = workload.spec.maximum_execution_time_seconds, deadline(view.job)
    if not limit:
        return seconds
    left = max(0, limit - (workload.status.accumulated_past_execution_time_seconds or 0))
    return min(left, seconds or left)


def deadline(job: GenericJob | None) -> int | None:
    """Kubernetes enforces it. That of a Job's template limits only one try, and does not count."""
    if job is None:
        return None
    if isinstance(job, SuspendableJob) or not job.pods:
        seconds: int | None = job.obj.get("spec", {}).get(_DEADLINE)
        return seconds
    longest = 0
    for pod in job.pods:
        if not pod.deadline:
            return None
        longest = max(longest, pod.deadline)
    return longest
