"""Runs Kopf, and makes up for what it leaves to the operator.

Kopf reports neither the end of a listing nor what was deleted while a watch was broken. So whenever Kopf
lists a kind, the informers compare the store with a listing of their own.

Kopf stops at an error in a watch, resumes its watches after a restore of etcd, and finds a new kind only by
watching every CRD in the cluster. In each of these cases Kopf alone is restarted, while the rest runs on.
"""

import asyncio
import contextlib
import logging
import math
import signal
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator
from typing import Any

import aiohttp
import kopf

from sluice.api.resources import Resource
from sluice.kube.client import PAGE_SIZE, WATCH_SECONDS, WATCH_TIMEOUT_SECONDS, ApiError, refusal
from sluice.kube.informers import Informers
from sluice.kube.reflector import can_resume, retry_delays
from sluice.manager import handlers

logger = logging.getLogger(__name__)

_RESTART_PAUSE = 1  # seconds between two runs of Kopf
_QUIET_AFTER_DISCOVERY = 5  # seconds without a request, after which Kopf's discovery counts as ended
_CANCEL_AGAIN = 3  # seconds that a cancelled task is given to end


class KopfRunner:
    def __init__(self, informers: Informers, *, start: handlers.Hook, stop: handlers.Hook) -> None:
        """`start` is called by each run of Kopf, and `stop` by the one that a signal ends."""
        self._informers, self._client = informers, informers.client
        self._start, self._stop = start, stop
        self._signalled = asyncio.Event()
        self._requested: set[Resource] = set()  # the kinds that this run of Kopf has asked for
        self._requesters: set[asyncio.Task[Any]] = set()  # its tasks that have sent a request
        self._unanswered = 0  # its requests that are under way
        self._answered_at = math.inf  # when the last one ended

    @property
    def _kinds(self) -> list[Resource]:
        return [kind for kind in self._informers.kopf_kinds if kind in self._informers.store.resources]

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT."""
        # Kopf logs every retry as an error, while WatchHealth logs an outage once. Handlers' errors stay.
        logging.getLogger("kopf").setLevel(logging.CRITICAL)
        logging.getLogger("kopf.objects").setLevel(logging.WARNING)
        while not self._signalled.is_set():
            self._informers.restart_kopf.clear()
            self._requested, self._requesters, self._answered_at = set(), set(), math.inf
            async with self._client.session(self._observe) as session, _closing_watches():
                await self._run_once(session)

    async def _run_once(self, session: aiohttp.ClientSession) -> None:
        """Does without `kopf.operator`, which ends by cancelling every newer task, Sluice's own included."""
        registry = handlers.new_registry(self._kinds, self._informers, session, self._start, self._cleanup)
        roots = await kopf.spawn_tasks(
            registry=registry, settings=_settings(), standalone=True, clusterwide=True
        )
        endings = (self._signalled.wait(), self._informers.restart_kopf.wait(), self._await_missed_kind())
        tasks = [*roots, *map(asyncio.create_task, endings)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            # This run of Kopf takes no more signals. One that it has just taken shows after the pause.
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._signalled.set)
            if not _took_signal(roots):
                await asyncio.sleep(_RESTART_PAUSE)
            if _took_signal(roots):
                self._signalled.set()
        finally:
            # Kopf runs its cleanup handlers once its root tasks are cancelled. After a failure it leaves its
            # other watchers running.
            outcomes = await _cancel(tasks)
            await _cancel(self._requesters)
        if error := next((outcome for outcome in outcomes if isinstance(outcome, Exception)), None):
            logger.info("Restarting Kopf's watches after %r", error)

    async def _cleanup(self) -> None:
        if self._signalled.is_set():
            await self._stop()

    async def _await_missed_kind(self) -> None:
        """Returns when the cluster serves a kind that it did not when Kopf ran its discovery."""
        while True:
            await asyncio.sleep(1)
            # Kopf asks for all its kinds at once when its discovery ends. If that found none, it falls silent.
            quiet = self._informers.clock.monotonic() - self._answered_at > _QUIET_AFTER_DISCOVERY
            discovered = self._requested or (quiet and not self._unanswered)
            for kind in [kind for kind in self._kinds if discovered and kind not in self._requested]:
                with contextlib.suppress(ApiError):
                    if not await self._client.serves(kind):
                        self._informers.relist(kind)  # its CRD has gone, and this drops its objects
                    elif kind not in self._requested:
                        return

    async def _observe(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """An aiohttp middleware that follows Kopf's requests. It changes neither them nor their answers."""
        if task := asyncio.current_task():
            self._requesters.add(task)
        kind = next((kind for kind in self._kinds if request.url.path.endswith(kind.path())), None)
        if kind:
            self._requested.add(kind)
        self._unanswered += 1
        try:
            response = await send(request)
            error = None if response.status == 200 else refusal(response, await response.read())
        except (aiohttp.ClientError, TimeoutError) as cause:
            self._report(kind, request, self._client.unreachable(cause))
            raise
        finally:
            self._unanswered -= 1
            self._answered_at = self._informers.clock.monotonic()
        self._report(kind, request, error)
        if response.status == 401:
            # Kopf would give up its session for good. The session reads a new token by itself.
            raise aiohttp.ClientConnectionError
        return response

    def _report(self, kind: Resource | None, request: aiohttp.ClientRequest, error: ApiError | None) -> None:
        health = self._informers.health
        if kind is None:
            # Until its discovery succeeds, Kopf watches nothing. A 404 is an answer there.
            for each in self._kinds:
                health.report(each, None if error and error.status == 404 else error)
            return
        health.report(kind, None if error and error.status == 410 else error)
        if "watch" in request.url.query:
            if error and not can_resume(error):
                self._informers.restart_kopf.set()
        elif not error and "continue" not in request.url.query:
            # The first page fixes the version from which Kopf will watch, and this listing is no older.
            self._informers.relist(kind)


def _took_signal(roots: Collection[asyncio.Task[Any]]) -> bool:
    """Kopf's root tasks run until they fail, except for the one that waits for a signal."""
    return any(task.done() and not task.cancelled() and not task.exception() for task in roots)


async def _cancel(tasks: Collection[asyncio.Task[Any]]) -> list[object]:
    """Cancels until they end, since Kopf swallows a cancellation that comes while it closes a watch."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_CANCEL_AGAIN)
    return list(await asyncio.gather(*tasks, return_exceptions=True))


@contextlib.asynccontextmanager
async def _closing_watches() -> AsyncIterator[None]:
    """Closes the generators of Kopf's watches, which it abandons if it is cancelled while it hands on an event.

    The garbage collector would close each at the same time as those nested in it, which logs tracebacks.
    """
    watches: list[AsyncGenerator[Any, Any]] = []
    register = sys.get_asyncgen_hooks().firstiter

    def note(generator: AsyncGenerator[Any, Any]) -> None:
        if getattr(generator, "__name__", "") == "infinite_watch":
            watches.append(generator)
        if register:
            register(generator)

    sys.set_asyncgen_hooks(firstiter=note)
    try:
        yield
    finally:
        sys.set_asyncgen_hooks(firstiter=register)
        for watch in watches:
            await watch.aclose()


class _NoDiffBase(kopf.DiffBaseStorage):
    """Spares Kopf from copying and comparing every object, for kinds of handler that Sluice does not have."""

    def build(self, *, body: kopf.Body, extra_fields: Any = None) -> kopf.BodyEssence:
        return {}

    def fetch(self, *, body: kopf.Body) -> None:
        return None

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return None


class _EndlessBackoff:
    """Kopf stops when its delays run out, and iterates over them anew for each request."""

    def __iter__(self) -> Iterator[float]:
        return retry_delays()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None  # or Kopf kills the process some time after a restart
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Sluice may not list CRDs, and their schemas are large
    settings.watching.chunk_size = PAGE_SIZE
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_TIMEOUT_SECONDS
    settings.networking.request_timeout = 60
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = _EndlessBackoff()
    settings.queueing.idle_timeout = 1
    settings.persistence.finalizer = "sluice.dev/never-set"  # Kopf strips this one from whatever it watches
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    return settings
