"""The what-if behind every preemption: would the workload fit if these victims were gone?"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.heap import Rank
from sluice.scheduler.types import FlavorResource


class Victim(NamedTuple):
    admitted: AdmittedWorkload
    reason: str


class PreemptionSimulation:
    """Takes victims out of the tree one by one. Whoever starts a trial ends it with `undo` or `conclude`."""

    __slots__ = (
        "charge",
        "entry",
        "immune",
        "may_borrow",
        "queue",
        "root",
        "short",
        "skip_targeted",
        "victims",
    )

    def __init__(
        self,
        root: RootCohort,
        entry: PendingWorkload,
        charge: Charge,
        short: set[FlavorResource],
        skip_targeted: bool,
    ) -> None:
        self.root = root
        self.entry = entry
        self.queue = entry.queue
        self.charge = charge
        self.short = short  # what it lacks; only users of these are candidates
        self.skip_targeted = skip_targeted  # whether the victims of fresh claims are out of the tree already
        self.immune = set(entry.preemptors())  # by uid
        self.may_borrow = True
        self.victims: list[Victim] = []

    def fits(self) -> bool:
        if not self.may_borrow and any(
            quota.used + amount > quota.total for quota, amount in self.charge.items()
        ):
            return False
        return resource_node.has_room(self.charge)

    def take(self, admitted: AdmittedWorkload, reason: str) -> None:
        self.root.effort += 1
        self._vacate(admitted)
        self.victims.append(Victim(admitted, reason))

    def undo(self) -> list[Victim]:
        victims, self.victims = self.victims, []
        for victim in victims:
            self._restore(victim.admitted)
        return victims

    def conclude(self) -> list[Victim]:
        """Spares, last taken first, each victim without which the workload still fits."""
        needed = self.victims[-1:]
        for victim in reversed(self.victims[:-1]):
            self._restore(victim.admitted)
            if not self.fits():
                self._vacate(victim.admitted)
                needed.append(victim)
        self.victims = needed[::-1]
        return self.undo()

    def restart_without(self, queue: ClusterQueueNode) -> None:
        """After `conclude`, for a search that leaves this queue alone."""
        self.immune.update(admitted.workload.uid for admitted in queue.admitted)
        self.undo()

    def _vacate(self, admitted: AdmittedWorkload) -> None:
        resource_node.add(admitted.charge, -1)

    def _restore(self, admitted: AdmittedWorkload) -> None:
        resource_node.add(admitted.charge)

    def may_reclaim(self) -> bool:
        policy = self.queue.spec.preemption
        return policy.reclaim != "Never" and self.root.borrowers.besides(self.queue) and self._entitled()

    def is_borrower(self, queue: ClusterQueueNode) -> bool:
        """Whether it is another queue that borrows what the workload lacks."""
        self.root.effort += 1
        return queue is not self.queue and not queue.inactive and queue.borrows_any(self.short)

    def borrowers(self) -> Iterator[ClusterQueueNode]:
        return filter(self.is_borrower, self.root.borrowers.queues if self.may_reclaim() else ())

    def _entitled(self) -> bool:
        """An application takes back only what its queue is guaranteed, or the queues above one without a guarantee."""
        policy = self.entry.workload.terms
        within = (
            not quota.total or quota.used + amount <= quota.total for quota, amount in self.charge.items()
        )
        return policy is None or (policy.preempts and all(within))

    def _is_shielded(self, admitted: AdmittedWorkload) -> bool:
        mine, theirs = self.entry.workload, admitted.workload
        if theirs.terms and not theirs.terms.preemptible:
            return True
        if mine.terms is None:
            return False
        inside = (admitted.queue.name, *(cohort.name for cohort in admitted.queue.cohorts), "")
        return theirs.priority > mine.priority or mine.terms.fence not in inside

    def candidates(self, queue: ClusterQueueNode) -> Iterator[AdmittedWorkload]:
        """The holders in `queue` that the workload's policy lets it preempt, first victim first."""
        policies = self.queue.spec.preemption
        policy = policies.within_queue if queue is self.queue else policies.reclaim
        if policy == "Never":
            return iter(())
        allowed = self._allowed(queue.admitted, policy)
        return iter(sorted(allowed, key=_heaviest_first)) if queue.usage_based else allowed

    def _allowed(self, workloads: Iterable[AdmittedWorkload], policy: str) -> Iterator[AdmittedWorkload]:
        mine = self.entry.workload
        ceiling = mine.priority - (policy == "LowerPriority")
        for admitted in workloads:
            theirs = admitted.workload
            if policy != "Any":
                if theirs.priority > ceiling:
                    if admitted.reservation.evicting:
                        continue
                    return
                if theirs.priority == mine.priority and (
                    (theirs.queued_at, theirs.sequence) <= (mine.queued_at, mine.sequence)
                ):
                    continue
            if admitted.reservation.stuck:
                continue
            if admitted.preemption is not None and (
                self.skip_targeted or admitted.preemption in self.root.nominated
            ):
                continue
            if theirs.uid in self.immune or not self._is_in_the_way(admitted) or self._is_shielded(admitted):
                continue
            if admitted.queue.spec.timing.min_run and admitted.protected_until > self.root.now:
                self.root.retry_at = min(self.root.retry_at, admitted.protected_until)
            else:
                yield admitted

    def _is_in_the_way(self, admitted: AdmittedWorkload) -> bool:
        return not self.short.isdisjoint(admitted.usage)


def _heaviest_first(admitted: AdmittedWorkload) -> Rank:
    return admitted.rank[0], -admitted.local_queue.share, admitted.rank
