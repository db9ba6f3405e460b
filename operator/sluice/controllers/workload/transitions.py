"""Which change of status a Workload is due for."""

import math
from collections import Counter
from collections.abc import Mapping

from sluice.api import conditions
from sluice.api.conditions import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
)
from sluice.api.resources import WORKLOADS
from sluice.api.workload import PodSetRequest, ReclaimablePod
from sluice.api.writes import Event
from sluice.controllers.workload import admission_checks, bind_timeout, timeouts, topology_assignment
from sluice.controllers.workload.status_builder import StatusBuilder
from sluice.jobs.interface import Cause, GenericJob
from sluice.jobs.protocols import (
    AdoptableJob,
    ApplicationJob,
    ComposableJob,
    JobWithNodeFit,
    JobWithReclaimablePods,
    SuspendableJob,
)
from sluice.scheduler import types
from sluice.state import unadmitted_pods, usage
from sluice.state.queue_sync import stopped
from sluice.state.workload_info import Inadmissible
from sluice.state.workload_sync import WorkloadRecord
from sluice.translate.admissions import quantities

# After these evictions a Workload goes straight back to its place in the queue.
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures", "NoMatchingWorkload", topology_assignment.PLACEMENT_FAILED)
_RULES = {
    "ByPodPriority": "the higher priority of its pods",
    "InClusterQueue": "its higher priority in the ClusterQueue",
    "InCohortReclamation": "reclaiming its queue's quota in the cohort",
    "InCohortFairSharing": "fair sharing in the cohort",
    "InCohortReclaimWhileBorrowing": "its higher priority among the cohort's borrowers",
}


def advance(status: StatusBuilder, account: WorkloadRecord, preemptor: tuple[str, str]) -> None:
    """`preemptor` is the description and the ClusterQueue of whoever preempts this Workload, if anyone does."""
    view, job = status.view, status.view.job
    if status.draft.admission and _only_leftovers_run(status):
        _reclaim(status, _not_running(status))
    if status.holding(FINISHED):
        return
    if job and (outcome := job.outcome(status.workload)):
        status.finish(outcome)
        return
    _deactivate(status)
    if status.draft.admission:
        _while_reserved(status, account, preemptor)
    else:
        _while_pending(status, account)
    if job and not status.holding(FINISHED):
        _count_pods(status, job)
        if view.configuration.wait_for_pods_ready:
            timeouts.track_readiness(status, job)


def report(status: StatusBuilder, account: WorkloadRecord) -> None:
    """Why it waits. This only informs, so it is written last."""
    if status.draft.admission or status.holding(FINISHED) or account.admit:
        return
    if isinstance(account.demand, Inadmissible):
        if account.demand.reason:
            status.wait(account.demand.reason, account.demand.message)
    elif account.demand and account.wait:
        status.wait(account.wait.reason, account.wait.message)
        requests = [_request(pod_set) for pod_set in account.demand.pod_sets]
        if [r.wire() for r in requests] != [r.wire() for r in status.draft.resource_requests]:
            status.draft.resource_requests = requests
    elif account.demand is None and status.view.work.active:
        status.wait(
            "PendingEvaluation", "Some of its pods run without an admission; it queues once they have ended"
        )


def _request(pod_set: types.PodSetInfo) -> PodSetRequest:
    total = {resource: amount * pod_set.count for resource, amount in pod_set.requests.items()}
    return PodSetRequest(name=pod_set.name, resources=quantities(total))


def _deactivate(status: StatusBuilder) -> None:
    if status.workload.spec.active:
        return
    target, evicted = status.holding(DEACTIVATION_TARGET), status.holding(EVICTED)
    if target:
        conditions.remove(status.draft.conditions, DEACTIVATION_TARGET)
        status.evict("Deactivated", f"Deactivated: {target.message}", target.reason)
    elif not (evicted and evicted.reason.startswith("Deactivated") and not _reactivated(status)):
        status.evict("Deactivated", "Deactivated: spec.active is false")
    else:
        return
    status.draft.requeue_state = None
    if not status.draft.admission:
        status.requeue(False, "Deactivated", "It is deactivated")


def _reactivated(status: StatusBuilder) -> bool:
    requeued = status.holding(REQUEUED)
    return not status.draft.admission and requeued is not None and requeued.reason == "Reactivated"


def _while_reserved(status: StatusBuilder, account: WorkloadRecord, preemptor: tuple[str, str]) -> None:
    view = status.view
    if not status.holding(EVICTED) and not status.holding(DEACTIVATION_TARGET):
        _look_for_eviction(status, account, preemptor)
    if not status.draft.admission:
        return
    busy = view.work.active or bool(view.job and view.job.started)
    given_back = _given_back(status)
    if evicted := status.holding(EVICTED):
        # The eviction is stored first: whoever stops the work, or ran its checks, must get to see it.
        if view.holding(EVICTED) and (given_back if view.external else not busy):
            status.release("PendingEvaluation", evicted.message)
            if evicted.reason == timeouts.OUT_OF_TIME:
                status.draft.accumulated_past_execution_time_seconds = None
            if timeouts.must_fail(view):
                status.finish(Cause("Failed", evicted.message))
                return
            reason = "Deactivated" if evicted.reason.startswith("Deactivated") else evicted.reason
            status.requeue(reason in _REQUEUED_AT_ONCE, reason, evicted.message)
    elif given_back:
        status.release(*given_back)
    elif view.job and (hold := account.revoked or view.on_hold):
        if not busy:
            status.release(*hold)
    elif not status.holding(ADMITTED) and not status.holding(DEACTIVATION_TARGET):
        admission_checks.admit_when_ready(status)
    elif view.job and not status.holding(DEACTIVATION_TARGET):
        topology_assignment.keep(status)
        if not status.holding(EVICTED):
            bind_timeout.track(status, view.job)


def _given_back(status: StatusBuilder) -> Cause | None:
    """Why an external Workload's author has set QuotaReserved to False, if it has.

    Kueue's library does that by server-side apply, and leaves `admission` out of the same request. That does
    not remove a field which Sluice wrote, so the condition counts as the release.
    """
    reserved = status.find(QUOTA_RESERVED)
    if status.view.external and reserved and reserved.status == "False":
        return Cause(reserved.reason, reserved.message)
    return None


def _look_for_eviction(status: StatusBuilder, account: WorkloadRecord, preemptor: tuple[str, str]) -> None:
    view, job = status.view, status.view.job
    if account.preempt:
        message = (
            f"Preempted by {preemptor[0]}, for {_RULES.get(account.preempt.reason, account.preempt.reason)}"
        )
        status.put(PREEMPTED, True, account.preempt.reason, message)
        status.tell(PREEMPTED, message, routine=False)
        status.evict(PREEMPTED, message)
        status.preempting_queue = preemptor[1]
        _tell_preemptor(status, account.preempt.preemptor)
    elif job and (job.outgrew(status.workload) or _moved(status, job)):
        status.evict(
            "NoMatchingWorkload", f"The {job.resource.kind} has changed since its quota was reserved"
        )
    elif not admission_checks.react(status) and not _obey_queues(status):
        if status.holding(ADMITTED):
            timeouts.enforce(status)
        if not view.work.active and (missing := _missing_flavor(status)):
            status.release(
                "Misconfigured", f"ResourceFlavor {missing} was deleted before the work could start"
            )


def _tell_preemptor(status: StatusBuilder, key: types.Key) -> None:
    """Its users may not learn names in other namespaces."""
    view = status.view
    if view.record and (preemptor := view.store.get(WORKLOADS, key)):
        near = key.namespace == view.key.namespace
        victim = f"Workload {view.key.name}" if near else "a Workload of another namespace"
        message = f"Preempted {victim} (ClusterQueue {view.queue_name}, UID {view.record.uid})"
        status.events.append(Event(preemptor.load(), "PreemptedWorkload", message, routine=False))


def _moved(status: StatusBuilder, job: GenericJob) -> bool:
    """A Job changes queue only by being suspended. Pods that run stay where they were admitted."""
    movable = not job.prebuilt and (isinstance(job, SuspendableJob) or not job.active)
    return movable and job.queue != status.workload.spec.queue_name


def _missing_flavor(status: StatusBuilder) -> str | None:
    if status.draft.admission is None or status.view.job is None or status.view.job.started:
        return None
    names = (name for entry in status.draft.admission.pod_set_assignments for name in entry.flavors.values())
    return next((name for name in names if status.view.flavor(name) is None), None)


def _obey_queues(status: StatusBuilder) -> bool:
    """Draining evicts. Any other stop, and a deleted queue, drop only reservations that have started nothing."""
    view, name = status.view, status.workload.spec.queue_name
    if view.queue_name == types.UNQUEUED or (isinstance(view.job, ApplicationJob)):
        return False
    admitted = status.find(ADMITTED)
    if view.external and (admitted is None or admitted.reason == "NoReservation"):
        return False  # as in Kueue, a reservation that its author wrote first gets its chance to be admitted
    entry = view.local_queue(name)
    queues = {
        "LocalQueue": (name, entry.wire if entry else None),
        "ClusterQueue": (view.queue_name, view.cluster_queue(view.queue_name)),
    }
    for kind, (name, queue) in queues.items():
        if status.holding(ADMITTED):
            if queue and queue.spec.stop_policy == "HoldAndDrain":
                status.evict(f"{kind}Stopped", f"{kind} {name} is stopped and draining")
                return True
        elif not view.work.active and (queue is None or queue.metadata.deletion_timestamp or stopped(queue)):
            if queue is None:
                status.release("Misconfigured", f"{kind} {name} does not exist")
            else:
                status.release("Suspended", f"{kind} {name} is stopped or being deleted")
            return True
    return False


def _while_pending(status: StatusBuilder, account: WorkloadRecord) -> None:
    view, job = status.view, status.view.job
    if (
        isinstance(job, AdoptableJob)
        and job.adoptable
        and (admission := unadmitted_pods.adopted(view, status.workload))
    ):
        status.reserve(admission, "Imported")
        status.admit("Imported")
        if not status.workload.spec.active:
            status.evict("Deactivated", "Deactivated: spec.active is false")
    elif account.admit:
        status.reserve(account.admit.admission)
        topology_assignment.record(status, account.admit.admission)
        admission_checks.admit_when_ready(status)
    elif job and job.prebuilt and not job.started and not job.describes(status.workload):
        status.finish(Cause("OutOfSync", f"The {job.resource.kind} does not match this prebuilt Workload"))
    else:
        if status.holding(QUOTA_RESERVED):  # someone else cleared the admission
            status.release("PendingEvaluation", "Its admission was removed")
            evicted = status.holding(EVICTED)
            if evicted and not status.find(REQUEUED):
                status.requeue(evicted.reason in _REQUEUED_AT_ONCE, evicted.reason, evicted.message)
        if status.workload.spec.active:
            admission_checks.while_pending(status)
            _requeue(status)
        if view.preempts_from:
            status.wake_at = min(view.preempts_from, status.wake_at or view.preempts_from)


def _requeue(status: StatusBuilder) -> None:
    view, state = status.view, status.draft.requeue_state
    if state and state.requeue_at:
        if not status.due(conditions.seconds(state.requeue_at)):
            return
        state.requeue_at = None
    requeued = status.find(REQUEUED)
    if requeued is None or requeued.status == "True":
        return
    if requeued.reason == "ClusterQueueStopped":
        if not ((queue := view.cluster_queue(view.queue_name)) and stopped(queue)):
            status.requeue(True, "ClusterQueueRestarted", "Its ClusterQueue admits work again")
    elif requeued.reason == "LocalQueueStopped":
        if not ((entry := view.local_queue(status.workload.spec.queue_name)) and stopped(entry.wire)):
            status.requeue(True, "LocalQueueRestarted", "Its LocalQueue admits work again")
    elif requeued.reason.startswith("Deactivated"):
        status.requeue(True, "Reactivated", "It was activated again")
    else:
        status.requeue(True, "BackoffFinished", "Its backoff is over")


def _only_leftovers_run(status: StatusBuilder) -> bool:
    """It starts no more pods, and those that remain may stay for long, so the others' quota should not wait."""
    view = status.view
    if isinstance(view.job, SuspendableJob) and view.job.keeps_pods:
        return bool(status.holding(FINISHED))
    # Halfway to being stuck, so that a preemptor has this quota before it looks for other victims.
    overdue_at = (view.grace_ends_at + view.stuck_at) / 2
    leaving = overdue_at < math.inf and (usage.is_leaving(view) or usage.is_ending(view))
    return leaving and status.due(overdue_at)


def _not_running(status: StatusBuilder) -> dict[str, int]:
    counts = {pod_set.name: pod_set.count for pod_set in status.workload.spec.pod_sets}
    running = Counter(pod.role for pod in status.view.work.pods if pod.may_run)
    unknown = sum(
        count for role, count in running.items() if role not in counts
    )  # these may be of any pod set
    return {name: max(0, count - running[name] - unknown) for name, count in counts.items()}


def _reclaim(status: StatusBuilder, counted: Mapping[str, int]) -> None:
    workload, draft = status.workload, status.draft
    stored = {entry.name: entry.count for entry in draft.reclaimable_pods}
    # Quota that was given back cannot be taken again without a new admission.
    floor = stored if draft.admission else {}
    counts = {
        s.name: min(s.count, max(counted.get(s.name, 0), floor.get(s.name, 0)))
        for s in workload.spec.pod_sets
    }
    if (counts := {name: count for name, count in counts.items() if count}) != stored:
        draft.reclaimable_pods = [ReclaimablePod(name=name, count=count) for name, count in counts.items()]


def _count_pods(status: StatusBuilder, job: GenericJob) -> None:
    workload = status.workload
    _reclaim(status, job.reclaimable(workload) if isinstance(job, JobWithReclaimablePods) else {})
    kind, evicted = conditions.WAITING_FOR_REPLACEMENTS, status.holding(EVICTED)
    if isinstance(job, ComposableJob) and job.absent(workload):
        cause = (
            (evicted.reason, evicted.message)
            if evicted
            else ("PodsFailed", "Failed pods are not replaced yet")
        )
        if status.put(kind, True, *cause) and isinstance(job, JobWithNodeFit) and job.active and not evicted:
            status.tell(
                cause[0],
                "The gang runs with fewer than its minimum of pods",
                warning=True,
                routine=False,
                job=True,
            )
    elif status.find(kind):
        status.put(kind, False, "PodsReady", "No pod needs replacing")
