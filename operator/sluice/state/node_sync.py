"""Syncs nodes, pods, volumes and devices from the store into the scheduler's node cache."""

from collections.abc import Callable

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.kube.store import Change, Store
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.selectors import Labels
from sluice.scheduler.types import Key
from sluice.state.queue_sync import QueueSync
from sluice.translate.nodes import NodeCacheUpdater
from sluice.translate.records import labels_of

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
_DEVICES = (kinds.DEVICE_CLASSES, kinds.RESOURCE_SLICES, kinds.DEVICE_TAINT_RULES)


class NodeSync:
    def __init__(
        self, store: Store, queue_sync: QueueSync, cache: NodeCache, wake: Callable[[], None]
    ) -> None:
        self._cache, self._queue_sync, self._wake = cache, queue_sync, wake
        self._updater = NodeCacheUpdater(cache)
        # Node names and creation times, by hostname label. A replacement may register before the old Node has gone.
        self._names: dict[str, dict[str, float]] = {}
        for resource in (*RESOURCES, kinds.PODS, kinds.NAMESPACES):
            store.listen(resource, self._on_change)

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

    def _on_change(self, change: Change) -> None:
        generation = self._cache.generation
        (self._on_node if change.resource is kinds.NODES else self._update_cache)(change)
        # The specs of claims never change, so only their creation and deletion matter.
        is_claim = change.resource in (kinds.RESOURCE_CLAIMS, kinds.CLAIM_TEMPLATES)
        if is_claim and not (change.old and change.obj):
            self._queue_sync.publish((change.resource, change.key))
        if self._cache.generation != generation:
            if change.resource is kinds.NODES:
                self._queue_sync.shares.allocatable.node_changed(change.key.name)
            elif change.resource in _DEVICES:
                self._queue_sync.shares.allocatable.devices_changed()
            self._wake()
        elif change.resource is kinds.DISRUPTION_BUDGETS:  # It may now let work be moved.
            self._wake()

    def _update_cache(self, change: Change) -> None:
        if change.obj:
            self._updater.apply(change.obj)
        elif change.old:
            metadata = change.key._asdict() | {"uid": change.old.uid}
            self._updater.delete({"kind": change.resource.kind, "metadata": metadata})

    def _on_node(self, change: Change) -> None:
        name, was_healthy = change.key.name, self.healthy(change.key.name)
        before, after = self.hostname(name), labels_of(change.obj or {}).get(keys.HOSTNAME, name)
        named_before = {hostname: self.named(hostname) for hostname in (before, after)}
        self._names.get(before, {}).pop(name, None)
        if not self._names.get(before):
            self._names.pop(before, None)
        self._update_cache(change)
        if change.new:
            self._names.setdefault(after, {})[name] = change.new.created
        changed = {hostname for hostname, node in named_before.items() if self.named(hostname) != node}
        for changed_name in changed | ({name} if was_healthy != self.healthy(name) else set()):
            self._queue_sync.publish((kinds.NODES, Key("", changed_name)))
