from collections import Counter

import pytest

from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.nodes.placement.gang import find_placement, fits_when_empty, place
from sluice.scheduler.pod_shape import PodTerm, Spread
from sluice.scheduler.selectors import Requirement, TaintInfo
from tests.scheduler.nodes.builders import app_is, node, pods, put, shape, spread, term, where, zoned


def zones(cache, *demands):
    return dict(Counter(name[0] for ranks in place(cache, demands).nodes for name in ranks))


def test_anti_affinity_within_a_gang():
    cache = zoned(a=[8, 8], b=[8])
    assert where(cache, pods(3, app="w", anti_affinity=term("host", "w"))) == {"a0": 1, "a1": 1, "b0": 1}
    refusal = where(cache, pods(3, app="w", anti_affinity=term("zone", "w")))
    assert refusal == "3 pods need 1 cpu each; pod anti-affinity leaves room for 2"


def test_anti_affinity_holds_in_both_directions():
    cache = zoned(a=[8, 8], b=[64])
    put(cache, "db", "a0", app="db", anti_affinity=term("zone", "w"))
    assert where(cache, pods(1, app="w")) == {"b0": 1}
    assert where(cache, pods(1, anti_affinity=term("zone", "db"))) == {"b0": 1}
    assert where(cache, pods(1, app="w", namespace="other")) == {"a0": 1}


@pytest.mark.parametrize(
    ("namespaces", "selector", "fits"),
    [
        (("ns",), None, False),
        (("data",), None, True),
        ((), (), True),
        ((), (Requirement("team", "In", ("x",)),), True),
        (("ns",), (Requirement("team", "In", ("y",)),), False),
    ],
)
def test_affinity_looks_in_the_namespaces_that_it_names(namespaces, selector, fits):
    cache = zoned(a=[8])
    cache.set_namespace("data", {"team": "x"})
    put(cache, "db", "a0", app="db", namespace="data")
    demand = pods(1, affinity=(PodTerm("zone", app_is("db"), namespaces, selector),))
    assert (find_placement(cache, [demand]) is not None) == fits


def test_affinity_to_a_pod_that_may_yet_come_is_not_hopeless():
    cache, demands = zoned(a=[8]), [pods(1, affinity=term("zone", "db"))]
    assert (find_placement(cache, demands), fits_when_empty(cache, demands)) == (None, True)


def test_pods_with_affinity_to_each_other_start_in_a_domain_that_holds_them_all():
    cache = zoned(a=[2], b=[8, 8, 8], c=[8, 8])
    together = pods(14, app="w", affinity=term("zone", "w"))
    assert zones(cache, together) == {"c": 14}
    put(cache, "first", "a0", app="w")
    assert find_placement(cache, [together]) is None


def test_a_leader_goes_where_its_followers_fit():
    cache = zoned(a=[2], b=[8, 8])
    assert zones(cache, pods(14, affinity=term("zone", "leader")), pods(1, app="leader")) == {"b": 15}


def test_a_pod_that_could_draw_the_others_away_stays_with_them():
    cache = zoned(a=[2], b=[16])
    plan = place(cache, [pods(14, app="w", affinity=term("zone", "w")), pods(1, 2, app="w")])
    assert ({name for ranks in plan.nodes for name in ranks}, plan.unmodeled) == ({"b0"}, ((), ()))


def test_spread_evens_out_the_domains():
    cache = zoned(a=[8], b=[8], c=[2])
    put(cache, "running", "a0", app="w")
    cache.add_pod("leaving", PodInfo("b0", shape(app="w"), terminating=True))
    assert zones(cache, pods(5, app="w", spread=spread("zone", "w"))) == {"a": 1, "b": 2, "c": 2}
    refusal = where(cache, pods(8, app="w", spread=spread("zone", "w")))
    assert refusal == "8 pods need 1 cpu each; topology spread leaves room for 7"


@pytest.mark.parametrize(
    ("fields", "most"),
    [
        ({}, 1),
        ({"max_skew": 2}, 2),
        ({"honor_taints": True}, 8),
        ({"honor_taints": True, "honor_affinity": False}, 1),
        ({"honor_taints": True, "min_domains": 2}, 1),
    ],
)
def test_which_domains_a_spread_counts(fields, most):
    cache = zoned(a=[8], unselected=[8])
    cache.set_node("t", node("t", labels={"zone": "t"}, taints=(TaintInfo("x"),)))
    selection = ((Requirement("zone", "NotIn", ("unselected",)),),)
    wanted = {"app": "w", "node_affinity": selection, "spread": spread("zone", "w", **fields)}
    assert find_placement(cache, [pods(most, **wanted)])
    assert find_placement(cache, [pods(most + 1, **wanted)]) is None


def test_an_empty_spread_selector_counts_nothing():
    assert where(zoned(a=[4], b=[8]), pods(4, spread=(Spread("zone", ()),))) == {"a0": 4}


def test_min_domains_is_planned_so_that_a_pin_keeps_it_or_is_reported():
    demand = pods(4, app="w", spread=spread("zone", "w", min_domains=2))
    assert place(zoned(a=[8, 8], b=[8, 8]), [demand]).unmodeled == ((),)
    assert place(zoned(a=[8], b=[8]), [demand]).unmodeled == (
        ("minDomains over zone, which a pin would break",),
    )


def test_a_spread_that_another_pod_set_could_upset_is_reported():
    careful = pods(
        1, app="w", spread=spread("zone", "w", honor_affinity=False), node_selector=(("zone", "a"),)
    )
    plan = place(zoned(a=[8], b=[8]), [careful, pods(2, app="w", node_selector=(("zone", "a"),))])
    assert plan.unmodeled == (("topology spread over zone that depends on the order of binding",), ())
