"""Stands between Kopf and the API server, as a middleware of its HTTP session.

Kopf tells handlers neither where a listing ends nor what was deleted while a watch was broken, so listings are
read here, whole. So are the events of the two kinds that come by the thousand.

Kopf stops at a 401, an expired page token or an error in a watch. Here each of those becomes one of the failures
that it recovers from: by asking again, or by listing again.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any, cast
from urllib.parse import urlsplit

import aiohttp
import orjson

from sluice.api.base import Obj
from sluice.api.resources import PODS, WORKLOADS, Resource
from sluice.kube.client import refusal, retry_after
from sluice.kube.store import Relist, Store

logger = logging.getLogger(__name__)

WATCH_SECONDS = 20  # a watch is renewed this often, so a silent one is soon noticed
_STUCK_AFTER = 90.0  # seconds
# Kopf spends more on handing over one of their events than the store does on taking it in.
_NUMEROUS = (PODS, WORKLOADS)
_EXPIRED = b'{"type":"ERROR","object":{"code":410}}\n'


class Streams:
    def __init__(self, server: str, store: Store) -> None:
        self._store = store
        self._prefix = urlsplit(server).path  # a proxy may serve the API under one
        self._by_path: dict[str, Resource] = {}
        self._listings: dict[Resource, Relist] = {}
        self._open: dict[Resource, aiohttp.ClientResponse] = {}
        self._to_relist: set[Resource] = set()
        self._heard: dict[Resource, float] = {}
        self._failing_since = 0.0
        self.failing: set[Resource] = set()
        for resource in store.resources:
            self.follow(resource)

    def follow(self, resource: Resource) -> None:
        self._by_path[self._prefix + resource.path()] = resource
        self._heard[resource] = time.monotonic()

    def stuck(self) -> list[str]:
        """The kinds whose watch has neither news nor failures to report. An outage is a series of failures."""
        long_ago = time.monotonic() - _STUCK_AFTER
        return [resource.kind for resource, heard in self._heard.items() if heard < long_ago]

    def relist(self, resource: Resource) -> None:
        self._to_relist.add(resource)
        self._listings.pop(resource, None)
        if response := self._open.pop(resource, None):
            response.close()

    async def intercept(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        resource = self._by_path.get(request.url.path)
        if resource is None:  # discovery, where a 404 is an answer
            self._heard = dict.fromkeys(self._heard, time.monotonic())
            response = await send(request)
            if response.status not in (200, 404):
                response.close()
                raise aiohttp.ClientConnectionError
            await _body(response)
            return response
        try:
            take = self._watch if "watch" in request.url.query else self._list
            response = await take(resource, request, send)
        except (aiohttp.ClientError, TimeoutError) as error:
            if not isinstance(error, _Refused):
                # The API server may come back with its etcd restored, and resumed watches would not say so.
                self._to_relist.add(resource)
            self._failed(resource, str(getattr(error, "os_error", None) or error) or "timed out")
            raise aiohttp.ClientConnectionError from error
        except _StartOver:
            raise aiohttp.ClientPayloadError from None
        self._answered(resource)
        return response

    async def _list(
        self, resource: Resource, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if "continue" not in request.url.query:
            self._to_relist.discard(resource)
            self._listings[resource] = Relist(self._store, resource)
        listing = self._listings.get(resource)
        request.headers["Accept-Encoding"] = "identity"  # within a cluster, CPU is scarcer than bandwidth
        response = await send(request)
        raw = await _body(response)
        if listing is None or listing is not self._listings.get(resource) or response.status == 410:
            raise _StartOver
        if response.status != 200:
            await _heed(response)
            if response.status == 404:
                listing.take_absence()
            raise _Refused(refusal(response.status, raw))
        try:
            page = orjson.loads(raw)
        except orjson.JSONDecodeError:
            raise _Refused("the answer is not JSON") from None
        listing.take(page)
        # Kopf would start a task for each item, and remember it. It needs only to know where to go on from.
        response._body = orjson.dumps(page | {"items": []})
        self._heard[resource] = time.monotonic()
        if listing.complete:
            del self._listings[resource]
        return response

    async def _watch(
        self, resource: Resource, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        response = await send(request)
        if response.status != 200:
            raw = await _body(response)
            await _heed(response)
            if response.status not in (404, 410, 504):  # these may be about the version that it resumes from
                raise _Refused(refusal(response.status, raw))
            self._to_relist.add(resource)
            response.status = 200
        self._open[resource] = response
        lines = self._lines(resource, response.content)
        response.content = cast(aiohttp.StreamReader, _Content(response.content, lines))
        return response

    async def _lines(self, resource: Resource, content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
        rest, version = b"", ""
        while resource not in self._to_relist:
            chunk = await content.readany()
            self._heard[resource] = time.monotonic()
            if not chunk:
                if version:  # for Kopf to resume from
                    yield orjson.dumps(
                        {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}
                    )
                return
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(bytes.strip, lines):
                if resource in self._to_relist or (event := _event(line)) is None:
                    self._to_relist.add(resource)
                    break
                version = event["object"]["metadata"].get("resourceVersion", version)
                if resource in _NUMEROUS and event["type"] != "BOOKMARK":
                    self._store.apply_event(resource, event)
                else:
                    yield line + b"\n"
        yield _EXPIRED

    def _failed(self, resource: Resource, cause: str) -> None:
        self._heard[resource] = time.monotonic()
        if not self.failing:
            self._failing_since = time.monotonic()
            logger.warning("Cannot follow the cluster, and will keep trying: %s: %s", resource.plural, cause)
        self.failing.add(resource)

    def _answered(self, resource: Resource) -> None:
        if self.failing == {resource}:
            logger.info("Following the cluster again, after %.0f s", time.monotonic() - self._failing_since)
        self.failing.discard(resource)


class _Refused(aiohttp.ClientError):
    pass


class _StartOver(Exception):
    pass


class _Content:
    """A response's body, with other lines in it."""

    def __init__(self, content: aiohttp.StreamReader, lines: AsyncIterator[bytes]) -> None:
        self._content, self._lines = content, lines

    def iter_chunked(self, _: int) -> AsyncIterator[bytes]:
        return self._lines

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)


async def _heed(response: aiohttp.ClientResponse) -> None:
    if response.status == 429:
        await asyncio.sleep(min(retry_after(response), WATCH_SECONDS / 2))  # within the request's timeout


async def _body(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.read()
    except aiohttp.ClientPayloadError as error:
        raise aiohttp.ClientConnectionError("the answer was cut off") from error


def _event(line: bytes) -> Obj | None:
    """None for an error, or for what is no event at all."""
    try:
        event: Obj = orjson.loads(line)
        return None if event["type"] == "ERROR" or "metadata" not in event["object"] else event
    except (ValueError, KeyError, TypeError):
        return None
