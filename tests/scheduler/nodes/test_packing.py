"""Placement that keeps devices usable for the mix of pods on the nodes."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.filters.packing import Packing
from sluice.scheduler.nodes.fragmentation import mix_of
from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.nodes.placement.gang import find_placement, place
from sluice.scheduler.nodes.types import TopologyRequest
from sluice.scheduler.types import FlavorInfo, PodSetInfo
from tests.scheduler.builders import Harness, key, queue, restored
from tests.scheduler.nodes.builders import cluster, node, pods, put, shape, term, where


def with_free(usual, **free):
    """Nodes of 64 cores and 8 GPUs, each with this much free, beside many pods of the `usual` cores and GPUs."""
    cache = cluster(*(node(name, 64, 8, labels={"rack": name[0]}) for name in free))
    for name, (cpu, gpu) in free.items():
        if (cpu, gpu) != (64, 8):
            put(cache, name, name, 64 - cpu, 8 - gpu)
    for index in range(1000):
        put(cache, index, "elsewhere", *usual)
    return cache


# Each has the usual pod, what is free on a and b, the pods to place, and where they go.
CASES = {
    "cpu would run out": ((4, 1), (12, 3), (48, 4), pods(1, 12, 1), {"b": 1}),
    "a pod without a gpu": ((4, 1), (12, 3), (48, 4), pods(1, 12), {"b": 1}),
    "gpus that are stranded already": ((8, 1), (20, 2), (4, 4), pods(1, 2, 1), {"b": 1}),
    "a pair stays a pair": ((4, 2), (32, 2), (32, 3), pods(1, 4, 1), {"b": 1}),
    "best fit settles ties": ((4, 1), (32, 3), (32, 2), pods(1, 4, 1), {"b": 1}),
    "an odd gpu is no reason to use an empty node": ((4, 4), (64, 8), (32, 4), pods(1, 4, 1), {"b": 1}),
    "stranding is one": ((4, 1), (12, 6), (64, 8), pods(1, 12, 1), {"b": 1}),
    "a gang stops short of stranding": ((4, 1), (16, 2), (40, 4), pods(4, 8), {"a": 1, "b": 3}),
    "a gang takes a node that it fills": ((4, 4), (32, 7), (32, 4), pods(4, 4, 1), {"b": 4}),
    "a gang strands if it must": ((4, 1), (16, 2), (16, 4), pods(4, 8), {"a": 2, "b": 2}),
    "pods that depend on others": (
        (4, 1),
        (12, 3),
        (48, 4),
        pods(1, 12, 1, app="x", anti_affinity=term("host", "x")),
        {"b": 1},
    ),
}


@pytest.mark.parametrize(("usual", "a", "b", "demand", "expected"), CASES.values(), ids=CASES)
def test_the_node_that_is_chosen(usual, a, b, demand, expected):
    assert where(with_free(usual, a=a, b=b), demand) == expected


def test_a_rare_size_is_no_reason_to_keep_a_nearly_empty_node_in_use():
    cache = with_free((4, 1), a=(32, 2), b=(56, 7))
    for index in range(10):
        put(cache, f"pair-{index}", "elsewhere", 4, 2)
    assert where(cache, pods(1, 4, 1)) == {"a": 1}


def test_work_without_devices_still_prefers_nodes_without_them():
    cache = with_free((4, 1), a=(8, 0))
    cache.set_node("plain", node("plain", 64))
    assert where(cache, pods(2, 4)) == {"plain": 2}


def test_a_topology_request_comes_first_and_the_score_settles_its_ties():
    in_a_rack = TopologyRequest(("rack",), "rack", required=True)
    cache = with_free((4, 1), a=(12, 3), b=(48, 4))
    assert where(cache, pods(1, 12, 1, TopologyRequest(("rack",)))) == {"b": 1}
    assert where(cache, pods(1, 12, 1, in_a_rack)) == {"a": 1}
    assert where(with_free((4, 1), a=(12, 3), b=(20, 3)), pods(1, 12, 1, in_a_rack)) == {"b": 1}


def test_the_mix_forgets_pods_that_have_gone():
    cache = with_free((4, 2), a=(32, 2), b=(32, 3))
    before = cache.snapshot()
    for index in range(1000):
        put(cache, index, "elsewhere", 4, 1)
    assert where(cache, pods(1, 4, 1)) == {"a": 1}
    assert where(before, pods(1, 4, 1)) == {"b": 1}
    assert not cache.emptied().mix()


def test_a_restored_scheduler_places_alike():
    harness = Harness(FlavorInfo("default", node_fit=True), queue("q", 100))
    for info in with_free((4, 1), a=(12, 3), b=(48, 4)).node_infos():
        harness.scheduler.nodes.set_node(info.name, info.node)
        harness.scheduler.nodes.add_pod(info.name, info.pods[info.name])
    for index in range(100):
        put(harness.scheduler.nodes, index, "elsewhere", 4, 1)
    harness.submit("w", "q", pod_sets=(PodSetInfo("main", 1, {"cpu": 1}, shape(12, 1)),), schedule=False)
    for scheduler in restored(harness.scheduler.snapshot()), harness.scheduler:
        scheduler.schedule(harness.now)
        assert scheduler.reservation(key("w")).admission.assignments[0].nodes == ("b",)


def test_only_some_of_very_many_different_nodes_are_scored_and_always_the_same():
    def built(order):
        cache = cluster(*(node(f"n{n}", 400 + n, 8) for n in order))
        for n in order:
            put(cache, n, f"n{n}", 200, 1)
        return cache

    forwards, backwards = built(range(1000)), built(range(999, -1, -1))
    demand = pods(3, 100, 1)
    capacities = NodeFilter.of(forwards, demand).capacities(forwards)
    assert len(Packing(forwards, forwards.mix(), demand.shape.requests, 3).scores(capacities)) < 100
    chosen = where(forwards, demand)
    assert chosen == where(backwards, demand)
    assert all(forwards.node_info(name).free("cpu") >= (100 * n + 200) * 1000 for name, n in chosen.items())
    assert sum(where(forwards, pods(300, 10, 1)).values()) == 300


SHAPES = st.tuples(st.integers(1, 24), st.sampled_from((0, 1, 1, 2, 4)))
RESIDENTS = st.lists(st.tuples(st.sampled_from("abcd"), SHAPES), max_size=10)
GANGS = st.lists(st.tuples(st.integers(1, 6), SHAPES), min_size=1, max_size=3)


def filled(residents):
    cache = cluster(*(node(name, 64, 8) for name in "abcd"))
    for index, (name, each) in residents:
        put(cache, index, name, *each)
    return cache


def by_best_fit(cache, demands):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NodeCache, "mix", lambda _: mix_of(()))
        return find_placement(cache, demands)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(RESIDENTS, RESIDENTS, GANGS)
def test_placements_fit_and_do_not_depend_on_the_past(residents, gone, gang):
    demands = [pods(count, *each) for count, each in gang]
    cache, veteran = filled(enumerate(residents)), filled(enumerate(gone, 100))
    place(veteran, demands)
    for index, (name, each) in reversed(list(enumerate(residents))):
        put(veteran, index, name, *each)
    for index, _ in enumerate(gone, 100):
        veteran.remove_pod(index)
    found = find_placement(cache, demands)
    assert found == find_placement(veteran, demands)
    assert found or not by_best_fit(cache, demands)
    taken = Counter()
    for demand, names in zip(demands, found.nodes, strict=True) if found else ():
        assert len(names) == demand.count
        for name in names:
            taken.update({(name, resource): amount for resource, amount in demand.shape.requests})
    assert all(amount <= cache.node_info(name).free(resource) for (name, resource), amount in taken.items())


def test_it_allocates_more_gpus_than_best_fit_when_cpu_is_scarce():
    def allocated(find):
        dice, total = random.Random(1), 0
        cache = cluster(*(node(f"n{index}", 32 + index % 2 * 96, 8) for index in range(30)))
        for index in range(240):
            demand = pods(1, *dice.choice([(2, 1), (14, 1)]))
            if found := find(cache, [demand]):
                cache.add_pod(index, PodInfo(found.nodes[0][0], demand.shape))
                total += 1
        return total

    assert allocated(find_placement) > allocated(by_best_fit)
