"""Which pods and owners name which Workload."""

from collections.abc import Callable
from functools import partial

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS, WORKLOADS, Resource
from sluice.jobs import registry
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import Pod, Record


class OwnerIndex:
    def __init__(self, store: Store, changed: Callable[[Key], None]) -> None:
        self._store, self._changed = store, changed
        self._claims: dict[Key, dict[str, tuple[Resource, Record]]] = {}
        # Workloads that Kueue named otherwise, such as with its short names: by the usual name, and back.
        self._aliases: dict[Key, str] = {}
        self._usual: dict[Key, str] = {}
        for resource in store.resources:  # records of kinds that are not work claim nothing
            store.listen(resource, partial(self._take, resource))
        store.listen(WORKLOADS, self._take_workload)
        store.on_unreadable.append(self._take_unreadable)

    def of(self, key: Key) -> tuple[list[tuple[Resource, Record]], list[Pod]]:
        """Owners and pods, each oldest first."""
        found = sorted(
            self._claims.get(key, {}).values(), key=lambda claim: (claim[1].created, claim[1].sequence)
        )
        return (
            [(resource, record) for resource, record in found if resource is not PODS],
            [record for _, record in found if isinstance(record, Pod)],
        )

    def first_seen(self, key: Key) -> tuple[float, int]:
        return min(((r.created, r.sequence) for _, r in self._claims.get(key, {}).values()), default=(0.0, 0))

    def _take(
        self, resource: Resource, key: Key, old: Record | None, new: Record | None, _: Obj | None
    ) -> None:
        if old:
            self._drop(old)
        if new:
            if new.workload and self._aliases:
                new.workload = self._aliases.get(Key(key.namespace, new.workload), new.workload)
            self._add(resource, new)

    def _take_unreadable(self, record: Record | None, *_: object) -> None:
        if record:
            for name in record.claims:
                self._changed(Key(record.key.namespace, name))

    def _drop(self, record: Record) -> None:
        for claimed in (Key(record.key.namespace, name) for name in record.claims):
            del self._claims[claimed][record.uid]
            if not self._claims[claimed]:
                del self._claims[claimed]
            self._changed(claimed)

    def _add(self, resource: Resource, record: Record) -> None:
        for claimed in (Key(record.key.namespace, name) for name in record.claims):
            self._claims.setdefault(claimed, {})[record.uid] = (resource, record)
            self._changed(claimed)

    def _take_workload(self, key: Key, old: Record | None, _: Record | None, obj: Obj | None) -> None:
        self._changed(key)
        if obj is None:
            if (usual := self._usual.pop(key, None)) and self._aliases.get(
                Key(key.namespace, usual)
            ) == key.name:
                del self._aliases[Key(key.namespace, usual)]
        elif old is None and (usual := registry.usual_name(obj)) and usual != key.name:
            self._alias(Key(key.namespace, usual), key, obj)

    def _alias(self, usual: Key, key: Key, workload: Obj) -> None:
        """Of several Workloads of one owner, one that holds quota wins. Otherwise the first seen does."""
        current = Key(key.namespace, self._aliases.get(usual, usual.name))
        if self._store.get(WORKLOADS, current) and not _holds_quota(workload):
            return
        self._aliases[usual], self._usual[key] = key.name, usual.name
        for resource, record in list(self._claims.get(current, {}).values()):
            if record.workload == current.name:
                self._drop(record)
                record.workload = key.name
                self._add(resource, record)


def _holds_quota(workload: Obj) -> bool:
    held = keys.IN_USE in workload["metadata"].get("finalizers", ())  # Kueue takes it off when the work ends
    return held and bool(workload.get("status", {}).get("admission"))
