import math
from dataclasses import replace

import pytest

from sluice.scheduler.types import LocalQueueInfo, SchedulerSettings, UsageDecay
from tests.scheduler.builders import FAIR, World, cohort, key, queue

DECAY = SchedulerSettings(usage_decay=UsageDecay(half_life=60, sampling_interval=60))


def test_priority_comes_before_age():
    world = World(queue("q", 3))
    for name, priority in (("old", 0), ("new", 0), ("high", 1)):
        world.submit(name, "q", priority=priority, settle=False)
    world.settle()
    assert world.admissions == ["high", "old", "new"]


@pytest.mark.parametrize(("strict", "running"), [(True, {"first"}), (False, {"first", "small"})])
def test_only_strict_fifo_waits_behind_a_blocked_head(strict, running):
    world = World(queue("q", 3, strict_fifo=strict))
    for name, cpu in (("first", 2), ("wide", 2), ("small", 1)):
        world.submit(name, "q", cpu)
    assert world.running == running
    world.finish("first")
    assert world.running == {"wide", "small"}


def test_removing_a_strict_head_lets_the_next_start():
    world = World(queue("q", 1, strict_fifo=True))
    world.submit("huge", "q", 9)
    world.submit("next", "q")
    world.finish("huge")
    assert world.running == {"next"}


def test_a_newcomer_does_not_take_freed_quota_from_a_parked_workload():
    world = World(queue("q", 1))
    world.submit("running", "q")
    world.submit("parked", "q", priority=5)
    world.submit("newcomer", "q", settle=False)
    world.finish("running")
    assert world.running == {"parked"}


def test_a_head_within_its_quota_goes_before_a_borrower_of_higher_priority():
    world = World(queue("owner", 2, "all"), queue("guest", 0, "all"))
    world.submit("borrows", "guest", 2, priority=9, settle=False)
    world.submit("owns", "owner", 2)
    assert world.running == {"owns"}


@pytest.mark.parametrize(("reclaim", "lends"), [("Never", False), ("LowerPriority", False), ("Any", True)])
def test_a_blocked_strict_head_keeps_what_it_could_not_take_back(reclaim, lends):
    world = World(queue("owner", 3, "all", reclaim=reclaim, strict_fifo=True), queue("guest", 0, "all"))
    world.submit("first", "owner", 2)
    world.submit("blocked", "owner", 2)
    world.submit("borrower", "guest", 1)
    assert ("borrower" in world.running) == lends


@pytest.mark.parametrize(("weight", "winner"), [(1, "b2"), (4, "a2"), (0, "b2")])
def test_fair_sharing_gives_freed_quota_to_the_lowest_share(weight, winner):
    world = World(cohort("all", 5), queue("a", 0, "all", weight=weight), queue("b", 0, "all"), settings=FAIR)
    for name, cpu in (("a1", 3), ("b0", 1), ("b1", 1), ("a2", 1), ("b2", 1)):
        world.submit(name, name[0], cpu)
    world.finish("b0")
    assert world.admissions[3:] == [winner]


def test_fair_sharing_compares_cohorts_before_their_queues():
    cohorts = cohort("root", 5), cohort("left", parent="root"), cohort("right", parent="root")
    world = World(
        *cohorts, queue("a", 0, "left"), queue("b", 0, "left"), queue("c", 0, "right"), settings=FAIR
    )
    world.submit("a1", "a", 3)
    world.submit("c1", "c", 1)
    world.submit("b1", "b", 1, settle=False)
    world.submit("c2", "c", 1)
    assert world.running == {"a1", "c1", "c2"}


def two_teams(usage_based=True, weight=1.0):
    teams = LocalQueueInfo(key("x"), "q", weight), LocalQueueInfo(key("y"), "q")
    return World(queue("q", 4, usage_based_order=usage_based), *teams, settings=DECAY)


@pytest.mark.parametrize(
    ("usage_based", "weight", "order"),
    [(False, 1, "x0 x1 x2 x3"), (True, 1, "x0 y0 x1 y1"), (True, 3, "x0 y0 x1 x2"), (True, 0, "y0 y1 y2 y3")],
)
def test_usage_based_order_comes_before_priority(usage_based, weight, order):
    world = two_teams(usage_based, weight)
    for team, priority in (("x", 9), ("y", 0)):
        for index in range(4):
            world.submit(f"{team}{index}", "q", priority=priority, local_queue=team, settle=False)
    world.settle()
    assert world.admissions == order.split()


def test_usage_halves_in_a_half_life():
    world = two_teams()
    world.scheduler.sample_usage(0)
    world.submit("a", "q", 4, local_queue="x")
    assert world.scheduler.consumed(key("x")) == ({"cpu": 2000}, 0)
    world.scheduler.sample_usage(60)
    assert world.scheduler.consumed(key("x")) == ({"cpu": 3000}, 60)
    world.finish("a")
    world.scheduler.sample_usage(120)
    assert world.scheduler.local_queue_share(key("x")) == 1.5


def test_an_admission_that_fails_leaves_no_penalty():
    world = two_teams()
    world.submit("a", "q", 4, local_queue="x", settle=False)
    world.scheduler.schedule(world.now)
    assert world.scheduler.local_queue_share(key("x")) == 2
    world.finish("a")
    assert world.scheduler.local_queue_share(key("x")) == 0


def test_restored_history_decides_the_order():
    world = two_teams()
    world.scheduler.restore_consumed(key("x"), {"cpu": 8000.0}, 50)
    world.scheduler.restore_consumed(key("x"), {}, 40)
    world.submit("x0", "q", 4, local_queue="x", settle=False)
    world.submit("y0", "q", 4, local_queue="y")
    assert world.running == {"y0"}


@pytest.mark.parametrize(("weight", "share"), [(1, 23), (2, 11.5), (0, math.inf)])
def test_usage_is_weighted_by_resource_and_by_queue(weight, share):
    decay = replace(DECAY.usage_decay, resource_weights={"gpu": 10})
    world = World(LocalQueueInfo(key("x"), "q", weight), settings=SchedulerSettings(usage_decay=decay))
    world.scheduler.restore_consumed(key("x"), {"cpu": 3000.0, "gpu": 2.0}, 0)
    assert world.scheduler.local_queue_share(key("x")) == share


def test_admission_waits_for_ready_pods_and_then_goes_by_priority_across_queues():
    world = World(queue("a", 9), queue("b", 9), settings=SchedulerSettings(block_until_ready=True))
    world.submit("first", "a")
    world.submit("low", "a")
    world.submit("high", "b", priority=1)
    assert (world.running, world.reason("high")) == ({"first"}, "WaitingForPodsReady")
    world.update("first", ready=True)
    world.settle()
    assert world.running == {"first", "high"}


def test_a_small_budget_splits_the_work_and_changes_nothing():
    world = World(queue("q", 20))
    for index in range(30):
        world.submit(f"w{index}", "q", settle=False)
    while world.scheduler.busy:
        assert len(world.step(budget=4)) <= 4
    assert world.admissions == [f"w{index}" for index in range(20)]


def test_a_tree_with_many_queues_to_try_takes_releases_together():
    world = World(cohort("all", 2), *(queue(f"q{index}", 0, "all") for index in range(100)))
    for index in range(100):
        world.submit(f"w{index}", f"q{index}", settle=False)
    world.settle()
    world.now += 1
    world.scheduler.remove(key("w0"))
    while world.scheduler.busy:
        world.step()
    world.scheduler.remove(key("w1"))
    world.step()
    assert world.running == {"w2"}
    assert 0 < world.scheduler.wake_at - world.now <= 1
    world.settle()
    assert world.running == {"w2", "w3"}


def test_a_victim_with_less_usage_does_not_overtake_its_preemptor_in_a_strict_queue():
    strict = queue("q", 1, within="LowerPriority", strict_fifo=True, usage_based_order=True)
    world = World(
        strict, LocalQueueInfo(key("heavy"), "q"), settings=SchedulerSettings(usage_decay=UsageDecay(600, 10))
    )
    world.scheduler.restore_consumed(key("heavy"), {"cpu": 10**9}, world.now)
    world.submit("low", "q")
    world.submit("high", "q", priority=1, local_queue="heavy")
    assert (world.running, world.victims) == ({"high"}, ["low"])
