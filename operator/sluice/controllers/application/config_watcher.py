"""Follows YuniKorn's ConfigMaps, and keeps the last good file where a restart finds it.

The two are watched and read by name, outside the store, so Sluice needs no right to any other ConfigMap.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from pydantic import TypeAdapter

from sluice.api.base import Obj
from sluice.api.resources import CONFIG_MAPS
from sluice.api.writes import Event
from sluice.controllers.application.queue_tree import QueueTreeSync
from sluice.kube.client import ApiError, Client, patiently
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.watch import watch
from sluice.translate.yunikorn import configmaps, validation
from sluice.translate.yunikorn.tree import QueueInfo, QueueTree

logger = logging.getLogger(__name__)

_STORE, _FILE, _DRAINING, _PROBLEM = "sluice-queues", "queues.yaml", "draining.json", "problem"
_PAUSE = 1.0  # seconds
_WATCH_SECONDS = 60
_QUEUES = TypeAdapter(list[QueueInfo])


async def _parse(text: str) -> tuple[QueueTree, list[str]]:
    """In a thread, since a long file cannot be read in slices."""
    return await asyncio.to_thread(validation.load, text)


class ConfigWatcher:
    def __init__(
        self,
        client: Client,
        events: EventRecorder,
        hierarchy: QueueTreeSync,
        *,
        namespace: str,
        own_namespace: str,
    ) -> None:
        self._client, self._events, self._hierarchy = client, events, hierarchy
        self._namespace, self._own_namespace = namespace, own_namespace
        self._lock, self._changed = asyncio.Lock(), asyncio.Event()
        self._read_at = 0.0
        self._versions: list[str] | None = None
        self._hot_refresh = True  # as last read, so the edit that turns it off still takes effect
        self._text = ""  # the file in force
        self._stored: Obj = {}
        self.problem = ""  # with the file that is not
        self.listeners: list[Callable[[], None]] = []

    async def load(self) -> None:
        store = await patiently(lambda: self._client.get(CONFIG_MAPS, self._own_namespace, _STORE))
        async with self._hierarchy.loading():
            await self._restore(store)
            await patiently(self.refresh)

    async def _restore(self, store: Obj | None) -> None:
        try:
            entries = configmaps.entries(store or {})
            if entries.get(_FILE):
                tree, _ = await _parse(entries[_FILE])
                self._hierarchy.draining = {
                    q.path: q for q in _QUEUES.validate_json(entries.get(_DRAINING, "[]"))
                }
                self._hierarchy.configure(tree)
                self._text = entries[_FILE]
        except ValueError as error:
            logger.warning("Cannot use the queues kept in the ConfigMap %s: %s", _STORE, error)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name in configmaps.NAMES:
                tasks.create_task(self._watch(name))
            while True:
                try:
                    await self._follow()
                except ApiError as error:
                    logger.warning("Cannot follow the queues: %s", error)
                    await asyncio.sleep(_PAUSE)
                    self._changed.set()

    async def _watch(self, name: str) -> None:
        """Only tells that there is something to read."""
        url = self._client.credentials.server + CONFIG_MAPS.path(self._namespace)
        params = {"fieldSelector": f"metadata.name={name}", "timeoutSeconds": str(_WATCH_SECONDS)}
        async with self._client.session() as http:
            while True:
                with contextlib.suppress(ApiError, TimeoutError):  # the read that follows reports it
                    async with asyncio.timeout(_WATCH_SECONDS + 10):
                        async for _ in watch(http, url, params):
                            self._changed.set()
                await asyncio.sleep(_PAUSE)
                self._changed.set()

    async def _follow(self) -> None:
        try:
            await asyncio.wait_for(self._changed.wait(), _PAUSE)
        except TimeoutError:
            # Not at once after an edit, since an application may be on its way into a queue that it removed.
            self._hierarchy.drop_drained()
        else:
            self._changed.clear()
            await self.refresh()
        await self._store()

    async def refresh(self) -> None:
        """Afterwards, the queues are at least as new as the ConfigMaps were at the call. Callers share reads."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._read_at > asked_at:
                return
            started = time.monotonic()
            found = [await self._client.get(CONFIG_MAPS, self._namespace, name) for name in configmaps.NAMES]
            self._read_at, maps = started, [each for each in found if each]
            if (versions := [each["metadata"]["resourceVersion"] for each in maps]) != self._versions:
                self._versions = versions
                await self._take(maps)

    async def _take(self, maps: list[Obj]) -> None:
        about, where = maps[-1] if maps else None, ""
        try:
            settings = configmaps.settings_of(maps)
            about, where = settings.source or about, f"{settings.key}: "
            follows, self._hot_refresh = self._hot_refresh, settings.hot_refresh
            if not (follows or settings.hot_refresh or settings.saved or settings.text == self._text):
                self._tell(
                    about,
                    "QueuesNotReloaded",
                    "Hot refresh is off: restart Sluice, or use `sluice queues save`",
                )
                return
            text = settings.text if settings.text.strip() else validation.DEFAULT_FILE
            tree, warnings = await _parse(text)
        except ValueError as error:
            self.problem = f"{where}{error}"
            outcome = (
                "The last good queues stay in force" if self._text else "Applications wait until it is mended"
            )
            self._tell(about, "InvalidQueues", f"{self.problem}. {outcome}")
            return
        self.problem = ""
        for warning in warnings:
            self._tell(about, "QueuesWarning", f"{where}{warning}")
        if settings.unused:
            self._tell(
                about, "QueuesWarning", f"These keys have no effect in Sluice: {', '.join(settings.unused)}"
            )
        if text != self._text:
            self._text = text
            self._hierarchy.configure(tree)
            self._tell(about, "QueuesLoaded", f"Queues in force: {len(tree.queues)}", warning=False)
            for listener in self.listeners:
                listener()

    def _tell(self, about: Obj | None, reason: str, message: str, *, warning: bool = True) -> None:
        logger.log(logging.WARNING if warning else logging.INFO, "YuniKorn's queues: %s", message)
        if about:
            self._events.record(Event(about, reason, message, warning, routine=False))

    async def _store(self) -> None:
        draining = _QUEUES.dump_json(list(self._hierarchy.draining.values())).decode()
        content = {_FILE: self._text, _DRAINING: draining, _PROBLEM: self.problem}
        if content == self._stored:
            return
        await self._client.apply(
            CONFIG_MAPS,
            {
                "apiVersion": CONFIG_MAPS.api_version,
                "kind": CONFIG_MAPS.kind,
                "metadata": {"namespace": self._own_namespace, "name": _STORE},
                "data": {_PROBLEM: self.problem},
                "binaryData": {
                    f"{key}.gz": configmaps.compressed(content[key]) for key in (_FILE, _DRAINING)
                },
            },
        )
        self._stored = content
