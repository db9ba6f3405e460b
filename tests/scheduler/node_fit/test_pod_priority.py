"""A gang without a queue preempts as kube-scheduler would."""

import pytest

from sluice.scheduler.decisions import PreemptPods
from sluice.scheduler.nodes.assumed_pods import DEPARTURE_SECONDS, REPRIEVE_SECONDS
from sluice.scheduler.nodes.node_info import DisruptionBudget, PodInfo
from sluice.scheduler.types import FlavorInfo
from tests.scheduler.builders import key, queue
from tests.scheduler.node_fit.builders import Site, in_gang, pods
from tests.scheduler.nodes.builders import app_is, node, shape


def nodes(count, **options):
    return Site(*(node(name, 4) for name in "abcd"[:count]), **options)


def preempt(site, pod_set, priority=5):
    site.gang("g", pod_set, priority=priority, preempts_pods=True)


@pytest.mark.parametrize(
    ("residents", "displaced"),
    [
        ({"a": {"priority": 2}, "b": {"priority": 1}}, ["b"]),
        ({"a": {"priority": 5}, "b": {"priority": 6}}, []),
        ({"a": {"priority": 0, "static": True}, "b": {"priority": 4}}, ["b"]),
        ({"a": {"priority": 0}, "b": {"priority": 9, "terminating": True}}, []),
        ({"a": {"labels": in_gang("x")}, "b": {"labels": in_gang("x"), "priority": 1}}, ["a", "b"]),
        ({"a": {"labels": in_gang("x")}, "b": {"labels": in_gang("x"), "priority": 5}}, []),
        ({"a": {"labels": in_gang("x")}, "b": {"labels": in_gang("x"), "namespace": "other"}}, ["a"]),
    ],
)
def test_who_is_displaced(residents, displaced):
    site = nodes(2)
    for name, fields in residents.items():
        site.foreign(name, name, 4, **fields)
    preempt(site, pods(1, 4))
    assert (site.displaced, "g" in site.running) == (displaced, bool(displaced))


def test_the_set_is_minimal_and_names_its_pods():
    site = nodes(2)
    for name, on, cpu, priority in (
        ("tiny", "a", 1, 0),
        ("kept", "a", 3, 9),
        ("half", "b", 2, 1),
        ("rest", "b", 2, 2),
    ):
        site.foreign(name, on, cpu, priority)
    preempt(site, pods(1, 2))
    assert [d for d in site.log if isinstance(d, PreemptPods)] == [
        PreemptPods((key("half"),), ("half",), key("g"))
    ]


def test_nobody_goes_without_the_right_or_in_vain():
    site = nodes(2)
    site.foreign("low", "a", 4)
    site.model.occupy("booking", PodInfo("b", shape(4)))
    site.gang("polite", pods(1, 4), priority=5)
    preempt(site, pods(2, 4))
    assert (site.displaced, site.running) == ([], set())


@pytest.mark.parametrize(
    ("budget", "wanted", "displaced"),
    [
        (DisruptionBudget(app_is("db"), 0), 1, ["c"]),
        (DisruptionBudget(app_is("db"), 1), 1, ["a"]),
        (DisruptionBudget(app_is("db"), 1), 2, ["a", "c"]),
        (DisruptionBudget(app_is("db"), 0), 2, ["a", "c"]),
        (DisruptionBudget(app_is("db"), 0, frozenset("b")), 1, ["b"]),
    ],
)
def test_disruption_budgets_are_kept_where_they_can_be(budget, wanted, displaced):
    site = nodes(3)
    site.model.set_budget(key("db"), budget)
    for name, app, priority in (("a", "db", 0), ("b", "db", 0), ("c", "web", 3)):
        site.foreign(name, name, 4, priority, app=app)
    preempt(site, pods(wanted, 4))
    assert site.displaced == displaced


@pytest.mark.parametrize("binds", [True, False])
@pytest.mark.parametrize(("pod_priority", "taken"), [(4, True), (5, False)])
def test_a_holder_is_taken_whole_by_the_priority_of_its_pods(pod_priority, taken, binds):
    site = nodes(2)
    site.apply(queue("q", 8))
    site.binds = binds
    site.start("job", "q", pods(2, 4), priority=100 if taken else 0, pod_priority=pod_priority)
    preempt(site, pods(1, 4))
    assert (site.preemptions, site.displaced) == ([("job", "ByPodPriority")] * taken, [])
    assert site.running == {"g" if taken else "job"}


def test_a_holder_that_was_never_placed_is_known_by_its_pods():
    site = nodes(1)
    site.apply(FlavorInfo("default"), queue("q", 8))
    site.start("job", "q", pods(2, 2))
    site.foreign("low", "a", 2, 0)
    site.foreign("high", "a", 2, 9)
    site.update("job", pods=("low", "high"))
    preempt(site, pods(1, 2))
    assert (site.victims, site.displaced) == ([], [])


def test_a_gang_takes_its_holder_and_its_later_members_along():
    site = nodes(2)
    site.gang("old", pods(1, 4, labels=in_gang("old")))
    site.foreign("late", "b", 1, labels=in_gang("old"))
    site.foreign("kept", "b", 3, 9)
    preempt(site, pods(1, 4))
    assert (site.victims, site.displaced, site.nodes("g")) == (["old"], ["late"], ["a"])


def test_a_pod_that_does_not_go_is_given_up_on_and_tried_again_much_later():
    site = nodes(2, stuck={"a", "b"})
    site.foreign("a", "a", 4, 0)
    site.foreign("b", "b", 4, 1)
    preempt(site, pods(1, 4))
    assert (site.displaced, site.scheduler.wake_at) == (["a"], site.now + DEPARTURE_SECONDS)
    site.settle(3 * DEPARTURE_SECONDS)
    assert (site.displaced, site.reason("g")) == (["a", "b"], "TopologyPlacementFailed")
    assert list(site.model.state("a").occupants) + list(site.model.state("b").occupants) == ["a", "b"]
    site.stuck.clear()
    site.settle(REPRIEVE_SECONDS)
    assert (site.displaced, site.nodes("g")) == (["a", "b", "a"], ["a"])


def test_a_long_grace_period_is_waited_out():
    site = nodes(2, stuck={"a"})
    site.foreign("a", "a", 4, 0)
    site.foreign("b", "b", 4, 1)
    preempt(site, pods(1, 4))
    site.foreign("a", "a", 4, 0, terminating=True)
    site.now += REPRIEVE_SECONDS
    site.step()
    assert (site.displaced, site.scheduler.busy, site.scheduler.wake_at) == (["a"], False, None)
    site.delete("a")
    assert site.nodes("g") == ["a"]


def test_min_resources_may_need_a_victim_on_a_node_that_the_gang_does_not_use():
    site = nodes(2)
    site.foreign("elsewhere", "b", 3)
    site.gang(
        "g",
        pods(1, 4, node_selector=(("host", "a"),)),
        priority=1,
        preempts_pods=True,
        min_resources={"cpu": 6000},
    )
    assert (site.displaced, site.nodes("g")) == (["elsewhere"], ["a"])


@pytest.mark.parametrize("replaced", [False, True])
def test_a_victim_may_go_while_a_pass_is_suspended(replaced):
    site = nodes(1)
    site.apply(queue("q", 8))
    site.start("job", "q", pods(1, 4))
    site.gang("hopeless", pods(1, 5))  # sets the gangs' queue up, so that the next step is a nomination
    uids, job = site.pods_of("job"), site.workloads.pop("job")
    site.gang("g", pods(1, 4), priority=5, preempts_pods=True, settle=False)
    assert site.step(1) == []
    if replaced:
        site.scheduler.submit(job)
    else:
        site.scheduler.remove(job.key)
    site.settle()
    assert (site.victims, site.displaced, site.nodes("g")) == ([], list(uids), ["a"])


def test_a_pod_that_is_spared_is_no_longer_counted_on():
    site = nodes(1, stuck={"a"})
    site.foreign("a", "a", 4, 0)
    preempt(site, pods(1, 4))
    assert site.scheduler.awaits(key("g"), "a")
    site.finish("g")
    assert not site.scheduler.awaits(key("g"), "a")

    site.scheduler.spare(["a"])
    site.stuck.clear()
    preempt(site, pods(1, 4))
    assert (site.displaced, site.nodes("g")) == (["a", "a"], ["a"])
