"""The task that keeps a worker connected."""

import asyncio

import pytest

from sluice.controllers.multicluster.worker import Worker
from sluice.kube.client import ApiError
from tests.clocks import in_virtual_time


class FailingWorker(Worker):
    """Each connection fails after one second, and its watch then takes another to end."""

    def __init__(self, error):
        super().__init__("worker", None, None, None, None, changed=int)
        self._error = error

    async def _read_kubeconfig(self):
        return b""

    async def _connect(self, kubeconfig):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            await asyncio.sleep(1)
            raise self._error

    async def _watch(self):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(1)


@pytest.mark.parametrize("error", [ApiError(0, "Unreachable", "timed out"), KeyError("status")])
@pytest.mark.parametrize("cancelled_at", [0.5, 1, 1.5, 2, 2.5])
@in_virtual_time
async def test_it_ends_even_if_it_is_cancelled_while_its_connection_fails(error, cancelled_at):
    task = asyncio.create_task(FailingWorker(error).run())
    await asyncio.sleep(cancelled_at)
    task.cancel()
    await asyncio.wait([task], timeout=2)
    ended = task.cancelled()
    while task.cancel():
        await asyncio.wait([task], timeout=0.7)
    assert ended
