"""Totals are exact and counted once, whoever writes them and whichever writes get through."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.api.conditions import seconds
from sluice.controllers.accounting import batches
from sluice.scheduler.quantity import millis
from sluice.scheduler.steps import finish
from sluice.scheduler.types import FlavorResource
from sluice.state.accounting import totals
from sluice.state.accounting.charges import ChargeChange
from sluice.state.accounting.rows import Account
from sluice.state.accounting.shards import MAX_BYTES
from tests.clocks import FakeClock
from tests.controllers.accounting.harness import ALICE, BOB, DAY, GPU, HOUR, Objects, Replica

MIDNIGHT = seconds("2027-01-15T00:00:00Z")


@pytest.fixture
def replica():
    return Replica(FakeClock(MIDNIGHT))


def used(replica):
    return {key[2]: sums[0] for key, sums in replica.stored().items()}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_crashes_and_late_writes_count_nothing_twice_and_lose_nothing(seed):
    """Every replica learns all runs, as from Workloads that are kept. Its view of the totals may be stale."""
    chance, clock, objects = random.Random(seed), FakeClock(MIDNIGHT - 2 * HOUR), Objects()
    accounts = [Account(f"q{n % 2}", f"n{n % 3}", f"u{n}") for n in range(8)]
    replicas, changes, running, under_way = [Replica(clock, objects) for _ in range(2)], [], [], []
    expected = Counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "MAX_BYTES", 120)  # three rows, so that shards fill up
        for _ in range(80):
            step = chance.choice([1, 5, 1000, 3_600_000, 3_600_000])
            clock.time = (millis(clock.time) + step) / 1000
            for account, amount in running:
                expected[account.user] += amount * step
            index, what = chance.randrange(2), chance.choice("ccccwwwdddkss")
            if what == "c":
                if running and chance.random() < 0.4:
                    account, amount = running.pop(chance.randrange(len(running)))
                    changes.append((account, -amount, clock.time))
                else:
                    running.append((chance.choice(accounts), chance.randint(1, 9)))
                    changes.append((*running[-1], clock.time))
                for each in replicas:
                    each.charge(*changes[-1][:2])
            elif what == "w":
                under_way.append(replicas[index].writes())
            elif what == "d" and under_way:
                writes = chance.choice(under_way)
                for _ in range(chance.randint(1, 4)):
                    if writes and not objects.apply(writes.pop(0)):
                        writes.clear()
            elif what == "k":
                replicas[index] = Replica(clock, objects)
                for account, amount, at in changes:
                    replicas[index].charge(account, amount, at=at)
            elif what == "s":
                replicas[index].catch_up()
            for each in replicas:
                assert each.totals.used(0)["gpu"] == expected.total()
        replicas[0].catch_up()
        replicas[0].flush()
        for writes in under_way:
            all(map(objects.apply, writes))
    assert used(Replica(clock, objects)) == +expected


def test_nothing_is_written_once_nothing_runs(replica):
    assert replica.writes() == []
    for n in range(500):
        replica.run(Account("cq", "a", f"user-{n % 20}"), 1, 0.01)
    assert len(replica.writes()) == 1
    replica.flush()
    replica.clock.time += 3 * DAY
    assert replica.writes() == []


@pytest.mark.parametrize(
    ("zone", "start", "hours"),
    [
        ("UTC", "2027-03-27T12:00:00Z", [12, 24, 12]),
        ("Asia/Kolkata", "2027-03-27T12:00:00Z", [6.5, 24, 17.5]),
        ("Europe/Berlin", "2027-03-27T12:00:00Z", [11, 23, 14]),
        ("Europe/Berlin", "2027-10-30T12:00:00Z", [10, 25, 13]),
        ("America/Santiago", "2027-04-02T12:00:00Z", [15, 25, 8]),  # Its clocks go back at midnight.
        ("America/Havana", "2027-03-13T12:00:00Z", [17, 23, 8]),  # Its clocks skip midnight.
    ],
)
def test_a_run_is_split_at_midnight(zone, start, hours):
    replica = Replica(FakeClock(seconds(start)), zone=zone)
    replica.run(ALICE, 1, 2 * DAY)
    replica.flush()
    assert [row["hours"] for row in replica.report(by=["day"], since="9d")["items"]] == hours


def test_a_new_time_zone_neither_repeats_nor_skips_an_hour(replica):
    replica.charge(ALICE, 1)
    replica.clock.time += 20 * HOUR
    replica.flush()
    moved = Replica(replica.clock, replica.objects, zone="Asia/Tokyo")
    moved.charge(ALICE, 1, at=MIDNIGHT)
    moved.clock.time += 30 * HOUR
    moved.flush()
    days = [(day.end - day.start) / 3_600_000 for day in sorted(moved.totals.stored.days)]
    assert (days, used(moved)) == ([24, 15, 24], {"alice": 50 * HOUR * 1000})


def test_huge_amounts_and_odd_names_come_back_exactly(replica):
    account, memory = Account("cq", "a", 'a,"b"\r\n\x00\u2028\u00e9'), FlavorResource("default", "memory")
    replica.run(account, 2**60 + 1, 1000.001, memory)
    replica.flush()
    assert replica.stored() == {(*account, *memory): ((2**60 + 1) * 1_000_001, 0, 0)}


def test_no_object_grows_large_with_2000_queues_and_5000_users(replica):
    usage = {FlavorResource("a100-on-demand", name): 2**36 for name in ("cpu", "memory", "nvidia.com/gpu")}
    for n in range(5000):
        account = Account(f"team-queue-{n % 2000}", f"team-{n % 2000}", f"oidc:user-{n}@example.com")
        replica.totals.record(account, ChargeChange(millis(MIDNIGHT), usage, 1))
    replica.clock.time += HOUR
    replica.flush()
    assert max(len(obj["spec"]["totals"]) for obj in replica.objects.by_name.values()) <= MAX_BYTES
    assert len(replica.objects.by_name) == 21
    assert Counter(replica.stored().values()) == {(2**36 * HOUR * 1000, 0, 0): 15_000}


def test_a_queue_borrows_while_it_is_above_its_quota_and_its_users_share_that():
    replica = Replica(FakeClock(MIDNIGHT), nominal={GPU: 4})
    replica.charge(ALICE, 2)
    replica.clock.time += 10
    replica.run(BOB, 6, 10)  # 8 are held, of which half are borrowed.
    replica.clock.time += 10
    replica.flush()
    assert list(replica.stored().values()) == [(60_000, 10_000, 0), (60_000, 30_000, 0)]


def test_a_deleted_object_loses_only_what_it_held(replica):
    replica.charge(ALICE, 1)
    replica.clock.time += DAY + 10
    replica.flush()
    del replica.objects.by_name["day-20270116t0000z"]
    replica.catch_up()
    replica.clock.time += 5
    replica.flush()
    assert used(replica) == {"alice": (DAY + 5) * 1000} and replica.totals.used(0)["gpu"] == (DAY + 5) * 1000


@pytest.mark.parametrize(
    "edit",
    [
        {"totals": "cq,a,alice,default,gpu,1,0,0"},
        {"start": "2027-01-14T00:00:00Z"},
        {"countedUntil": "2099-01-01T00:00:00Z"},
        {"end": "9999-12-31T23:59:59Z"},
        {"end": "soon"},
        {"span": None},
    ],
)
def test_a_damaged_object_is_kept_and_named_and_counting_goes_on(replica, edit):
    replica.charge(ALICE, 1)
    replica.clock.time += 10
    replica.flush()
    [(name, intact)] = ((name, dict(obj["spec"])) for name, obj in replica.objects.by_name.items())
    replica.objects.edit(name, **edit)
    replica.catch_up()
    replica.clock.time += 5
    replica.flush()
    assert used(replica) == {"alice": 5000} and name in replica.report()["notes"][0]

    replica.objects.edit(name, **intact)
    replica.catch_up()
    replica.clock.time += 1
    replica.flush()
    assert used(replica) == {"alice": 16_000}


def test_a_time_in_the_future_does_not_stop_the_counting(replica):
    replica.charge(ALICE, 1)
    replica.clock.time += 10
    replica.flush()
    replica.objects.edit("day-20270115t0000z", completeUntil="2099-01-01T00:00:00Z")
    replica.catch_up()
    replica.clock.time += 5
    assert replica.totals.used(0)["gpu"] == 15_000


def test_memory_is_bounded_while_nothing_can_be_written(monkeypatch, caplog):
    monkeypatch.setattr(totals, "MAX_CHANGES", 100)
    replica = Replica(FakeClock(MIDNIGHT))
    for _ in range(1000):
        replica.run(ALICE, 1, 1)
        replica.totals.shed()
    assert replica.snapshot().charges.count <= 200 and "lost" in caplog.text
    assert 25_000 <= replica.totals.used(0)["gpu"] <= 100_000


@pytest.mark.parametrize(
    ("filters", "hours"),
    [
        ({}, 111),
        ({"cluster_queues": ["cq"]}, 11),
        ({"cluster_queues": []}, 0),
        ({"namespace": "a"}, 101),
        ({"user": "alice"}, 101),
        ({"user": "alice", "namespace": "b"}, 0),
        ({"user": "alice", "cluster_queues": {"other", "absent"}}, 100),
        ({"user": ""}, 0),
    ],
)
def test_used_adds_stored_and_running_work_since_a_day(replica, filters, hours):
    for account, amount in ((ALICE, 1), (BOB, 10), (Account("other", "a", "alice"), 100)):
        replica.charge(account, amount)
    replica.clock.time += DAY + HOUR
    replica.flush()
    replica.clock.time += HOUR
    assert replica.totals.used(MIDNIGHT + DAY, **filters)["gpu"] == 2 * hours * HOUR * 1000
    assert (
        Replica(replica.clock, replica.objects).totals.used(0, **filters)["gpu"] == 25 * hours * HOUR * 1000
    )


def test_a_load_that_is_overtaken_counts_each_shard_once(replica):
    replica.charge(ALICE, 1)
    replica.clock.time += 3 * DAY
    replica.flush()
    loading = replica.totals.load(0)
    next(loading)
    assert replica.totals.used(0)["gpu"] == 3 * DAY * 1000
    finish(loading)
    assert replica.totals.used(0)["gpu"] == 3 * DAY * 1000
