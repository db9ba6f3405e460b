"""The part of the operator that only one replica runs: the scheduler, and the reconcilers around it."""

import asyncio

from prometheus_client import CollectorRegistry

from sluice.api import keys
from sluice.api.config import Configuration
from sluice.clock import Clock
from sluice.controllers.application.reconciler import ApplicationReconciler
from sluice.controllers.core.reconciler import QueueReconciler, sample_usage
from sluice.controllers.job_resume import JobResumer
from sluice.controllers.provisioning.check.reconciler import CheckReconciler
from sluice.controllers.provisioning.processor.reconciler import ProcessorReconciler
from sluice.controllers.workload.scheduler_runner import SchedulerRunner
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import Client
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.store import Store
from sluice.manager.options import Options
from sluice.metrics.collectors import QueueCollector
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.state.watched_kinds import awaited_kinds, new_store
from sluice.webhooks.registrar import Registrar

__all__ = ["Controllers", "awaited_kinds", "new_store"]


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
        self._workloads = SchedulerRunner(state, cluster, WorkloadMetrics(state, role, registry))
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
