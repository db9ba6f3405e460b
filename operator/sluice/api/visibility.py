"""The read API's resources. The JSON of `sluice explain`, `tree` and `list nodes` is these models too, by alias.

An integer amount is in millicores for cpu, and in whole units for the rest. Times are seconds since the epoch.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import ConfigDict, Field

from sluice.api.base import Model, Obj
from sluice.api.budget import BudgetPeriod
from sluice.api.resources import KUEUE_GROUP, Resource

GROUP, VERSION = "visibility.sluice.dev", "v1alpha1"
# All are namespaced, so that a RoleBinding can grant them. A list without a namespace covers the whole cluster.
EXPLANATIONS = Resource(GROUP, VERSION, "Explanation", "explanations")
ESTIMATES = Resource(GROUP, VERSION, "Estimate", "estimates")
DRY_RUNS = Resource(GROUP, VERSION, "DryRun", "dryruns")
QUEUE_TREES = Resource(GROUP, VERSION, "QueueTree", "queuetrees")
NODE_USAGES = Resource(GROUP, VERSION, "NodeUsage", "nodeusages")
PREEMPTIONS = Resource(GROUP, VERSION, "Preemption", "preemptions")
DEFRAGMENTATIONS = Resource(GROUP, VERSION, "Defragmentation", "defragmentations")
USAGES = Resource(GROUP, VERSION, "Usage", "usages")
HISTORY_RECORDS = Resource(GROUP, VERSION, "HistoryRecord", "historyrecords")  # See history.py.
CONFIGURATIONS = Resource(GROUP, VERSION, "Configuration", "configurations")
BUDGET_USAGES = Resource(GROUP, VERSION, "BudgetUsage", "budgets")

KUEUE_VISIBILITY_GROUP, KUEUE_VISIBILITY_VERSIONS = f"visibility.{KUEUE_GROUP}", ("v1beta2", "v1beta1")
# The names of the APIServices. Only those with the label are Sluice's, since Kueue registers the same names.
API_SERVICE_NAMES = (
    f"{VERSION}.{GROUP}",
    *(f"{v}.{KUEUE_VISIBILITY_GROUP}" for v in KUEUE_VISIBILITY_VERSIONS),
)
API_SERVICE_LABELS = {"app.kubernetes.io/name": "sluice"}

MAX_ITEMS = 100_000  # in one reply, as in Kueue
NO_RIGHTS = "your rights do not show enough"  # in place of an estimate
HIDDEN = "a Workload of another namespace"  # in place of a name that the caller may not read

# kueuectl's words, and Deactivated for a Workload that Sluice took out of its queue, as at a time limit.
KueuectlStatus = Literal["Pending", "QuotaReserved", "Admitted", "Deactivated", "Finished"]


def is_sluices(api_service: Obj) -> bool:
    return API_SERVICE_LABELS.items() <= (api_service["metadata"].get("labels") or {}).items()


class Estimate(Model):
    """What a list says of one Workload."""

    subject: str  # as the user named it, such as job/train
    namespace: str
    state: Literal["Waiting", "Reserved", "Admitted", "Evicted", "Finished", "NotQueued", "Unknown"]
    reason: str
    message: str
    workload: str | None = None
    local_queue: str | None = None
    cluster_queue: str | None = None
    can_never_fit: bool = False
    position: int | None = None  # from 0
    pending: int | None = None
    priority: int | None = None
    time_limit_seconds: float | None = None
    starts_in_seconds: int | None = None
    estimate: str = ""  # what that number rests on, or why there is none
    unschedulable_pods: int = 0  # of admitted work, those for which kube-scheduler finds no node
    status: KueuectlStatus | None = None
    created: float | None = None
    execution_seconds: float | None = None  # over all its admissions
    owners: list[str] = Field(default_factory=list)  # the first few, as Kind/NAME
    owner_count: int = 0
    submitter: str | None = None
    cluster_name: str | None = None  # the worker that it was dispatched to


class ResourceShortfall(Model):
    resource: str
    needs: str
    free: str
    possible: str


class FlavorRefusal(Model):
    pod_set: str
    flavor: str
    message: str
    shortfalls: list[ResourceShortfall]


class AdmittedNeighbour(Model):
    workload: str
    cluster_queue: str
    priority: int
    usage: dict[str, str]
    ends_in_seconds: int | None = None


class HiddenHolders(Model):
    """What one ClusterQueue's work holds in the namespaces that the caller may not read."""

    cluster_queue: str
    workloads: int
    usage: dict[str, str]


class Eviction(Model):
    reason: str
    message: str
    rule: str | None = None  # of a preemption
    preemptor: str | None = None  # for a move, the Workload that room was made for


class PodSetSummary(Model):
    name: str
    count: int
    requests: dict[str, str]  # of each pod
    flavors: list[str]  # once it holds quota
    nodes: dict[str, int]  # how many of its pods each node has


class SweepCounts(Model):
    """The pods of a Job whose pods are admitted one by one. Those that are admitted count as running."""

    running: int
    waiting: int
    succeeded: int
    failed: int


class WorkerAnswer(Model):
    """What one of MultiKueue's workers has said about the work."""

    name: str
    message: str


class Explanation(Estimate):
    ageing_boost: int = 0
    preempts: list[str] = Field(default_factory=list)
    moves: list[str] = Field(default_factory=list)  # the Workloads that are moved to make room for it
    flavors: list[FlavorRefusal] = Field(default_factory=list)
    nodes: str = ""
    holders: list[AdmittedNeighbour] = Field(default_factory=list)
    hidden_holders: list[HiddenHolders] = Field(default_factory=list)
    eviction: Eviction | None = None
    advice: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    pod_sets: list[PodSetSummary] = Field(default_factory=list)
    workers: list[WorkerAnswer] = Field(default_factory=list)
    pod_owners: list[str] = Field(default_factory=list)  # such as the Job whose pods are a PodGroup's
    sweep: SweepCounts | None = None


def order_of(answer: Estimate) -> tuple[int, bool, int]:
    """A sort key that puts waiting work first, by its position, and finished work last."""
    stage = {"Waiting": 0, "Admitted": 2, "Finished": 3}.get(answer.state, 1)
    return stage, answer.position is None, answer.position or 0


class EstimateQuery(Model):
    """The parameters of a list of estimates. An empty one matches everything, and the tuples may be repeated."""

    model_config = ConfigDict(frozen=True)

    namespace: str = ""
    name: tuple[str, ...] = ()
    status: tuple[KueuectlStatus, ...] = ()
    local_queue: str = ""
    cluster_queue: str = ""
    cohort: str = ""  # at any level above the ClusterQueue
    search: str = Field("", max_length=1000)  # words, all of which must occur
    unschedulable: bool = False  # only admitted work with pods for which kube-scheduler finds no node
    offset: int = Field(0, ge=0)
    limit: int = Field(MAX_ITEMS, ge=0)


class EstimateList(Model):
    items: list[Estimate]
    total: int  # of the matches, on all pages
    counts: dict[KueuectlStatus, int]  # of what matches the query apart from its status


class DryRunRequest(Model):
    """Work of one namespace, as the API server's dry run returned it."""

    objects: list[Obj] = Field(min_length=1)
    # For each Deployment or StatefulSet, by its name after its kind as in Deployment/web, one such pod of it.
    pods: dict[str, Obj] = Field(default_factory=dict)


class QuotaUse(Model):
    flavor: str
    resource: str
    used: int
    quota: int | None = None  # None is unlimited

    @property
    def excess(self) -> int:
        return 0 if self.quota is None else max(0, self.used - self.quota)


class QueueTreeNode(Model):
    """A cohort's figures cover all that is under it, even what the caller is not shown."""

    kind: Literal["Cohort", "ClusterQueue"]
    name: str
    parent: str = ""
    problem: str = ""  # why it is inactive
    quota_share: str = ""  # such as 25%, if its quota is that part of the nodes
    waiting: int = 0
    admitted: int = 0
    resources: list[QuotaUse] = Field(default_factory=list)
    children: list["QueueTreeNode"] = Field(default_factory=list)


class QueueTrees(Model):
    roots: list[QueueTreeNode]
    only_namespace: str | None = None  # set if it shows only the queues behind this namespace's LocalQueues


def walk(nodes: Iterable[QueueTreeNode], depth: int = 0) -> Iterator[tuple[int, QueueTreeNode]]:
    for node in nodes:
        yield depth, node
        yield from walk(node.children, depth + 1)


class NodeWork(Model):
    """The pods of one Workload on one node, or a pod that is not queued and holds devices."""

    namespace: str  # empty, like the names, for all that the caller may not read together
    workload: str | None = None
    owner: str = ""  # as Kind/NAME: the Workload's job, or the pod itself
    pods: int
    usage: dict[str, int]


class NodeUsage(Model):
    """Devices of Dynamic Resource Allocation count as a resource with their driver's name."""

    name: str
    ready: bool
    cordoned: bool
    allocatable: dict[str, int]
    free: dict[str, int]
    work: list[NodeWork] = Field(default_factory=list)

    @property
    def schedulable(self) -> bool:
        return self.ready and not self.cordoned


class SizeFit(Model):
    size: int
    pods: int  # how many pods of that size fit
    unbroken: int  # how many would if all that is free were on one node


class ResourceTotals(Model):
    """One resource on all schedulable nodes."""

    resource: str
    device: bool
    allocatable: int
    free: int
    fragmented: int  # the part of `free` that is on partly used nodes
    largest: int  # the most that is free on one node
    fits: list[SizeFit]


class ReservedPeriod(Model):
    """A NodeReservation that is accepted and has not ended."""

    name: str
    lead_start: float
    start: float
    end: float
    cluster_queues: list[str]  # none for a maintenance window
    evict: bool
    nodes: list[str]
    in_the_way: int  # how many workloads and other pods are, or may be at the start


class NodeUsageList(Model):
    items: list[NodeUsage]
    totals: list[ResourceTotals]
    reservations: list[ReservedPeriod] = Field(default_factory=list)  # soonest first
    only_totals: bool = False  # the caller may not list nodes


class RecentPreemption(Model):
    at: float
    victim: str  # a Workload, as NAMESPACE/NAME
    preemptor: str | None = None  # None if it is unknown, or the caller may not read its namespace
    message: str


class MovedWorkload(Model):
    workload: str  # as NAMESPACE/NAME. If that is HIDDEN, its owner and its nodes are empty
    owner: str  # as Kind/NAME
    usage: dict[str, str]
    from_nodes: list[str]
    to_nodes: list[str]
    lost_seconds: int  # since its start or its last checkpoint
    lost_hours: dict[str, float]  # by resource: of cores for cpu, of GiB for bytes


class Defragmentation(Model):
    """A waiting Workload, and the moves that would let it start now."""

    workload: str  # as in MovedWorkload
    owner: str
    cluster_queue: str
    flavor: str
    enabled: bool  # The flavor is annotated, so Sluice makes these moves by itself.
    under_way: bool  # It has begun to. The moves that are done are left out.
    usage: dict[str, str]
    nodes: list[str]
    otherwise_starts_in_seconds: int | None = None  # None if that is unknown, or the moves are under way
    moves: list[MovedWorkload]


class DefragmentationList(Model):
    items: list[Defragmentation]
    movable: int  # how many admitted Workloads may be moved
    notes: list[str] = Field(default_factory=list)


UsageKey = Literal["clusterQueue", "namespace", "user", "flavor", "day", "month"]


class UsageQuery(Model):
    """The parameters of a list of usages, as the flags of `sluice usage` have them. The tuples may be repeated."""

    model_config = ConfigDict(frozen=True)

    by: tuple[UsageKey, ...] = ("clusterQueue",)
    since: str = ""
    until: str = ""
    month: str = ""
    time_zone: str = ""
    cluster_queue: tuple[str, ...] = ()
    user: tuple[str, ...] = ()
    resource: tuple[str, ...] = ()


class UsageRow(Model):
    """It has only the keys that were asked for."""

    cluster_queue: str | None = None
    namespace: str | None = None
    user: str | None = None  # empty if the submitter is not known
    flavor: str | None = None
    day: str | None = None  # such as 2026-03-14, or 2026-03 for a month whose days were folded
    month: str | None = None
    resource: str
    unit: str = ""  # of which `hours` are: core for cpu, GiB for bytes, and otherwise empty
    hours: float
    borrowed_hours: float = 0.0
    preempted_hours: float = 0.0
    cost: float | None = None  # None if it has no price


class UsageList(Model):
    items: list[UsageRow]  # sorted by their keys
    since: str  # the time that is really covered, in RFC 3339
    until: str
    time_zone: str  # in which the days begin
    priced: bool = False  # Some row has a cost.
    notes: list[str] = Field(default_factory=list)  # on what is not exact or not complete
    only_namespaces: list[str] | None = None  # set unless it covers the whole cluster


class BudgetPoint(Model):
    at: float
    used_hours: float  # from the start of the period until then


class BudgetLimit(Model):
    resource: str
    unit: str = ""  # of which the hours are: core for cpu, GiB for bytes, and otherwise empty
    limit_hours: float
    used_hours: float
    committed_hours: float  # what work that holds quota will still use if it runs to its time limit
    running: float  # the units in use now, and so the hours that each hour adds
    runs_out_at: float | None = None  # at that pace, if it is within the period
    history: list[BudgetPoint]  # at the period's start, at the end of each day or old month with use, and now


class BudgetUsage(Model):
    name: str
    cluster_queue: str | None = None
    cohort: str | None = None
    namespace: str | None = None
    user: str | None = None
    period: BudgetPeriod
    when_exhausted: str
    time_zone: str
    start: float
    renews_at: float | None = None
    exhausted: bool
    limits: list[BudgetLimit]


class BudgetUsageList(Model):
    items: list[BudgetUsage]
    only_namespace: str | None = None  # set if it has only those that apply to the caller in this namespace
