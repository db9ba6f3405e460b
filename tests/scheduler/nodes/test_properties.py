"""Properties over small random clusters, judged by a naive restatement of the rules."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.nodes.placement.gang import find_placement, fit_generation, place
from sluice.scheduler.nodes.placement.node_victims import NodeVictims
from sluice.scheduler.nodes.types import Placement, PodSetDemand, Slices, TopologyRequest
from sluice.scheduler.pod_shape import HostPort
from sluice.scheduler.selectors import selects
from tests.scheduler.nodes.builders import cluster, contents, node, shape, spread, term

quick = settings(max_examples=50, derandomize=True, deadline=None, database=None)

NAMES = ["n0", "n1", "n2", "n3"]
LEVELS = ("zone", "host")
names, keys, apps = st.sampled_from(NAMES), st.integers(0, 7), st.sampled_from("xy")


def rarely(strategy, otherwise=()):
    return st.integers(0, 3).flatmap(lambda roll: strategy if roll == 3 else st.just(otherwise))


def a_node(name):
    labels = st.fixed_dictionaries({"zone": st.sampled_from("ab")})
    return st.builds(node, st.just(name), st.integers(1, 8), st.integers(0, 2), st.integers(1, 5), labels)


terms = rarely(st.builds(term, st.sampled_from(LEVELS), apps))
plain = {
    "cpu": st.integers(0, 4),
    "gpu": rarely(st.just(1), 0),
    "app": apps,
    "host_ports": rarely(st.just((HostPort(80),))),
}
with_anti_affinity = st.builds(shape, **plain, anti_affinity=terms)
spreads = rarely(st.builds(spread, st.sampled_from(LEVELS), apps))
shapes = st.builds(shape, **plain, anti_affinity=terms, affinity=terms, spread=spreads)
slicing = rarely(st.just((Slices("host", 2),)))
topologies = st.builds(TopologyRequest, st.just(LEVELS), st.sampled_from(LEVELS), st.booleans(), slicing)
gangs = st.lists(
    st.builds(PodSetDemand, shapes, st.integers(1, 4), topology=rarely(topologies, None)),
    min_size=1,
    max_size=3,
)
loose_gangs = st.lists(st.builds(PodSetDemand, with_anti_affinity, st.integers(1, 2)), min_size=1, max_size=2)
pod_infos = st.builds(PodInfo, names, with_anti_affinity)
events = st.lists(
    names.flatmap(lambda name: st.tuples(st.just("node"), st.just(name), st.none() | a_node(name)))
    | st.tuples(st.just("pod"), keys, st.none() | pod_infos),
    max_size=12,
)


@st.composite
def caches(draw):
    cache = cluster(*(draw(a_node(name)) for name in NAMES))
    for key, pod_info in enumerate(draw(st.lists(pod_infos, max_size=6))):
        cache.add_pod(key, pod_info)
    return cache


def apply(cache, history):
    for kind, key, value in history:
        if kind == "node":
            cache.set_node(key, value)
        elif value:
            cache.add_pod(key, value)
        else:
            cache.remove_pod(key)
    return cache


def rebuilt(cache):
    fresh = NodeCache()
    for key in reversed(range(8)):
        if pod_info := cache.pod_info(key):
            fresh.add_pod(key, pod_info)
    for name in reversed(NAMES):
        fresh.set_node(name, cache.node_info(name).node)
    return fresh


def repels(cache, one, other):
    labels, others = cache.node_info(one.node).labels, cache.node_info(other.node).labels
    return any(
        labels[t.topology_key] == others[t.topology_key] and selects(t.selector, dict(other.shape.labels))
        for t in one.shape.anti_affinity
    )


def holds(cache, planned):
    everyone = [*planned, *(each for info in cache.node_infos() for each in info.pods.values())]
    for index, pod in enumerate(planned):
        others = everyone[:index] + everyone[index + 1 :]
        beside = [other.shape for other in others if other.node == pod.node]
        allocatable = cache.node_info(pod.node).allocatable
        if len(beside) >= allocatable["pods"] or (pod.shape.host_ports and any(s.host_ports for s in beside)):
            return False
        for resource, amount in pod.shape.requests:
            if amount + sum(dict(s.requests).get(resource, 0) for s in beside) > allocatable.get(resource, 0):
                return False
        if any(repels(cache, pod, other) or repels(cache, other, pod) for other in others):
            return False
    return True


def pods_of(demands, plan):
    assert [len(ranks) for ranks in plan.nodes] == [demand.count for demand in demands]
    return [PodInfo(name, d.shape) for d, ranks in zip(demands, plan.nodes, strict=True) for name in ranks]


@quick
@given(caches(), events, gangs)
def test_incremental_equals_rebuilt(cache, history, demands):
    watching = any(demand.shape.depends_on_other_pods for demand in demands)
    for event in history:
        refused, version = (
            find_placement(cache, demands) is None,
            fit_generation(cache, depends_on_pods=watching),
        )
        apply(cache, [event])
        if refused and fit_generation(cache, depends_on_pods=watching) == version and len(demands) == 1:
            assert find_placement(cache, demands) is None
    assert contents(cache) == contents(rebuilt(cache))
    assert place(cache, demands) == place(rebuilt(cache), demands)


@quick
@given(caches(), events, events, gangs)
def test_a_snapshot_and_its_original_never_alter_each_other(cache, ours, theirs, demands):
    expected = apply(rebuilt(cache), ours), apply(rebuilt(cache), theirs)
    copy = apply(cache.snapshot(), theirs)
    place(copy, demands)
    for actual, fresh in zip((apply(cache, ours), copy), expected, strict=True):
        assert place(actual, demands) == place(fresh, demands)
        assert contents(actual) == contents(fresh)


@quick
@given(caches(), gangs)
def test_a_placement_never_overfills_and_keeps_its_topology(cache, demands):
    before = contents(cache)
    plan = place(cache, demands)
    assert contents(cache) == before
    if not isinstance(plan, Placement):
        return
    assert holds(cache, pods_of(demands, plan))
    for request, ranks in zip((demand.topology for demand in demands), plan.nodes, strict=True):
        if request and request.required:
            assert len({cache.node_info(name).labels[request.level] for name in ranks}) == 1
        if request and request.slices:
            assert all(len(set(ranks[start : start + 2])) == 1 for start in range(0, len(ranks), 2))


@quick
@given(caches(), loose_gangs)
def test_a_small_gang_is_refused_only_if_no_arrangement_fits(cache, demands):
    each = [demand.shape for demand in demands for _ in range(demand.count)]
    arrangements = itertools.product(NAMES, repeat=len(each))
    possible = any(holds(cache, list(map(PodInfo, nodes, each))) for nodes in arrangements)
    assert (find_placement(cache, demands) is not None) == possible


@quick
@given(caches(), loose_gangs)
def test_victims_are_enough_and_none_is_spare(cache, demands):
    candidates = [[0], [1, 2], [3], [4, 5]]

    def without(indexes):
        return apply(cache.snapshot(), [("pod", key, None) for index in indexes for key in candidates[index]])

    selection = NodeVictims(cache, demands)
    victims = selection.select_victims(candidates)
    if victims is None:
        assert find_placement(without(range(4)), demands) is None
        return
    assert holds(without(victims), pods_of(demands, selection.plan()))
    for spared in victims:
        assert find_placement(without(set(victims) - {spared}), demands) is None
