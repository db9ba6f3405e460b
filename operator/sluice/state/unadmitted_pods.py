"""Charges pods that no admission covers: imported ones, surplus ones, and those whose Workload was deleted."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sluice.api import keys
from sluice.api.workload import Workload
from sluice.scheduler.types import UNQUEUED, AdmissionInfo, PodSetAssignmentInfo
from sluice.state.pod_specs import device_charges
from sluice.state.workload_view import WorkloadView
from sluice.translate import queues
from sluice.translate.adoption import adopt
from sluice.translate.records import PodRecord, labels_of
from sluice.translate.requests import charge, pod_requests


def local_queue_name(view: WorkloadView) -> str:
    labels = labels_of(next(pod for pod in view.work.pods if pod.may_be_running).load())
    return labels.get(keys.LOCAL_QUEUE) or labels.get(keys.QUEUE, "")


def charged(view: WorkloadView) -> AdmissionInfo | None:
    """Returns what the running pods use, or None if their ClusterQueue does not exist."""
    running = [pod for pod in view.work.pods if pod.may_be_running]
    # In a namespace where no webhook checks pods, their labels could be forged.
    if not view.namespace_managed() or (found := _assignments(view, running)) is None:
        return None
    merged: dict[tuple[object, ...], list[PodSetAssignmentInfo]] = {}
    for assignment in found.assignments:
        merged.setdefault((assignment.name, *assignment.flavors.items()), []).append(assignment)
    return AdmissionInfo(found.queue, tuple(_sum(alike[0].name, alike) for alike in merged.values()))


def adopted(view: WorkloadView, workload: Workload) -> AdmissionInfo | None:
    """Returns an admission for just the pods that are ungated, on the flavors where they run."""
    sets = workload.spec.pod_sets
    by_role = {pod.pod_set: pod for pod in sorted(view.work.pods, key=lambda pod: pod.may_be_running)}
    several = len(by_role) > 1 or len(sets) > 1
    samples = [by_role.get(s.name) for s in sets] if several else [*by_role.values()]
    if None in samples or (found := _assignments(view, [pod for pod in samples if pod])) is None:
        return None
    there = Counter(pod.pod_set for pod in view.work.pods if not pod.gated)
    counts = (min(s.count, there[pod.pod_set]) for s, pod in zip(sets, samples, strict=True) if pod)
    assignments = zip(sets, found.assignments, counts, strict=True)
    return AdmissionInfo(found.queue, tuple(_sum(s.name, [one] * count) for s, one, count in assignments))


def with_surplus(view: WorkloadView, held: AdmissionInfo) -> AdmissionInfo:
    """Adds what running pods use beyond what was admitted. Raises ValueError.

    A Job's controller makes pods without asking, such as replacements for those that are still terminating, and
    another webhook may make them larger than their template.
    """
    running = [pod for pod in view.work.pods if pod.may_be_running]
    # Pods that Sluice ungates itself have been checked against their pod set.
    measured = not view.suspendable
    if view.job is None or (measured and len(running) <= sum(entry.count for entry in held.assignments)):
        return held
    covered, surplus = _split_surplus(held, running)
    assignments = tuple(_grown(view, entry, covered[entry.name]) for entry in held.assignments)
    found = _assignments(view, surplus) if surplus else None
    return AdmissionInfo(
        held.queue, assignments + (found.assignments if found and found.queue == held.queue else ())
    )


def _split_surplus(
    held: AdmissionInfo, pods: Sequence[PodRecord]
) -> tuple[dict[str, list[PodRecord]], list[PodRecord]]:
    """Returns the pods that each pod set has room for, and the rest.

    A pod that its PodGroup has ungated is not labelled with its Job's pod set, and takes any place that is free.
    """
    counts = {entry.name: entry.count for entry in held.assignments}
    covered: dict[str, list[PodRecord]] = {name: [] for name in counts}
    surplus: list[PodRecord] = []
    for pod in sorted(pods, key=lambda pod: pod.pod_set not in counts):
        names = [pod.pod_set] if pod.pod_set in counts else counts
        free = (name for name in names if len(covered[name]) < counts[name])
        covered.get(next(free, ""), surplus).append(pod)
    return covered, surplus


def _grown(
    view: WorkloadView, entry: PodSetAssignmentInfo, pods: Sequence[PodRecord]
) -> PodSetAssignmentInfo:
    """Adds to an assignment what its pods request beyond their template."""
    usage, flavors = dict(entry.usage), dict(entry.flavors)
    samples = {pod.shape.requests: pod for pod in pods}
    for requests, count in Counter(pod.shape.requests for pod in pods).items():
        cost = {name: n for name, n in charge(dict(requests), view.configuration.resources).items() if n}
        # A sidecar may ask for a resource that the template does not.
        if cost.keys() - flavors.keys() and (found := _assignments(view, [samples[requests]])):
            flavors = {name: f for name, f in found.assignments[0].flavors.items() if name in cost} | flavors
        for name in cost.keys() & flavors.keys():
            surplus = max(0, cost[name] - entry.usage.get(name, 0) // entry.count)
            usage[name] = usage.get(name, 0) + surplus * count
    return entry if usage == entry.usage else replace(entry, flavors=flavors, usage=usage)


def _assignments(view: WorkloadView, pods: Sequence[PodRecord]) -> AdmissionInfo | None:
    """Returns an admission with one assignment for each pod."""
    objs = [pod.load() for pod in pods]
    name = view.queue.queue_of_pods or labels_of(objs[0]).get(keys.CLUSTER_QUEUE)
    if name == UNQUEUED:
        return AdmissionInfo(name, tuple(PodSetAssignmentInfo(pod.pod_set, 1, {}, {}) for pod in pods))
    if not name and (entry := view.local_queue(local_queue_name(view))):
        name = entry.obj.spec.cluster_queue
    if not name or (wire := view.cluster_queue(name)) is None:
        return None
    queue = queues.cluster_queue(wire)
    flavors = {
        f.metadata.name: queues.resource_flavor(f) for f in map(view.flavor, wire.spec.flavor_names) if f
    }
    assignments = []
    for pod, obj in zip(pods, objs, strict=True):
        cost = charge(pod_requests(obj["spec"]), view.configuration.resources)
        if "resourceClaims" in obj["spec"]:
            with contextlib.suppress(ValueError):  # Its claims are gone, and so are their devices.
                cost = dict(sum(device_charges(view, [pod.shape]), Counter(cost)))
        assignments.append(
            adopt(pod.pod_set, obj, cost, view.nodes.labels(pod.node), queue, flavors).assignment
        )
    return AdmissionInfo(name, tuple(assignments))


def _sum(name: str, alike: Sequence[PodSetAssignmentInfo]) -> PodSetAssignmentInfo:
    usage: Counter[str] = Counter()
    for assignment in alike:
        usage.update(assignment.usage)
    return PodSetAssignmentInfo(name, len(alike), alike[0].flavors if alike else {}, dict(usage))
