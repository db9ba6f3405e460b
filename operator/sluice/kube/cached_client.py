"""Reads and writes that keep the store up to date, so that the next decision sees the last write."""

import asyncio
import logging
import math
from collections.abc import Sequence

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.api.writes import Event, Write
from sluice.clock import REAL_CLOCK, Clock
from sluice.kube.client import ApiError, Client, perform
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import key_of

logger = logging.getLogger(__name__)

_WRITES_AT_ONCE = 64
_HIGH_LOAD, _LOAD_WINDOW = 3.0, 1.0  # writes in flight, and the seconds over which they are averaged


class Backpressure:
    """Tells whether admissions keep the API server so busy that writes which only inform people should wait.

    It counts writes in flight rather than writes a second, so it means the same on a fast API server.
    """

    def __init__(self) -> None:
        self._in_flight, self._average, self._updated_at = 0, 0.0, 0.0

    def add(self, writes: int, now: float) -> None:
        """`writes` is negative when they return."""
        self._average, self._updated_at = self._average_at(now), now
        self._in_flight += writes

    def high(self, now: float) -> bool:
        return self._average_at(now) >= _HIGH_LOAD

    def _average_at(self, now: float) -> float:
        # The cap lets a large gang count as load only if it lasts, and be forgotten soon after.
        level = min(self._in_flight, 3 * _HIGH_LOAD)
        return level + (self._average - level) * math.exp((self._updated_at - now) / _LOAD_WINDOW)


class CachedClient:
    def __init__(
        self, client: Client, store: Store, events: EventRecorder, clock: Clock = REAL_CLOCK
    ) -> None:
        self.api, self._store, self.events, self._clock = client, store, events, clock
        self._load = Backpressure()
        self._slots = asyncio.Semaphore(_WRITES_AT_ONCE)

    def loaded(self) -> bool:
        return self._load.high(self._clock.monotonic())

    async def refresh(self, resource: Resource, key: Key) -> Obj | None:
        """Reads an object from the API server into the store, and returns it."""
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
        """Returns False if an object had changed since it was read. The store then has its new version.

        Raises ApiError. A `report` only informs people, and does not count as load.
        """
        urgent = 0 if report else len(writes)
        self._load.add(urgent, self._clock.monotonic())
        try:
            done = await (self._write(writes[0]) if len(writes) == 1 else self._write_all(writes))
        finally:
            self._load.add(-urgent, self._clock.monotonic())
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
            message = f"the API server or a webhook undid a change to {resource.kind} {key}"
            raise ApiError(422, "Ignored", message)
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
