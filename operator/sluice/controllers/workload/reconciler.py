"""Runs the scheduler over what has changed, and writes what it and the planner decide."""

import asyncio
import contextlib
import logging
import time

from sluice.api.base import Obj
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED
from sluice.api.resources import WORKLOADS
from sluice.api.writes import Create, Event
from sluice.controllers.pod_preemption import PodPreemptor
from sluice.controllers.workload.dry_runs import DryRuns
from sluice.controllers.workload.plan import WorkloadAction, WorkloadPlanner
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import ApiError
from sluice.kube.time_slices import time_sliced
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler import types
from sluice.scheduler.decisions import Admit, Failure, PreemptPods, Wait
from sluice.scheduler.types import Key
from sluice.state import unreadable
from sluice.state.cluster_state import ClusterState
from sluice.state.workload_sync import WorkloadRecord
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import Record

logger = logging.getLogger(__name__)

_REFRESH_DELAY = 1.0  # seconds over which new numbers for the same reason are gathered
_FOLLOW_PAUSE = 0.2  # seconds over which a standby gathers changes
# The API server has each write converted for its v1beta1 cache, one at a time. More would leave that far behind.
_REPORTERS = 2
_MOST_STEPS = 32


class WorkloadReconciler:
    def __init__(self, state: ClusterState, cluster: CachedClient, transitions: WorkloadMetrics) -> None:
        scheduler, queue_sync, nodes = state.scheduler, state.queue_sync, state.node_sync
        self._scheduler, self._cluster, self._events, self._transitions = (
            scheduler,
            cluster,
            cluster.events,
            transitions,
        )
        self._store, self._dry_runs, self._dirty_set = state.store, DryRuns(cluster.api), state.dirty_set
        self.claims, self.workload_sync = state.owner_index, state.workload_sync
        state.listeners.append(self.wake)
        state.store.on_unreadable.append(self._warn_of_unreadable)
        self._displacement = PodPreemptor(cluster, scheduler, self.wake)
        self._queue = WorkQueue(self._reconcile, workers=32, reporters=_REPORTERS, loaded=cluster.loaded)
        self._wake = asyncio.Event()
        self.after_pass = state.after_schedule
        queue_sync.subscribe(lambda _: self.wake())
        nodes.listeners.append(self.wake)

    def _warn_of_unreadable(self, _: Record | None, obj: Obj, problem: str) -> None:
        self._events.record(Event(obj, unreadable.UNREADABLE, problem, warning=True, routine=False))

    def wake(self) -> None:
        self._wake.set()

    async def follow(self) -> None:
        """Keeps a standby's accounts current, so that it has little to do when it takes over."""
        while True:
            self._wake.clear()
            await self._settle_all()
            await self._wake.wait()
            await asyncio.sleep(_FOLLOW_PAUSE)

    async def load(self) -> None:
        """Gives the scheduler all that the store holds. Nothing is decided or written before this returns."""
        await self._settle_all()
        for key in sorted(self.workload_sync.keys, key=self.claims.first_seen):
            self._queue.add(key, self._lane(key))
        self.workload_sync.deciding = True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run())
            tasks.create_task(self._displacement.run())
            while True:
                await self._settle_all()
                self._wake.clear()
                self._decide()
                for listener in self.after_pass:
                    listener()
                await self._rest()

    async def _rest(self) -> None:
        if self._scheduler.busy or self._dirty_set.behind:
            await asyncio.sleep(0)
            return
        due = self._scheduler.wake_at
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else due - time.time()):
                await self._wake.wait()

    async def _settle_all(self) -> None:
        """The scheduler decides before the queue's next turn, so one plan covers a change and its decision."""
        async for key, changed in time_sliced(self._dirty_set.catch_up()):
            if self.workload_sync.deciding and key not in self.workload_sync.arrivals:
                self._queue.add(key, Priority.CHANGES if changed else self._lane(key))

    def _lane(self, key: Key) -> Priority:
        """Of a key that has not changed. What waits in the scheduler needs only a report, or else a timer too."""
        asked = self.workload_sync.account(key).demand
        if not isinstance(asked, types.WorkloadInfo) or (asked.terms and not asked.terms.preempts):
            return Priority.CHANGES
        return Priority.REPORTS

    def _decide(self) -> None:
        started = time.monotonic()
        decisions = self._dirty_set.decide(time.time())
        for decision in decisions:
            if isinstance(decision, PreemptPods):
                self._displacement.take(decision)
                continue
            if isinstance(decision, Failure):
                self._report_failure(decision)
                continue
            before = self.workload_sync.account(decision.key).wait
            self.workload_sync.take(decision)
            if not isinstance(decision, Wait):
                self._queue.add(decision.key, Priority.DECISIONS)
            elif before and before.reason == decision.reason:
                self._queue.add_after(decision.key, _REFRESH_DELAY, Priority.REPORTS)
            else:
                self._queue.add(decision.key, Priority.REPORTS)
        if decisions:
            self._transitions.attempted(
                any(isinstance(d, Admit) for d in decisions), time.monotonic() - started
            )

    def _report_failure(self, failure: Failure) -> None:
        self._transitions.failures.inc()
        logger.error(
            "Scheduling failed in the cohort of ClusterQueue %s; trying again in %.0f s",
            failure.queues[0],
            failure.retry_in,
            exc_info=failure.error,
        )

    async def _reconcile(self, key: Key, lane: Priority) -> None:
        confirmed = None
        for _ in range(_MOST_STEPS):
            try:
                view, step = self._plan(key)
            except Exception as error:
                if record := self._store.get(WORKLOADS, key):
                    report = unreadable.report(record.load(), unreadable.described(error), time.time())
                    await self._cluster.write(report, report=True)
                raise
            if step is None:
                return
            if step.dry_runs:
                await asyncio.gather(*(self._dry_runs.create(pod, time.time()) for pod in step.dry_runs))
                continue
            if step.report and lane is not Priority.REPORTS:
                self._queue.add(key, Priority.REPORTS)
                return
            if step.confirm and confirmed != _grounds(step):
                for resource, other in step.confirm:
                    await self._cluster.refresh(resource, other)
                confirmed = _grounds(step)
            else:
                await self._perform(view, step)
                if isinstance(step.writes[0], Create):
                    return  # it is queued again when its turn comes
                confirmed = None
        raise ApiError(409, "Conflict", f"it has not settled after {_MOST_STEPS} writes")

    def _plan(self, key: Key) -> tuple[WorkloadView, WorkloadAction | None]:
        self._queue.caught_up(key)
        now = time.time()
        view = self._dirty_set.view(key, now)
        account = self.workload_sync.account(key)
        planner = WorkloadPlanner(view, account, self._preemptor(key, account), now, self._dry_runs)
        step = planner.next_step()
        self.workload_sync.follow(view)
        for problem in planner.problems:
            self._events.record(problem)
        if planner.wake_at is not None:
            self._queue.add_after(key, planner.wake_at - now)
        elif view.record is None:
            self._queue.cancel_timer(key)
        return view, step

    def _preemptor(self, key: Key, account: WorkloadRecord) -> tuple[str, str]:
        """In words for the victim, who may not learn names in other namespaces, and its ClusterQueue."""
        if account.preempt is None:
            return "", ""
        other = account.preempt.preemptor
        record, standing = self._store.get(WORKLOADS, other), self.workload_sync.pending_counts.get(other)
        queue = standing.queue if standing else ""
        name = (
            f"Workload {other.name}"
            if other.namespace == key.namespace
            else "a Workload of another namespace"
        )
        details = [f"ClusterQueue {queue}"] * bool(queue) + ([f"UID {record.uid}"] if record else [])
        return f"{name} ({', '.join(details)})" if details else name, queue

    async def _perform(self, view: WorkloadView, step: WorkloadAction) -> None:
        key, account = view.key, self.workload_sync.account(view.key)
        creating = isinstance(step.writes[0], Create)
        admitting = bool(account.admit and step.status and QUOTA_RESERVED in step.status.reached)
        resent = account.sent_at_version is not None
        if creating:
            self.workload_sync.arrivals.creating(key)
        if admitting and view.record:
            account.sent_at_version = view.record.version
        try:
            done = await self._cluster.write(step.writes, step.events, report=step.report)
        except ApiError as error:
            if step.starts and error.refused:
                self.workload_sync.cannot_start(key, f"The API server refuses to let it start: {error}")
            if error.refused:
                self._complain(view, step, error)
                if admitting and (not (resent or error.transient) or await self._unchanged(view)):
                    self.workload_sync.refuse(key, f"The API server refused its admission: {error}")
            raise
        finally:
            if creating:
                self.workload_sync.arrivals.created(key)
        if done and step.status:
            self._transitions.record(step.status)
            for kind in (ADMITTED, EVICTED, FINISHED):
                if kind in step.status.reached and (condition := step.status.find(kind)):
                    logger.info("%s: %s: %s", key, kind, condition.message)
        if done and not step.status:
            self._transitions.performed(view, step.writes)

    async def _unchanged(self, view: WorkloadView) -> bool:
        """After a write that got no answer, only a live read tells whether it landed."""
        await self._cluster.refresh(WORKLOADS, view.key)
        return self._store.get(WORKLOADS, view.key) is view.record

    def _complain(self, view: WorkloadView, step: WorkloadAction, error: ApiError) -> None:
        if about := view.job.obj if view.job else view.obj:
            verb, kind = type(step.writes[0]).__name__, step.writes[0].resource.kind
            message = f"Cannot {verb.lower()} its {kind}: {error}"
            self._events.record(Event(about, f"Failed{verb}", message, warning=True, routine=False))


def _grounds(step: WorkloadAction) -> object:
    """A live read confirms only the step that asked for it. Another may rest on what was seen after the read."""
    return list(step.confirm), [(type(write), write.resource, write.obj["metadata"]) for write in step.writes]
