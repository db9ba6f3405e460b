"""Fills the operator's store with one reflector for each kind, and tracks the health of the watches."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection

from sluice.api.base import Obj
from sluice.api.resources import PODS, WORKLOADS, Resource
from sluice.clock import Clock
from sluice.kube.client import ApiError, Client
from sluice.kube.missed_deletions import last_states
from sluice.kube.reflector import Reflector
from sluice.kube.store import Reader, Store

logger = logging.getLogger(__name__)

_STUCK_AFTER = 90.0  # seconds. Every watch is renewed several times within that
_RECORDED_KINDS = (WORKLOADS, PODS)  # Usage and the history read their last states.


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
        """The `kopf_kinds` are only listed here. Kopf watches them, and hands their events to the store."""
        self.client, self.store, self.clock, self.kopf_kinds = client, store, clock, kopf_kinds
        self.health = WatchHealth(clock)
        self.restart_kopf = asyncio.Event()  # set when its watches must start over
        self.reflectors = {resource: StoreReflector(self, resource) for resource in store.resources}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            for reflector in self.reflectors.values():
                self._start(reflector)
            await asyncio.Event().wait()

    def _start(self, reflector: Reflector) -> None:
        reflector.report(None)  # from now on it can be stuck
        self._tasks.create_task(reflector.run())

    def relist(self, resource: Resource) -> None:
        """Compares the store with a new listing, which also shows deletions that no watch reported."""
        self.reflectors[resource].relist()

    def restart(self, resource: Resource) -> None:
        """Lists a kind again and replaces its watch, which can no longer be trusted."""
        self.relist(resource)
        if resource in self.kopf_kinds:
            self.restart_kopf.set()

    async def add(self, resource: Resource, reader: Reader) -> None:
        """Adds a kind to the store once it is listed, and follows it from then on. Raises ApiError."""
        self.store.add_kind(resource, reader, [obj async for obj in self.client.list(resource)])
        self.reflectors[resource] = StoreReflector(self, resource)
        self._start(self.reflectors[resource])


class StoreReflector(Reflector):
    def __init__(self, informers: Informers, resource: Resource) -> None:
        super().__init__(informers.client, resource, clock=informers.clock)
        self.store, self._health = informers.store, informers.health
        self.watched_by_kopf = resource in informers.kopf_kinds
        self.listed = asyncio.Event()  # set once a whole listing has been stored since the last `relist`
        self._seen_until = ""  # the version of the last event or listing, which a failure does not clear

    def relist(self) -> None:
        self.listed.clear()
        super().relist()

    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        if self.resource in _RECORDED_KINDS:
            pages = self._with_last_states(pages)
        try:
            await self.store.replace(self.resource, pages)
        except ApiError as error:
            # Such a CRD may be uninstalled, and its objects go with it.
            if error.status == 404 and self.resource.optional:
                self.store.listed(self.resource, ())
                self.listed.set()
            raise
        self.listed.set()

    async def _with_last_states(self, pages: AsyncIterator[Obj]) -> AsyncIterator[Obj]:
        """Before the listing drops the objects that it lacks, the store is given what became of them."""
        missing = {record.uid for record in self.store.all(self.resource)}
        async for page in pages:
            missing.difference_update(obj["metadata"]["uid"] for obj in page["items"])
            yield page
        missing = {uid for uid in missing if not self.store.deleted(uid)}
        if missing and self._seen_until and not self.store.rewound.is_set():
            # The store is not at the listing's version until they are dropped, and `catch_up` must not think so.
            listed, self.version = self.version, None
            for obj in await last_states(self._client, self.resource, self._seen_until, missing):
                self.store.observe(self.resource, obj)
            self.version = listed
        self._seen_until = self.version or ""

    async def watch(self) -> None:
        if self.watched_by_kopf:
            await asyncio.Event().wait()  # until `relist` cancels it
        await super().watch()

    def apply(self, event: Obj) -> None:
        self._seen_until = self.version or ""
        self.store.apply_event(self.resource, event)

    def report(self, error: ApiError | None) -> None:
        self._health.report(self.resource, error)
