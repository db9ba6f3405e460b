"""Follows YuniKorn's ConfigMaps, and keeps the last good file where a restart finds it.

The two ConfigMaps are watched and read by name, outside the store, so Sluice needs no right to any other ConfigMap.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from pydantic import TypeAdapter

from sluice.api.base import Obj
from sluice.api.resources import CONFIG_MAPS
from sluice.api.writes import Event
from sluice.controllers.application.queue_tree import QueueTreeSync
from sluice.kube.client import ApiError, Client, retry_transient
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.reflector import Reflector
from sluice.state.cluster_state import ClusterState
from sluice.translate.yunikorn import configmaps, validation
from sluice.translate.yunikorn.tree import QueueInfo, QueueTree

logger = logging.getLogger(__name__)

_SAVED_MAP, _FILE, _DRAINING, _PROBLEM = "sluice-queues", "queues.yaml", "draining.json", "problem"
_PAUSE = 1.0  # seconds
_QUEUES = TypeAdapter(list[QueueInfo])


async def _parse(text: str) -> tuple[QueueTree, list[str]]:
    """Parses in a thread, since a long file cannot be read in slices."""
    return await asyncio.to_thread(validation.load, text)


class _ConfigMapReflector(Reflector):
    """Only signals that a ConfigMap should be read again. That read reports any failure."""

    def __init__(self, client: Client, namespace: str, name: str, changed: asyncio.Event) -> None:
        super().__init__(client, CONFIG_MAPS, namespace, field_selector=f"metadata.name={name}")
        self._changed = changed

    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        # Sluice may not list ConfigMaps. A watch without a version starts with the current object instead.
        self.version = ""

    def apply(self, event: Obj) -> None:
        self._changed.set()

    def report(self, error: ApiError | None) -> None:
        self._changed.set()  # each new watch too, since a deletion before it opened has no event


class ConfigWatcher:
    def __init__(
        self, state: ClusterState, client: Client, events: EventRecorder, queue_tree: QueueTreeSync
    ) -> None:
        self._client, self._events, self._queue_tree, self._clock = client, events, queue_tree, state.clock
        self._own_namespace = state.namespace
        self._namespace = state.configuration.sluice.applications.config_namespace or state.namespace
        self._lock, self._changed = asyncio.Lock(), asyncio.Event()
        self._read_at = 0.0
        self._versions: list[str] | None = None
        self._hot_refresh = True  # the previous setting counts, so the edit that turns it off takes effect
        self._text = ""  # the file in force
        self._saved: Obj = {}
        self.problem = ""  # why the latest file is not in force, if it is not
        self.listeners: list[Callable[[], None]] = []

    async def load(self) -> None:
        saved = await retry_transient(lambda: self._client.get(CONFIG_MAPS, self._own_namespace, _SAVED_MAP))
        async with self._queue_tree.loading():
            await self._restore(saved)
            await retry_transient(self.refresh)

    async def load_until_allowed(self) -> None:
        """A standby must not end over a missing right, since it serves the webhooks. The leader reports that."""
        while True:
            with contextlib.suppress(ApiError):
                return await self.load()
            await asyncio.sleep(_PAUSE)

    async def _restore(self, saved: Obj | None) -> None:
        try:
            entries = configmaps.entries(saved or {})
            if entries.get(_FILE):
                tree, _ = await _parse(entries[_FILE])
                self._queue_tree.draining = {
                    q.path: q for q in _QUEUES.validate_json(entries.get(_DRAINING, "[]"))
                }
                self._queue_tree.configure(tree)
                self._text = entries[_FILE]
        except ValueError as error:
            logger.warning("Cannot use the queues kept in the ConfigMap %s: %s", _SAVED_MAP, error)

    async def run(self, *, save: bool = True) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name in configmaps.NAMES:
                reflector = _ConfigMapReflector(self._client, self._namespace, name, self._changed)
                tasks.create_task(reflector.run())
            while True:
                try:
                    await self._sync()
                    if save:
                        await self._save()
                except ApiError as error:
                    logger.warning("Cannot follow the queues: %s", error)
                    await asyncio.sleep(_PAUSE)
                    self._changed.set()

    async def _sync(self) -> None:
        try:
            async with asyncio.timeout(_PAUSE):
                await self._changed.wait()
        except TimeoutError:
            # This waits after an edit, since an application may be on its way into a queue that it removed.
            self._queue_tree.drop_drained()
        else:
            self._changed.clear()
            await self.refresh()

    async def refresh(self) -> None:
        """Makes the queues at least as new as the ConfigMaps are now. Concurrent callers share one read."""
        asked_at = self._clock.monotonic()
        async with self._lock:
            if self._read_at > asked_at:
                return
            started = self._clock.monotonic()
            found = [await self._client.get(CONFIG_MAPS, self._namespace, name) for name in configmaps.NAMES]
            self._read_at, maps = started, [each for each in found if each]
            if (versions := [each["metadata"]["resourceVersion"] for each in maps]) != self._versions:
                self._versions = versions
                await self._apply(maps)

    async def _apply(self, maps: list[Obj]) -> None:
        about, where = maps[-1] if maps else None, ""
        try:
            settings = configmaps.settings_of(maps)
            about, where = settings.source or about, f"{settings.key}: "
            follows, self._hot_refresh = self._hot_refresh, settings.hot_refresh
            if not (follows or settings.hot_refresh or settings.saved or settings.text == self._text):
                message = "Hot refresh is off: restart Sluice, or use `sluice queues save`"
                self._report(about, "QueuesNotReloaded", message)
                return
            text = settings.text if settings.text.strip() else validation.DEFAULT_FILE
            tree, warnings = await _parse(text)
        except ValueError as error:
            self.problem = f"{where}{error}"
            outcome = (
                "The last good queues stay in force" if self._text else "Applications wait until it is mended"
            )
            self._report(about, "InvalidQueues", f"{self.problem}. {outcome}")
            return
        self.problem = ""
        for warning in warnings:
            self._report(about, "QueuesWarning", f"{where}{warning}")
        if settings.unused:
            self._report(
                about, "QueuesWarning", f"These keys have no effect in Sluice: {', '.join(settings.unused)}"
            )
        if text != self._text:
            self._text = text
            self._queue_tree.configure(tree)
            self._report(about, "QueuesLoaded", f"Queues in force: {len(tree.queues)}", warning=False)
            for listener in self.listeners:
                listener()

    def _report(self, about: Obj | None, reason: str, message: str, *, warning: bool = True) -> None:
        logger.log(logging.WARNING if warning else logging.INFO, "YuniKorn's queues: %s", message)
        if about:
            self._events.record(Event(about, reason, message, warning, routine=False))

    async def _save(self) -> None:
        draining = _QUEUES.dump_json(list(self._queue_tree.draining.values())).decode()
        content = {_FILE: self._text, _DRAINING: draining, _PROBLEM: self.problem}
        if content == self._saved:
            return
        metadata = {"namespace": self._own_namespace, "name": _SAVED_MAP}
        files = {f"{key}.gz": configmaps.compressed(content[key]) for key in (_FILE, _DRAINING)}
        body = {"metadata": metadata, "data": {_PROBLEM: self.problem}, "binaryData": files}
        await self._client.apply(CONFIG_MAPS, {**CONFIG_MAPS.type_meta, **body})
        self._saved = content
