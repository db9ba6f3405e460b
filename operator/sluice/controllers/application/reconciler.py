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
        self._store, self._queue_sync, self._client = store, queue_sync, cluster
        self._tree_sync = QueueTreeSync(configuration, store, queue_sync)
        namespace = self._settings.config_namespace or own_namespace
        self._config_watcher = ConfigWatcher(
            client, events, self._tree_sync, namespace=namespace, own_namespace=own_namespace
        )
        self._foreign_pods = ForeignPods(store, queue_sync, events)
        self._pods: dict[Key, dict[str, TaskPod]] = {}
        self._queue = WorkQueue(self._reconcile, workers=16, reporters=4)
        store.listen(PODS, self._on_pod)
        store.listen(BATCH_APPLICATIONS, self._on_application)
        store.listen(WORKLOADS, self._on_workload)
        self._config_watcher.listeners.append(self._on_config)

    async def load(self) -> None:
        """Before any Workload is judged, since running tasks are charged to these queues."""
        await self._config_watcher.load()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._config_watcher.run())
            tasks.create_task(self._queue.run())
            tasks.create_task(self._foreign_pods.run())

    def _on_pod(self, key: Key, old: Record | None, new: Record | None, _: Obj | None) -> None:
        if isinstance(old, TaskPod):
            application = Key(key.namespace, old.application)
            del self._pods[application][old.uid]
            if not self._pods[application]:
                del self._pods[application]
            self._add_debounced(application)
        if isinstance(new, TaskPod):
            application = Key(key.namespace, new.application)
            self._pods.setdefault(application, {})[new.uid] = new
            if new.unfinished and application not in self._queue_sync.applications:
                self._queue.add(application)
            else:
                self._add_debounced(application)

    def _on_application(self, key: Key, old: Record | None, new: Record | None, _: Obj | None) -> None:
        if old and new:
            self._add_debounced(key)
        else:
            self._queue.add(key)

    def _on_workload(self, key: Key, old: Record | None, new: Record | None, obj: Obj | None) -> None:
        if old and obj is None:
            obj = old.load()
        if obj and (owner := controller_of(obj)) and owner["kind"] == BATCH_APPLICATIONS.kind:
            self._queue.add(Key(key.namespace, owner["name"]))

    def _on_config(self) -> None:
        for key in self._pods.keys() - self._queue_sync.applications.keys():
            self._queue.add(key)

    def _add_debounced(self, key: Key) -> None:
        pause = min(_PAUSE + _PAUSE_PER_TASK * len(self._pods.get(key, ())), _LONGEST_PAUSE)
        self._queue.add_after(key, pause, Priority.REPORTS)

    async def _reconcile(self, key: Key, _: Priority) -> None:
        """One step. Its write changes the store, which brings the key back for the next."""
        action = self._plan(key)
        if action.final or self._tree_sync.tree is None:
            await self._config_watcher.refresh()
            await self._client.refresh(NAMESPACES, Key("", key.namespace))
            action = self._plan(key)
        if action.wake_at is not None:
            self._queue.add_after(key, action.wake_at - time.time())
        elif self._store.get(BATCH_APPLICATIONS, key) is None:
            self._queue.cancel_timer(key)
        await self._client.write(action.writes, action.events)
        if action.final and action.writes:
            self._queue.add(key)  # there may be more pods to fail

    def _plan(self, key: Key) -> ApplicationAction:
        pods = sorted(self._pods.get(key, {}).values(), key=attrgetter("created", "sequence"))
        if (tree := self._tree_sync.tree) is None:
            return without_queues(pods)
        record = self._store.get(BATCH_APPLICATIONS, key)
        if record is None and not self._queue_sync.manages(key.namespace):
            return ApplicationAction(
                final=any(pod.waits for pod in pods)
            )  # the namespace may only be too new
        stored = record.load() if record else None
        view = ApplicationView(
            stored,
            pods,
            groups_of(self._store, stored),
            tree,
            self._tree_sync.namespace_terms(key.namespace),
            self._settings.retention_time,
        )
        return next_step(view, time.time())
