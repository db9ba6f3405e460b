"""A Workload's admission, between its status and the scheduler."""

from sluice.api import workload as wire
from sluice.api.quantity import parse_amount
from sluice.scheduler.diagnosis.format import format_amount
from sluice.scheduler.types import AdmissionInfo, PodSetAssignmentInfo, Resources


def quantities(amounts: Resources) -> dict[str, str | int]:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}


def needed_counts(workload: wire.Workload) -> dict[str, int]:
    """The pods of each pod set that still need quota."""
    reclaimable = {entry.name: entry.count for entry in workload.status.reclaimable_pods}
    return {s.name: max(0, s.count - reclaimable.get(s.name, 0)) for s in workload.spec.pod_sets}


def held_counts(workload: wire.Workload) -> dict[str, int]:
    """The pods of each pod set that quota is held for: those admitted, less those given back."""
    needed, admission = needed_counts(workload), workload.status.admission
    return {
        entry.name: min(
            admitted_count(workload, entry), needed.get(entry.name, admitted_count(workload, entry))
        )
        for entry in (admission.pod_set_assignments if admission else ())
    }


def admitted_count(workload: wire.Workload, entry: wire.PodSetAssignment) -> int:
    if entry.count is not None:
        return entry.count
    return next((pod_set.count for pod_set in workload.spec.pod_sets if pod_set.name == entry.name), 1)


def held(workload: wire.Workload, admission: wire.Admission) -> AdmissionInfo:
    counts = held_counts(workload)
    assignments = []
    for entry in admission.pod_set_assignments:
        admitted, count = admitted_count(workload, entry), counts[entry.name]
        usage = {
            resource: max(0, parse_amount(resource, quantity))
            for resource, quantity in entry.resource_usage.items()
            if resource in entry.flavors
        }
        if count < admitted:
            usage = {resource: -(-amount * count // admitted) for resource, amount in usage.items()}
        assignments.append(PodSetAssignmentInfo(entry.name, count, entry.flavors, usage))
    return AdmissionInfo(admission.cluster_queue, tuple(assignments))


def written(admission: AdmissionInfo) -> wire.Admission:
    return wire.Admission(
        cluster_queue=admission.queue,
        pod_set_assignments=[
            wire.PodSetAssignment(
                name=entry.name,
                count=entry.count,
                flavors=dict(entry.flavors),
                resource_usage=quantities(entry.usage),
            )
            for entry in admission.assignments
        ],
    )
