"""Keeps a copy of what the caller may read of a cluster, by listing and watching it."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable

import orjson

from sluice.api.base import Obj
from sluice.api.resources import EVENTS, Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.reflector import Reflector
from sluice.kube.reviews import own_rules
from sluice.tools.dashboard.answers import in_words

_PREEMPTION_EVENTS = "reason=Preempted,involvedObject.kind=Workload"
# Seconds between looks at the caller's RBAC rules, and between tries regardless, for other authorizers.
_RULES_EVERY, _RETRY_EVERY = 3.0, 120.0


class SizeLimit:
    """Bounds the bytes of JSON that some feeds hold together."""

    def __init__(self, most: float = math.inf) -> None:
        self._most, self.held = most, 0

    def add(self, size: int) -> None:
        if size > 0 and self.held + size > self._most:
            raise UserError(
                "the read API is not available, and this dashboard has no room for a copy of the cluster; "
                "run `sluice dashboard` on your own machine"
            )
        self.held += size


class _FeedReflector(Reflector):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        namespace: str,
        limit: SizeLimit,
        changed: Callable[[], None],
    ) -> None:
        super().__init__(client, resource, field_selector=_PREEMPTION_EVENTS if resource is EVENTS else "")
        self._namespaces = ("", namespace) if resource.namespaced else ("",)
        self._limit, self._changed = limit, changed
        self.objects: dict[str, bytes] = {}  # as JSON, by UID
        self.allowed = self.complete = True  # whether the caller may list it somewhere, and everywhere
        self.problem = ""

    async def list(self) -> None:
        """Falls back to the caller's namespace. A kind that is forbidden or uninstalled is left empty."""
        if not self.allowed:
            await asyncio.Future()  # until `relist`
        for namespace in self._namespaces:
            self.namespace = namespace
            try:
                await super().list()
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                status = error.status
            else:
                return self._set_complete(not namespace)
        self.allowed = status == 404
        self._set_complete(status == 404)
        return self.set({})

    def relist(self) -> None:
        self.allowed = True
        super().relist()

    def _set_complete(self, complete: bool) -> None:
        if complete != self.complete:
            self.complete = complete
            self._changed()

    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        objects: dict[str, bytes] = {}
        try:
            async for page in pages:
                packed = {obj["metadata"]["uid"]: _packed(obj) for obj in page["items"]}
                self._limit.add(_size(packed))
                objects |= packed
        finally:
            self._limit.add(-_size(objects))
        self.set(objects)

    def set(self, objects: dict[str, bytes]) -> None:
        self.report(None)
        if objects != self.objects:
            self._limit.add(_size(objects) - _size(self.objects))
            self.objects = objects
            self._changed()

    def apply(self, event: Obj) -> None:
        uid = event["object"]["metadata"]["uid"]
        self._limit.add(-len(self.objects.pop(uid, b"")))
        if event["type"] != "DELETED":
            self._limit.add(len(packed := _packed(event["object"])))
            self.objects[uid] = packed
        self._changed()

    def report(self, error: ApiError | None) -> None:
        if error and error.status == 403:
            self.version = None  # a caller who may list but not watch gets polling
        elif self.problem != (problem := in_words(error) if error else ""):
            self.problem = problem
            self._changed()


class Feed:
    def __init__(
        self, client: Client, resources: Iterable[Resource], namespace: str, limit: SizeLimit
    ) -> None:
        self._client, self._namespace = client, namespace
        self._rules: list[bytes] = []
        self.changed = asyncio.Event()
        self.changed_at = 0.0  # when that was last set after being clear
        self._reflectors = [
            _FeedReflector(client, resource, namespace, limit, self.mark_changed) for resource in resources
        ]

    def mark_changed(self) -> None:
        if not self.changed.is_set():
            self.changed_at = time.time()
            self.changed.set()

    @property
    def problem(self) -> str:
        """Why the copy may be out of date. A watch over a dead link looks just like a quiet cluster, though."""
        return next((each.problem for each in self._reflectors if each.problem), "")

    @property
    def forbidden(self) -> list[Resource]:
        """The kinds that the caller may not list in all namespaces."""
        return [each.resource for each in self._reflectors if not each.complete]

    def copy(self) -> dict[Resource, list[bytes]]:
        return {each.resource: list(each.objects.values()) for each in self._reflectors}

    async def fill(self) -> None:
        self._rules = await own_rules(self._client, self._namespace)
        for reflector in self._reflectors:
            await reflector.list()

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_rights())
            for reflector in self._reflectors:
                tasks.create_task(reflector.run())

    async def _follow_rights(self) -> None:
        """Lists what was forbidden again once that may have changed. One review is cheaper than a try at each kind."""
        loop = asyncio.get_running_loop()
        tried_at = loop.time()
        while True:
            await asyncio.sleep(_RULES_EVERY)
            if partial := [each for each in self._reflectors if not each.complete]:
                with contextlib.suppress(ApiError):
                    rules = await own_rules(self._client, self._namespace)
                    if rules != self._rules or loop.time() - tried_at > _RETRY_EVERY:
                        self._rules, tried_at = rules, loop.time()
                        for reflector in partial:
                            reflector.relist()

    def rewatch(self) -> None:
        for reflector in self._reflectors:
            reflector.rewatch()

    def clear(self) -> None:
        """Gives back its part of the limit."""
        for reflector in self._reflectors:
            reflector.set({})


def _size(objects: dict[str, bytes]) -> int:
    return sum(map(len, objects.values()))


def _packed(obj: Obj) -> bytes:
    obj["metadata"].pop("managedFields", None)
    return bytes(memoryview(orjson.dumps(obj)))  # orjson's own buffer is sized for growth
