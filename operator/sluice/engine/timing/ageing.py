"""Moves waiting workloads up their line as time passes. Their right to preempt stays as it is."""

from collections.abc import Iterator

from sluice.engine.heap import LazyHeap
from sluice.engine.state import Entry, Queue


class Ager:
    def __init__(self) -> None:
        self._due: LazyHeap[Entry] = LazyHeap()
        self._times: dict[Entry, float] = {}

    def track(self, entry: Entry) -> None:
        """Its place is worked out anew before the next round."""
        if entry.queue.spec.timing.ageing or entry.boost:
            self._set(entry, 0.0)

    def forget(self, entry: Entry) -> None:
        if self._times.pop(entry, None) is not None:
            self._due.discard(entry)

    @property
    def wake_at(self) -> float | None:
        return self._times[self._due.first()] if self._times else None

    def advance(self, now: float) -> Iterator[Queue]:
        """Yields the queue of each workload that has moved."""
        while self._times and self._times[entry := self._due.first()] <= now:
            self.forget(entry)
            workload, ageing, boost = entry.workload, entry.queue.spec.timing.ageing, 0
            if ageing:
                since = workload.queued_at if workload.waiting_since is None else workload.waiting_since
                steps = max(0, int((now - since) // ageing.interval))
                steps += since + (steps + 1) * ageing.interval <= now  # the division may have rounded down
                boost = min(steps * ageing.step, ageing.cap)
                if boost < ageing.cap:
                    self._set(entry, since + (steps + 1) * ageing.interval)
            if boost != entry.boost:
                entry.rank = (-workload.priority - boost, *entry.rank[1:])
                entry.queue.line.move(entry)
                yield entry.queue

    def _set(self, entry: Entry, due: float) -> None:
        self._times[entry] = due
        self._due.put(entry, (due,))
