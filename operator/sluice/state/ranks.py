"""Which pod has which rank of a placed pod set, and so which node."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sluice.api import keys
from sluice.api.topology_assignment import decode
from sluice.api.workload import PodSetAssignment, Workload
from sluice.state.workload_view import WorkloadView
from sluice.translate.admissions import held_counts
from sluice.translate.records import Pod


@dataclass(slots=True)
class Ranks:
    domains: list[dict[str, str]]  # by rank, the node labels that a pod is narrowed to
    nodes: list[str]  # by rank; empty if the assignment names only wider domains
    seated: dict[int, Pod] = field(default_factory=dict)  # those already let go
    vacant: list[int] = field(default_factory=list)  # ranks that quota is still held for
    offers: dict[int, Pod] = field(
        default_factory=dict
    )  # vacant ranks, and the gated pods that get them next


def by_rank(pods: Sequence[Pod], ranks: Sequence[int]) -> dict[int, Pod]:
    """A pod with an index gets that rank if it is free. The rest take the others in order."""
    free = dict.fromkeys(ranks)
    given: dict[int, Pod] = {}
    rest = []
    for pod in sorted(pods, key=lambda pod: (pod.rank is None, pod.rank)):
        if pod.rank is not None and pod.rank in free:
            del free[pod.rank]
            given[pod.rank] = pod
        else:
            rest.append(pod)
    return given | dict(zip(free, rest, strict=False))


def waiting(view: WorkloadView, workload: Workload, pod_set: str) -> list[Pod]:
    if view.job is None:
        return []
    lone = len(workload.spec.pod_sets) == 1 and view.job.prebuilt  # whatever its author called the pod set
    return [pod for pod in view.job.candidates(workload) if pod.role == pod_set or lone]


def ranks_by_pod_set(view: WorkloadView, workload: Workload) -> dict[str, Ranks]:
    """Of the pod sets that have a topologyAssignment."""
    admission = workload.status.admission
    placed = (
        [entry for entry in admission.pod_set_assignments if entry.topology_assignment] if admission else []
    )
    held = held_counts(workload) if placed else {}
    return {entry.name: _seating(view, workload, entry, held[entry.name]) for entry in placed}


def _seating(view: WorkloadView, workload: Workload, entry: PodSetAssignment, held: int) -> Ranks:
    assert entry.topology_assignment
    levels = entry.topology_assignment.levels
    domains = [
        labels
        for values, count in decode(entry.topology_assignment)
        for labels in [dict(zip(levels, values, strict=True))] * count
    ]
    nodes = [view.node_named(labels[keys.HOSTNAME]) for labels in domains] if keys.HOSTNAME in levels else []
    seating = Ranks(domains, nodes)
    pods = [pod for pod in view.work.pods if pod.role == entry.name or len(workload.spec.pod_sets) == 1]
    _seat(view, seating, [pod for pod in pods if pod.may_run])
    # The ranks that nobody will ask for again, or that nobody can use, are the first to be given back.
    done = {pod.rank for pod in pods if pod.phase == "Succeeded"}
    candidates = waiting(view, workload, entry.name)
    wanted = {pod.rank for pod in candidates}
    free = [rank for rank in range(len(domains)) if rank not in seating.seated]
    free.sort(
        key=lambda rank: (
            rank not in wanted,
            bool(nodes) and not view.nodes.healthy(nodes[rank]),
            rank in done,
        )
    )
    seating.vacant = free[: max(0, held - len(seating.seated))]
    room = max(0, held - sum(pod.may_run for pod in pods))
    seating.offers = by_rank(candidates[:room], seating.vacant)
    return seating


def _seat(view: WorkloadView, seating: Ranks, pods: Sequence[Pod]) -> None:
    """By where they are. A pod on a node that the plan has since left has no rank."""
    if not pods:
        return
    levels = list(seating.domains[0]) if seating.domains and not seating.nodes else []
    ranks: dict[object, list[int]] = defaultdict(list)
    for rank, labels in enumerate(seating.domains):
        ranks[seating.nodes[rank] if seating.nodes else tuple(labels.values())].append(rank)
    present: dict[object, list[Pod]] = defaultdict(list)
    for pod in pods:
        if levels:
            selector = dict(pod.shape.node_selector)
            present[tuple(selector.get(level) for level in levels)].append(pod)
        else:
            # The plan names hostnames, which an old Node and its replacement share.
            present[view.nodes.named(view.nodes.hostname(pod.node or pod.planned_node))].append(pod)
    for place, there in present.items():
        seating.seated |= by_rank(there, ranks.get(place, ()))
