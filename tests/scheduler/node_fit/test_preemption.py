"""Preemption by a queue's policies frees both the quota and the right nodes."""

import pytest

from sluice.scheduler.types import Fungibility, SchedulerSettings
from tests.scheduler.builders import FAIR, queue
from tests.scheduler.node_fit.builders import Site, pods, pool, pooled
from tests.scheduler.nodes.builders import node, term


def on(name):
    return {"node_selector": (("host", name),)}


def two_nodes(quota, *objects, **options):
    """Node a has `a-low` and `a-high`, and b has two of the middle priority. Each takes half a node."""
    site = Site(queue("q", quota, within="LowerPriority"), node("a", 4), node("b", 4), *objects, **options)
    for name, priority in (("a-low", 0), ("a-high", 9), ("b-1", 1), ("b-2", 1)):
        site.start(name, "q", pods(1, 2, **on(name[0])), priority=priority)
    return site


@pytest.mark.parametrize("settings", [SchedulerSettings(), FAIR])
@pytest.mark.parametrize("quota", [8, 10, 99])
def test_victims_are_those_that_free_a_node(quota, settings):
    site = two_nodes(quota, settings=settings)
    site.start("whole", "q", pods(1, 4), priority=5)
    assert (sorted(site.victims), site.nodes("whole")) == (["b-1", "b-2"], ["b"])


@pytest.mark.parametrize("quota", [8, 99])
def test_nobody_is_evicted_for_a_pod_that_fits_no_node(quota):
    site = two_nodes(quota)
    site.start("whole", "q", pods(1, 4), priority=1)
    site.start("pinned", "q", pods(1, 4, **on("a")), priority=5)
    assert (site.victims, len(site.running)) == ([], 4)


def test_the_quota_may_need_a_victim_that_the_nodes_do_not():
    site = two_nodes(8, node("c", 4))
    site.start("whole", "q", pods(1, 4), priority=5)
    assert (len(site.victims), "a-low" in site.victims, site.nodes("whole")) == (2, True, ["c"])


@pytest.mark.parametrize("settings", [SchedulerSettings(), FAIR])
@pytest.mark.parametrize(("lent", "victims"), [(True, [("theirs", "InCohortReclamation")]), (False, [])])
def test_for_nodes_alone_only_borrowers_are_reclaimed_from(lent, victims, settings):
    queues = queue("mine", 50, "c", reclaim="Any"), queue("other", 0 if lent else 50, "c")
    site = Site(*queues, node("a", 4), settings=settings)
    site.start("theirs", "other", pods(1, 4))
    site.start("w", "mine", pods(1, 4))
    assert site.preemptions == victims


@pytest.mark.parametrize(
    ("search", "flavor", "victims"), [("TryNextFlavor", "spot", []), ("MayStopSearch", "reserved", ["low"])]
)
def test_fungibility_decides_between_preempting_and_the_next_flavor(search, flavor, victims):
    policy = Fungibility(when_can_preempt=search)
    site = Site(pool("reserved"), pool("spot"), pooled("reserved-1", 4), pooled("spot-1", 4))
    site.apply(queue("q", {"reserved": 9, "spot": 9}, within="LowerPriority", fungibility=policy))
    site.start("low", "q", pods(1, 4))
    site.start("high", "q", pods(1, 4), priority=1)
    assert (site.flavor("high"), site.victims) == (flavor, victims)


def test_freed_room_is_kept_from_other_trees_until_the_last_pod_has_left():
    site = two_nodes(8, queue("other", 9), stuck={"b-1", "b-2"})
    site.start("thief", "other", pods(1, 2), priority=99)
    site.start("whole", "q", pods(1, 4), priority=5)
    site.requeue("b-1")
    [lingering] = site.pods_of("b-2")
    site.scheduler.submit(site.workloads["b-2"])
    site.apply(queue("q", 8, within="LowerPriority", weight=2))  # an edit rebuilds the tree
    assert site.running == {"a-low", "a-high"}
    assert site.waits("whole")[-1] == (
        "WaitingForPreemptedWorkloads",
        "waiting for pods that are being stopped to leave its nodes",
    )
    site.delete(lingering)
    assert (site.running, len(site.victims)) == ({"a-low", "a-high", "whole"}, 2)


def test_a_preemptor_that_is_withdrawn_gives_up_its_room():
    site = two_nodes(8, queue("other", 9), stuck={"b-2"})
    site.start("next", "other", pods(1, 2), priority=99)
    site.start("whole", "q", pods(1, 4), priority=5)
    site.finish("b-1", "whole")
    assert site.nodes("next") == ["b"]


def test_terminating_pods_are_waited_for():
    site = Site(queue("q", 99, within="LowerPriority"), node("a", 4), node("b", 4))
    site.foreign("leaving", "b", 4, terminating=True)
    site.start("low", "q", pods(1, 4))
    site.start("high", "q", pods(1, 4), priority=1)
    assert (site.victims, site.running) == ([], {"low"})
    site.start("higher", "q", pods(1, 4), priority=2)
    assert (site.victims, site.running) == (["low"], {"higher"})
    site.delete("leaving")
    assert site.running == {"high", "higher"}


def test_two_preemptors_share_the_room_of_one_victim():
    site = Site(queue("q", 99, within="LowerPriority"), node("a", 8), node("b", 8), stuck={"old", "new"})
    for name in ("old", "new"):
        site.start(name, "q", pods(1, 8))
    for name in ("first", "second"):
        site.start(name, "q", pods(1, 4), priority=1)
    site.requeue("new")
    assert (site.victims, site.running) == (["new"], {"old", "first", "second"})


def test_a_preemptor_does_not_wait_for_the_victim_of_another():
    site = Site(queue("q", 99, within="LowerPriority"), node("a", 8), stuck={"old", "new"})
    for name in ("old", "new"):
        site.start(name, "q", pods(1, 4))
    for name in ("first", "second"):
        site.start(name, "q", pods(1, 4), priority=1)
    site.requeue("new")
    assert site.running == {"old", "first"}


def test_a_preemptor_whose_node_fails_looks_elsewhere():
    site = Site(queue("q", 99, within="LowerPriority"), node("a", 4), node("b", 4), stuck={"on-b"})
    for name in ("on-a", "on-b"):
        site.start(name, "q", pods(1, 4))
    site.start("high", "q", pods(1, 4), priority=1)
    site.edit_node("b", ready=False)
    site.settle()
    assert (site.victims, site.nodes("high")) == (["on-b", "on-a"], ["a"])


def test_a_victim_may_be_in_the_way_by_anti_affinity_or_by_its_slots_alone():
    site = Site(queue("q", 99, within="LowerPriority"), node("a", 9))
    site.binds = False
    site.start("hermit", "q", pods(1, anti_affinity=term("host", "web")))
    site.start("bystander", "q", pods(1))
    site.start("high", "q", pods(1, app="web"), priority=1)
    assert (site.victims, site.running) == (["hermit"], {"bystander", "high"})
