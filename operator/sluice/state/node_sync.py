"""Syncs nodes, pods, volumes and devices from the store into the scheduler's node cache."""

from collections.abc import Callable
from functools import partial

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.kube.store import Store
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.selectors import Labels
from sluice.scheduler.types import Key
from sluice.state.queue_sync import QueueSync
from sluice.translate.nodes import NodeCacheUpdater
from sluice.translate.records import ObjectRecord, labels_of

# The node cache keeps what it needs of these, so the store keeps no bodies.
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
    def __init__(
        self, store: Store, queue_sync: QueueSync, cache: NodeCache, wake: Callable[[], None]
    ) -> None:
        self._cache, self._updater, self._queue_sync, self._wake = (
            cache,
            NodeCacheUpdater(cache),
            queue_sync,
            wake,
        )
        # Node names and creation times, by hostname label. A replacement may register before the old Node has gone.
        self._names: dict[str, dict[str, float]] = {}
        for resource in (*RESOURCES, kinds.PODS, kinds.NAMESPACES):
            store.listen(resource, partial(self._on_change, resource))

    def labels(self, name: str) -> Labels | None:
        node = self._cache.node_info(name).node
        return node.labels if node else None

    def healthy(self, name: str) -> bool:
        node = self._cache.node_info(name).node
        return node is not None and node.ready

    def hostname(self, name: str) -> str:
        """Returns what a topologyAssignment calls the node."""
        return (self.labels(name) or {}).get(keys.HOSTNAME, name)

    def named(self, hostname: str) -> str:
        """Returns the name of the Node with this hostname label. Of several, the newest that takes pods wins."""
        created = self._names.get(hostname, {})

        def preference(name: str) -> tuple[bool, bool, float, str]:
            node = self._cache.node_info(name).node
            return self.healthy(name), node is not None and not node.cordoned, created[name], name

        return max(created, key=preference) if len(created) > 1 else next(iter(created), hostname)

    def _on_change(
        self,
        resource: Resource,
        key: Key,
        old: ObjectRecord | None,
        new: ObjectRecord | None,
        obj: Obj | None,
    ) -> None:
        version = self._cache.generation
        if resource is kinds.NODES:
            self._on_node(key, old, new, obj)
        else:
            self._update_cache(resource, key, old, obj)
        if resource in (kinds.RESOURCE_CLAIMS, kinds.CLAIM_TEMPLATES) and not (old and obj):
            self._queue_sync.publish((resource, key))  # Only these matter, since their specs never change.
        if self._cache.generation != version:
            self._wake()

    def _update_cache(self, resource: Resource, key: Key, old: ObjectRecord | None, obj: Obj | None) -> None:
        if obj:
            self._updater.apply(obj)
        elif old:
            metadata = {"namespace": key.namespace, "name": key.name, "uid": old.uid}
            self._updater.delete({"kind": resource.kind, "metadata": metadata})

    def _on_node(self, key: Key, old: ObjectRecord | None, new: ObjectRecord | None, obj: Obj | None) -> None:
        name, was_healthy = key.name, self.healthy(key.name)
        before, after = self.hostname(name), labels_of(obj or {}).get(keys.HOSTNAME, name)
        named_before = {hostname: self.named(hostname) for hostname in (before, after)}
        self._names.get(before, {}).pop(name, None)
        if not self._names.get(before):
            self._names.pop(before, None)
        self._update_cache(kinds.NODES, key, old, obj)
        if new:
            self._names.setdefault(after, {})[name] = new.created
        changed = {hostname for hostname, node in named_before.items() if self.named(hostname) != node}
        for changed_name in changed | ({name} if was_healthy != self.healthy(name) else set()):
            self._queue_sync.publish((kinds.NODES, Key("", changed_name)))
