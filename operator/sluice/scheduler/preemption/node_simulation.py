"""Preemption by a queue's policies, for a workload that needs room on nodes as well as quota."""

from collections.abc import Hashable
from itertools import chain

from sluice.scheduler.cache.records import AdmittedWorkload, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.nodes.assumed_pods import AssumedPods
from sluice.scheduler.nodes.placement.node_victims import Evicted, NodeVictims
from sluice.scheduler.preemption.simulation import PreemptionSimulation, Victim
from sluice.scheduler.types import FlavorResource


class NodePreemptionSimulation(PreemptionSimulation):
    """Takes each victim off the nodes too. After `conclude`, the clearing is without those that are needed."""

    __slots__ = ("_assumed_pods", "_clearing", "_evicted")

    def __init__(
        self,
        tree: RootCohort,
        entry: PendingWorkload,
        charge: Charge,
        short: set[FlavorResource],
        unclaimed: bool,
    ) -> None:
        # Where only nodes are short, any borrower of the quota that it asks for may have to yield.
        super().__init__(tree, entry, charge, short or {cell.key for cell in charge}, unclaimed)
        self._evicted: dict[AdmittedWorkload, Evicted] = {}

    def has_candidates(self) -> bool:
        return any(any(self.candidates(queue)) for queue in chain([self.queue], self.rivals()))

    def begin(self, assumed_pods: AssumedPods, clearing: NodeVictims) -> None:
        self._assumed_pods, self._clearing = assumed_pods, clearing

    def fits(self) -> bool:
        return super().fits() and self._clearing.search()

    def take(self, holder: AdmittedWorkload, reason: str) -> None:
        super().take(holder, reason)
        self._assumed_pods.effort += 1
        self._evicted[holder] = self._clearing.take(self._assumed_pods.keys_of(holder))

    def undo(self) -> list[Victim]:
        """Also gives back to the nodes those that `conclude` left out."""
        while self._evicted:
            self._clearing.give_back(self._evicted.popitem()[1])
        return super().undo()

    def conclude(self) -> list[Victim]:
        needed = []
        for victim in reversed(self.victims):
            self._restore(victim.holder)
            if not (super().fits() and self._clearing.spare(self._evicted[victim.holder])):
                self._vacate(victim.holder)
                needed.append(victim)
        self.victims = needed[::-1]
        return super().undo()

    def taken(self, victims: list[Victim]) -> list[Hashable]:
        return [key for victim in victims for key in self._evicted[victim.holder]]

    def _is_in_the_way(self, holder: AdmittedWorkload) -> bool:
        """In its own queue, a workload may hold the nodes without holding the quota that is short."""
        if super()._is_in_the_way(holder):
            return True
        return holder.queue is self.queue and bool(holder.reservation.slots or holder.reservation.pods)
