"""What restarts of Kopf leave behind. Its API server here ends every watch on LocalQueues with an error."""

import asyncio
import signal
from types import SimpleNamespace

import pytest
from aiohttp import web

from sluice.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, NAMESPACES
from sluice.clock import Clock
from sluice.kube.client import Client
from sluice.kube.informers import Informers
from sluice.kube.store import Store
from sluice.manager import kopf_runner
from sluice.manager.servers import serve
from sluice.translate.records import ObjectRecord

KINDS = (CLUSTER_QUEUES, LOCAL_QUEUES)
VERSION = {"version": CLUSTER_QUEUES.version}


def discovery(*kinds):
    common = {"singularName": "", "namespaced": False, "verbs": ["list", "watch"]}
    return {"resources": [{"name": kind.plural, "kind": kind.kind, **common} for kind in kinds]}


DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/apis": {"groups": [{"name": CLUSTER_QUEUES.group, "versions": [VERSION], "preferredVersion": VERSION}]},
    NAMESPACES.root: discovery(NAMESPACES),
    CLUSTER_QUEUES.root: discovery(*KINDS),
}


async def restart_and_signal(delay):
    """Sends SIGTERM `delay` seconds after the third failure. Returns the stops, and the tasks left over."""
    failures, stops, ended = asyncio.Queue(), [], asyncio.Event()

    async def answer(request):
        if "watch" not in request.query:
            return web.json_response(DISCOVERY.get(request.path, {"metadata": {"resourceVersion": "1"}}))
        if request.path == CLUSTER_QUEUES.path():
            await ended.wait()
        failures.put_nowait(None)
        return web.json_response({"type": "ERROR", "object": {"code": 500}})

    async def start():
        pass

    async def stop():
        stops.append(None)

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with asyncio.timeout(60), serve("api", app, ("127.0.0.1", 0)) as port:
        credentials = SimpleNamespace(
            server=f"http://127.0.0.1:{port}", tls=False, proxy=None, sign=lambda request, send: send(request)
        )
        async with Client(credentials) as client:
            informers = Informers(
                client, Store(dict.fromkeys(KINDS, ObjectRecord)), Clock(), kopf_kinds=KINDS
            )
            running = asyncio.create_task(kopf_runner.KopfRunner(informers, start=start, stop=stop).run())
            for _ in range(3):
                await failures.get()
            await asyncio.sleep(delay)
            assert stops == []
            signal.raise_signal(signal.SIGTERM)
            await running
        ended.set()
    return len(stops), asyncio.all_tasks() - {asyncio.current_task()}


@pytest.mark.parametrize("delay", [0, 0.05], ids=["as Kopf fails", "in the pause"])
def test_restarts_leak_no_task_stop_nothing_else_and_lose_no_signal(delay, monkeypatch):
    monkeypatch.setattr(kopf_runner, "_RESTART_PAUSE", 0.3)
    assert asyncio.run(restart_and_signal(delay)) == (1, set())
