"""The best way to admit one workload as things stand: its flavors, its pod counts and its victims."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import AdmittedWorkload, FlavorOption, PendingWorkload, Resume, RootCohort
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota
from sluice.scheduler.flavorassigner.placement_request import PodSetPlacements
from sluice.scheduler.flavorassigner.requests import GroupRequest, WorkloadRequests, clash, requests_of
from sluice.scheduler.preemption import classical, fair
from sluice.scheduler.preemption.simulation import PreemptionSimulation, Victim
from sluice.scheduler.types import (
    AdmissionInfo,
    FlavorResource,
    Fungibility,
    PodSetAssignmentInfo,
    Resources,
    SchedulerSettings,
)

Ban = tuple[tuple[int, int], str]  # a need's slot, and a flavor that it must not take
MAX_CHOICES = 64  # combinations of flavors that are tried for one workload


class FitMode(IntEnum):
    """How a request could be met, best first."""

    FITS = 0
    RECLAIMS = 1  # by preempting in other queues only
    PREEMPTS = 2
    NO_VICTIMS = 3  # preemption would be in order, but nobody may be preempted
    NO_FIT = 4


_FITS, _RECLAIMS, _PREEMPTS, _NO_VICTIMS, _NO_FIT = FitMode  # a member is slow to look up in its class


@dataclass(slots=True)
class _Rating:
    rank: tuple[bool, int, int]  # of its worst resource; lower is better
    mode: FitMode  # of that resource
    height: int  # of the subtree that lends that resource; 0 is no borrowing
    borrowing: int  # the greatest height of any resource
    short: list[FlavorResource]


@dataclass(slots=True, eq=False)
class Assignment:
    entry: PendingWorkload
    counts: list[int]
    possible: bool = True
    borrowing: int = 0
    charge: Charge = field(default_factory=dict)
    short: set[FlavorResource] = field(default_factory=set)  # what has to be freed first
    chosen: list[tuple[GroupRequest, FlavorOption]] = field(default_factory=list)
    resume: Resume = field(default_factory=dict)
    victims: list[Victim] = field(default_factory=list)

    # For a workload that may be placed on nodes.
    nodes_version: Hashable = None  # of the nodes as they were judged
    placement: PodSetPlacements | None = None
    awaited: Sequence[Hashable] = ()  # the occupants that must leave first
    priority_victims: Sequence[AdmittedWorkload] = ()  # victims by pod priority, from any tree
    pod_victims: Sequence[Hashable] = ()  # the same, of pods that belong to no workload
    crowded: bool = False  # refused, and more room on the nodes might change that
    unresolvable: bool = False  # refused, and only other nodes could change that

    @property
    def fits(self) -> bool:
        return self.possible and not self.short and not self.awaited

    @property
    def preempts(self) -> bool:
        return bool(self.victims or self.awaited)

    @property
    def choice(self) -> tuple[Ban, ...]:
        return tuple((need.slot, option.flavor.name) for need, option in self.chosen)

    def admission(self) -> AdmissionInfo:
        workload = self.entry.workload
        flavors: list[dict[str, str]] = [{} for _ in self.counts]
        usage: list[dict[str, int]] = [{} for _ in self.counts]
        for need, option in self.chosen:
            index = need.slot[0]
            for resource, amount in need.amounts(self.counts[index]).items():
                flavors[index][resource] = option.flavor.name
                usage[index][resource] = amount
        names = [pod_set.name for pod_set in workload.pod_sets]
        assignments = list(map(PodSetAssignmentInfo, names, self.counts, flavors, usage))
        for index, (nodes, unjudged) in (self.placement or {}).items():
            assignments[index] = replace(assignments[index], nodes=nodes, unjudged=unjudged)
        return AdmissionInfo(workload.queue, tuple(assignments))


@dataclass(slots=True)
class FlavorAssigner:
    root: RootCohort
    entry: PendingWorkload
    settings: SchedulerSettings
    may_preempt: bool = True
    # Given when the victims that it first chose went to another preemptor: it keeps to these flavors.
    earlier: Assignment | None = None
    banned: frozenset[Ban] = frozenset()

    def assign(self) -> Assignment:
        pod_sets = self.entry.workload.pod_sets
        full = self._with_counts([pod_set.count for pod_set in pod_sets])
        if full.fits or full.preempts or (len(pod_sets) == 1 and pod_sets[0].min_count is None):
            return full
        spare = [0 if s.min_count is None else max(0, s.count - s.min_count) for s in pod_sets]
        best, total = full, sum(spare)
        low, high = 1, total
        while low <= high:  # finds the fewest pods to give up
            cut = (low + high) // 2
            partial = self._with_counts(
                [s.count - n * cut // total for s, n in zip(pod_sets, spare, strict=True)]
            )
            if partial.fits or partial.preempts:
                best, high = partial, cut - 1
            else:
                low = cut + 1
        return best

    def _with_counts(self, counts: list[int]) -> Assignment:
        """An earlier choice may have left no flavor for a later need. Then other choices are tried."""
        first = self._attempt(counts)
        if first.possible or not self._chose_badly(first):
            return first
        bans = [frozenset([ban]) for ban in first.choice]
        tried: set[frozenset[Ban]] = set()
        while bans and len(tried) < MAX_CHOICES:
            self.banned = bans.pop()
            tried.add(self.banned)
            other = self._attempt(counts)
            if other.fits or other.preempts:
                first = other
                break
            bans += (more for ban in other.choice if (more := self.banned | {ban}) not in tried)
        self.banned = frozenset()
        return first

    def _chose_badly(self, assignment: Assignment) -> bool:
        """Whether it stopped at a need which, but for the choices before it, could have been met."""
        requests, met = requests_of(self.entry, self.settings), len(assignment.chosen)
        if not 0 < met < len(requests.needs) or all(len(need.options) == 1 for need in requests.needs[:met]):
            return False
        alone = Assignment(self.entry, assignment.counts)
        return self._choose(alone, requests.needs[met], self.entry.queue.spec.fungibility, requests)

    def _attempt(self, counts: list[int]) -> Assignment:
        requests = requests_of(self.entry, self.settings)
        policy = self.entry.queue.spec.fungibility
        assignment = self._assign_flavors(requests, counts, policy)
        if not assignment.possible and len(counts) > 1 and policy.when_can_borrow == "TryNextFlavor":
            # To avoid borrowing, one pod set may have taken the only flavor that could hold a later one.
            assignment = self._assign_flavors(
                requests, counts, replace(policy, when_can_borrow="MayStopSearch")
            )
        if assignment.possible and assignment.short:
            assignment.victims = self._victims(assignment.charge, assignment.short)
        return assignment

    def _assign_flavors(
        self, requests: WorkloadRequests, counts: list[int], policy: Fungibility
    ) -> Assignment:
        assignment = Assignment(
            self.entry, counts, possible=not (requests.uncovered or requests.without_topology)
        )
        for need in requests.needs:
            assignment.possible = assignment.possible and self._choose(assignment, need, policy, requests)
        return assignment

    def _choose(
        self, assignment: Assignment, need: GroupRequest, policy: Fungibility, requests: WorkloadRequests
    ) -> bool:
        """Searches the flavors in order, until one is good enough for the queue's fungibility policy."""
        slot, options = need.slot, need.options
        amounts = need.amounts(assignment.counts[slot[0]])
        start = self.entry.resume.get(slot, 0) if self.entry.resume and not self.earlier else 0
        best: tuple[_Rating, FlavorOption] | None = None
        for index in range(start, len(options)):
            option, mismatch = options[index]
            if mismatch or (self.earlier and not self._chose(self.earlier, slot, option)):
                continue
            if self.banned and (slot, option.flavor.name) in self.banned:
                continue
            if requests.may_clash and clash(need, option, assignment.chosen):
                continue
            rating = self._rate(option, amounts, assignment.charge)
            if rating is None:
                continue
            if self._good_enough(rating, policy):
                best = rating, option
                if index + 1 < len(options):
                    assignment.resume[slot] = index + 1
                break
            if best is None or rating.rank < best[0].rank:
                best = rating, option
        if best is None:
            for other in [other for other in assignment.resume if other[0] == slot[0]]:
                del assignment.resume[other]
            return False
        rating, option = best
        assignment.chosen.append((need, option))
        assignment.borrowing = max(assignment.borrowing, rating.borrowing)
        assignment.short.update(rating.short)
        charge, quotas = assignment.charge, option.quotas
        for resource, amount in amounts.items():
            if amount:
                charge[quotas[resource]] = charge.get(quotas[resource], 0) + amount
        return True

    @staticmethod
    def _chose(assignment: Assignment, slot: tuple[int, int], option: FlavorOption) -> bool:
        return any(need.slot == slot and chosen is option for need, chosen in assignment.chosen)

    @staticmethod
    def _good_enough(rating: _Rating, policy: Fungibility) -> bool:
        if rating.height and policy.when_can_borrow == "TryNextFlavor":
            return False
        if rating.mode is _FITS:
            return True
        return rating.mode is not _NO_VICTIMS and policy.when_can_preempt == "MayStopSearch"

    def _rate(self, option: FlavorOption, amounts: Resources, taken: Charge) -> _Rating | None:
        avoid_borrowing = self.entry.queue.spec.fungibility.preference == "PreemptionOverBorrowing"
        worst, worst_mode, worst_height, borrowing = (False, 0, 0), _FITS, 0, 0
        short: list[FlavorResource] = []
        for resource, amount in amounts.items():
            quota = option.quotas[resource]
            mode, height = self._fit_mode(quota, taken.get(quota, 0) + amount)
            if mode:
                if mode is _NO_FIT:
                    return None
                short.append(quota.key)
            elif not height:
                continue
            no_victims = mode is _NO_VICTIMS
            rank = (no_victims, height, mode) if avoid_borrowing else (no_victims, mode, height)
            if rank > worst:
                worst, worst_mode, worst_height = rank, mode, height
            if height > borrowing:
                borrowing = height
        return _Rating(worst, worst_mode, worst_height, borrowing, short)

    def _fit_mode(self, quota: FlavorQuota, amount: int) -> tuple[FitMode, int]:
        if amount > quota.potential:
            return _NO_FIT, 0
        lender = quota.lender(amount)
        if amount <= quota.available() or not amount:
            return _FITS, lender.node.height
        if not (self.may_preempt and (amount <= quota.total or lender.parent or self._preempts_to_borrow())):
            return _NO_FIT, 0
        victims = self._victims({quota: amount}, {quota.key})
        if not victims:
            return _NO_VICTIMS, lender.node.height
        with resource_node.without(*(victim.admitted.charge for victim in victims)):
            height = quota.lender(amount).node.height
        own = any(victim.admitted.queue is self.entry.queue for victim in victims)
        return _PREEMPTS if own else _RECLAIMS, height

    def _preempts_to_borrow(self) -> bool:
        policy = self.entry.queue.spec.preemption
        return policy.while_borrowing != "Never" or bool(
            self.settings.fair_strategies and policy.reclaim != "Never"
        )

    def _victims(self, charge: Charge, short: set[FlavorResource]) -> list[Victim]:
        policy = self.entry.queue.spec.preemption
        if policy.within_queue == "Never" and (policy.reclaim == "Never" or not self.root.borrowers.queues):
            return []
        return self._run(
            PreemptionSimulation(self.root, self.entry, charge, short, skip_targeted=self.earlier is not None)
        )

    def _run(self, simulation: PreemptionSimulation) -> list[Victim]:
        if self.settings.fair_strategies:
            return fair.find_victims(simulation, self.settings.fair_strategies)
        return classical.find_victims(simulation)
