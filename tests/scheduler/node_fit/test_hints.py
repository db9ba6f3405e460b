"""Waiting work is tried again when room may have changed, and only then."""

import pytest

from sluice.scheduler.decisions import Wait
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from tests.scheduler.builders import queue
from tests.scheduler.node_fit.builders import Site, pods
from tests.scheduler.nodes.builders import node, term

CHANGES = {
    "a pod comes": lambda site: site.foreign("new", "a"),
    "a pod goes": lambda site: site.model.vacate("old"),
    "a node comes": lambda site: site.model.set_node("b", node("b", 1)),
    "a node stays": lambda site: site.model.set_node("a", node("a", 4)),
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
    site = Site(queue("q", 99, **queue_fields), node("a", 4), *objects)
    site.foreign("old", "a", 2)
    return site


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
    site = crowded()
    site.start("w", "q", waiting)
    CHANGES[change](site)
    assert (site.scheduler.busy, site.scheduler.wake_at) == (change in woken_by, None)


def test_churn_is_free_again_once_the_last_waiter_is_gone():
    site = crowded()
    site.start("w", "q", pods(1, 4))
    site.finish("w")
    site.model.vacate("old")
    assert (site.scheduler.busy, site.scheduler.wake_at) == (False, None)


def test_jobs_that_differ_only_in_their_labels_are_tried_as_one(searches):
    site = crowded()
    for index in range(200):
        site.start(f"job{index}", "q", pods(1, 4, app=f"job{index}"), settle=False)
    site.settle()
    assert len(searches) < 5
    site.delete("old")
    assert site.running == {"job0"}


def test_changes_are_taken_together_while_many_wait(searches):
    site = crowded()
    for index in range(100):
        site.start(f"w{index}", "q", pods(1, 4), priority=-index, settle=False)
    site.settle()
    searches.clear()
    for _ in range(50):
        site.foreign("brief", "a")
        site.model.vacate("brief")
        site.settle(0)
    assert len(searches) < 250
    site.model.vacate("old")
    site.start("newcomer", "q", pods(1, 3), priority=-999, settle=False)
    site.now -= 1  # submitting moved the clock
    site.settle(0)
    assert (site.running, site.scheduler.wake_at > site.now) == (set(), True)
    site.settle()
    assert site.running == {"w0"}


def test_freed_room_goes_to_the_highest_priority_of_all_trees():
    site = crowded(queue("other", 9))
    site.start("low", "q", pods(1, 4))
    site.gang("middle", pods(1, 4), priority=1)
    site.start("high", "other", pods(1, 4), priority=2)
    site.delete("old")
    site.finish("high")
    assert site.admissions == ["high", "middle"]


def test_a_deep_queue_is_not_told_each_time_quota_and_nodes_take_turns():
    site = Site(queue("q", 4), node("a", 4))
    for index in range(50):
        site.start(f"w{index}", "q", pods(1, 4))
    told = len(site.log)
    site.scheduler.remove(site.workloads.pop("w0").key)  # its pod is still on the node
    site.settle()
    assert site.reason("w1") == "TopologyPlacementFailed"
    assert sum(isinstance(decision, Wait) for decision in site.log[told:]) == 3


@pytest.mark.parametrize("strict", [False, True])
def test_all_are_told_when_they_could_fit_after_all(strict):
    site = crowded(strict_fifo=strict)
    site.start("head", "q", pods(1, 4))
    for index in range(6):
        site.start(f"w{index}", "q", pods(1, 5))
    assert site.message("w5").startswith("can never fit")
    site.foreign("early", "b", 3)
    site.apply(node("b", 5))
    assert site.message("w5").startswith("must wait")


def test_churn_does_not_keep_the_end_of_a_long_line_from_its_turn():
    site = crowded()
    site.foreign("other", "a", 2)
    for index in range(60):
        site.start(f"w{index}", "q", pods(1, 4), priority=-index, settle=False)
    site.start("last", "q", pods(1, 2), priority=-99)
    site.model.vacate("other")
    for _ in range(200):
        site.now += 0.01
        site.step(budget=10)
        site.foreign("brief", "a", 0)
        site.model.vacate("brief")
    assert site.running == {"last"}
