"""Takes the scheduler's decisions, and takes back those that cannot be carried out.

As in kube-scheduler, a decision is assumed: it counts at once, until the store confirms it or it is forgotten.
"""

import asyncio

from sluice.jobs.interface import Cause
from sluice.scheduler.decisions import Admit, Decision, Failure, Move, Preempt, PreemptPods, Wait
from sluice.scheduler.types import Key
from sluice.state.dirty_set import Dirty
from sluice.state.lifecycle import WorkloadState
from sluice.state.listers import Listers
from sluice.state.tracked_workload import AssumedPreemption
from sluice.state.workload_info import pending_info
from sluice.state.workload_sync import WorkloadSync
from sluice.state.workload_view import WorkloadView

# Seconds for which others get the quota of a Workload whose admission or start was refused. It doubles each time.
_FIRST_BACKOFF, _MAX_BACKOFF = 10.0, 300.0
_START_TIMEOUT = 3.0  # seconds of refusals until a Workload that cannot start gives its quota back
_CREATION_TIMEOUT = 3.0  # seconds of failures until a draft gives up its place and its quota


class Assumer:
    def __init__(self, listers: Listers, sync: WorkloadSync) -> None:
        self._listers, self._scheduler, self._sync = listers, listers.scheduler, sync
        # By preemptor. Nobody is stopped for a draft, since the API server may yet refuse to create it.
        self._for_drafts: dict[Key, list[Preempt | PreemptPods]] = {}

    def schedule(self) -> list[Decision]:
        """Calls `Scheduler.schedule` once, and returns the decisions to assume.

        Pending Workloads may be stale in the scheduler. That starts nothing, since an admission is checked against
        a current view before it is written. It stops nothing either, since each preemptor is checked here.
        """
        for key in [key for key in self._for_drafts if not self._waits_as_draft(key)]:
            for earlier in self._for_drafts.pop(key):  # The scheduler decides on them again.
                self._call_off(earlier)
        decisions = self._scheduler.schedule(self._listers.clock.now())
        preemptors = {d.preemptor for d in decisions if isinstance(d, Preempt | PreemptPods)}
        outdated = {key for key in preemptors if key in self._sync.dirty and not self._still_asks(key)}
        if failed := {queue for d in decisions if isinstance(d, Failure) for queue in d.queues}:
            for key in [key for key in self._sync.tracked if self._queue_of(key) in failed]:
                self._sync.mark_stale(key)
            outdated |= {key for key in preemptors if self._queue_of(key) in failed}
        for key in {d.preemptor for d in decisions if isinstance(d, Move)}:
            if key in self._sync.dirty:
                # It is synced, and a needless move called off, before anything stops.
                self._sync.mark(key, Dirty.STALE)
        valid: list[Decision] = []
        for decision in decisions:
            if not isinstance(decision, Preempt | PreemptPods):
                valid.append(decision)
            elif decision.preemptor in outdated:
                self._sync.mark(decision.preemptor, Dirty.STALE)
                self._call_off(decision)
            elif self._waits_as_draft(decision.preemptor):
                self._for_drafts.setdefault(decision.preemptor, []).append(decision)
            else:
                valid.append(decision)
        return valid

    def _waits_as_draft(self, key: Key) -> bool:
        return (tracked := self._sync.get(key)).is_draft and tracked.state is WorkloadState.PENDING

    def _call_off(self, decision: Preempt | PreemptPods) -> None:
        if isinstance(decision, Preempt):
            self._sync.mark(decision.key, Dirty.STALE)  # Syncing it tells the scheduler that it stays.
        else:
            self._scheduler.cancel_pod_preemption(decision.uids)

    def _queue_of(self, key: Key) -> str | None:
        if reservation := self._scheduler.reservation(key):
            return reservation.admission.queue
        info = self._sync.get(key).info
        return info.queue if info else None

    def _still_asks(self, key: Key) -> bool:
        """Whether a pending Workload still asks for what the scheduler was given. This changes nothing."""
        try:
            view = WorkloadView(self._listers, key)
            return view.workload is not None and self._sync.is_current(key, pending_info(view, view.workload))
        except Exception:
            return False  # It is synced next, which logs the cause.

    def assume(self, decision: Admit | Preempt | Wait) -> None:
        tracked = self._sync.tracked[decision.key]
        match decision:
            case Admit():
                tracked.assume(decision.admission)
                tracked.moved = decision.moved
            case Preempt():
                counted = self._sync.get(decision.preemptor).counted
                queue = counted.cluster_queue if counted else ""
                preemption = AssumedPreemption(decision.preemptor, queue, decision.reason)
                if decision.shrinks:
                    tracked.shrink = preemption
                else:
                    tracked.preemption = preemption
            case Wait():
                tracked.wait = decision
                if tracked.counted:
                    self._sync.count(tracked, tracked.counted._replace(reason=decision.reason))

    def forget(self, key: Key, message: str) -> None:
        """Takes back an admission or a draft that the API server refuses, and keeps it out of its queue for a while."""
        tracked = self._sync.get(key)
        tracked.forget()
        tracked.refusal = message

        def retry() -> None:
            tracked.refusal = ""
            self._sync.mark_stale(key)

        asyncio.get_running_loop().call_later(min(_FIRST_BACKOFF * 2**tracked.refusals, _MAX_BACKOFF), retry)
        tracked.refusals = min(tracked.refusals + 1, 10)
        self._sync.mark_stale(key)

    def refused_again(self, key: Key) -> bool:
        """Notes a refusal, and returns whether it is not the first.

        One alone must not cost a Workload its turn, since an API server may refuse until its cache of roles is current.
        """
        tracked = self._sync.get(key)
        before, tracked.was_refused = tracked.was_refused, True
        return before

    def creation_failed(self, key: Key) -> bool:
        """Notes a failure that may pass. Returns whether the draft has held up the work behind it for too long."""
        tracked, now = self._sync.get(key), self._listers.clock.monotonic()
        if tracked.creation_failed_at is None:
            tracked.creation_failed_at = now
        return now - tracked.creation_failed_at > _CREATION_TIMEOUT

    def start_refused(self, key: Key, message: str) -> None:
        """Another webhook or a policy may refuse for good, and the quota must not lie idle for good."""
        tracked, now = self._sync.get(key), self._listers.clock.monotonic()
        if tracked.start_refused_at is None:
            tracked.start_refused_at = now
        if not tracked.refusal and now - tracked.start_refused_at > _START_TIMEOUT:
            tracked.revoked = Cause("Misconfigured", message)
            self.forget(key, message)
