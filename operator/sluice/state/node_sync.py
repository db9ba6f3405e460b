"""Feeds the scheduler's node model from the store."""

from collections.abc import Callable
from functools import partial

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.kube.store import Store
from sluice.scheduler.nodes.booked_capacity import BookedCapacity
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.selectors import Labels
from sluice.scheduler.types import Key
from sluice.state.queue_sync import QueueSync
from sluice.translate.nodes import NodeFeed
from sluice.translate.records import Record, labels_of

# The model keeps what it needs of these, so the store keeps no bodies.
RESOURCES = (
    kinds.NODES,
    kinds.VOLUME_CLAIMS,
    kinds.VOLUMES,
    kinds.STORAGE_CLASSES,
    kinds.CSI_NODES,
    kinds.DISRUPTION_BUDGETS,
    kinds.DEVICE_CLASSES,
    kinds.RESOURCE_SLICES,
    kinds.DEVICE_TAINT_RULES,
    kinds.RESOURCE_CLAIMS,
    kinds.CLAIM_TEMPLATES,
)


class NodeSync:
    def __init__(self, store: Store, queue_sync: QueueSync, model: NodeCache) -> None:
        self.model, self._feed, self._queue_sync = model, NodeFeed(model), queue_sync
        self.bookings = BookedCapacity(model)
        # By hostname label, each with its time of creation. A Node's replacement may come before it has gone.
        self._names: dict[str, dict[str, float]] = {}
        self.listeners: list[Callable[[], None]] = []
        for resource in (*RESOURCES, kinds.PODS, kinds.NAMESPACES):
            store.listen(resource, partial(self._take, resource))

    def labels(self, name: str) -> Labels | None:
        node = self.model.state(name).node
        return node.labels if node else None

    def healthy(self, name: str) -> bool:
        node = self.model.state(name).node
        return node is not None and node.ready

    def hostname(self, name: str) -> str:
        """What a topologyAssignment calls the node."""
        return (self.labels(name) or {}).get(keys.HOSTNAME, name)

    def named(self, hostname: str) -> str:
        """Of several Nodes with this label, the newest that takes pods."""
        created = self._names.get(hostname, {})

        def preference(name: str) -> tuple[bool, bool, float, str]:
            node = self.model.state(name).node
            return self.healthy(name), node is not None and not node.cordoned, created[name], name

        return max(created, key=preference) if len(created) > 1 else next(iter(created), hostname)

    def _take(
        self, resource: Resource, key: Key, old: Record | None, new: Record | None, obj: Obj | None
    ) -> None:
        version = self.model.changed
        if resource is kinds.NODES:
            self._take_node(key, old, new, obj)
        else:
            self._feed_model(resource, key, old, obj)
        if resource in (kinds.RESOURCE_CLAIMS, kinds.CLAIM_TEMPLATES) and not (old and obj):
            self._queue_sync.publish((resource, key))  # their specs never change
        if self.model.changed != version:
            for listener in self.listeners:
                listener()

    def _feed_model(self, resource: Resource, key: Key, old: Record | None, obj: Obj | None) -> None:
        if obj:
            self._feed.apply(obj)
        elif old:
            metadata = {"namespace": key.namespace, "name": key.name, "uid": old.uid}
            self._feed.delete({"kind": resource.kind, "metadata": metadata})

    def _take_node(self, key: Key, old: Record | None, new: Record | None, obj: Obj | None) -> None:
        name, was_healthy = key.name, self.healthy(key.name)
        before, after = self.hostname(name), labels_of(obj or {}).get(keys.HOSTNAME, name)
        meant = {hostname: self.named(hostname) for hostname in (before, after)}
        self._names.get(before, {}).pop(name, None)
        if not self._names.get(before):
            self._names.pop(before, None)
        self._feed_model(kinds.NODES, key, old, obj)
        if new:
            self._names.setdefault(after, {})[name] = new.created
        changed = {hostname for hostname, node in meant.items() if self.named(hostname) != node}
        for topic in changed | ({name} if was_healthy != self.healthy(name) else set()):
            self._queue_sync.publish((kinds.NODES, Key("", topic)))
