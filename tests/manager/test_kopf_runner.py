"""How Kopf is restarted and stopped when its requests fail or are slow."""

import asyncio
import contextlib
import signal
from types import SimpleNamespace

import kopf
import pytest
import uvloop
from aiohttp import web
from kopf._cogs.aiokits.aiotoggles import ToggleSet
from kopf._cogs.clients import watching

from sluice.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, NAMESPACES
from sluice.clock import Clock
from sluice.kube.client import Client
from sluice.kube.informers import Informers
from sluice.kube.store import Store
from sluice.manager import kopf_runner
from sluice.manager.servers import serve
from sluice.translate.records import ObjectRecord
from tests.clocks import in_virtual_time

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


def unwatched(request):
    return web.json_response(DISCOVERY.get(request.path, {"metadata": {"resourceVersion": "1"}}))


@contextlib.asynccontextmanager
async def kopf_against(answer):
    """Runs Kopf until the block ends, and then sends SIGTERM. Yields the calls of its two hooks."""
    calls = []

    async def start():
        calls.append("start")

    async def stop():
        calls.append("stop")

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with asyncio.timeout(60), serve("api", app, ("127.0.0.1", 0)) as port:
        credentials = SimpleNamespace(
            server=f"http://127.0.0.1:{port}", tls=False, proxy=None, sign=lambda request, send: send(request)
        )
        async with Client(credentials) as client:
            store = Store(dict.fromkeys(KINDS, ObjectRecord))
            informers = Informers(client, store, Clock(), kopf_kinds=KINDS)
            running = asyncio.create_task(kopf_runner.KopfRunner(informers, start=start, stop=stop).run())
            yield calls
            signal.raise_signal(signal.SIGTERM)
            await running


async def hang(request):
    while request.transport:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return web.Response()


async def restart_and_signal(delay):
    """Sends SIGTERM `delay` seconds after the third failure. Returns the stops, and the tasks left over."""
    failures = asyncio.Queue()

    async def answer(request):
        if "watch" not in request.query:
            return unwatched(request)
        if request.path == CLUSTER_QUEUES.path():
            return await hang(request)
        failures.put_nowait(None)
        return web.json_response({"type": "ERROR", "object": {"code": 500}})

    async with kopf_against(answer) as calls:
        for _ in range(3):
            await failures.get()
        await asyncio.sleep(delay)
        assert "stop" not in calls
    return calls.count("stop"), asyncio.all_tasks() - {asyncio.current_task()}


@pytest.mark.parametrize("delay", [0, 0.05], ids=["as Kopf fails", "in the pause"])
def test_restarts_leak_no_task_stop_nothing_else_and_lose_no_signal(delay, monkeypatch):
    monkeypatch.setattr(kopf_runner, "_RESTART_PAUSE", 0.3)
    assert asyncio.run(restart_and_signal(delay)) == (1, set())


def test_a_slow_discovery_is_not_taken_for_one_that_found_nothing(monkeypatch):
    monkeypatch.setattr(kopf_runner, "_QUIET_AFTER_DISCOVERY", 1)
    watched = asyncio.Event()

    async def answer(request):
        if "watch" in request.query:
            watched.set()
            return await hang(request)
        if request.path == "/apis":
            await asyncio.sleep(3.5)
        return unwatched(request)

    async def run():
        async with kopf_against(answer) as calls:
            await watched.wait()
        return calls

    assert asyncio.run(run()) == ["start", "stop"]


@in_virtual_time
async def test_a_task_that_swallows_its_cancellation_does_not_hold_up_the_shutdown():
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await asyncio.wait_for(kopf_runner._cancel([task]), 10)
    assert task.cancelled()


def test_an_abandoned_watch_is_closed_with_the_task_that_it_started(monkeypatch):
    async def events(**_):
        yield {"type": "ADDED"}

    async def abandon():
        async with kopf_runner._closing_watches():
            watch = watching.infinite_watch(
                settings=kopf.OperatorSettings(),
                resource="pods",
                namespace=None,
                operator_paused=ToggleSet(any),
            )
            await anext(watch)
            during = len(asyncio.all_tasks())
        return during, len(asyncio.all_tasks()), watch.ag_frame

    monkeypatch.setattr(watching, "continuous_watch", events)
    assert uvloop.run(abandon()) == (2, 1, None)
