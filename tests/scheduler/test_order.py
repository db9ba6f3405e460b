import math
from dataclasses import replace

import pytest

from sluice.scheduler.types import LocalQueueInfo, SchedulerSettings, UsageDecay
from tests.scheduler.builders import FAIR, Harness, cohort, key, queue

DECAY = SchedulerSettings(usage_decay=UsageDecay(half_life=60, sampling_interval=60))


def test_priority_comes_before_age():
    harness = Harness(queue("q", 3))
    for name, priority in (("old", 0), ("new", 0), ("high", 1)):
        harness.submit(name, "q", priority=priority, schedule=False)
    harness.run_until_idle()
    assert harness.admissions == ["high", "old", "new"]


@pytest.mark.parametrize(("strict", "running"), [(True, {"first"}), (False, {"first", "small"})])
def test_only_strict_fifo_waits_behind_a_blocked_head(strict, running):
    harness = Harness(queue("q", 3, strict_fifo=strict))
    for name, cpu in (("first", 2), ("wide", 2), ("small", 1)):
        harness.submit(name, "q", cpu)
    assert harness.running == running
    harness.finish("first")
    assert harness.running == {"wide", "small"}


def test_removing_a_strict_head_lets_the_next_start():
    harness = Harness(queue("q", 1, strict_fifo=True))
    harness.submit("huge", "q", 9)
    harness.submit("next", "q")
    harness.finish("huge")
    assert harness.running == {"next"}


def test_a_newcomer_does_not_take_freed_quota_from_an_inadmissible_workload():
    harness = Harness(queue("q", 1))
    harness.submit("running", "q")
    harness.submit("inadmissible", "q", priority=5)
    harness.submit("newcomer", "q", schedule=False)
    harness.finish("running")
    assert harness.running == {"inadmissible"}


def test_a_head_within_its_quota_goes_before_a_borrower_of_higher_priority():
    harness = Harness(queue("owner", 2, "all"), queue("guest", 0, "all"))
    harness.submit("borrows", "guest", 2, priority=9, schedule=False)
    harness.submit("owns", "owner", 2)
    assert harness.running == {"owns"}


@pytest.mark.parametrize(("reclaim", "lends"), [("Never", False), ("LowerPriority", False), ("Any", True)])
def test_a_blocked_strict_head_keeps_what_it_could_not_take_back(reclaim, lends):
    harness = Harness(queue("owner", 3, "all", reclaim=reclaim, strict_fifo=True), queue("guest", 0, "all"))
    harness.submit("first", "owner", 2)
    harness.submit("blocked", "owner", 2)
    harness.submit("borrower", "guest", 1)
    assert ("borrower" in harness.running) == lends


@pytest.mark.parametrize(("weight", "winner"), [(1, "b2"), (4, "a2"), (0, "b2")])
def test_fair_sharing_gives_freed_quota_to_the_lowest_share(weight, winner):
    harness = Harness(
        cohort("all", 5), queue("a", 0, "all", weight=weight), queue("b", 0, "all"), settings=FAIR
    )
    for name, cpu in (("a1", 3), ("b0", 1), ("b1", 1), ("a2", 1), ("b2", 1)):
        harness.submit(name, name[0], cpu)
    harness.finish("b0")
    assert harness.admissions[3:] == [winner]


def test_fair_sharing_compares_cohorts_before_their_queues():
    cohorts = cohort("root", 5), cohort("left", parent="root"), cohort("right", parent="root")
    harness = Harness(
        *cohorts, queue("a", 0, "left"), queue("b", 0, "left"), queue("c", 0, "right"), settings=FAIR
    )
    harness.submit("a1", "a", 3)
    harness.submit("c1", "c", 1)
    harness.submit("b1", "b", 1, schedule=False)
    harness.submit("c2", "c", 1)
    assert harness.running == {"a1", "c1", "c2"}


def two_teams(usage_based=True, weight=1.0):
    teams = LocalQueueInfo(key("x"), "q", weight), LocalQueueInfo(key("y"), "q")
    return Harness(queue("q", 4, usage_based_order=usage_based), *teams, settings=DECAY)


@pytest.mark.parametrize(
    ("usage_based", "weight", "order"),
    [(False, 1, "x0 x1 x2 x3"), (True, 1, "x0 y0 x1 y1"), (True, 3, "x0 y0 x1 x2"), (True, 0, "y0 y1 y2 y3")],
)
def test_usage_based_order_comes_before_priority(usage_based, weight, order):
    harness = two_teams(usage_based, weight)
    for team, priority in (("x", 9), ("y", 0)):
        for index in range(4):
            harness.submit(f"{team}{index}", "q", priority=priority, local_queue=team, schedule=False)
    harness.run_until_idle()
    assert harness.admissions == order.split()


def test_usage_halves_in_a_half_life():
    harness = two_teams()
    harness.scheduler.sample_usage(0)
    harness.submit("a", "q", 4, local_queue="x")
    assert harness.scheduler.consumed(key("x")) == ({"cpu": 2000}, 0)
    harness.scheduler.sample_usage(60)
    assert harness.scheduler.consumed(key("x")) == ({"cpu": 3000}, 60)
    harness.finish("a")
    harness.scheduler.sample_usage(120)
    assert harness.scheduler.local_queue_share(key("x")) == 1.5


def test_an_admission_that_fails_leaves_no_penalty():
    harness = two_teams()
    harness.submit("a", "q", 4, local_queue="x", schedule=False)
    harness.scheduler.schedule(harness.now)
    assert harness.scheduler.local_queue_share(key("x")) == 2
    harness.finish("a")
    assert harness.scheduler.local_queue_share(key("x")) == 0


def test_restored_history_decides_the_order():
    harness = two_teams()
    harness.scheduler.restore_consumed(key("x"), {"cpu": 8000.0}, 50)
    harness.scheduler.restore_consumed(key("x"), {}, 40)
    harness.submit("x0", "q", 4, local_queue="x", schedule=False)
    harness.submit("y0", "q", 4, local_queue="y")
    assert harness.running == {"y0"}


@pytest.mark.parametrize(("weight", "share"), [(1, 23), (2, 11.5), (0, math.inf)])
def test_usage_is_weighted_by_resource_and_by_queue(weight, share):
    decay = replace(DECAY.usage_decay, resource_weights={"gpu": 10})
    harness = Harness(LocalQueueInfo(key("x"), "q", weight), settings=SchedulerSettings(usage_decay=decay))
    harness.scheduler.restore_consumed(key("x"), {"cpu": 3000.0, "gpu": 2.0}, 0)
    assert harness.scheduler.local_queue_share(key("x")) == share


def test_admission_waits_for_ready_pods_and_then_goes_by_priority_across_queues():
    harness = Harness(queue("a", 9), queue("b", 9), settings=SchedulerSettings(block_until_ready=True))
    harness.submit("first", "a")
    harness.submit("low", "a")
    harness.submit("high", "b", priority=1)
    assert (harness.running, harness.reason("high")) == ({"first"}, "WaitingForPodsReady")
    harness.update("first", ready=True)
    harness.run_until_idle()
    assert harness.running == {"first", "high"}


def test_a_small_budget_splits_the_work_and_changes_nothing():
    harness = Harness(queue("q", 20))
    for index in range(30):
        harness.submit(f"w{index}", "q", schedule=False)
    while harness.scheduler.busy:
        assert len(harness.step(steps=4)) <= 4
    assert harness.admissions == [f"w{index}" for index in range(20)]


def test_a_cohort_with_many_queues_to_try_takes_releases_together():
    harness = Harness(cohort("all", 2), *(queue(f"q{index}", 0, "all") for index in range(100)))
    for index in range(100):
        harness.submit(f"w{index}", f"q{index}", schedule=False)
    harness.run_until_idle()
    harness.now += 1
    harness.scheduler.remove(key("w0"))
    while harness.scheduler.busy:
        harness.step()
    harness.scheduler.remove(key("w1"))
    harness.step()
    assert harness.running == {"w2"}
    assert 0 < harness.scheduler.wake_at - harness.now <= 1
    harness.run_until_idle()
    assert harness.running == {"w2", "w3"}


def test_a_victim_with_less_usage_does_not_overtake_its_preemptor_in_a_strict_queue():
    strict = queue("q", 1, within="LowerPriority", strict_fifo=True, usage_based_order=True)
    harness = Harness(
        strict, LocalQueueInfo(key("heavy"), "q"), settings=SchedulerSettings(usage_decay=UsageDecay(600, 10))
    )
    harness.scheduler.restore_consumed(key("heavy"), {"cpu": 10**9}, harness.now)
    harness.submit("low", "q")
    harness.submit("high", "q", priority=1, local_queue="heavy")
    assert (harness.running, harness.victims) == ({"high"}, ["low"])
