"""The records that the scheduler keeps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from sluice.scheduler.cache.borrowers import Borrowers
from sluice.scheduler.cache.local_queue import Counters, LocalQueueUsage
from sluice.scheduler.cache.pending_queue import EquivalenceClass, PendingQueue
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota, ResourceNode
from sluice.scheduler.heap import SortedItems
from sluice.scheduler.types import (
    ClusterQueueInfo,
    CohortInfo,
    FlavorInfo,
    FlavorResource,
    Inactive,
    Reservation,
    WorkloadInfo,
)

if TYPE_CHECKING:
    from sluice.scheduler.flavorassigner.assigner import Assignment

# The workloads that displaced one, directly or through others: uid -> (their queue, the epoch then).
Preemptors = Mapping[str, tuple["ClusterQueueNode", int]]
NO_PREEMPTORS: Preemptors = MappingProxyType({})
_NO_LABELS: frozenset[str] = frozenset()

# (pod set, resource group) -> the flavor at which an interrupted search goes on.
Resume = dict[tuple[int, int], int]


class FlavorOption(NamedTuple):
    """One flavor of a resource group, as one queue offers it."""

    flavor: FlavorInfo
    quotas: Mapping[str, FlavorQuota]  # by resource


class CohortNode(ResourceNode):
    """A cohort. Without a spec it is implicit, and lasts as long as something names it."""

    __slots__ = ("children", "counters", "cycle", "queues", "root", "spec")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec: CohortInfo | None = None
        self.root: RootCohort | None = None
        self.children: dict[CohortNode, None] = {}
        self.queues: dict[ClusterQueueNode, None] = {}
        self.cycle: tuple[str, ...] = ()  # the cycle that it is in or under
        self.counters = Counters()


class ClusterQueueNode(ResourceNode):
    """A ClusterQueue. It outlives the object for as long as workloads name it."""

    __slots__ = (
        "admitted",
        "checks_nodes",
        "cohorts",
        "counters",
        "epoch",
        "exists",
        "inactive",
        "nested",
        "options",
        "order",
        "pending",
        "pending_requests",
        "refreshed_at",
        "root",
        "spec",
        "usage_based",
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = ClusterQueueInfo(name)
        self.exists = False
        self.inactive: Inactive | None = None
        self.usage_based = False
        self.checks_nodes = False  # some of its flavors admit only what the nodes can hold
        self.nested = False  # under a declared cohort that is not the root
        self.root: RootCohort | None = None  # None from an edit until the tree is rebuilt
        self.cohorts: tuple[CohortNode, ...] = ()  # its cohorts, nearest first
        self.options: list[list[FlavorOption]] = []  # by resource group
        self.counters = Counters()
        self.pending_requests: dict[str, int] = {}
        self.pending: dict[PendingWorkload, None] = {}
        self.order = PendingQueue(self.counters)
        self.admitted: list[AdmittedWorkload] = []  # sorted by rank
        self.refreshed_at = -math.inf  # when those at its front last had their numbers refreshed
        self.epoch = 0  # counts the changes that preemption did not cause


class PendingWorkload:
    """A pending workload."""

    __slots__ = (
        "eq_class",
        "has_preempted",
        "interrupted",
        "label_keys_used",
        "local_queue",
        "preempted_by",
        "preemption",
        "queue",
        "rank",
        "reported",
        "resume",
        "seen_at_front",
        "split_by_limit",
        "workload",
    )

    def __init__(
        self,
        workload: WorkloadInfo,
        queue: ClusterQueueNode,
        local_queue: LocalQueueUsage,
        preempted_by: Preemptors,
    ) -> None:
        self.workload = workload
        self.queue = queue
        self.local_queue = local_queue
        self.preempted_by = preempted_by
        self.rank = (-workload.priority, workload.queued_at, workload.sequence, workload.uid)
        self.eq_class: EquivalenceClass | None = None  # None while it is out of the line
        self.preemption: PendingPreemption | None = None
        self.has_preempted = False
        self.interrupted = False  # an edit of the tree undid its claim, so its next turn comes first
        self.seen_at_front = False  # it has been seen at the front of its queue
        self.resume: Resume | None = None
        self.split_by_limit = False  # a booking has been in its way, so its limit sets it apart
        self.reported: tuple[str, str] | None = None  # its last reason and message
        self.label_keys_used: frozenset[str] = (
            _NO_LABELS  # its pod labels that others' anti-affinity has looked at
        )

    @property
    def boost(self) -> int:
        """What ageing has added to its priority."""
        return -self.rank[0] - self.workload.priority

    @property
    def may_be_placed(self) -> bool:
        return self.queue.checks_nodes or self.workload.node_fit

    def preemptors(self) -> dict[str, ClusterQueueNode]:
        """Whom it may not preempt: taking quota straight back would start a loop.

        The ban ends when something other than preemption changes either queue.
        """
        return _current(self.preempted_by, self.queue) if self.preempted_by else {}


def _current(preemptors: Preemptors, queue: ClusterQueueNode) -> dict[str, ClusterQueueNode]:
    return {uid: theirs for uid, (theirs, then) in preemptors.items() if theirs.epoch + queue.epoch == then}


@dataclass(slots=True, eq=False)
class AdmittedWorkload:
    """A workload that holds quota."""

    workload: WorkloadInfo
    reservation: Reservation
    queue: ClusterQueueNode
    local_queue: LocalQueueUsage
    usage: dict[FlavorResource, int]
    preempted_by: Preemptors
    charge: Charge = field(default_factory=dict)
    rank: tuple[bool, int, float, str] = (True, 0, 0.0, "")  # lower is preempted first
    preemption: PendingPreemption | None = None
    has_entry_penalty: bool = False  # its entry penalty is not yet part of its LocalQueue's history
    gone: bool = False

    @property
    def started_at(self) -> float:
        return self.reservation.started_at or self.reservation.reserved_at

    @property
    def ends_at(self) -> float:
        """At the latest. It may be in the past."""
        if self.reservation.evicting:
            return math.inf if self.reservation.stuck else -math.inf
        limit = self.workload.run_limit
        return math.inf if limit is None else self.started_at + limit

    @property
    def protected_until(self) -> float:
        """From preemption, by its queue's minimum run time."""
        minimum = self.queue.spec.timing.min_run
        return self.started_at + minimum if minimum and not self.reservation.evicting else -math.inf

    def remember(self, preemptors: dict[str, ClusterQueueNode]) -> None:
        known = _current(self.preempted_by, self.queue) | preemptors
        self.preempted_by = {uid: (queue, queue.epoch + self.queue.epoch) for uid, queue in known.items()}


@dataclass(slots=True, eq=False)
class PendingPreemption:
    """Quota promised to a preemptor, and the victims that must leave first."""

    entry: PendingWorkload
    assignment: Assignment
    victims: list[AdmittedWorkload]


@dataclass(slots=True, eq=False)
class RootCohort:
    """A root cohort and all below it, or a lone queue: those that compete for quota."""

    queues: list[ClusterQueueNode]
    cohorts: list[CohortNode]
    borrowers: Borrowers = field(default_factory=Borrowers)
    endings: SortedItems[AdmittedWorkload] | None = None  # kept from when a booking first asks for it
    ready: dict[ClusterQueueNode, None] = field(default_factory=dict)  # may have a head to try
    inadmissible: dict[ClusterQueueNode, None] = field(default_factory=dict)  # may have batches to wake
    waking: dict[ClusterQueueNode, None] = field(default_factory=dict)  # may have batches that are owed a try

    # A pass over the tree; see scheduler.py.
    task: Iterator[None] | None = None
    stirred: bool = False  # changed since the current round began
    newcomers: bool = False  # some were submitted and have not been tried
    freed: bool = False  # parked batches are owed another try
    shifted: bool = False  # so they are, less urgently: shares moved in a nested cohort
    wake_by: float | None = None
    tries: int = 0  # in vain, since the pass began or the parked were woken
    effort: int = 0  # queues and victims that were looked at, and that no budget has paid for
    quiet_until: float = 0.0
    hurried: bool = False  # it takes no rest until the parked have been woken
    now: float = 0.0
    retry_at: float = math.inf  # when a victim that was passed over has had its minimum run time
    holds: Charge = field(default_factory=dict)  # set aside for the current round

    # Preemptions under way; see claims.py.
    recent: dict[PendingPreemption, None] = field(default_factory=dict)
    window_ends_at: float | None = None
    returned: list[PendingWorkload] = field(default_factory=list)
    nominated: dict[PendingPreemption, None] = field(default_factory=dict)
    nominated_usage: Charge = field(default_factory=dict)  # the cells' usage less the real usage
    recheck_nominated: bool = False


class CohortError(Exception):
    """Names the tree in which its `__cause__` was raised; see failures.py."""

    def __init__(self, root: RootCohort) -> None:
        self.root = root
