"""Decides which transition of state/lifecycle.py a Workload is due for, and puts it in the desired status."""

import math
from collections import Counter
from collections.abc import Mapping

from sluice.api import conditions
from sluice.api.base import Condition
from sluice.api.conditions import ADMITTED, DEACTIVATION_TARGET, EVICTED, PREEMPTED, QUOTA_RESERVED, REQUEUED
from sluice.api.resources import WORKLOADS
from sluice.api.workload import PodSetRequest, ReclaimablePod
from sluice.api.writes import Event
from sluice.controllers.workload import admission_checks, bind_timeout, moves, timeouts, topology_assignment
from sluice.jobs.interface import Cause, GenericJob
from sluice.jobs.protocols import ComposableJob, JobWithNodeFit, JobWithReclaimablePods
from sluice.scheduler.types import Key, PodSetInfo
from sluice.state import elastic, quota_reservation, unadmitted_pods
from sluice.state.lifecycle import BACKOFF_FINISHED, OUT_OF_TIME, EvictionCause, EvictionReason, WorkloadState
from sluice.state.status_builder import StatusBuilder
from sluice.state.tracked_workload import AssumedPreemption, TrackedWorkload
from sluice.state.workload_view import WorkloadView
from sluice.translate.admissions import quantities
from sluice.translate.adoption import IMPORTED

_PREEMPTION_RULES = {
    "ByPodPriority": "the higher priority of its pods",
    "InClusterQueue": "its higher priority in the ClusterQueue",
    "InCohortReclamation": "reclaiming its queue's quota in the cohort",
    "InCohortFairSharing": "fair sharing in the cohort",
    "InCohortReclaimWhileBorrowing": "its higher priority among the cohort's borrowers",
}
_INACTIVE = "Deactivated: spec.active is false"


def advance(status: StatusBuilder, tracked: TrackedWorkload) -> None:
    view, job = status.view, status.view.job
    if status.desired.admission and _only_leftovers_run(status):
        _reclaim(status, _not_running(status))
    if status.state is WorkloadState.FINISHED:
        return
    if job and (outcome := job.finished(status.workload)):
        status.finish(outcome)
        return
    _deactivate(status)
    if status.desired.admission:
        _with_quota(status, tracked)
    else:
        _without_quota(status, tracked)
    if job and not status.find_true(conditions.FINISHED):
        _count_pods(status, job)
        if view.configuration.wait_for_pods_ready:
            timeouts.track_readiness(status, job)


def report(status: StatusBuilder, tracked: TrackedWorkload) -> None:
    """Sets the reason why the Workload waits. That only informs people, so it is written last."""
    match status.state:
        case WorkloadState.INADMISSIBLE if tracked.inadmissible and tracked.inadmissible.reason:
            status.wait(tracked.inadmissible.reason, tracked.inadmissible.message)
        case WorkloadState.PENDING if tracked.info and tracked.wait:
            status.wait(tracked.wait.reason, tracked.wait.message)
            requests = [_request(pod_set) for pod_set in tracked.info.pod_sets]
            if [r.wire() for r in requests] != [r.wire() for r in status.desired.resource_requests]:
                status.desired.resource_requests = requests
        case WorkloadState.UNADMITTED:
            message = "Some of its pods run without an admission; it queues once they have ended"
            status.wait("PendingEvaluation", message)


def _request(pod_set: PodSetInfo) -> PodSetRequest:
    total = {resource: amount * pod_set.count for resource, amount in pod_set.requests.items()}
    return PodSetRequest(name=pod_set.name, resources=quantities(total))


def _deactivate(status: StatusBuilder) -> None:
    if status.workload.spec.active:
        return
    target, requeued = status.find_true(DEACTIVATION_TARGET), status.find_true(REQUEUED)
    eviction = status.view.eviction
    reactivated = not status.desired.admission and requeued and requeued.reason == "Reactivated"
    if target:
        conditions.remove(status.desired.conditions, DEACTIVATION_TARGET)
        status.evict(EvictionReason.DEACTIVATED, f"Deactivated: {target.message}", target.reason)
    elif reactivated or not (eviction and eviction.reason == EvictionReason.DEACTIVATED):
        status.evict(EvictionReason.DEACTIVATED, _INACTIVE)
    else:
        return
    status.desired.requeue_state = None
    if not status.desired.admission:
        status.requeue(False, "Deactivated", "It is deactivated")


# A Workload that holds quota


def _with_quota(status: StatusBuilder, tracked: TrackedWorkload) -> None:
    view = status.view
    if status.state is not WorkloadState.EVICTED and not status.find_true(DEACTIVATION_TARGET):
        _evict_if_due(status, tracked)
    if not status.desired.admission:
        return
    given_back = _given_back(status)
    if evicted := status.find_true(EVICTED):
        # The eviction is stored first, since whoever stops the work or ran its checks must get to see it.
        if view.state is WorkloadState.EVICTED and (given_back if view.external else not view.started):
            _end_eviction(status, evicted)
    elif given_back:
        status.release(*given_back)
    elif view.job and (cause := tracked.revoked or view.on_hold):
        if not view.started:
            status.release(*cause, ran=not tracked.revoked)
    elif status.find_true(DEACTIVATION_TARGET):
        pass  # The next write deactivates it.
    elif status.state is WorkloadState.QUOTA_RESERVED:
        admission_checks.admit_when_ready(status)
    elif view.job:
        topology_assignment.repair(status)
        if status.state is WorkloadState.ADMITTED:
            bind_timeout.track(status, view.job)


def _end_eviction(status: StatusBuilder, evicted: Condition) -> None:
    cause = EvictionCause.decode(evicted.reason)
    status.release("PendingEvaluation", evicted.message)
    if cause.underlying_cause == OUT_OF_TIME:
        status.desired.accumulated_past_execution_time_seconds = None
    if timeouts.must_fail(status.view):
        status.finish(Cause("Failed", evicted.message))
    else:
        status.requeue(cause.policy.requeued is None, cause.reason, evicted.message)


def _given_back(status: StatusBuilder) -> Cause | None:
    """Returns why an external Workload's controller has set QuotaReserved to False, if it has.

    Kueue's library does that by server-side apply, and leaves `admission` out of the same request. That does
    not remove a field which Sluice wrote, so the condition counts as the release.
    """
    reserved = status.find(QUOTA_RESERVED)
    if status.view.external and reserved and reserved.status == "False":
        return Cause(reserved.reason, reserved.message)
    return None


def _evict_if_due(status: StatusBuilder, tracked: TrackedWorkload) -> None:
    view, job = status.view, status.view.job
    if tracked.preemption:
        _preempt(status, tracked.preemption)
    elif job and (job.exceeds_reservation(status.workload) or _changed_queue(status, job)):
        message = f"The {job.resource.kind} has changed since its quota was reserved"
        status.evict(EvictionReason.NO_MATCHING_WORKLOAD, message)
    elif spent := view.scheduler.drained_by(view.key):
        status.evict(EvictionReason.BUDGET_EXHAUSTED, spent)
    elif name := view.scheduler.evicting_reservation(view.key):
        status.evict(EvictionReason.NODE_RESERVED, f"NodeReservation {name} has started, and needs its nodes")
    elif not admission_checks.react(status) and not _obey_stop_policy(status):
        if status.state is WorkloadState.ADMITTED:
            timeouts.enforce(status)
        may_move = status.state is WorkloadState.ADMITTED and not status.find_true(DEACTIVATION_TARGET)
        if may_move and (move := moves.stored_move(view)):
            moves.evict(status, move, _describe)
            return
        if job and not view.started and (missing := _missing_flavor(status)):
            status.release(
                "Misconfigured",
                f"ResourceFlavor {missing} was deleted before the work could start",
                ran=False,
            )


def _preempt(status: StatusBuilder, preemption: AssumedPreemption) -> None:
    view, rule = status.view, _PREEMPTION_RULES.get(preemption.reason, preemption.reason)
    message = f"Preempted by {describe_preemptor(view, preemption)}, for {rule}"
    status.put(PREEMPTED, True, preemption.reason, message)
    status.add_event(PREEMPTED, message, routine=False)
    status.evict(EvictionReason.PREEMPTED, message)
    status.preempting_queue = preemption.cluster_queue
    if preemptor := view.store.get(WORKLOADS, preemption.preemptor):
        victim = _describe(view, view.key, view.queue.name, preemptor.key.namespace)
        status.events.append(
            Event(preemptor.load(), "PreemptedWorkload", f"Preempted {victim}", routine=False)
        )


def describe_preemptor(view: WorkloadView, preemption: AssumedPreemption) -> str:
    return _describe(view, preemption.preemptor, preemption.cluster_queue, view.key.namespace)


def _describe(view: WorkloadView, key: Key, queue: str, readers_namespace: str) -> str:
    """Users may not learn names in other namespaces. The UID lets an administrator find the Workload."""
    name = f"Workload {key.name}" if key.namespace == readers_namespace else "a Workload of another namespace"
    record = view.store.get(WORKLOADS, key)
    details = ", ".join(
        filter(None, (queue and f"ClusterQueue {queue}", f"UID {record.uid}" if record else ""))
    )
    return f"{name} ({details})" if details else name


def _changed_queue(status: StatusBuilder, job: GenericJob) -> bool:
    """A Job moves to another queue by being suspended. Gated pods that run stay where they were admitted."""
    movable = not job.prebuilt and (status.view.suspendable or not job.active)
    return movable and job.queue != status.workload.spec.queue_name


def _missing_flavor(status: StatusBuilder) -> str | None:
    assignments = status.desired.admission.pod_set_assignments if status.desired.admission else ()
    names = (name for entry in assignments for name in entry.flavors.values())
    return next((name for name in names if status.view.flavor(name) is None), None)


def _obey_stop_policy(status: StatusBuilder) -> bool:
    """HoldAndDrain evicts. Any other stop, and a deleted queue, release only quota that has started nothing."""
    view, admitted = status.view, status.find(ADMITTED)
    # As in Kueue, a reservation that another controller wrote first gets its chance to be admitted.
    just_reserved = view.external and (not admitted or admitted.reason == "NoReservation")
    if not view.queue.obeys_stop_policy or just_reserved:
        return False
    local = view.local_queue(status.workload.spec.queue_name)
    for kind, name, queue in (
        ("LocalQueue", status.workload.spec.queue_name, local.obj if local else None),
        ("ClusterQueue", view.queue.name, view.cluster_queue(view.queue.name)),
    ):
        if status.state is WorkloadState.ADMITTED:
            if queue and queue.spec.stop_policy == "HoldAndDrain":
                status.evict(EvictionReason(f"{kind}Stopped"), f"{kind} {name} is stopped and draining")
                return True
        elif not view.work.active and (
            queue is None or queue.metadata.deletion_timestamp or queue.spec.stopped
        ):
            if queue is None:
                status.release("Misconfigured", f"{kind} {name} does not exist")
            else:
                status.release("Suspended", f"{kind} {name} is stopped or being deleted")
            return True
    return False


# A Workload that holds no quota


def _without_quota(status: StatusBuilder, tracked: TrackedWorkload) -> None:
    view, job = status.view, status.view.job
    if view.adoptable and (admission := unadmitted_pods.adopted(view, status.workload)):
        status.reserve(admission, adopted=True)
        status.admit(IMPORTED)
        if not status.workload.spec.active:
            status.evict(EvictionReason.DEACTIVATED, _INACTIVE)
    elif tracked.admission and view.replaces:
        held = elastic.held_by(view.replaces)
        assert held
        status.reserve(elastic.combined(held, tracked.admission, 1))
        topology_assignment.extend(status, view.replaces, tracked.admission)
        admission_checks.admit_when_ready(status)
    elif tracked.admission:
        status.reserve(tracked.admission)
        if tracked.moved:
            moves.mark_moved(status)
        topology_assignment.record(status, tracked.admission)
        admission_checks.admit_when_ready(status)
    elif job and job.prebuilt and not job.started and not job.matches(status.workload):
        status.finish(Cause("OutOfSync", f"The {job.resource.kind} does not match this prebuilt Workload"))
    else:
        if status.find_true(QUOTA_RESERVED):  # Someone else has cleared the admission.
            status.release("PendingEvaluation", "Its admission was removed")
            if (evicted := status.find_true(EVICTED)) and not status.find(REQUEUED):
                at_once = EvictionCause.decode(evicted.reason).policy.requeued is None
                status.requeue(at_once, evicted.reason, evicted.message)
        if status.workload.spec.active:
            admission_checks.while_pending(status)
            _requeue_if_due(status)
        if view.queue.changes_at:
            status.due(view.queue.changes_at)


def _requeue_if_due(status: StatusBuilder) -> None:
    view, backoff, requeued = status.view, status.desired.requeue_state, status.find(REQUEUED)
    if backoff and backoff.requeue_at:
        if not status.due(conditions.seconds(backoff.requeue_at)):
            return
        backoff.requeue_at = None
    if requeued is None or requeued.status == "True":
        return
    cause = EvictionCause.decode(requeued.reason)
    if cause.reason == EvictionReason.CLUSTER_QUEUE_STOPPED:
        if (queue := view.cluster_queue(view.queue.name)) and queue.spec.stopped:
            return
    elif cause.reason == EvictionReason.LOCAL_QUEUE_STOPPED:
        local = view.local_queue(status.workload.spec.queue_name)
        if local and local.obj.spec.stopped:
            return
    status.requeue(True, *(cause.policy.requeued or BACKOFF_FINISHED))


# Reclaimable pods


def _only_leftovers_run(status: StatusBuilder) -> bool:
    """Whether it starts no more pods and the remaining ones may stay for long. The others' quota then comes back."""
    view = status.view
    if view.keeps_pods:
        return status.state is WorkloadState.FINISHED
    # This is halfway to being stuck, so that a preemptor gets this quota before it looks for other victims.
    overdue_at = (view.grace_ends_at + view.stuck_at) / 2
    stopping = overdue_at < math.inf and (
        quota_reservation.is_leaving(view) or quota_reservation.is_ending(view)
    )
    return stopping and status.due(overdue_at)


def _not_running(status: StatusBuilder) -> dict[str, int]:
    counts = {pod_set.name: pod_set.count for pod_set in status.workload.spec.pod_sets}
    running = Counter(pod.pod_set for pod in status.view.work.pods if pod.may_be_running)
    # A pod that names none of the pod sets may belong to any of them.
    unknown = sum(count for name, count in running.items() if name not in counts)
    return {name: max(0, count - running[name] - unknown) for name, count in counts.items()}


def _reclaim(status: StatusBuilder, counted: Mapping[str, int]) -> None:
    stored = {entry.name: entry.count for entry in status.desired.reclaimable_pods}
    # Quota that was given back cannot be taken again without a new admission.
    floor = stored if status.desired.admission else {}
    pod_sets = status.workload.spec.pod_sets
    counts = {s.name: min(s.count, max(counted.get(s.name, 0), floor.get(s.name, 0))) for s in pod_sets}
    if (counts := {name: count for name, count in counts.items() if count}) != stored:
        status.desired.reclaimable_pods = [ReclaimablePod(name=name, count=n) for name, n in counts.items()]


def _count_pods(status: StatusBuilder, job: GenericJob) -> None:
    if isinstance(job, JobWithReclaimablePods) and status.view.configuration.enabled("ReclaimablePods"):
        _reclaim(status, job.reclaimable_pods(status.workload))
    else:
        _reclaim(status, {})
    kind, evicted = conditions.WAITING_FOR_REPLACEMENTS, status.find_true(EVICTED)
    if not (isinstance(job, ComposableJob) and job.missing_pod_count(status.workload)):
        if status.find(kind):
            status.put(kind, False, "PodsReady", "No pod needs replacing")
    elif evicted:
        status.put(kind, True, evicted.reason, evicted.message)
    elif status.put(kind, True, "PodsFailed", "Failed pods are not replaced yet") and (
        isinstance(job, JobWithNodeFit) and job.active
    ):
        message = "The gang runs with fewer than its minimum of pods"
        status.add_event("PodsFailed", message, warning=True, routine=False, job=True)
