"""Runs the scheduler whenever something has changed, and queues its decisions to be written."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator

from sluice.clock import wait_until_set
from sluice.controllers.pod_preemption import PodPreemptor
from sluice.controllers.workload.moves import MoveLogWriter
from sluice.controllers.workload.reconciler import WorkloadReconciler
from sluice.kube.cached_client import CachedClient
from sluice.kube.time_slices import run_sliced, time_sliced
from sluice.kube.workqueue import Priority
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.decisions import Admit, Drain, Failure, Move, Preempt, PreemptPods, StoreMoves, Wait
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState

logger = logging.getLogger(__name__)

_REFRESH_DELAY = 1.0  # seconds over which new figures for the same waiting reason are gathered
_STANDBY_DELAY = 0.2  # seconds over which a standby gathers changes
_STANDBY_AGEING = 1.0  # seconds between two looks at whether time alone has changed the order


class SchedulerRunner:
    def __init__(self, state: ClusterState, client: CachedClient, metrics: WorkloadMetrics) -> None:
        self._state, self._sync, self._clock, self._metrics = state, state.workload_sync, state.clock, metrics
        self._assumer = state.assumer
        self._reconciler = WorkloadReconciler(state, client, metrics)
        self._pod_preemptor = PodPreemptor(state, client)
        self._queue, self._woken = self._reconciler.queue, asyncio.Event()
        self._move_logs = MoveLogWriter(state, client, lambda key: self._queue.add(key, Priority.DECISIONS))
        self._drafts: list[Key] = []  # These are created after the next pass, which may admit them.
        state.listeners.append(self.wake)

    def wake(self) -> None:
        self._woken.set()

    async def follow(self) -> AsyncIterator[None]:
        """Keeps a standby's scheduler current, so that it has little to do when it takes over. Yields each time."""
        await run_sliced(self._sync.enqueue_equals(), self._clock)
        while True:
            self._woken.clear()
            await self._sync_dirty()
            await self._sync_budgets()
            self._state.quota_shares.sync()
            async for _ in time_sliced(self._state.scheduler.catch_up(self._clock.now()), self._clock):
                pass
            yield
            if not self._sync.dirty:
                await wait_until_set(self._woken, _STANDBY_AGEING)
            await asyncio.sleep(_STANDBY_DELAY)

    async def load(self) -> None:
        """Gives the scheduler all that the store holds. Nothing is decided or written before this returns."""
        await run_sliced(self._sync.enqueue_equals(), self._clock)
        await self._sync_dirty()
        await self._sync_budgets(at_once=True)
        self._state.quota_shares.sync(at_once=True)
        # Work that was admitted earlier may start before the first pass, and must keep off reserved nodes.
        if self._state.node_reservations.specs:
            await run_sliced(self._state.scheduler.catch_up(self._clock.now()), self._clock)
        self._sync.lead()
        for key in sorted(self._sync.tracked, key=self._state.owner_index.first_seen):
            if key not in self._sync.dirty:
                self._queue.add(key, self._priority_if_unchanged(key))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reconciler.run())
            tasks.create_task(self._pod_preemptor.run())
            tasks.create_task(self._move_logs.run())
            while True:
                await self._sync_budgets()
                # Nothing is awaited between these two, so one reconcile covers both a change and its decision.
                await self._sync_dirty()
                self._woken.clear()
                self._state.quota_shares.sync()
                self._schedule()
                for listener in self._state.after_schedule:
                    listener()
                await self._wait()

    async def _wait(self) -> None:
        if self._state.scheduler.busy or self._sync.dirty:
            await asyncio.sleep(0)
            return
        due = self._state.scheduler.wake_at
        delay = math.inf if due is None else due - self._clock.now()
        delay = min(delay, self._state.quota_shares.due_in, self._state.budgets.due_in)
        await wait_until_set(self._woken, delay)

    async def _sync_dirty(self) -> None:
        async for key, changed in time_sliced(self._sync.sync_dirty(), self._clock):
            if self._sync.get(key).is_draft:
                self._drafts.append(key)
            elif self._sync.leading:
                self._queue.add(key, Priority.CHANGES if changed else self._priority_if_unchanged(key))

    async def _sync_budgets(self, *, at_once: bool = False) -> None:
        if self._state.budgets.due_in < math.inf:
            await run_sliced(self._state.budgets.sync(at_once=at_once), self._clock)

    def _priority_if_unchanged(self, key: Key) -> Priority:
        """A pending Workload needs only its waiting reason, unless a timer must end its preemption delay."""
        info = self._sync.get(key).info
        return (
            Priority.CHANGES
            if info is None or (info.application_policy and not info.application_policy.preempts)
            else Priority.REPORTS
        )

    def _schedule(self) -> None:
        started = self._clock.monotonic()
        decisions = self._assumer.schedule()
        for key in self._drafts:
            self._queue.add(key)
        self._drafts.clear()
        for decision in decisions:
            match decision:
                # Its creation is queued in its turn, or a flood of new work would hold up all other changes.
                case Admit() if self._sync.get(decision.key).is_draft:
                    self._assumer.assume(decision)
                    self._queue.add(decision.key)
                case Admit() | Preempt():
                    self._assumer.assume(decision)
                    self._queue.add(decision.key, Priority.DECISIONS)
                case Wait():
                    before = self._sync.get(decision.key).wait
                    self._assumer.assume(decision)
                    if before and before.reason == decision.reason:
                        self._queue.add_after(decision.key, _REFRESH_DELAY, Priority.REPORTS)
                    else:
                        self._queue.add(decision.key, Priority.REPORTS)
                case Drain():
                    self._queue.add(decision.key, Priority.DECISIONS)
                case StoreMoves():
                    self._move_logs.queue.add(decision.flavor)
                case Move():
                    self._move_logs.add(decision)
                case PreemptPods():
                    self._pod_preemptor.add(decision)
                case Failure():
                    self._metrics.failures.inc()
                    text = "Scheduling failed in the cohort of ClusterQueue %s; trying again in %.0f s"
                    logger.error(text, decision.queues[0], decision.retry_in, exc_info=decision.error)
        if decisions:
            self._metrics.attempted(
                any(isinstance(d, Admit) for d in decisions), self._clock.monotonic() - started
            )
