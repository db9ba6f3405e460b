"""Counts of the workloads that the scheduler does not count, or not by their reason."""

from collections import Counter
from typing import Literal, NamedTuple

from sluice.scheduler.types import Key

# Of those kept from the scheduler, the held count as pending, those set aside only in their LocalQueue, and the
# withdrawn nowhere.
State = Literal["queued", "held", "set aside", "withdrawn", "reserved", "finished"]


class Standing(NamedTuple):
    queue: str
    local_queue: Key
    state: State
    reason: str = ""  # why it is not admitted


class PendingCounts:
    def __init__(self) -> None:
        self._standings: dict[Key, Standing] = {}
        self._counts: dict[str | Key, Counter[Standing]] = {}
        self.changed: set[str | Key] = set()  # names of ClusterQueues and keys of LocalQueues

    def get(self, key: Key) -> Standing | None:
        return self._standings.get(key)

    def set(self, key: Key, standing: Standing | None) -> None:
        old = self._standings.pop(key, None)
        if standing:
            self._standings[key] = standing
        if old != standing:
            self._count(old, -1)
            self._count(standing, 1)

    def _count(self, standing: Standing | None, step: int) -> None:
        if standing is None:
            return
        for queue in (standing.queue, standing.local_queue):
            counts = self._counts.setdefault(queue, Counter())
            counts[standing] += step
            if not counts[standing]:
                del counts[standing]
            if not counts:
                del self._counts[queue]
            if standing.state in ("held", "set aside"):
                self.changed.add(queue)

    def of(self, queue: str | Key) -> Counter[Standing]:
        return self._counts.get(queue, Counter())

    def count(self, queue: str | Key, *states: str) -> int:
        return sum(count for standing, count in self.of(queue).items() if standing.state in states)

    def held(self, queue: str | Key) -> int:
        """Pending workloads to add to the scheduler's own count."""
        return self.count(queue, "held", "set aside") if isinstance(queue, Key) else self.count(queue, "held")
