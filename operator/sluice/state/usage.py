"""What the scheduler is told of a Workload that holds quota, and of pods that run without one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sluice.api import conditions
from sluice.api.workload import Workload
from sluice.jobs.protocols import SuspendableJob
from sluice.scheduler import types
from sluice.scheduler.types import AdmissionInfo, PlannedPod, Reservation
from sluice.state import unadmitted_pods
from sluice.state.ranks import Ranks, ranks_by_pod_set
from sluice.state.workload_info import described, placed_workload
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions

Unpinned = Mapping[str, Sequence[str]]  # by pod set, where pods that could not be pinned are expected to go


def is_leaving(view: WorkloadView) -> bool:
    """Its quota will come back without anyone preempting it."""
    finished = view.holding(conditions.FINISHED) and not (
        isinstance(view.job, SuspendableJob) and view.job.keeps_pods
    )
    return bool(finished or view.holding(conditions.EVICTED))


def of_admitted(
    view: WorkloadView, workload: Workload, unpinned: Unpinned, *, doomed: bool
) -> tuple[types.WorkloadInfo, Reservation]:
    """`doomed` tells of a decision to take its quota that is not written yet."""
    assert workload.status.admission
    reserved, admitted = view.holding(conditions.QUOTA_RESERVED), view.holding(conditions.ADMITTED)
    reserved_at = conditions.seconds(reserved.last_transition_time) if reserved else 0.0
    # Conditions count whole seconds; the scheduler may know which of two came first.
    if (known := view.scheduler.reservation(view.key)) and abs(known.reserved_at - reserved_at) < 1:
        reserved_at = known.reserved_at
    evicting = is_leaving(view) or doomed or is_ending(view)
    # Pods that are on their way out will never be ready, and nobody must wait for that.
    awaited = view.configuration.wait_for_pods_ready and not (evicting or view.holding(conditions.FINISHED))
    plans = ranks_by_pod_set(view, workload)
    slots = tuple(_slots(view, plans, unpinned))
    return placed_workload(view, workload, plans) if slots else described(view, workload), Reservation(
        unadmitted_pods.with_surplus(view, admissions.held(workload, workload.status.admission)),
        reserved_at,
        admitted=bool(admitted),
        evicting=evicting,
        ready=not awaited or bool(view.holding(conditions.PODS_READY)),
        slots=slots,
        started_at=conditions.seconds(admitted.last_transition_time) if admitted else None,
        pods=_bound(view),
        stuck=evicting and view.stuck,
    )


def of_strays(
    view: WorkloadView, admission: AdmissionInfo, *, doomed: bool
) -> tuple[types.WorkloadInfo, Reservation]:
    oldest, evicting = view.work.pods[0], doomed or is_ending(view)
    if view.workload:
        workload = replace(described(view, view.workload), queue=admission.queue)
    else:
        # Its priority is unknown until its Workload is back, and a guess must not get it preempted. One that is
        # leaving anyway ranks last, so that nobody else is preempted for the quota that it is about to return.
        priority = -(2**31) - 1 if evicting else 2**31
        workload = types.WorkloadInfo(
            view.key, oldest.uid, admission.queue, unadmitted_pods.local_queue_name(view), (), priority
        )
    stuck = evicting and view.stuck
    return workload, Reservation(admission, oldest.created, evicting=evicting, pods=_bound(view), stuck=stuck)


def _bound(view: WorkloadView) -> tuple[str, ...]:
    return tuple(
        pod.uid for pod in view.work.pods if pod.node and pod.may_run and pod.workload == view.key.name
    )


def _slots(view: WorkloadView, plans: Mapping[str, Ranks], unpinned: Unpinned) -> Iterator[PlannedPod]:
    # An evicted workload starts no more pods, so only those already on their way keep a place.
    leaving = is_leaving(view)
    for name, seating in plans.items():
        if seating.nodes:
            unbound = [rank for rank, pod in seating.seated.items() if not pod.node]
            yield from (
                PlannedPod(name, rank, seating.nodes[rank])
                for rank in sorted(unbound + ([] if leaving else seating.vacant))
            )
    if leaving or view.holding(conditions.PODS_SCHEDULED):
        return
    for name, nodes in unpinned.items():
        if not (name in plans and plans[name].nodes):
            bound = sum(pod.role == name and bool(pod.node) for pod in view.work.pods)
            yield from (PlannedPod(name, rank, nodes[rank]) for rank in range(bound, len(nodes)))


def is_ending(view: WorkloadView) -> bool:
    """Its quota is about to come back without anyone being preempted."""
    unwanted = view.orphaned or bool(view.on_hold)
    return unwanted and all(pod.deleting for pod in view.work.pods if pod.may_run)
