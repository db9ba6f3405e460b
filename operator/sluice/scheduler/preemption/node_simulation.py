"""Preemption by a queue's policies, for a workload that needs room on nodes as well as quota."""

from collections.abc import Hashable
from itertools import chain

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.records import AdmittedWorkload, Assignment, RootCohort, Victim
from sluice.scheduler.nodes.placement.node_victims import NodeVictims, RemovedPods
from sluice.scheduler.preemption.simulation import PreemptionSimulation


class NodePreemptionSimulation(PreemptionSimulation):
    """Also takes each victim off a snapshot of the nodes, where the minimal victims stay removed."""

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
        self._assumed_pods.budget.extra += 1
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
        return admitted.queue is self.queue and bool(
            admitted.reservation.planned_pods or admitted.reservation.pods
        )
