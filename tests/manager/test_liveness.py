import asyncio
import logging
import time
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from sluice.api.resources import NODES, PODS
from sluice.kube.store import Store
from sluice.manager import kopf_streams
from sluice.translate.records import Record


def test_a_watch_that_fails_is_alive_and_one_that_does_nothing_is_stuck(monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "sluice")  # a command run by an earlier test may have raised it
    followed = kopf_streams.Streams("https://cluster", Store({NODES: Record, PODS: Record}))
    assert followed.stuck() == []

    async def down(_):
        raise aiohttp.ClientConnectionError("refused")

    monkeypatch.setattr(kopf_streams, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 100))
    for _ in range(3):
        request = SimpleNamespace(url=URL("https://cluster/api/v1/pods?watch=true"))
        with pytest.raises(aiohttp.ClientConnectionError):
            asyncio.run(followed.intercept(request, down))

    assert followed.stuck() == ["Node"]
    assert caplog.messages == ["Cannot follow the cluster, and will keep trying: pods: refused"]
