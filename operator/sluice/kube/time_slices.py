"""Cuts long passes into slices, so that the webhooks and the Lease get their turns on the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from sluice.clock import REAL_CLOCK, Clock
from sluice.scheduler.steps import Steps

T = TypeVar("T")

_SLICE = 0.005  # seconds
# A full garbage collection cannot be sliced, so these make it rare. The first threshold exceeds the number
# of Python objects in a page of a listing, so that most pages are freed before the collector walks them.
GC_THRESHOLDS = (40_000, 1, 200)


async def time_sliced(items: Iterable[T], clock: Clock = REAL_CLOCK) -> AsyncIterator[T]:
    """Lets other tasks run between two items, but never between taking an item and handling it."""
    pause_at = clock.monotonic() + _SLICE
    for item in items:
        yield item
        if clock.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = clock.monotonic() + _SLICE


async def run_sliced(steps: Steps[T], clock: Clock = REAL_CLOCK) -> T:
    result: list[T] = []

    def take() -> Steps[None]:
        result.append((yield from steps))

    async for _ in time_sliced(take(), clock):
        pass
    return result[0]
