"""Keys that need reconciling. A key is never reconciled twice at once, and marking it again costs nothing."""

import asyncio
import enum
import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from sluice.clock import REAL_CLOCK, Clock
from sluice.kube.client import ApiError

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_FIRST_RETRY, _OUTAGE_RETRY, _LAST_RETRY = 0.1, 3.0, 60.0  # seconds
_TRICKLE = 0.5  # seconds between two reports under load


class Priority(enum.IntEnum):
    DECISIONS = 0
    CHANGES = 1
    REPORTS = 2  # what only informs people goes last, and a few at a time


class WorkQueue(Generic[K]):
    def __init__(
        self,
        reconcile: Callable[[K, Priority], Awaitable[None]],
        *,
        workers: int,
        reporters: int,
        loaded: Callable[[], bool] = lambda: False,
        patience: float = math.inf,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        """While the API server is `loaded`, reports only trickle, until they have waited `patience` seconds."""
        self._reconcile, self._loaded, self._patience = reconcile, loaded, patience
        self._clock = clock
        self._trickle: asyncio.TimerHandle | None = None
        self._workers, self._reporters = workers, reporters
        # Each key with the time at which it joined.
        self._lanes: dict[Priority, OrderedDict[K, float]] = {lane: OrderedDict() for lane in Priority}
        self._wanted: dict[K, Priority] = {}  # a running key is here, and in no lane, until it returns
        self._running: dict[K, Priority] = {}  # with the most urgent lane that it stands in for
        self._failures: dict[K, int] = {}
        self._timers: dict[tuple[K, Priority], asyncio.TimerHandle] = {}
        self._wake = asyncio.Event()

    def add(self, key: K, lane: Priority = Priority.CHANGES) -> None:
        if (current := self._wanted.get(key)) is not None:
            if current <= lane:
                return
            self._lanes[current].pop(key, None)
        self._wanted[key] = lane
        if key not in self._running:
            self._lanes[lane][key] = self._clock.monotonic()
            self._wake.set()

    def add_after(self, key: K, delay: float, lane: Priority = Priority.CHANGES) -> None:
        """Only a key's earliest timer in a lane is kept, so each reconcile must ask again for what it waits on."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get((key, lane)):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[key, lane] = loop.call_later(delay, self._ring, key, lane)

    def caught_up(self, key: K) -> None:
        """The running reconcile is about to read all that the key was marked for."""
        self._running[key] = min(self._running[key], self._wanted.pop(key, Priority.REPORTS))

    def cancel_timer(self, key: K) -> None:
        for lane in Priority:
            if timer := self._timers.pop((key, lane), None):
                timer.cancel()

    def _ring(self, key: K, lane: Priority) -> None:
        del self._timers[key, lane]
        self.add(key, lane)

    async def run(self) -> None:
        try:
            await self._dispatch()
        finally:
            while self._timers:
                self._timers.popitem()[1].cancel()

    async def _dispatch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                for lane, keys in self._lanes.items():
                    while keys and len(self._running) < self._workers and self._may_start(lane):
                        key, _ = keys.popitem(last=False)
                        del self._wanted[key]
                        self._running[key] = lane
                        tasks.create_task(self._attempt(key, lane))
                await self._wake.wait()

    def _may_start(self, lane: Priority) -> bool:
        if lane is not Priority.REPORTS:
            return True
        if sum(running is Priority.REPORTS for running in self._running.values()) >= self._reporters:
            return False
        if (
            not self._loaded()
            or self._clock.monotonic() - next(iter(self._lanes[lane].values())) >= self._patience
        ):
            return True
        if self._trickle:
            return False
        self._trickle = asyncio.get_running_loop().call_later(_TRICKLE, self._drip)
        return True

    def _drip(self) -> None:
        self._trickle = None
        self._wake.set()

    async def _attempt(self, key: K, lane: Priority) -> None:
        try:
            await self._reconcile(key, lane)
            self._failures.pop(key, None)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            outage = isinstance(error, ApiError) and (error.transient or error.status == 409)
            delay = min(_FIRST_RETRY * 2 ** min(failures - 1, 10), _OUTAGE_RETRY if outage else _LAST_RETRY)
            # An outage is logged once, by the watches. Any other failure is, ever less often.
            unreachable = isinstance(error, ApiError) and error.status == 0
            level = logging.DEBUG if unreachable or failures.bit_count() > 1 else logging.WARNING
            unexpected = not isinstance(error, ApiError)
            logger.log(level, "%s: %s; trying again in %.1f s", key, error, delay, exc_info=unexpected)
            self.add_after(key, delay, self._running[key])
        finally:
            del self._running[key]
            if (again := self._wanted.get(key)) is not None:
                self._lanes[again][key] = self._clock.monotonic()
            self._wake.set()
