"""Room that a ProvisioningRequest holds is lent to the Workload that consumes it."""

from collections.abc import Hashable, Iterator

from sluice.api.provisioning import consumed_request, gang_request
from sluice.api.resources import PROVISIONING_REQUESTS
from sluice.api.workload import Workload
from sluice.jobs.protocols import JobWithNodeFit
from sluice.scheduler.nodes.assumed_pods import AssumedPod
from sluice.scheduler.types import Key
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import annotations_of


def lent(view: WorkloadView, workload: Workload) -> tuple[Hashable, ...]:
    """The occupants of the node model that give way to it."""
    return tuple(key for request in _consumed(view, workload) for key in view.nodes.bookings.lent(request))


def draw(view: WorkloadView) -> None:
    """Its planned pods occupy nodes themselves, so the booking must not hold room for them too."""
    reservation = view.scheduler.reservation(view.key)
    slots = reservation.slots if reservation else ()
    requests = _consumed(view, view.workload) if slots and view.workload else []
    spots = [AssumedPod(view.key, slot.pod_set, slot.rank) for slot in slots] if requests else []
    view.nodes.bookings.plan(view.key, requests, spots)


def _consumed(view: WorkloadView, workload: Workload) -> list[Key]:
    if not view.may_be_placed:
        return []
    requests = [Key(view.key.namespace, name) for name in dict.fromkeys(_names(view, workload)) if name]
    view.topics.update((PROVISIONING_REQUESTS, request) for request in requests)
    return requests


def _names(view: WorkloadView, workload: Workload) -> Iterator[str]:
    for pod_set in workload.spec.pod_sets:
        yield consumed_request(annotations_of(pod_set.template))
    for pod in {pod.role: pod for pod in view.work.pods if pod.waits or pod.may_run}.values():
        yield consumed_request(annotations_of(pod.load()))
    for check in workload.status.admission_checks:
        yield from (consumed_request(update.annotations) for update in check.pod_set_updates)
    if view.configuration.sluice.pod_groups.request_capacity and isinstance(view.job, JobWithNodeFit):
        yield gang_request(view.key.name)
