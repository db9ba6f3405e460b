"""A CRD that arrives late, and whose objects cannot be listed."""

import asyncio

import pytest

from e2e.support import builders
from sluice.api import keys
from sluice.api.config import Configuration
from sluice.api.resources import POD_GROUPS, PODS
from sluice.jobs import gates
from sluice.kube.informers import Informers
from sluice.kube.store import Store
from sluice.state import watched_kinds
from tests.clocks import LoopClock, in_virtual_time
from tests.kube.faulty_server import DOWN, FaultyServer, running


@pytest.mark.parametrize("then", ["allowed", "uninstalled"])
@in_virtual_time
async def test_a_kind_that_was_half_added_is_completed_or_undone(then):
    configuration, server = Configuration(), FaultyServer()
    store = Store(watched_kinds.readers(configuration, ()), LoopClock())
    informers = Informers(server.client(), store, LoopClock(), kopf_kinds=())
    member = builders.pod("member", labels={keys.POD_GROUP: "gang"}, namespace="ns")
    gates.gate(member)
    server.put(PODS, "member", **member)
    discovery = server.objects[POD_GROUPS.group]
    discovery[POD_GROUPS.version] = {"resources": [{"name": POD_GROUPS.plural}]}
    server.fault = lambda request: 403 if request.path == POD_GROUPS.path() else None

    def in_gang():
        [pod] = store.all(PODS)
        return bool(pod.gang)

    async with running(informers.run(), watched_kinds.add_late_kinds(configuration, informers)):
        await asyncio.sleep(10)
        assert in_gang() and informers.health.failing == {POD_GROUPS}
        server.fault = lambda request: DOWN if POD_GROUPS.group in request.path else None
        await asyncio.sleep(200)
        assert informers.health.stuck() == []
        if then == "uninstalled":
            discovery.clear()
        server.fault = lambda _: None
        await asyncio.sleep(200)
        assert in_gang() == (POD_GROUPS in store.resources) == (then == "allowed")
        assert (informers.health.failing, informers.health.stuck()) == (set(), [])
