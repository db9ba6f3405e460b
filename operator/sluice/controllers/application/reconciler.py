"""Keeps a BatchApplication for each application id among the pods."""

import asyncio
import time
from operator import attrgetter

from sluice.api.base import Obj
from sluice.api.resources import BATCH_APPLICATIONS, NAMESPACES, PODS, WORKLOADS
from sluice.controllers.application.config_watcher import ConfigWatcher
from sluice.controllers.application.foreign_pods import ForeignPods
from sluice.controllers.application.plan import (
    ApplicationAction,
    ApplicationView,
    groups_of,
    next_step,
    without_queues,
)
from sluice.controllers.application.queue_tree import QueueTreeSync
from sluice.jobs.yunikorn import TaskPod
from sluice.kube.cached_client import CachedClient
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.translate.records import Record, controller_of

# Seconds over which changes to tasks are gathered. It grows with the application, as the work of counting does.
_PAUSE, _PAUSE_PER_TASK, _LONGEST_PAUSE = 0.1, 0.002, 4.0


class ApplicationReconciler:
    def __init__(self, state: ClusterState, cluster: CachedClient) -> None:
        configuration, store, queue_sync = state.configuration, state.store, state.queue_sync
        own_namespace, client, events = state.namespace, cluster.api, cluster.events
        self._settings = configuration.sluice.applications
        self._store, self._queue_sync, self._cluster = store, queue_sync, cluster
        self._hierarchy = QueueTreeSync(configuration, store, queue_sync)
        namespace = self._settings.config_namespace or own_namespace
        self._source = ConfigWatcher(
            client, events, self._hierarchy, namespace=namespace, own_namespace=own_namespace
        )
        self._leftovers = ForeignPods(store, queue_sync, events)
        self._pods: dict[Key, dict[str, TaskPod]] = {}
        self._queue = WorkQueue(self._reconcile, workers=16, reporters=4)
        store.listen(PODS, self._take_pod)
        store.listen(BATCH_APPLICATIONS, self._take_application)
        store.listen(WORKLOADS, self._take_workload)
        self._source.listeners.append(self._reconfigured)

    async def load(self) -> None:
        """Before any Workload is judged, since running tasks are charged to these queues."""
        await self._source.load()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._source.run())
            tasks.create_task(self._queue.run())
            tasks.create_task(self._leftovers.run())

    def _take_pod(self, key: Key, old: Record | None, new: Record | None, _: Obj | None) -> None:
        if isinstance(old, TaskPod):
            application = Key(key.namespace, old.application)
            del self._pods[application][old.uid]
            if not self._pods[application]:
                del self._pods[application]
            self._soon(application)
        if isinstance(new, TaskPod):
            application = Key(key.namespace, new.application)
            self._pods.setdefault(application, {})[new.uid] = new
            if new.unfinished and application not in self._queue_sync.applications:
                self._queue.add(application)
            else:
                self._soon(application)

    def _take_application(self, key: Key, old: Record | None, new: Record | None, _: Obj | None) -> None:
        if old and new:
            self._soon(key)
        else:
            self._queue.add(key)

    def _take_workload(self, key: Key, old: Record | None, new: Record | None, obj: Obj | None) -> None:
        if old and obj is None:
            obj = old.load()
        if obj and (owner := controller_of(obj)) and owner["kind"] == BATCH_APPLICATIONS.kind:
            self._queue.add(Key(key.namespace, owner["name"]))

    def _reconfigured(self) -> None:
        for key in self._pods.keys() - self._queue_sync.applications.keys():
            self._queue.add(key)

    def _soon(self, key: Key) -> None:
        pause = min(_PAUSE + _PAUSE_PER_TASK * len(self._pods.get(key, ())), _LONGEST_PAUSE)
        self._queue.add_after(key, pause, Priority.REPORTS)

    async def _reconcile(self, key: Key, _: Priority) -> None:
        """One step. Its write changes the store, which brings the key back for the next."""
        step = self._plan(key)
        if step.final or self._hierarchy.tree is None:
            await self._source.refresh()
            await self._cluster.refresh(NAMESPACES, Key("", key.namespace))
            step = self._plan(key)
        if step.wake_at is not None:
            self._queue.add_after(key, step.wake_at - time.time())
        elif self._store.get(BATCH_APPLICATIONS, key) is None:
            self._queue.cancel_timer(key)
        await self._cluster.write(step.writes, step.events)
        if step.final and step.writes:
            self._queue.add(key)  # there may be more pods to fail

    def _plan(self, key: Key) -> ApplicationAction:
        pods = sorted(self._pods.get(key, {}).values(), key=attrgetter("created", "sequence"))
        if (tree := self._hierarchy.tree) is None:
            return without_queues(pods)
        record = self._store.get(BATCH_APPLICATIONS, key)
        if record is None and not self._queue_sync.manages(key.namespace):
            return ApplicationAction(
                final=any(pod.waits for pod in pods)
            )  # the namespace may only be too new
        stored = record.load() if record else None
        situation = ApplicationView(
            stored,
            pods,
            groups_of(self._store, stored),
            tree,
            self._hierarchy.namespace_terms(key.namespace),
            self._settings.retention_time,
        )
        return next_step(situation, time.time())
