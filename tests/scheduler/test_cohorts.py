import math
from dataclasses import replace

import pytest

from sluice.scheduler.decisions import Changes, QueueUsage
from sluice.scheduler.types import FlavorInfo, FlavorResource, Inactive, LocalQueueInfo, PodSetAssignmentInfo
from tests.scheduler.builders import FAIR, Harness, cohort, cores, key, queue

CPU = FlavorResource("default", "cpu")


@pytest.mark.parametrize(
    ("objects", "most"),
    [
        ([queue("q", 2), queue("other", 3)], 2),
        ([queue("q", 2, "all"), queue("other", 3, "all")], 5),
        ([queue("q", cores(2, borrow=1), "all"), queue("other", 3, "all")], 3),
        ([queue("q", 2, "all"), queue("other", cores(3, lend=2), "all")], 4),
        ([queue("q", cores(2, lend=0), "all"), cohort("all", 4)], 6),
        ([queue("q", 1, "a"), cohort("a", 1, "root"), cohort("b", 3, "root")], 5),
        ([queue("q", 1, "a"), cohort("a", cores(1, borrow=1), "root"), cohort("root", 9)], 3),
        ([queue("q", 1, "root"), cohort("b", cores(1, lend=2), "root"), queue("other", 5, "b")], 3),
        ([queue("q", 1, "all"), queue("other", {"spot": 5}, "all")], 1),
    ],
)
def test_how_much_a_queue_can_use(objects, most):
    harness = Harness(*objects)
    for index in range(12):
        harness.submit(f"w{index}", "q")
    assert len(harness.running) == most


def test_a_cycle_stops_only_its_own_queues():
    harness = Harness(cohort("a", parent="b"), cohort("b", parent="a"), cohort("c", parent="b"))
    harness.apply(queue("caught", 1, "c"), queue("free", 1, "other"))
    harness.submit("x", "caught")
    harness.submit("y", "free")
    assert (harness.running, harness.reason("x")) == ({"y"}, "Suspended")
    assert harness.scheduler.queue_report("caught").inactive == Inactive(
        "CohortCycle", "cohorts form a cycle: a -> b -> a"
    )
    assert harness.scheduler.cohort_report("c").cycle
    harness.apply(cohort("b"))
    assert harness.running == {"x", "y"}


def test_a_queue_under_too_many_cohorts_stops_only_itself():
    harness = Harness(*(cohort(f"c{level}", parent=f"c{level - 1}") for level in range(2, 2001)))
    harness.apply(queue("deepest", 1, "c2000"), queue("deep", 1, "c65"), queue("fine", 1, "c64"))
    for name in ("deepest", "deep", "fine"):
        harness.submit(name, name)
    assert harness.running == {"fine"}
    assert harness.scheduler.queue_report("deep").inactive == Inactive(
        "CohortTooDeep", "it is under more than 64 levels of cohorts"
    )
    harness.apply(cohort("c2"))
    assert harness.running == {"fine", "deep"}


def test_a_deleted_queue_lends_nothing_and_takes_its_implicit_cohort_along():
    harness = Harness(queue("q", 2, "all"), queue("lender", 2, "all"), queue("lone", 1, "own"))
    assert harness.scheduler.cohort_names() == ["all", "own"]
    harness.scheduler.remove_queue("lender")
    harness.scheduler.remove_queue("lone")
    harness.submit("a", "q", 3)
    assert (harness.reason("a"), harness.scheduler.cohort_names()) == ("ExceedsMaxQuota", ["all"])


def test_a_reservation_stays_charged_through_deletion_and_edits():
    harness = Harness(queue("q", 2))
    harness.submit("a", "q", 2)
    harness.scheduler.remove_queue("q")
    harness.submit("b", "q", 2)
    harness.apply(queue("q", {"spot": 1}))
    assert harness.scheduler.queue_report("q").usage.reserved == {CPU: 2000}
    harness.apply(queue("q", 3))
    assert harness.running == {"a"}
    harness.finish("a")
    assert harness.running == {"b"}


def test_reclaimable_pods_free_quota():
    harness = Harness(queue("q", 2))
    harness.submit("a", "q", 2)
    harness.submit("b", "q", 1)
    smaller = (PodSetAssignmentInfo("main", 1, {"cpu": "default"}, {"cpu": 1000}),)
    harness.update(
        "a", admission=replace(harness.scheduler.reservation(key("a")).admission, assignments=smaller)
    )
    harness.run_until_idle()
    assert harness.running == {"a", "b"}


def test_a_missing_flavor_makes_a_queue_inactive_until_it_appears():
    harness = Harness(queue("q", {"default": 1, "a100": 1, "h100": 1}))
    harness.submit("a", "q")
    expected = Inactive("FlavorNotFound", "ResourceFlavors a100, h100 do not exist")
    assert (harness.scheduler.queue_report("q").inactive, harness.running) == (expected, set())
    harness.apply(FlavorInfo("a100"), FlavorInfo("h100"))
    assert harness.running == {"a"}


@pytest.mark.parametrize(("weight", "share"), [(1, 250), (2, 125), (0, math.inf)])
def test_reports(weight, share):
    harness = Harness(
        cohort("team", 2, "root"), queue("q", 2, "team", weight=weight), cohort("root", 4), settings=FAIR
    )
    harness.submit("admitted", "q", 3)
    harness.confirmation = {"admitted": False}
    harness.submit("checking", "q", 1)
    harness.submit("waiting", "q", 5)
    report, root = harness.scheduler.queue_report("q"), harness.scheduler.cohort_report("root")
    assert (
        report.usage
        == harness.scheduler.local_queue_usage(key("q"))
        == QueueUsage(1, 1, 2, 1, {CPU: 4000}, {CPU: 3000})
    )
    assert (report.pending_requests, report.share, report.path) == ({"cpu": 5000}, share, ("team", "root"))
    assert (root.quota, root.reserved, root.admitted) == ({CPU: 8000}, {CPU: 4000}, 1)


def test_changes_name_only_what_was_touched():
    harness = Harness(queue("q", 1, "all"), queue("other", 1))
    harness.scheduler.take_changes()
    harness.submit("a", "q")
    assert harness.scheduler.take_changes() == Changes({"q"}, {key("q")}, {"all"})


def test_repeating_an_update_wakes_nothing():
    harness = Harness(queue("q", 1, "all"), cohort("all"))
    harness.submit("a", "q")
    harness.submit("b", "q")
    scheduler = harness.scheduler
    scheduler.take_changes()
    scheduler.set_flavor(FlavorInfo("default"))
    scheduler.set_cohort(cohort("all"))
    scheduler.set_queue(queue("q", 1, "all"))
    scheduler.set_local_queue(LocalQueueInfo(key("q"), "q"))
    scheduler.enqueue(harness.workloads["b"])
    harness.update("a")
    for remove in (
        scheduler.remove_queue,
        scheduler.remove_cohort,
        scheduler.remove_flavor,
        scheduler.remove_namespace,
    ):
        remove("unknown")
    scheduler.remove(key("unknown"))
    assert (scheduler.busy, scheduler.take_changes()) == (False, Changes())
