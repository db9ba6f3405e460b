from sluice.scheduler.nodes.placement.node_victims import NodeVictims
from sluice.scheduler.nodes.types import TopologyRequest
from sluice.scheduler.pod_shape import HostPort
from tests.scheduler.nodes.builders import contents, pods, put, sized, term, zoned


def victims(cache, demand, *candidates):
    """Each candidate is a string, with a letter for each pod_info."""
    before = contents(cache)
    chosen = NodeVictims(cache, [demand]).select_victims(map(list, candidates))
    assert contents(cache) == before
    return chosen and [candidates[index] for index in chosen]


def two_full_nodes():
    cache = sized(4, 4)
    for key, on in zip("abcd", ("n0", "n1", "n1", "n0"), strict=True):
        put(cache, key, on, 2)
    return cache


def test_only_those_whose_capacity_is_needed_are_evicted():
    assert victims(two_full_nodes(), pods(1, 4), "a", "b", "c", "d") == ["b", "c"]
    assert victims(two_full_nodes(), pods(1, 2), "d", "a") == ["d"]


def test_nobody_is_evicted_in_vain_or_without_need():
    assert victims(two_full_nodes(), pods(1, 4), "a", "b") is None
    assert victims(sized(4), pods(1), "a") == []


def test_a_gang_goes_whole_and_may_spare_the_others():
    assert victims(two_full_nodes(), pods(1, 4), "a", "bc", "d") == ["bc"]


def test_victims_free_ports_and_anti_affinity_too():
    cache = sized(8)
    put(cache, "a", "n0")
    put(cache, "b", "n0", host_ports=(HostPort(80),))
    put(cache, "c", "n0", anti_affinity=term("host", "w"))
    assert victims(cache, pods(1, app="w", host_ports=(HostPort(80),)), "a", "b", "c") == ["b", "c"]


def test_a_pod_that_the_gang_must_be_near_is_spared():
    cache = sized(4)
    put(cache, "a", "n0", 2)
    put(cache, "b", "n0", 2, app="db")
    assert victims(cache, pods(1, 2, affinity=term("host", "db")), "a", "b") == ["a"]


def test_victims_come_from_one_domain():
    cache = zoned(x=[1, 1], y=[1, 1])
    for key, on in zip("abcd", ("x0", "y0", "y1", "x1"), strict=True):
        put(cache, key, on)
    demand = pods(2, topology=TopologyRequest(("zone",), "zone", required=True))
    assert victims(cache, demand, "a", "b", "c", "d") == ["b", "c"]


def test_candidates_are_read_only_as_far_as_needed():
    candidates = iter([["a"], ["b"], ["c"]])
    selection = NodeVictims(two_full_nodes(), [pods(1, 2)])
    assert (selection.select_victims(candidates), selection.plan().nodes) == ([0], (("n0",),))
    assert list(candidates) == [["b"], ["c"]]
