"""Compares the store with the cluster now and then, in case a watch has lost an event.

The settings and metrics call this an audit.
"""

import asyncio
import logging

from prometheus_client import CollectorRegistry, Counter

from sluice.api.resources import Resource
from sluice.kube.client import ONLY_METADATA, ApiError
from sluice.kube.informers import Informers
from sluice.scheduler.types import Key
from sluice.translate.records import key_of

logger = logging.getLogger(__name__)

_LAG = 5.0  # seconds that a watch may be behind a listing without being wrong


class DriftCheck:
    def __init__(self, informers: Informers, registry: CollectorRegistry) -> None:
        self._informers, self._client, self._store = informers, informers.client, informers.store
        self._audits = Counter("sluice_audits", "Comparisons with the whole cluster.", registry=registry)
        self._drift = Counter(
            "sluice_audit_drift", "Objects that an audit found out of date.", ["kind"], registry=registry
        )
        for resource in self._store.resources:
            self._drift.labels(resource.kind)

    async def run(self, every: float) -> None:
        """The store must be synced."""
        while True:
            await asyncio.sleep(every)
            kinds = list(self._store.resources)
            suspects = {resource: await self._suspects(resource) for resource in kinds}
            if any(suspects.values()):
                await asyncio.sleep(_LAG)
            for resource, found in suspects.items():
                if drifted := sum(self._behind(resource, *suspect) for suspect in found):
                    logger.warning("The watch on %s missed %d; listing again", resource.plural, drifted)
                    self._drift.labels(resource.kind).inc(drifted)
                    self._informers.restart(resource)
            self._audits.inc()

    async def _suspects(self, resource: Resource) -> list[tuple[Key, str, int | None]]:
        """Returns the key, UID and version of each object that differs. A deleted one has no version."""
        unlisted = {record.uid: record for record in self._store.all(resource)}
        found: list[tuple[Key, str, int | None]] = []
        try:
            async for page in self._client.pages(resource, accept=ONLY_METADATA):
                for obj in page["items"]:
                    uid, version = obj["metadata"]["uid"], int(obj["metadata"]["resourceVersion"])
                    if (known := unlisted.pop(uid, None)) and version < known.version:
                        self._store.rewound.set()
                    elif self._behind(resource, key_of(obj), uid, version):
                        found.append((key_of(obj), uid, version))
        except ApiError as error:
            logger.debug("Cannot audit %s: %s", resource.plural, error)
            return []
        return found + [(record.key, uid, None) for uid, record in unlisted.items()]

    def _behind(self, resource: Resource, key: Key, uid: str, version: int | None) -> bool:
        if version is not None:
            return not self._store.has_seen(resource, key, uid, version)
        record = self._store.get(resource, key)
        return record is not None and record.uid == uid
