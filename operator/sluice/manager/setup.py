"""The part of the operator that only one replica runs: the scheduler, and the reconcilers around it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import TRAIN_JOB, TRAIN_JOB_SOURCES
from sluice.api.resources import (
    BATCH_APPLICATIONS,
    KUEUE_GROUP,
    POD_GROUPS,
    POD_TEMPLATES,
    PODS,
    PROVISIONING_CONFIGS,
    PROVISIONING_REQUESTS,
    WORKLOADS,
    Resource,
)
from sluice.api.writes import Event
from sluice.controllers.application.reconciler import ApplicationReconciler
from sluice.controllers.core.reconciler import QueueReconciler, sample_usage
from sluice.controllers.job_resume import JobResumer
from sluice.controllers.provisioning.check.reconciler import CheckReconciler
from sluice.controllers.provisioning.processor.reconciler import ProcessorReconciler
from sluice.controllers.workload.dry_runs import DryRuns
from sluice.controllers.workload.reconciler import WorkloadReconciler
from sluice.jobs import registry
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import Client
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.store import Readers, Store
from sluice.manager.options import Options
from sluice.metrics.collectors import QueueCollector
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Key
from sluice.state import node_sync, queue_sync
from sluice.state.queue_sync import QueueSync
from sluice.state.unreadable import UNREADABLE
from sluice.translate import queues as facts
from sluice.translate.records import Record, Stub
from sluice.translate.selectors import label_selector
from sluice.webhooks.manifests import managed_namespaces
from sluice.webhooks.registrar import Registrar

logger = logging.getLogger(__name__)


def awaited_kinds(configuration: Configuration) -> list[Resource]:
    """Those that are followed as soon as the cluster has their CRD."""
    kinds_of_work = [resource for resource in registry.enabled(configuration) if resource.foreign]
    sources = TRAIN_JOB_SOURCES if TRAIN_JOB.resource in kinds_of_work else ()
    gangs = [POD_GROUPS] if configuration.sluice.pod_groups.enabled else []
    return list(dict.fromkeys((PROVISIONING_REQUESTS, *gangs, *kinds_of_work, *sources)))


async def served_readers(configuration: Configuration, client: Client) -> Readers:
    """Of the kinds that the configuration needs and the cluster has. Raises UserError if Sluice's own are missing."""
    readers: dict[Resource, Callable[[Obj], Record]] = dict.fromkeys(
        (*queue_sync.RESOURCES, WORKLOADS, PROVISIONING_CONFIGS), Record
    )
    await client.require(*(resource for resource in readers if resource.group == KUEUE_GROUP))
    readers |= {resource: Stub for resource in node_sync.RESOURCES if await client.serves(resource)}
    readers |= {
        resource: Record for resource in awaited_kinds(configuration) if await client.serves(resource)
    }
    if PROVISIONING_REQUESTS in readers:
        readers[POD_TEMPLATES] = Record
    owners = [
        resource
        for resource in (*registry.enabled(configuration), POD_GROUPS)
        if (resource in readers if resource.foreign else resource in registry.OWNERS)
    ]
    if tasks := configuration.sluice.applications.enabled:
        await client.require(BATCH_APPLICATIONS)
        owners.append(BATCH_APPLICATIONS)
    readers |= {owner: partial(registry.owner_record, owner, configuration=configuration) for owner in owners}
    return readers | {PODS: partial(registry.pod_record, gangs=POD_GROUPS in owners, tasks=tasks)}


async def new_store(configuration: Configuration, client: Client) -> Store:
    readers = await served_readers(configuration, client)
    if absent := [resource.kind for resource in awaited_kinds(configuration) if resource not in readers]:
        logger.info("These kinds are followed as soon as their CRDs are installed: %s", ", ".join(absent))
    return Store(readers)


class Controllers:
    """It follows the store from the start, so a standby is warm, and writes nothing until it is run."""

    def __init__(
        self,
        configuration: Configuration,
        options: Options,
        *,
        client: Client,
        store: Store,
        registration: Registrar,
        registry: CollectorRegistry,
    ) -> None:
        self._settings = facts.settings(configuration)
        self._store, self._registration, self._registry = store, registration, registry
        self._scheduler = scheduler = Scheduler(self._settings)
        self._queue_sync = QueueSync(
            store, scheduler, label_selector(managed_namespaces(configuration, options.namespace))
        )
        for source in TRAIN_JOB_SOURCES:
            store.listen(source, partial(self._announce, source))
        self._events = EventRecorder(client)
        self._cluster = cluster = CachedClient(client, store, self._events)
        role = "standalone" if options.local else "leader"
        self._restarts = JobResumer(store, cluster)
        fed = node_sync.NodeSync(store, self._queue_sync, scheduler.nodes)
        store.on_unreadable.append(self._warn_of_unreadable)
        self._workloads = WorkloadReconciler(
            configuration,
            dry_runs=DryRuns(client),
            store=store,
            queue_sync=self._queue_sync,
            scheduler=scheduler,
            nodes=fed,
            cluster=cluster,
            events=self._events,
            transitions=WorkloadMetrics(registry, configuration.metrics, role, self._queue_sync, scheduler),
        )
        self._asking = CheckReconciler(
            configuration.sluice,
            claims=self._workloads.claims,
            store=store,
            queue_sync=self._queue_sync,
            cluster=cluster,
            events=self._events,
        )
        self._answering = ProcessorReconciler(
            configuration.sluice.provisioning,
            client=client,
            store=store,
            queue_sync=self._queue_sync,
            cluster=cluster,
            model=fed.model,
            bookings=fed.bookings,
        )
        self._applications = None
        if configuration.sluice.applications.enabled:
            self._applications = ApplicationReconciler(
                configuration,
                options.namespace,
                client=client,
                store=store,
                queue_sync=self._queue_sync,
                cluster=cluster,
                events=self._events,
            )
        pending_counts = self._workloads.workload_sync.pending_counts
        self._queues = QueueReconciler(
            self._settings,
            store=store,
            queue_sync=self._queue_sync,
            scheduler=scheduler,
            pending_counts=pending_counts,
            cluster=cluster,
            defaults_to=lambda namespace: namespace in (registration.covered or ()),
        )
        self._workloads.after_pass.append(self._queues.collect)
        self._gauges = QueueCollector(
            configuration, role, self._queue_sync, scheduler, pending_counts, self._queues.statuses
        )
        self.running = False

    def _warn_of_unreadable(self, _: Record | None, obj: Obj, problem: str) -> None:
        self._events.record(Event(obj, UNREADABLE, problem, warning=True, routine=False))

    def _announce(self, resource: Resource, key: Key, *_: object) -> None:
        self._queue_sync.publish((resource, key))

    async def read_gauges(self) -> None:
        if self.running:
            await self._gauges.read()

    async def stand_by(self) -> None:
        await self._store.synced.wait()
        await self._workloads.follow()

    async def run(self) -> None:
        """The store must be synced."""
        if self._applications:
            await self._applications.load()
        await self._workloads.load()
        await self._answering.load()
        self._registry.register(self._gauges)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._workloads.run())
            tasks.create_task(self._queues.run())
            tasks.create_task(self._events.run(self._cluster.loaded))
            tasks.create_task(self._restarts.run())
            tasks.create_task(self._asking.run())
            tasks.create_task(self._answering.run())
            tasks.create_task(
                self._registration.maintain(
                    self._queue_sync, lambda ns: self._queues.refresh(Key(ns, keys.DEFAULT))
                )
            )
            if self._applications:
                tasks.create_task(self._applications.run())
            if decay := self._settings.usage_decay:
                tasks.create_task(
                    sample_usage(self._scheduler, decay.sampling_interval, self._workloads.wake)
                )
            self.running = True
