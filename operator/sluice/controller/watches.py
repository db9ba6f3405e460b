"""Kopf's watches, feeding the mirror.

Kopf tells handlers neither where a listing ends nor what was deleted while a watch was broken. Its HTTP session
is ours, so listings are read there, whole, and the handlers take the watch events that follow.
"""

import asyncio
import itertools
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import kopf
import orjson

from sluice.api.resources import Resource
from sluice.controller.mirror import Listing, Mirror
from sluice.facts.records import key_of
from sluice.kube.client import Client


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
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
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
        prefix = urlsplit(client.credentials.server).path  # a proxy may serve the API under one
        self._by_path = {prefix + resource.path(): resource for resource in mirror.resources}
        self._listings: dict[Resource, Listing] = {}
        self.started = asyncio.Event()  # from then on, Kopf leaves the signal handlers alone

    async def run(self) -> None:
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
        session = self._client.session(self._read_listings)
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

    async def _read_listings(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        response = await send(request)
        resource = self._by_path.get(request.url.path)
        if resource and response.status == 200 and "watch" not in request.url.query:
            if "continue" not in request.url.query:
                self._listings[resource] = Listing(self._mirror, resource)
            page = orjson.loads(await response.read())
            self._listings[resource].take(page)
            if not page["metadata"].get("continue"):
                del self._listings[resource]
        return response

    async def catch_up(self) -> None:
        """Makes the mirror at least as new as the cluster is now, however far the watches lag."""
        for resource in self._mirror.resources:
            listing = Listing(self._mirror, resource)
            async for page in self._client.pages(resource):
                listing.take(page)
