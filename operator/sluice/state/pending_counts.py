"""Counts, for queue status and metrics, the Workloads that the scheduler does not count."""

from collections import Counter
from typing import NamedTuple

from sluice.scheduler.types import Key
from sluice.state.lifecycle import PendingIn, WorkloadState


class Counted(NamedTuple):
    """The group that a Workload is counted in."""

    cluster_queue: str
    local_queue: Key
    state: WorkloadState
    reason: str = ""  # why it is not admitted
    pending_in: PendingIn = PendingIn.NEITHER  # beyond the scheduler's own count


class PendingCounts:
    """A `queue` is the name of a ClusterQueue or the key of a LocalQueue."""

    def __init__(self) -> None:
        self._counts: dict[str | Key, Counter[Counted]] = {}
        self.changed: set[str | Key] = set()  # queues whose count of inadmissible Workloads may have changed

    def move(self, old: Counted | None, new: Counted | None) -> None:
        for group, step in ((old, -1), (new, 1)):
            if group is None or old == new:
                continue
            for queue in (group.cluster_queue, group.local_queue):
                self._counts.setdefault(queue, Counter())[group] += step
                if not self._counts[queue][group]:
                    del self._counts[queue][group]
                if not self._counts[queue]:
                    del self._counts[queue]
                if group.pending_in is not PendingIn.NEITHER:
                    self.changed.add(queue)

    def inadmissible(self, queue: str | Key) -> int:
        """Returns how many inadmissible Workloads to add to the scheduler's count of pending ones."""
        wanted = {PendingIn.BOTH_QUEUES, *([PendingIn.LOCAL_QUEUE] if isinstance(queue, Key) else [])}
        return sum(n for group, n in self._counts.get(queue, {}).items() if group.pending_in in wanted)

    def finished(self, queue: str | Key) -> int:
        return sum(
            n for group, n in self._counts.get(queue, {}).items() if group.state is WorkloadState.FINISHED
        )

    def unadmitted(self, queue: str | Key) -> Counter[tuple[str, str]]:
        """Counts by the reason and underlying cause of Kueue's metric."""
        found = Counter[tuple[str, str]]()
        for group, count in self._counts.get(queue, {}).items():
            if group.reason:
                reserved = group.state in (WorkloadState.QUOTA_RESERVED, WorkloadState.EVICTED)
                found[(group.reason, "") if reserved else ("NoReservation", group.reason)] += count
        return found
