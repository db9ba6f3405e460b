"""Preemption that takes the victims which lose least work."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.decisions import Preempt
from sluice.scheduler.nodes.node_info import Node
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import FlavorInfo, PodSetInfo, PreemptionPolicy, Quota, ResourceGroupInfo
from tests.scheduler.builders import FAIR, Harness, queue, restored

NOW, HOUR = 1_000_000.0, 3600
CHEAPEST = PreemptionPolicy("LowerPriority", "Any", least_lost_work=True)
KUEUES = replace(CHEAPEST, least_lost_work=False)


def pod(cores):
    return (PodSetInfo("main", 1, {"cpu": cores * 1000}, PodShape((("cpu", cores * 1000),))),)


def run(harness, name, where, cores, hours, saved=None, priority=0, **changes):
    """It has run for `hours` by NOW, and saved its state `saved` hours before."""
    harness.submit(name, where, priority=priority, pod_sets=pod(cores))
    checkpoint = 0.0 if saved is None else NOW - saved * HOUR
    harness.update(name, reserved_at=NOW - hours * HOUR, checkpointed_at=checkpoint, **changes)


def victims_of(harness, cores):
    harness.now = NOW
    harness.submit("urgent", "q", priority=9, pod_sets=pod(cores))
    assert "urgent" in harness.running
    return set(harness.victims)


def full_queue(policy, running, fair=None):
    harness = Harness(queue("q", sum(each[0] for each in running.values()), preemption=policy), settings=fair)
    for name, each in running.items():
        run(harness, name, "q", *each)
    return harness


SMALL = {f"small-{n}": (1, 3) for n in range(4)}
# Each is: cores, hours run, hours since its checkpoint, priority.
CASES = {
    "a small old one loses less": ({"small": (1, 3), "large": (4, 1)}, 1, {"small"}, {"large"}),
    "one large loses less than four small": ({**SMALL, "large": (4, 1)}, 4, {"large"}, {"large"}),
    "two small lose less than one large": (
        {"a": (1, 3), "b": (1, 3), "large": (8, 1)},
        2,
        {"a", "b"},
        {"large"},
    ),
    "a checkpoint counts": ({"saved": (2, 9, 0.1), "new": (2, 1)}, 2, {"saved"}, {"new"}),
    "one from before the start does not": ({"rerun": (1, 2, 50), "large": (4, 1)}, 1, {"rerun"}, {"large"}),
    "a clock may be a little ahead": ({"saved": (2, 9, -0.01), "new": (2, 1)}, 2, {"saved"}, {"new"}),
    "one in the future is ignored": ({"wrong": (2, 9, -1), "new": (2, 1)}, 2, {"new"}, {"new"}),
    "priority comes first": ({"low": (4, 9), "high": (1, 1, None, 1)}, 1, {"low"}, {"low"}),
}


@pytest.mark.parametrize("fair", [None, FAIR])
@pytest.mark.parametrize(("running", "cores", "cheapest", "latest"), CASES.values(), ids=CASES)
def test_victims_in_the_queue(running, cores, cheapest, latest, fair):
    assert victims_of(full_queue(CHEAPEST, running, fair), cores) == cheapest
    assert victims_of(full_queue(KUEUES, running, fair), cores) == latest


def test_work_that_waits_for_its_checks_loses_nothing():
    harness = Harness(queue("q", 5, preemption=CHEAPEST))
    run(harness, "unchecked", "q", 4, 9, admitted=False)
    run(harness, "small", "q", 1, 1)
    assert victims_of(harness, 1) == {"unchecked"}


@pytest.mark.parametrize(("policy", "victim"), [(CHEAPEST, "saved"), (KUEUES, "newest")])
def test_the_preemptors_option_ranks_the_work_of_all_borrowers(policy, victim):
    harness = Harness(queue("q", 6, "all", preemption=policy), queue("a", 0, "all"), queue("b", 0, "all"))
    run(harness, "newest", "a", 2, 1)
    run(harness, "old", "b", 2, 5)
    run(harness, "saved", "b", 2, 9, 0.5)
    assert victims_of(harness, 2) == {victim}


def test_size_is_the_largest_part_of_any_quota():
    quotas = {"default": {"cpu": Quota(100_000), "gpu": Quota(4)}}
    harness = Harness(queue("q", (ResourceGroupInfo(("cpu", "gpu"), quotas),), preemption=CHEAPEST))
    for name, requests in {"cores": {"cpu": 40_000, "gpu": 1}, "gpus": {"cpu": 1000, "gpu": 3}}.items():
        harness.submit(name, "q", pod_sets=(PodSetInfo("main", 1, requests),))
    harness.now = NOW
    harness.submit("urgent", "q", priority=9, pod_sets=(PodSetInfo("main", 1, {"gpu": 1}),))
    assert harness.victims == ["cores"]


@pytest.mark.parametrize(
    ("first", "second", "cheapest"),
    [
        ({"a": (2, 9, 0.1), "b": (2, 9, 0.1)}, {"large": (4, 1)}, {"a", "b"}),
        ({"a": (2, 9, 0.1), "b": (2, 9, 1.95)}, {"large": (4, 1)}, {"large"}),
        ({"a": (2, 9, 0.1), "b": (2, 9, 1.5)}, {"large": (4, 1)}, {"a", "b"}),
        ({"a": (2, 9, 0.1), "b": (2, 9)}, {"large": (4, 1)}, {"large"}),
    ],
)
def test_the_node_that_loses_least_is_cleared(first, second, cheapest):
    harness = Harness(FlavorInfo("default", node_fit=True), queue("q", 100, preemption=CHEAPEST))
    for node, running in {"first": first, "second": second}.items():
        harness.scheduler.nodes.set_node(node, Node(node, {"cpu": 4000, "pods": 9}))
        for name, each in running.items():
            run(harness, name, "q", *each)
    assert victims_of(harness, 4) == cheapest
    assert harness.assignments("urgent")[0].nodes == ("second" if "large" in cheapest else "first",)


def test_a_restored_scheduler_knows_the_checkpoints():
    harness = full_queue(CHEAPEST, {"saved": (2, 9, 0.1), "new": (2, 1)})
    harness.submit("urgent", "q", 2, priority=9, schedule=False)
    decisions = restored(harness.scheduler.snapshot()).schedule(NOW)
    assert [each.key.name for each in decisions if isinstance(each, Preempt)] == ["saved"]


def test_a_checkpoint_causes_no_pass():
    harness = full_queue(CHEAPEST, {"running": (2, 1)})
    harness.submit("waiting", "q")
    harness.scheduler.take_changes()
    harness.update("running", checkpointed_at=NOW)
    assert not harness.scheduler.busy
    assert harness.scheduler.wake_at is None
    assert not harness.scheduler.take_changes().queues


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 8), st.integers(1, 99)), min_size=1, max_size=8), st.data())
def test_it_never_loses_more_than_the_default_order(sizes_and_hours, data):
    running = {f"w{n}": (cores, hours + n / 16) for n, (cores, hours) in enumerate(sizes_and_hours)}
    cores = data.draw(st.integers(1, sum(cores for cores, _ in sizes_and_hours)))

    def lost(policy):
        names = victims_of(full_queue(policy, running), cores)
        return sum(running[name][0] * running[name][1] for name in names)

    assert lost(CHEAPEST) <= lost(KUEUES)
