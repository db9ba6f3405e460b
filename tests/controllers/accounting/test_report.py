from decimal import Decimal

import pytest

from sluice.api.conditions import seconds
from sluice.api.usage import PRICES, parse_prices
from sluice.scheduler.types import FlavorResource
from tests.clocks import FakeClock
from tests.controllers.accounting.harness import ALICE, BOB, HOUR, Replica


@pytest.fixture(scope="module")
def steady():
    """One GPU from January 1 until noon on March 10, of which the last hour is not stored. January is folded."""
    replica = Replica(FakeClock(seconds("2027-01-01T00:00:00Z")))
    replica.charge(ALICE, 1)
    replica.clock.time = seconds("2027-03-10T11:00:00Z")
    replica.flush()
    replica.fold()
    replica.clock.time += HOUR
    return replica


@pytest.mark.parametrize(
    ("query", "hours", "note"),
    [
        ({}, 9 * 24 + 12, ""),
        ({"month": "last"}, 28 * 24, ""),
        ({"month": "2027-1"}, 31 * 24, ""),
        ({"month": "2027-04"}, 0, ""),
        ({"since": "today"}, 12, ""),
        ({"since": "2d"}, 60, ""),
        ({"since": "yesterday", "until": "Yesterday"}, 24, ""),
        ({"since": "2027-02-01", "until": "2027-02-28"}, 28 * 24, ""),
        ({"until": "2027-02-02"}, 48, ""),
        ({"until": "2099-01-01"}, 9 * 24 + 12, ""),
        ({"since": "2027-03-01T00:00:00Z", "until": "2027-03-02T02:00:00+02:00"}, 24, ""),
        ({"since": "2027-03-10T13:00:00Z"}, 0, ""),
        ({"since": "today", "until": "now"}, 12, ""),
        ({"since": "1h"}, 12, "begins at 2027-03-10T00:00:00+00:00, and not at 2027-03-10T11:00:00+00:00"),
        ({"since": "2027-03-01", "until": "2027-03-01 08:30"}, 24, "ends at 2027-03-02T00:00:00+00:00"),
        ({"month": "last", "time_zone": "Europe/London"}, 28 * 24, ""),
        ({"month": "last", "time_zone": "Asia/Tokyo"}, 28 * 24, "and not at 2027-01-31T15:00:00+00:00"),
        ({"month": "2027-01", "time_zone": "America/Denver"}, 31 * 24, "whole days in UTC"),
        (
            {"since": "2026-06-01", "until": "2027-01-31"},
            31 * 24,
            "No usage is stored from before 2027-01-01",
        ),
        ({"month": "2027-01", "by": ["day"]}, 31 * 24, "have been added up"),
        ({"since": "1h", "user": ["bob"]}, 0, ""),
    ],
)
def test_a_range_is_exact_or_says_what_it_covers(steady, query, hours, note):
    answer = steady.report(**query)
    assert sum(row["hours"] for row in answer["items"]) == hours
    assert note in " ".join(answer["notes"]) and bool(note) == bool(answer["notes"])


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"since": "2027-01-15"}, "since: only the total of all 2027-01 is kept"),
        ({"since": "2027-01-02"}, "since: only the total of all 2027-01 is kept"),
        ({"since": "2027-01-01", "until": "2027-01-30"}, "until: only the total of all 2027-01 is kept"),
        ({"since": "01/02/2027"}, "since: '01/02/2027' is not a day or a time"),
        ({"until": "2027-02-30"}, "until: '2027-02-30' is not a day"),
        ({"until": "9999-12-31"}, "is not a day"),
        ({"since": "999999d"}, "is not a day"),
        ({"since": "999999999999h"}, "is not a day"),
        ({"since": "today", "until": "yesterday"}, "must be later than since"),
        ({"month": "2027-13"}, "is not a month"),
        ({"month": "last", "since": "today"}, "either month, or since and until"),
        ({"time_zone": "Mars/Olympus"}, "is not a time zone"),
        ({"time_zone": "Europe"}, "is not a time zone"),
    ],
)
def test_a_range_that_cannot_be_answered_is_refused(steady, query, cause):
    with pytest.raises(ValueError, match=cause):
        steady.report(**query)


@pytest.fixture(scope="module")
def mixed():
    replica = Replica(FakeClock(seconds("2027-01-05T00:00:00Z")))
    for account, amount, flavor, resource in [
        (ALICE, 2, "a100", "gpu"),
        (ALICE, 1, "t4", "gpu"),
        (BOB, 4, "old", "gpu"),
        (BOB, 500, "a100", "cpu"),
        (BOB, 2**32, "a100", "memory"),
    ]:
        replica.run(account, amount, HOUR, FlavorResource(flavor, resource))
    return replica


def test_each_flavor_has_its_prices_and_memory_counts_in_gib(mixed):
    prices = {"a100": {PRICES: "gpu=2.50, memory=.01"}, "t4": {PRICES: "gpu=0.35"}, "old": {PRICES: "gpu=$1"}}
    answer = mixed.report(annotations=prices, by=["user", "namespace"])
    assert [(r["user"], r["resource"], r["unit"], r["hours"], r.get("cost")) for r in answer["items"]] == [
        ("alice", "gpu", "", 3, 5.35),
        ("bob", "cpu", "core", 0.5, None),
        ("bob", "gpu", "", 4, None),
        ("bob", "memory", "GiB", 4, 0.04),
    ]
    assert "ResourceFlavor old has no prices" in answer["notes"][0] and "gpu on old" in answer["notes"][1]


def test_only_the_given_namespaces_and_resources_count(mixed):
    answer = mixed.report(["b"], by=["flavor"], resource=["gpu"])
    assert [(row["flavor"], row["hours"]) for row in answer["items"]] == [("old", 4)]
    assert (answer["onlyNamespaces"], answer["priced"], mixed.report([])["items"]) == (["b"], False, [])


def test_prices_may_be_spread_over_lines():
    assert parse_prices(" cpu = 1,\r\nnvidia.com/gpu=0.5\n") == {"cpu": 1, "nvidia.com/gpu": Decimal("0.5")}


@pytest.mark.parametrize(
    "text", ["gpu=2,50", "gpu=-1", "gpu", "gpu=1e3", "gpu=nan", "gpu=1,gpu=2", "gpu=1;cpu=2"]
)
def test_a_price_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match=r"RESOURCE=PRICE|two prices"):
        parse_prices(text)
