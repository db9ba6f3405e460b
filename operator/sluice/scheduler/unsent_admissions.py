"""Keeps an admission from the caller while the pass that made it may still preempt it.

As in Kueue, a workload may be admitted in one round and preempted in a later one, by work that was waiting all
along. Since nobody has heard of that admission, the workload simply goes back in line. The outcome is Kueue's,
but no pod is started only to be killed.
"""

from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.hierarchy import Hierarchy
from sluice.scheduler.cache.records import AdmittedWorkload, RootCohort
from sluice.scheduler.decisions import Admit, Decision, Preempt, Wait
from sluice.scheduler.loop import SchedulingLoop
from sluice.scheduler.types import UNQUEUED, Key, WorkloadInfo
from sluice.scheduler.workload_events import WorkloadEvents

LONGEST_DELAY_SECONDS = 1.0  # for a pass that does not come to an end


class UnsentAdmissions:
    def __init__(
        self, cache: Cache, loop: SchedulingLoop, hierarchy: Hierarchy, workload_events: WorkloadEvents
    ) -> None:
        self._cache = cache
        self._loop, self._hierarchy, self._workload_events = loop, hierarchy, workload_events
        self._admissions: dict[Key, tuple[Admit, AdmittedWorkload, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._admissions)

    def has(self, workload: WorkloadInfo) -> bool:
        return workload.key in self._admissions and self._cache.holders[workload.key].workload == workload

    def forget(self, key: Key) -> None:
        self._admissions.pop(key, None)

    def sift(self, decisions: list[Decision], now: float) -> list[Decision]:
        """From the decisions of one call, those to carry out now, after the admissions that are now safe."""
        others: list[Decision] = []
        relieved: set[Key] = set()  # preemptors that need not wait for a victim after all
        for decision in decisions:
            if isinstance(decision, Admit):
                self._admissions[decision.key] = decision, self._cache.holders[decision.key], now
            elif isinstance(decision, Preempt) and decision.key in self._admissions:
                del self._admissions[decision.key]
                self._workload_events.submit(self._cache.holders[decision.key].workload)
                relieved.add(decision.preemptor)
            elif not (relieved and isinstance(decision, Wait) and decision.key in relieved):
                others.append(decision)
        return [*self._release(now), *others] if self._admissions else others

    def _release(self, now: float) -> list[Admit]:
        released = []
        reclaims: dict[RootCohort, bool] = {}
        for key, (admit, holder, made_at) in list(self._admissions.items()):
            recent = 0 <= now - made_at < LONGEST_DELAY_SECONDS
            if recent and (self._queues_may_preempt(holder, reclaims) or self._gangs_may_preempt(holder)):
                continue
            del self._admissions[key]
            released.append(admit)
        return released

    def _queues_may_preempt(self, holder: AdmittedWorkload, reclaims: dict[RootCohort, bool]) -> bool:
        """`reclaims` remembers, by tree, whether any waiting work may preempt in other queues."""
        tree = holder.queue.tree
        if tree is None or not self._loop.is_unfinished(tree):
            return False
        if tree not in reclaims:
            reclaims[tree] = any(q.entries and q.spec.preemption.reclaim != "Never" for q in tree.queues)
        contested = _is_outranked(holder) or (reclaims[tree] and _may_borrow(holder))
        if contested:
            self._loop.hurry(tree)
        return contested

    def _gangs_may_preempt(self, holder: AdmittedWorkload) -> bool:
        """Those with no queue take the nodes of pods of lower priority, whichever tree those are in."""
        gangs = self._hierarchy.queues.get(UNQUEUED)
        if not (holder.reservation.slots and gangs and gangs.tree and gangs.line.batches):
            return False
        outranked = gangs.line.top_priority() > holder.workload.priority_of_pods
        return outranked and self._loop.is_unfinished(gangs.tree)


def _is_outranked(holder: AdmittedWorkload) -> bool:
    """Whether some that wait in its own queue may have the priority to preempt it."""
    policy, line = holder.queue.spec.preemption.within_queue, holder.queue.line
    if policy == "Never" or not line.batches:
        return False
    return line.top_priority() - (policy == "LowerPriority") >= holder.workload.priority


def _may_borrow(holder: AdmittedWorkload) -> bool:
    """Whether its queue borrows, or might once more of its work is admitted."""
    queue = holder.queue
    return queue.parent is not None and (bool(queue.entries) or queue.borrows())
