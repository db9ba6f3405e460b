"""Turns the feed into overviews. Each is worked out in a thread, on a ClusterCopy of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from sluice.api.config import Configuration
from sluice.api.resources import CONFIG_MAPS, EVENTS
from sluice.errors import UserError
from sluice.kube.client import Client
from sluice.kube.store import Store
from sluice.state.watched_kinds import new_store
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.dashboard.feed import Feed
from sluice.tools.dashboard.overview import Overview, build_overview
from sluice.tools.explain.cache import SyncCache

_TIMEOUT = 30.0  # seconds
# Seconds between two overviews. Estimates age even if nothing happens, so the pause has a limit.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0


class Refresher:
    def __init__(self, client: Client, configuration: Configuration, store: Store, feed: Feed) -> None:
        self._client, self._configuration, self._store, self.feed = client, configuration, store, feed
        self._failure, self._cache = "", SyncCache()

    @classmethod
    async def open(cls, client: Client, configuration: Configuration, namespace: str) -> Self:
        store = await new_store(configuration, client)
        feed = Feed(client, (*store.resources, EVENTS), namespace)
        await feed.fill()
        return cls(client, configuration, store, feed)

    async def take(self) -> Overview:
        self.feed.changed.clear()
        cluster = ClusterCopy(self._configuration, Store(self._store.readers))
        try:
            async with asyncio.timeout(_TIMEOUT):
                hidden = [] if await cluster.read_yunikorn_queues(self._client) else [CONFIG_MAPS]
        except TimeoutError:
            raise UserError("the API server does not answer") from None
        forbidden = [*self.feed.forbidden, *hidden]
        return await asyncio.to_thread(build_overview, cluster, self.feed.copy(), forbidden, self._cache)

    async def overviews(self, overview: Overview) -> AsyncIterator[Overview]:
        """Yields the overviews after this one, and repeats the last during an outage. The feed must be running."""
        took, loop = 0.0, asyncio.get_running_loop()
        while True:
            await asyncio.sleep(max(_SHORTEST_PAUSE, took))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.feed.changed.wait(), max(_LONGEST_PAUSE, 10 * took))
            started = loop.time()
            if not self.feed.problem:
                try:
                    overview, self._failure = await self.take(), ""
                except UserError as error:
                    self._failure = str(error)
                    self.feed.changed.set()
            took = 0 if self.problem else loop.time() - started
            yield overview

    @property
    def problem(self) -> str:
        """Why the last overview may be out of date."""
        return self.feed.problem or self._failure
