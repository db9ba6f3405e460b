"""The operator's picture of a cluster, built by its own translation, on a scheduler in virtual time.

Nothing here writes to a cluster.
"""

import asyncio
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from typing import Self

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.keys import USUAL_NAMESPACE
from sluice.api.queues import LocalQueue
from sluice.api.resources import BATCH_APPLICATIONS, CONFIG_MAPS, LOCAL_QUEUES, PODS, WORKLOADS, Resource
from sluice.controllers.application.config_watcher import ConfigWatcher
from sluice.controllers.application.queue_tree import QueueTreeSync
from sluice.controllers.core.status import stored_consumption
from sluice.controllers.provisioning.processor.cache import RequestCache
from sluice.controllers.provisioning.processor.policy import ProcessorPolicy
from sluice.jobs.registry import pod_record
from sluice.kube.client import ApiError, Client
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.reading import if_allowed
from sluice.kube.store import Relist, Store
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Key
from sluice.state import node_sync, queue_sync
from sluice.state.owner_index import OwnerIndex
from sluice.state.queue_sync import QueueSync
from sluice.state.workload_sync import WorkloadSync
from sluice.state.workload_view import Listers, WorkloadView
from sluice.translate import queues as facts
from sluice.translate.records import Record, Stub
from sluice.translate.selectors import label_selector
from sluice.translate.yunikorn.tree import QueueTree

FILE_KINDS = {
    resource.kind: resource for resource in (*queue_sync.RESOURCES, *node_sync.RESOURCES, PODS, WORKLOADS)
}


class ClusterCopy:
    def __init__(self, configuration: Configuration, store: Store) -> None:
        self.configuration, self.store = configuration, store
        self.scheduler = scheduler = Scheduler(replace(facts.settings(configuration), virtual=True))
        managed = configuration.managed_namespaces(configuration.namespace or USUAL_NAMESPACE)
        self.queue_sync = QueueSync(store, scheduler, label_selector(managed))
        self._unsettled: dict[Key, None] = {}
        self._claims = OwnerIndex(store, self._changed)
        fed = node_sync.NodeSync(store, self.queue_sync, scheduler.nodes)
        self._cache = RequestCache(
            ProcessorPolicy(configuration.sluice.provisioning),
            store=store,
            queue_sync=self.queue_sync,
            bookings=fed.bookings,
            changed=lambda *_: None,
        )
        applications = configuration.sluice.applications.enabled and BATCH_APPLICATIONS in store.resources
        self._hierarchy = QueueTreeSync(configuration, store, self.queue_sync) if applications else None
        self._sources = Listers(configuration, store, self.queue_sync, self._claims, scheduler, fed)
        self.workload_sync = WorkloadSync(self._sources, scheduler, self._changed)
        store.listen(LOCAL_QUEUES, self._restore_history)
        self._versions = count(2**62)  # later than any that a cluster has given out

    @classmethod
    def of_objects(cls, configuration: Configuration, objects: Iterable[Obj]) -> Self:
        """They are valid, and of the `FILE_KINDS`."""
        readers: dict[Resource, Callable[[Obj], Record]] = dict.fromkeys(FILE_KINDS.values(), Record)
        readers |= dict.fromkeys(node_sync.RESOURCES, Stub)
        replica = cls(configuration, Store(readers | {PODS: pod_record}))
        for obj in objects:
            replica.add(FILE_KINDS[obj["kind"]], obj)
        return replica

    async def take_in(self, client: Client) -> list[Resource]:
        """Lists the cluster. Returns the kinds that the caller may not list."""

        async def take(resource: Resource) -> Relist:
            async with lanes:
                listing = Relist(self.store, resource)
                async for page in client.pages(resource):
                    listing.take(page)
                return listing

        # Two, so that the API server prepares one page while another is taken in. Each costs a TLS handshake.
        kinds, lanes = list(self.store.resources), asyncio.Semaphore(2)
        listings = await asyncio.gather(*(if_allowed(take(resource)) for resource in kinds))
        forbidden = [resource for resource, listing in zip(kinds, listings, strict=True) if listing is None]
        return forbidden if await self.take_hierarchy(client) else [*forbidden, CONFIG_MAPS]

    async def take_hierarchy(self, client: Client) -> bool:
        """Reads YuniKorn's queues, if they are on. False if the caller may not."""
        if (hierarchy := self._hierarchy) is None:
            return True
        own = self.configuration.namespace or USUAL_NAMESPACE
        namespace = self.configuration.sluice.applications.config_namespace or own
        # Neither the source nor its Events are run, so they only read.
        source = ConfigWatcher(
            client, EventRecorder(client), hierarchy, namespace=namespace, own_namespace=own
        )
        try:
            await source.load()
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True

    @property
    def yunikorn_queues(self) -> QueueTree | None:
        return self._hierarchy.tree if self._hierarchy else None

    def add(self, resource: Resource, obj: Obj) -> None:
        """An object that no cluster stores."""
        name = f"{resource.kind}/{obj['metadata'].get('namespace')}/{obj['metadata']['name']}"
        metadata = {"uid": str(uuid.uuid5(uuid.NAMESPACE_URL, name)), **obj["metadata"]}
        metadata["resourceVersion"] = str(next(self._versions))
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}
        self.store.observe(resource, obj | kind | {"metadata": metadata})

    def unsettled(self) -> list[Key]:
        """The keys of the work that has come in, oldest first."""
        return sorted(self._unsettled, key=self._claims.first_seen)

    def pass_over(self, keys: Iterable[Key]) -> None:
        """The scheduler is not to hear of this unsettled work."""
        for key in keys:
            del self._unsettled[key]

    def arrivals(self) -> list[Key]:
        """Hands over the unsettled keys, of which the caller is to tell the scheduler."""
        self._cache.restore_all()
        keys, self._unsettled = self.unsettled(), {}
        return keys

    def versions(self, key: Key) -> tuple[int, ...]:
        """Of a Workload, its owners and its pods."""
        owners, pods = self._claims.of(key)
        records = (self.store.get(WORKLOADS, key), *(record for _, record in owners), *pods)
        return tuple(record.version for record in records if record)

    def view(self, key: Key) -> WorkloadView:
        return WorkloadView(self._sources, key)

    def _restore_history(self, key: Key, _: Record | None, __: Record | None, obj: Obj | None) -> None:
        if obj and (history := stored_consumption(LocalQueue.model_validate(obj))):
            self.scheduler.restore_consumed(key, *history)

    def _changed(self, key: Key) -> None:
        self._unsettled[key] = None
