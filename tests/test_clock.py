import asyncio
import math

import pytest

from sluice.clock import wait_until_set
from tests.clocks import in_virtual_time


@pytest.mark.parametrize("turns", range(4))
@in_virtual_time
async def test_a_loop_that_is_cancelled_as_it_is_woken_ends(turns):
    """Or a standby that has just got the Lease would go on standing by."""
    event = asyncio.Event()

    async def follow():
        while True:
            event.clear()
            await wait_until_set(event, 10)

    task = asyncio.create_task(follow())
    await asyncio.sleep(1)
    event.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.sleep(1)
    assert task.cancelled()


@pytest.mark.parametrize(("seconds", "lasts"), [(-1, 0), (3, 3), (math.inf, 5), (None, 5)])
@in_virtual_time
async def test_the_wait_ends_with_the_event_or_the_time(seconds, lasts):
    event, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.call_later(5, event.set)
    began = loop.time()
    await wait_until_set(event, seconds)
    assert loop.time() - began == lasts
