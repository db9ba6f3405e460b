"""New places for pods that lost theirs, or never had any."""

from dataclasses import replace

import pytest

from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.pod_shape import HostPort
from sluice.scheduler.selectors import TaintInfo
from sluice.scheduler.types import FlavorInfo, TopologyRequestInfo
from tests.scheduler.builders import key, queue
from tests.scheduler.node_fit.builders import NodeHarness, pods
from tests.scheduler.nodes.builders import contents, node, shape, term


def planned(pod_set, *objects, **queue_fields):
    harness = NodeHarness(queue("q", 99, **queue_fields), *objects)
    harness.binds = False
    harness.start("w", "q", pod_set)
    return harness


def replan(harness, *ranks):
    """The nodes afterwards, or the refusal."""
    before, admission = contents(harness.node_cache), harness.scheduler.reservation(key("w")).admission
    outcome = harness.scheduler.repair_placement(harness.workloads["w"], admission, {"main": ranks})
    assert contents(harness.node_cache) == before
    if isinstance(outcome, str):
        return outcome
    return "unchanged" if outcome is admission else list(outcome.assignments[0].nodes)


@pytest.mark.parametrize(
    ("change", "nodes"),
    [
        (lambda harness: None, "unchanged"),
        (lambda harness: harness.edit_node("a", ready=False), "unchanged"),
        (lambda harness: harness.edit_node("b", ready=False), ["a", "a", "c", "c"]),
        (lambda harness: harness.edit_node("b", cordoned=True), ["a", "a", "c", "c"]),
        (lambda harness: harness.edit_node("b", taints=(TaintInfo("broken"),)), ["a", "a", "c", "c"]),
        (lambda harness: harness.node_cache.set_node("b", None), ["a", "a", "c", "c"]),
        (lambda harness: harness.foreign("squatter", "b", 1), ["a", "a", "b", "c"]),
    ],
)
def test_only_ranks_that_are_movable_and_bad_move(change, nodes):
    harness = planned(pods(4, 2), node("a", 4), node("b", 4), node("c", 4))
    change(harness)
    assert replan(harness, 2, 3) == nodes


def test_a_slot_does_not_conflict_with_its_own_port():
    harness = planned(pods(1, host_ports=(HostPort(80),)), node("a"), node("b"))
    assert replan(harness, 0) == "unchanged"
    harness.foreign("squatter", "a", host_ports=(HostPort(80),))
    assert replan(harness, 0) == ["b"]


def test_a_nominated_preemptor_moves_nobody():
    harness = planned(pods(1, 2), node("a", 4), within="LowerPriority")
    harness.stuck.add("low")
    harness.start("low", "q", pods(1, 2), priority=-1)
    harness.start("high", "q", pods(1, 2), priority=1)
    assert (harness.victims, replan(harness, 0)) == (["low"], "unchanged")


def test_a_rank_stays_in_its_rack_unless_all_may_move():
    racks = [node(name, 2, labels={"rack": name[0]}) for name in ("x0", "x1", "y0", "y1", "y2")]
    harness = planned(
        pods(2, 2, topology_request=TopologyRequestInfo("rack", True)),
        FlavorInfo("default", levels=("rack",)),
        *racks,
    )
    harness.edit_node("x1", ready=False)
    assert replan(harness, 1).startswith("on nodes with rack=x: 1 pod needs 2 cpu; no node has that free")
    assert replan(harness, 0, 1) == ["y0", "y1"]
    harness.apply(node("x2", 2, labels={"rack": "x"}))
    assert replan(harness, 1) == ["x0", "x2"]


def test_a_pod_on_a_failed_node_does_not_repel_its_replacement():
    zones = [node(name, labels={"zone": name[0]}) for name in ("x0", "x1", "y0")]
    harness = planned(pods(2, app="w", anti_affinity=term("zone", "w")), *zones)
    harness.bind("w")
    harness.edit_node("x0", ready=False)
    assert replan(harness, 0) == ["x1", "y0"]


def test_a_rank_is_not_moved_without_its_flavor():
    harness = planned(pods(1), node("a"), node("b"))
    harness.scheduler.remove_flavor("default")
    assert replan(harness, 0) == "unchanged"
    harness.node_cache.set_node("a", None)
    assert replan(harness, 0) == "ResourceFlavor default does not exist"


def test_a_deferred_flavor_reserves_quota_first_and_is_placed_on_its_booking():
    harness = planned(pods(2, 2), delayed_flavors=frozenset({"default"}))
    assert (harness.nodes("w"), replan(harness, 0, 1)) == ([], "the cluster has no nodes")
    harness.apply(node("new", 8), node("tight", 4))
    harness.node_cache.add_pod("booking", PodInfo("new", shape(8)))
    assert replan(harness, 0, 1) == ["tight", "tight"]
    harness.workloads["w"] = replace(harness.workloads["w"], bookings=("booking",))
    assert replan(harness, 0, 1) == ["new", "new"]


def test_a_set_that_needs_no_nodes_gets_none():
    harness = planned(pods(2), FlavorInfo("default"), node("a"))
    assert replan(harness, 0, 1) == "unchanged"
