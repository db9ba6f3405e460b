"""Converts a Workload's admission to and from the scheduler's, and makes one for a pod that runs without."""

from collections.abc import Mapping
from typing import NamedTuple

from sluice.api import workload as wire
from sluice.api.base import Obj
from sluice.api.quantity import parse_amount
from sluice.scheduler import types
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.selectors import Labels, selects
from sluice.scheduler.types import AdmissionInfo, PodSetAssignmentInfo, Resources
from sluice.translate.shapes import pod_shape

IMPORTED = "Imported"  # the reason in the conditions of an adopted pod's Workload


def quantities(amounts: Resources) -> dict[str, str | int]:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}


def needed_counts(workload: wire.Workload) -> dict[str, int]:
    """Returns how many pods of each pod set still need quota."""
    reclaimable = {entry.name: entry.count for entry in workload.status.reclaimable_pods}
    return {s.name: max(0, s.count - reclaimable.get(s.name, 0)) for s in workload.spec.pod_sets}


def reserved_counts(workload: wire.Workload) -> dict[str, int]:
    """Returns how many pods of each pod set hold quota: those admitted, less the reclaimable ones."""
    needed, admission = needed_counts(workload), workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    admitted = {entry.name: _admitted_count(workload, entry) for entry in assignments}
    return {name: min(count, needed.get(name, count)) for name, count in admitted.items()}


def _admitted_count(workload: wire.Workload, entry: wire.PodSetAssignment) -> int:
    if entry.count is not None:
        return entry.count
    return next((pod_set.count for pod_set in workload.spec.pod_sets if pod_set.name == entry.name), 1)


def admission_info(workload: wire.Workload, admission: wire.Admission) -> AdmissionInfo:
    """Scales each usage down to the pods that still hold quota, rounding up."""
    counts = reserved_counts(workload)
    assignments = []
    for entry in admission.pod_set_assignments:
        admitted, count = _admitted_count(workload, entry), counts[entry.name]
        usage = {
            resource: max(0, parse_amount(resource, quantity))
            for resource, quantity in entry.resource_usage.items()
            if resource in entry.flavors
        }
        if count < admitted:
            usage = {resource: -(-amount * count // admitted) for resource, amount in usage.items()}
        assignments.append(PodSetAssignmentInfo(entry.name, count, entry.flavors, usage))
    return AdmissionInfo(admission.cluster_queue, tuple(assignments))


def api_admission(admission: AdmissionInfo) -> wire.Admission:
    assignments = [
        wire.PodSetAssignment(
            name=entry.name,
            count=entry.count,
            flavors=dict(entry.flavors),
            resource_usage=quantities(entry.usage),
        )
        for entry in admission.assignments
    ]
    return wire.Admission(cluster_queue=admission.queue, pod_set_assignments=assignments)


class Adoption(NamedTuple):
    assignment: PodSetAssignmentInfo  # the closest match, even if there are problems
    problems: list[str]


def adopt(
    pod_set: str,
    pod: Obj,
    charge: Resources,
    node: Labels | None,
    queue: types.ClusterQueueInfo,
    flavors: Mapping[str, types.FlavorInfo],
) -> Adoption:
    """Picks the flavors that match where a running pod is, whether or not they have free quota.

    `node` is the labels of the pod's node, if it is bound to one that exists.
    """
    covered = {resource for group in queue.groups for resource in group.resources}
    wanted = {**charge, "pods": 1} if "pods" in covered else charge
    problems = [
        f"ClusterQueue {queue.name} does not cover {resource}"
        for resource, amount in wanted.items()
        if amount and resource not in covered
    ]
    assigned: dict[str, str] = {}
    for group in queue.groups:
        if not (resources := [resource for resource in group.resources if resource in wanted]):
            continue
        scores = {name: _flavor_score(flavors.get(name), pod, node) for name in group.flavors}
        best = max(scores, key=scores.__getitem__)
        if scores[best] < 0:
            subject = f"ClusterQueue {queue.name} for {', '.join(resources)}"
            problems.append(f"no flavor of {subject} matches where the pod runs")
        assigned |= dict.fromkeys(resources, best)
    usage = {name: wanted[name] for name in assigned}
    return Adoption(PodSetAssignmentInfo(pod_set, 1, assigned, usage), problems)


def _flavor_score(flavor: types.FlavorInfo | None, pod: Obj, node: Labels | None) -> int:
    """Returns how many of the flavor's labels are known to hold where the pod runs, or -1 if one does not."""
    labels = flavor.node_labels if flavor else {}
    if node is not None:
        return len(labels) if labels.items() <= node.items() else -1
    shape = pod_shape(pod["metadata"]["namespace"], pod)
    selected = {key: value for key, value in shape.node_selector if key in labels}
    terms = [tuple(r for r in term if r.key in labels) for term in shape.node_affinity or ((),)]
    allowing = [term for term in terms if selects(term, labels)]
    if not allowing or not selected.items() <= labels.items():
        return -1
    return len(selected.keys() | {r.key for term in allowing for r in term if r.operator == "In"})
