"""Keeps a copy of one kind up to date by listing and then watching it, as client-go's Reflector does."""

import abc
import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.clock import REAL_CLOCK, Clock
from sluice.kube.client import ApiError, Client

_PAGE_TRIES = 5
_SHORT_WATCH = 1.0  # seconds. A watch that ends sooner is not renewed at once
# Any version will do. The usual way to say so, version 0, would turn off paging.
_FROM_CACHE = {"resourceVersion": "1", "resourceVersionMatch": "NotOlderThan"}


def retry_delays() -> Iterator[float]:
    """Yields the seconds to wait after each of a series of failures."""
    return itertools.chain((0.2, 0.5, 1.0, 1.0), itertools.repeat(2.0))


def can_resume(error: ApiError) -> bool:
    """Whether a watch that could not be opened may be tried again from the same version.

    An API server that did not answer may come back with its etcd restored, and a resumed watch would not
    say so. The other statuses can be about the version itself.
    """
    return error.status not in (0, 404, 410, 504)


class Reflector(abc.ABC):
    """A subclass says what to do with listings, events and failures."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        namespace: str = "",
        *,
        field_selector: str = "",
        label_selector: str = "",
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self.resource, self.namespace = resource, namespace
        self.version: str | None = None  # where the next watch resumes, or None if a listing is due
        self._client, self._clock = client, clock
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._selectors = {name: selector for name, selector in selectors.items() if selector}
        self._task: asyncio.Task[None] | None = None
        self.list_from_cache = False  # Whether the next listing, and only that one, may be out of date.

    @abc.abstractmethod
    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        """Reads all pages of a listing. An object that they lack was deleted while nothing watched it."""

    @abc.abstractmethod
    def apply(self, event: Obj) -> None:
        """Handles an ADDED, MODIFIED or DELETED event."""

    @abc.abstractmethod
    def report(self, error: ApiError | None) -> None:
        """Is given the outcome of each request: its error, or None. An expired version is no error."""

    async def run(self) -> None:
        """Lists and watches until it is cancelled, through any outage."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._task = tasks.create_task(self._list_and_watch())
                await asyncio.wait([self._task])

    def relist(self) -> None:
        """Starts over. No page or event of an earlier request is delivered after this call."""
        self.version = None
        self.rewatch()

    def rewatch(self) -> None:
        """Gives up the request that is under way, and goes on from the last version."""
        if self._task:
            self._task.cancel()

    async def _list_and_watch(self) -> None:
        delays = retry_delays()
        while True:
            try:
                if self.version is None:
                    await self.list()
                opened_at = self._clock.monotonic()
                if self.version is not None:  # a subclass may find nothing to list
                    await self.watch()
            except ApiError as error:
                if not can_resume(error):
                    self.version = None
                await self._back_off(error, next(delays))
            else:
                if self._clock.monotonic() - opened_at < _SHORT_WATCH:
                    await asyncio.sleep(next(delays))
                else:
                    delays = retry_delays()

    async def _back_off(self, error: ApiError, delay: float) -> None:
        self.report(None if error.status == 410 else error)
        await asyncio.sleep(max(delay, error.retry_after))

    async def list(self) -> None:
        """Lists once. Raises ApiError."""
        await self.replace(self.pages())

    async def pages(self) -> AsyncGenerator[Obj, None]:
        """Yields a listing, and moves `version` there once all of it has been taken."""
        cached, self.list_from_cache = _FROM_CACHE if self.list_from_cache else {}, False
        yield (page := await self._page(self._selectors | cached))
        while token := page["metadata"].get("continue"):
            yield (page := await self._page(self._selectors | {"continue": token}))
        self.version = page["metadata"]["resourceVersion"]

    async def _page(self, params: dict[str, str]) -> Obj:
        """Asks a busy API server again for the same page, since a long listing might otherwise never end."""
        delays = itertools.islice(retry_delays(), _PAGE_TRIES - 1)
        while True:
            try:
                page = await self._client.page(self.resource, self.namespace, params, tries=1)
            except ApiError as error:
                if not (error.status and error.transient and (delay := next(delays, 0))):
                    raise
                await self._back_off(error, delay)
            else:
                self.report(None)
                return page

    async def watch(self) -> None:
        """Follows one watch request to its end. Raises ApiError."""
        params = self._selectors | {"resourceVersion": self.version or ""}
        async with self._client.watch(self.resource, self.namespace, params) as events:
            self.report(None)
            try:
                async for event in events:
                    self.version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self.apply(event)
            except ApiError:
                self.version = None  # events may have been lost
                raise
