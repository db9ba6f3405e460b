"""Which pod has which rank of a placed pod set, and so which node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sluice.api import keys
from sluice.api.topology_assignment import decode
from sluice.api.workload import PodSetAssignment, Workload
from sluice.state.workload_view import WorkloadView, once_per_view
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import PodRecord


@dataclass(slots=True)
class Ranks:
    """One placed pod set. A pod's rank is its index in the pod set's topologyAssignment."""

    domains: list[dict[str, str]]  # by rank, the node labels that a pod is narrowed to
    nodes: list[str]  # by rank; empty if the assignment names only wider domains
    ungated: dict[int, PodRecord] = field(default_factory=dict)
    vacant: list[int] = field(default_factory=list)  # ranks that have quota and no ungated pod
    next_pods: dict[int, PodRecord] = field(default_factory=dict)  # the gated pods that get vacant ranks next

    @property
    def held(self) -> list[int]:
        """The ranks that have quota. The assignment keeps the others after their quota was given back."""
        return sorted([*self.ungated, *self.vacant])

    @property
    def held_nodes(self) -> list[str]:
        return [self.nodes[rank] for rank in self.held] if self.nodes else []


def by_rank(pods: Sequence[PodRecord], ranks: Sequence[int]) -> dict[int, PodRecord]:
    """A pod with an index gets that rank if it is free. The rest take the others in order."""
    free = dict.fromkeys(ranks)
    given: dict[int, PodRecord] = {}
    rest = []
    for pod in sorted(pods, key=lambda pod: (pod.rank is None, pod.rank)):
        if pod.rank is not None and pod.rank in free:
            del free[pod.rank]
            given[pod.rank] = pod
        else:
            rest.append(pod)
    return given | dict(zip(free, rest, strict=False))


def gated_pods(view: WorkloadView, workload: Workload, pod_set: str) -> list[PodRecord]:
    if view.job is None:
        return []
    lone = len(workload.spec.pod_sets) == 1 and view.job.prebuilt  # Its pod set may have any name.
    return [pod for pod in view.job.ungatable_pods(workload) if pod.pod_set == pod_set or lone]


@once_per_view
def stored_ranks(view: WorkloadView) -> Mapping[str, Ranks]:
    return ranks_by_pod_set(view, view.workload) if view.workload else {}


def ranks_by_pod_set(view: WorkloadView, workload: Workload) -> dict[str, Ranks]:
    """Leaves out the pod sets that have no topologyAssignment."""
    admission = workload.status.admission
    placed = [e for e in admission.pod_set_assignments if e.topology_assignment] if admission else []
    held = reserved_counts(workload) if placed else {}
    return {entry.name: _ranks(view, workload, entry, held[entry.name]) for entry in placed}


def _ranks(view: WorkloadView, workload: Workload, entry: PodSetAssignment, held: int) -> Ranks:
    assert entry.topology_assignment
    levels = entry.topology_assignment.levels
    domains = [
        labels
        for values, count in decode(entry.topology_assignment)
        for labels in [dict(zip(levels, values, strict=True))] * count
    ]
    nodes = [view.node_named(labels[keys.HOSTNAME]) for labels in domains] if keys.HOSTNAME in levels else []
    ranks = Ranks(domains, nodes)
    pods = [pod for pod in view.work.pods if pod.pod_set == entry.name or len(workload.spec.pod_sets) == 1]
    _rank_ungated(view, ranks, [pod for pod in pods if pod.may_be_running])
    # The ranks that nobody will ask for again, or that nobody can use, are the first to be given back.
    done = {pod.rank for pod in pods if pod.phase == "Succeeded"}
    candidates = gated_pods(view, workload, entry.name)
    wanted = {pod.rank for pod in candidates}
    free = [rank for rank in range(len(domains)) if rank not in ranks.ungated]
    free.sort(
        key=lambda rank: (
            rank not in wanted,
            bool(nodes) and not view.node_healthy(nodes[rank]),
            rank in done,
        )
    )
    ranks.vacant = free[: max(0, held - len(ranks.ungated))]
    room = max(0, held - sum(pod.may_be_running for pod in pods))
    ranks.next_pods = by_rank(candidates[:room], ranks.vacant)
    return ranks


def _rank_ungated(view: WorkloadView, ranks: Ranks, pods: Sequence[PodRecord]) -> None:
    """Ranks pods by where they are. A pod on a node that is no longer in the assignment gets no rank."""
    if not pods:
        return
    levels = list(ranks.domains[0]) if ranks.domains and not ranks.nodes else []
    by_domain: dict[object, list[int]] = defaultdict(list)
    for rank, labels in enumerate(ranks.domains):
        by_domain[ranks.nodes[rank] if ranks.nodes else tuple(labels.values())].append(rank)
    present: dict[object, list[PodRecord]] = defaultdict(list)
    for pod in pods:
        if levels:
            selector = dict(pod.shape.node_selector)
            present[tuple(selector.get(level) for level in levels)].append(pod)
        else:
            # The assignment names hostnames, which an old Node and its replacement share.
            present[view.nodes.named(view.nodes.hostname(pod.node or pod.planned_node))].append(pod)
    for place, there in present.items():
        ranks.ungated |= by_rank(there, by_domain.get(place, ()))
