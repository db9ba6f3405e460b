"""Cohorts and ClusterQueues as trees, with what each has, uses and borrows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

from sluice.api import conditions
from sluice.api.quantity import parse_amount
from sluice.api.queues import ClusterQueue, Cohort
from sluice.api.quota_share import format_share, read_in_force
from sluice.api.visibility import QueueTreeNode, QuotaUse, walk
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import FlavorResource
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_sync import Parsed
from sluice.translate.yunikorn.quotas import UNLIMITED

_Amounts = dict[tuple[str, str], Counter[FlavorResource]]  # by the kind and name of a node


def queue_trees(
    state: ClusterState, *, from_status: bool, sees_nodes: bool = True
) -> Steps[list[QueueTreeNode]]:
    """The scheduler must know all work, unless the figures come `from_status` of the ClusterQueues."""
    quota: _Amounts = defaultdict(Counter)
    used: _Amounts = defaultdict(Counter)
    queues, cohorts = [], {}
    for name, entry in list(state.queue_sync.cluster_queues.items()):
        queue = _node("ClusterQueue", entry, entry.obj.spec.cohort_name, quota)
        used[queue.kind, name] = _reported(queue, entry.obj) if from_status else _counted(queue, state)
        if (spec := state.quota_shares.in_force(name)) and spec.quota_share is not None:
            queue.quota_share = format_share(spec.quota_share)
            stored = conditions.find(entry.obj.status.conditions, conditions.QUOTA_SHARE)
            if stored and not sees_nodes:
                quota[queue.kind, name] = Counter(read_in_force(stored.message))
            else:
                quota[queue.kind, name] = Counter({pair: q.nominal for pair, q in spec.quotas().items()})
        queues.append(queue)
        yield
    for name, cohort in list(state.queue_sync.cohorts.items()):
        cohorts[name] = _node("Cohort", cohort, cohort.obj.spec.parent_name, quota)
        yield
    roots = _link(state, cohorts, queues)
    for _, node in reversed(list(walk(roots))):
        own_quota, own_use = quota[node.kind, node.name], used[node.kind, node.name]
        for pair in sorted(own_quota.keys() | own_use.keys()):
            limit = own_quota[pair] if own_quota[pair] < UNLIMITED // 2 else None
            if limit or own_use[pair]:
                flavor, resource = pair
                node.resources.append(
                    QuotaUse(flavor=flavor, resource=resource, used=own_use[pair], quota=limit)
                )
        if node.parent:
            parent = cohorts[node.parent]
            quota[parent.kind, parent.name].update(own_quota)
            used[parent.kind, parent.name].update(own_use)
            parent.waiting, parent.admitted = parent.waiting + node.waiting, parent.admitted + node.admitted
        yield
    return roots


def pruned(nodes: Iterable[QueueTreeNode], queues: Collection[str]) -> list[QueueTreeNode]:
    """Returns only these ClusterQueues and the cohorts above them."""
    kept = []
    for node in nodes:
        if node.kind == "ClusterQueue":
            kept += [node] if node.name in queues else []
        elif children := pruned(node.children, queues):
            kept.append(node.model_copy(update={"children": children}))
    return kept


def _node(
    kind: Literal["Cohort", "ClusterQueue"],
    entry: Parsed[ClusterQueue] | Parsed[Cohort],
    parent: str | None,
    quota: _Amounts,
) -> QueueTreeNode:
    node = QueueTreeNode(kind=kind, name=entry.obj.metadata.name, parent=parent or "", problem=entry.problem)
    for group in () if entry.problem else entry.obj.spec.resource_groups:
        for flavor in group.flavors:
            for each in flavor.resources:
                amount = parse_amount(each.name, each.nominal_quota)
                quota[kind, node.name][FlavorResource(flavor.name, each.name)] = amount
    return node


def _counted(queue: QueueTreeNode, state: ClusterState) -> Counter[FlavorResource]:
    report = state.scheduler.queue_report(queue.name)
    queue.problem = report.inactive.message if report.inactive else ""
    queue.waiting = report.usage.pending + state.pending_counts.inadmissible(queue.name)
    queue.admitted = report.usage.admitted
    return Counter(report.usage.reserved)


def _reported(queue: QueueTreeNode, obj: ClusterQueue) -> Counter[FlavorResource]:
    status = obj.status
    active = conditions.find(status.conditions, conditions.ACTIVE)
    queue.problem = active.message if active and active.status != "True" else ""
    queue.waiting, queue.admitted = status.pending_workloads or 0, status.admitted_workloads or 0
    held = ((flavor.name, each) for flavor in status.flavors_reservation for each in flavor.resources)
    return Counter(
        {FlavorResource(name, each.name): parse_amount(each.name, each.total or 0) for name, each in held}
    )


def _link(
    state: ClusterState, cohorts: dict[str, QueueTreeNode], queues: list[QueueTreeNode]
) -> list[QueueTreeNode]:
    """Adds the implicit cohorts, gives each node its children, and returns the roots."""
    for name in {node.parent for node in (*cohorts.values(), *queues)} - {"", *cohorts}:
        cohorts[name] = QueueTreeNode(kind="Cohort", name=name)
    for cohort in cohorts.values():
        if state.scheduler.cohort_report(cohort.name).cycle:
            cohort.parent, cohort.problem = "", "Its parents form a cycle"
        elif cohort.problem:
            cohort.parent = ""
    roots: list[QueueTreeNode] = []
    for node in sorted((*cohorts.values(), *queues), key=lambda node: node.name):
        (cohorts[node.parent].children if node.parent else roots).append(node)
    return roots
