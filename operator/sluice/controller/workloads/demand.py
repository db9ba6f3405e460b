"""What a Workload asks of the engine, or why it asks for nothing yet."""

from dataclasses import dataclass

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.resources import RUNTIME_CLASSES
from sluice.api.validation import problems
from sluice.api.workload import PodSet, Workload
from sluice.controller.catalog import stopped
from sluice.controller.workloads.spec import priority_of, spec_patch
from sluice.controller.workloads.tally import State
from sluice.controller.workloads.view import View
from sluice.engine import model
from sluice.facts.admissions import needed_counts
from sluice.facts.records import labels_of
from sluice.facts.requests import charge, pod_requests, range_problems, with_defaults
from sluice.facts.shapes import pod_shape
from sluice.integrations.work import ComposeError, Job


@dataclass(frozen=True, slots=True)
class Hold:
    """Why a Workload with no reservation is kept from the engine. With no reason, the hold is about to pass."""

    reason: str = ""
    message: str = ""
    state: State = "held"


def demand(view: View, workload: Workload) -> model.Workload | Hold:
    hold = _withdrawn(view, workload) or _unqueued(view, workload) or _not_yet(view, workload)
    if hold or (view.job and (hold := _out_of_step(view, view.job, workload))):
        return hold
    if (view.job is None or view.job.prebuilt) and (found := problems(view.obj)):
        return Hold("Misconfigured", "; ".join(found))
    counts = needed_counts(workload)
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        try:
            pod_sets.append(_pod_set(view, pod_set, counts[pod_set.name]))
        except ValueError as error:
            return Hold("Misconfigured", f"Pod set {pod_set.name}: {error}")
    return described(view, workload, tuple(pod_sets))


def described(view: View, workload: Workload, pod_sets: tuple[model.PodSet, ...] = ()) -> model.Workload:
    """A reservation is charged by its admission, and needs no pod sets."""
    assert view.record
    first = view.record
    queued_at = first.created
    if view.job and view.job.queued_at is not None:
        # The order of submission, however long the Workloads took to be made.
        first, queued_at = view.job.record, view.job.queued_at
    ready = view.configuration.wait_for_pods_ready
    if (evicted := view.holding(conditions.EVICTED)) and (
        evicted.reason == "AdmissionCheck"
        or (
            evicted.reason == "PodsReadyTimeout"
            and not (ready and ready.requeuing_strategy.timestamp == "Creation")
        )
    ):
        queued_at = conditions.seconds(evicted.last_transition_time)
    spec = workload.spec
    return model.Workload(
        view.key,
        view.record.uid,
        view.queue_name,
        spec.queue_name,
        pod_sets,
        spec.priority or 0,
        queued_at,
        first.sequence,
    )


def _pod_set(view: View, pod_set: PodSet, count: int) -> model.PodSet:
    spec = effective_spec(view, pod_set)
    requests = charge(pod_requests(spec), view.configuration.resources)
    shape = pod_shape(view.key.namespace, pod_set.template | {"spec": spec})
    min_count = pod_set.min_count if pod_set.min_count and pod_set.min_count < count else None
    return model.PodSet(pod_set.name, count, requests, shape, min_count)


def effective_spec(view: View, pod_set: PodSet) -> Obj:
    """The spec that its pods have, or will have once the API server has filled it in. Raises ValueError."""
    spec: Obj = pod_set.template.get("spec") or {}
    if view.job and not view.job.suspendable and not view.job.prebuilt:
        return spec
    runtime_class = None
    if (name := spec.get("runtimeClassName")) and not (runtime_class := view.load(RUNTIME_CLASSES, name)):
        raise ValueError(f"RuntimeClass {name} does not exist")
    limit_ranges = view.limit_ranges()
    spec = with_defaults(spec, limit_ranges, runtime_class)
    if found := range_problems(spec, limit_ranges):
        raise ValueError("; ".join(found))
    return spec


def _withdrawn(view: View, workload: Workload) -> Hold | None:
    if view.orphaned or workload.metadata.deletion_timestamp or (view.job and view.job.outcome(workload)):
        return Hold(state="withdrawn")
    if not workload.spec.active or view.holding(conditions.DEACTIVATION_TARGET):
        return Hold(
            "Deactivated", "The workload is deactivated: set spec.active to true to queue it", "withdrawn"
        )
    if gates := workload.metadata.annotations.get(keys.ADMISSION_GATED_BY):
        return Hold("AdmissionGated", f"Held until {gates} removes {keys.ADMISSION_GATED_BY}", "withdrawn")
    if view.job and (cause := view.job.on_hold()):
        return Hold(*cause, "withdrawn")
    return None


def _unqueued(view: View, workload: Workload) -> Hold | None:
    name = workload.spec.queue_name
    if not name:
        return Hold("Misconfigured", f"It names no queue: add the label {keys.QUEUE}")
    entry = view.local_queue(name)
    if entry is None:
        return Hold("Misconfigured", f"LocalQueue {name} does not exist in namespace {view.key.namespace}")
    if entry.problem:
        return Hold("Misconfigured", f"LocalQueue {name} is invalid: {entry.problem}", "set aside")
    if stopped(entry.wire):
        return Hold("Suspended", f"LocalQueue {name} is stopped", "set aside")
    return None


def _not_yet(view: View, workload: Workload) -> Hold | None:
    status = workload.status
    if view.job and (absent := view.job.absent(workload)):
        message = f"Waiting for {absent} of its pods to be replaced; deleting this Workload ends the group"
        return Hold("PendingEvaluation", message, "withdrawn")
    if status.requeue_state and status.requeue_state.requeue_at:
        return Hold(
            "PendingEvaluation", f"Backing off after an eviction, until {status.requeue_state.requeue_at}"
        )
    requeued = conditions.find(status.conditions, conditions.REQUEUED)
    if requeued and requeued.status == "False":
        if requeued.reason == "ClusterQueueStopped":
            return Hold("Suspended", f"ClusterQueue {view.queue_name} is stopped")
        return Hold()
    if any(check.state in ("Retry", "Rejected") for check in status.admission_checks):
        return Hold()
    return None


def _out_of_step(view: View, job: Job, workload: Workload) -> Hold | None:
    if job.started or spec_patch(view, workload).get("spec"):
        return Hold()
    if not job.describes(workload):
        try:
            job.pod_sets()
        except ComposeError as error:
            return Hold("Misconfigured", str(error))
        return Hold()
    if stored := workload.status.reclaimable_pods:
        # Counts from before a change of size would have it ask for too little.
        counted = job.reclaimable(workload)
        if any(entry.count > counted.get(entry.name, 0) for entry in stored):
            return Hold()
    if not job.prebuilt and isinstance(missing := priority_of(view, job, workload.spec.pod_sets), str):
        # A class that was deleted after the Workload took its value is no obstacle.
        taken, named = workload.spec.priority_class_ref, labels_of(job.obj).get(keys.PRIORITY_CLASS)
        if taken is None or (named and named != taken.name):
            return Hold("Misconfigured", missing)
    return None
