"""The what-if behind every preemption: would the workload fit if these victims were gone?"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import AdmittedWorkload, ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.queue.heap import Rank
from sluice.scheduler.types import FlavorResource


class Victim(NamedTuple):
    holder: AdmittedWorkload
    reason: str


class PreemptionSimulation:
    """Takes victims out of the tree one by one. Whoever starts a trial ends it with `undo` or `conclude`."""

    __slots__ = ("charge", "entry", "immune", "may_borrow", "queue", "short", "tree", "unclaimed", "victims")

    def __init__(
        self,
        tree: RootCohort,
        entry: PendingWorkload,
        charge: Charge,
        short: set[FlavorResource],
        unclaimed: bool,
    ) -> None:
        self.tree = tree
        self.entry = entry
        self.queue = entry.queue
        self.charge = charge
        self.short = short  # what it lacks; only users of these are candidates
        self.unclaimed = unclaimed  # whether the victims of fresh claims are out of the tree already
        self.immune = set(entry.ousters())  # by uid
        self.may_borrow = True
        self.victims: list[Victim] = []

    def fits(self) -> bool:
        if not self.may_borrow and any(
            cell.used + amount > cell.quota for cell, amount in self.charge.items()
        ):
            return False
        return resource_node.has_room(self.charge)

    def take(self, holder: AdmittedWorkload, reason: str) -> None:
        self.tree.effort += 1
        self._vacate(holder)
        self.victims.append(Victim(holder, reason))

    def undo(self) -> list[Victim]:
        victims, self.victims = self.victims, []
        for victim in victims:
            self._restore(victim.holder)
        return victims

    def conclude(self) -> list[Victim]:
        """Spares, last taken first, each victim without which the workload still fits."""
        needed = self.victims[-1:]
        for victim in reversed(self.victims[:-1]):
            self._restore(victim.holder)
            if not self.fits():
                self._vacate(victim.holder)
                needed.append(victim)
        self.victims = needed[::-1]
        return self.undo()

    def restart_without(self, queue: ClusterQueueNode) -> None:
        """After `conclude`, for a search that leaves this queue alone."""
        self.immune.update(holder.workload.uid for holder in queue.holders)
        self.undo()

    def _vacate(self, holder: AdmittedWorkload) -> None:
        resource_node.add(holder.charge, -1)

    def _restore(self, holder: AdmittedWorkload) -> None:
        resource_node.add(holder.charge)

    def may_reclaim(self) -> bool:
        policy = self.queue.spec.preemption
        return policy.reclaim != "Never" and self.tree.borrowers.besides(self.queue) and self._entitled()

    def is_rival(self, queue: ClusterQueueNode) -> bool:
        """Whether it is another queue that borrows what the workload lacks."""
        self.tree.effort += 1
        return queue is not self.queue and not queue.inactive and queue.borrows_any(self.short)

    def rivals(self) -> Iterator[ClusterQueueNode]:
        return filter(self.is_rival, self.tree.borrowers.queues if self.may_reclaim() else ())

    def _entitled(self) -> bool:
        """An application takes back only what its queue is guaranteed, or the queues above one without a guarantee."""
        terms = self.entry.workload.terms
        within = (not cell.quota or cell.used + amount <= cell.quota for cell, amount in self.charge.items())
        return terms is None or (terms.preempts and all(within))

    def _is_shielded(self, holder: AdmittedWorkload) -> bool:
        mine, theirs = self.entry.workload, holder.workload
        if theirs.terms and not theirs.terms.preemptible:
            return True
        if mine.terms is None:
            return False
        inside = (holder.queue.name, *(branch.name for branch in holder.queue.branches), "")
        return theirs.priority > mine.priority or mine.terms.fence not in inside

    def candidates(self, queue: ClusterQueueNode) -> Iterator[AdmittedWorkload]:
        """The holders in `queue` that the workload's policy lets it preempt, first victim first."""
        policies = self.queue.spec.preemption
        policy = policies.within_queue if queue is self.queue else policies.reclaim
        if policy == "Never":
            return iter(())
        allowed = self._allowed(queue.holders, policy)
        return iter(sorted(allowed, key=_heaviest_first)) if queue.usage_based else allowed

    def _allowed(self, holders: Iterable[AdmittedWorkload], policy: str) -> Iterator[AdmittedWorkload]:
        mine = self.entry.workload
        ceiling = mine.priority - (policy == "LowerPriority")
        for holder in holders:
            theirs = holder.workload
            if policy != "Any":
                if theirs.priority > ceiling:
                    if holder.reservation.evicting:
                        continue
                    return
                if theirs.priority == mine.priority and (
                    (theirs.queued_at, theirs.sequence) <= (mine.queued_at, mine.sequence)
                ):
                    continue
            if holder.reservation.stuck:
                continue
            if holder.claim is not None and (self.unclaimed or holder.claim in self.tree.pledges):
                continue
            if theirs.uid in self.immune or not self._is_in_the_way(holder) or self._is_shielded(holder):
                continue
            if holder.queue.spec.timing.min_run and holder.protected_until > self.tree.now:
                self.tree.retry_at = min(self.tree.retry_at, holder.protected_until)
            else:
                yield holder

    def _is_in_the_way(self, holder: AdmittedWorkload) -> bool:
        return not self.short.isdisjoint(holder.usage)


def _heaviest_first(holder: AdmittedWorkload) -> Rank:
    return holder.rank[0], -holder.account.share, holder.rank
