"""Keeps a copy of what the caller may read of a cluster, by listing and watching it."""

import asyncio
from collections.abc import AsyncIterator, Iterable

import orjson

from sluice.api.base import Obj
from sluice.api.resources import EVENTS, Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.reflector import Reflector

_PREEMPTION_EVENTS = "reason=Preempted,involvedObject.kind=Workload"
_PING_EVERY, _PING_TIMEOUT = 3.0, 15.0  # seconds


class _FeedReflector(Reflector):
    def __init__(self, client: Client, resource: Resource, namespace: str, changed: asyncio.Event) -> None:
        super().__init__(client, resource, field_selector=_PREEMPTION_EVENTS if resource is EVENTS else "")
        self._namespaces = ("", namespace) if resource.namespaced else ("",)
        self._changed = changed
        self.objects: dict[str, bytes] = {}  # as JSON, by UID
        self.allowed = self.complete = True  # whether the caller may list it somewhere, and everywhere
        self.problem = ""

    async def list(self) -> None:
        """Falls back to the caller's namespace. A kind that is forbidden or uninstalled is left empty."""
        for namespace in self._namespaces:
            self.namespace = namespace
            try:
                await super().list()
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                status = error.status
            else:
                self.allowed, self.complete = True, not namespace
                return
        self.allowed = self.complete = status == 404
        self._set({})

    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        self._set({obj["metadata"]["uid"]: _packed(obj) async for page in pages for obj in page["items"]})

    def _set(self, objects: dict[str, bytes]) -> None:
        self.report(None)
        if objects != self.objects:
            self.objects = objects
            self._changed.set()

    def apply(self, event: Obj) -> None:
        obj = event["object"]
        if event["type"] == "DELETED":
            self.objects.pop(obj["metadata"]["uid"], None)
        else:
            self.objects[obj["metadata"]["uid"]] = _packed(obj)
        self._changed.set()

    def report(self, error: ApiError | None) -> None:
        if error and error.status == 403:
            self.version = None  # a caller who may list but not watch gets polling
        elif self.problem != (problem := str(error or "")):
            self.problem = problem
            self._changed.set()


class Feed:
    def __init__(self, client: Client, resources: Iterable[Resource], namespace: str) -> None:
        self._client, self._ping_problem = client, ""
        self.changed = asyncio.Event()
        self._reflectors = [
            _FeedReflector(client, resource, namespace, self.changed) for resource in resources
        ]

    @property
    def problem(self) -> str:
        """Why the copy may be out of date."""
        return self._ping_problem or next((each.problem for each in self._reflectors if each.problem), "")

    @property
    def forbidden(self) -> list[Resource]:
        """The kinds that the caller may not list in all namespaces."""
        return [each.resource for each in self._reflectors if not each.complete]

    def copy(self) -> dict[Resource, list[bytes]]:
        return {each.resource: list(each.objects.values()) for each in self._reflectors}

    async def fill(self) -> None:
        for reflector in self._reflectors:
            await reflector.list()

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ping())
            for reflector in self._reflectors:
                if reflector.allowed:
                    tasks.create_task(reflector.run())

    async def _ping(self) -> None:
        """A watch over a dead link looks just like a quiet cluster."""
        while True:
            await asyncio.sleep(_PING_EVERY)
            before = self._ping_problem
            try:
                await asyncio.wait_for(self._client.request("GET", "/version"), _PING_TIMEOUT)
                self._ping_problem = ""
            except (UserError, TimeoutError) as error:
                self._ping_problem = str(error) or "the API server does not answer"
            if before != self._ping_problem:
                self.changed.set()


def _packed(obj: Obj) -> bytes:
    obj["metadata"].pop("managedFields", None)
    return bytes(memoryview(orjson.dumps(obj)))  # orjson's own buffer is sized for growth
