"""Long passes, cut into slices so that the webhooks and the Lease get their turns."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_SLICE = 0.005  # seconds
# The first exceeds the objects in a page of a listing. A full collection cannot be sliced, so it is made rare.
GC_THRESHOLDS = (40_000, 1, 200)


async def time_sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """Other tasks run between two items, never between taking one and handling it."""
    pause_at = time.monotonic() + _SLICE
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE
