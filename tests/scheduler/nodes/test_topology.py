import pytest

from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.placement.node_replacement import replace_nodes
from sluice.scheduler.nodes.types import Slices, TopologyRequest
from tests.scheduler.nodes.builders import cluster, node, pods, put, term, where

LEVELS = ("block", "rack", "host")


def datacentre(**racks):
    """`a1=[4, 2]` is rack 1 of block a, with the nodes a1-0 and a1-1. Each block has a rack 1."""
    return cluster(
        *(
            node(f"{rack}-{index}", cpu, labels={"block": rack[0], "rack": rack[1]})
            for rack, cores in racks.items()
            for index, cpu in enumerate(cores)
        )
    )


def required(level, **fields):
    return TopologyRequest(LEVELS, level, required=True, **fields)


def preferred(level):
    return TopologyRequest(LEVELS, level)


@pytest.mark.parametrize(
    ("topology", "count", "expected"),
    [
        (required("host"), 3, {"b1-0": 3}),
        (required("rack"), 3, {"b1-0": 3}),
        (required("rack"), 4, {"a2-0": 2, "a2-1": 2}),
        (required("rack"), 5, {"a1-0": 4, "a1-2": 1}),
        (required("block"), 4, {"a2-0": 2, "a2-1": 2}),
        (required("block"), 9, {"a1-0": 4, "a1-1": 2, "a1-2": 1, "a2-0": 2}),
        (preferred("rack"), 8, {"a1-0": 4, "a1-1": 2, "a1-2": 1, "a2-0": 1}),
        (preferred("rack"), 12, {"a1-0": 4, "a1-1": 2, "a1-2": 1, "a2-0": 2, "a2-1": 2, "b1-0": 1}),
        (TopologyRequest(LEVELS), 3, {"a1-2": 1, "a1-1": 2}),
        (required("rack"), 8, "8 pods need 1 cpu each, in one rack; the roomiest has room for 7"),
        (required("row"), 1, "the topology has no level row; its levels are block, rack, host"),
        (
            required("rack", slices=(Slices("block", 2),)),
            2,
            "the topology levels rack, block must go from the widest to the narrowest",
        ),
        (required("rack", slices=(Slices("host", 2),)), 6, {"a1-0": 4, "a1-1": 2}),
        (TopologyRequest(LEVELS, slices=(Slices("host", 3),)), 6, {"a1-0": 3, "b1-0": 3}),
        (
            TopologyRequest(LEVELS, slices=(Slices("host", 3),)),
            9,
            "9 pods need 1 cpu each, in slices of 3 within one host; the nodes have room for 6",
        ),
        (
            required("block", slices=(Slices("rack", 4), Slices("host", 2))),
            8,
            {"a1-0": 4, "a2-0": 2, "a2-1": 2},
        ),
    ],
)
def test_the_tightest_domain(topology, count, expected):
    assert where(datacentre(a1=[4, 2, 1], a2=[2, 2], b1=[3]), pods(count, topology=topology)) == expected


def test_ranks_follow_the_topology_and_not_the_names():
    racks = {"x": "2", "y": "1", "z": "2"}
    cache = cluster(*(node(name, 2, labels={"block": "a", "rack": rack}) for name, rack in racks.items()))
    assert place(cache, [pods(6, topology=required("block"))]).nodes == (("y", "y", "x", "x", "z", "z"),)


def test_nodes_outside_the_topology_are_not_used():
    refusal = where(cluster(node("n")), pods(1, topology=TopologyRequest(LEVELS)))
    assert refusal.endswith("(nodes ruled out: 1 by lacking the label block)")


def test_anti_affinity_counts_when_a_domain_is_chosen():
    demand = pods(2, app="w", anti_affinity=term("host", "w"), topology=required("rack"))
    assert where(datacentre(a1=[2], a2=[8, 8]), demand) == {"a2-0": 1, "a2-1": 1}
    demand = pods(2, app="w", anti_affinity=term("rack", "w"), topology=required("block"))
    assert where(datacentre(a1=[1, 1], a2=[8, 8, 8]), demand) == {"a1-0": 1, "a2-0": 1}


def test_a_group_shares_its_domain():
    request = required("rack", group="g")
    gang = pods(1, 2, topology=request), pods(4, topology=request)
    assert where(datacentre(a1=[4], a2=[4, 2], a3=[2]), *gang) == {"a2-0": 4, "a2-1": 1}
    assert "as well as" in where(datacentre(a1=[4], a3=[2]), *gang)


def running(cache, demands):
    plan = place(cache, demands)
    for demand, ranks in zip(demands, plan.nodes, strict=True):
        for name in ranks:
            cache.add_pod(object(), PodInfo(name, demand.shape))
    return plan.nodes


@pytest.mark.parametrize(("topology", "spare"), [(required("rack"), None), (preferred("rack"), "a2-0")])
def test_a_failed_node_is_replaced_in_its_domain(topology, spare):
    cache, demands = datacentre(a1=[2, 2, 2], a2=[3], b1=[2]), [pods(4, topology=topology)]
    nodes = running(cache, demands)
    assert replace_nodes(cache, demands, nodes, {"a1-0"}).nodes == (("a1-2", "a1-2", "a1-1", "a1-1"),)
    put(cache, "other", "a1-2", 2)
    outcome = replace_nodes(cache, demands, nodes, {"a1-0"})
    if spare:
        assert outcome.nodes == ((spare, spare, "a1-1", "a1-1"),)
    else:
        assert outcome.message.startswith("on nodes with block=a, rack=1: 2 pods need 1 cpu each; no node")


def test_a_replacement_keeps_its_slice_whole():
    cache = datacentre(a1=[1, 1], a2=[1, 1])
    demands = [pods(4, topology=required("block", slices=(Slices("rack", 2),)))]
    nodes = running(cache, demands)
    for name, cpu in (("a1-spare", 1), ("a2-spare", 8)):
        cache.set_node(name, node(name, cpu, labels={"block": "a", "rack": name[1]}))
    assert replace_nodes(cache, demands, nodes, {"a2-0"}).nodes == (("a1-0", "a1-1", "a2-spare", "a2-1"),)


def test_a_leader_is_replaced_beside_its_workers():
    cache, request = datacentre(a1=[4, 2]), required("rack", group="g")
    demands = [pods(1, 2, topology=request), pods(1, 4, topology=request)]
    nodes = running(cache, demands)
    for name, cpu in (("a1-spare", 8), ("a2-spare", 2)):
        cache.set_node(name, node(name, cpu, labels={"block": "a", "rack": name[1]}))
    assert replace_nodes(cache, demands, nodes, {"a1-1"}).nodes == (("a1-spare",), ("a1-0",))


def test_a_preferred_level_widens_however_many_domains_fail_first():
    cache = cluster(*(node(f"n{i}", 1, labels={"block": "a", "rack": str(i // 2)}) for i in range(300)))
    demand = pods(2, app="w", anti_affinity=term("rack", "w"), topology=preferred("rack"))
    assert len({cache.node_info(name).labels["rack"] for name in place(cache, [demand]).nodes[0]}) == 2
