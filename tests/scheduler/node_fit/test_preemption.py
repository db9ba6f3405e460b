"""Preemption by a queue's policies frees both the quota and the right nodes."""

import pytest

from sluice.scheduler.types import Fungibility, SchedulerSettings
from tests.scheduler.builders import FAIR, queue
from tests.scheduler.node_fit.builders import NodeHarness, pods, pool, pooled
from tests.scheduler.nodes.builders import node, term


def on(name):
    return {"node_selector": (("host", name),)}


def two_nodes(quota, *objects, **options):
    """Node a has `a-low` and `a-high`, and b has two of the middle priority. Each takes half a node."""
    harness = NodeHarness(
        queue("q", quota, within="LowerPriority"), node("a", 4), node("b", 4), *objects, **options
    )
    for name, priority in (("a-low", 0), ("a-high", 9), ("b-1", 1), ("b-2", 1)):
        harness.start(name, "q", pods(1, 2, **on(name[0])), priority=priority)
    return harness


@pytest.mark.parametrize("settings", [SchedulerSettings(), FAIR])
@pytest.mark.parametrize("quota", [8, 10, 99])
def test_victims_are_those_that_free_a_node(quota, settings):
    harness = two_nodes(quota, settings=settings)
    harness.start("whole", "q", pods(1, 4), priority=5)
    assert (sorted(harness.victims), harness.nodes("whole")) == (["b-1", "b-2"], ["b"])


@pytest.mark.parametrize("quota", [8, 99])
def test_nobody_is_evicted_for_a_pod_that_fits_no_node(quota):
    harness = two_nodes(quota)
    harness.start("whole", "q", pods(1, 4), priority=1)
    harness.start("pinned", "q", pods(1, 4, **on("a")), priority=5)
    assert (harness.victims, len(harness.running)) == ([], 4)


def test_the_quota_may_need_a_victim_that_the_nodes_do_not():
    harness = two_nodes(8, node("c", 4))
    harness.start("whole", "q", pods(1, 4), priority=5)
    assert (len(harness.victims), "a-low" in harness.victims, harness.nodes("whole")) == (2, True, ["c"])


@pytest.mark.parametrize("settings", [SchedulerSettings(), FAIR])
@pytest.mark.parametrize(("lent", "victims"), [(True, [("theirs", "InCohortReclamation")]), (False, [])])
def test_for_nodes_alone_only_borrowers_are_reclaimed_from(lent, victims, settings):
    queues = queue("mine", 50, "c", reclaim="Any"), queue("other", 0 if lent else 50, "c")
    harness = NodeHarness(*queues, node("a", 4), settings=settings)
    harness.start("theirs", "other", pods(1, 4))
    harness.start("w", "mine", pods(1, 4))
    assert harness.preemptions == victims


@pytest.mark.parametrize(
    ("search", "flavor", "victims"), [("TryNextFlavor", "spot", []), ("MayStopSearch", "reserved", ["low"])]
)
def test_fungibility_decides_between_preempting_and_the_next_flavor(search, flavor, victims):
    policy = Fungibility(when_can_preempt=search)
    harness = NodeHarness(pool("reserved"), pool("spot"), pooled("reserved-1", 4), pooled("spot-1", 4))
    harness.apply(queue("q", {"reserved": 9, "spot": 9}, within="LowerPriority", fungibility=policy))
    harness.start("low", "q", pods(1, 4))
    harness.start("high", "q", pods(1, 4), priority=1)
    assert (harness.flavor("high"), harness.victims) == (flavor, victims)


def test_freed_room_is_kept_from_other_cohorts_until_the_last_pod_has_left():
    harness = two_nodes(8, queue("other", 9), stuck={"b-1", "b-2"})
    harness.start("thief", "other", pods(1, 2), priority=99)
    harness.start("whole", "q", pods(1, 4), priority=5)
    harness.requeue("b-1")
    [lingering] = harness.pods_of("b-2")
    harness.scheduler.enqueue(harness.workloads["b-2"])
    harness.apply(queue("q", 8, within="LowerPriority", weight=2))  # an edit rebuilds the root cohort
    assert harness.running == {"a-low", "a-high"}
    assert harness.waits("whole")[-1] == (
        "WaitingForPreemptedWorkloads",
        "waiting for pods that are being stopped to leave its nodes",
    )
    harness.delete(lingering)
    assert (harness.running, len(harness.victims)) == ({"a-low", "a-high", "whole"}, 2)


def test_a_preemptor_that_is_withdrawn_gives_up_its_room():
    harness = two_nodes(8, queue("other", 9), stuck={"b-2"})
    harness.start("next", "other", pods(1, 2), priority=99)
    harness.start("whole", "q", pods(1, 4), priority=5)
    harness.finish("b-1", "whole")
    assert harness.nodes("next") == ["b"]


def test_terminating_pods_are_waited_for():
    harness = NodeHarness(queue("q", 99, within="LowerPriority"), node("a", 4), node("b", 4))
    harness.foreign("leaving", "b", 4, terminating=True)
    harness.start("low", "q", pods(1, 4))
    harness.start("high", "q", pods(1, 4), priority=1)
    assert (harness.victims, harness.running) == ([], {"low"})
    harness.start("higher", "q", pods(1, 4), priority=2)
    assert (harness.victims, harness.running) == (["low"], {"higher"})
    harness.delete("leaving")
    assert harness.running == {"high", "higher"}


def test_two_preemptors_share_the_room_of_one_victim():
    harness = NodeHarness(
        queue("q", 99, within="LowerPriority"), node("a", 8), node("b", 8), stuck={"old", "new"}
    )
    for name in ("old", "new"):
        harness.start(name, "q", pods(1, 8))
    for name in ("first", "second"):
        harness.start(name, "q", pods(1, 4), priority=1)
    harness.requeue("new")
    assert (harness.victims, harness.running) == (["new"], {"old", "first", "second"})


def test_a_preemptor_does_not_wait_for_the_victim_of_another():
    harness = NodeHarness(queue("q", 99, within="LowerPriority"), node("a", 8), stuck={"old", "new"})
    for name in ("old", "new"):
        harness.start(name, "q", pods(1, 4))
    for name in ("first", "second"):
        harness.start(name, "q", pods(1, 4), priority=1)
    harness.requeue("new")
    assert harness.running == {"old", "first"}


def test_a_preemptor_whose_node_fails_looks_elsewhere():
    harness = NodeHarness(queue("q", 99, within="LowerPriority"), node("a", 4), node("b", 4), stuck={"on-b"})
    for name in ("on-a", "on-b"):
        harness.start(name, "q", pods(1, 4))
    harness.start("high", "q", pods(1, 4), priority=1)
    harness.edit_node("b", ready=False)
    harness.run_until_idle()
    assert (harness.victims, harness.nodes("high")) == (["on-b", "on-a"], ["a"])


def test_a_victim_may_be_in_the_way_by_anti_affinity_or_by_its_slots_alone():
    harness = NodeHarness(queue("q", 99, within="LowerPriority"), node("a", 9))
    harness.binds = False
    harness.start("hermit", "q", pods(1, anti_affinity=term("host", "web")))
    harness.start("bystander", "q", pods(1))
    harness.start("high", "q", pods(1, app="web"), priority=1)
    assert (harness.victims, harness.running) == (["hermit"], {"bystander", "high"})
