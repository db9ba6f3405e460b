"""Reads of the objects that a Workload refers to. Each read is recorded, so that a change syncs the Workload again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.flavor import ResourceFlavor
from sluice.api.queues import ClusterQueue, LocalQueue
from sluice.api.resources import Resource
from sluice.clock import Clock
from sluice.kube.store import Store
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Key
from sluice.state.node_sync import NodeSync
from sluice.state.owner_index import OwnerIndex
from sluice.state.queue_sync import RESOURCES as QUEUE_RESOURCES
from sluice.state.queue_sync import ObjectRef, Parsed, QueueSync
from sluice.translate.records import ObjectRecord
from sluice.translate.yunikorn.application_policy import ApplicationInfo


class Dependents:
    """An index of the Workloads that have looked up each object."""

    def __init__(self, store: Store, queue_sync: QueueSync) -> None:
        self._store, self._watched = store, set(QUEUE_RESOURCES)
        self._keys: dict[ObjectRef, set[Key]] = {}
        self.listeners: list[Callable[[Key], None]] = []  # given a Workload whose dependency has changed
        queue_sync.subscribe(self._notify, quotas=False)
        store.on_kind_added.append(self._on_kind_added)

    def watch(self, resource: Resource) -> None:
        """Follows every change to a kind that QueueSync does not announce, such as a TrainJob's runtime."""
        if resource not in self._watched:
            self._watched.add(resource)
            self._store.listen(resource, lambda change: self._notify((resource, change.key)))

    def _on_kind_added(self, resource: Resource) -> None:
        for ref in [ref for ref in self._keys if ref[0] is resource]:
            self._notify(ref)

    def _notify(self, ref: ObjectRef) -> None:
        for key, listener in product(self._keys.get(ref, ()), self.listeners):
            listener(key)

    def replace(self, key: Key, old: tuple[ObjectRef, ...], new: set[ObjectRef]) -> tuple[ObjectRef, ...]:
        """Returns the new dependencies as a tuple, which is smaller to keep."""
        if len(new) == len(old) and new.issuperset(old):
            return old
        for ref in old:
            self._keys[ref].discard(key)
            if not self._keys[ref]:
                del self._keys[ref]
        for ref in new:
            self._keys.setdefault(ref, set()).add(key)
        return tuple(new)


@dataclass(frozen=True, slots=True)
class Listers:
    """What a WorkloadView reads from. Unlike client-go's listers, it includes the scheduler and the clock."""

    configuration: Configuration
    clock: Clock
    store: Store
    scheduler: Scheduler
    queue_sync: QueueSync
    node_sync: NodeSync
    owner_index: OwnerIndex
    dependents: Dependents


@lru_cache(maxsize=4096)
def _shared_ref(resource: Resource, namespace: str, name: str) -> ObjectRef:
    """Thousands of Workloads depend on the same queue, and one tuple for them all saves memory."""
    return resource, Key(namespace, name)


class Lookups:
    """The reads of one Workload. A read counts as a dependency even if the object does not exist."""

    def __init__(self, listers: Listers, key: Key) -> None:
        self.key, self.configuration, self.made_at = key, listers.configuration, listers.clock.now()
        self.store, self.scheduler, self.nodes = listers.store, listers.scheduler, listers.node_sync
        self._queue_sync, self._dependents = listers.queue_sync, listers.dependents
        self.dependencies: set[ObjectRef] = set()

    def depend_on(self, resource: Resource, name: str) -> Key:
        ref = _shared_ref(resource, self.key.namespace if resource.namespaced else "", name)
        self.dependencies.add(ref)
        return ref[1]

    def get(self, resource: Resource, name: str) -> ObjectRecord | None:
        self._dependents.watch(resource)
        key = self.depend_on(resource, name)
        return self.store.get(resource, key) if resource in self.store.resources else None

    def load(self, resource: Resource, name: str) -> Obj | None:
        record = self.get(resource, name)
        return record.load() if record else None

    def local_queue(self, name: str) -> Parsed[LocalQueue] | None:
        return self._queue_sync.local_queues.get(self.depend_on(kinds.LOCAL_QUEUES, name))

    def cluster_queue(self, name: str) -> ClusterQueue | None:
        """Returns None if it is missing or invalid."""
        self.depend_on(kinds.CLUSTER_QUEUES, name)
        entry = self._queue_sync.cluster_queues.get(name)
        return entry.obj if entry and not entry.problem else None

    def only_declared(self, cluster_queue: str) -> bool:
        self.depend_on(kinds.CLUSTER_QUEUES, cluster_queue)
        return self._queue_sync.only_declared(cluster_queue)

    def application(self, name: str) -> ApplicationInfo | None:
        """Returns None unless the application has a queue and has not ended."""
        return self._queue_sync.applications.get(self.depend_on(kinds.BATCH_APPLICATIONS, name))

    def flavor(self, name: str) -> ResourceFlavor | None:
        self.depend_on(kinds.FLAVORS, name)
        entry = self._queue_sync.flavors.get(name)
        return entry.obj if entry else None

    def levels(self, flavors: Iterable[str]) -> list[str]:
        """Returns the node labels of the first topology that one of these flavors has."""
        return next(filter(None, map(self._queue_sync.levels, flavors)), [])

    def default_priority_class(self) -> Obj | None:
        self.depend_on(kinds.PRIORITY_CLASSES, "")
        return self._queue_sync.default_priority_class

    def limit_ranges(self) -> list[Obj]:
        self.depend_on(kinds.NAMESPACES, self.key.namespace)
        return list(self._queue_sync.limit_ranges.get(self.key.namespace, {}).values())

    def namespace_managed(self) -> bool:
        self.depend_on(kinds.NAMESPACES, self.key.namespace)
        return self._queue_sync.manages(self.key.namespace)

    def namespace_exists(self) -> bool:
        self.depend_on(kinds.NAMESPACES, self.key.namespace)
        return self.key.namespace in self._queue_sync.namespaces

    def node_healthy(self, name: str) -> bool:
        self.depend_on(kinds.NODES, name)
        return self.nodes.healthy(name)

    def node_named(self, hostname: str) -> str:
        self.depend_on(kinds.NODES, hostname)
        return self.nodes.named(hostname)

    def depend_on_claims(self, shape: PodShape) -> None:
        for reference in shape.claims:
            self.depend_on(kinds.RESOURCE_CLAIMS, reference.claim)
            self.depend_on(kinds.CLAIM_TEMPLATES, reference.template)
