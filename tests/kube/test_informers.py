"""The reflector, as the operator's informers use it, while the API server misbehaves."""

import asyncio
import contextlib
import itertools
import logging
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from sluice.api.resources import NODES, POD_GROUPS, WORKLOADS
from sluice.kube.catch_up import catch_up
from sluice.kube.drift_check import DriftCheck
from sluice.kube.informers import Informers
from sluice.kube.store import Store
from sluice.translate.records import ObjectRecord
from tests.clocks import LoopClock, in_virtual_time
from tests.kube.faulty_server import DOWN, HANG, FaultyServer, is_later_page, running


@contextlib.asynccontextmanager
async def watching(fault=lambda _: None, kopf_kinds=()):
    """A second into watching three Nodes, which come in pages of two, and one PodGroup."""
    server, store = (
        FaultyServer(page_size=2),
        Store({NODES: ObjectRecord, POD_GROUPS: ObjectRecord}, LoopClock()),
    )
    for name in "abc":
        server.put(NODES, name)
    server.put(POD_GROUPS, "gang")
    server.fault = fault
    informers = Informers(server.client(), store, LoopClock(), kopf_kinds=kopf_kinds)
    async with running(informers.run()):
        await asyncio.sleep(1)
        yield SimpleNamespace(
            server=server,
            store=store,
            informers=informers,
            health=informers.health,
            nodes=lambda: "".join(sorted(record.key.name for record in store.all(NODES))),
            requests=lambda method: [
                r for r in server.requests if (r.method, r.path) == (method, NODES.path())
            ],
        )


@in_virtual_time
async def test_a_watch_resumes_from_its_last_event_or_bookmark_without_listing():
    async with watching() as scene:
        scene.server.put(NODES, "d")
        scene.server.send(NODES, {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "99"}}})
        await asyncio.sleep(100)
        assert (scene.nodes(), len(scene.requests("GET"))) == ("abcd", 2)
        assert scene.requests("WATCH")[-1].params["resourceVersion"] == "99"
        assert scene.health.stuck() == []


@pytest.mark.parametrize(
    "event",
    [{"type": "ERROR", "object": {"code": 410}}, {"type": "ERROR", "object": {"code": 500}}, "garbage"],
)
@in_virtual_time
async def test_a_deletion_that_a_broken_watch_missed_is_found(event):
    async with watching() as scene:
        scene.server.delete_silently(NODES, "b")
        scene.server.send(NODES, event)
        await asyncio.sleep(3)
        assert (scene.nodes(), scene.health.failing) == ("ac", set())


@in_virtual_time
async def test_an_outage_is_logged_once_counts_as_alive_and_ends_in_a_listing(caplog):
    caplog.set_level(logging.INFO, "sluice")
    async with watching() as scene:
        scene.server.fault = lambda _: DOWN
        scene.server.delete_silently(NODES, "a")
        await asyncio.sleep(600)
        assert (scene.health.failing, scene.health.stuck()) == ({NODES, POD_GROUPS}, [])
        assert len(scene.requests("GET")) < 600

        scene.server.fault = lambda _: None
        await asyncio.sleep(3)
        assert (scene.nodes(), scene.health.failing) == ("bc", set())
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


@in_virtual_time
async def test_a_watch_that_neither_works_nor_fails_is_stuck():
    async with watching() as scene:
        scene.server.fault = lambda request: HANG if request.path == NODES.path() else None
        await asyncio.sleep(120)
        assert scene.health.stuck() == ["Node"]


@in_virtual_time
async def test_a_restored_etcd_is_noticed_after_the_outage():
    async with watching() as scene:
        scene.server.fault = lambda _: DOWN
        await asyncio.sleep(30)
        scene.server.version, scene.server.fault = 2, lambda _: None
        await asyncio.sleep(3)
        assert scene.store.rewound.is_set()


@in_virtual_time
async def test_a_throttled_listing_waits_as_told_and_goes_on_from_its_page():
    faults = iter([429, 429])
    async with watching(lambda request: next(faults, None) if is_later_page(request) else None) as scene:
        assert not scene.store.synced.is_set()
        await scene.store.synced.wait()
        first, *later = scene.requests("GET")
        assert (is_later_page(first), [is_later_page(request) for request in later]) == (False, [True] * 3)
        assert all(after.at - before.at >= 7 for before, after in itertools.pairwise(later))


@in_virtual_time
async def test_a_listing_whose_page_expired_starts_over_and_is_not_taken_for_whole():
    async with watching(lambda request: 410 if is_later_page(request) else None) as scene:
        assert (scene.store.synced.is_set(), scene.health.failing) == (False, set())
        scene.server.fault = lambda _: None
        await asyncio.sleep(3)
        assert (scene.store.synced.is_set(), scene.nodes()) == (True, "abc")


@in_virtual_time
async def test_a_listing_that_began_before_a_reset_does_not_complete_the_new_store():
    faults = iter([429])
    async with watching(lambda request: next(faults, None) if is_later_page(request) else None) as scene:
        scene.store.reset()
        for resource in scene.store.resources:
            scene.informers.restart(resource)
        await scene.store.synced.wait()
        assert scene.nodes() == "abc"


@in_virtual_time
async def test_the_objects_of_an_uninstalled_crd_go_and_nothing_waits_for_them():
    async with watching() as scene:
        scene.server.fault = lambda request: 404 if request.path == POD_GROUPS.path() else None
        scene.server.put(NODES, "d", silently=True)
        await catch_up(scene.informers, scene.server.client())
        assert (scene.nodes(), len(scene.store.all(POD_GROUPS))) == ("abcd", 0)


@in_virtual_time
async def test_a_kind_that_kopf_watches_is_only_listed_and_compared():
    async with watching(kopf_kinds=[NODES]) as scene:
        scene.server.delete_silently(NODES, "c")
        scene.informers.relist(NODES)
        await asyncio.sleep(1)
        assert (scene.nodes(), scene.requests("WATCH")) == ("ab", [])
        assert not scene.informers.restart_kopf.is_set()
        scene.informers.restart(NODES)
        assert scene.informers.restart_kopf.is_set()


def expired(since, oldest):
    return {
        "type": "ERROR",
        "object": {"code": 410, "message": f"too old resource version: {since} ({oldest})"},
    }


@pytest.mark.parametrize(
    ("replayed", "asked", "last_version"),
    [(["deleted"], ["2"], 9), (["expired", "deleted"], ["2", "7"], 9), ([], ["2"], 2)],
)
@in_virtual_time
async def test_the_last_state_of_work_that_went_in_an_outage_is_asked_for(replayed, asked, last_version):
    server, store, changes = FaultyServer(), Store({WORKLOADS: ObjectRecord}, LoopClock()), []
    server.put(WORKLOADS, "gone")
    async with running(Informers(server.client(), store, LoopClock(), kopf_kinds=()).run()):
        await asyncio.sleep(5)
        store.listen(WORKLOADS, changes.append)
        last = server.delete_silently(WORKLOADS, "gone")
        last["metadata"]["resourceVersion"], server.version = "9", 9
        events = {"deleted": {"type": "DELETED", "object": last}, "expired": expired(2, 7)}
        server.requests.clear()
        server.send(WORKLOADS, expired(2, 7))
        await asyncio.sleep(0.2)
        for name in replayed:
            await asyncio.sleep(0.1)
            server.send(WORKLOADS, events[name])
        await asyncio.sleep(2)
    assert [r.params["resourceVersion"] for r in server.requests if r.method == "WATCH"] == [*asked, "9"]
    assert (changes[-1].old.version, changes[-1].new) == (last_version, None)


@contextlib.asynccontextmanager
async def auditing():
    async with watching() as scene:
        registry = CollectorRegistry()
        check = DriftCheck(scene.informers, registry)
        scene.drift = lambda: registry.get_sample_value("sluice_audit_drift_total", {"kind": "Node"})
        async with running(check.run(60)):
            yield scene


@in_virtual_time
async def test_the_audit_counts_and_repairs_lost_events():
    async with auditing() as scene:
        scene.server.delete_silently(NODES, "a")
        scene.server.put(NODES, "d", silently=True)
        await asyncio.sleep(200)
        assert (scene.nodes(), scene.drift()) == ("bcd", 2)


@in_virtual_time
async def test_the_audit_allows_for_a_watch_that_lags():
    async with auditing() as scene:
        scene.server.put(NODES, "d", silently=True)
        await asyncio.sleep(61)
        scene.server.send(NODES, {"type": "ADDED", "object": scene.server.objects["nodes"]["d"]})
        await asyncio.sleep(200)
        assert (scene.nodes(), scene.drift()) == ("abcd", 0)


@in_virtual_time
async def test_an_audit_whose_listing_fails_midway_takes_nothing_for_deleted():
    async with auditing() as scene:
        scene.server.fault = lambda request: 500 if is_later_page(request) else None
        await asyncio.sleep(200)
        assert (scene.nodes(), scene.drift()) == ("abc", 0)


@in_virtual_time
async def test_the_audit_notices_an_object_that_went_back_in_time():
    async with auditing() as scene:
        scene.server.objects["nodes"]["c"]["metadata"]["resourceVersion"] = "1"
        await asyncio.sleep(61)
        assert scene.store.rewound.is_set()
