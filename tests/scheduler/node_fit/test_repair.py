"""New places for pods that lost theirs, or never had any."""

from dataclasses import replace

import pytest

from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.pod_shape import HostPort
from sluice.scheduler.selectors import TaintInfo
from sluice.scheduler.types import FlavorInfo, TopologyRequestInfo
from tests.scheduler.builders import key, queue
from tests.scheduler.node_fit.builders import Site, pods
from tests.scheduler.nodes.builders import contents, node, shape, term


def planned(pod_set, *objects, **queue_fields):
    site = Site(queue("q", 99, **queue_fields), *objects)
    site.binds = False
    site.start("w", "q", pod_set)
    return site


def replan(site, *ranks):
    """The nodes afterwards, or the refusal."""
    before, admission = contents(site.model), site.scheduler.reservation(key("w")).admission
    outcome = site.scheduler.replan(site.workloads["w"], admission, {"main": ranks})
    assert contents(site.model) == before
    if isinstance(outcome, str):
        return outcome
    return "unchanged" if outcome is admission else list(outcome.assignments[0].nodes)


@pytest.mark.parametrize(
    ("change", "nodes"),
    [
        (lambda site: None, "unchanged"),
        (lambda site: site.edit_node("a", ready=False), "unchanged"),
        (lambda site: site.edit_node("b", ready=False), ["a", "a", "c", "c"]),
        (lambda site: site.edit_node("b", cordoned=True), ["a", "a", "c", "c"]),
        (lambda site: site.edit_node("b", taints=(TaintInfo("broken"),)), ["a", "a", "c", "c"]),
        (lambda site: site.model.set_node("b", None), ["a", "a", "c", "c"]),
        (lambda site: site.foreign("squatter", "b", 1), ["a", "a", "b", "c"]),
    ],
)
def test_only_ranks_that_are_movable_and_bad_move(change, nodes):
    site = planned(pods(4, 2), node("a", 4), node("b", 4), node("c", 4))
    change(site)
    assert replan(site, 2, 3) == nodes


def test_a_slot_does_not_conflict_with_its_own_port():
    site = planned(pods(1, host_ports=(HostPort(80),)), node("a"), node("b"))
    assert replan(site, 0) == "unchanged"
    site.foreign("squatter", "a", host_ports=(HostPort(80),))
    assert replan(site, 0) == ["b"]


def test_a_promise_to_a_preemptor_moves_nobody():
    site = planned(pods(1, 2), node("a", 4), within="LowerPriority")
    site.stuck.add("low")
    site.start("low", "q", pods(1, 2), priority=-1)
    site.start("high", "q", pods(1, 2), priority=1)
    assert (site.victims, replan(site, 0)) == (["low"], "unchanged")


def test_a_rank_stays_in_its_rack_unless_all_may_move():
    racks = [node(name, 2, labels={"rack": name[0]}) for name in ("x0", "x1", "y0", "y1", "y2")]
    site = planned(
        pods(2, 2, closeness=TopologyRequestInfo("rack", True)),
        FlavorInfo("default", levels=("rack",)),
        *racks,
    )
    site.edit_node("x1", ready=False)
    assert replan(site, 1).startswith("on nodes with rack=x: 1 pod needs 2 cpu; no node has that free")
    assert replan(site, 0, 1) == ["y0", "y1"]
    site.apply(node("x2", 2, labels={"rack": "x"}))
    assert replan(site, 1) == ["x0", "x2"]


def test_a_pod_on_a_failed_node_does_not_repel_its_replacement():
    zones = [node(name, labels={"zone": name[0]}) for name in ("x0", "x1", "y0")]
    site = planned(pods(2, app="w", anti_affinity=term("zone", "w")), *zones)
    site.bind("w")
    site.edit_node("x0", ready=False)
    assert replan(site, 0) == ["x1", "y0"]


def test_a_rank_is_not_moved_without_its_flavor():
    site = planned(pods(1), node("a"), node("b"))
    site.scheduler.remove_flavor("default")
    assert replan(site, 0) == "unchanged"
    site.model.set_node("a", None)
    assert replan(site, 0) == "ResourceFlavor default does not exist"


def test_a_deferred_flavor_reserves_quota_first_and_is_placed_on_its_booking():
    site = planned(pods(2, 2), deferred=frozenset({"default"}))
    assert (site.nodes("w"), replan(site, 0, 1)) == ([], "the cluster has no nodes")
    site.apply(node("new", 8), node("tight", 4))
    site.model.occupy("booking", PodInfo("new", shape(8)))
    assert replan(site, 0, 1) == ["tight", "tight"]
    site.workloads["w"] = replace(site.workloads["w"], bookings=("booking",))
    assert replan(site, 0, 1) == ["new", "new"]


def test_a_set_that_needs_no_nodes_gets_none():
    site = planned(pods(2), FlavorInfo("default"), node("a"))
    assert replan(site, 0, 1) == "unchanged"
