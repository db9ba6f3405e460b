"""The operator's one source of time, passed to whatever needs it so that tests can set it."""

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
