"""What a new leader knows before it decides, whatever its watches have missed."""

import asyncio
import contextlib
from collections import Counter
from types import SimpleNamespace

import pytest

from sluice.api.resources import NODES, WORKLOADS
from sluice.kube.catch_up import catch_up
from sluice.kube.informers import Informers
from sluice.kube.store import Store
from sluice.translate.records import ObjectRecord
from tests.clocks import LoopClock, in_virtual_time
from tests.kube.faulty_server import HANG, LOST_REPLY, FaultyServer, is_later_page, running


@contextlib.asynccontextmanager
async def standing_by():
    """Watching ten Workloads, which come in five pages. The cluster's version has moved on since their last event."""
    server, store = FaultyServer(page_size=2), Store({WORKLOADS: ObjectRecord}, LoopClock())
    for number in range(10):
        server.put(WORKLOADS, str(number))
    informers = Informers(server.client(), store, LoopClock(), kopf_kinds=())

    async def take_over():
        server.requests.clear()
        await catch_up(informers, server.client())
        return Counter(request.method for request in server.requests)

    def stored():
        return {record.key.name: str(record.version) for record in store.all(WORKLOADS)}

    def current():
        return {name: obj["metadata"]["resourceVersion"] for name, obj in server.objects["workloads"].items()}

    async with running(informers.run()):
        await asyncio.sleep(1)
        server.put(NODES, "another-kind")
        yield SimpleNamespace(server=server, take_over=take_over, is_current=lambda: stored() == current())


@in_virtual_time
async def test_a_watch_that_delivers_a_new_leaders_own_write_ends_the_listing():
    async with standing_by() as scene:
        assert await scene.take_over() == {"GET": 1, "PATCH": 2}


@in_virtual_time
async def test_a_watch_that_is_at_the_listings_version_needs_no_write():
    async with standing_by() as scene:
        scene.server.put(WORKLOADS, "0")
        assert (await scene.take_over(), scene.is_current()) == ({"GET": 1}, True)


@pytest.mark.parametrize("fault", [None, 403, HANG, LOST_REPLY])
@in_virtual_time
async def test_a_watch_that_is_held_back_is_replaced_after_a_whole_listing(fault):
    async with standing_by() as scene:
        scene.server.mute_watches(WORKLOADS)
        scene.server.put(WORKLOADS, "7")
        scene.server.delete_silently(WORKLOADS, "8")
        scene.server.fault = lambda request: fault if request.method == "PATCH" else None
        assert ((await scene.take_over())["GET"], scene.is_current()) == (5, True)
        await asyncio.sleep(0.1)
        scene.server.put(WORKLOADS, "later")
        await asyncio.sleep(0.1)
        assert scene.is_current()


@in_virtual_time
async def test_a_listing_that_fails_beside_a_held_back_watch_starts_over():
    async with standing_by() as scene:
        scene.server.mute_watches(WORKLOADS)
        scene.server.delete_silently(WORKLOADS, "8")
        faults = iter([410])
        scene.server.fault = lambda request: next(faults, None) if is_later_page(request) else None
        await scene.take_over()
        assert scene.is_current()


@in_virtual_time
async def test_only_the_first_request_may_be_answered_from_the_cache():
    server, store = FaultyServer(page_size=1), Store({WORKLOADS: ObjectRecord}, LoopClock())
    for name in "ab":
        server.put(WORKLOADS, name)
    faults = iter([410])
    server.fault = lambda request: next(faults, None) if is_later_page(request) else None
    informers = Informers(server.client(), store, LoopClock(), kopf_kinds=())
    informers.reflectors[WORKLOADS].list_from_cache = True
    async with running(informers.run()):
        await store.synced.wait()
        await catch_up(informers, server.client())
    cached = [
        "resourceVersionMatch" in request.params for request in server.requests if request.method == "GET"
    ]
    assert cached == [True, False, False, False, False]


@in_virtual_time
async def test_a_watch_from_before_a_restore_of_etcd_proves_nothing():
    async with standing_by() as scene:
        scene.server.send(WORKLOADS, {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "99"}}})
        await asyncio.sleep(1)
        scene.server.put(WORKLOADS, "7", silently=True)
        await scene.take_over()
        assert scene.is_current()


@in_virtual_time
async def test_a_listing_that_began_before_the_last_write_proves_nothing():
    async with standing_by() as scene:
        faults = iter([429])
        scene.server.fault = lambda request: next(faults, None) if is_later_page(request) else None
        scene.server.send(WORKLOADS, "garbage")
        await asyncio.sleep(1)  # The first page is stored, and the second is throttled.
        scene.server.put(WORKLOADS, "0", silently=True)
        await scene.take_over()
        assert scene.is_current()
