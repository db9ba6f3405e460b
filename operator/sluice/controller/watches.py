"""Kopf's watches, feeding the mirror."""

import asyncio
import itertools
import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import kopf

from sluice.api.resources import Resource
from sluice.controller.mirror import Listing, Mirror
from sluice.controller.streams import WATCH_SECONDS, Streams
from sluice.facts.records import key_of
from sluice.kube.client import ApiError, Client, patiently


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
    settings.watching.chunk_size = 500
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
    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client, self._mirror = client, mirror
        self.streams = Streams(client.credentials.server, mirror)
        self.started = asyncio.Event()  # from then on, Kopf leaves the signal handlers alone

    async def run(self) -> None:
        # Kopf logs each retry for each kind. The streams say when an outage starts, and when it ends.
        for name in ("kopf._cogs.clients.watching", "kopf._core.reactor.observation"):
            logging.getLogger(name).addFilter(
                lambda line: not line.getMessage().startswith("Request attempt")
            )
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        for resource in self._mirror.resources:
            self._watch(registry, resource)
        await kopf.operator(
            registry=registry,
            settings=_settings(),
            standalone=True,
            clusterwide=True,
            ready_flag=self.started,
        )

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        session = self._client.session(self.streams.intercept)
        return kopf.AiohttpSession(server=self._client.credentials.server, aiohttp_session=session)

    def _watch(self, registry: kopf.OperatorRegistry, resource: Resource) -> None:
        # Returns None, since Kopf would write anything else into the object's status.
        async def observe(event: Any, **_: Any) -> None:
            obj = event["object"]
            if event["type"] == "DELETED":
                self._mirror.forget(resource, key_of(obj), obj["metadata"]["uid"])
            elif event["type"] is not None:
                self._mirror.observe(resource, obj)

        kopf.on.event(resource.group, resource.version, resource.plural, id=resource.kind, registry=registry)(
            observe
        )

    async def catch_up(self) -> None:
        """Makes the mirror at least as new as the cluster is now, however far the watches lag."""
        async with asyncio.TaskGroup() as tasks:
            for resource in self._mirror.resources:
                tasks.create_task(patiently(partial(self._list, resource)))

    async def _list(self, resource: Resource) -> None:
        listing = Listing(self._mirror, resource)
        try:
            async for page in self._client.pages(resource):
                listing.take(page)
        except ApiError as error:
            if not (error.status == 404 and listing.take_absence()):
                # An API server that is starting refuses everyone for a moment.
                raise ApiError(0, error.reason, str(error)) from error
