import pytest

from sluice.scheduler.decisions import Wait
from sluice.scheduler.diagnosis.throttle import DEEP, FRONT
from sluice.scheduler.selectors import Requirement, TaintInfo
from sluice.scheduler.types import FlavorInfo, Inactive, PodSetInfo, Quota, ResourceGroupInfo
from tests.scheduler.builders import Harness, queue

TAINTED = FlavorInfo("spot", taints=(TaintInfo("spot", "true"),))
INTOLERANT = "flavor spot has the taint spot=true:NoSchedule, which the pods do not tolerate"


@pytest.mark.parametrize(
    ("objects", "reason", "message"),
    [
        ([], "Misconfigured", "ClusterQueue q does not exist"),
        (
            [queue("q", 9, inactive=Inactive("Stopped", "it is on hold"))],
            "Suspended",
            "ClusterQueue q is inactive: it is on hold",
        ),
        (
            [queue("q", 9, namespace_selector=None)],
            "Misconfigured",
            "the namespaceSelector of ClusterQueue q excludes this namespace",
        ),
        ([queue("q", ())], "NoMatchingFlavor", "ClusterQueue q has no quota for cpu"),
        (
            [TAINTED, queue("q", {"spot": 9})],
            "NoMatchingFlavor",
            f"no flavor of ClusterQueue q suits it: {INTOLERANT}",
        ),
        (
            [TAINTED, queue("q", {"spot": 9, "default": 2})],
            "ExceedsMaxQuota",
            f"can never fit in ClusterQueue q: {INTOLERANT}; "
            "flavor default lacks cpu: needs 3, at most 2 possible",
        ),
    ],
)
def test_reasons(objects, reason, message):
    harness = Harness(*objects)
    harness.submit("a", "q", 3)
    assert harness.waits("a") == [(reason, message)]


def test_a_waiting_workload_says_what_it_lacks():
    quotas = {"cpu": Quota(3000), "memory": Quota(6 * 2**30)}
    harness = Harness(queue("q", (ResourceGroupInfo(("cpu", "memory"), {"spot": quotas}),)))
    harness.submit("a", "q", pod_sets=(PodSetInfo("main", 1, {"cpu": 2500, "memory": 2**32}),))
    harness.submit("b", "q", pod_sets=(PodSetInfo("main", 1, {"cpu": 3000, "memory": 2**32}),))
    lacks = "flavor spot lacks cpu: needs 3, 500m free and memory: needs 4Gi, 2Gi free"
    assert harness.waits("b") == [("WaitingForQuota", f"must wait for quota in ClusterQueue q: {lacks}")]


@pytest.mark.parametrize("strict", [False, True])
def test_all_get_one_reason_and_only_the_front_is_refreshed(strict):
    harness = Harness(queue("q", 4, strict_fifo=strict))
    harness.submit("a", "q", 1)
    harness.submit("b", "q", 3)
    names = [f"w{index}" for index in range(DEEP)]
    for name in names:
        harness.submit(name, "q", 4)
    harness.finish("a")
    assert [len(harness.waits(name)) for name in names] == [2] * FRONT + [1] * (DEEP - FRONT)
    assert harness.waits("w0")[-1][1].endswith("needs 4, 1 free")
    harness.apply(queue("q", 3, strict_fifo=strict))
    assert {harness.reason(name) for name in names} == {"ExceedsMaxQuota"}


def deep_queue(running):
    harness = Harness(queue("q", 4))
    harness.submit("running", "q", running)
    for index in range(3 * DEEP):
        harness.submit(f"w{index}", "q", 4, schedule=False)
    harness.run_until_idle()
    return harness


def test_far_down_a_deep_queue_the_words_do_not_depend_on_what_runs():
    words = ("WaitingForQuota", "must wait for quota in ClusterQueue q, among many others: needs 4 cpu")
    for running in (1, 2):
        harness = deep_queue(running)
        assert all(harness.waits(f"w{index}") == [words] for index in range(FRONT, 3 * DEEP))
        assert [message[-6:] for _, message in harness.waits("w0")] == [f"{4 - running} free"]


def test_a_quick_drain_rewrites_no_messages_and_the_front_gets_figures_when_it_stalls():
    harness = deep_queue(1)
    harness.log.clear()
    for _ in range(DEEP):
        harness.now += 0.1
        harness.scheduler.remove(harness.workloads.pop(harness.running.pop()).key)
        harness.step()
    assert len(harness.admissions) == DEEP
    assert sum(isinstance(decision, Wait) for decision in harness.log) <= FRONT
    harness.run_until_idle()
    assert harness.waits(f"w{DEEP}")[-1][1].endswith("needs 4, 0 free")


def test_those_behind_a_strict_head_wait_their_turn():
    harness = Harness(queue("q", 2, strict_fifo=True))
    harness.submit("huge", "q", 3)
    harness.submit("small", "q", 1)
    assert harness.waits("small") == [
        ("WaitingForQuota", "must wait its turn in ClusterQueue q: other workloads go first")
    ]


def test_an_excluded_namespace_blocks_nobody_and_follows_its_labels():
    harness = Harness(queue("q", 2, strict_fifo=True, namespace_selector=(Requirement("team", "Exists"),)))
    harness.scheduler.set_namespace("ns", {"team": "a"})
    harness.submit("outsider", "q", namespace="other")
    harness.submit("insider", "q")
    assert harness.running == {"insider"}
    harness.scheduler.set_namespace("other", {"team": "b"})
    harness.run_until_idle()
    assert harness.running == {"insider", "outsider"}


def test_an_admitted_workload_is_given_no_reason():
    harness = Harness(queue("q", 1))
    harness.submit("a", "q")
    assert not any(isinstance(decision, Wait) for decision in harness.log)


def test_victims_in_other_namespaces_are_counted_and_not_named():
    harness = Harness(
        queue("q", 3, "all", "LowerPriority", "Any"), queue("guest", 0, "all"), stuck={"mine", "secret"}
    )
    harness.submit("mine", "q", 1)
    harness.submit("secret", "guest", 2, namespace="other")
    harness.submit("high", "q", 3, priority=1)
    harness.requeue("secret")
    assert harness.waits("high") == [
        (
            "WaitingForPreemptedWorkloads",
            "waiting for 2 preempted workloads to stop: mine, 1 in ClusterQueue guest",
        ),
        ("WaitingForPreemptedWorkloads", "waiting for 1 preempted workload to stop: mine"),
    ]
