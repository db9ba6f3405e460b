"""Kopf's watches, feeding the store."""

import asyncio
import itertools
import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import kopf
from kopf._cogs.structs.references import Insights

from sluice.api.resources import Resource
from sluice.kube.client import PAGE, ApiError, Client, patiently
from sluice.kube.store import Reader, Relist, Store
from sluice.manager.kopf_streams import WATCH_SECONDS, Streams


class _NoEssence(kopf.DiffBaseStorage):
    """Kopf copies and compares every object for handlers that Sluice does not have."""

    def build(self, *, body: kopf.Body, extra_fields: Any = None) -> kopf.BodyEssence:
        return {}

    def fetch(self, *, body: kopf.Body) -> None:
        return None

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return None


class _EndlessBackoff:
    """Kopf stops the operator when its delays run out, and walks them anew for each request."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((0.2, 0.5, 1.0, 1.0), itertools.repeat(2.0))


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.chunk_size = PAGE
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 5
    settings.networking.request_timeout = 60
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = _EndlessBackoff()
    settings.queueing.idle_timeout = 1
    settings.persistence.finalizer = "sluice.dev/never-set"  # Kopf strips this one from whatever it watches
    settings.persistence.diffbase_storage = _NoEssence()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    return settings


class Watches:
    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store
        self.streams = Streams(client.credentials.server, store)
        self._registry, self._insights = kopf.OperatorRegistry(), Insights()
        self.started = asyncio.Event()  # from then on, Kopf leaves the signal handlers alone

    async def run(self) -> None:
        # Kopf logs each retry for each kind. The streams say when an outage starts, and when it ends.
        for name in ("kopf._cogs.clients.watching", "kopf._core.reactor.observation"):
            logging.getLogger(name).addFilter(
                lambda line: not line.getMessage().startswith("Request attempt")
            )
        kopf.on.login(registry=self._registry)(self._login)
        for resource in self._store.resources:
            self._watch(resource)
        await kopf.operator(
            registry=self._registry,
            insights=self._insights,
            settings=_settings(),
            standalone=True,
            clusterwide=True,
            ready_flag=self.started,
        )

    async def extend(self, readers: dict[Resource, Reader]) -> None:
        """Kopf would find new kinds only by watching every CRD of the cluster, so it is told of them."""
        await self._insights.ready_resources.wait()
        async with self._insights.revised:
            for new in readers.keys() - self._store.resources:
                self._watch(new)
                self.streams.follow(new)
                self._insights.watched_resources.add(
                    kopf.Resource(new.group, new.version, new.plural, new.kind, namespaced=new.namespaced)
                )
            self._store.extend(readers)
            self._insights.revised.notify_all()

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        session = self._client.session(self.streams.intercept)
        return kopf.AiohttpSession(server=self._client.credentials.server, aiohttp_session=session)

    def _watch(self, resource: Resource) -> None:
        # Returns None, since Kopf would write anything else into the object's status.
        async def observe(event: Any, **_: Any) -> None:
            self._store.apply_event(resource, event)

        kopf.on.event(
            resource.group, resource.version, resource.plural, id=resource.kind, registry=self._registry
        )(observe)

    async def catch_up(self) -> None:
        """Makes the store at least as new as the cluster is now, however far the watches lag."""
        async with asyncio.TaskGroup() as tasks:
            for resource in self._store.resources:
                tasks.create_task(patiently(partial(self._list, resource)))

    async def _list(self, resource: Resource) -> None:
        listing = Relist(self._store, resource)
        try:
            async for page in self._client.pages(resource):
                listing.take(page)
        except ApiError as error:
            if not (error.status == 404 and listing.take_absence()):
                # An API server that is starting refuses everyone for a moment.
                raise ApiError(0, error.reason, str(error)) from error
