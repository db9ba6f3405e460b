"""A Workload's plan on the nodes: recording it, keeping it good, and seeing that its pods get there."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from sluice.api import conditions, keys
from sluice.api.conditions import ADMITTED, PODS_SCHEDULED
from sluice.api.topology_assignment import TopologyAssignment, encode
from sluice.api.workload import PodSet, RequeueState, UnhealthyNode, Workload
from sluice.controllers.workload.status_builder import StatusBuilder
from sluice.jobs.injection import Injection, Pin
from sluice.jobs.protocols import JobWithNodeFit
from sluice.scheduler.types import AdmissionInfo, PodSetAssignmentInfo
from sluice.state.ranks import Ranks, ranks_by_pod_set
from sluice.state.workload_info import placed_workload
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions
from sluice.translate.queues import node_fit

PLACEMENT_FAILED = "PlacementFailed"
_RETRY_EVERY = 3.0  # seconds between tries to find room for ranks that have lost theirs


def record(status: StatusBuilder, admission: AdmissionInfo) -> None:
    """Adds the plan to a reservation that was just drafted."""
    _mark_delayed(status, admission)
    if not any(entry.nodes for entry in admission.assignments):
        return
    _write(status, admission)
    message = "Its pods are not bound yet"
    if unjudged := [f"{e.name}: {', '.join(e.unjudged)}" for e in admission.assignments if e.unjudged]:
        message = f"Not pinned to nodes, since Sluice cannot judge all that they need: {'; '.join(unjudged)}"
        status.tell("UnjudgedConstraint", message, warning=True, routine=False)
        status.tell("UnjudgedConstraint", message, warning=True, routine=False, job=True)
    status.put(PODS_SCHEDULED, False, "UnjudgedConstraint" if unjudged else "Planned", message)


def _mark_delayed(status: StatusBuilder, admission: AdmissionInfo) -> None:
    """A pod set that needs a plan and has none is on a flavor whose nodes are yet to be asked for."""
    view, stored = status.view, status.draft.admission
    if stored is None or not view.may_be_placed:
        return
    unplanned = {entry.name for entry in admission.assignments if entry.count and not entry.nodes}
    for entry in stored.pod_set_assignments:
        flavors = filter(None, map(view.flavor, entry.flavors.values()))
        if entry.name in unplanned and (
            (isinstance(view.job, JobWithNodeFit)) or any(map(node_fit, flavors))
        ):
            entry.delayed_topology_request = "Pending"


def place_delayed(status: StatusBuilder) -> str:
    """Plans the pod sets that have waited for their nodes. Returns why it cannot, if it cannot."""
    view, workload = status.view, status.workload
    assert workload.status.admission
    delayed = [
        e for e in workload.status.admission.pod_set_assignments if e.delayed_topology_request == "Pending"
    ]
    if not delayed:
        return ""
    plans, held = ranks_by_pod_set(view, workload), admissions.held(workload, workload.status.admission)
    assignments = (
        replace(e, nodes=tuple(plans[e.name].nodes)) if e.name in plans else e for e in held.assignments
    )
    counts = admissions.held_counts(workload)
    answer = view.scheduler.replan(
        placed_workload(view, workload, plans),
        replace(held, assignments=tuple(assignments)),
        {entry.name: range(counts[entry.name]) for entry in delayed},
    )
    if isinstance(answer, str):
        status.due(status.now + _RETRY_EVERY)
        return answer
    record(status, answer)
    for entry in delayed:
        entry.delayed_topology_request = "Ready"
    return ""


def _write(status: StatusBuilder, admission: AdmissionInfo) -> None:
    assert status.draft.admission
    sets = {pod_set.name: pod_set for pod_set in status.workload.spec.pod_sets}
    planned = {entry.name: entry for entry in admission.assignments if entry.nodes}
    for stored in status.draft.admission.pod_set_assignments:
        if entry := planned.get(stored.name):
            stored.topology_assignment = _assignment(status.view, sets[entry.name], entry)


def _assignment(
    view: WorkloadView, pod_set: PodSet, entry: PodSetAssignmentInfo
) -> TopologyAssignment | None:
    levels = view.levels(entry.flavors.values())
    if entry.unjudged:
        # Any node may turn out to be wrong, but a required domain still has to be kept.
        required = pod_set.topology_request and pod_set.topology_request.required
        if required not in levels or required == keys.HOSTNAME:
            return _encoded(view, [keys.HOSTNAME], entry) if required else None
        return _encoded(view, levels[: levels.index(required or "") + 1], entry)
    return _encoded(view, [keys.HOSTNAME] if keys.HOSTNAME in levels else [*levels, keys.HOSTNAME], entry)


def _encoded(view: WorkloadView, levels: list[str], entry: PodSetAssignmentInfo) -> TopologyAssignment:
    def values(node: str) -> tuple[str, ...]:
        labels = {**(view.nodes.labels(node) or {}), keys.HOSTNAME: view.nodes.hostname(node)}
        return tuple(labels.get(level, "") for level in levels)

    return encode(levels, [(domain, len(list(run))) for domain, run in groupby(entry.nodes, values)])


def pin(view: WorkloadView, workload: Workload, injections: Mapping[str, Injection], now: float) -> None:
    for name, seating in ranks_by_pod_set(view, workload).items():
        injections[name].pins = pins = {}
        for rank, pod in seating.offers.items():
            node = seating.nodes[rank] if seating.nodes else ""
            selector = dict(seating.domains[rank])
            if node and keys.HOSTNAME not in (view.nodes.labels(node) or {}):
                del selector[keys.HOSTNAME]
            pins[pod.uid] = Pin(node, selector, conditions.timestamp(now))


def keep(status: StatusBuilder) -> None:
    """Moves ranks whose node has failed, and checks the others just before pods are pinned to them."""
    view, job = status.view, status.view.job
    plans = {
        name: seating for name, seating in ranks_by_pod_set(view, status.workload).items() if seating.nodes
    }
    if job is None or not plans:
        return
    used = {name: [*s.seated, *s.vacant] for name, s in plans.items()}
    failed = {
        node
        for name, s in plans.items()
        for node in (s.nodes[r] for r in used[name])
        if not view.node_healthy(node)
    }
    lone = (
        job.record in view.work.pods and len(view.work.pods) == 1 and view.work.active
    )  # nothing replaces it
    if failed and not lone:
        lost = {name: [rank for rank in used[name] if s.nodes[rank] in failed] for name, s in plans.items()}
        if _move(status, plans, lost, failed):
            return
    elif status.draft.unhealthy_nodes:
        status.draft.unhealthy_nodes = []
    if status.holding(ADMITTED) and job.holds_back:
        # Until the first pod is let go, the whole gang must still have its room.
        ranks = {
            name: list(s.offers) if any(p.may_run for p in view.work.pods) else s.vacant
            for name, s in plans.items()
        }
        if any(ranks.values()):
            _move(status, plans, ranks, set())


def _move(
    status: StatusBuilder, plans: Mapping[str, Ranks], ranks: Mapping[str, list[int]], failed: set[str]
) -> bool:
    """Whether the status has changed, or must stay as it is for now."""
    view, workload = status.view, status.workload
    assert workload.status.admission
    held = admissions.held(workload, workload.status.admission)
    assignments = (
        replace(e, nodes=tuple(plans[e.name].nodes)) if e.name in plans else e for e in held.assignments
    )
    current = replace(held, assignments=tuple(assignments))
    answer = view.scheduler.replan(placed_workload(view, workload, plans), current, ranks)
    if isinstance(answer, AdmissionInfo):
        if answer != current:
            _write(status, answer)
            if status.draft.unhealthy_nodes:
                status.draft.unhealthy_nodes = []
            cause = f"{', '.join(sorted(failed))} failed" if failed else "their room was taken"
            status.tell("Replanned", f"Some of its pods have new nodes, since {cause}", routine=False)
        return answer != current
    running = [pod for pod in view.work.pods if pod.may_run and not pod.deleting]
    flavors = [flavor for entry in held.assignments for flavor in entry.flavors.values()]
    # A pod on a node that is only unready may yet come back, and is not worth the whole gang.
    stricken = failed and not any(
        pod.node in failed and view.nodes.labels(pod.node) is not None for pod in running
    )
    if stricken and (view.levels(flavors) or not running):
        status.evict("NodeFailures", f"No node can replace {', '.join(sorted(failed))}: {answer}")
        return True
    if not running and not failed:
        give_up(status, f"Its planned room was taken before it started: {answer}")
        return True
    status.due(status.now + _RETRY_EVERY)
    if not failed:
        status.no_room = answer
    elif (unhealthy := sorted(failed)[:8]) != [node.name for node in status.draft.unhealthy_nodes]:
        status.draft.unhealthy_nodes = [UnhealthyNode(name=name) for name in unhealthy]
        status.tell(
            "NodeFailures",
            f"No node can replace {', '.join(unhealthy)} yet: {answer}",
            warning=True,
            routine=False,
        )
    return False


def give_up(status: StatusBuilder, message: str) -> None:
    if backoff := status.view.configuration.sluice.pod_groups.backoff:
        count = status.draft.requeue_state.count if status.draft.requeue_state else None
        status.draft.requeue_state = RequeueState(
            count=count, requeue_at=conditions.timestamp(status.now + backoff)
        )
    status.evict(PLACEMENT_FAILED, message)
