"""When workloads are told why they wait: once each, again when the reason changes, and afresh near the head.

Each `Wait` costs the operator a write. So in a deep queue only those at the front are given figures. The
others' words depend on nothing that runs, and a restart finds them as it would write them.
"""

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.pending_queue import EquivalenceClass
from sluice.scheduler.cache.records import ClusterQueueNode, CohortError, PendingWorkload
from sluice.scheduler.decisions import Decision, Wait
from sluice.scheduler.diagnosis.reasons import WaitReason, awaited, explain, kind
from sluice.scheduler.heap import Timers

FRONT = 3  # how many at the head of a queue have their numbers kept fresh
DEEP = 10  # a queue with more than this many waiting
REFRESH_SECONDS = 1.0  # between two refreshes of one queue


class WaitReporter:
    def __init__(self, cache: Cache, assumed_pods: AssumedPods) -> None:
        self._cache = cache
        self._assumed_pods = assumed_pods
        self._entries: dict[PendingWorkload, bool] = {}  # whether a new message alone is worth telling
        self._classes: dict[EquivalenceClass, None] = {}
        self._queues: dict[
            ClusterQueueNode, bool
        ] = {}  # whether it has changed more than once in `REFRESH_SECONDS`
        self._put_off: Timers[ClusterQueueNode] = Timers()
        self._reasons: dict[tuple[EquivalenceClass, bool], WaitReason] = {}

    @property
    def busy(self) -> bool:
        return bool(self._entries or self._classes or self._queues)

    @property
    def wake_at(self) -> float | None:
        return self._put_off.earliest

    def mark(self, entry: PendingWorkload, refresh: bool = False) -> None:
        self._entries[entry] = refresh or self._entries.get(entry, False)

    def forget(self, entry: PendingWorkload) -> None:
        self._entries.pop(entry, None)

    def refresh(self, queue: ClusterQueueNode) -> None:
        """Its numbers, or those at its front, may have changed."""
        if queue not in self._queues and queue not in self._put_off:
            self._queues[queue] = False

    def recheck(self, eq_class: EquivalenceClass) -> None:
        """Its reason code may have changed."""
        self._classes[eq_class] = None

    def reconsider(self, queue: ClusterQueueNode) -> None:
        """Its reason codes may have changed too."""
        self.refresh(queue)
        self._classes.update(dict.fromkeys(queue.order.classes.values()))

    def note_time(self, now: float) -> None:
        while queue := self._put_off.take(now):
            self._queues[queue] = True

    def report(self, decisions: list[Decision], now: float, budget: int) -> None:
        if self._cache.settings.virtual:
            self._entries, self._classes, self._queues = {}, {}, {}
            return
        self._reasons.clear()
        while budget > 0:
            if self._queues:  # first, or those at the front would be told twice
                self._refresh_front(now, *self._queues.popitem())
            elif self._entries:
                self._report_entry(decisions, *self._entries.popitem())
            elif self._classes:
                eq_class, _ = self._classes.popitem()
                if eq_class.entries:
                    self._check(eq_class, eq_class.entries.first())
            else:
                break
            budget -= 1 + self._assumed_pods.take_effort() if self._assumed_pods.effort else 1

    def wait_reason(self, entry: PendingWorkload) -> WaitReason:
        if entry.preemption is not None:
            return "WaitingForPreemptedWorkloads", awaited(entry.preemption)
        return explain(self._cache, self._assumed_pods, entry)

    def _refresh_front(self, now: float, queue: ClusterQueueNode, changes_often: bool) -> None:
        if not queue.pending:
            return
        if queue.refreshed_at <= now < queue.refreshed_at + REFRESH_SECONDS:
            self._put_off.set(queue, queue.refreshed_at + REFRESH_SECONDS)
            return
        queue.refreshed_at, deep = now, len(queue.pending) > DEEP
        for entry in queue.order.front(FRONT):
            if entry.seen_at_front or not (deep and changes_often):
                self._entries[entry] = True
            else:  # it may well start before the figures could be written
                self._put_off.set(queue, now + REFRESH_SECONDS)
            entry.seen_at_front = True
        if self._cache.settings.block_until_ready and not deep:  # whether they fit decides the reason
            self._classes.update(dict.fromkeys(queue.order.classes.values()))

    def _report_entry(self, decisions: list[Decision], entry: PendingWorkload, refresh: bool) -> None:
        if entry.preemption is not None:
            wait_reason = self.wait_reason(entry)
        elif entry.eq_class is not None:
            wait_reason = self._check(entry.eq_class, entry)
            if refresh:
                wait_reason = self._shared_reason(entry.eq_class, entry, figures=True)
        else:
            return
        reported = entry.reported
        if reported != wait_reason and (refresh or reported is None or kind(reported) != kind(wait_reason)):
            entry.reported = wait_reason
            decisions.append(Wait(entry.workload.key, *wait_reason))

    def _check(self, eq_class: EquivalenceClass, entry: PendingWorkload) -> WaitReason:
        """The verdict on those of the batch who are not at the front. If its kind is new, all are told."""
        wait_reason = self._shared_reason(eq_class, entry, figures=len(entry.queue.pending) <= DEEP)
        reason = kind(wait_reason)
        if eq_class.reason != reason:
            if eq_class.reason is not None:
                for other in eq_class.entries:
                    self._entries.setdefault(other, False)
            eq_class.reason = reason
        return wait_reason

    def _shared_reason(self, eq_class: EquivalenceClass, entry: PendingWorkload, figures: bool) -> WaitReason:
        wait_reason = self._reasons.get((eq_class, figures))
        if wait_reason is None:
            try:
                wait_reason = self._reasons[eq_class, figures] = explain(
                    self._cache, self._assumed_pods, entry, figures
                )
            except Exception as error:
                assert entry.queue.root is not None
                raise CohortError(entry.queue.root) from error
        return wait_reason
