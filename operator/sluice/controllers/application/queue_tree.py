"""Keeps YuniKorn's queue tree: the queues in the file, removed ones that drain, and dynamic ones."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import chain

from sluice.api import conditions
from sluice.api.application import BatchApplication
from sluice.api.base import Obj
from sluice.api.queues_yaml import in_scheduler_units
from sluice.api.resources import BATCH_APPLICATIONS, NAMESPACES, PODS
from sluice.jobs.kinds.yunikorn import TaskPod
from sluice.kube.store import Change
from sluice.kube.time_slices import time_sliced
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.translate.requests import charge
from sluice.translate.yunikorn import application_policy, pod_metadata, quotas
from sluice.translate.yunikorn.namespaces import NamespaceSettings, namespace_settings
from sluice.translate.yunikorn.tree import RECOVERY, ROOT, QueueInfo, QueueTree, User, path_and_ancestors


class QueueTreeSync:
    """Declares the queues to QueueSync as Cohorts and ClusterQueues, and each unfinished application's policy."""

    def __init__(self, state: ClusterState) -> None:
        self._configuration, self._clock = state.configuration, state.clock
        self._queue_sync = state.queue_sync
        self._file: QueueTree | None = None
        self.tree: QueueTree | None = None  # None until there is a good file
        self.draining: dict[str, QueueInfo] = {}
        self._queues: dict[str, QueueInfo] = {}  # `tree.queues`, which is changed in place
        self._quotas: quotas.QuotaBuilder | None = None
        self._deferred: set[str] = set()  # queues with applications that `loading` has not reached yet
        self._by_queue: dict[str, dict[str, set[Key]]] = {}  # applications by queue, then by namespace
        self._unfinished: dict[Key, BatchApplication] = {}
        self._namespaces: dict[str, NamespaceSettings] = {}  # those with YuniKorn's annotations
        # Every queue covers every resource that any task requests, so a limit added later sees the usage.
        device_classes = state.configuration.resources.device_class_mappings
        self._resources = {"pods", *(each.name for each in device_classes)}
        state.store.listen(BATCH_APPLICATIONS, self._on_application)
        state.store.listen(NAMESPACES, self._on_namespace)
        state.store.listen(PODS, self._on_pod)

    def namespace_settings(self, namespace: str) -> NamespaceSettings:
        return self._namespaces.get(namespace) or NamespaceSettings()

    @asynccontextmanager
    async def loading(self) -> AsyncIterator[None]:
        """Wrap the first `configure` in this, so that existing applications are synced afterwards in time slices.

        The scheduler must not run until it ends.
        """
        self._deferred = set(self._by_queue)
        try:
            yield
        finally:
            async for path in time_sliced(sorted(self._deferred), self._clock):
                self._sync_queue(path)
            async for key in time_sliced(list(self._unfinished), self._clock):
                self._sync_application(key)

    def configure(self, file: QueueTree) -> None:
        earlier = self.draining | dict(self._file.queues if self._file else {})
        self.draining = {
            path: replace(queue, draining=True) for path, queue in earlier.items() if path not in file.queues
        }
        self._file = file
        self._rebuild()

    def drop_drained(self) -> None:
        if not self.draining:
            return
        used = {name for path in self._by_queue for name in path_and_ancestors(path)}
        if self.draining.keys() - used:
            self.draining = {path: queue for path, queue in self.draining.items() if path in used}
            self._rebuild()

    def _on_pod(self, change: Change) -> None:
        if change.old is None and isinstance(change.new, TaskPod) and change.new.unfinished:
            self._cover(change.new.requests)

    def _cover(self, requests: dict[str, int]) -> None:
        if fresh := charge(requests, self._configuration.resources).keys() - self._resources:
            self._resources |= fresh
            self._rebuild()

    def _on_namespace(self, change: Change) -> None:
        name, now = change.key.name, namespace_settings(change.obj)
        before = self._namespaces.pop(name, NamespaceSettings())
        if now != NamespaceSettings():
            self._namespaces[name] = now
        if now != before:
            for path in [path for path, by_namespace in self._by_queue.items() if name in by_namespace]:
                self._resync(path)

    def _on_application(self, change: Change) -> None:
        key, obj = change.key, change.obj
        application = _if_unfinished(obj) if obj else None
        if (before := self._unfinished.get(key)) == application:
            return
        if before:
            self._remove(key)
        if application:
            self._unfinished[key] = application
            self._by_queue.setdefault(application.spec.queue, {}).setdefault(key.namespace, set()).add(key)
            for group in application.spec.task_groups:
                self._cover(pod_metadata.member_requests(group))
        for path in {each.spec.queue for each in (before, application) if each}:
            self._resync(path)
        self._sync_application(key)

    def _remove(self, key: Key) -> None:
        path = self._unfinished.pop(key).spec.queue
        namespaces = self._by_queue[path]
        namespaces[key.namespace].remove(key)
        if not namespaces[key.namespace]:
            del namespaces[key.namespace]
        if not namespaces:
            del self._by_queue[path]

    def _resync(self, path: str) -> None:
        if path not in self._deferred and self._sync_queue(path):
            for key in chain(*self._by_queue.get(path, {}).values()):
                self._sync_application(key)

    def _sync_queue(self, path: str) -> bool:
        """Updates one queue and its ancestors after its applications changed. Returns whether the queue changed."""
        self._deferred.discard(path)
        if self.tree is None or self._quotas is None:
            return False
        before = queue = self._queues.get(path)
        if before is None or before.dynamic:
            queue = self._dynamic_leaf(self.tree, path) if path in self._by_queue else self._implied(path)
        # A parent's objects depend on whether it holds applications, so they can change when it does not.
        if queue == before and not (queue and queue.parent):
            return False
        uncovered = queue and {*queue.guaranteed, *queue.max}.difference(self._quotas.resources)
        if uncovered or (queue != before and self._quotas.has_children(path)):
            self._rebuild()
            return True
        objects, names = [], list(path_and_ancestors(path))
        for name in names:
            known = self._queues.get(name)
            if name != path:
                queue = self._implied(name) if known is None or (known.dynamic and known.parent) else known
            if queue:
                self._queues[name] = queue
            elif known:
                del self._queues[name]
            objects += self._quotas.objects_for(name)
        self._queue_sync.declare(reversed(objects), map(quotas.scheduler_name, names))
        return self._queues.get(path) != before

    def _implied(self, path: str) -> QueueInfo | None:
        """Returns the parent queue that dynamic queues below this path imply, if there are any."""
        needed = self._quotas and self._quotas.has_children(path)
        return QueueInfo(path, parent=True, dynamic=True) if needed else None

    def _dynamic_leaf(self, tree: QueueTree, path: str) -> QueueInfo:
        """Returns a leaf made from its parent's template, with the limits that namespace annotations override."""
        if path == RECOVERY:
            return QueueInfo(path, dynamic=True)
        leaf = tree.new_leaf(path)
        given = self._newest_settings(self._by_queue[path])
        return replace(
            leaf,
            max=given.max or leaf.max,
            guaranteed=given.guaranteed or leaf.guaranteed,
            max_applications=given.max_applications or leaf.max_applications,
        )

    def _newest_settings(self, by_namespace: Mapping[str, set[Key]]) -> NamespaceSettings:
        """Among the annotated namespaces, that of the newest application decides."""
        annotated = {name: self._namespaces[name] for name in by_namespace.keys() & self._namespaces.keys()}
        first = next(iter(annotated.values()), NamespaceSettings())
        if all(each == first for each in annotated.values()):
            return first  # This is the usual case, and it needs no look at the applications.
        _, newest = max(
            (self._unfinished[key].spec.sequence, key) for name in annotated for key in by_namespace[name]
        )
        return annotated[newest.namespace]

    def _rebuild(self) -> None:
        if self._file is None:
            return
        earlier, queues = self._queues, {**self._file.queues, **self.draining}
        self.tree = tree = replace(self._file, queues=queues)
        self._queues = queues
        for path in sorted(self._by_queue.keys() - queues.keys() - self._deferred):
            _, *ancestors = path_and_ancestors(path)
            for name in ancestors:
                queues.setdefault(name, QueueInfo(name, parent=True, dynamic=True))
            queues[path] = self._dynamic_leaf(tree, path)
        limits = (limit.maxresources for queue in queues.values() for limit in queue.limits)
        resources = self._resources.union(quotas.resources_of(tree), *map(in_scheduler_units, limits))
        self._quotas = quotas.QuotaBuilder(tree, resources, self._by_queue, live=True)
        flavor = quotas.live_flavor(self._configuration.sluice.applications.node_fit)
        self._queue_sync.declare([flavor, *self._quotas.all_objects()])
        changed = {
            path for path, new in queues.items() if new is not earlier.get(path) and new != earlier.get(path)
        }
        for path, by_namespace in self._by_queue.items():
            if not changed.isdisjoint(path_and_ancestors(path)):
                for key in chain(*by_namespace.values()):
                    self._sync_application(key)

    def _sync_application(self, key: Key) -> None:
        application, info = self._unfinished.get(key), None
        if application and self.tree and application.spec.queue not in self._deferred:
            spec, reservation = application.spec, application.status.reservation
            user = User(spec.user, tuple(spec.groups))
            info = application_policy.ApplicationInfo(
                quotas.scheduler_name(spec.queue),
                application_policy.policy_for(self.tree, spec.queue, str(key), user),
                conditions.seconds(spec.submitted_at or application.metadata.creation_timestamp),
                spec.sequence,
                application_policy.preemption_delay(self.tree.queues[spec.queue]),
                reserving=bool(spec.task_groups) and reservation not in ("Held", "Released"),
            )
        self._queue_sync.set_application(key, info)


def _if_unfinished(obj: Obj) -> BatchApplication | None:
    """Parses only the fields that affect scheduling, so a change of a task does not count as a change."""
    status = obj.get("status") or {}
    if status.get("finishedAt") or not obj.get("spec", {}).get("queue", "").startswith(f"{ROOT}."):
        return None
    metadata = {"creationTimestamp": obj["metadata"]["creationTimestamp"]}
    kept = {"metadata": metadata, "spec": obj["spec"], "status": {"reservation": status.get("reservation")}}
    return BatchApplication.model_validate(kept)
