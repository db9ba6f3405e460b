"""What the scheduler is told of elastic work: what it may start with, what its growth adds, and what it can spare."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from sluice.api import conditions
from sluice.api.base import Obj
from sluice.api.workload import Workload
from sluice.api.writes import merge_patch
from sluice.jobs.pod_checks import active_pods
from sluice.jobs.protocols import DispatchableJob
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import AdmissionInfo, PodSetAssignmentInfo, PodSetInfo, SparePods, WorkloadInfo
from sluice.state.lifecycle import Inadmissible, WorkloadState
from sluice.state.ranks import Ranks, stored_ranks
from sluice.state.workload_spec import TIME_LIMIT
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions
from sluice.translate.records import PodRecord


def min_counts(view: WorkloadView, workload: Workload) -> dict[str, int]:
    """Returns the job's minimum for each pod set that has one. Pods in topology slices do not go one by one.

    Dispatched work has none, since its manager sees no pods and its worker makes no slices.
    """
    if view.is_copy or (isinstance(view.job, DispatchableJob) and not view.job.undispatchable):
        return {}
    declared = view.elastic.min_counts() if view.elastic else {}
    requests = {s.name: s.topology_request for s in workload.spec.pod_sets}
    sliced = {
        name
        for name, request in requests.items()
        if request and (request.pod_set_slice_size or request.podset_slice_required_topology_constraints)
    }
    return {name: count for name, count in declared.items() if name in requests and name not in sliced}


def with_minimum(pod_set: PodSetInfo, minimum: int | None) -> PodSetInfo:
    """At least one pod is asked for, since an admission of none would only be followed by another."""
    least = pod_set.count if minimum is None else max(1, minimum)
    return replace(pod_set, min_count=least if least < pod_set.count else None)


# Growth


def held_by(view: WorkloadView) -> AdmissionInfo | None:
    workload = view.workload
    admission = workload and workload.status.admission
    return admissions.admission_info(workload, admission) if workload and admission else None


def spec_for(current: WorkloadView, counts: Mapping[str, int]) -> dict[str, object]:
    """Returns the spec of a slice that differs from the current one only in its counts. It leaves out `active`."""
    spec = {field: value for field, value in current.obj["spec"].items() if field != "active"}
    pod_sets = current.obj["spec"]["podSets"]
    return spec | {"podSets": [each | {"count": counts.get(each["name"], 0)} for each in pod_sets]}


def slice_patch(pending: WorkloadView, counts: Mapping[str, int]) -> Obj:
    """Returns what the spec of a pending slice needs, to ask for these counts in place of the current one."""
    assert pending.workload and pending.replaces
    stored, wanted = spec_for(pending, pending.workload.spec.pod_counts), spec_for(pending.replaces, counts)
    if pending.is_copy:
        # Kueue takes later slices from the started job, and deletes a copy that differs from its original, with the
        # job. So only the time limit is carried over, which this cluster's queue may have lowered.
        return {key: value for key, value in merge_patch(stored, wanted).items() if key == TIME_LIMIT}
    return merge_patch(stored, wanted)


def growth_obstacle(view: WorkloadView, workload: Workload) -> Inadmissible | None:
    """Returns why a slice cannot ask to replace the current one. Most causes last only until the next write."""
    assert view.replaces
    current, counts = view.replaces, workload.spec.pod_counts
    held = held_by(current)
    if held is None or current.state is not WorkloadState.ADMITTED or not current.elastic:
        return Inadmissible()
    added = [counts.get(entry.name, 0) - entry.count for entry in held.assignments]
    if slice_patch(view, counts) or min(added) < 0 or not any(added):
        return Inadmissible()
    if view.queue.name != held.queue:
        message = f"It runs in ClusterQueue {held.queue}, to which its LocalQueue no longer points"
        return Inadmissible("Misconfigured", message)
    return None


def growth(view: WorkloadView, whole: WorkloadInfo) -> WorkloadInfo:
    """Cuts what a slice requests down to what it adds to the current one, on the same flavors and near its pods."""
    current = view.replaces
    assert view.record and current and current.workload
    held = held_by(current)
    entries = {entry.name: entry for entry in held.assignments} if held else {}
    least, ranks = min_counts(current, current.workload), stored_ranks(current)
    pod_sets = []
    for pod_set in whole.pod_sets:
        entry = entries.get(pod_set.name) or PodSetAssignmentInfo(pod_set.name, 0, {}, {})
        shape = pod_set.shape
        if domain := _required_domain(current, whole, pod_set, ranks):
            shape = shape.requiring(domain)
        added = replace(
            pod_set,
            count=max(0, pod_set.count - entry.count),
            shape=shape,
            members=(),
            shared={} if entry.count else pod_set.shared,
            flavors=tuple(entry.flavors.items()),
        )
        minimum = least[pod_set.name] - entry.count if pod_set.name in least else None
        pod_sets.append(with_minimum(added, minimum))
    admitted, limit = current.find_true(conditions.ADMITTED), whole.run_limit
    if limit and admitted:
        limit = max(1.0, limit - (view.record.created - conditions.seconds(admitted.last_transition_time)))
    near = {node for each in ranks.values() for node in each.held_nodes}
    return replace(
        whole,
        key=view.key,
        uid=view.record.uid,
        pod_sets=tuple(pod_sets),
        queued_at=view.record.created,
        sequence=view.record.sequence,
        waiting_since=None,
        run_limit=limit,
        near=tuple(sorted(near)) if view.configuration.enabled("ElasticJobsViaWorkloadSlicesWithTAS") else (),
    )


def _required_domain(
    view: WorkloadView, whole: WorkloadInfo, pod_set: PodSetInfo, ranks: Mapping[str, Ranks]
) -> Requirement | None:
    """Returns what keeps new pods in the topology domain that their pod set, or its group, is required to share."""
    request = pod_set.topology_request
    if not (request and request.required and request.level):
        return None
    for peer in whole.pod_sets:
        grouped = request.group and peer.topology_request and peer.topology_request.group == request.group
        if (peer is pod_set or grouped) and (placed := ranks.get(peer.name)):
            for rank in placed.held:
                labels = view.nodes.labels(placed.nodes[rank]) if placed.nodes else placed.domains[rank]
                if labels and request.level in labels:
                    return Requirement(request.level, "In", (labels[request.level],))
    return None


def combined(base: AdmissionInfo, other: AdmissionInfo, sign: int) -> AdmissionInfo:
    """Adds the counts and the usage of `other` to those of `base`, or with a `sign` of -1 takes them away."""
    others = {entry.name: entry for entry in other.assignments}
    assignments = []
    for entry in base.assignments:
        part = others.get(entry.name) or PodSetAssignmentInfo(entry.name, 0, {}, {})
        flavors = {**part.flavors, **entry.flavors}
        usage = {r: max(0, entry.usage.get(r, 0) + sign * part.usage.get(r, 0)) for r in flavors}
        count = max(0, entry.count + sign * part.count)
        assignments.append(PodSetAssignmentInfo(entry.name, count, flavors, usage))
    return AdmissionInfo(base.queue, tuple(assignments))


# Shrinking for a preemptor


def floor(view: WorkloadView, workload: Workload) -> dict[str, int]:
    """Returns how many pods stay in each pod set that holds quota for more than its minimum."""
    held = admissions.reserved_counts(workload)
    return {name: n for name, n in min_counts(view, workload).items() if n < held.get(name, 0)}


def pods_above(view: WorkloadView, counts: Mapping[str, int]) -> list[PodRecord]:
    """Returns the pods that go if only so many stay. Controllers keep those that are ready, and then the oldest."""
    assert view.elastic
    seen, above = Counter[str](), []
    for pod in view.elastic.by_seniority(active_pods(view.work.pods)):
        seen[pod.pod_set] += 1
        if pod.pod_set in counts and seen[pod.pod_set] > counts[pod.pod_set]:
            above.append(pod)
    return above


def terminating(view: WorkloadView, counts: Mapping[str, int]) -> list[PodRecord]:
    return [pod for pod in view.work.pods if pod.may_be_running and pod.deleting and pod.pod_set in counts]


def stuck_at(view: WorkloadView, counts: Mapping[str, int]) -> float | None:
    """When no preemptor waits any longer for the pods that these pod sets are giving up."""
    ends = [pod.grace_ends_at for pod in terminating(view, counts)]
    return max(ends) + view.configuration.sluice.stuck_terminating_after if ends else None


def spare_pods(view: WorkloadView, workload: Workload, *, shrinking: bool) -> SparePods | None:
    """`shrinking` tells of a decision to take them that is not written yet."""
    if not (view.elastic and view.elastic.started and (counts := floor(view, workload))):
        return None
    leaving = shrinking or bool(view.find_true(conditions.SHRINKING))
    pods = tuple(pod.uid for pod in (*pods_above(view, counts), *terminating(view, counts)) if pod.node)
    late = stuck_at(view, counts)
    return SparePods(counts, pods, leaving, stuck=leaving and late is not None and late <= view.made_at)
