import pytest

from sluice.api.conditions import seconds
from sluice.controllers.accounting import folding
from sluice.state.accounting.rows import Account
from tests.clocks import FakeClock
from tests.controllers.accounting.harness import ALICE, DAY, Replica


@pytest.fixture
def replica(monkeypatch):
    """120 users have run from January 29 to March 2. A month of theirs takes three pages."""
    monkeypatch.setattr(folding, "MAX_BYTES", 2500)
    replica = Replica(FakeClock(seconds("2027-01-29T00:00:00Z")))
    for n in range(120):
        replica.charge(Account("cq", "a", f"user-{n}"), n + 1)
    replica.clock.time += 32 * DAY
    replica.flush()
    return replica


def names(replica, prefix):
    return sorted(name for name in replica.objects.by_name if name.startswith(prefix))


@pytest.mark.parametrize("crash_after", range(7))
def test_a_fold_changes_no_total_wherever_it_breaks_off(replica, crash_after):
    before, made, late = replica.stored(), 0, replica.folding()
    while writes := replica.folding():
        for write in writes:
            assert replica.objects.apply(write)
            replica.catch_up()
            assert replica.stored() == before
            assert replica.totals.used(0)["gpu"] == sum(sums[0] for sums in before.values())
            if (made := made + 1) == crash_after:
                break
    assert not any(map(replica.objects.apply, late))
    assert names(replica, "month") == [f"month-20270101t0000z{page}" for page in ("", "-1", "-2")]
    assert (names(replica, "day-202701"), len(names(replica, "day"))) == ([], 29)


def test_thirteen_whole_months_are_kept():
    replica = Replica(FakeClock(seconds("2027-01-01T00:00:00Z")), zone="Europe/Berlin")
    replica.run(ALICE, 1, 430 * DAY)
    replica.flush()
    replica.fold()
    months = [row["month"] for row in replica.report(by=["month"], since="2020-01-01")["items"]]
    assert (months[0], months[-1], len(months), len(names(replica, "month"))) == (
        "2027-02",
        "2028-03",
        14,
        12,
    )
    assert replica.report(month="2027-03")["items"][0]["hours"] == 31 * 24 - 1
    replica.fold(retention_months=1)
    assert names(replica, "month") == []


def test_a_month_waits_until_all_its_use_is_stored():
    replica = Replica(FakeClock(seconds("2027-01-29T00:00:00Z")))
    replica.charge(ALICE, 1)
    replica.clock.time += DAY
    replica.flush()
    replica.clock.time += 40 * DAY
    assert replica.folding() == []


def test_a_month_with_a_damaged_day_keeps_its_days(replica):
    replica.objects.edit("day-20270130t0000z", checksum=1)
    replica.catch_up()
    assert replica.folding() == []


def test_the_other_pages_count_if_the_first_is_deleted(replica):
    replica.fold()
    del replica.objects.by_name["month-20270101t0000z"]
    replica.catch_up()
    assert len(replica.report(by=["user"], month="2027-01")["items"]) == 70 and replica.folding() == []
