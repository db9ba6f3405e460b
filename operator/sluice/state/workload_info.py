"""What a Workload asks of the scheduler, or why it asks for nothing yet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.limits import check_pod_count
from sluice.api.resources import PODS, RUNTIME_CLASSES
from sluice.api.validation import problems
from sluice.api.workload import PodSet, Workload
from sluice.controllers.workload.dry_runs import stored_changes
from sluice.jobs.interface import ComposeError, GenericJob
from sluice.jobs.new_workload import WorkloadPriority
from sluice.jobs.protocols import (
    ApplicationJob,
    ComposableJob,
    JobWithNodeFit,
    JobWithoutFinalizer,
    JobWithPodChanges,
    JobWithReclaimablePods,
    SuspendableJob,
)
from sluice.scheduler import types
from sluice.scheduler.pod_shape import PodShape
from sluice.state import consumed_requests
from sluice.state.execution_time import run_limit
from sluice.state.pending_counts import State
from sluice.state.queue_sync import stopped
from sluice.state.ranks import Ranks, by_rank, waiting
from sluice.state.workload_spec import limited, pod_priority, priority_of, spec_patch
from sluice.state.workload_view import WorkloadView
from sluice.translate.admissions import needed_counts
from sluice.translate.device_charges import device_charge, device_counts
from sluice.translate.records import Pod, annotations_of, labels_of
from sluice.translate.requests import charge, pod_requests, range_problems, with_defaults
from sluice.translate.shapes import expected_shape, pod_shape
from sluice.translate.topology_requests import closeness, topology_request


@dataclass(frozen=True, slots=True)
class Inadmissible:
    """Why a Workload with no reservation is kept from the scheduler. With no reason, the hold is about to pass."""

    reason: str = ""
    message: str = ""
    state: State = "held"


def demand(view: WorkloadView, workload: Workload) -> types.WorkloadInfo | Inadmissible:
    hold = _withdrawn(view, workload) or _unqueued(view, workload) or _not_yet(view, workload)
    if hold or (view.job and (hold := _out_of_step(view, view.job, workload))):
        return hold
    if (view.job is None or view.job.prebuilt) and (found := problems(view.obj)):
        return Inadmissible("Misconfigured", "; ".join(found))
    if view.job is None and limited(view, workload) != workload.spec.maximum_execution_time_seconds:
        return Inadmissible()
    return asked(view, workload)


def asked(view: WorkloadView, workload: Workload) -> types.WorkloadInfo | Inadmissible:
    """What its pod sets come to, whether or not it may ask for that now."""
    counts = needed_counts(workload)
    try:
        check_pod_count("It", sum(counts.values()))
    except ValueError as error:
        return Inadmissible("Misconfigured", str(error))
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        try:
            pod_sets.append(_pod_set(view, workload, pod_set, counts[pod_set.name]))
        except ValueError as error:
            return Inadmissible("Misconfigured", f"Pod set {pod_set.name}: {error}")
    return described(view, workload, tuple(pod_sets))


def described(
    view: WorkloadView, workload: Workload, pod_sets: tuple[types.PodSetInfo, ...] = ()
) -> types.WorkloadInfo:
    """A reservation is charged by its admission, and needs no pod sets."""
    assert view.record
    first = view.record
    queued_at = first.created
    if view.job and view.job.queued_at is not None:
        # The order of submission, however long the Workloads took to be made.
        first, queued_at = view.job.record, view.job.queued_at
    sequence = first.sequence
    if view.enrolment:
        # Applications go in their order of submission, and the tasks of each in theirs.
        sequence += (view.enrolment.sequence << 128) + (int(queued_at) << 64)
        queued_at = view.enrolment.submitted_at
    ready = view.configuration.wait_for_pods_ready
    if (evicted := view.holding(conditions.EVICTED)) and (
        evicted.reason == "AdmissionCheck"
        or (
            evicted.reason == "PodsReadyTimeout"
            and not (ready and ready.requeuing_strategy.timestamp == "Creation")
        )
    ):
        queued_at = conditions.seconds(evicted.last_transition_time)
    spec, of_pods = workload.spec, None
    if view.job and pod_sets and view.may_be_placed:
        of_pods = pod_priority(view, spec.pod_sets, resolved=not isinstance(view.job, SuspendableJob))
    return types.WorkloadInfo(
        view.key,
        view.record.uid,
        view.queue_name,
        spec.queue_name,
        pod_sets,
        spec.priority or 0,
        queued_at,
        sequence,
        terms=view.terms,
        pod_priority=of_pods.value if isinstance(of_pods, WorkloadPriority) else None,
        run_limit=run_limit(view, workload),
        waiting_since=conditions.seconds(evicted.last_transition_time) if evicted else None,
        node_fit=isinstance(view.job, JobWithNodeFit),
        bookings=consumed_requests.lent(view, workload) if pod_sets else (),
        min_resources=view.job.min_resources if isinstance(view.job, JobWithNodeFit) else {},
        preempts_pods=view.queue_name == types.UNQUEUED
        and all(s.template.get("spec", {}).get("preemptionPolicy") != "Never" for s in spec.pod_sets),
    )


def _pod_set(view: WorkloadView, workload: Workload, pod_set: PodSet, count: int) -> types.PodSetInfo:
    spec, resources = effective_spec(view, pod_set), view.configuration.resources
    topology_request(annotations_of(pod_set.template))
    shape = _shape(view, pod_set, spec)
    pods = (
        by_rank(waiting(view, workload, pod_set.name), range(count))
        if view.may_be_placed or shape.claims
        else {}
    )
    members = _members(pods, count, shape)
    requests, shared = charge(pod_requests(spec), resources), Counter[str]()
    if keys.POD_CHANGES in workload.metadata.annotations:
        requests = _without_uncovered(view, pod_set, requests)
    if shape.claims and resources.device_class_mappings:
        per_pod, shared = device_charges(view, members or (shape,))
        requests = dict(Counter(requests) + per_pod)
    min_count = pod_set.min_count if pod_set.min_count and pod_set.min_count < count else None
    near = closeness(pod_set.topology_request)
    if members or shared:
        return types.PodSetInfo(pod_set.name, count, requests, shape, min_count, dict(shared), near, members)
    return _plain_pod_set(pod_set.name, count, tuple(requests.items()), shape, min_count, near)


def _without_uncovered(view: WorkloadView, pod_set: PodSet, requests: dict[str, int]) -> dict[str, int]:
    """A sidecar that its user did not ask for must not make it unfit for a queue that only counts, say, GPUs."""
    queue = view.cluster_queue(view.queue_name)
    counted = {
        name for group in (queue.spec.resource_groups if queue else ()) for name in group.covered_resources
    }
    counted.update(charge(pod_requests(defaulted_spec(view, pod_set)), view.configuration.resources))
    return {name: amount for name, amount in requests.items() if name in counted}


def _shape(view: WorkloadView, pod_set: PodSet, spec: Obj) -> PodShape:
    template, job = pod_set.template | {"spec": spec}, view.job
    if (
        isinstance(job, JobWithPodChanges)
        and view.may_be_placed
        and (added := job.added_labels(pod_set.name))
    ):
        return expected_shape(view.key.namespace, template, added, job.unjudged(pod_set.name))
    return pod_shape(view.key.namespace, template)


@lru_cache(maxsize=1024)
def _plain_pod_set(
    name: str,
    count: int,
    requests: tuple[tuple[str, int], ...],
    shape: PodShape,
    min_count: int | None,
    near: types.TopologyRequestInfo | None,
) -> types.PodSetInfo:
    """One object for the thousands of a sweep that ask for the same."""
    return types.PodSetInfo(name, count, dict(requests), shape, min_count, closeness=near)


def _members(pods: Mapping[int, Pod], count: int, shape: PodShape) -> tuple[PodShape, ...]:
    """A pod that is not there yet is taken to be like those that are."""
    if not pods:
        return ()
    usual = replace(shape, labels=next(iter(pods.values())).shape.labels)
    return tuple(pods[rank].shape if rank in pods else usual for rank in range(count))


def device_charges(view: WorkloadView, shapes: Sequence[PodShape]) -> tuple[Counter[str], Counter[str]]:
    """What the dearest pod's own claims cost, and what the shared claims do. Raises ValueError."""
    resources, per_pod = view.configuration.resources, Counter[str]()
    claims: dict[str, Mapping[str, int]] = {}
    for shape in {shape.claims: shape for shape in shapes}.values():
        view.note_claims(shape)
        counts = device_counts(view.nodes.model, shape)
        per_pod |= Counter(device_charge(counts.per_pod, resources))
        claims |= counts.shared
    return per_pod, sum((Counter(device_charge(counts, resources)) for counts in claims.values()), Counter())


def placed_workload(
    view: WorkloadView, workload: Workload, seatings: Mapping[str, Ranks]
) -> types.WorkloadInfo:
    """A Workload that holds quota, with the shapes of the pods that its planned nodes are kept for."""
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        try:
            spec = effective_spec(view, pod_set)
        except ValueError:  # a LimitRange or RuntimeClass has changed since the admission
            spec = with_defaults(pod_set.template.get("spec") or {}, (), None)
        shape = _shape(view, pod_set, spec)
        seating = seatings.get(pod_set.name)
        count = len(seating.domains) if seating else pod_set.count
        members = _members(seating.offers, count, shape) if seating else ()
        near = closeness(pod_set.topology_request)
        pod_sets.append(types.PodSetInfo(pod_set.name, count, {}, shape, closeness=near, members=members))
    return described(view, workload, tuple(pod_sets))


def effective_spec(view: WorkloadView, pod_set: PodSet) -> Obj:
    """The spec that its pods have, or will have once they are created. Raises ValueError."""
    spec, workload = defaulted_spec(view, pod_set), view.workload
    if (
        workload
        and keys.POD_CHANGES in workload.metadata.annotations
        and not (view.job and view.job.prebuilt)
    ):
        return spec | stored_changes(workload).get(pod_set.name, {})
    return spec


def defaulted_spec(view: WorkloadView, pod_set: PodSet) -> Obj:
    """With what a LimitRange or a RuntimeClass adds. Raises ValueError."""
    spec: Obj = pod_set.template.get("spec") or {}
    if view.job and not isinstance(view.job, SuspendableJob) and not view.job.prebuilt:
        return spec
    runtime_class = None
    if (name := spec.get("runtimeClassName")) and not (runtime_class := view.load(RUNTIME_CLASSES, name)):
        raise ValueError(f"RuntimeClass {name} does not exist")
    limit_ranges = view.limit_ranges()
    spec = with_defaults(spec, limit_ranges, runtime_class)
    if found := range_problems(spec, limit_ranges):
        raise ValueError("; ".join(found))
    return spec


def _withdrawn(view: WorkloadView, workload: Workload) -> Inadmissible | None:
    if view.orphaned or workload.metadata.deletion_timestamp or (view.job and view.job.outcome(workload)):
        return Inadmissible(state="withdrawn")
    if not workload.spec.active or view.holding(conditions.DEACTIVATION_TARGET):
        return Inadmissible(
            "Deactivated", "The workload is deactivated: set spec.active to true to queue it", "withdrawn"
        )
    if gates := workload.metadata.annotations.get(keys.ADMISSION_GATED_BY):
        return Inadmissible(
            "AdmissionGated", f"Held until {gates} removes {keys.ADMISSION_GATED_BY}", "withdrawn"
        )
    if cause := view.on_hold:
        return Inadmissible(*cause, "withdrawn")
    reserved = conditions.find(workload.status.conditions, conditions.QUOTA_RESERVED)
    on_hold = reserved and reserved.reason == "OnHold"
    if (on_hold or view.holding(conditions.WAITING_FOR_REPLACEMENTS)) and view.external:
        return Inadmissible(state="withdrawn")  # until its author changes that condition
    return None


def _unqueued(view: WorkloadView, workload: Workload) -> Inadmissible | None:
    name = workload.spec.queue_name
    if view.queue_name == types.UNQUEUED:
        return None
    if isinstance(view.job, ApplicationJob):
        return _unenrolled(view, view.job)
    if not name:
        return Inadmissible("Misconfigured", f"It names no queue: add the label {keys.QUEUE}")
    entry = view.local_queue(name)
    if entry is None:
        return Inadmissible(
            "Misconfigured", f"LocalQueue {name} does not exist in namespace {view.key.namespace}"
        )
    if entry.problem:
        return Inadmissible("Misconfigured", f"LocalQueue {name} is invalid: {entry.problem}", "set aside")
    if stopped(entry.wire):
        return Inadmissible("Suspended", f"LocalQueue {name} is stopped", "set aside")
    if view.only_declared(view.queue_name):
        return Inadmissible(
            "Misconfigured", f"LocalQueue {name} points to a queue that takes only YuniKorn's applications"
        )
    return None


def _unenrolled(view: WorkloadView, job: ApplicationJob) -> Inadmissible | None:
    if view.enrolment is None:
        return Inadmissible()  # its application is about to be placed, or tells the pod why it is not
    if view.enrolment.reserving and job.resource is PODS:
        return Inadmissible(
            "PendingEvaluation", f"Waiting until the task groups of application {job.application} have room"
        )
    return None


def _not_yet(view: WorkloadView, workload: Workload) -> Inadmissible | None:
    status = workload.status
    if isinstance(view.job, ComposableJob) and (absent := view.job.absent(workload)):
        message = f"Waiting for {absent} of its pods to be replaced"
        if not isinstance(view.job, JobWithoutFinalizer):
            message += "; deleting this Workload ends the group"
        return Inadmissible("PendingEvaluation", message, "withdrawn")
    if status.requeue_state and status.requeue_state.requeue_at:
        return Inadmissible(
            "PendingEvaluation", f"Backing off after an eviction, until {status.requeue_state.requeue_at}"
        )
    requeued = conditions.find(status.conditions, conditions.REQUEUED)
    if requeued and requeued.status == "False":
        if requeued.reason == "ClusterQueueStopped":
            return Inadmissible("Suspended", f"ClusterQueue {view.queue_name} is stopped")
        return Inadmissible()
    if any(check.state in ("Retry", "Rejected") for check in status.admission_checks):
        return Inadmissible()
    return None


def _out_of_step(view: WorkloadView, job: GenericJob, workload: Workload) -> Inadmissible | None:
    if job.started or spec_patch(view, workload).get("spec"):
        return Inadmissible()
    if not job.describes(workload):
        try:
            job.pod_sets()
        except ComposeError as error:
            return Inadmissible("Misconfigured", str(error))
        return Inadmissible()
    if stored := workload.status.reclaimable_pods:
        # Counts from before a change of size would have it ask for too little.
        counted = job.reclaimable(workload) if isinstance(job, JobWithReclaimablePods) else {}
        if any(entry.count > counted.get(entry.name, 0) for entry in stored):
            return Inadmissible()
    if not job.prebuilt and isinstance(missing := priority_of(view, job, workload.spec.pod_sets), str):
        # A class that was deleted after the Workload took its value is no obstacle.
        taken, named = workload.spec.priority_class_ref, labels_of(job.obj).get(keys.PRIORITY_CLASS)
        if taken is None or (named and named != taken.name):
            return Inadmissible("Misconfigured", missing)
    return None
