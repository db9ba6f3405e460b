"""Advice is given only if following it would help."""

import re

import pytest

from e2e.support import builders as make
from sluice.api import keys
from tests.visibility.builders import bound_pod, explain, pending, queues, running

GPU, NOW = "nvidia.com/gpu", ": it would then start now"
COHORT = {"cohortName": "all"}


def fragmented(free=3):
    """Four nodes of eight GPUs, each with so many free."""
    nodes = [make.node(f"n{index}", gpu=8) for index in range(4)]
    return [*nodes, *(bound_pod(f"p{index}", f"n{index}", gpu=8 - free) for index in range(4))]


@pytest.mark.parametrize("node_fit", [False, True])
def test_less_is_not_advised_where_no_node_has_room_for_one_pod(node_fit):
    found = explain(
        *queues(node_fit=node_fit, gpu=24), running(gpu=8), *fragmented(), pending("mine", pods=3, gpu=8)
    )
    assert found.advice == [f"Ask for at most 3 {GPU} for each pod{NOW}."]


def test_fewer_pods_are_as_many_as_both_quota_and_nodes_allow():
    found = explain(*queues(gpu=20), running(gpu=4), *fragmented(3), pending("mine", pods=9, gpu=2))
    assert f"Ask for at most 4 pods{NOW}." in found.advice
    assert not any("raised" in each for each in found.advice)


def test_more_nodes_are_counted():
    found = explain(*queues(node_fit=True, gpu=99), *fragmented(0), pending("mine", pods=3, gpu=4))
    assert found.advice == [f"Have 2 more nodes with 8 {GPU} added{NOW}."]


def test_more_quota_is_not_advised_for_a_pod_that_no_node_could_hold():
    found = explain(*queues(gpu=12), make.node("n", gpu=8), pending("mine", gpu=16))
    assert found.advice == [f"Ask for at most 8 {GPU}: it could then fit."]


def test_more_quota_is_not_advised_where_work_ahead_would_take_it():
    ahead, mine = pending("ahead", age=9, cpu=2), pending("mine", cpu=2)
    assert explain(*queues(cpu=2), running(cpu=2), ahead, mine).advice == []
    assert explain(*queues(cpu=2), running(cpu=2), ahead, mine, name="ahead").advice == [
        f"Have the quota of flavor default in ClusterQueue cq raised by 2 cpu{NOW}."
    ]


def test_nothing_smaller_passes_the_head_of_a_strict_queue():
    work = running(cpu=3), pending("head", age=9, cpu=4), pending("mine", cpu=2)
    assert explain(*queues(cpu=4), *work).advice[0] == f"Ask for at most 1 cpu{NOW}."
    assert explain(*queues({"queueingStrategy": "StrictFIFO"}, cpu=4), *work).advice == []


def test_advice_passes_over_a_flavor_that_has_none_of_what_is_missing():
    groups = [make.resource_group({"default": {"gpu": 0}, "gpus": {"gpu": 4}})]
    found = explain(*queues({"resourceGroups": groups}), make.flavor("gpus"), pending("mine", gpu=6))
    assert "flavor gpus in ClusterQueue cq raised by 2" in " ".join(found.advice)


def neighbour(name, **used):
    queue = make.cluster_queue(name, spec=COHORT, cpu=0, gpu=0)
    return [queue, running(f"of-{name}", cluster_queue=name, namespace="other", **used)]


def test_only_those_who_borrow_what_it_lacks_are_blamed():
    own, mine = queues(COHORT, cpu=4, gpu=8), pending("mine", cpu=2, gpu=1)
    found = explain(*own, *neighbour("gpus", gpu=4), running(cpu=4), mine)
    assert "gpus" not in " ".join(found.advice) and [each.workload for each in found.holders] == [
        "ns/running"
    ]
    found = explain(*own, *neighbour("gpus", gpu=4), *neighbour("cpus", cpu=4), mine)
    assert found.advice[-1].endswith(f"reclaimWithinCohort: Any{NOW}, by preempting 1 workload of cpus.")


@pytest.mark.parametrize(("low_cpu", "helps"), [(2, True), (1, False)])
def test_preemption_in_the_queue_is_advised_only_if_it_would_free_enough(low_cpu, helps):
    work = (
        running("low", cpu=low_cpu),
        running("high", cpu=4 - low_cpu, priority=9),
        pending("mine", cpu=2, priority=5),
    )
    assert any("withinClusterQueue" in each for each in explain(*queues(cpu=4), *work).advice) == helps


@pytest.mark.parametrize(
    ("limit", "ahead", "classes", "outcome"),
    [
        (
            600,
            {"priority": 3},
            {"high": 5},
            "high: in 8m20s.",
        ),
        (
            None,
            {"priority": 3},
            {"high": 5},
            "high: sooner.",
        ),
        (
            600,
            {"priority": 7},
            {"high": 5, "top": 9},
            "top: in 8m20s.",
        ),
        (600, {"priority": 7}, {"high": 5}, None),
        (600, {"priority": 3}, {}, None),
        (
            600,
            {"priority": 3, "cpu": 99},
            {"high": 5},
            None,
        ),  # The one ahead can never start, so passing it gains nothing.
    ],
)
def test_a_priority_class_is_named_only_if_it_starts_the_work_sooner(limit, ahead, classes, outcome):
    work = running(cpu=1, limit=limit), pending("ahead", age=9, limit=limit, **ahead), pending("mine")
    found = explain(*queues(cpu=1), *(make.priority_class(*each) for each in classes.items()), *work)
    pattern = f"Name the priority class (.*) with the label {keys.PRIORITY_CLASS}: it would then start (.*)"
    named = [": ".join(match.groups()) for each in found.advice if (match := re.fullmatch(pattern, each))]
    assert named == ([outcome] if outcome else [])


def test_a_class_that_the_queue_does_not_allow_is_not_advised():
    preempting = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    limited = queues(preempting, {"sluice.dev/priority-classes": "high"}, cpu=1)
    classes = (make.priority_class(*each) for each in (("low", 1), ("high", 5), ("top", 9)))
    found = explain(*limited, *classes, running(cpu=1), pending("mine"))
    assert [each.split()[4] for each in found.advice if each.startswith("Name the")] == ["high"]


def test_a_user_at_the_limit_is_told_when_and_what_would_help():
    work = running(cpu=1, limit=600), pending("mine")
    for each in work:
        each["metadata"]["annotations"] = {keys.SUBMITTER: "ann"}
    found = explain(*queues(annotations={"sluice.dev/max-per-user": "cpu=1"}, cpu=8), *work)
    assert (found.submitter, found.starts_in_seconds) == ("ann", 500)
    assert found.advice == [f"Have sluice.dev/max-per-user of ClusterQueue cq raised{NOW}."]
