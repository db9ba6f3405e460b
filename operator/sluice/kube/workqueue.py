"""A priority queue of keys to reconcile. No key is reconciled twice at once, and adding it again is free."""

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
_REPORT_PAUSE = 0.5  # seconds between two reports under load
_NEARLY_IDLE = 8  # keys that are being processed
_LONGEST_DEFERRAL = 10.0  # seconds, after which a deferred key goes before all others


class Priority(enum.IntEnum):
    DECISIONS = 0
    CHANGES = 1
    DEFERRED = 2  # writes that wait until the workers are nearly idle, or until they are overdue
    REPORTS = 3  # writes that only inform people go last, and a few at a time


class WorkQueue(Generic[K]):
    def __init__(
        self,
        reconcile: Callable[[K, Priority], Awaitable[None]],
        *,
        workers: int,
        report_workers: int,
        loaded: Callable[[], bool] = lambda: False,
        max_report_delay: float = math.inf,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        """While the API server is `loaded`, reports are spaced out, for up to `max_report_delay` seconds."""
        self._reconcile, self._loaded, self._max_report_delay = reconcile, loaded, max_report_delay
        self._clock = clock
        self._report_pause: asyncio.TimerHandle | None = None
        self._workers, self._report_workers = workers, report_workers
        # The keys that wait, with the time at which each was added.
        self._queues = {priority: OrderedDict[K, float]() for priority in Priority}
        # A deferred key keeps its place when it is also added at another priority, or steady changes
        # would put it off for ever.
        self._deferred = self._queues[Priority.DEFERRED]
        # A key that is added while it is processed is dirty, but joins a queue only when that ends.
        self._dirty: dict[K, Priority] = {}
        self._processing: dict[K, Priority] = {}  # with the priority at which a failure is retried
        self._failures: dict[K, int] = {}
        # Each is kept with the time when it is due, which uvloop's handle of a very short delay cannot tell.
        self._timers: dict[tuple[K, Priority], tuple[float, asyncio.Handle]] = {}
        self._wake = asyncio.Event()

    def add(self, key: K, priority: Priority = Priority.CHANGES) -> None:
        if priority is Priority.DEFERRED:
            self._deferred.setdefault(key, self._clock.monotonic())
            self._wake.set()
            return
        if (current := self._dirty.get(key)) is not None:
            if current <= priority:
                return
            self._queues[current].pop(key, None)
        self._dirty[key] = priority
        if key not in self._processing:
            self._queues[priority][key] = self._clock.monotonic()
            self._wake.set()

    def add_after(self, key: K, delay: float, priority: Priority = Priority.CHANGES) -> None:
        """Only the earliest timer of a key and priority is kept, so each reconcile must set its timers again."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if (key, priority) in self._timers:
            set_for, timer = self._timers[key, priority]
            if set_for <= due:
                return
            timer.cancel()
        self._timers[key, priority] = due, loop.call_later(delay, self._timer_fired, key, priority)

    def clear_dirty(self, key: K) -> None:
        """Drops the adds since this reconcile began, which is about to read the state and so covers them.

        If it fails, it is retried at the most urgent of their priorities and its own.
        """
        self._processing[key] = min(self._processing[key], self._dirty.pop(key, Priority.REPORTS))

    def cancel_timer(self, key: K) -> None:
        for priority in Priority:
            if (key, priority) in self._timers:
                _, timer = self._timers.pop((key, priority))
                timer.cancel()

    def _timer_fired(self, key: K, priority: Priority) -> None:
        del self._timers[key, priority]
        self.add(key, priority)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._wake.clear()
                    self._dispatch(tasks)
                    await self._wake.wait()
        finally:
            for _, timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    def _dispatch(self, tasks: asyncio.TaskGroup) -> None:
        while len(self._processing) < self._workers and (found := self._next()):
            key, priority = found
            del self._queues[priority][key]
            if priority is not Priority.DEFERRED:
                del self._dirty[key]
            elif key in self._dirty:  # It rejoins its other queue when this reconcile ends.
                del self._queues[self._dirty[key]][key]
            self._processing[key] = priority
            tasks.create_task(self._attempt(key, priority))

    def _next(self) -> tuple[K, Priority] | None:
        deferred = next((key for key in self._deferred if key not in self._processing), None)
        if deferred is not None and self._clock.monotonic() - self._deferred[deferred] >= _LONGEST_DEFERRAL:
            return deferred, Priority.DEFERRED
        for priority in (Priority.DECISIONS, Priority.CHANGES):
            if keys := self._queues[priority]:
                return next(iter(keys)), priority
        if deferred is not None and len(self._processing) < _NEARLY_IDLE:
            return deferred, Priority.DEFERRED
        if (keys := self._queues[Priority.REPORTS]) and self._may_report():
            return next(iter(keys)), Priority.REPORTS
        return None

    def _may_report(self) -> bool:
        if sum(each is Priority.REPORTS for each in self._processing.values()) >= self._report_workers:
            return False
        oldest = next(iter(self._queues[Priority.REPORTS].values()))
        if not self._loaded() or self._clock.monotonic() - oldest >= self._max_report_delay:
            return True
        if self._report_pause:
            return False
        self._report_pause = asyncio.get_running_loop().call_later(_REPORT_PAUSE, self._end_report_pause)
        return True

    def _end_report_pause(self) -> None:
        self._report_pause = None
        self._wake.set()

    async def _attempt(self, key: K, priority: Priority) -> None:
        try:
            await self._reconcile(key, priority)
            self._failures.pop(key, None)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            outage = isinstance(error, ApiError) and (error.transient or error.status == 409)
            delay = min(_FIRST_RETRY * 2 ** min(failures - 1, 10), _OUTAGE_RETRY if outage else _LAST_RETRY)
            # The watches log an outage. Any other failure is logged the 1st, 2nd, 4th, 8th... time.
            unreachable = isinstance(error, ApiError) and error.status == 0
            level = logging.DEBUG if unreachable or failures.bit_count() > 1 else logging.WARNING
            unexpected = not isinstance(error, ApiError)
            logger.log(level, "%s: %s; trying again in %.1f s", key, error, delay, exc_info=unexpected)
            self.add_after(key, delay, self._processing[key])
        finally:
            del self._processing[key]
            if (again := self._dirty.get(key)) is not None:
                self._queues[again][key] = self._clock.monotonic()
            self._wake.set()


class TokenBucket:
    """Limits a rate, and allows a burst."""

    def __init__(self, rate: float, burst: int) -> None:
        self._rate, self._burst = rate, burst
        self._full_at = float("-inf")

    def spare(self, now: float) -> int:
        """Returns the number of tokens that could be used at once."""
        return max(0, int(self._burst - max(0.0, self._full_at - now) * self._rate + 1e-6))

    def reserve(self, now: float) -> float:
        """Takes a token, and returns the seconds until it may be used."""
        self._full_at = max(self._full_at, now) + 1 / self._rate
        return max(0.0, self._full_at - now - self._burst / self._rate)

    def take(self, now: float) -> bool:
        """Takes a token only if one can be used at once."""
        if spare := self.spare(now):
            self.reserve(now)
        return bool(spare)
