"""Fills the operator's store with one reflector for each kind, and tracks the health of the watches."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.clock import Clock
from sluice.kube.client import ApiError, Client
from sluice.kube.reflector import Reflector
from sluice.kube.store import Reader, Store

logger = logging.getLogger(__name__)

_STUCK_AFTER = 90.0  # seconds. Every watch is renewed several times within that


class WatchHealth:
    """Logs an outage once when it starts and once when it ends, however many kinds it hits."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._reported_at: dict[Resource, float] = {}
        self._failing_since = 0.0
        self.failing: set[Resource] = set()

    def report(self, resource: Resource, error: ApiError | None) -> None:
        now = self._reported_at[resource] = self._clock.monotonic()
        if error:
            if not self.failing:
                self._failing_since = now
                logger.warning(
                    "Cannot follow the cluster, and will keep trying: %s: %s", resource.plural, error
                )
            self.failing.add(resource)
        else:
            if self.failing == {resource}:
                logger.info("Following the cluster again, after %.0f s", now - self._failing_since)
            self.failing.discard(resource)

    def forget(self, resource: Resource) -> None:
        self.report(resource, None)
        del self._reported_at[resource]

    def stuck(self) -> list[str]:
        """Returns the kinds whose requests neither succeed nor fail. In an outage they keep failing."""
        long_ago = self._clock.monotonic() - _STUCK_AFTER
        return [resource.kind for resource, at in self._reported_at.items() if at < long_ago]


class Informers:
    def __init__(
        self, client: Client, store: Store, clock: Clock, *, kopf_kinds: Collection[Resource]
    ) -> None:
        """The `kopf_kinds` are only listed here. Kopf watches them, and calls `on_event`."""
        self.client, self.store, self.clock, self.kopf_kinds = client, store, clock, kopf_kinds
        self.health = WatchHealth(clock)
        self.restart_kopf = asyncio.Event()  # set when its watches must start over
        self._reflectors = {resource: _StoreReflector(self, resource) for resource in store.resources}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            for reflector in self._reflectors.values():
                self._start(reflector)
            await asyncio.Event().wait()

    def _start(self, reflector: Reflector) -> None:
        reflector.report(None)  # from now on it can be stuck
        self._tasks.create_task(reflector.run())

    def on_event(self, resource: Resource, event: Obj) -> None:
        """Handles every watch event, whoever watches the kind."""
        self.store.apply_event(resource, event)

    def relist(self, resource: Resource) -> None:
        """Compares the store with a new listing, which also shows deletions that no watch reported."""
        self._reflectors[resource].listed.clear()
        self._reflectors[resource].relist()

    def restart(self, resource: Resource) -> None:
        """Lists a kind again and replaces its watch, which can no longer be trusted."""
        self.relist(resource)
        if resource in self.kopf_kinds:
            self.restart_kopf.set()

    async def catch_up(self) -> None:
        """Makes the store at least as new as the cluster is now, however far the watches lag."""
        for resource in self._reflectors:
            self.relist(resource)
        for reflector in list(self._reflectors.values()):
            await reflector.listed.wait()

    async def add(self, resource: Resource, reader: Reader) -> None:
        """Adds a kind to the store once it is listed, and follows it from then on. Raises ApiError."""
        self.store.add_kind(resource, reader, [obj async for obj in self.client.list(resource)])
        self._reflectors[resource] = _StoreReflector(self, resource)
        self._start(self._reflectors[resource])


class _StoreReflector(Reflector):
    def __init__(self, informers: Informers, resource: Resource) -> None:
        super().__init__(informers.client, resource, clock=informers.clock)
        self._informers = informers
        self.listed = asyncio.Event()

    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        try:
            await self._informers.store.replace(self.resource, pages)
        except ApiError as error:
            # Such a CRD may be uninstalled, and its objects go with it.
            if error.status == 404 and self.resource.optional:
                self._informers.store.listed(self.resource, ())
                self.listed.set()
            raise
        self.listed.set()

    async def watch(self) -> None:
        if self.resource in self._informers.kopf_kinds:
            await asyncio.Event().wait()  # until `relist` cancels it
        await super().watch()

    def apply(self, event: Obj) -> None:
        self._informers.on_event(self.resource, event)

    def report(self, error: ApiError | None) -> None:
        self._informers.health.report(self.resource, error)
