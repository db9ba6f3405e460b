import asyncio
import random

import pytest

from sluice.api.config import LeaderElection
from sluice.api.resources import LEASES
from sluice.kube.lease import NAME, Lease
from tests.clocks import LoopClock, in_virtual_time
from tests.kube.faulty_server import DOWN, HANG, LOST_REPLY, FaultyServer, running

SETTINGS = LeaderElection()


def now():
    return LoopClock().monotonic()


def candidate(server):
    return Lease(server.client(), "sluice-system", SETTINGS, LoopClock())


async def leader():
    server = FaultyServer()
    await (lease := candidate(server)).acquire()
    return server, lease


def spec(server):
    return server.objects["leases"][NAME]["spec"]


@pytest.mark.parametrize("fault", [HANG, DOWN, LOST_REPLY, 409, 500])
@in_virtual_time
async def test_one_failed_renewal_does_not_lose_the_lease(fault):
    server, lease = await leader()
    faults = iter([fault])
    server.fault = lambda _: next(faults, None)
    async with running(lease.keep()) as [keeping]:
        await asyncio.sleep(120)
        assert (lease.held, spec(server)["leaseTransitions"]) == (True, 0)
        assert not keeping.done()


@pytest.mark.parametrize("fault", [HANG, DOWN, 429, 500])
@in_virtual_time
async def test_a_leader_that_cannot_renew_gives_up_at_the_deadline(fault):
    server, lease = await leader()
    server.fault = lambda _: fault
    assert await lease.keep()
    assert (lease.held, now()) == (False, pytest.approx(SETTINGS.renew_deadline, abs=0.1))


@in_virtual_time
async def test_a_frozen_leader_knows_that_it_has_lost_the_lease_before_another_takes_it():
    server, lease = await leader()
    async with running(candidate(server).acquire()) as [taking]:
        await asyncio.sleep(SETTINGS.renew_deadline)
        assert (lease.held, taking.done()) == (False, False)
        await taking
    assert now() == pytest.approx(SETTINGS.lease_duration, abs=1)
    assert spec(server)["leaseTransitions"] == 1


@in_virtual_time
async def test_a_pause_is_not_blamed_on_a_failure_that_has_passed():
    server, clock, faults = FaultyServer(), LoopClock(), iter([500])
    await (lease := Lease(server.client(), "sluice-system", SETTINGS, clock)).acquire()
    server.fault = lambda _: next(faults, None)
    async with running(lease.keep()) as [keeping]:
        await asyncio.sleep(5)
        clock.monotonic = lambda: now() + 60
        assert "paused" in await keeping


@in_virtual_time
async def test_a_lease_that_was_taken_is_given_up_at_once_and_left_alone():
    server, lease = await leader()
    server.put(LEASES, NAME, spec={"holderIdentity": "other"})
    await lease.keep()
    await lease.release()
    assert (lease.held, spec(server)) == (False, {"holderIdentity": "other"})
    assert now() < SETTINGS.retry_period + 1


@in_virtual_time
async def test_a_released_lease_is_taken_at_once():
    server, lease = await leader()
    await lease.release()
    await candidate(server).acquire()
    assert (lease.held, now() < 1) == (False, True)


@pytest.mark.parametrize("fault", [HANG, DOWN])
@in_virtual_time
async def test_releasing_in_an_outage_does_not_hold_up_the_exit(fault):
    server, lease = await leader()
    server.fault = lambda _: fault
    await lease.release()
    assert (lease.held, now() < 5) == (False, True)


@pytest.mark.parametrize("standbys", [0, 1])
@in_virtual_time
async def test_after_an_outage_the_former_leader_comes_second(standbys):
    server, lease = await leader()
    others = [candidate(server) for _ in range(standbys)]
    async with running(*(other.acquire() for other in others)):
        await asyncio.sleep(1)
        server.fault = lambda _: DOWN
        await asyncio.sleep(60)
        server.fault = lambda _: None
        async with running(lease.acquire()):
            await asyncio.sleep(SETTINGS.retry_period + 1)
    assert [each.held for each in (*others, lease)] == [True] + [False] * standbys


@pytest.mark.parametrize("seed", range(3))
@in_virtual_time
async def test_no_two_replicas_hold_the_lease_at_once_however_their_requests_fail(seed):
    server, chance = FaultyServer(), random.Random(seed)
    leases, holders = [candidate(server) for _ in range(3)], set()

    async def compete(lease):
        while True:
            await lease.acquire()
            assert [each for each in leases if each.held] == [lease]
            holders.add(lease)
            async with running(lease.keep()) as keeping:
                await asyncio.wait(keeping, timeout=chance.uniform(0, 30))
            # Otherwise it is frozen, and may write until its deadline.
            if chance.random() < 0.5:
                await lease.release()
            await asyncio.sleep(chance.uniform(10, 20))

    server.fault = lambda _: chance.choice([None, None, None, None, None, HANG, DOWN, LOST_REPLY, 409, 500])
    async with running(*map(compete, leases)):
        await asyncio.sleep(600)
    assert len(holders) > 1
