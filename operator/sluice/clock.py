"""The operator's one source of time, passed to whatever needs it so that tests can set it."""

import asyncio
import contextlib
import math
import time


class Clock:
    def now(self) -> float:
        """Seconds since the epoch, to compare with the timestamps of objects."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds since an arbitrary moment, for timeouts. Setting the system's time does not move it."""
        return time.monotonic()

    def cpu_time(self) -> float:
        """Seconds for which this thread has run."""
        return time.thread_time()


REAL_CLOCK = Clock()


async def wait_until_set(event: asyncio.Event, seconds: float | None) -> None:
    """Returns after that long at the latest.

    In Python 3.11, `asyncio.wait_for` swallows a cancellation that comes just as the event is set.
    """
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()
