"""Chooses, among victims of equal priority, those that lose least work.

No one order finds them. Taking the cheapest first may stop eight small workloads where one large one would have lost
less, and taking the latest saved first may stop a large one where a small one would have done. So both are tried.
"""

from collections.abc import Callable
from functools import cache

from sluice.scheduler.cache.records import AdmittedWorkload, Victim
from sluice.scheduler.lost_work import lost_work, unsaved_seconds
from sluice.scheduler.preemption.simulation import Cost, NodePreemptionSimulation, PreemptionSimulation

_WEIGHED_PER_VISIT = 4  # candidates that take about as long to weigh as one victim takes to try


def cheapest_victims(
    simulation: PreemptionSimulation, find_victims: Callable[[PreemptionSimulation], list[Victim]]
) -> list[Victim]:
    root, immune = simulation.root, frozenset(simulation.immune)
    now, totals = root.min_run.now, root.total_quota

    @cache
    def lost(admitted: AdmittedWorkload) -> float:
        return lost_work(admitted, now, totals)

    def search(cost: Cost | None) -> list[Victim]:
        simulation.reset()
        simulation.cost, simulation.immune = cost, set(immune)
        return find_victims(simulation)

    def total(victims: list[Victim]) -> float:
        return sum(lost(victim.admitted) for victim in victims)

    cheapest = search(lost)
    root.cost.visits += lost.cache_info().currsize // _WEIGHED_PER_VISIT
    if not cheapest and root.fair_strategies:  # shares move with each victim, so another order may succeed
        return search(None)
    if len(cheapest) < 2:  # the cheaper candidates did not suffice even together
        return cheapest
    latest = search(lambda admitted: unsaved_seconds(admitted, now))
    if latest and total(latest) <= total(cheapest):
        return latest
    # The victims of the last search stay removed from the nodes, so that must be the one that won.
    return search(lost) if isinstance(simulation, NodePreemptionSimulation) else cheapest
