"""Clocks for tests, so that none of them waits for real time to pass."""

import asyncio
import functools

import looptime

from sluice.clock import Clock

NOW = 1_800_000_000


class FakeClock(Clock):
    """Stands still until a test changes `time`."""

    def __init__(self, time=NOW):
        self.time = time

    def now(self):
        return self.time

    def monotonic(self):
        return self.time


class TickingClock(FakeClock):
    """Moves a second at each reading of `monotonic`, so a time-sliced pass pauses after every item."""

    def monotonic(self):
        self.time += 1
        return self.time


class LoopClock(Clock):
    """Follows the event loop of `run_in_virtual_time`."""

    def now(self):
        return NOW + self.monotonic()

    def monotonic(self):
        return asyncio.get_running_loop().time()


def run_in_virtual_time(coroutine):
    """Runs it on an event loop that jumps to its next timer whenever every task waits."""
    a_week = 7 * 86400  # after which a test that still waits fails, instead of hanging
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(start=0, end=a_week)) as runner:
        return runner.run(coroutine)


def in_virtual_time(test):
    """Decorates an async test."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        run_in_virtual_time(test(*args, **kwargs))

    return run
