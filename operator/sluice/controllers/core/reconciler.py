"""Writes the status and the finalizers of queues, cohorts and what they refer to."""

import asyncio
from collections.abc import Callable

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, Resource
from sluice.api.writes import Event, Update, Write, merge_patch, with_finalizer
from sluice.controllers.core.status import QueueStatuses
from sluice.controllers.driver import Action, Reconciler, Then
from sluice.kube.cached_client import CachedClient
from sluice.kube.workqueue import Priority, TokenBucket
from sluice.scheduler.types import Inactive, Key
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_sync import ObjectRef

# Seconds for which changes to a queue's counters are gathered. Each write in a row lengthens the delay, so
# a quiet queue updates at once and a busy one less and less often.
_FIRST_DELAY, _DELAY_FACTOR, _MAX_DELAY = 0.1, 5, 4.0
# Once all queues together exceed this rate of writes, each waits the longest delay.
_PER_SECOND, _BURST = 2.0, 40
_MAX_DELAY_UNDER_LOAD = 20.0  # seconds for which counters give way to admissions on a busy API server
_REFERRED = (kinds.FLAVORS, kinds.ADMISSION_CHECKS, kinds.TOPOLOGIES)
_KINDS = (*_REFERRED, CLUSTER_QUEUES, LOCAL_QUEUES, COHORTS)


class QueueReconciler(Reconciler[ObjectRef, Action]):
    def __init__(self, state: ClusterState, client: CachedClient, defaults_to: Callable[[str], bool]) -> None:
        """`defaults_to` tells whether the webhooks already cover a namespace that has a default LocalQueue."""
        super().__init__(
            client,
            state.clock,
            workers=4,
            report_workers=4,
            loaded=client.loaded,
            max_report_delay=_MAX_DELAY_UNDER_LOAD,
        )
        self._store, self._queue_sync, self._scheduler = state.store, state.queue_sync, state.scheduler
        self._settings, self._pending_counts = state.scheduler.settings, state.pending_counts
        self._defaults_to = defaults_to
        self.statuses = QueueStatuses(state)
        self._delays: dict[ObjectRef, float] = {}
        self._tokens = TokenBucket(_PER_SECOND, _BURST)
        self._inactive: dict[str, Inactive | None] = {}  # by ClusterQueue, as its LocalQueues last showed it
        self._local_queues_of: dict[str, list[Key]] | None = None  # by ClusterQueue; None while it is stale
        self._reconfigured = False  # since the scheduler's last pass
        self._running = False
        state.after_schedule.append(self._after_schedule)
        self._queue_sync.subscribe(self._on_config)
        for resource in _KINDS:
            self._store.listen(resource, lambda change: self._add_debounced((change.resource, change.key)))

    def _add_debounced(self, ref: ObjectRef) -> None:
        within_rate = self._tokens.spare(self.clock.monotonic())
        delay = self._delays.get(ref, _FIRST_DELAY) if within_rate else _MAX_DELAY
        self.queue.add_after(ref, delay, Priority.REPORTS)

    def _on_config(self, ref: ObjectRef) -> None:
        resource, key = ref
        if resource not in _KINDS:
            return
        self.queue.add(ref)
        self._reconfigured = True
        if resource is LOCAL_QUEUES:
            self._local_queues_of = None
            self._begin_history(key)
        if resource is CLUSTER_QUEUES:
            self._inactive.pop(key.name, None)
        if resource in (CLUSTER_QUEUES, kinds.FLAVORS):
            # An object that is being deleted may have lost its last user.
            for kind in _REFERRED:
                for record in self._store.all(kind):
                    if record.deleting:
                        self.queue.add((kind, record.key))

    def _begin_history(self, key: Key) -> None:
        """A new LocalQueue shows that it has consumed nothing, without waiting minutes for the next sample."""
        new = key in self._queue_sync.local_queues and self._scheduler.consumed(key) is None
        if new and self._running and self._settings.usage_decay:
            self._scheduler.restore_consumed(key, {}, self.clock.now())

    def _after_schedule(self) -> None:
        """Queues whatever the scheduler's pass changed: at once after an edit of a spec, and otherwise debounced."""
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
                self.queue.add(ref)
            else:
                self._add_debounced(ref)
        self._reconfigured = False

    def refresh(self, key: Key) -> None:
        self.queue.add((LOCAL_QUEUES, key))

    async def run(self) -> None:
        self._running = True
        await self.queue.run()

    async def sample_usage(self, wake_scheduler: Callable[[], None]) -> None:
        """Samples the LocalQueues' usage for admission fair sharing. Returns at once if that is off."""
        while decay := self._settings.usage_decay:
            self._scheduler.sample_usage(self.clock.now())
            wake_scheduler()
            await asyncio.sleep(decay.sampling_interval)

    async def reconcile(self, ref: ObjectRef, priority: Priority) -> None:
        resource, key = ref
        if resource is CLUSTER_QUEUES:
            self._queue_local_queues(key.name)
        self.queue.cancel_timer(ref)
        await super().reconcile(ref, priority)

    async def plan(self, ref: ObjectRef) -> Action:
        (resource, key), delay = ref, self._delays.pop(ref, _FIRST_DELAY)
        if (record := self._store.get(resource, key)) is None:
            return Action()
        obj = record.load()
        if writes := self._finalizer(resource, obj):
            return Action(writes)
        status = self._status(resource, key, obj)
        if status is None or not (patch := merge_patch(obj.get("status", {}), status)):
            return Action()
        self._delays[ref] = min(delay * _DELAY_FACTOR, _MAX_DELAY)
        update = Update(resource, obj, {"status": patch}, "status")
        return Action([update], _warnings(obj, patch), then=Then.STOP)

    async def write(self, ref: ObjectRef, action: Action, priority: Priority) -> bool:
        """A status never counts as load. It is not `low_priority`, since after an edit it must be written at once."""
        is_status = action.then is Then.STOP
        if is_status and priority is Priority.REPORTS:
            self._tokens.take(self.clock.monotonic())
        return await self.client.write(action.writes, action.events, report=is_status)

    def _queue_local_queues(self, name: str) -> None:
        """Queues a ClusterQueue's LocalQueues if its spec or its Active condition changed, since they show both."""
        exists = name in self._queue_sync.cluster_queues
        inactive = self._scheduler.queue_report(name).inactive if exists else None
        if name in self._inactive and self._inactive[name] == inactive:
            return
        if exists:
            self._inactive[name] = inactive
        if self._local_queues_of is None:
            self._local_queues_of = {}
            for key, entry in self._queue_sync.local_queues.items():
                self._local_queues_of.setdefault(entry.obj.spec.cluster_queue, []).append(key)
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
        elif resource is kinds.TOPOLOGIES:
            in_use = bool(self._queue_sync.flavors_using(name))
        else:
            in_use = bool(self._queue_sync.queues_using(resource, name))
        return [] if in_use else with_finalizer(resource, obj, keys.IN_USE, False)

    def _status(self, resource: Resource, key: Key, obj: Obj) -> Obj | None:
        if resource is CLUSTER_QUEUES:
            return self.statuses.cluster_queue(obj, self.clock.now())
        if resource is COHORTS:
            return self.statuses.cohort(key.name)
        # Active on a default LocalQueue promises that unlabelled work is queued, so the webhooks must be ready.
        if resource is LOCAL_QUEUES and (key.name != keys.DEFAULT or self._defaults_to(key.namespace)):
            return self.statuses.local_queue(obj, key, self.clock.now())
        return None


def _warnings(obj: Obj, patch: Obj) -> list[Event]:
    inactive = [c for c in patch.get("conditions") or () if c["type"] == "Active" and c["status"] == "False"]
    return [Event(obj, c["reason"], c["message"], warning=True) for c in inactive if c["reason"] != "Stopped"]
