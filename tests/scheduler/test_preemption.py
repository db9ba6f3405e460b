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
from tests.scheduler.builders import FAIR, FINAL, INITIAL, World, cohort, key, queue

both_modes = pytest.mark.parametrize("settings", [SchedulerSettings(), FAIR], ids=["classic", "fair"])


@both_modes
@pytest.mark.parametrize(
    ("policy", "preempts"),
    [("Never", []), ("LowerPriority", ["lower"]), ("LowerOrNewerEqualPriority", ["lower", "newer"])],
)
@pytest.mark.parametrize("rival", ["lower", "newer", "older", "higher"])
def test_within_a_queue(settings, policy, preempts, rival):
    world = World(queue("q", 1, within=policy), settings=settings)
    world.submit(rival, "q", priority={"lower": -1, "higher": 1}.get(rival, 0))
    world.now -= 10 * (rival == "newer")
    world.submit("new", "q")
    assert world.preemptions == [(rival, "InClusterQueue")] * (rival in preempts)
    assert world.running == {"new" if rival in preempts else rival}


@both_modes
@pytest.mark.parametrize(
    ("policy", "preempts"), [("Never", []), ("LowerPriority", [-1]), ("Any", [-1, 0, 1])]
)
@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_reclaiming(settings, policy, preempts, priority):
    world = World(queue("owner", 1, "all", reclaim=policy), queue("guest", 1, "all"), settings=settings)
    world.submit("entitled", "guest", priority=priority)
    world.submit("borrower", "guest", priority=priority)
    world.submit("new", "owner")
    assert world.preemptions == [("borrower", "InCohortReclamation")] * (priority in preempts)


@both_modes
def test_a_queue_within_its_quota_is_safe_from_others(settings):
    world = World(queue("a", 1, "all", reclaim="Any"), queue("b", 1, "all"), settings=settings)
    world.submit("safe", "b")
    world.submit("greedy", "a", 2, priority=9)
    assert world.running == {"safe"}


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
    world = World(cohort("all", 1), queue("a", 0, "all", preemption=preemption), queue("b", 0, "all"))
    world.submit("old", "b", priority=priority)
    world.submit("new", "a", priority=5)
    assert world.preemptions == [("old", "InCohortReclaimWhileBorrowing")] * preempts


def test_a_queue_reclaims_its_cohorts_quota_from_outsiders():
    world = World(
        cohort("team", 2, "root"), queue("member", 0, "team", reclaim="Any"), queue("outsider", 0, "root")
    )
    world.submit("old", "outsider", 2, priority=9)
    world.submit("new", "member", 2)
    assert world.preemptions == [("old", "InCohortReclamation")]


def test_borrowers_go_before_the_queues_own_workloads():
    world = World(queue("q", 2, "all", "LowerPriority", "Any"), queue("guest", 0, "all"))
    world.submit("own", "q")
    world.submit("borrower", "guest", priority=9)
    world.submit("new", "q", priority=1)
    assert world.victims == ["borrower"]


@both_modes
@pytest.mark.parametrize(
    ("cpu", "victims"), [(1, ["late"]), (2, ["late", "early"]), (3, ["big"]), (4, ["late", "big"]), (6, [])]
)
def test_victims_are_the_lowest_and_latest_that_are_needed(settings, cpu, victims):
    world = World(queue("q", 6, within="LowerPriority"), settings=settings)
    for name, size, priority in (("early", 1, 0), ("late", 1, 0), ("big", 3, 1), ("top", 1, 9)):
        world.submit(name, "q", size, priority)
    world.submit("new", "q", cpu, priority=5)
    assert world.victims == victims


def test_the_heavier_local_queue_loses_first():
    teams = LocalQueueInfo(key("x"), "q"), LocalQueueInfo(key("y"), "q")
    own = queue("q", 3, within="LowerPriority", usage_based_order=True)
    world = World(own, *teams, settings=SchedulerSettings(usage_decay=UsageDecay(60, 60)))
    world.submit("heavy", "q", 2, priority=1, local_queue="x")
    world.submit("light", "q", 1, local_queue="y")
    world.submit("new", "q", 1, priority=5)
    assert world.victims[0] == "heavy"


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
    world = World(cohort("all", 4), *queues, settings=SchedulerSettings(fair_strategies=strategies))
    for index, size in enumerate(sizes):
        world.submit(f"old{index}", "a", size)
    world.submit("new", "b", 2)
    assert [reason for _, reason in world.preemptions] == ["InCohortFairSharing"] * preempts


@pytest.mark.parametrize(("weight", "count"), [(1, 3), (2, 4), (0.5, 2), (0, 0)])
def test_fair_sharing_divides_a_cohort_by_weight(weight, count):
    world = World(cohort("all", 6), queue("a", 0, "all", reclaim="Any"), settings=FAIR)
    world.apply(queue("b", 0, "all", reclaim="Any", weight=weight))
    for name in "ab":
        for index in range(6):
            world.submit(f"{name}{index}", name)
    assert sum(name.startswith("b") for name in world.running) == len(world.victims) == count


def test_fair_sharing_takes_from_the_highest_share():
    world = World(cohort("all", 5), *(queue(name, 0, "all", reclaim="Any") for name in "abc"), settings=FAIR)
    for name in ("a0", "a1", "a2", "b0", "b1", "c0"):
        world.submit(name, name[0])
    assert world.victims == ["a2"]


def test_a_ring_of_reclaims_comes_to_rest():
    """Each queue owns one resource and borrows the next one's, so each may always reclaim from another."""
    ring = {"a": "b", "b": "c", "c": "a"}
    world = World(settings=FAIR)
    for name in ring:
        quotas = {resource: Quota(int(resource == name)) for resource in ring}
        world.apply(queue(name, (ResourceGroupInfo(tuple(ring), {"default": quotas}),), "all", reclaim="Any"))
    for name, borrowed in ring.items():
        world.submit(name, name, pod_sets=(PodSetInfo("main", 1, {name: 1, borrowed: 1}),))
    assert len(world.running) == 1
    assert 2 <= len(world.victims) <= 4


def stuck_preemption(**fields):
    world = World(queue("q", 5, within="LowerPriority", **fields), stuck={"v1", "v2"})
    for name in ("v1", "v2"):
        world.submit(name, "q", 2)
    world.submit("other", "q", 1, priority=9)
    world.submit("high", "q", 4, priority=5)
    return world


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("order", [("v1", "v2"), ("v2", "v1")])
def test_freed_quota_is_kept_for_the_preemptor(strict, order):
    world = stuck_preemption(strict_fifo=strict)
    world.requeue(order[0])
    world.submit("opportunist", "q", 2, priority=1)
    assert (world.running, world.reason("high")) == ({order[1], "other"}, "WaitingForPreemptedWorkloads")
    world.requeue(order[1])
    assert (world.running, sorted(world.victims)) == ({"high", "other"}, ["v1", "v2"])


def test_freed_quota_is_kept_through_an_edit_and_while_a_victim_shrinks():
    world = stuck_preemption(cohort="all")
    world.requeue("v1")
    world.submit("guest", "guests", 1, priority=9)
    world.apply(queue("guests", 0, "all", strict_fifo=True))
    smaller = (PodSetAssignmentInfo("main", 1, {"cpu": "default"}, {"cpu": 1000}),)
    world.update(
        "v2", admission=replace(world.scheduler.reservation(key("v2")).admission, assignments=smaller)
    )
    world.settle()
    assert world.running == {"v2", "other"}
    world.requeue("v2")
    assert world.running == {"high", "other"}


def test_a_stuck_victim_does_not_hold_up_the_queue():
    world = stuck_preemption()
    world.submit("small", "q", 1)
    world.finish("other")
    assert world.running == {"v1", "v2", "small"}


def test_a_preemptor_takes_other_room_rather_than_wait_for_a_stuck_victim():
    world = World(queue("q", {"spot": 1, "reserved": 1}, within="LowerPriority"), stuck={"low"})
    world.submit("low", "q")
    world.submit("other", "q", priority=9)
    world.submit("high", "q", priority=5)
    world.finish("other")
    assert world.flavor("high") == "reserved"


def test_a_preemptor_keeps_to_the_flavor_that_it_preempted_for():
    fungibility = Fungibility(when_can_preempt="MayStopSearch")
    world = World(
        queue("q", {"spot": 1, "reserved": 1}, within="LowerPriority", fungibility=fungibility), stuck={"low"}
    )
    world.submit("low", "q")
    world.submit("high", "q", priority=5)
    world.requeue("low")
    assert (world.flavor("high"), world.flavor("low")) == ("spot", "reserved")


def test_a_deleted_preemptor_gives_up_its_claim():
    world = stuck_preemption()
    world.requeue("v1")
    world.finish("high")
    assert world.running == {"v1", "v2", "other"}


def test_a_preemption_that_could_not_be_written_is_decided_again():
    world = stuck_preemption()
    world.update("v1", evicting=False)
    world.settle()
    assert sorted(world.victims) == ["v1", "v1", "v2"]


def test_workloads_already_on_their_way_out_spare_the_others():
    world = World(queue("q", 2, within="LowerPriority"))
    world.submit("leaving", "q", priority=1)
    world.submit("lowest", "q")
    world.update("leaving", evicting=True)
    world.submit("high", "q", priority=5)
    assert (world.victims, world.reason("high")) == ([], "WaitingForPreemptedWorkloads")


def test_lowering_a_running_workloads_priority_exposes_it():
    world = World(queue("q", 1, within="LowerPriority"))
    world.submit("old", "q", priority=9)
    world.submit("new", "q", priority=5)
    world.workloads["old"] = replace(world.workloads["old"], priority=0)
    world.update("old")
    world.settle()
    assert world.running == {"new"}


@both_modes
@pytest.mark.parametrize("together", [False, True])
def test_two_preemptors_do_not_count_on_one_victim(settings, together):
    world = World(
        *(queue(name, 2, "all", reclaim="Any") for name in "abc"), settings=settings, stuck={"a1", "a2"}
    )
    world.submit("a1", "a", 3)
    world.submit("a2", "a", 3)
    world.submit("b1", "b", 2, settle=not together)
    world.submit("c1", "c", 2)
    assert world.victims == ["a2", "a1"]
    world.requeue("a1")
    assert world.running == {"a2", "c1"}
    world.requeue("a2")
    assert world.running == {"b1", "c1"}


@pytest.mark.parametrize(("reclaim", "victims"), [("Any", set()), ("Never", {"owed", "extra"})])
def test_a_borrower_takes_no_victim_that_would_reclaim_its_quota_at_once(reclaim, victims):
    def quotas(cpu, gpu):
        return (ResourceGroupInfo(("cpu", "gpu"), {"default": {"cpu": Quota(cpu), "gpu": Quota(gpu)}}),)

    ours, theirs = (
        queue("a", quotas(7, 4), "all", reclaim="Any", weight=2),
        queue("b", quotas(8, 7), "all", reclaim=reclaim),
    )
    world = World(ours, theirs, settings=FAIR, stuck={"owed", "extra"})
    for name, cpu, gpu in [
        ("mine", 2, 2),
        ("first", 1, 3),
        ("owed", 1, 2),
        ("third", 2, 2),
        ("extra", 6, 2),
        ("new", 3, 3),
    ]:
        sets = (PodSetInfo("main", 1, {"cpu": cpu, "gpu": gpu}),)
        world.submit(name, "a" if name in ("mine", "new") else "b", pod_sets=sets)
    assert set(world.victims) == victims
