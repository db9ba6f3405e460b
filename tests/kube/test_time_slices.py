import asyncio

from sluice.kube.time_slices import time_sliced
from tests.clocks import FakeClock


def order_of(count, seconds_each):
    """The items of a pass, and where among them another task got its turn."""

    async def scenario():
        order, clock = [], FakeClock()
        asyncio.get_running_loop().call_soon(order.append, "webhook")
        async for item in time_sliced(range(count), clock):
            order.append(item)
            clock.time += seconds_each
        return order

    return asyncio.run(scenario())


def test_a_long_pass_keeps_another_task_waiting_for_milliseconds_only():
    order = order_of(1000, 0.001)
    assert order.index("webhook") < 50
    assert [item for item in order if item != "webhook"] == list(range(1000))


def test_a_short_pass_is_not_interrupted():
    assert order_of(10, 0.00001)[:10] == list(range(10))
