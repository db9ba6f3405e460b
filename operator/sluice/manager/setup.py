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
from sluice.clock import Clock
from sluice.controllers.application.reconciler import ApplicationReconciler
from sluice.controllers.core.reconciler import QueueReconciler, sample_usage
from sluice.controllers.job_resume import JobResumer
from sluice.controllers.provisioning.check.reconciler import CheckReconciler
from sluice.controllers.provisioning.processor.reconciler import ProcessorReconciler
from sluice.controllers.workload.reconciler import WorkloadReconciler
from sluice.jobs import registry
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import Client
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.store import Readers, Store
from sluice.manager.options import Options
from sluice.metrics.collectors import QueueCollector
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.types import Key
from sluice.state import node_sync, queue_sync
from sluice.state.cluster_state import ClusterState
from sluice.translate.records import Record, Stub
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
        state = ClusterState(configuration, store, Clock(), namespace=options.namespace)
        self._store, self._registration, self._registry = store, registration, registry
        self._scheduler, self._queue_sync, self._settings = (
            state.scheduler,
            state.queue_sync,
            state.scheduler.settings,
        )
        self._events = EventRecorder(client)
        self._cluster = cluster = CachedClient(client, store, self._events)
        role = "standalone" if options.local else "leader"
        self._restarts = JobResumer(state, cluster)
        self._workloads = WorkloadReconciler(state, cluster, WorkloadMetrics(state, role, registry))
        self._asking = CheckReconciler(state, cluster)
        self._answering = ProcessorReconciler(state, cluster)
        self._applications = (
            ApplicationReconciler(state, cluster) if configuration.sluice.applications.enabled else None
        )
        self._queues = QueueReconciler(
            state, cluster, lambda namespace: namespace in (registration.covered or ())
        )
        self._gauges = QueueCollector(state, role, self._queues.statuses)
        self.running = False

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
