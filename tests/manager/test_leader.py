"""One replica's terms as leader, in an empty cluster whose API server fails."""

import asyncio
import contextlib
from functools import partial
from types import SimpleNamespace

import pytest
import uvloop
from prometheus_client import CollectorRegistry

from sluice.api.config import Configuration
from sluice.api.keys import KUEUE_LEASE
from sluice.api.resources import LEASES, MUTATING_WEBHOOKS, NAMESPACES, NODES, PODS
from sluice.kube import lease
from sluice.kube.client import ApiError
from sluice.kube.informers import Informers
from sluice.kube.store import Store
from sluice.manager import leader
from sluice.state import watched_kinds
from tests.clocks import LoopClock, in_virtual_time
from tests.kube.faulty_server import DOWN, HANG, FaultyServer, running

CONFIGURATION = Configuration()
ELECTION = CONFIGURATION.leader_election
OPTIONS = SimpleNamespace(
    local=False, namespace="sluice-system", upgraded_crds=(), v1beta1_workloads=True, visibility=None
)


@pytest.fixture(autouse=True)
def leave_the_garbage_collector_alone(monkeypatch):
    monkeypatch.setattr(leader, "gc", SimpleNamespace(freeze=int, unfreeze=int, collect=int))


class Registrar:
    covered = ()

    async def register(self):
        pass

    async def registered(self):
        return True

    async def maintain(self, *_):
        await asyncio.Event().wait()


class Replica:
    def __init__(self, server, recorder):
        self.server, self.registry = server, CollectorRegistry()
        self.store = Store(watched_kinds.readers(CONFIGURATION, [NODES]), LoopClock())
        self.informers = Informers(server.client(), self.store, LoopClock(), kopf_kinds=())
        self.runner = leader.LeaderRunner(
            CONFIGURATION, OPTIONS, self.informers, self._registrar, self.registry, recorder
        )

    def _registrar(self, client):
        self._client = client
        return Registrar()

    async def keep_writing(self):
        """Like a write that is under way, this pays no heed to the end of a term."""
        while True:
            with contextlib.suppress(ApiError):
                await self._client.patch(MUTATING_WEBHOOKS, "", "sluice", {})
            await asyncio.sleep(0.1)

    def write_times(self):
        return [request.at for request in self.server.requests if request.method == "PATCH"]

    def resets(self, cause):
        return self.registry.get_sample_value("sluice_fresh_starts_total", {"cause": cause})

    @property
    def leads(self):
        reported = self.registry.get_sample_value("sluice_replica_info", {"replica_role": "leader"})
        return bool(reported) and not self.runner.obstacle()


@contextlib.asynccontextmanager
async def started(server, recorder=None):
    replica = Replica(server, recorder)
    async with running(replica.informers.run(), replica.runner.run(), replica.keep_writing()):
        await asyncio.sleep(1)
        yield replica


def holder(server):
    return server.objects["leases"][lease.NAME]["spec"]["holderIdentity"]


@pytest.mark.parametrize("fault", [HANG, DOWN, 500])
@in_virtual_time
async def test_nothing_is_written_after_the_deadline_and_the_replica_leads_again_later(fault):
    server = FaultyServer()
    async with started(server) as replica:
        assert replica.leads
        renewed_at = max(r.at for r in server.requests if r.method == "POST" and r.path.endswith("/leases"))
        server.fault = lambda request: fault if request.path.endswith(f"/leases/{lease.NAME}") else None
        await asyncio.sleep(30)
        assert 0 < renewed_at + ELECTION.renew_deadline - max(replica.write_times()) < 0.2
        assert (replica.leads, replica.resets("LeaseLost")) == (False, 1)

        server.fault = lambda _: None
        await asyncio.sleep(ELECTION.renew_deadline + ELECTION.retry_period + 1)
        assert replica.leads


@in_virtual_time
async def test_the_history_records_what_has_changed_before_the_store_is_forgotten():
    server, held = FaultyServer(), []

    async def record():
        held.append(len(replica.store.all(NAMESPACES)))

    server.put(NAMESPACES, "known")
    async with started(server, SimpleNamespace(follow=id, record=record)) as replica:
        server.fault = lambda _: DOWN
        await asyncio.sleep(30)
        assert (held, replica.resets("LeaseLost")) == ([1], 1)


@in_virtual_time
async def test_a_standby_writes_nothing_and_catches_up_before_it_leads():
    server = FaultyServer()
    server.put(LEASES, lease.NAME, spec={"holderIdentity": "other", "leaseDurationSeconds": 15})
    async with started(server) as replica:
        server.put(NAMESPACES, "unseen", silently=True)
        await asyncio.sleep(10)
        assert (replica.leads, replica.write_times(), len(replica.store.all(NAMESPACES))) == (False, [], 0)

        server.fault = lambda request: 500 if request.path == NAMESPACES.path() else None
        await asyncio.sleep(10)
        assert (holder(server) != "other", replica.leads) == (True, False)

        server.fault = lambda _: None
        await asyncio.sleep(3)
        assert (replica.leads, len(replica.store.all(NAMESPACES))) == (True, 1)


@in_virtual_time
async def test_a_replica_that_is_still_listing_leaves_the_lease_to_others():
    server = FaultyServer()
    server.fault = lambda request: HANG if request.path == PODS.path() else None
    async with started(server) as replica:
        await asyncio.sleep(30)
        assert (replica.leads, server.objects["leases"]) == (False, {})


@in_virtual_time
async def test_a_leader_gives_way_to_a_kueue_until_that_stops_renewing():
    server = FaultyServer()
    async with started(server) as replica:
        spec = {"holderIdentity": "kueue", "leaseDurationSeconds": 20, "renewTime": "2100-01-01T00:00:00Z"}
        server.put(LEASES, KUEUE_LEASE, spec=spec)
        server.objects["leases"][KUEUE_LEASE]["metadata"]["namespace"] = "kueue-system"
        await asyncio.sleep(10)
        assert (replica.leads, holder(server), replica.resets("Kueue")) == (False, "", 1)
        assert max(replica.write_times()) < 4
        await asyncio.sleep(20)
        assert replica.leads


@in_virtual_time
async def test_a_restored_etcd_replaces_all_that_the_leader_knew():
    server = FaultyServer()
    server.put(NAMESPACES, "after-the-backup")
    server.version = 1000
    async with started(server) as replica:
        server.fault = lambda request: None if "/leases" in request.path else DOWN
        await asyncio.sleep(25)
        server.objects["namespaces"].clear()
        server.version, server.fault = 1, lambda _: None
        await asyncio.sleep(5)
        assert (replica.leads, replica.resets("Rewound"), len(replica.store.all(NAMESPACES))) == (True, 1, 0)


@in_virtual_time
async def test_a_leader_that_stops_releases_the_lease():
    server = FaultyServer()
    async with started(server):
        assert holder(server)
    assert holder(server) == ""


async def ignore_a_cancellation():
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    await asyncio.Event().wait()


async def fail():
    await asyncio.sleep(0)
    raise KeyError


@pytest.mark.parametrize("first", [partial(asyncio.sleep, 0), fail])
def test_the_process_exits_if_a_cancelled_task_goes_on(first, monkeypatch, caplog):
    monkeypatch.setattr(leader, "_GRACE_PERIOD", 0.05)
    with pytest.raises(SystemExit) as exited:
        uvloop.run(leader.first_completed(first(), ignore_a_cancellation()))
    assert (exited.value.code, "ignore_a_cancellation" in caplog.text) == (1, True)


@in_virtual_time
async def test_the_process_goes_on_if_a_cancelled_task_ends_slowly():
    async def end_slowly():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(20)

    assert await leader.first_completed(asyncio.sleep(1, "first"), end_slowly()) == "first"
    await asyncio.sleep(60)
