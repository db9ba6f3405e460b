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
        return workload.key in self._admissions and self._cache.admitted[workload.key].workload == workload

    def forget(self, key: Key) -> None:
        self._admissions.pop(key, None)

    def filter(self, decisions: list[Decision], now: float) -> list[Decision]:
        """From the decisions of one call, those to carry out now, after the admissions that are now safe."""
        others: list[Decision] = []
        relieved: set[Key] = set()  # preemptors that need not wait for a victim after all
        for decision in decisions:
            if isinstance(decision, Admit):
                self._admissions[decision.key] = decision, self._cache.admitted[decision.key], now
            elif isinstance(decision, Preempt) and decision.key in self._admissions:
                del self._admissions[decision.key]
                self._workload_events.submit(self._cache.admitted[decision.key].workload)
                relieved.add(decision.preemptor)
            elif not (relieved and isinstance(decision, Wait) and decision.key in relieved):
                others.append(decision)
        return [*self._release(now), *others] if self._admissions else others

    def _release(self, now: float) -> list[Admit]:
        released = []
        reclaims: dict[RootCohort, bool] = {}
        for key, (admit, admitted, made_at) in list(self._admissions.items()):
            recent = 0 <= now - made_at < LONGEST_DELAY_SECONDS
            if recent and (self._queues_may_preempt(admitted, reclaims) or self._gangs_may_preempt(admitted)):
                continue
            del self._admissions[key]
            released.append(admit)
        return released

    def _queues_may_preempt(self, admitted: AdmittedWorkload, reclaims: dict[RootCohort, bool]) -> bool:
        """`reclaims` remembers, by tree, whether any waiting work may preempt in other queues."""
        root = admitted.queue.root
        if root is None or not self._loop.is_unfinished(root):
            return False
        if root not in reclaims:
            reclaims[root] = any(q.pending and q.spec.preemption.reclaim != "Never" for q in root.queues)
        contested = _is_outranked(admitted) or (reclaims[root] and _may_borrow(admitted))
        if contested:
            self._loop.hurry(root)
        return contested

    def _gangs_may_preempt(self, admitted: AdmittedWorkload) -> bool:
        """Those with no queue take the nodes of pods of lower priority, whichever tree those are in."""
        gangs = self._hierarchy.queues.get(UNQUEUED)
        if not (admitted.reservation.slots and gangs and gangs.root and gangs.order.classes):
            return False
        outranked = gangs.order.top_priority() > admitted.workload.priority_of_pods
        return outranked and self._loop.is_unfinished(gangs.root)


def _is_outranked(admitted: AdmittedWorkload) -> bool:
    """Whether some that wait in its own queue may have the priority to preempt it."""
    policy, order = admitted.queue.spec.preemption.within_queue, admitted.queue.order
    if policy == "Never" or not order.classes:
        return False
    return order.top_priority() - (policy == "LowerPriority") >= admitted.workload.priority


def _may_borrow(admitted: AdmittedWorkload) -> bool:
    """Whether its queue borrows, or might once more of its work is admitted."""
    queue = admitted.queue
    return queue.parent is not None and (bool(queue.pending) or queue.borrows())
