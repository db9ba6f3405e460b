from dataclasses import replace

import pytest

from sluice.scheduler.types import (
    Fungibility,
    LocalQueueInfo,
    PodSetAssignmentInfo,
    PodSetInfo,
    PreemptionPolicy,
    Quota,
    ResourceGroupInfo,
    SchedulerSettings,
    UsageDecay,
)
from tests.scheduler.builders import FAIR, FINAL, INITIAL, Harness, cohort, key, queue

both_modes = pytest.mark.parametrize("settings", [SchedulerSettings(), FAIR], ids=["classic", "fair"])


@both_modes
@pytest.mark.parametrize(
    ("policy", "preempts"),
    [("Never", []), ("LowerPriority", ["lower"]), ("LowerOrNewerEqualPriority", ["lower", "newer"])],
)
@pytest.mark.parametrize("other", ["lower", "newer", "older", "higher"])
def test_within_a_queue(settings, policy, preempts, other):
    harness = Harness(queue("q", 1, within=policy), settings=settings)
    harness.submit(other, "q", priority={"lower": -1, "higher": 1}.get(other, 0))
    harness.now -= 10 * (other == "newer")
    harness.submit("new", "q")
    assert harness.preemptions == [(other, "InClusterQueue")] * (other in preempts)
    assert harness.running == {"new" if other in preempts else other}


@both_modes
@pytest.mark.parametrize(
    ("policy", "preempts"), [("Never", []), ("LowerPriority", [-1]), ("Any", [-1, 0, 1])]
)
@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_reclaiming(settings, policy, preempts, priority):
    harness = Harness(queue("owner", 1, "all", reclaim=policy), queue("guest", 1, "all"), settings=settings)
    harness.submit("entitled", "guest", priority=priority)
    harness.submit("borrower", "guest", priority=priority)
    harness.submit("new", "owner")
    assert harness.preemptions == [("borrower", "InCohortReclamation")] * (priority in preempts)


@both_modes
def test_a_queue_within_its_quota_is_safe_from_others(settings):
    harness = Harness(queue("a", 1, "all", reclaim="Any"), queue("b", 1, "all"), settings=settings)
    harness.submit("safe", "b")
    harness.submit("greedy", "a", 2, priority=9)
    assert harness.running == {"safe"}


@pytest.mark.parametrize(
    ("policy", "threshold", "priority", "preempts"),
    [
        ("Never", None, 1, False),
        ("LowerPriority", None, 4, True),
        ("LowerPriority", None, 5, False),
        ("LowerPriority", 2, 2, True),
        ("LowerPriority", 2, 3, False),
    ],
)
def test_preempting_while_borrowing(policy, threshold, priority, preempts):
    preemption = PreemptionPolicy("Never", "Any", policy, threshold)
    harness = Harness(cohort("all", 1), queue("a", 0, "all", preemption=preemption), queue("b", 0, "all"))
    harness.submit("old", "b", priority=priority)
    harness.submit("new", "a", priority=5)
    assert harness.preemptions == [("old", "InCohortReclaimWhileBorrowing")] * preempts


def test_a_queue_reclaims_its_cohorts_quota_from_outsiders():
    harness = Harness(
        cohort("team", 2, "root"), queue("member", 0, "team", reclaim="Any"), queue("outsider", 0, "root")
    )
    harness.submit("old", "outsider", 2, priority=9)
    harness.submit("new", "member", 2)
    assert harness.preemptions == [("old", "InCohortReclamation")]


def test_borrowers_go_before_the_queues_own_workloads():
    harness = Harness(queue("q", 2, "all", "LowerPriority", "Any"), queue("guest", 0, "all"))
    harness.submit("own", "q")
    harness.submit("borrower", "guest", priority=9)
    harness.submit("new", "q", priority=1)
    assert harness.victims == ["borrower"]


@both_modes
@pytest.mark.parametrize(
    ("cpu", "victims"), [(1, ["late"]), (2, ["late", "early"]), (3, ["big"]), (4, ["late", "big"]), (6, [])]
)
def test_victims_are_the_lowest_and_latest_that_are_needed(settings, cpu, victims):
    harness = Harness(queue("q", 6, within="LowerPriority"), settings=settings)
    for name, size, priority in (("early", 1, 0), ("late", 1, 0), ("big", 3, 1), ("top", 1, 9)):
        harness.submit(name, "q", size, priority)
    harness.submit("new", "q", cpu, priority=5)
    assert harness.victims == victims


def test_the_heavier_local_queue_loses_first():
    teams = LocalQueueInfo(key("x"), "q"), LocalQueueInfo(key("y"), "q")
    own = queue("q", 3, within="LowerPriority", usage_based_order=True)
    harness = Harness(own, *teams, settings=SchedulerSettings(usage_decay=UsageDecay(60, 60)))
    harness.submit("heavy", "q", 2, priority=1, local_queue="x")
    harness.submit("light", "q", 1, local_queue="y")
    harness.submit("new", "q", 1, priority=5)
    assert harness.victims[0] == "heavy"


@pytest.mark.parametrize(
    ("strategies", "sizes", "preempts"),
    [
        ((FINAL,), (2, 2), True),
        ((FINAL,), (4,), False),
        ((INITIAL,), (4,), True),
        ((FINAL, INITIAL), (4,), True),
    ],
)
def test_fair_strategies(strategies, sizes, preempts):
    queues = (queue(name, 0, "all", reclaim="Any") for name in "ab")
    harness = Harness(cohort("all", 4), *queues, settings=SchedulerSettings(fair_strategies=strategies))
    for index, size in enumerate(sizes):
        harness.submit(f"old{index}", "a", size)
    harness.submit("new", "b", 2)
    assert [reason for _, reason in harness.preemptions] == ["InCohortFairSharing"] * preempts


@pytest.mark.parametrize(("weight", "count"), [(1, 3), (2, 4), (0.5, 2), (0, 0)])
def test_fair_sharing_divides_a_cohort_by_weight(weight, count):
    harness = Harness(cohort("all", 6), queue("a", 0, "all", reclaim="Any"), settings=FAIR)
    harness.apply(queue("b", 0, "all", reclaim="Any", weight=weight))
    for name in "ab":
        for index in range(6):
            harness.submit(f"{name}{index}", name)
    assert sum(name.startswith("b") for name in harness.running) == len(harness.victims) == count


def test_fair_sharing_takes_from_the_highest_share():
    harness = Harness(
        cohort("all", 5), *(queue(name, 0, "all", reclaim="Any") for name in "abc"), settings=FAIR
    )
    for name in ("a0", "a1", "a2", "b0", "b1", "c0"):
        harness.submit(name, name[0])
    assert harness.victims == ["a2"]


def test_a_ring_of_reclaims_ends():
    """Each queue owns one resource and borrows the next one's, so each may always reclaim from another."""
    ring = {"a": "b", "b": "c", "c": "a"}
    harness = Harness(settings=FAIR)
    for name in ring:
        quotas = {resource: Quota(int(resource == name)) for resource in ring}
        harness.apply(
            queue(name, (ResourceGroupInfo(tuple(ring), {"default": quotas}),), "all", reclaim="Any")
        )
    for name, borrowed in ring.items():
        harness.submit(name, name, pod_sets=(PodSetInfo("main", 1, {name: 1, borrowed: 1}),))
    assert len(harness.running) == 1
    assert 2 <= len(harness.victims) <= 4


def stuck_preemption(**fields):
    harness = Harness(queue("q", 5, within="LowerPriority", **fields), stuck={"v1", "v2"})
    for name in ("v1", "v2"):
        harness.submit(name, "q", 2)
    harness.submit("other", "q", 1, priority=9)
    harness.submit("high", "q", 4, priority=5)
    return harness


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("order", [("v1", "v2"), ("v2", "v1")])
def test_freed_quota_is_kept_for_the_preemptor(strict, order):
    harness = stuck_preemption(strict_fifo=strict)
    harness.requeue(order[0])
    harness.submit("opportunist", "q", 2, priority=1)
    assert (harness.running, harness.reason("high")) == ({order[1], "other"}, "WaitingForPreemptedWorkloads")
    harness.requeue(order[1])
    assert (harness.running, sorted(harness.victims)) == ({"high", "other"}, ["v1", "v2"])


def test_freed_quota_is_kept_through_an_edit_and_while_a_victim_shrinks():
    harness = stuck_preemption(cohort="all")
    harness.requeue("v1")
    harness.submit("guest", "guests", 1, priority=9)
    harness.apply(queue("guests", 0, "all", strict_fifo=True))
    smaller = (PodSetAssignmentInfo("main", 1, {"cpu": "default"}, {"cpu": 1000}),)
    harness.update(
        "v2", admission=replace(harness.scheduler.reservation(key("v2")).admission, assignments=smaller)
    )
    harness.run_until_idle()
    assert harness.running == {"v2", "other"}
    harness.requeue("v2")
    assert harness.running == {"high", "other"}


def test_a_stuck_victim_does_not_hold_up_the_queue():
    harness = stuck_preemption()
    harness.submit("small", "q", 1)
    harness.finish("other")
    assert harness.running == {"v1", "v2", "small"}


def test_a_preemptor_takes_other_room_rather_than_wait_for_a_stuck_victim():
    harness = Harness(queue("q", {"spot": 1, "reserved": 1}, within="LowerPriority"), stuck={"low"})
    harness.submit("low", "q")
    harness.submit("other", "q", priority=9)
    harness.submit("high", "q", priority=5)
    harness.finish("other")
    assert harness.flavor("high") == "reserved"


def test_a_preemptor_keeps_to_the_flavor_that_it_preempted_for():
    fungibility = Fungibility(when_can_preempt="MayStopSearch")
    harness = Harness(
        queue("q", {"spot": 1, "reserved": 1}, within="LowerPriority", fungibility=fungibility), stuck={"low"}
    )
    harness.submit("low", "q")
    harness.submit("high", "q", priority=5)
    harness.requeue("low")
    assert (harness.flavor("high"), harness.flavor("low")) == ("spot", "reserved")


def test_a_deleted_preemptor_gives_up_its_quota():
    harness = stuck_preemption()
    harness.requeue("v1")
    harness.finish("high")
    assert harness.running == {"v1", "v2", "other"}


def test_a_preemption_that_could_not_be_written_is_decided_again():
    harness = stuck_preemption()
    harness.update("v1", evicting=False)
    harness.run_until_idle()
    assert sorted(harness.victims) == ["v1", "v1", "v2"]


def test_workloads_already_on_their_way_out_spare_the_others():
    harness = Harness(queue("q", 2, within="LowerPriority"))
    harness.submit("leaving", "q", priority=1)
    harness.submit("lowest", "q")
    harness.update("leaving", evicting=True)
    harness.submit("high", "q", priority=5)
    assert (harness.victims, harness.reason("high")) == ([], "WaitingForPreemptedWorkloads")


def test_lowering_a_running_workloads_priority_exposes_it():
    harness = Harness(queue("q", 1, within="LowerPriority"))
    harness.submit("old", "q", priority=9)
    harness.submit("new", "q", priority=5)
    harness.workloads["old"] = replace(harness.workloads["old"], priority=0)
    harness.update("old")
    harness.run_until_idle()
    assert harness.running == {"new"}


@both_modes
@pytest.mark.parametrize("together", [False, True])
def test_two_preemptors_do_not_count_on_one_victim(settings, together):
    harness = Harness(
        *(queue(name, 2, "all", reclaim="Any") for name in "abc"), settings=settings, stuck={"a1", "a2"}
    )
    harness.submit("a1", "a", 3)
    harness.submit("a2", "a", 3)
    harness.submit("b1", "b", 2, schedule=not together)
    harness.submit("c1", "c", 2)
    assert harness.victims == ["a2", "a1"]
    harness.requeue("a1")
    assert harness.running == {"a2", "c1"}
    harness.requeue("a2")
    assert harness.running == {"b1", "c1"}


@pytest.mark.parametrize(("reclaim", "victims"), [("Any", set()), ("Never", {"owed", "extra"})])
def test_a_borrower_takes_no_victim_that_would_reclaim_its_quota_at_once(reclaim, victims):
    def quotas(cpu, gpu):
        return (ResourceGroupInfo(("cpu", "gpu"), {"default": {"cpu": Quota(cpu), "gpu": Quota(gpu)}}),)

    ours, theirs = (
        queue("a", quotas(7, 4), "all", reclaim="Any", weight=2),
        queue("b", quotas(8, 7), "all", reclaim=reclaim),
    )
    harness = Harness(ours, theirs, settings=FAIR, stuck={"owed", "extra"})
    for name, cpu, gpu in [
        ("mine", 2, 2),
        ("first", 1, 3),
        ("owed", 1, 2),
        ("third", 2, 2),
        ("extra", 6, 2),
        ("new", 3, 3),
    ]:
        sets = (PodSetInfo("main", 1, {"cpu": cpu, "gpu": gpu}),)
        harness.submit(name, "a" if name in ("mine", "new") else "b", pod_sets=sets)
    assert set(harness.victims) == victims
