"""The size of a workload, and the work that is lost if it is stopped."""

from collections.abc import Iterable

from sluice.scheduler.cache.records import AdmittedWorkload
from sluice.scheduler.types import Resources, WorkloadInfo

MAX_CLOCK_SKEW = 60.0  # seconds by which a pod's clock may be ahead of the scheduler's


def dominant_share(amounts: Iterable[tuple[str, int]], totals: Resources) -> float:
    """Returns the largest part that the amounts take of any total, or 1 if they take part of none."""
    return max(
        (amount / totals[name] for name, amount in amounts if amount and totals.get(name)), default=1.0
    )


def requested_size(workload: WorkloadInfo, totals: Resources) -> float:
    needs: dict[str, int] = {}
    for pod_set in workload.pod_sets:
        for name, amount in (*pod_set.requests.items(), ("pods", 1)):
            needs[name] = needs.get(name, 0) + amount * pod_set.count
    return dominant_share(needs.items(), totals)


def unsaved_seconds(admitted: AdmittedWorkload, now: float) -> float:
    """Returns how long it has run since its start or its last checkpoint. One in the future does not count."""
    reservation = admitted.reservation
    if reservation.evicting or not reservation.admitted:
        return 0.0
    checkpoint = reservation.checkpointed_at if reservation.checkpointed_at <= now + MAX_CLOCK_SKEW else 0.0
    return max(0.0, now - max(admitted.started_at, checkpoint))


def lost_work(admitted: AdmittedWorkload, now: float, totals: Resources) -> float:
    """Returns its size times its unsaved seconds. Only results for the same `totals` can be compared.

    Within a root cohort, those are its `total_quota`.
    """
    held: dict[str, int] = {}
    for (_, name), amount in admitted.usage.items():
        held[name] = held.get(name, 0) + amount
    return dominant_share(held.items(), totals) * unsaved_seconds(admitted, now)
