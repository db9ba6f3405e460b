import math
from dataclasses import replace

import pytest

from sluice.scheduler.decisions import Changes, QueueUsage
from sluice.scheduler.types import FlavorInfo, FlavorResource, Inactive, LocalQueueInfo, PodSetAssignmentInfo
from tests.scheduler.builders import FAIR, World, cohort, cores, key, queue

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
    world = World(*objects)
    for index in range(12):
        world.submit(f"w{index}", "q")
    assert len(world.running) == most


def test_a_cycle_stops_only_its_own_queues():
    world = World(cohort("a", parent="b"), cohort("b", parent="a"), cohort("c", parent="b"))
    world.apply(queue("caught", 1, "c"), queue("free", 1, "other"))
    world.submit("x", "caught")
    world.submit("y", "free")
    assert (world.running, world.reason("x")) == ({"y"}, "Suspended")
    assert world.scheduler.queue_report("caught").inactive == Inactive(
        "CohortCycle", "cohorts form a cycle: a -> b -> a"
    )
    assert world.scheduler.cohort_report("c").cycle
    world.apply(cohort("b"))
    assert world.running == {"x", "y"}


def test_a_queue_under_too_many_cohorts_stops_only_itself():
    world = World(*(cohort(f"c{level}", parent=f"c{level - 1}") for level in range(2, 2001)))
    world.apply(queue("deepest", 1, "c2000"), queue("deep", 1, "c65"), queue("fine", 1, "c64"))
    for name in ("deepest", "deep", "fine"):
        world.submit(name, name)
    assert world.running == {"fine"}
    assert world.scheduler.queue_report("deep").inactive == Inactive(
        "CohortTooDeep", "it is under more than 64 levels of cohorts"
    )
    world.apply(cohort("c2"))
    assert world.running == {"fine", "deep"}


def test_a_deleted_queue_lends_nothing_and_takes_its_implicit_cohort_along():
    world = World(queue("q", 2, "all"), queue("lender", 2, "all"), queue("lone", 1, "own"))
    assert world.scheduler.cohort_names() == ["all", "own"]
    world.scheduler.remove_queue("lender")
    world.scheduler.remove_queue("lone")
    world.submit("a", "q", 3)
    assert (world.reason("a"), world.scheduler.cohort_names()) == ("ExceedsMaxQuota", ["all"])


def test_a_reservation_stays_charged_through_deletion_and_edits():
    world = World(queue("q", 2))
    world.submit("a", "q", 2)
    world.scheduler.remove_queue("q")
    world.submit("b", "q", 2)
    world.apply(queue("q", {"spot": 1}))
    assert world.scheduler.queue_report("q").usage.reserved == {CPU: 2000}
    world.apply(queue("q", 3))
    assert world.running == {"a"}
    world.finish("a")
    assert world.running == {"b"}


def test_reclaimable_pods_free_quota():
    world = World(queue("q", 2))
    world.submit("a", "q", 2)
    world.submit("b", "q", 1)
    smaller = (PodSetAssignmentInfo("main", 1, {"cpu": "default"}, {"cpu": 1000}),)
    world.update("a", admission=replace(world.scheduler.reservation(key("a")).admission, assignments=smaller))
    world.settle()
    assert world.running == {"a", "b"}


def test_a_missing_flavor_makes_a_queue_inactive_until_it_appears():
    world = World(queue("q", {"default": 1, "a100": 1, "h100": 1}))
    world.submit("a", "q")
    expected = Inactive("FlavorNotFound", "ResourceFlavors a100, h100 do not exist")
    assert (world.scheduler.queue_report("q").inactive, world.running) == (expected, set())
    world.apply(FlavorInfo("a100"), FlavorInfo("h100"))
    assert world.running == {"a"}


@pytest.mark.parametrize(("weight", "share"), [(1, 250), (2, 125), (0, math.inf)])
def test_reports(weight, share):
    world = World(
        cohort("team", 2, "root"), queue("q", 2, "team", weight=weight), cohort("root", 4), settings=FAIR
    )
    world.submit("admitted", "q", 3)
    world.confirmation = {"admitted": False}
    world.submit("checking", "q", 1)
    world.submit("waiting", "q", 5)
    report, root = world.scheduler.queue_report("q"), world.scheduler.cohort_report("root")
    assert (
        report.usage
        == world.scheduler.local_queue_usage(key("q"))
        == QueueUsage(1, 1, 2, 1, {CPU: 4000}, {CPU: 3000})
    )
    assert (report.pending_requests, report.share, report.path) == ({"cpu": 5000}, share, ("team", "root"))
    assert (root.quota, root.reserved, root.admitted) == ({CPU: 8000}, {CPU: 4000}, 1)


def test_changes_name_only_what_was_touched():
    world = World(queue("q", 1, "all"), queue("other", 1))
    world.scheduler.take_changes()
    world.submit("a", "q")
    assert world.scheduler.take_changes() == Changes({"q"}, {key("q")}, {"all"})


def test_repeating_a_fact_wakes_nothing():
    world = World(queue("q", 1, "all"), cohort("all"))
    world.submit("a", "q")
    world.submit("b", "q")
    scheduler = world.scheduler
    scheduler.take_changes()
    scheduler.set_flavor(FlavorInfo("default"))
    scheduler.set_cohort(cohort("all"))
    scheduler.set_queue(queue("q", 1, "all"))
    scheduler.set_local_queue(LocalQueueInfo(key("q"), "q"))
    scheduler.submit(world.workloads["b"])
    world.update("a")
    for remove in (
        scheduler.remove_queue,
        scheduler.remove_cohort,
        scheduler.remove_flavor,
        scheduler.remove_namespace,
    ):
        remove("unknown")
    scheduler.remove(key("unknown"))
    assert (scheduler.busy, scheduler.take_changes()) == (False, Changes())
