"""The execution time limit and waitForPodsReady. Each counts from a stored condition, so a restart loses none."""

import random

from sluice.api.conditions import ADMITTED, DEACTIVATION_TARGET, EVICTED, PODS_READY, RESIZED
from sluice.api.config import WaitForPodsReady
from sluice.api.queue_annotations import FAIL, ON_TIME_LIMIT
from sluice.jobs.interface import GenericJob
from sluice.state.lifecycle import OUT_OF_TIME, EvictionReason
from sluice.state.status_builder import StatusBuilder
from sluice.state.workload_view import WorkloadView

_JITTER = 0.0001  # of the delay
_TIME_TO_START = 10.0  # seconds. With less, work with a short limit could be requeued for ever.


def must_fail(view: WorkloadView) -> bool:
    """Whether it was evicted at its time limit, from a queue that ends such work for good.

    Work that cannot be suspended has its pods deleted, and so fails anyway.
    """
    out_of_time = view.suspendable and view.eviction and view.eviction.underlying_cause == OUT_OF_TIME
    return bool(out_of_time) and view.queue_annotation(ON_TIME_LIMIT) == FAIL


def enforce(status: StatusBuilder) -> None:
    """Deactivates, evicts or requeues an admitted Workload whose time is up."""
    if limit := status.workload.spec.maximum_execution_time_seconds:
        left = limit - (status.desired.accumulated_past_execution_time_seconds or 0)
        if left > 0 and status.view.job and not status.view.started:
            # An outage has come between its admission and its start, and must not cost it its run.
            if status.due(status.since(ADMITTED) + max(left, _TIME_TO_START)):
                status.release(
                    "PendingEvaluation", "Its time limit passed before it could be started", ran=False
                )
                return
        elif status.due(status.since(ADMITTED) + left):
            message = f"it ran for its maximum execution time of {limit} s"
            status.put(DEACTIVATION_TARGET, True, OUT_OF_TIME, message)
            status.add_event(OUT_OF_TIME, message.capitalize(), warning=True, routine=False)
            return
    if settings := status.view.configuration.wait_for_pods_ready:
        if job := status.view.job:
            track_readiness(status, job)
        _enforce_readiness(status, settings)


def track_readiness(status: StatusBuilder, job: GenericJob) -> None:
    old = status.find(PODS_READY)
    if not status.find_true(ADMITTED) or status.find_true(EVICTED):
        return
    was_ready = old is not None and (old.status == "True" or old.reason == "WaitForRecovery")
    view = status.view
    # Of gated pods and elastic work that were dispatched, only the worker can tell.
    if job.pods_ready(status.workload) or (view.worker and (view.elastic or not view.suspendable)):
        recovered = old is not None and old.reason in ("WaitForRecovery", "Recovered")
        reason = "Recovered" if recovered else "Started"
        status.put(PODS_READY, True, reason, "All its pods are ready or have succeeded")
    elif was_ready:
        status.put(
            PODS_READY, False, "WaitForRecovery", "A pod that was ready has failed or is no longer ready"
        )
    else:
        status.put(PODS_READY, False, "WaitForStart", "Its pods have not started")


def _enforce_readiness(status: StatusBuilder, settings: WaitForPodsReady) -> None:
    ready = status.find(PODS_READY)
    if ready and ready.status == "True":
        return
    if ready and ready.reason == "WaitForRecovery":
        cause, since, timeout = ready.reason, status.since(PODS_READY), settings.recovery_timeout
    else:
        cause, since, timeout = "WaitForStart", status.since(ADMITTED), settings.timeout
    if not timeout:
        return
    if status.find_true(RESIZED) and status.since(RESIZED) + settings.timeout > since + timeout:
        # The pods that it has grown by start for the first time, and may have to pull their images.
        since, timeout = status.since(RESIZED), settings.timeout
    if not status.due(since + timeout):
        return
    strategy, state = settings.requeuing_strategy, status.desired.requeue_state
    count = ((state and state.count) or 0) + 1
    if strategy.backoff_limit_count is not None and count > strategy.backoff_limit_count:
        message = f"its pods were not ready in time, and it had been requeued {count - 1} times"
        status.put(DEACTIVATION_TARGET, True, "RequeuingLimitExceeded", message)
        return
    delay = min(strategy.backoff_base_seconds * 2 ** min(count - 1, 32), strategy.backoff_max_seconds)
    status.back_off(status.now + delay * (1 + _JITTER * random.random()), count)
    status.evict(
        EvictionReason.PODS_READY_TIMEOUT, f"Its pods were not all ready within {timeout:g} s", cause
    )
