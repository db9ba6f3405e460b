"""Performs the writes that plan.py chooses, and forgets an assumed admission that the API server refuses."""

import logging
from dataclasses import replace

from sluice.api.base import Obj
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED
from sluice.api.resources import WORKLOADS
from sluice.api.writes import Event, Update, Write
from sluice.controllers.driver import Reconciler
from sluice.controllers.workload.dry_runs import DryRuns
from sluice.controllers.workload.plan import WorkloadAction, WorkloadPlanner
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import ApiError
from sluice.kube.workqueue import Priority
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.types import Key
from sluice.state import unreadable
from sluice.state.cluster_state import ClusterState
from sluice.state.owner_index import WorkloadRecord
from sluice.state.status_builder import StatusBuilder
from sluice.state.tracked_workload import NOT_CREATED
from sluice.translate.records import ObjectRecord, shared_object

logger = logging.getLogger(__name__)

# The API server converts each write for its v1beta1 cache, one at a time. More writers would leave that far behind.
_LOW_PRIORITY_WORKERS = 2


class WorkloadReconciler(Reconciler[Key, WorkloadAction]):
    def __init__(self, state: ClusterState, client: CachedClient, metrics: WorkloadMetrics) -> None:
        super().__init__(
            client, state.clock, workers=32, report_workers=_LOW_PRIORITY_WORKERS, loaded=client.loaded
        )
        self._store, self._sync, self._metrics = state.store, state.workload_sync, metrics
        self._assumer, self._dry_runs = state.assumer, DryRuns(client.api)
        state.store.on_unreadable.append(self._warn_of_unreadable)

    def _warn_of_unreadable(self, _: ObjectRecord | None, obj: Obj, problem: str) -> None:
        self.client.events.record(Event(obj, unreadable.UNREADABLE, problem, warning=True, routine=False))

    async def reconcile(self, key: Key, priority: Priority) -> None:
        if priority is not Priority.DEFERRED:
            await super().reconcile(key, priority)
        elif isinstance(record := self._store.get(WORKLOADS, key), WorkloadRecord) and record.status_deferred:
            # This decides nothing, so it needs no plan. A change that makes it fail queues the key again.
            await self._write_deferred_status(record.load())

    async def _write_deferred_status(self, workload: Obj) -> None:
        write = Update(WORKLOADS, workload, {"status": workload["status"]}, "status")
        try:
            await self.client.write([write])
        except ApiError as error:
            if error.refused:  # The work runs on, but its Workload looks as if it had not been admitted.
                self._warn_of_refusal(workload, write, error)
            raise

    async def plan(self, key: Key) -> WorkloadAction:
        now = self.clock.now()  # It is read first, so that the view is at least as new.
        view = self._sync.view(key)
        planner = WorkloadPlanner(view, self._sync.get(key), now, self._dry_runs)
        action = planner.next_action()
        self._sync.add_dependencies(view)
        for warning in planner.warnings:
            self.client.events.record(warning)
        if view.status_deferred:
            self.queue.add(key, Priority.DEFERRED)
        if action.requeue_at is None and view.record is None:
            self.queue.cancel_timer(key)
        return action

    async def plan_failed(self, key: Key, error: Exception) -> None:
        if record := self._store.get(WORKLOADS, key):
            writes = unreadable.report(record.load(), unreadable.describe(error), self.clock.now())
            await self.client.write(writes, report=True)
        elif (tracked := self._sync.get(key)).is_draft and tracked.sent_at_version is None:
            # It may still be created without an admission.
            self._assumer.forget(key, unreadable.describe(error))

    async def write(self, key: Key, action: WorkloadAction, priority: Priority) -> bool:
        view, status, tracked = action.view, action.status, self._sync.get(key)
        admitting = bool(tracked.admission and status and QUOTA_RESERVED in status.reached)
        resent = tracked.sent_at_version is not None
        if admitting:
            tracked.sent_at_version = view.record.version if view.record else NOT_CREATED
        try:
            done = await super().write(key, action, priority)
        except ApiError as error:
            if error.refused:
                self._on_refusal(action, error)
            # A draft that cannot be created must not hold up others.
            creating = view.record is None and tracked.is_draft
            if error.refused:
                gives_up = (creating or admitting) and self._assumer.refused_again(key)
            else:
                gives_up = creating and self._assumer.creation_failed(key)
            # An earlier try, or one that timed out, may have landed. Only a live read can tell.
            if gives_up and (not (resent or error.transient) or await self._unchanged(key, view.record)):
                self._assumer.forget(key, f"The API server refused its admission: {error}")
            raise
        if done:
            self._metrics.written(view, action.writes)
        if done and status:
            self._status_written(key, status)
        return done

    def _status_written(self, key: Key, status: StatusBuilder) -> None:
        self._metrics.status_written(status)
        for kind in (ADMITTED, EVICTED, FINISHED):
            if kind in status.reached and (condition := status.find(kind)):
                logger.info("%s: %s: %s", key, kind, condition.message)
        # An Event names its object's UID, which a draft does not have.
        if status.view.is_draft and (record := self._store.get(WORKLOADS, key)):
            created = shared_object(record)
            for event in status.events:
                self.client.events.record(
                    replace(event, about=created) if event.about is status.view.obj else event
                )

    async def _unchanged(self, key: Key, record: ObjectRecord | None) -> bool:
        await self.client.refresh(WORKLOADS, key)
        return self._store.get(WORKLOADS, key) is record

    def _on_refusal(self, action: WorkloadAction, error: ApiError) -> None:
        view = action.view
        if action.starts:
            self._assumer.start_refused(view.key, f"The API server refuses to let it start: {error}")
        if about := view.job.obj if view.job else view.obj:
            self._warn_of_refusal(about, action.writes[0], error)

    def _warn_of_refusal(self, about: Obj, write: Write, error: ApiError) -> None:
        verb = type(write).__name__
        message = f"Cannot {verb.lower()} its {write.resource.kind}: {error}"
        self.client.events.record(Event(about, f"Failed{verb}", message, warning=True, routine=False))
