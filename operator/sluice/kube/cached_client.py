"""Reads and writes that keep the store up to date, so that the next decision sees the last write."""

import asyncio
import logging
import time
from collections.abc import Sequence

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.api.writes import Event, Write
from sluice.kube.backpressure import Backpressure
from sluice.kube.client import ApiError, Client
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.store import Store
from sluice.kube.writer import perform
from sluice.scheduler.types import Key
from sluice.translate.records import key_of

logger = logging.getLogger(__name__)

_WRITES_AT_ONCE = 64


class CachedClient:
    def __init__(self, client: Client, store: Store, events: EventRecorder) -> None:
        self.api, self._store, self.events = client, store, events
        self._load = Backpressure()
        self._slots = asyncio.Semaphore(_WRITES_AT_ONCE)

    def loaded(self) -> bool:
        return self._load.high(time.monotonic())

    async def refresh(self, resource: Resource, key: Key) -> Obj | None:
        """A live read."""
        known = self._store.get(resource, key)
        if obj := await self.api.get(resource, *key):
            if known and int(obj["metadata"]["resourceVersion"]) < known.version:
                self._store.rewound.set()
            self._store.observe(resource, obj)
        elif known:
            self._store.forget(resource, key, known.uid)
        return obj

    async def write(
        self, writes: Sequence[Write], events: Sequence[Event] = (), *, report: bool = False
    ) -> bool:
        """False if one was decided on an old view, which the store has since left. Raises ApiError.

        A `report` only informs people, and does not count as load.
        """
        urgent = 0 if report else len(writes)
        self._load.add(urgent, time.monotonic())
        try:
            done = await (self._write(writes[0]) if len(writes) == 1 else self._write_all(writes))
        finally:
            self._load.add(-urgent, time.monotonic())
        for event in events if done else ():
            self.events.record(event)
        return done

    async def _write_all(self, writes: Sequence[Write]) -> bool:
        results = await asyncio.gather(*map(self._write, writes), return_exceptions=True)
        if error := next((result for result in results if isinstance(result, BaseException)), None):
            raise error
        return all(results)

    async def _write(self, write: Write) -> bool:
        resource, key = write.resource, key_of(write.obj)
        async with self._slots:
            try:
                stored = await perform(self.api, write)
            except ApiError as error:
                if await self._outdated(write, error):
                    return False
                raise
        logger.debug("%s %s %s %s", type(write).__name__, resource.kind, key, getattr(write, "patch", ""))
        if stored is None:
            self._store.forget(resource, key, write.obj["metadata"]["uid"])
        elif stored["metadata"]["resourceVersion"] == write.obj["metadata"].get("resourceVersion"):
            raise ApiError(
                422, "Ignored", f"the API server or a webhook undid a change to {resource.kind} {key}"
            )
        else:
            self._store.observe(resource, stored)
        return True

    async def _outdated(self, write: Write, error: ApiError) -> bool:
        """Whether a refusal is explained by the object having changed. A wrong UID is refused as invalid."""
        if not error.stale and error.status != 422:
            return False
        key = key_of(write.obj)
        await self.refresh(write.resource, key)
        record = self._store.get(write.resource, key)
        version: str | None = write.obj["metadata"].get("resourceVersion")
        return (str(record.version) if record else None) != version
