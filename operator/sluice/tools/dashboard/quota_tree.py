"""Cohorts and ClusterQueues as trees, with what each has, uses and borrows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from sluice.api import conditions
from sluice.api.quantity import parse_amount
from sluice.api.queues import ClusterQueue, Cohort
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.types import FlavorResource
from sluice.tools.cluster_copy import ClusterCopy
from sluice.translate.yunikorn.quotas import OWN_NAME, UNLIMITED

_BYTES = ("memory", "ephemeral-storage", "hugepages-")


@dataclass(frozen=True)
class Bar:
    flavor: str
    resource: str
    used: int
    quota: int | None  # None is unlimited

    @property
    def excess(self) -> int:
        return 0 if self.quota is None else max(0, self.used - self.quota)

    @property
    def label(self) -> str:
        return self.resource if self.flavor == OWN_NAME else f"{self.resource} ({self.flavor})"

    @property
    def figures(self) -> str:
        quota = "no limit" if self.quota is None else readable(self.resource, self.quota)
        return f"{readable(self.resource, self.used)} / {quota}"


@dataclass
class QuotaTreeNode:
    """A cohort's figures cover all that is under it."""

    kind: Literal["Cohort", "ClusterQueue"]
    name: str
    parent: str = ""
    problem: str = ""
    waiting: int = 0
    admitted: int = 0
    quota: Counter[FlavorResource] = field(default_factory=Counter)
    used: Counter[FlavorResource] = field(default_factory=Counter)
    children: list["QuotaTreeNode"] = field(default_factory=list)

    @property
    def title(self) -> str:
        return "root (YuniKorn)" if self.name == OWN_NAME else self.name

    def bars(self) -> Iterator[Bar]:
        for pair in sorted(self.quota.keys() | self.used.keys()):
            quota = self.quota[pair] if self.quota[pair] < UNLIMITED // 2 else None
            if quota or self.used[pair]:
                yield Bar(*pair, self.used[pair], quota)

    def remark(self, bar: Bar) -> str:
        words = "borrows" if self.parent else "over by"
        return f"{words} {readable(bar.resource, bar.excess)}" if bar.excess else ""


def readable(resource: str, amount: int) -> str:
    """Formats an amount, rounded where the exact quantity would be a row of digits."""
    exact = format_amount(resource, amount)
    if resource == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    if len(exact) <= 5 or not resource.startswith(_BYTES):
        return exact
    power = min((amount.bit_length() - 1) // 10, 6)
    return f"{amount / 1024**power:.4g}{'KMGTPE'[power - 1]}i"


def walk(nodes: Iterable[QuotaTreeNode], depth: int = 0) -> Iterator[tuple[int, QuotaTreeNode]]:
    for node in nodes:
        yield depth, node
        yield from walk(node.children, depth + 1)


def counted(cluster: ClusterCopy) -> list[QuotaTreeNode]:
    """Builds the trees from the scheduler, which must know all work. It has YuniKorn's queues too."""
    queues = []
    for name, entry in cluster.queue_sync.cluster_queues.items():
        report = cluster.scheduler.queue_report(name)
        queue = _node("ClusterQueue", entry.obj, entry.obj.spec.cohort_name, entry.problem)
        queue.problem = report.inactive.message if report.inactive else ""
        queue.waiting = report.usage.pending + cluster.pending_counts.inadmissible(name)
        queue.admitted, queue.used = report.usage.admitted, Counter(report.usage.reserved)
        queues.append(queue)
    return _roots(cluster, queues)


def reported(cluster: ClusterCopy) -> list[QuotaTreeNode]:
    """Builds the trees from the ClusterQueues' status, for a caller who cannot see all work."""
    queues = []
    for entry in cluster.queue_sync.cluster_queues.values():
        queue = _node("ClusterQueue", entry.obj, entry.obj.spec.cohort_name, entry.problem)
        status = entry.obj.status
        active = conditions.find(status.conditions, conditions.ACTIVE)
        queue.problem = active.message if active and active.status != "True" else ""
        queue.waiting, queue.admitted = status.pending_workloads or 0, status.admitted_workloads or 0
        for flavor in status.flavors_reservation:
            for each in flavor.resources:
                queue.used[FlavorResource(flavor.name, each.name)] = parse_amount(each.name, each.total or 0)
        queues.append(queue)
    return _roots(cluster, queues)


def _node(
    kind: Literal["Cohort", "ClusterQueue"], wire: ClusterQueue | Cohort, parent: str | None, problem: str
) -> QuotaTreeNode:
    node = QuotaTreeNode(kind, wire.metadata.name, parent or "", problem)
    for group in () if problem else wire.spec.resource_groups:
        for flavor in group.flavors:
            for quota in flavor.resources:
                amount = parse_amount(quota.name, quota.nominal_quota)
                node.quota[FlavorResource(flavor.name, quota.name)] = amount
    return node


def _roots(cluster: ClusterCopy, queues: list[QuotaTreeNode]) -> list[QuotaTreeNode]:
    cohorts = {
        name: _node("Cohort", entry.obj, entry.obj.spec.parent_name, entry.problem)
        for name, entry in cluster.queue_sync.cohorts.items()
    }
    for name in {node.parent for node in (*cohorts.values(), *queues)} - {"", *cohorts}:
        cohorts[name] = QuotaTreeNode("Cohort", name)
    for cohort in cohorts.values():
        if cluster.scheduler.cohort_report(cohort.name).cycle:
            cohort.parent, cohort.problem = "", "Its parents form a cycle"
        elif cohort.problem:
            cohort.parent = ""
    roots: list[QuotaTreeNode] = []
    for node in sorted((*cohorts.values(), *queues), key=lambda node: node.name):
        (cohorts[node.parent].children if node.parent else roots).append(node)
    for _, node in reversed(list(walk(roots))):
        if node.parent:
            parent = cohorts[node.parent]
            parent.quota.update(node.quota)
            parent.used.update(node.used)
            parent.waiting += node.waiting
            parent.admitted += node.admitted
    return roots
