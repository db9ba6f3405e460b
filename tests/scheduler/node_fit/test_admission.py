"""Quota and nodes decide together."""

from dataclasses import replace

import pytest

from sluice.scheduler.nodes.node_info import Volume, VolumeClaim
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.selectors import Requirement, TaintInfo, TolerationInfo
from sluice.scheduler.types import (
    UNQUEUED,
    FlavorInfo,
    PlannedPod,
    PodSetInfo,
    Quota,
    ResourceGroupInfo,
    SchedulerSettings,
    TopologyRequestInfo,
)
from tests.scheduler.builders import cpu_group, key, queue
from tests.scheduler.node_fit.builders import NodeHarness, pods, pool, pooled
from tests.scheduler.nodes.builders import node, shape, term

RACKS = FlavorInfo("default", levels=("rack", "host"))
ONE_RACK = TopologyRequestInfo("rack", required=True)


def racks(**sizes):
    return [
        node(f"{r}{i}", cpu, labels={"rack": r}) for r, cores in sizes.items() for i, cpu in enumerate(cores)
    ]


def test_work_that_fits_no_node_holds_nothing_and_blocks_nobody():
    harness = NodeHarness(queue("q", 12), node("a", 4), node("b", 4), node("c", 2), node("d", 2))
    harness.start("wide", "q", pods(3, 3))
    harness.start("small", "q", pods(1, 2))
    assert harness.running == {"small"}
    assert harness.waits("wide")[0] == (
        "TopologyPlacementFailed",
        "can never fit on the present nodes: in flavor default, 3 pods need 3 cpu each; 2 nodes have that free",
    )
    harness.apply(node("e", 3))
    assert harness.spread("wide") == {"a": 1, "b": 1, "e": 1}


def test_planned_nodes_are_taken_at_once():
    harness = NodeHarness(queue("q", 99), queue("other", 99), node("a", 4))
    harness.binds = False
    for name, home in (("first", "q"), ("second", "q"), ("third", "other")):
        harness.start(name, home, pods(1, 3), schedule=False)
    harness.run_until_idle()
    assert harness.running == {"first"}
    assert harness.scheduler.reservation(key("first")).planned_pods == (PlannedPod("main", 0, "a"),)
    assert harness.message("second").startswith(
        "must wait for room on the nodes: in flavor default, 1 pod needs"
    )
    harness.bind("first")
    assert harness.node_cache.node_info("a").requested == {"cpu": 3000, "pods": 1}
    harness.finish("first")
    assert harness.running == {"second"}
    harness.finish("second", "third")
    assert not harness.node_cache.node_info("a").pods


@pytest.mark.parametrize(("node_fit", "placed"), [(False, []), (True, ["a"])])
def test_an_ordinary_flavor_places_only_work_that_asks_for_it(node_fit, placed):
    harness = NodeHarness(FlavorInfo("default"), queue("q", 9), node("a", 4))
    harness.start("w", "q", pods(1), node_fit=node_fit)
    harness.start("huge", "q", pods(1, 8), node_fit=node_fit)
    assert (harness.nodes("w"), "huge" in harness.running) == (placed, not node_fit)


def test_a_flavor_whose_nodes_are_full_is_passed_over():
    spot = pool("spot", tolerations=(TolerationInfo("spot", "Exists"),))
    tainted = replace(pooled("spot-1", 4), taints=(TaintInfo("spot"),))
    harness = NodeHarness(
        spot, pool("reserved"), queue("q", {"reserved": 9, "spot": 9}), pooled("reserved-1", 4), tainted
    )
    for name in "abc":
        harness.start(name, "q", pods(1, 3))
    assert [(harness.flavor(name), harness.nodes(name)) for name in "ab"] == [
        ("reserved", ["reserved-1"]),
        ("spot", ["spot-1"]),
    ]
    assert "in flavor reserved, " in harness.message("c")
    assert "in flavor spot, " in harness.message("c")


def test_an_autoscaled_flavor_takes_what_the_nodes_cannot():
    harness = NodeHarness(pool("reserved"), queue("q", {"reserved": 9, "spot": 9}), pooled("reserved-1", 4))
    harness.start("w", "q", pods(1, 5))
    assert (harness.flavor("w"), harness.nodes("w")) == ("spot", [])


def test_each_of_many_pod_sets_finds_its_own_flavor():
    harness = NodeHarness(pool("spot"), pool("reserved"), queue("q", {"reserved": 99, "spot": 99}))
    harness.apply(pooled("reserved-1", 1), pooled("spot-1", 20))
    harness.start("w", "q", pods(1, 1, "small"), *(pods(1, 2, f"large{index}") for index in range(7)))
    assert [each.flavors["cpu"] for each in harness.assignments("w")] == ["reserved"] + ["spot"] * 7


def test_the_flavors_of_all_resource_groups_narrow_the_nodes():
    memory = ResourceGroupInfo(("memory",), {"east": {"memory": Quota(9)}, "west": {"memory": Quota(9)}})
    zones = [FlavorInfo(zone, {"zone": zone}) for zone in ("east", "west")]
    harness = NodeHarness(*zones, queue("q", (memory, *cpu_group(9))), node("a", 4, labels={"zone": "west"}))
    harness.start("w", "q", PodSetInfo("main", 1, {"cpu": 1000, "memory": 1}, shape(1)))
    assert harness.assignments("w")[0].flavors == {"memory": "west", "cpu": "default"}


def test_partial_admission_shrinks_to_the_nodes():
    harness = NodeHarness(queue("q", 99), node("a", 5), node("b", 3))
    harness.start("w", "q", pods(9, 2, min_count=2))
    assert (harness.spread("w"), harness.assignments("w")[0].usage) == ({"a": 2, "b": 1}, {"cpu": 6000})
    harness.start("later", "q", pods(9, 2, min_count=2))
    assert harness.message("later").startswith("must wait for room")


@pytest.mark.parametrize(("cpu", "blocks"), [(4, True), (5, False)])
def test_a_strict_head_blocks_unless_it_can_never_fit(cpu, blocks):
    harness = NodeHarness(queue("q", 99, strict_fifo=True), node("a", 4))
    harness.foreign("other", "a")
    harness.start("head", "q", pods(1, cpu))
    harness.start("next", "q", pods(1))
    assert harness.running == (set() if blocks else {"next"})
    harness.apply(node("b", 5))
    assert harness.running == {"head", "next"}


def test_a_strict_head_that_loses_its_only_node_stops_blocking_though_quota_is_short():
    harness = NodeHarness(queue("q", 6, strict_fifo=True), node("a", 4), node("b", 6))
    harness.start("running", "q", pods(1, 2))
    harness.start("head", "q", pods(1, 6))
    harness.start("next", "q", pods(1))
    assert (harness.running, harness.reason("head")) == ({"running"}, "WaitingForQuota")
    harness.node_cache.set_node("b", None)
    harness.run_until_idle()
    assert harness.running == {"running", "next"}
    assert harness.message("head").startswith("can never fit on the present nodes")


def test_closeness_takes_the_tightest_rack_and_others_are_unconstrained():
    harness = NodeHarness(RACKS, queue("q", 99), *racks(x=[2, 2, 2], y=[2, 2], z=[2]), node("unlabelled", 9))
    harness.start("close", "q", pods(2, 2, topology_request=ONE_RACK))
    harness.start("too-wide", "q", pods(4, 2, topology_request=ONE_RACK))
    harness.start("loose", "q", pods(4, 2))
    assert (harness.nodes("close"), harness.nodes("loose")) == (["y0", "y1"], ["x0", "x1", "x2", "z0"])
    assert "in one rack; the roomiest has room for 3" in harness.waits("too-wide")[0][1]


def test_closeness_needs_a_flavor_with_a_topology():
    harness = NodeHarness(
        queue("flat", 9), *racks(x=[2]), replace(RACKS, name="spot"), queue("both", {"default": 9, "spot": 9})
    )
    harness.start("lost", "flat", pods(1, topology_request=ONE_RACK))
    harness.gang("unqueued", pods(1, topology_request=ONE_RACK))
    harness.start("found", "both", pods(1, topology_request=ONE_RACK))
    assert [harness.reason(name) for name in ("lost", "unqueued")] == ["NoMatchingFlavor"] * 2
    assert "needs a flavor with a topology" in harness.message("lost")
    assert (harness.running, harness.flavor("found")) == ({"found"}, "spot")


@pytest.mark.parametrize("closeness", [None, ONE_RACK])
def test_each_member_goes_where_its_volume_is(closeness):
    harness = NodeHarness(RACKS, queue("q", 9), *racks(x=[4, 4, 4]))
    for name in ("x0", "x1", "x2"):
        harness.node_cache.set_volume(name, Volume((((Requirement("host", "In", (name,)),),),)))
        harness.node_cache.set_volume_claim(key(name), VolumeClaim(name))
    members = tuple(shape(1, volumes=(name,)) for name in ("x2", "x0", "x2", "x1"))
    harness.start("w", "q", replace(pods(4, topology_request=closeness), members=members))
    assert harness.nodes("w") == ["x2", "x0", "x2", "x1"]


def test_members_that_differ_only_in_an_index_keep_their_slices():
    harness = NodeHarness(RACKS, queue("q", 9), *racks(x=[3], y=[3]))
    members = tuple(shape(1, labels=(("index", str(rank)),)) for rank in range(4))
    harness.start(
        "w",
        "q",
        replace(pods(4, topology_request=TopologyRequestInfo(slices=(("rack", 2),))), members=members),
    )
    assert (harness.nodes("w"), harness.assignments("w")[0].unmodeled) == (["x0", "x0", "y0", "y0"], ())


def test_what_cannot_be_judged_is_reported():
    harness = NodeHarness(queue("q", 9), node("a"))
    harness.start("w", "q", pods(1, unmodeled=("the iscsi volume data",)))
    assert harness.assignments("w")[0].unmodeled == ("the iscsi volume data",)


def test_shared_devices_are_charged_once():
    group = ResourceGroupInfo(("cpu", "gpu"), {"spot": {"cpu": Quota(9000), "gpu": Quota(3)}})
    harness = NodeHarness(queue("q", (group,)), queue("no-gpu", 9))
    for name, home in (("first", "q"), ("second", "q"), ("third", "no-gpu")):
        harness.start(name, home, replace(pods(4), shared={"gpu": 2}))
    assert harness.assignments("first")[0].usage == {"cpu": 4000, "gpu": 2}
    assert "lacks gpu: needs 2, 1 free" in harness.message("second")
    assert harness.scheduler.queue_report("q").pending_requests == {"cpu": 4000, "gpu": 2}
    assert harness.message("third") == "ClusterQueue no-gpu has no quota for gpu"


def test_min_resources_must_be_free_and_reserves_nothing():
    harness = NodeHarness(node("a", 4), node("b", 4))
    harness.foreign("other", "a", 3)
    harness.gang("g", pods(1), min_resources={"cpu": 6000})
    harness.gang("never", pods(1), min_resources={"cpu": 9000})
    assert harness.message("g").endswith("minResources asks for 6 cpu, but all nodes together have 5 free")
    assert (harness.message("g")[:9], harness.message("never")[:9]) == ("must wait", "can never")
    harness.delete("other")
    assert (harness.running, harness.node_cache.free("cpu")) == ({"g"}, 7000)


def test_a_pod_repelled_by_its_labels_does_not_hold_back_its_class():
    harness = NodeHarness(queue("q", 9), node("a", 8))
    harness.foreign("hermit", "a", anti_affinity=term("host", "noisy"))
    for name in ("noisy", "quiet"):
        harness.start(name, "q", pods(1, app=name), schedule=False)
    harness.run_until_idle()
    harness.start("calm", "q", pods(1, app="calm"))
    assert harness.running == {"quiet", "calm"}
    assert "pod anti-affinity" in harness.message("noisy")
    harness.delete("hermit")
    assert "noisy" in harness.running


def test_turning_node_fit_on_tells_apart_what_was_alike():
    harness = NodeHarness(FlavorInfo("default"), queue("q", 0), node("a", 2))
    harness.start("large", "q", replace(pods(1), shape=shape(3)))
    harness.start("small", "q", pods(1))
    harness.apply(FlavorInfo("default", node_fit=True), queue("q", 9))
    assert harness.running == {"small"}


def booked(count):
    """Node `a` is booked for `count` pods of the ProvisioningRequest `request`."""
    harness = NodeHarness(queue("q", 99), node("a", 4 * count))
    harness.scheduler.bookings.book(key("request"), [PodSetDemand(shape(4), count)])
    harness.scheduler.bookings.repair()
    return harness


def test_a_booking_is_free_for_its_consumer_alone():
    harness = booked(2)
    harness.apply(node("b", 4))
    harness.start("stranger", "q", pods(1, 8))
    harness.start("consumer", "q", pods(1, 4), provisioning_requests=(key("request"),))
    assert (harness.running, harness.nodes("consumer")) == ({"consumer"}, ["a"])


def test_a_consumer_draws_on_its_booking_until_it_is_removed():
    harness = booked(2)
    harness.binds = False
    harness.start("consumer", "q", pods(1, 4), provisioning_requests=(key("request"),))
    assert harness.node_cache.node_info("a").requested["cpu"] == 8000
    harness.scheduler.remove(key("consumer"))
    assert harness.node_cache.node_info("a").requested["cpu"] == 4000
    harness.scheduler.bookings.repair()
    assert harness.node_cache.node_info("a").requested["cpu"] == 8000


def test_work_without_a_queue_is_in_no_report():
    harness = NodeHarness(node("a", 4), queue("q", 9), settings=SchedulerSettings(block_until_ready=True))
    harness.start("unready", "q", pods(1))
    harness.scheduler.take_changes()
    harness.apply(replace(queue(UNQUEUED, 0), namespace_selector=None))
    harness.scheduler.remove_queue(UNQUEUED)
    harness.scheduler.remove_local_queue(key(UNQUEUED))
    harness.gang("g", pods(2))
    [assignment] = harness.assignments("g")
    assert (assignment.flavors, assignment.usage, assignment.nodes) == ({}, {}, ("a", "a"))
    changes = harness.scheduler.take_changes()
    assert (changes.queues, changes.local_queues - {key(UNQUEUED)}) == (set(), set())
    assert harness.scheduler.queue_report(UNQUEUED).usage.reserving == 0


def test_an_earlier_pod_set_gives_up_the_only_flavor_for_a_later_one():
    harness = NodeHarness(pool("spot"), pool("reserved"), queue("q", {"spot": 6, "reserved": 3}))
    harness.apply(pooled("spot-1", 9), pooled("reserved-1", 9))
    harness.start("w", "q", pods(1, 3, "a"), pods(1, 4, "b"))
    assert harness.nodes("w") == ["reserved-1", "spot-1"]
