"""Writes the status and the finalizers of queues, cohorts and what they refer to."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.queues import LocalQueue
from sluice.api.resources import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    COHORTS,
    FLAVORS,
    LOCAL_QUEUES,
    TOPOLOGIES,
    Resource,
)
from sluice.api.writes import Event, Update, Write, merge_patch, with_finalizer
from sluice.controllers.core.status import QueueStatuses, stored_consumption
from sluice.kube.cached_client import CachedClient
from sluice.kube.rate import TokenBucket
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Inactive, Key
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_sync import ObjectRef
from sluice.translate.records import Record

# Seconds. A quiet queue's counters follow at once, and a busy one's ever less often.
_FIRST_PAUSE, _PAUSE_FACTOR, _LONGEST_PAUSE = 0.1, 5, 4.0
_PER_SECOND, _BURST = 2.0, 40  # prompt writes of counters, for all queues together
_LONGEST_DELAY = 20.0  # seconds that counters give way to admissions under load
_REFERRED = (FLAVORS, ADMISSION_CHECKS, TOPOLOGIES)
_KINDS = (*_REFERRED, CLUSTER_QUEUES, LOCAL_QUEUES, COHORTS)


class QueueReconciler:
    def __init__(
        self, state: ClusterState, cluster: CachedClient, defaults_to: Callable[[str], bool]
    ) -> None:
        """`defaults_to` tells whether the webhooks already cover a namespace that has a default LocalQueue."""
        store, queue_sync, scheduler = state.store, state.queue_sync, state.scheduler
        settings, pending_counts = scheduler.settings, state.pending_counts
        state.after_schedule.append(self.collect)
        self._settings, self._store, self._queue_sync, self._scheduler = (
            settings,
            store,
            queue_sync,
            scheduler,
        )
        self._pending_counts, self._client, self._defaults_to = pending_counts, cluster, defaults_to
        self.statuses = QueueStatuses(scheduler, settings, queue_sync, pending_counts)
        self._queue: WorkQueue[ObjectRef] = WorkQueue(
            self._reconcile, workers=4, reporters=4, loaded=cluster.loaded, patience=_LONGEST_DELAY
        )
        self._pauses: dict[ObjectRef, float] = {}
        self._budget = TokenBucket(_PER_SECOND, _BURST)
        self._inactive: dict[str, Inactive | None] = {}
        self._local_queues_of: dict[str, list[Key]] | None = None  # LocalQueues by ClusterQueue
        self._reconfigured = False
        self._running = False
        queue_sync.subscribe(self._on_config)
        for resource in _KINDS:
            store.listen(resource, partial(self._on_object, resource))
        if settings.usage_decay:
            store.listen(LOCAL_QUEUES, self._restore_history)

    def _on_object(self, resource: Resource, key: Key, *_: object) -> None:
        self._add_debounced((resource, key))

    def _add_debounced(self, ref: ObjectRef) -> None:
        prompt = self._budget.spare(time.monotonic())
        pause = self._pauses.get(ref, _FIRST_PAUSE) if prompt else _LONGEST_PAUSE
        self._queue.add_after(ref, pause, Priority.REPORTS)

    def _on_config(self, ref: ObjectRef) -> None:
        resource, key = ref
        if resource not in _KINDS:
            return
        self._queue.add(ref)
        self._reconfigured = True
        if resource is LOCAL_QUEUES:
            self._local_queues_of = None
            self._begin_history(key)
        if resource is CLUSTER_QUEUES:
            self._inactive.pop(key.name, None)
        if resource in (CLUSTER_QUEUES, FLAVORS):
            for kind in _REFERRED:
                for record in self._store.all(kind):
                    if record.deleting:
                        self._queue.add((kind, record.key))

    def _restore_history(self, key: Key, _: Record | None, __: Record | None, obj: Obj | None) -> None:
        """A standby follows what the leader stores. Once it runs, its own scheduler knows better."""
        if obj and not self._running and (history := stored_consumption(LocalQueue.model_validate(obj))):
            self._scheduler.restore_consumed(key, *history)

    def _begin_history(self, key: Key) -> None:
        """A new LocalQueue shows that it has consumed nothing, without waiting minutes for the next sample."""
        new = key in self._queue_sync.local_queues and self._scheduler.consumed(key) is None
        if new and self._running and self._settings.usage_decay:
            self._scheduler.restore_consumed(key, {}, time.time())

    def collect(self) -> None:
        """Called after each pass of the scheduler."""
        changes, counted = self._scheduler.take_changes(), self._pending_counts.changed
        refs = [
            *((CLUSTER_QUEUES, Key("", name)) for name in changes.queues),
            *((COHORTS, Key("", name)) for name in changes.cohorts if self._settings.fair_strategies),
            *((LOCAL_QUEUES, key) for key in changes.local_queues),
            *((LOCAL_QUEUES, q) if isinstance(q, Key) else (CLUSTER_QUEUES, Key("", q)) for q in counted),
        ]
        counted.clear()
        for ref in refs:
            if self._reconfigured:
                self._queue.add(ref)
            else:
                self._add_debounced(ref)
        self._reconfigured = False

    def refresh(self, key: Key) -> None:
        self._queue.add((LOCAL_QUEUES, key))

    async def run(self) -> None:
        self._running = True
        await self._queue.run()

    async def _reconcile(self, ref: ObjectRef, priority: Priority) -> None:
        resource, key = ref
        if resource is CLUSTER_QUEUES:
            self._queue_local_queues(key.name)
        self._queue.cancel_timer(ref)
        pause = self._pauses.pop(ref, _FIRST_PAUSE)
        while record := self._store.get(resource, key):
            obj = record.load()
            if writes := self._finalizer(resource, obj):
                await self._client.write(writes)
                continue
            if (status := self._status(resource, key, obj)) is None:
                return
            if patch := merge_patch(obj.get("status", {}), status):
                self._pauses[ref] = min(pause * _PAUSE_FACTOR, _LONGEST_PAUSE)
                if priority is Priority.REPORTS:
                    self._budget.take(time.monotonic())
                update = Update(resource, obj, {"status": patch}, "status")
                await self._client.write([update], _warnings(obj, patch), report=True)
            return

    def _queue_local_queues(self, name: str) -> None:
        """A LocalQueue shows its ClusterQueue's flavors, and whether that is active."""
        inactive = (
            self._scheduler.queue_report(name).inactive if name in self._queue_sync.cluster_queues else None
        )
        if name in self._inactive and self._inactive[name] == inactive:
            return
        if name in self._queue_sync.cluster_queues:
            self._inactive[name] = inactive
        if self._local_queues_of is None:
            self._local_queues_of = {}
            for key, entry in self._queue_sync.local_queues.items():
                self._local_queues_of.setdefault(entry.wire.spec.cluster_queue, []).append(key)
        for key in self._local_queues_of.get(name, ()):
            self.refresh(key)

    def _finalizer(self, resource: Resource, obj: Obj) -> list[Write]:
        if resource not in (CLUSTER_QUEUES, *_REFERRED):
            return []
        name = obj["metadata"]["name"]
        if "deletionTimestamp" not in obj["metadata"]:
            return with_finalizer(resource, obj, keys.IN_USE, True)
        if resource is CLUSTER_QUEUES:
            in_use = bool(self._scheduler.queue_report(name).usage.reserving)
        elif resource is TOPOLOGIES:
            in_use = bool(self._queue_sync.flavors_using(name))
        else:
            in_use = bool(self._queue_sync.queues_using(resource, name))
        return [] if in_use else with_finalizer(resource, obj, keys.IN_USE, False)

    def _status(self, resource: Resource, key: Key, obj: Obj) -> Obj | None:
        if resource is CLUSTER_QUEUES:
            return self.statuses.cluster_queue(obj, time.time())
        if resource is COHORTS:
            return self.statuses.cohort(key.name)
        # Active tells that unlabelled work now goes to a default queue, so that must be true first.
        if resource is LOCAL_QUEUES and (key.name != keys.DEFAULT or self._defaults_to(key.namespace)):
            return self.statuses.local_queue(obj, key, time.time())
        return None


def _warnings(obj: Obj, patch: Obj) -> list[Event]:
    inactive = [c for c in patch.get("conditions") or () if c["type"] == "Active" and c["status"] == "False"]
    return [Event(obj, c["reason"], c["message"], warning=True) for c in inactive if c["reason"] != "Stopped"]


async def sample_usage(scheduler: Scheduler, interval: float, wake: Callable[[], None]) -> None:
    """Feeds admission fair sharing."""
    while True:
        scheduler.sample_usage(time.time())
        wake()
        await asyncio.sleep(interval)
