"""Decides when a workload gets a `Wait`: once, again when its reason changes, and regularly near the head.

Each `Wait` costs the operator a write. So in a long queue only the first few messages say how much is free. The
others do not depend on current usage, so a restarted operator need not write them again.
"""

from sluice.scheduler.allowance import StepAllowance
from sluice.scheduler.cache.records import ClusterQueueNode, CohortError, PendingClass, PendingWorkload
from sluice.scheduler.decisions import Decision, Wait, WaitReason
from sluice.scheduler.diagnosis.reasons import ReasonFinder
from sluice.scheduler.heap import Timers

FRONT = 3  # how many workloads at the head of a queue have their figures kept up to date
DEEP = 10  # a queue is deep if more than this many are pending
_REFRESH_SECONDS = 1.0  # between two refreshes of one queue


class WaitReporter:
    def __init__(self, reasons: ReasonFinder) -> None:
        self.reasons = reasons
        self._entries: dict[PendingWorkload, bool] = {}  # True if a new message alone is worth a `Wait`
        self._classes: dict[PendingClass, None] = {}
        self._queues: dict[ClusterQueueNode, bool] = {}  # True if its refresh had been put off
        self._put_off: Timers[ClusterQueueNode] = Timers()
        self._shared: dict[tuple[PendingClass, bool], WaitReason] = {}  # valid within one `report`

    @property
    def busy(self) -> bool:
        return bool(self._entries or self._classes or self._queues)

    @property
    def wake_at(self) -> float | None:
        return self._put_off.earliest

    def mark(self, entry: PendingWorkload, refresh: bool = False) -> None:
        """Has the workload's reason reported if its kind is new or, with `refresh`, if its message is."""
        self._entries[entry] = refresh or self._entries.get(entry, False)

    def forget(self, entry: PendingWorkload) -> None:
        self._entries.pop(entry, None)

    def refresh(self, queue: ClusterQueueNode) -> None:
        """Call this when the queue's usage, or the workloads at its front, may have changed."""
        if queue not in self._queues and queue not in self._put_off:
            self._queues[queue] = False

    def recheck(self, eq_class: PendingClass) -> None:
        """Call this when the kind of the class's reason may have changed."""
        self._classes[eq_class] = None

    def recheck_all(self, queue: ClusterQueueNode) -> None:
        self.refresh(queue)
        self._classes.update(dict.fromkeys(queue.order.classes.values()))

    def tick(self, now: float) -> None:
        while queue := self._put_off.take(now):
            self._queues[queue] = True

    def report(self, decisions: list[Decision], now: float, allowance: StepAllowance) -> None:
        self._shared.clear()
        while allowance.left > 0:
            if self._queues:  # first, or the workloads at the front would be reported twice
                self._refresh_front(now, *self._queues.popitem())
            elif self._entries:
                self._report_entry(decisions, *self._entries.popitem())
            elif self._classes:
                eq_class, _ = self._classes.popitem()
                if eq_class.entries:
                    self._check(eq_class, eq_class.entries.first())
            else:
                break
            allowance.spend_step()

    def _refresh_front(self, now: float, queue: ClusterQueueNode, changes_often: bool) -> None:
        if not queue.pending:
            return
        if queue.reported_at <= now < queue.reported_at + _REFRESH_SECONDS:
            self._put_off.set(queue, queue.reported_at + _REFRESH_SECONDS)
            return
        queue.reported_at, deep = now, len(queue.pending) > DEEP
        for entry in queue.order.front(FRONT):
            if entry.seen_at_front or not (deep and changes_often):
                self._entries[entry] = True
            else:  # it may well start before the figures could be written
                self._put_off.set(queue, now + _REFRESH_SECONDS)
            entry.seen_at_front = True
        # With blockAdmission, their reason depends on whether they fit.
        if self.reasons.cache.settings.block_until_ready and not deep:
            self._classes.update(dict.fromkeys(queue.order.classes.values()))

    def _report_entry(self, decisions: list[Decision], entry: PendingWorkload, refresh: bool) -> None:
        if entry.preemption is not None:
            found = self.reasons.explain(entry)
        elif entry.eq_class is not None:
            found = self._check(entry.eq_class, entry)
            if refresh:
                found = self._shared_reason(entry.eq_class, entry, figures=True)
        else:
            return
        is_news = refresh or entry.reported is None or entry.reported.kind != found.kind
        if is_news and entry.reported != found:
            entry.reported = found
            decisions.append(Wait(entry.workload.key, found.reason, found.message))

    def _check(self, eq_class: PendingClass, entry: PendingWorkload) -> WaitReason:
        """Returns the reason for those of the class that are not at the front. A new kind is reported to all."""
        found = self._shared_reason(eq_class, entry, figures=len(entry.queue.pending) <= DEEP)
        if eq_class.reason_kind not in (None, found.kind):
            for other in eq_class.entries:
                self._entries.setdefault(other, False)
        eq_class.reason_kind = found.kind
        return found

    def _shared_reason(self, eq_class: PendingClass, entry: PendingWorkload, figures: bool) -> WaitReason:
        if (eq_class, figures) not in self._shared:
            try:
                self._shared[eq_class, figures] = self.reasons.class_reason(entry, figures)
            except Exception as error:
                assert entry.queue.root is not None
                raise CohortError(entry.queue.root) from error
        return self._shared[eq_class, figures]
