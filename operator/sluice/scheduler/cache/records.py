"""The records that the scheduler keeps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from sluice.scheduler.cache.local_queue import Counters, LocalQueueUsage
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota, ResourceNode
from sluice.scheduler.preemption.candidates import Borrowers
from sluice.scheduler.queue.cluster_queue import EquivalenceClass, PendingQueue
from sluice.scheduler.queue.heap import SortedItems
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
Ousters = Mapping[str, tuple["ClusterQueueNode", int]]
NO_OUSTERS: Ousters = MappingProxyType({})
_NO_LABELS: frozenset[str] = frozenset()

# (pod set, resource group) -> the flavor at which an interrupted search goes on.
Resume = dict[tuple[int, int], int]


class FlavorOption(NamedTuple):
    """One flavor of a resource group, as one queue offers it."""

    flavor: FlavorInfo
    cells: Mapping[str, FlavorQuota]  # by resource


class CohortNode(ResourceNode):
    """A cohort. Without a spec it is implicit, and lasts as long as something names it."""

    __slots__ = ("branches", "cycle", "queues", "spec", "tally", "tree")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec: CohortInfo | None = None
        self.tree: RootCohort | None = None
        self.branches: dict[CohortNode, None] = {}
        self.queues: dict[ClusterQueueNode, None] = {}
        self.cycle: tuple[str, ...] = ()  # the cycle that it is in or under
        self.tally = Counters()


class ClusterQueueNode(ResourceNode):
    """A ClusterQueue. It outlives the object for as long as workloads name it."""

    __slots__ = (
        "branches",
        "entries",
        "epoch",
        "exists",
        "holders",
        "inactive",
        "line",
        "nested",
        "options",
        "pending_requests",
        "places",
        "refreshed_at",
        "spec",
        "tally",
        "tree",
        "usage_based",
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = ClusterQueueInfo(name)
        self.exists = False
        self.inactive: Inactive | None = None
        self.usage_based = False
        self.places = False  # some of its flavors admit only what the nodes can hold
        self.nested = False  # under a declared cohort that is not the root
        self.tree: RootCohort | None = None  # None from an edit until the tree is rebuilt
        self.branches: tuple[CohortNode, ...] = ()  # its cohorts, nearest first
        self.options: list[list[FlavorOption]] = []  # by resource group
        self.tally = Counters()
        self.pending_requests: dict[str, int] = {}
        self.entries: dict[PendingWorkload, None] = {}
        self.line = PendingQueue(self.tally)
        self.holders: list[AdmittedWorkload] = []  # sorted by rank
        self.refreshed_at = -math.inf  # when those at its front last had their numbers refreshed
        self.epoch = 0  # counts the changes that preemption did not cause


class PendingWorkload:
    """A pending workload."""

    __slots__ = (
        "account",
        "batch",
        "claim",
        "has_preempted",
        "interrupted",
        "leads",
        "ousted_by",
        "queue",
        "rank",
        "resume",
        "timed",
        "told",
        "visible",
        "workload",
    )

    def __init__(
        self, workload: WorkloadInfo, queue: ClusterQueueNode, account: LocalQueueUsage, ousted_by: Ousters
    ) -> None:
        self.workload = workload
        self.queue = queue
        self.account = account
        self.ousted_by = ousted_by
        self.rank = (-workload.priority, workload.queued_at, workload.sequence, workload.uid)
        self.batch: EquivalenceClass | None = None  # None while it is out of the line
        self.claim: PendingPreemption | None = None
        self.has_preempted = False
        self.interrupted = False  # an edit of the tree undid its claim, so its next turn comes first
        self.leads = False  # it has been seen at the front of its queue
        self.resume: Resume | None = None
        self.timed = False  # a booking has been in its way, so its limit sets it apart
        self.told: tuple[str, str] | None = None  # its last reason and message
        self.visible: frozenset[str] = _NO_LABELS  # its pod labels that others' anti-affinity has looked at

    @property
    def boost(self) -> int:
        """What ageing has added to its priority."""
        return -self.rank[0] - self.workload.priority

    @property
    def may_be_placed(self) -> bool:
        return self.queue.places or self.workload.node_fit

    def ousters(self) -> dict[str, ClusterQueueNode]:
        """Whom it may not preempt: taking quota straight back would start a loop.

        The ban ends when something other than preemption changes either queue.
        """
        return _current(self.ousted_by, self.queue) if self.ousted_by else {}


def _current(ousters: Ousters, queue: ClusterQueueNode) -> dict[str, ClusterQueueNode]:
    return {uid: theirs for uid, (theirs, then) in ousters.items() if theirs.epoch + queue.epoch == then}


@dataclass(slots=True, eq=False)
class AdmittedWorkload:
    """A workload that holds quota."""

    workload: WorkloadInfo
    reservation: Reservation
    queue: ClusterQueueNode
    account: LocalQueueUsage
    usage: dict[FlavorResource, int]
    ousted_by: Ousters
    charge: Charge = field(default_factory=dict)
    rank: tuple[bool, int, float, str] = (True, 0, 0.0, "")  # lower is preempted first
    claim: PendingPreemption | None = None
    entering: bool = False  # its entry penalty is not yet part of its LocalQueue's history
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

    def remember(self, ousters: dict[str, ClusterQueueNode]) -> None:
        known = _current(self.ousted_by, self.queue) | ousters
        self.ousted_by = {uid: (queue, queue.epoch + self.queue.epoch) for uid, queue in known.items()}


@dataclass(slots=True, eq=False)
class PendingPreemption:
    """Quota promised to a preemptor, and the victims that must leave first."""

    entry: PendingWorkload
    nomination: Assignment
    victims: list[AdmittedWorkload]


@dataclass(slots=True, eq=False)
class RootCohort:
    """A root cohort and all below it, or a lone queue: those that compete for quota."""

    queues: list[ClusterQueueNode]
    branches: list[CohortNode]
    borrowers: Borrowers = field(default_factory=Borrowers)
    endings: SortedItems[AdmittedWorkload] | None = None  # kept from when a booking first asks for it
    ready: dict[ClusterQueueNode, None] = field(default_factory=dict)  # may have a head to try
    parked: dict[ClusterQueueNode, None] = field(default_factory=dict)  # may have batches to wake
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
    fresh: dict[PendingPreemption, None] = field(default_factory=dict)
    fresh_until: float | None = None
    returned: list[PendingWorkload] = field(default_factory=list)
    pledges: dict[PendingPreemption, None] = field(default_factory=dict)
    pledged: Charge = field(default_factory=dict)  # the cells' usage less the real usage
    review_pledges: bool = False


class CohortError(Exception):
    """Names the tree in which its `__cause__` was raised; see failures.py."""

    def __init__(self, tree: RootCohort) -> None:
        self.tree = tree
