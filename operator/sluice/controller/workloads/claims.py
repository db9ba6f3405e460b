"""Which pods and owners name which Workload."""

from collections.abc import Callable
from functools import partial

from sluice.api.base import Obj
from sluice.api.resources import PODS, WORKLOADS, Resource
from sluice.controller.mirror import Mirror
from sluice.engine.model import Key
from sluice.facts.records import Pod, Record
from sluice.integrations import kinds


class Claims:
    def __init__(self, mirror: Mirror, changed: Callable[[Key], None]) -> None:
        self._changed = changed
        self._claims: dict[Key, dict[str, tuple[Resource, Record]]] = {}
        for resource in (PODS, *kinds.OWNERS):
            mirror.listen(resource, partial(self._take, resource))
        mirror.listen(WORKLOADS, lambda key, *_: changed(key))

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
        for claimed in (Key(key.namespace, name) for name in (old.claims if old else ())):
            assert old
            del self._claims[claimed][old.uid]
            if not self._claims[claimed]:
                del self._claims[claimed]
            self._changed(claimed)
        for claimed in (Key(key.namespace, name) for name in (new.claims if new else ())):
            assert new
            self._claims.setdefault(claimed, {})[new.uid] = (resource, new)
            self._changed(claimed)
