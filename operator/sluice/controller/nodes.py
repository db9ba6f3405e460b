"""Feeds the engine's node model from the mirror."""

from collections.abc import Callable
from functools import partial

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.controller.catalog import Catalog
from sluice.controller.mirror import Mirror
from sluice.engine.constraints import Labels
from sluice.engine.model import Key
from sluice.engine.nodes import NodeModel
from sluice.engine.nodes.bookings import Bookings
from sluice.facts.nodes import NodeFeed
from sluice.facts.records import Record

# The model keeps what it needs of these, so the mirror keeps no bodies.
RESOURCES = (
    kinds.NODES,
    kinds.VOLUME_CLAIMS,
    kinds.VOLUMES,
    kinds.CSI_NODES,
    kinds.DISRUPTION_BUDGETS,
    kinds.DEVICE_CLASSES,
    kinds.RESOURCE_SLICES,
    kinds.DEVICE_TAINT_RULES,
    kinds.RESOURCE_CLAIMS,
    kinds.CLAIM_TEMPLATES,
)


class Nodes:
    def __init__(self, mirror: Mirror, catalog: Catalog, model: NodeModel) -> None:
        self.model, self._feed, self._catalog = model, NodeFeed(model), catalog
        self.bookings = Bookings(model)
        self._names: dict[str, str] = {}  # by hostname label
        self.listeners: list[Callable[[], None]] = []
        for resource in (*RESOURCES, kinds.PODS, kinds.NAMESPACES):
            mirror.listen(resource, partial(self._take, resource))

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
        return self._names.get(hostname, hostname)

    def _take(
        self, resource: Resource, key: Key, old: Record | None, _: Record | None, obj: Obj | None
    ) -> None:
        version = self.model.changed
        was_healthy = resource is kinds.NODES and self.healthy(key.name)
        if resource is kinds.NODES:
            self._names.pop(self.hostname(key.name), None)
        if obj:
            self._feed.apply(obj)
        elif old:
            metadata = {"namespace": key.namespace, "name": key.name, "uid": old.uid}
            self._feed.delete({"kind": resource.kind, "metadata": metadata})
        if resource is kinds.NODES:
            if obj:
                self._names[self.hostname(key.name)] = key.name
            if was_healthy != self.healthy(key.name):
                self._catalog.publish((resource, key))
        elif resource in (kinds.RESOURCE_CLAIMS, kinds.CLAIM_TEMPLATES) and not (old and obj):
            self._catalog.publish((resource, key))  # their specs never change
        if self.model.changed != version:
            for listener in self.listeners:
                listener()
