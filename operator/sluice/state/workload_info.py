"""Builds what the scheduler is given of a Workload, or says why the Workload is inadmissible."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import orjson

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.limits import check_pod_count
from sluice.api.provisioning import consumed_request, gang_request_name
from sluice.api.resources import PROVISIONING_REQUESTS
from sluice.api.validation import problems
from sluice.api.workload import PodSet, Workload
from sluice.jobs.interface import ComposeError, GenericJob
from sluice.jobs.new_workload import WorkloadPriority
from sluice.jobs.protocols import (
    ComposableJob,
    JobWithAddedLabels,
    JobWithNodeFit,
    JobWithoutFinalizer,
    JobWithReclaimablePods,
)
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key, PodSetInfo, TopologyRequestInfo, WorkloadInfo
from sluice.state import elastic, movable, priority_classes
from sluice.state.lifecycle import EvictionReason, Inadmissible, PendingIn
from sluice.state.pod_specs import defaulted_spec, device_charges, effective_spec
from sluice.state.ranks import Ranks, by_rank, gated_pods, stored_ranks
from sluice.state.workload_spec import capped_time_limit, pod_priority, priority_of, run_limit, spec_patch
from sluice.state.workload_view import WorkloadView, once_per_view
from sluice.translate.admissions import needed_counts
from sluice.translate.pod_sets import topology_request, topology_request_info
from sluice.translate.records import PodRecord, annotations_of, labels_of, shared_object, submitter_of
from sluice.translate.requests import charge, pod_requests, with_defaults
from sluice.translate.shapes import expected_shape, pod_shape


def pending_info(view: WorkloadView, workload: Workload) -> WorkloadInfo | Inadmissible:
    """For a Workload that holds no quota."""
    why = _withdrawn(view, workload) or view.queue.inadmissible(view, workload) or _not_ready(view, workload)
    if why or (view.job and (why := _out_of_sync(view, view.job, workload))):
        return why
    if view.replaces and (why := elastic.growth_obstacle(view, workload)):
        return why
    if view.prebuilt and (found := problems(view.obj)):
        return Inadmissible("Misconfigured", "; ".join(found))
    if refusal := priority_classes.of_workload(view, workload):
        return Inadmissible("Misconfigured", refusal)
    limit = workload.spec.maximum_execution_time_seconds
    if view.job is None and not view.replaces and capped_time_limit(view, workload) != limit:
        return Inadmissible()
    return requested_info(view, workload)


def requested_info(view: WorkloadView, workload: Workload) -> WorkloadInfo | Inadmissible:
    """Adds up what its pod sets request, whether or not it may join its queue now."""
    counts, current = needed_counts(workload), view.replaces or view
    try:
        check_pod_count("It", sum(counts.values()))
    except ValueError as error:
        return Inadmissible("Misconfigured", str(error))
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        try:
            pod_sets.append(_pod_set(current, workload, pod_set, counts[pod_set.name]))
        except ValueError as error:
            return Inadmissible("Misconfigured", f"Pod set {pod_set.name}: {error}")
    if view.replaces and current.workload:
        return elastic.growth(view, base_info(current, current.workload, tuple(pod_sets)))
    if view.elastic:
        least = elastic.min_counts(view, workload)
        pod_sets = [elastic.with_minimum(each, least.get(each.name)) for each in pod_sets]
    return base_info(view, workload, tuple(pod_sets))


@once_per_view
def stored_placed_info(view: WorkloadView) -> WorkloadInfo:
    assert view.workload
    return placed_info(view, view.workload, stored_ranks(view))


def placed_info(view: WorkloadView, workload: Workload, ranks: Mapping[str, Ranks]) -> WorkloadInfo:
    """For a Workload that holds quota. Its pod sets have the shapes of the pods that its nodes are kept for."""
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        try:
            spec = effective_spec(view, pod_set)
        except ValueError:  # A LimitRange or a RuntimeClass has changed since the admission.
            spec = with_defaults(pod_set.template.get("spec") or {}, (), None)
        shape, placed = _shape(view, pod_set, spec), ranks.get(pod_set.name)
        count = len(placed.domains) if placed else pod_set.count
        members = _members(placed.next_pods, count, shape) if placed else ()
        if placed and shape.volumes and not view.suspendable and not placed.next_pods:
            # Each pod of a StatefulSet has volumes of its own, which a move must be able to take along.
            volumes = {rank: pod.shape.volumes for rank, pod in placed.ungated.items()}
            members = tuple(replace(shape, volumes=volumes.get(rank, shape.volumes)) for rank in range(count))
        topology = topology_request_info(pod_set.topology_request)
        pod_sets.append(
            PodSetInfo(pod_set.name, count, {}, shape, topology_request=topology, members=members)
        )
    return base_info(view, workload, tuple(pod_sets))


def base_info(view: WorkloadView, workload: Workload, pod_sets: tuple[PodSetInfo, ...] = ()) -> WorkloadInfo:
    """A Workload that holds quota is charged by its admission, so it needs no pod sets unless it is placed."""
    assert view.record
    job, spec, evicted = view.job, workload.spec, view.find_true(conditions.EVICTED)
    queued_at, sequence = view.record.created, view.record.sequence
    if job and job.queued_at is not None:
        # Jobs go in the order of their submission, however long their Workloads took to be created.
        queued_at, sequence = job.queued_at, job.record.sequence
    placed = bool(pod_sets) and view.may_be_placed
    of_pods = pod_priority(view, spec.pod_sets) if job and placed else None
    info = WorkloadInfo(
        view.key,
        view.record.uid,
        view.queue.name,
        spec.queue_name,
        pod_sets,
        spec.priority or 0,
        queued_at,
        sequence,
        pod_priority=of_pods.value if isinstance(of_pods, WorkloadPriority) else None,
        run_limit=run_limit(view, workload),
        waiting_since=conditions.seconds(evicted.last_transition_time) if evicted else None,
        node_fit=view.always_placed,
        node_reservation=view.node_reservation,
        provisioning_requests=_consumed_requests(view, workload) if placed else (),
        min_resources=job.min_resources if isinstance(job, JobWithNodeFit) else {},
        submitter=submitter_of(view.obj),
        returns_as=movable.returns_as(view, workload) if placed else "",
        moved=placed and movable.was_moved(workload),
        is_draft=view.is_draft,
    )
    info = view.queue.complete(view, info, workload)
    return replace(info, queued_at=info.waiting_since) if info.waiting_since and _lost_place(view) else info


def _lost_place(view: WorkloadView) -> bool:
    ready, eviction = view.configuration.wait_for_pods_ready, view.eviction
    if eviction and eviction.reason == EvictionReason.PODS_READY_TIMEOUT and ready:
        return ready.requeuing_strategy.timestamp != "Creation"
    return eviction is not None and eviction.policy.loses_place


def _consumed_requests(view: WorkloadView, workload: Workload) -> tuple[Key, ...]:
    """Returns the ProvisioningRequests whose booked capacity this Workload may use."""

    def names() -> Iterator[str]:
        for pod_set in workload.spec.pod_sets:
            yield consumed_request(annotations_of(pod_set.template))
        samples = {pod.pod_set: pod for pod in view.work.pods if pod.is_waiting or pod.may_be_running}
        for pod in samples.values():
            yield consumed_request(annotations_of(shared_object(pod)))
        for check in workload.status.admission_checks:
            yield from (consumed_request(update.annotations) for update in check.pod_set_updates)
        if view.configuration.sluice.pod_groups.request_capacity and isinstance(view.job, JobWithNodeFit):
            yield gang_request_name(view.key.name)

    return tuple(view.depend_on(PROVISIONING_REQUESTS, name) for name in dict.fromkeys(names()) if name)


def _pod_set(view: WorkloadView, workload: Workload, pod_set: PodSet, count: int) -> PodSetInfo:
    """Raises ValueError."""
    spec, resources = effective_spec(view, pod_set), view.configuration.resources
    topology_request(annotations_of(pod_set.template))  # This validates the annotations.
    shape = _shape(view, pod_set, spec)
    pods = gated_pods(view, workload, pod_set.name) if view.may_be_placed or shape.claims else []
    members = _members(by_rank(pods, range(count)), count, shape) if pods else ()
    requests, shared = charge(pod_requests(spec), resources), Counter[str]()
    if keys.POD_CHANGES in workload.metadata.annotations:
        requests = _without_uncovered(view, pod_set, requests)
    if shape.claims and resources.device_class_mappings:
        per_pod, shared = device_charges(view, members or (shape,))
        requests = dict(Counter(requests) + per_pod)
    min_count = pod_set.min_count if pod_set.min_count and pod_set.min_count < count else None
    min_count = min_count if view.configuration.enabled("PartialAdmission") else None
    topology = topology_request_info(pod_set.topology_request)
    if members or shared:
        return PodSetInfo(pod_set.name, count, requests, shape, min_count, dict(shared), topology, members)
    return _shared_pod_set(pod_set.name, count, tuple(requests.items()), shape, min_count, topology)


@lru_cache(maxsize=1024)
def _shared_pod_set(
    name: str,
    count: int,
    requests: tuple[tuple[str, int], ...],
    shape: PodShape,
    min_count: int | None,
    topology: TopologyRequestInfo | None,
) -> PodSetInfo:
    """The thousands of Workloads of a sweep request the same, and one object for them all saves memory."""
    return PodSetInfo(name, count, dict(requests), shape, min_count, topology_request=topology)


def _without_uncovered(view: WorkloadView, pod_set: PodSet, requests: dict[str, int]) -> dict[str, int]:
    """An injected sidecar must not make a Workload unfit for a queue that counts, say, only GPUs."""
    queue = view.cluster_queue(view.queue.name)
    counted = {
        name for group in (queue.spec.resource_groups if queue else ()) for name in group.covered_resources
    }
    counted.update(charge(pod_requests(defaulted_spec(view, pod_set)), view.configuration.resources))
    return {name: amount for name, amount in requests.items() if name in counted}


def _shape(view: WorkloadView, pod_set: PodSet, spec: Obj) -> PodShape:
    template, job = pod_set.template | {"spec": spec}, view.job
    if (
        isinstance(job, JobWithAddedLabels)
        and view.may_be_placed
        and (added := job.added_labels(pod_set.name))
    ):
        return expected_shape(view.key.namespace, template, added, job.unmodeled_constraints(pod_set.name))
    return _shape_of_json(view.key.namespace, orjson.dumps(template, option=orjson.OPT_SORT_KEYS))


@lru_cache(maxsize=64)
def _shape_of_json(namespace: str, template: bytes) -> PodShape:
    """Work that is placed on nodes needs its shape at each step of its admission."""
    return pod_shape(namespace, orjson.loads(template))


def _members(pods: Mapping[int, PodRecord], count: int, shape: PodShape) -> tuple[PodShape, ...]:
    """Returns a shape for each rank. A pod that does not exist yet is taken to be like those that do."""
    if not pods:
        return ()
    usual = shape if len(pods) == count else replace(shape, labels=next(iter(pods.values())).shape.labels)
    return tuple(pods[rank].shape if rank in pods else usual for rank in range(count))


def _withdrawn(view: WorkloadView, workload: Workload) -> Inadmissible | None:
    """Its user, its job or another controller wants no quota for it, so it does not count as pending."""
    if view.orphaned or workload.metadata.deletion_timestamp or (view.job and view.job.finished(workload)):
        return Inadmissible(pending_in=PendingIn.NEITHER)
    if not workload.spec.active or view.find_true(conditions.DEACTIVATION_TARGET):
        message = "The workload is deactivated: set spec.active to true to queue it"
        return Inadmissible("Deactivated", message, PendingIn.NEITHER)
    gates = workload.metadata.annotations.get(keys.ADMISSION_GATED_BY)
    if gates and view.configuration.enabled("AdmissionGatedBy"):
        message = f"Held until {gates} removes {keys.ADMISSION_GATED_BY}"
        return Inadmissible("AdmissionGated", message, PendingIn.NEITHER)
    if cause := view.on_hold:
        return Inadmissible(*cause, PendingIn.NEITHER)
    reserved = conditions.find(workload.status.conditions, conditions.QUOTA_RESERVED)
    on_hold = reserved and reserved.reason == "OnHold"
    if (on_hold or view.find_true(conditions.WAITING_FOR_REPLACEMENTS)) and view.external:
        return Inadmissible(pending_in=PendingIn.NEITHER)  # until its controller changes that condition
    return None


def _not_ready(view: WorkloadView, workload: Workload) -> Inadmissible | None:
    """It has lost pods, or has been evicted and may not be requeued yet."""
    status = workload.status
    if isinstance(view.job, ComposableJob) and (absent := view.job.missing_pod_count(workload)):
        message = f"Waiting for {absent} of its pods to be replaced"
        if not isinstance(view.job, JobWithoutFinalizer):
            message += "; deleting this Workload ends the group"
        return Inadmissible("PendingEvaluation", message, PendingIn.NEITHER)
    if status.requeue_state and (until := status.requeue_state.requeue_at):
        return Inadmissible("PendingEvaluation", f"Backing off after an eviction, until {until}")
    requeued = conditions.find(status.conditions, conditions.REQUEUED)
    if requeued and requeued.status == "False":
        if requeued.reason == EvictionReason.CLUSTER_QUEUE_STOPPED:
            return Inadmissible("Suspended", f"ClusterQueue {view.queue.name} is stopped")
        return Inadmissible()
    if any(check.state in ("Retry", "Rejected") for check in status.admission_checks):
        return Inadmissible()
    return None


def _out_of_sync(view: WorkloadView, job: GenericJob, workload: Workload) -> Inadmissible | None:
    """The Workload does not match its job, and must be updated before it asks for quota."""
    # A draft has just been made from its job.
    if not view.is_draft and (job.started or spec_patch(view, workload).get("spec")):
        return Inadmissible()
    if not (view.is_draft or job.matches(workload)):
        try:
            job.pod_sets()
        except ComposeError as error:
            return Inadmissible("Misconfigured", str(error))
        return Inadmissible()
    if stored := workload.status.reclaimable_pods:
        # Counts from before a change of size would make it ask for too little.
        counted = job.reclaimable_pods(workload) if isinstance(job, JobWithReclaimablePods) else {}
        if any(entry.count > counted.get(entry.name, 0) for entry in stored):
            return Inadmissible()
    if not job.prebuilt and isinstance(missing := priority_of(view, job, workload.spec.pod_sets), str):
        # A class that was deleted after the Workload took its value is no obstacle.
        taken, named = workload.spec.priority_class_ref, labels_of(job.obj).get(keys.PRIORITY_CLASS)
        if taken is None or (named and named != taken.name):
            return Inadmissible("Misconfigured", missing)
    return None
