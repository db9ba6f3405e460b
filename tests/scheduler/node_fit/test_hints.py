"""Waiting work is tried again when room may have changed, and only then."""

import pytest

from sluice.scheduler.decisions import Wait
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from tests.scheduler.builders import queue
from tests.scheduler.node_fit.builders import NodeHarness, pods
from tests.scheduler.nodes.builders import node, term

CHANGES = {
    "a pod comes": lambda harness: harness.foreign("new", "a"),
    "a pod goes": lambda harness: harness.node_cache.remove_pod("old"),
    "a node comes": lambda harness: harness.node_cache.set_node("b", node("b", 1)),
    "a node stays": lambda harness: harness.node_cache.set_node("a", node("a", 4)),
}


@pytest.fixture
def searches(monkeypatch):
    """The workloads for which nodes were searched."""
    names, find = [], PlacementRequest.find

    def counted(request, *arguments):
        names.append(request.workload.key.name)
        return find(request, *arguments)

    monkeypatch.setattr(PlacementRequest, "find", counted)
    return names


def crowded(*objects, **queue_fields):
    harness = NodeHarness(queue("q", 99, **queue_fields), node("a", 4), *objects)
    harness.foreign("old", "a", 2)
    return harness


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("waiting", "woken_by"),
    [
        (pods(1, 1), set()),
        (pods(1, 4), {"a pod goes", "a node comes"}),
        (pods(1, 5), {"a node comes"}),
        (pods(1, affinity=term("host", "db")), {"a pod comes", "a pod goes", "a node comes"}),
    ],
)
def test_what_wakes_the_engine(waiting, woken_by, change):
    harness = crowded()
    harness.start("w", "q", waiting)
    CHANGES[change](harness)
    assert (harness.scheduler.busy, harness.scheduler.wake_at) == (change in woken_by, None)


def test_churn_is_free_again_once_the_last_waiter_is_gone():
    harness = crowded()
    harness.start("w", "q", pods(1, 4))
    harness.finish("w")
    harness.node_cache.remove_pod("old")
    assert (harness.scheduler.busy, harness.scheduler.wake_at) == (False, None)


def test_jobs_that_differ_only_in_their_labels_are_tried_as_one(searches):
    harness = crowded()
    for index in range(200):
        harness.start(f"job{index}", "q", pods(1, 4, app=f"job{index}"), schedule=False)
    harness.run_until_idle()
    assert len(searches) < 5
    harness.delete("old")
    assert harness.running == {"job0"}


def test_changes_are_taken_together_while_many_wait(searches):
    harness = crowded()
    for index in range(100):
        harness.start(f"w{index}", "q", pods(1, 4), priority=-index, schedule=False)
    harness.run_until_idle()
    searches.clear()
    for _ in range(50):
        harness.foreign("brief", "a")
        harness.node_cache.remove_pod("brief")
        harness.run_until_idle(0)
    assert len(searches) < 250
    harness.node_cache.remove_pod("old")
    harness.start("newcomer", "q", pods(1, 3), priority=-999, schedule=False)
    harness.now -= 1  # submitting moved the clock
    harness.run_until_idle(0)
    assert (harness.running, harness.scheduler.wake_at > harness.now) == (set(), True)
    harness.run_until_idle()
    assert harness.running == {"w0"}


def test_freed_room_goes_to_the_highest_priority_of_all_cohorts():
    harness = crowded(queue("other", 9))
    harness.start("low", "q", pods(1, 4))
    harness.gang("middle", pods(1, 4), priority=1)
    harness.start("high", "other", pods(1, 4), priority=2)
    harness.delete("old")
    harness.finish("high")
    assert harness.admissions == ["high", "middle"]


def test_a_deep_queue_gets_no_new_reasons_each_time_quota_and_nodes_take_turns():
    harness = NodeHarness(queue("q", 4), node("a", 4))
    for index in range(50):
        harness.start(f"w{index}", "q", pods(1, 4))
    logged = len(harness.log)
    harness.scheduler.remove(harness.workloads.pop("w0").key)  # its pod is still on the node
    harness.run_until_idle()
    assert harness.reason("w1") == "TopologyPlacementFailed"
    assert sum(isinstance(decision, Wait) for decision in harness.log[logged:]) == 3


@pytest.mark.parametrize("strict", [False, True])
def test_all_get_a_new_reason_when_they_could_fit_after_all(strict):
    harness = crowded(strict_fifo=strict)
    harness.start("head", "q", pods(1, 4))
    for index in range(6):
        harness.start(f"w{index}", "q", pods(1, 5))
    assert harness.message("w5").startswith("can never fit")
    harness.foreign("early", "b", 3)
    harness.apply(node("b", 5))
    assert harness.message("w5").startswith("must wait")


def test_churn_does_not_keep_the_end_of_a_long_queue_from_its_turn():
    harness = crowded()
    harness.foreign("other", "a", 2)
    for index in range(60):
        harness.start(f"w{index}", "q", pods(1, 4), priority=-index, schedule=False)
    harness.start("last", "q", pods(1, 2), priority=-99)
    harness.node_cache.remove_pod("other")
    for _ in range(200):
        harness.now += 0.01
        harness.step(steps=10)
        harness.foreign("brief", "a", 0)
        harness.node_cache.remove_pod("brief")
    assert harness.running == {"last"}
