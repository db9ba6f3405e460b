"""Moves waiting workloads up their line as time passes. Their right to preempt stays as it is."""

from sluice.scheduler.cache.records import PendingWorkload
from sluice.scheduler.heap import Timers


class Ager:
    def __init__(self) -> None:
        self._timers: Timers[PendingWorkload] = Timers()

    def track(self, entry: PendingWorkload) -> None:
        """Its place is worked out anew before the next round."""
        if entry.queue.spec.timing.ageing or entry.boost:
            self._timers.set(entry, 0.0)

    def forget(self, entry: PendingWorkload) -> None:
        self._timers.discard(entry)

    @property
    def wake_at(self) -> float | None:
        return self._timers.earliest

    def is_due(self, now: float) -> bool:
        return (due := self._timers.earliest) is not None and due <= now

    def take_due(self, now: float) -> PendingWorkload | None:
        return self._timers.take(now)

    def age(self, entry: PendingWorkload, now: float) -> bool:
        """Returns whether the workload has moved in its queue."""
        workload, ageing, boost = entry.workload, entry.queue.spec.timing.ageing, 0
        if ageing:
            since = workload.queued_at if workload.waiting_since is None else workload.waiting_since
            steps = max(0, int((now - since) // ageing.interval))
            steps += since + (steps + 1) * ageing.interval <= now  # the division may have rounded down
            boost = min(steps * ageing.step, ageing.cap)
            if boost < ageing.cap:
                self._timers.set(entry, since + (steps + 1) * ageing.interval)
        if boost == entry.boost:
            return False
        entry.rank = (-workload.priority - boost, *entry.rank[1:])
        entry.queue.order.move(entry)
        return True
