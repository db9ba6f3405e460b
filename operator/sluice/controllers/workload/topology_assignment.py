"""Records the nodes that the scheduler chose for a Workload, pins its pods to them, and replaces failed ones."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby

from sluice.api import conditions, keys
from sluice.api.conditions import PODS_SCHEDULED
from sluice.api.topology_assignment import TopologyAssignment, encode
from sluice.api.workload import PodSet, UnhealthyNode
from sluice.jobs.injection import Injection, NodePin
from sluice.scheduler.types import AdmissionInfo, PodSetAssignmentInfo, WorkloadInfo
from sluice.state.lifecycle import EvictionReason
from sluice.state.ranks import Ranks, ranks_by_pod_set, stored_ranks
from sluice.state.status_builder import StatusBuilder
from sluice.state.workload_info import placed_info, stored_placed_info
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions

_RETRY_EVERY = 3.0  # seconds between tries to find room for ranks that have lost theirs


def record(status: StatusBuilder, admission: AdmissionInfo) -> None:
    """Adds the topologyAssignment to an admission that was just put in the status."""
    _mark_delayed(status, admission)
    if not any(entry.nodes for entry in admission.assignments):
        return
    _write(status, admission)
    message = "Its pods are not bound yet"
    if unmodeled := [f"{e.name}: {', '.join(e.unmodeled)}" for e in admission.assignments if e.unmodeled]:
        message = f"Not pinned to nodes, since Sluice cannot judge all that they need: {'; '.join(unmodeled)}"
        status.warn("UnjudgedConstraint", message)
    status.put(PODS_SCHEDULED, False, "UnjudgedConstraint" if unmodeled else "Planned", message)


def extend(status: StatusBuilder, current: WorkloadView, added: AdmissionInfo) -> None:
    """Like `record`, for a slice that adds pods to the `current` one. The pods that it has keep their nodes."""
    assert status.desired.admission and current.workload
    held, ranks = admissions.reserved_counts(current.workload), stored_ranks(current)
    record(status, replace(added, assignments=tuple(e for e in added.assignments if not held[e.name])))
    entries = {entry.name: entry for entry in added.assignments}
    for stored in status.desired.admission.pod_set_assignments:
        if not (stored.name in ranks and (kept := ranks[stored.name].held)):
            continue
        domains = [ranks[stored.name].domains[rank] for rank in kept]
        levels, values = list(domains[0]), [tuple(domain.values()) for domain in domains]
        values += [_domain(current, levels, node) for node in entries[stored.name].nodes]
        # Where nodes are requested after the reservation, `repair` moves these ranks before pods are pinned.
        values += values[-1:] * ((stored.count or 0) - len(values))
        stored.topology_assignment = encode(levels, [(each, len(list(run))) for each, run in groupby(values)])


def _mark_delayed(status: StatusBuilder, admission: AdmissionInfo) -> None:
    """Marks the pod sets that need nodes and have none, because their flavor requests nodes after the reservation."""
    view, stored = status.view, status.desired.admission
    if stored is None or not view.may_be_placed:
        return
    unplanned = {entry.name for entry in admission.assignments if entry.count and not entry.nodes}
    for entry in stored.pod_set_assignments:
        flavors = filter(None, map(view.flavor, entry.flavors.values()))
        if entry.name in unplanned and (view.always_placed or any(map(view.has_node_fit, flavors))):
            entry.delayed_topology_request = "Pending"


def place_delayed(status: StatusBuilder) -> str:
    """Places the pod sets that have waited for their nodes. Returns why it cannot, or an empty string."""
    view, workload = status.view, status.workload
    assert workload.status.admission
    delayed = [
        e for e in workload.status.admission.pod_set_assignments if e.delayed_topology_request == "Pending"
    ]
    if not delayed:
        return ""
    if not view.worker:  # A worker places them on its own nodes.
        counts = admissions.reserved_counts(workload)
        movable = {entry.name: range(counts[entry.name]) for entry in delayed}
        ranks = ranks_by_pod_set(view, workload)
        _, repaired = _find_nodes(status, placed_info(view, workload, ranks), ranks, movable)
        if isinstance(repaired, str):
            status.due(status.now + _RETRY_EVERY)
            return repaired
        record(status, repaired)
    for entry in delayed:
        entry.delayed_topology_request = "Ready"
    return ""


def _find_nodes(
    status: StatusBuilder,
    info: WorkloadInfo,
    by_pod_set: Mapping[str, Ranks],
    movable: Mapping[str, Collection[int]],
) -> tuple[AdmissionInfo, AdmissionInfo | str]:
    """Returns the present admission, and one with a good node for each `movable` rank or why there is none."""
    view, workload = status.view, status.workload
    assert workload.status.admission
    held = admissions.admission_info(workload, workload.status.admission)
    nodes = {name: tuple(ranks.nodes) for name, ranks in by_pod_set.items()}
    current = replace(
        held, assignments=tuple(replace(e, nodes=nodes.get(e.name, e.nodes)) for e in held.assignments)
    )
    return current, view.scheduler.repair_placement(info, current, movable)


def _write(status: StatusBuilder, admission: AdmissionInfo) -> None:
    assert status.desired.admission
    sets = {pod_set.name: pod_set for pod_set in status.workload.spec.pod_sets}
    planned = {entry.name: entry for entry in admission.assignments if entry.nodes}
    for stored in status.desired.admission.pod_set_assignments:
        if entry := planned.get(stored.name):
            stored.topology_assignment = _assignment(status.view, sets[entry.name], entry)


def _assignment(
    view: WorkloadView, pod_set: PodSet, entry: PodSetAssignmentInfo
) -> TopologyAssignment | None:
    levels = view.levels(entry.flavors.values())
    if entry.unmodeled:
        # Any node may turn out to be wrong, but a required domain still has to be kept.
        required = pod_set.topology_request and pod_set.topology_request.required
        if required not in levels or required == keys.HOSTNAME:
            return _encoded(view, [keys.HOSTNAME], entry) if required else None
        return _encoded(view, levels[: levels.index(required or "") + 1], entry)
    return _encoded(view, [keys.HOSTNAME] if keys.HOSTNAME in levels else [*levels, keys.HOSTNAME], entry)


def _encoded(view: WorkloadView, levels: list[str], entry: PodSetAssignmentInfo) -> TopologyAssignment:
    domains = groupby(entry.nodes, partial(_domain, view, levels))
    return encode(levels, [(domain, len(list(run))) for domain, run in domains])


def _domain(view: WorkloadView, levels: list[str], node: str) -> tuple[str, ...]:
    labels = {**(view.nodes.labels(node) or {}), keys.HOSTNAME: view.nodes.hostname(node)}
    return tuple(labels.get(level, "") for level in levels)


def pin(view: WorkloadView, injections: Mapping[str, Injection], now: float) -> None:
    """Adds to the injections the node or domain that each gated pod is narrowed to."""
    for name, ranks in stored_ranks(view).items():
        injections[name].pins = pins = {}
        for rank, pod in ranks.next_pods.items():
            node = ranks.nodes[rank] if ranks.nodes else ""
            selector = dict(ranks.domains[rank])
            if node and keys.HOSTNAME not in (view.nodes.labels(node) or {}):
                del selector[keys.HOSTNAME]
            pins[pod.uid] = NodePin(node, selector, conditions.timestamp(now))


def repair(status: StatusBuilder) -> None:
    """Moves ranks whose node has failed, and checks the others just before pods are pinned to them."""
    view, job = status.view, status.view.job
    placed = {name: ranks for name, ranks in stored_ranks(view).items() if ranks.nodes}
    if job is None or not placed:
        return
    used = {name: [*ranks.ungated, *ranks.vacant] for name, ranks in placed.items()}
    nodes = {placed[name].nodes[rank] for name in used for rank in used[name]}
    failed = {node for node in nodes if not view.node_healthy(node)}
    # Nothing would replace a lone pod that runs.
    lone = job.record in view.work.pods and len(view.work.pods) == 1 and view.work.active
    if failed and not lone:
        lost = {name: [rank for rank in used[name] if placed[name].nodes[rank] in failed] for name in used}
        if _move(status, placed, lost, failed):
            return
    elif status.desired.unhealthy_nodes:
        status.desired.unhealthy_nodes = []
    if job.is_held:
        # Until the first pod is ungated, the whole gang must still fit.
        running = any(pod.may_be_running for pod in view.work.pods)
        movable = {name: list(ranks.next_pods) if running else ranks.vacant for name, ranks in placed.items()}
        if any(movable.values()):
            _move(status, placed, movable, set())


def _move(
    status: StatusBuilder, by_pod_set: Mapping[str, Ranks], movable: Mapping[str, list[int]], failed: set[str]
) -> bool:
    """Gives the `movable` ranks good nodes, or evicts the Workload. Returns whether it did either."""
    view = status.view
    current, repaired = _find_nodes(status, stored_placed_info(view), by_pod_set, movable)
    if isinstance(repaired, AdmissionInfo):
        if repaired != current:
            _write(status, repaired)
            if status.desired.unhealthy_nodes:
                status.desired.unhealthy_nodes = []
            cause = f"{', '.join(sorted(failed))} failed" if failed else "their room was taken"
            status.add_event("Replanned", f"Some of its pods have new nodes, since {cause}", routine=False)
        return repaired != current
    running = [pod for pod in view.work.pods if pod.may_be_running and not pod.deleting]
    flavors = [flavor for entry in current.assignments for flavor in entry.flavors.values()]
    # A pod on a node that is only unready may yet come back, and is not worth the whole gang.
    hopeless = failed and not any(
        pod.node in failed and view.nodes.labels(pod.node) is not None for pod in running
    )
    if hopeless and (view.levels(flavors) or not running):
        status.evict(
            EvictionReason.NODE_FAILURES, f"No node can replace {', '.join(sorted(failed))}: {repaired}"
        )
        return True
    if not running and not failed:
        give_up(status, f"Its planned room was taken before it started: {repaired}")
        return True
    status.due(status.now + _RETRY_EVERY)
    if not failed:
        status.no_room = repaired
    elif (unhealthy := sorted(failed)[:8]) != [node.name for node in status.desired.unhealthy_nodes]:
        status.desired.unhealthy_nodes = [UnhealthyNode(name=name) for name in unhealthy]
        message = f"No node can replace {', '.join(unhealthy)} yet: {repaired}"
        status.add_event("NodeFailures", message, warning=True, routine=False)
    return False


def give_up(status: StatusBuilder, message: str) -> None:
    if backoff := status.view.configuration.sluice.pod_groups.backoff:
        status.back_off(status.now + backoff)
    status.evict(EvictionReason.PLACEMENT_FAILED, message)
