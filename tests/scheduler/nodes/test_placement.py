import pytest

from sluice.scheduler.nodes.node_info import PodInfo, Volume, VolumeClaim
from sluice.scheduler.nodes.placement.gang import (
    MergedDemands,
    find_placement,
    fit_generation,
    fits_when_empty,
    place,
)
from sluice.scheduler.nodes.types import FitError, Placement, PodSetDemand
from sluice.scheduler.pod_shape import NODE_NAME, HostPort, PodTerm
from sluice.scheduler.selectors import Requirement, TaintInfo, TolerationInfo
from sluice.scheduler.types import Key
from tests.scheduler.nodes.builders import cluster, node, pods, put, shape, sized, spread, term, where


@pytest.mark.parametrize(
    ("fields", "wanted", "reason"),
    [
        ({"ready": False}, {}, "not being ready"),
        ({"cordoned": True}, {}, "a cordon"),
        ({"cordoned": True}, {"tolerations": (TolerationInfo(operator="Exists"),)}, None),
        ({"taints": (TaintInfo("team", "x"),)}, {}, "the taint team"),
        ({"taints": (TaintInfo("team", "x"),)}, {"tolerations": (TolerationInfo("team", value="x"),)}, None),
        ({"taints": (TaintInfo("team", effect="PreferNoSchedule"),)}, {}, None),
        ({}, {"node_selector": (("host", "other"),)}, "the node selector or affinity"),
        ({}, {"node_affinity": ()}, "the node selector or affinity"),
        ({}, {"node_affinity": ((Requirement(NODE_NAME, "In", ("n",)),),)}, None),
        ({"taints": (TaintInfo("sla", "95"),)}, {"tolerations": (TolerationInfo("sla", "Gt", "90"),)}, None),
        (
            {"taints": (TaintInfo("sla", "95"),)},
            {"tolerations": (TolerationInfo("sla", "Lt", "95"),)},
            "the taint sla",
        ),
        ({}, {"node_name": "other"}, "nodeName"),
    ],
)
def test_what_keeps_a_pod_off_a_node(fields, wanted, reason):
    refusal = f"1 pod needs 1 cpu; no node has that free (nodes ruled out: 1 by {reason})"
    assert where(cluster(node("n", **fields)), pods(1, **wanted)) == (refusal if reason else {"n": 1})


def test_a_flavor_adds_its_labels_and_tolerations():
    cache = cluster(node("plain"), node("spot", labels={"pool": "spot"}, taints=(TaintInfo("spot"),)))
    flavor = {"node_labels": {"pool": "spot"}, "tolerations": (TolerationInfo("spot"),)}
    assert where(cache, PodSetDemand(shape(), **flavor)) == {"spot": 1}
    assert find_placement(cache, [PodSetDemand(shape(node_selector=(("pool", "other"),)), **flavor)]) is None


@pytest.mark.parametrize(
    ("held", "wanted", "fits"),
    [
        (HostPort(80), HostPort(80, ip="127.0.0.1"), False),
        (HostPort(80, ip="127.0.0.1"), HostPort(80, ip="127.0.0.2"), True),
        (HostPort(80, ip="::"), HostPort(80, ip="::1"), True),
        (HostPort(80, "UDP"), HostPort(80), True),
    ],
)
def test_host_ports(held, wanted, fits):
    cache = sized(8)
    put(cache, "held", "n0", host_ports=(held,))
    assert (find_placement(cache, [pods(1, host_ports=(wanted,))]) is not None) == fits


def test_it_fills_used_nodes_first_and_keeps_off_accelerators():
    cache = cluster(node("a-gpu", 2, gpu=8), node("b-small", 2), node("c-used", 64), node("d-large", 64))
    put(cache, "resident", "c-used", 60)
    assert where(cache, pods(5)) == {"c-used": 4, "b-small": 1}


def test_a_full_resource_stops_only_pods_that_ask_for_it():
    cache = cluster(node("n", gpu=1))
    put(cache, "over", "n", gpu=2)
    assert where(cache, pods(1)) == {"n": 1}


@pytest.mark.parametrize(
    ("cores", "sizes"),
    [
        ((4, 4), [(4, 1), (1, 4)]),
        ((10, 10), [(2, 4), (4, 3)]),
        ((10,) * 20, [(20, 4), (40, 3)]),
        ((10, 10), [(1, 5), (2, 4), (1, 3), (2, 2)]),
        ((7, 6), [(1, 4), (3, 3)]),
    ],
)
def test_mixed_shapes_fill_the_nodes_exactly(cores, sizes):
    plan = place(sized(*cores), [pods(count, cpu) for count, cpu in sizes])
    used = [
        sum(cpu * ranks.count(f"n{i}") for (_, cpu), ranks in zip(sizes, plan.nodes, strict=True))
        for i in range(len(cores))
    ]
    assert tuple(used) == cores


def test_a_choosy_pod_set_is_not_crowded_out():
    cache = cluster(*(node(f"n{i}", 4, labels={"fast": str(i < 8)}) for i in range(16)))
    assert isinstance(place(cache, [pods(8, 4), pods(32, 1, node_selector=(("fast", "True"),))]), Placement)


def test_refusals_say_what_is_missing():
    cache = cluster(*(node(f"n{i}", 64, gpu=8) for i in range(3)))
    put(cache, "resident", "n0", gpu=1)
    message = "3 pods need 8 nvidia.com/gpu each; 2 nodes have that free"
    assert place(cache, [pods(1), pods(3, gpu=8)]) == FitError(1, message)
    assert fits_when_empty(cache, [pods(1), pods(3, gpu=8)])
    assert not fits_when_empty(cache, [pods(4, gpu=8)])
    assert (
        where(sized(4, 4, 2), pods(6, 2)) == "6 pods need 2 cpu each; 3 nodes have that free, with room for 5"
    )
    assert where(cluster(node("n", pods=1)), pods(2)) == "2 pods need a pod slot each; 1 node has that free"
    assert where(cluster(), pods(1)) == "the cluster has no nodes"
    assert where(sized(4), pods(1, 3), pods(1, 2)).endswith(
        "cannot hold that as well as the 1 other pod of the gang"
    )
    assert where(sized(8), pods(2, host_ports=(HostPort(80),))).endswith(
        "host port 80 allows one pod on each"
    )


def test_no_pods_need_no_nodes():
    assert place(cluster(), [pods(0)]) == Placement(((),), ((),))


def test_labels_set_pods_apart_only_if_a_constraint_sees_them():
    cache = sized(2, 2)
    demands = [pods(1, labels=(("index", str(index)),)) for index in range(3)]
    assert [demand.count for demand in MergedDemands(cache, demands).demands] == [3]
    first = PodTerm("host", (Requirement("index", "In", ("0",)),), ("ns",))
    put(cache, "resident", "n0", anti_affinity=(first,))
    assert place(cache, demands).nodes[0] == ("n1",)


def test_volumes():
    cache = sized(8, 8)
    demand = pods(1, volumes=("data",))
    assert where(cache, demand) == "PersistentVolumeClaim data does not exist"
    cache.set_volume_claim(Key("ns", "data"), VolumeClaim(storage_class="local"))
    for delayed in (None, False):
        cache.set_delayed_binding("local", delayed)
        assert where(cache, demand) == "PersistentVolumeClaim data is not bound to a volume"
    cache.set_delayed_binding("local", True)
    [[unmodeled]] = place(cache, [demand]).unmodeled
    assert unmodeled == "PersistentVolumeClaim data, which is bound once its pod has a node"
    cache.set_volume_claim(Key("ns", "data"), VolumeClaim("pv", exclusive=True))
    cache.set_volume("pv", Volume((((Requirement("host", "In", ("n1",)),),),)))
    assert place(cache, [demand]) == Placement((("n1",),), ((),))
    put(cache, "user", "n1", volumes=("data",))
    assert place(cache, [demand]) == FitError(
        0, "PersistentVolumeClaim data is ReadWriteOncePod, and 2 pods want it"
    )
    assert fits_when_empty(cache, [demand])
    cache.set_volume_claim(Key("ns", "data"), VolumeClaim("pv", deleting=True))
    assert where(cache, demand) == "PersistentVolumeClaim data is being deleted"


@pytest.mark.parametrize(
    ("change", "grows", "changes"),
    [
        (lambda cache: cache.set_node("n0", node("n0")), False, False),
        (lambda cache: cache.remove_pod("nobody"), False, False),
        (lambda cache: put(cache, "new", "n0"), False, True),
        (lambda cache: put(cache, "old", "n0", 2, app="relabelled"), False, True),
        (lambda cache: cache.add_pod("old", PodInfo("n0", shape(2), terminating=True)), False, True),
        (lambda cache: put(cache, "old", "n0", 1), True, True),
        (lambda cache: put(cache, "old", "elsewhere", 2), True, True),
        (lambda cache: cache.remove_pod("old"), True, True),
        (lambda cache: cache.set_node("n1", node("n1")), True, True),
        (lambda cache: cache.set_volume("pv", Volume()), True, True),
    ],
)
def test_gangs_are_retried_only_when_that_may_help(change, grows, changes):
    cache = sized(8)
    put(cache, "old", "n0", 2)
    gangs = [pods(1)], [pods(1, affinity=term("host", "db"))], [pods(1, spread=spread("host", "db"))]
    watching = [demand.shape.depends_on_other_pods for [demand] in gangs]
    before = [fit_generation(cache, depends_on_pods=each) for each in watching]
    change(cache)
    assert [
        fit_generation(cache, depends_on_pods=each) != old for each, old in zip(watching, before, strict=True)
    ] == [
        grows,
        changes,
        changes,
    ]


def test_memoized_capacity_follows_changes_anywhere_in_a_large_cluster():
    cache = sized(*[1] * 200)
    for index in range(200):
        put(cache, index, f"n{index}")
    for index in (0, 63, 64, 199):
        assert find_placement(cache, [pods(1)]) is None
        copy = cache.snapshot()
        copy.remove_pod(index)
        copy.set_node("extra", node("extra", 1))
        assert where(copy, pods(2)) == {f"n{index}": 1, "extra": 1}
