"""Pods that wait on something outside Sluice, and would otherwise do so in silence."""

import math
from collections.abc import Iterator

from sluice.api.writes import Event
from sluice.jobs.protocols import JobWithNodeFit
from sluice.state.workload_view import WorkloadView

_GATE_PATIENCE = 5.0  # seconds in which another controller usually removes its gate


def of_pods(view: WorkloadView) -> Iterator[tuple[float, Event]]:
    """Each warning with the time from which it is due."""
    # A pod that waits for quota may rightly keep another gate until it has been let go.
    expected = (
        view.workload is None
        or view.workload.status.admission is not None
        or (isinstance(view.job, JobWithNodeFit))
    )
    held = (pod for pod in view.work.pods if pod.foreign_gates and not (pod.ended or pod.deleting))
    if expected and (pod := next(held, None)):
        message = (
            f"Pod {pod.key.name} cannot start until another controller removes its scheduling gate "
            f"{', '.join(pod.foreign_gates)}"
        )
        if pod.gated and isinstance(view.job, JobWithNodeFit):
            message += (
                ". Sluice places a gang only after that, so that controller must not wait for Sluice's gate"
            )
        for about in filter(None, (pod.load(), view.obj)):
            event = Event(about, "SchedulingGated", message, warning=True, routine=False)
            yield pod.created + _GATE_PATIENCE, event
    if view.stuck_at < math.inf:
        pod = next(pod for pod in view.work.pods if pod.may_run)
        message = (
            f"Pod {pod.key.name} is still terminating long after its grace period, and stays charged. "
            f"If node {pod.node} is lost for good, delete the pod with --force"
        )
        yield (
            view.stuck_at,
            Event(view.obj or pod.load(), "StuckTerminating", message, warning=True, routine=False),
        )
