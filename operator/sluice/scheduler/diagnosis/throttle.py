"""When workloads are told why they wait: once each, again when the reason changes, and afresh near the head.

Each `Wait` costs the operator a write. So in a deep queue only those at the front are given figures. The
others' words depend on nothing that runs, and a restart finds them as it would write them.
"""

from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.records import ClusterQueueNode, CohortError, PendingWorkload
from sluice.scheduler.decisions import Decision, Wait
from sluice.scheduler.diagnosis.reasons import Verdict, awaited, explain, kind
from sluice.scheduler.nodes.assumed_pods import AssumedPods
from sluice.scheduler.queue.cluster_queue import EquivalenceClass
from sluice.scheduler.queue.heap import Timers

FRONT = 3  # how many at the head of a queue have their numbers kept fresh
DEEP = 10  # a queue with more than this many waiting
REFRESH_SECONDS = 1.0  # between two refreshes of one queue


class WaitReporter:
    def __init__(self, cache: Cache, assumed_pods: AssumedPods) -> None:
        self._cache = cache
        self._assumed_pods = assumed_pods
        self._entries: dict[PendingWorkload, bool] = {}  # whether a new message alone is worth telling
        self._batches: dict[EquivalenceClass, None] = {}
        self._queues: dict[
            ClusterQueueNode, bool
        ] = {}  # whether it has changed more than once in `REFRESH_SECONDS`
        self._put_off: Timers[ClusterQueueNode] = Timers()
        self._verdicts: dict[tuple[EquivalenceClass, bool], Verdict] = {}

    @property
    def busy(self) -> bool:
        return bool(self._entries or self._batches or self._queues)

    @property
    def wake_at(self) -> float | None:
        return self._put_off.earliest

    def tell(self, entry: PendingWorkload, refresh: bool = False) -> None:
        self._entries[entry] = refresh or self._entries.get(entry, False)

    def forget(self, entry: PendingWorkload) -> None:
        self._entries.pop(entry, None)

    def refresh(self, queue: ClusterQueueNode) -> None:
        """Its numbers, or those at its front, may have changed."""
        if queue not in self._queues and queue not in self._put_off:
            self._queues[queue] = False

    def recheck(self, batch: EquivalenceClass) -> None:
        """Its reason code may have changed."""
        self._batches[batch] = None

    def reconsider(self, queue: ClusterQueueNode) -> None:
        """Its reason codes may have changed too."""
        self.refresh(queue)
        self._batches.update(dict.fromkeys(queue.line.batches.values()))

    def note_time(self, now: float) -> None:
        while queue := self._put_off.take(now):
            self._queues[queue] = True

    def report(self, decisions: list[Decision], now: float, budget: int) -> None:
        if self._cache.settings.virtual:
            self._entries, self._batches, self._queues = {}, {}, {}
            return
        self._verdicts.clear()
        while budget > 0:
            if self._queues:  # first, or those at the front would be told twice
                self._refresh_front(now, *self._queues.popitem())
            elif self._entries:
                self._report_entry(decisions, *self._entries.popitem())
            elif self._batches:
                batch, _ = self._batches.popitem()
                if batch.entries:
                    self._check(batch, batch.entries.first())
            else:
                break
            budget -= 1 + self._assumed_pods.take_effort() if self._assumed_pods.effort else 1

    def verdict(self, entry: PendingWorkload) -> Verdict:
        if entry.claim is not None:
            return "WaitingForPreemptedWorkloads", awaited(entry.claim)
        return explain(self._cache, self._assumed_pods, entry)

    def _refresh_front(self, now: float, queue: ClusterQueueNode, lively: bool) -> None:
        if not queue.entries:
            return
        if queue.refreshed_at <= now < queue.refreshed_at + REFRESH_SECONDS:
            self._put_off.set(queue, queue.refreshed_at + REFRESH_SECONDS)
            return
        queue.refreshed_at, deep = now, len(queue.entries) > DEEP
        for entry in queue.line.front(FRONT):
            if entry.leads or not (deep and lively):
                self._entries[entry] = True
            else:  # it may well start before the figures could be written
                self._put_off.set(queue, now + REFRESH_SECONDS)
            entry.leads = True
        if self._cache.settings.block_until_ready and not deep:  # whether they fit decides the reason
            self._batches.update(dict.fromkeys(queue.line.batches.values()))

    def _report_entry(self, decisions: list[Decision], entry: PendingWorkload, refresh: bool) -> None:
        if entry.claim is not None:
            verdict = self.verdict(entry)
        elif entry.batch is not None:
            verdict = self._check(entry.batch, entry)
            if refresh:
                verdict = self._shared_verdict(entry.batch, entry, figures=True)
        else:
            return
        told = entry.told
        if told != verdict and (refresh or told is None or kind(told) != kind(verdict)):
            entry.told = verdict
            decisions.append(Wait(entry.workload.key, *verdict))

    def _check(self, batch: EquivalenceClass, entry: PendingWorkload) -> Verdict:
        """The verdict on those of the batch who are not at the front. If its kind is new, all are told."""
        verdict = self._shared_verdict(batch, entry, figures=len(entry.queue.entries) <= DEEP)
        reason = kind(verdict)
        if batch.reason != reason:
            if batch.reason is not None:
                for other in batch.entries:
                    self._entries.setdefault(other, False)
            batch.reason = reason
        return verdict

    def _shared_verdict(self, batch: EquivalenceClass, entry: PendingWorkload, figures: bool) -> Verdict:
        verdict = self._verdicts.get((batch, figures))
        if verdict is None:
            try:
                verdict = self._verdicts[batch, figures] = explain(
                    self._cache, self._assumed_pods, entry, figures
                )
            except Exception as error:
                assert entry.queue.tree is not None
                raise CohortError(entry.queue.tree) from error
        return verdict
