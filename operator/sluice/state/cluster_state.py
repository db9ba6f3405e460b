"""Wires a store to a scheduler. The operator, the tools and the tests all build their state here."""

from collections.abc import Callable
from functools import partial

from sluice.api.config import Configuration
from sluice.api.frameworks import TRAIN_JOB_SOURCES
from sluice.api.resources import Resource
from sluice.clock import Clock
from sluice.kube.store import Store
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Key
from sluice.state.dirty_set import DirtySet
from sluice.state.node_sync import NodeSync
from sluice.state.queue_sync import QueueSync
from sluice.translate import queues
from sluice.translate.selectors import label_selector


class ClusterState:
    """Make it before anything is listed into the store: its parts learn of objects by listening."""

    def __init__(self, configuration: Configuration, store: Store, clock: Clock, *, namespace: str) -> None:
        self.configuration, self.store, self.clock = configuration, store, clock
        self.namespace = namespace  # Sluice's own
        self.scheduler = Scheduler(queues.settings(configuration))
        managed = label_selector(configuration.managed_namespaces(namespace))
        self.queue_sync = QueueSync(store, self.scheduler, managed)
        self.node_sync = NodeSync(store, self.queue_sync, self.scheduler.nodes)
        self.listeners: list[Callable[[], None]] = []
        self.after_schedule: list[Callable[[], None]] = []
        for source in TRAIN_JOB_SOURCES:
            store.listen(source, partial(self._announce, source))
        self.dirty_set = DirtySet(
            configuration,
            store=store,
            queue_sync=self.queue_sync,
            scheduler=self.scheduler,
            nodes=self.node_sync,
            wake=self._changed,
        )
        self.owner_index = self.dirty_set.claims
        self.workload_sync = self.dirty_set.workload_sync
        self.pending_counts = self.workload_sync.pending_counts

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()

    def _announce(self, resource: Resource, key: Key, *_: object) -> None:
        self.queue_sync.publish((resource, key))
