"""Keeps what the caller may read of a cluster, by listing and watching it."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import aiohttp
import orjson

from sluice.api.base import Obj
from sluice.api.resources import EVENTS, Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.watch import watch

_SELECTORS: Mapping[Resource, dict[str, str]] = {
    EVENTS: {"fieldSelector": "reason=Preempted,involvedObject.kind=Workload"}
}
_RETRY, _PULSE, _SILENCE = 2.0, 3.0, 15.0  # seconds


@dataclass
class _Store:
    resource: Resource
    namespace: str | None = ""  # empty for all of them, and None if the caller may list none
    version: str = ""
    objects: dict[str, bytes] = field(default_factory=dict)  # as JSON, by UID


class Feed:
    """A kind that may not be listed everywhere is listed in the caller's namespace."""

    def __init__(self, client: Client, resources: Iterable[Resource], namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._stores = [_Store(resource) for resource in resources]
        self._problems: dict[Resource | None, str] = {}
        self.changed = asyncio.Event()

    @property
    def problem(self) -> str:
        """Why it may be out of date."""
        return self._problems.get(None) or next(iter(self._problems.values()), "")

    @property
    def forbidden(self) -> list[Resource]:
        return [store.resource for store in self._stores if store.namespace != ""]

    def copy(self) -> dict[Resource, list[bytes]]:
        return {store.resource: list(store.objects.values()) for store in self._stores}

    async def fill(self) -> None:
        for store in self._stores:
            await self._list(store)

    async def follow(self) -> None:
        async with self._client.session() as http, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._take_pulse())
            for store in self._stores:
                tasks.create_task(self._follow(store, http))

    async def _list(self, store: _Store) -> None:
        resource = store.resource
        for namespace in ("", self._namespace) if resource.namespaced else ("",):
            objects: dict[str, bytes] = {}
            try:
                async for page in self._client.pages(resource, namespace, **_SELECTORS.get(resource, {})):
                    objects |= {obj["metadata"]["uid"]: _packed(obj) for obj in page.get("items") or ()}
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                if error.status == 404:  # its CRD has gone, and its objects with it
                    store.objects, store.version = {}, ""
                    return
            else:
                store.namespace, store.objects, store.version = (
                    namespace,
                    objects,
                    page["metadata"]["resourceVersion"],
                )
                return
        store.namespace, store.objects, store.version = None, {}, ""

    async def _follow(self, store: _Store, http: aiohttp.ClientSession) -> None:
        while store.namespace is not None:
            try:
                if not store.version:
                    before = store.objects
                    await self._list(store)
                    # A kind that has gone, or may not be watched, is listed again and again.
                    if self._problems.pop(store.resource, None) or store.objects != before:
                        self.changed.set()
                if store.version:
                    await self._watch(store, http)
            except UserError as error:
                store.version = ""
                # An expired version is routine, and the right to list without watching makes for polling.
                if not (isinstance(error, ApiError) and error.status in (403, 410)):
                    self._problems[store.resource] = str(error)
                    self.changed.set()
            await asyncio.sleep(_RETRY)

    async def _watch(self, store: _Store, http: aiohttp.ClientSession) -> None:
        url = self._client.credentials.server + store.resource.path(store.namespace or "")
        params = {"resourceVersion": store.version, **_SELECTORS.get(store.resource, {})}
        async for kind, obj in watch(http, url, params):
            store.version = obj["metadata"]["resourceVersion"]
            if kind == "BOOKMARK":
                continue
            if kind == "DELETED":
                store.objects.pop(obj["metadata"]["uid"], None)
            else:
                store.objects[obj["metadata"]["uid"]] = _packed(obj)
            self.changed.set()

    async def _take_pulse(self) -> None:
        """A watch over a dead link looks just like a quiet cluster."""
        while True:
            await asyncio.sleep(_PULSE)
            before = self._problems.get(None)
            try:
                await asyncio.wait_for(self._client.request("GET", "/version"), _SILENCE)
                self._problems.pop(None, None)
            except (UserError, TimeoutError) as error:
                self._problems[None] = str(error) or "the API server does not answer"
            if before != self._problems.get(None):
                self.changed.set()


def _packed(obj: Obj) -> bytes:
    obj["metadata"].pop("managedFields", None)
    return bytes(memoryview(orjson.dumps(obj)))  # orjson's own buffer is sized for growth
