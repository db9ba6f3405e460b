"""The search for flavors that have both the quota and the nodes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from sluice.scheduler.cache.records import PendingWorkload, RootCohort
from sluice.scheduler.diagnosis.node_feasibility import can_never_fit
from sluice.scheduler.flavorassigner.assigner import MAX_CHOICES, Assignment, Ban, FlavorAssigner
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from sluice.scheduler.nodes.assumed_pods import AssumedPods
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.filters.pod_affinity import repelling_terms
from sluice.scheduler.nodes.placement.node_replacement import unseated
from sluice.scheduler.nodes.placement.node_victims import Evicted, NodeVictims
from sluice.scheduler.preemption.node_simulation import NodePreemptionSimulation
from sluice.scheduler.preemption.pod_priority import Candidates
from sluice.scheduler.types import UNQUEUED, SchedulerSettings


class NodeFitAssigner(FlavorAssigner):
    """Lets the quota choose flavors, and asks it again without those whose nodes cannot hold the pods."""

    def __init__(
        self,
        assumed_pods: AssumedPods,
        tree: RootCohort,
        entry: PendingWorkload,
        settings: SchedulerSettings,
        may_preempt: bool = True,
        earlier: Assignment | None = None,
    ) -> None:
        super().__init__(tree, entry, settings, may_preempt, earlier)
        self._assumed_pods = assumed_pods
        self._world = assumed_pods.view(entry)
        self._crowded = False

    def nominate(self) -> Assignment:
        nomination = super().nominate()
        nomination.stamp = self._assumed_pods.stamp
        if not (nomination.fits or nomination.preempts):
            nomination.resume = {}
            nomination.crowded = self._crowded
            nomination.hopeless = can_never_fit(self._assumed_pods.model, self.entry, self.settings)
            nomination.possible &= not nomination.hopeless
        return nomination

    def nominate_on(self, world: NodeCache) -> Assignment:
        """A what-if, which says only whether and how it fits."""
        self._world = world
        return super().nominate()

    def _with_counts(self, counts: list[int]) -> Assignment:
        eager = self.entry.queue.spec.fungibility.when_can_preempt == "MayStopSearch"
        bans: list[frozenset[Ban]] = [frozenset()]
        tried: set[tuple[Ban, ...]] = set()
        put_off: list[tuple[Assignment, PlacementRequest]] = []  # they would have to preempt
        refused = None
        while bans and len(tried) < MAX_CHOICES:
            self.banned = bans.pop()
            nomination = self._attempt(counts)
            choice = nomination.choice
            if choice in tried:
                continue
            tried.add(choice)
            if not nomination.possible:  # an earlier pod set may have taken the only flavor for a later one
                bans += (self.banned | {ban} for ban in choice)
                continue
            self._assumed_pods.count_search()
            request = _request(self._world, nomination)
            if nomination.fits and self._place(nomination, request):
                return nomination
            if nomination.fits or nomination.victims:
                put_off.append((nomination, request))
                # If the quota would rather preempt, it has weighed the other flavors already.
                if (eager or nomination.victims) and (found := self._first_with_room(put_off)):
                    return found
            else:
                refused = refused or nomination
            bans += self._next_bans(nomination, request)
        return self._first_with_room(put_off) or refused or Assignment(self.entry, counts, possible=False)

    def _next_bans(self, nomination: Assignment, request: PlacementRequest) -> Iterator[frozenset[Ban]]:
        """The most promising comes last: all those pod sets move on that have no room even by themselves."""
        open_choices = [(n.slot, o.flavor.name) for n, o in nomination.chosen if len(n.options) > 1]
        for ban in open_choices:
            yield self.banned | {ban}
        if len(open_choices) > 1:
            homeless = {
                part.pod_set
                for part, demand in zip(request.parts, request.demands, strict=True)
                if sum(r.pods for r in NodeFilter.of(self._world, demand).rooms(self._world).values())
                < demand.count
            }
            if blamed := {slot[0]: (slot, name) for slot, name in open_choices if slot[0] in homeless}:
                yield self.banned.union(blamed.values())

    def _place(self, nomination: Assignment, request: PlacementRequest) -> bool:
        if not request.demands:
            return True
        placement = request.find(self._world, self._assumed_pods.booked_nodes(self.entry.workload))
        if placement is None:
            self._crowded = True
            return False
        nomination.placement = placement
        return True

    def _first_with_room(self, put_off: list[tuple[Assignment, PlacementRequest]]) -> Assignment | None:
        while put_off and self.may_preempt:
            nomination, request = put_off.pop(0)
            if not request.demands:
                return nomination
            if self._make_room(nomination, request):
                return nomination
            self._crowded = True
        return None

    def _make_room(self, nomination: Assignment, request: PlacementRequest) -> bool:
        if self.entry.queue.name == UNQUEUED:
            return self.entry.workload.preempts_pods and self._outrank_pods(nomination, request)
        unclaimed = self.earlier is not None
        trial = NodePreemptionSimulation(
            self.tree, self.entry, nomination.charge, nomination.short, unclaimed
        )
        if not (self.entry.has_preempted or trial.has_candidates()):
            return False
        clearing, leaving = self._clearing(request)
        trial.begin(self._assumed_pods, clearing)
        if nomination.short or not clearing.search():
            nomination.victims = self._run(trial)
            if not nomination.victims:
                return False
        self._settle(nomination, request, clearing, leaving, trial.taken(nomination.victims))
        return True

    def _outrank_pods(self, nomination: Assignment, request: PlacementRequest) -> bool:
        assumed_pods = self._assumed_pods
        candidates = Candidates(assumed_pods, self._world, request)
        if not (self.entry.has_preempted or candidates.might_do()):
            return False
        clearing, leaving = self._clearing(request)
        units = candidates.choose(clearing)
        if units is None:
            return False
        keys = sorted((key for unit in units for key in unit.occupants), key=str)
        nomination.outranked = sorted(
            (h for unit in units for h in unit.holders), key=lambda h: h.workload.key
        )
        nomination.displaced = [key for key in keys if assumed_pods.owner(key) is None]
        self._settle(nomination, request, clearing, leaving, keys)
        return True

    def _clearing(self, request: PlacementRequest) -> tuple[NodeVictims, list[Evicted]]:
        """Starts from the nodes without those who are leaving anyway, so that nobody goes in their stead."""
        clearing = NodeVictims(self._world, request.demands, self.entry.workload.min_resources)
        leaving = [clearing.take([key]) for key in self._assumed_pods.leaving()]
        self._assumed_pods.count_search()
        self._assumed_pods.effort += len(leaving)
        return clearing, leaving

    @staticmethod
    def _settle(
        nomination: Assignment,
        request: PlacementRequest,
        clearing: NodeVictims,
        leaving: list[Evicted],
        taken: list[Hashable],
    ) -> None:
        needed = [key for evicted in reversed(leaving) if not clearing.spare(evicted) for key in evicted]
        nomination.awaited = [*taken, *needed]
        nomination.placement = request.placement(clearing.plan())


def _request(world: NodeCache, nomination: Assignment) -> PlacementRequest:
    entry = nomination.entry
    chosen = [(need.slot[0], option.flavor) for need, option in nomination.chosen]
    return PlacementRequest.for_admission(
        world, entry.workload, nomination.counts, chosen, entry.queue.spec.deferred
    )


def redeemed(assumed_pods: AssumedPods, nomination: Assignment) -> Assignment | None:
    """A preemptor's nomination with nodes that are free now, if there are any."""
    world, workload = assumed_pods.view(nomination.entry), nomination.entry.workload
    request = _request(world, nomination)
    placement = request.find(world, assumed_pods.booked_nodes(workload))
    if placement is None:
        # Its own victims may be gone while those of another preemptor still share a node with that one's
        # promise. And packing is a heuristic, which may not find the promised plan a second time.
        if any(map(world.occupant, nomination.awaited)) or not _is_plain(world, request):
            return None
        nodes = request.nodes_of(nomination.placement or {})
        if unseated(world.without(assumed_pods.promised()), request.demands, nodes) or is_lost(
            assumed_pods, nomination
        ):
            return None
        placement = nomination.placement
    return replace(nomination, placement=placement, short=set(), victims=[], awaited=())


def is_lost(assumed_pods: AssumedPods, nomination: Assignment) -> bool:
    """Whether the promised nodes would not hold it even once all who are leaving have left."""
    future = assumed_pods.view(nomination.entry).without(assumed_pods.leaving())
    request = _request(future, nomination)
    return bool(unseated(future, request.demands, request.nodes_of(nomination.placement or {})))


def _is_plain(world: NodeCache, request: PlacementRequest) -> bool:
    """Whether each node can be judged by itself."""
    if request.shortfall(world) or repelling_terms(world, request.workload.shapes()):
        return False
    return not any(
        d.shape.watches_others or d.shape.claims or d.shape.volumes or NodeFilter.of(world, d).served
        for d in request.demands
    )
