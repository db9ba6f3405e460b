"""Preemption by a queue's policies, for a workload that needs room on nodes as well as quota."""

from collections.abc import Hashable
from itertools import chain

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.records import AdmittedWorkload, PendingWorkload, RootCohort
from sluice.scheduler.cache.resource_node import Charge
from sluice.scheduler.nodes.placement.node_victims import Evicted, NodeVictims
from sluice.scheduler.preemption.simulation import PreemptionSimulation, Victim
from sluice.scheduler.types import FlavorResource


class NodePreemptionSimulation(PreemptionSimulation):
    """Takes each victim off the nodes too. After `conclude`, the clearing is without those that are needed."""

    __slots__ = ("_assumed_pods", "_evicted", "_node_victims")

    def __init__(
        self,
        root: RootCohort,
        entry: PendingWorkload,
        charge: Charge,
        short: set[FlavorResource],
        skip_targeted: bool,
    ) -> None:
        # Where only nodes are short, any borrower of the quota that it asks for may have to yield.
        super().__init__(root, entry, charge, short or {quota.key for quota in charge}, skip_targeted)
        self._evicted: dict[AdmittedWorkload, Evicted] = {}

    def has_candidates(self) -> bool:
        return any(any(self.candidates(queue)) for queue in chain([self.queue], self.borrowers()))

    def begin(self, assumed_pods: AssumedPods, node_victims: NodeVictims) -> None:
        self._assumed_pods, self._node_victims = assumed_pods, node_victims

    def fits(self) -> bool:
        return super().fits() and self._node_victims.search()

    def take(self, admitted: AdmittedWorkload, reason: str) -> None:
        super().take(admitted, reason)
        self._assumed_pods.effort += 1
        self._evicted[admitted] = self._node_victims.take(self._assumed_pods.keys_of(admitted))

    def undo(self) -> list[Victim]:
        """Also gives back to the nodes those that `conclude` left out."""
        while self._evicted:
            self._node_victims.give_back(self._evicted.popitem()[1])
        return super().undo()

    def conclude(self) -> list[Victim]:
        needed = []
        for victim in reversed(self.victims):
            self._restore(victim.admitted)
            if not (super().fits() and self._node_victims.spare(self._evicted[victim.admitted])):
                self._vacate(victim.admitted)
                needed.append(victim)
        self.victims = needed[::-1]
        return super().undo()

    def taken(self, victims: list[Victim]) -> list[Hashable]:
        return [key for victim in victims for key in self._evicted[victim.admitted]]

    def _is_in_the_way(self, admitted: AdmittedWorkload) -> bool:
        """In its own queue, a workload may hold the nodes without holding the quota that is short."""
        if super()._is_in_the_way(admitted):
            return True
        return admitted.queue is self.queue and bool(admitted.reservation.slots or admitted.reservation.pods)
