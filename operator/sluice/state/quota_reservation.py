"""Builds the scheduler's Reservation for a Workload that holds quota, or for pods that run without one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sluice.api import conditions
from sluice.api.workload import Workload
from sluice.scheduler.types import AdmissionInfo, PlannedPod, Reservation, WorkloadInfo
from sluice.state import elastic, movable, unadmitted_pods
from sluice.state.ranks import stored_ranks
from sluice.state.workload_info import base_info, stored_placed_info
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions

Unpinned = Mapping[str, Sequence[str]]  # by pod set, the nodes where pods that were not pinned should end up


def is_leaving(view: WorkloadView) -> bool:
    """Whether its status says that its quota will come back, so that nobody needs to preempt it."""
    return bool(
        (view.find_true(conditions.FINISHED) and not view.keeps_pods) or view.find_true(conditions.EVICTED)
    )


def is_ending(view: WorkloadView) -> bool:
    """Whether its job is gone or on hold, and all its pods are terminating."""
    return bool(view.orphaned or view.on_hold) and all(
        pod.deleting for pod in view.work.pods if pod.may_be_running
    )


def of_admitted(
    view: WorkloadView, workload: Workload, unpinned: Unpinned, *, evicting: bool, shrinking: bool = False
) -> tuple[WorkloadInfo, Reservation]:
    """`evicting` and `shrinking` tell of a decision to take its quota, or some of it, that is not written yet."""
    assert workload.status.admission
    reserved, admitted = view.find_true(conditions.QUOTA_RESERVED), view.find_true(conditions.ADMITTED)
    reserved_at = conditions.seconds(reserved.last_transition_time) if reserved else 0.0
    # Conditions count whole seconds, and the scheduler may know which of two reservations came first.
    if (known := view.scheduler.reservation(view.key)) and abs(known.reserved_at - reserved_at) < 1:
        reserved_at = known.reserved_at
    evicting = evicting or is_leaving(view) or is_ending(view)
    # Pods that are on their way out will never be ready, and nobody must wait for that.
    awaited = view.configuration.wait_for_pods_ready and not (evicting or view.find_true(conditions.FINISHED))
    planned = tuple(_planned_pods(view, unpinned))
    admission = admissions.admission_info(workload, workload.status.admission)
    if view.replaces and (held := elastic.held_by(view.replaces)):
        # Until its admission checks have passed, the current slice is charged for the pods that run.
        admission, first = elastic.combined(admission, held, -1), {e.name: e.count for e in held.assignments}
        planned = tuple(pod for pod in planned if pod.rank >= first.get(pod.pod_set, 0))
    with_shapes = planned or movable.returns_as(view, workload)
    info = stored_placed_info(view) if with_shapes else base_info(view, workload)
    return info, Reservation(
        unadmitted_pods.with_surplus(view, admission),
        reserved_at,
        admitted=bool(admitted),
        evicting=evicting,
        ready=not awaited or bool(view.find_true(conditions.PODS_READY)),
        planned_pods=planned,
        started_at=conditions.seconds(admitted.last_transition_time) if admitted else None,
        pods=_bound_pods(view),
        stuck=evicting and view.stuck_at <= view.made_at,
        checkpointed_at=max((at for _, at in view.checkpoints() if at), default=0.0),
        spare=elastic.spare_pods(view, workload, shrinking=shrinking),
    )


def of_unadmitted(
    view: WorkloadView, admission: AdmissionInfo, *, evicting: bool
) -> tuple[WorkloadInfo, Reservation]:
    oldest, evicting = view.work.pods[0], evicting or is_ending(view)
    if view.workload:
        info = replace(base_info(view, view.workload), queue=admission.queue)
    else:
        # Its priority is unknown until its Workload is back, and a guess must not get it preempted. If it is
        # leaving anyway it ranks last, so that nobody else is preempted for the quota that it is about to return.
        priority = -(2**31) - 1 if evicting else 2**31
        local_queue, submitter = unadmitted_pods.local_queue_name(view), view.work.submitter
        info = WorkloadInfo(
            view.key, oldest.uid, admission.queue, local_queue, (), priority, submitter=submitter
        )
    stuck = evicting and view.stuck_at <= view.made_at
    return info, Reservation(
        admission, oldest.created, evicting=evicting, pods=_bound_pods(view), stuck=stuck
    )


def _bound_pods(view: WorkloadView) -> tuple[str, ...]:
    return tuple(
        pod.uid for pod in view.work.pods if pod.node and pod.may_be_running and pod.workload == view.key.name
    )


def _planned_pods(view: WorkloadView, unpinned: Unpinned) -> Iterator[PlannedPod]:
    """Yields the pods that are not bound yet, and that a node is kept for."""
    by_pod_set = stored_ranks(view)
    leaving = is_leaving(view)  # It starts no more pods, so only those that are ungated keep their node.
    for name, ranks in by_pod_set.items():
        if ranks.nodes:
            unbound = [rank for rank, pod in ranks.ungated.items() if not pod.node]
            for rank in sorted(unbound + ([] if leaving else ranks.vacant)):
                yield PlannedPod(name, rank, ranks.nodes[rank])
    if leaving or view.find_true(conditions.PODS_SCHEDULED):
        return
    for name, nodes in unpinned.items():
        if not (name in by_pod_set and by_pod_set[name].nodes):
            bound = sum(pod.pod_set == name and bool(pod.node) for pod in view.work.pods)
            yield from (PlannedPod(name, rank, nodes[rank]) for rank in range(bound, len(nodes)))
