"""The what-if behind every preemption: would the workload fit if these victims were gone?"""

from collections.abc import Callable, Hashable, Iterator
from itertools import chain, groupby
from typing import Self

from sluice.scheduler.cache import resource_node, retained_quota
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.records import (
    AdmittedWorkload,
    Assignment,
    ClusterQueueNode,
    PendingWorkload,
    RootCohort,
    Victim,
)
from sluice.scheduler.heap import SortKey
from sluice.scheduler.nodes.placement.node_victims import NodeVictims, RemovedPods
from sluice.scheduler.types import FlavorResource

Cost = Callable[[AdmittedWorkload], float]


class PreemptionSimulation:
    """Takes victims out of the live usage one by one, inside a `with` block whose end always puts them back."""

    def __init__(
        self,
        root: RootCohort,
        entry: PendingWorkload,
        charge: resource_node.Charge,
        short: set[FlavorResource],
        skip_targeted: bool,
    ) -> None:
        self.root, self.entry, self.queue, self.charge = root, entry, entry.queue, charge
        self.policy = entry.queue.spec.preemption
        self.short = short  # the quota that the preemptor lacks; only its users are candidates
        self.skip_targeted = skip_targeted  # the victims of recent preemptions are out of the usage already
        self.immune = set(entry.preemptors())  # UIDs
        self.may_borrow = True
        self.cost: Cost | None = None  # if set, it orders victims of equal priority
        self._victims: list[Victim] = []
        self._removed: set[AdmittedWorkload] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_usage()

    def fits(self) -> bool:
        if not (self.may_borrow or resource_node.fits_without_borrowing(self.charge)):
            return False
        return resource_node.has_room(self.charge)

    def add_victim(self, admitted: AdmittedWorkload, reason: str) -> None:
        self.root.cost.visits += 1
        self._remove(admitted)
        self._victims.append(Victim(admitted, reason))

    def reset(self) -> None:
        """Puts all victims back, for another search."""
        self._restore_usage()

    def minimal_victims(self) -> list[Victim]:
        """Spares each victim that the preemptor does not need, latest first. Returns the rest, and ends the search."""
        needed = self._victims[-1:]
        for victim in reversed(self._victims[:-1]):
            self._restore(victim.admitted)
            if not self.fits():
                self._remove(victim.admitted)
                needed.append(victim)
        self._restore_usage()
        return needed[::-1]

    def _remove(self, admitted: AdmittedWorkload) -> None:
        resource_node.add(admitted.charge, -1)
        self._removed.add(admitted)

    def _restore(self, admitted: AdmittedWorkload) -> None:
        resource_node.add(admitted.charge)
        self._removed.remove(admitted)

    def _restore_usage(self) -> None:
        self._victims = []
        while self._removed:
            resource_node.add(self._removed.pop().charge)

    def may_reclaim(self) -> bool:
        """An application reclaims only its queue's guarantee. A queue without one leaves that to its parents."""
        if self.policy.reclaim == "Never" or not self.root.borrowers.any_besides(self.queue):
            return False
        application = self.entry.workload.application_policy
        within = (not quota.total or quota.used + n <= quota.total for quota, n in self.charge.items())
        return application is None or (application.preempts and all(within))

    def is_borrower(self, queue: ClusterQueueNode) -> bool:
        """Returns whether this is another queue that borrows what the preemptor lacks."""
        self.root.cost.visits += 1
        return queue is not self.queue and not queue.inactive and queue.borrows_any(self.short)

    def borrowers(self) -> Iterator[ClusterQueueNode]:
        return filter(self.is_borrower, self.root.borrowers.queues if self.may_reclaim() else ())

    def candidates(self, queue: ClusterQueueNode) -> Iterator[AdmittedWorkload]:
        """Yields the queue's workloads that the preemptor's policy lets it preempt, first victim first."""
        policy = self.policy.within_queue if queue is self.queue else self.policy.reclaim
        if policy == "Never":
            return iter(())
        allowed = self._allowed(queue, policy)
        if queue.order.usage_based:
            allowed = iter(sorted(allowed, key=self._heaviest_first))
        elif cost := self.cost:
            tiers = groupby(allowed, key=lambda admitted: admitted.sort_key[:2])
            allowed = chain.from_iterable(sorted(tier, key=cost) for _, tier in tiers)
        if queue.retained and queue is not self.queue:
            return retained_quota.borrowers(queue, allowed, self.short)
        return allowed

    def sort_key(self, admitted: AdmittedWorkload) -> SortKey:
        """Lower is preempted first."""
        own, spare = admitted.sort_key, admitted.workload.is_spare
        return own if self.cost is None else (*own[:2], not spare, self.cost(admitted), own)

    def lowest_sort_key(self, queue: ClusterQueueNode) -> SortKey:
        """Returns a bound for the queue's workloads, without looking at them all."""
        first = queue.admitted[0].sort_key
        return first if self.cost is None else first[:2]

    def _heaviest_first(self, admitted: AdmittedWorkload) -> SortKey:
        return admitted.sort_key[0], -admitted.local_queue.share, self.sort_key(admitted)

    def _allowed(self, queue: ClusterQueueNode, policy: str) -> Iterator[AdmittedWorkload]:
        mine, min_run = self.entry.workload, queue.spec.timing.min_run
        ceiling = mine.priority - (policy == "LowerPriority")
        for admitted in queue.admitted:
            theirs, taken_by = admitted.workload, admitted.preemption
            if policy != "Any":
                if theirs.priority > ceiling:
                    if admitted.reservation.evicting:
                        continue
                    return
                is_newer = (theirs.queued_at, theirs.sequence) > (mine.queued_at, mine.sequence)
                if theirs.priority == mine.priority and not is_newer:
                    continue
            if taken_by is not None and (self.skip_targeted or taken_by in self.root.preemptions.nominated):
                continue
            if admitted.reservation.stuck or theirs.uid in self.immune or not self._is_in_the_way(admitted):
                continue
            if not (self._is_shielded(admitted) or (min_run and self.root.min_run.protects(admitted))):
                yield admitted

    def _is_in_the_way(self, admitted: AdmittedWorkload) -> bool:
        return not self.short.isdisjoint(admitted.usage)

    def _is_shielded(self, admitted: AdmittedWorkload) -> bool:
        """Returns whether the policy of either application forbids this preemption."""
        mine, theirs = self.entry.workload, admitted.workload
        if theirs.application_policy and not theirs.application_policy.preemptible:
            return True
        if mine.application_policy is None:
            return False
        inside = (admitted.queue.name, *(cohort.name for cohort in admitted.queue.cohorts), "")
        return theirs.priority > mine.priority or mine.application_policy.fence not in inside


class NodePreemptionSimulation(PreemptionSimulation):
    """Takes each victim off a snapshot of the nodes too, where the minimal victims stay removed."""

    node_victims: NodeVictims  # costly to make, so the caller sets it only if there are candidates

    def __init__(
        self, assumed_pods: AssumedPods, root: RootCohort, assignment: Assignment, skip_targeted: bool
    ) -> None:
        # If only nodes are short, any borrower of the quota that the preemptor asks for may have to yield.
        short = assignment.short or {quota.key for quota in assignment.charge}
        super().__init__(root, assignment.entry, assignment.charge, short, skip_targeted)
        self._assumed_pods = assumed_pods
        self._pods: dict[AdmittedWorkload, RemovedPods] = {}

    def has_candidates(self) -> bool:
        return any(any(self.candidates(queue)) for queue in chain([self.queue], self.borrowers()))

    def fits(self) -> bool:
        return super().fits() and self.node_victims.fits()

    def add_victim(self, admitted: AdmittedWorkload, reason: str) -> None:
        super().add_victim(admitted, reason)
        self._assumed_pods.allowance.extra += 1
        self._pods[admitted] = self.node_victims.remove_pods(self._assumed_pods.keys_of(admitted))

    def reset(self) -> None:
        while self._pods:
            self.node_victims.add_pods(self._pods.popitem()[1])
        super().reset()

    def minimal_victims(self) -> list[Victim]:
        needed = []
        for victim in reversed(self._victims):
            self._restore(victim.admitted)
            if not (super().fits() and self.node_victims.reprieve(self._pods[victim.admitted])):
                self._remove(victim.admitted)
                needed.append(victim)
        self._restore_usage()
        return needed[::-1]

    def pods_of(self, victims: list[Victim]) -> list[Hashable]:
        return [key for victim in victims for key in self._pods[victim.admitted]]

    def _is_in_the_way(self, admitted: AdmittedWorkload) -> bool:
        """In the preemptor's own queue, a workload may hold the nodes without holding the quota that is short."""
        if super()._is_in_the_way(admitted):
            return True
        reservation = admitted.reservation
        return admitted.queue is self.queue and bool(reservation.planned_pods or reservation.pods)
