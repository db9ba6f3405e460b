import pytest

from sluice.scheduler.decisions import Wait
from sluice.scheduler.diagnosis.throttle import DEEP, FRONT
from sluice.scheduler.selectors import Requirement, TaintInfo
from sluice.scheduler.types import FlavorInfo, Inactive, PodSetInfo, Quota, ResourceGroupInfo
from tests.scheduler.builders import World, queue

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
    world = World(*objects)
    world.submit("a", "q", 3)
    assert world.waits("a") == [(reason, message)]


def test_a_waiting_workload_says_what_it_lacks():
    quotas = {"cpu": Quota(3000), "memory": Quota(6 * 2**30)}
    world = World(queue("q", (ResourceGroupInfo(("cpu", "memory"), {"spot": quotas}),)))
    world.submit("a", "q", pod_sets=(PodSetInfo("main", 1, {"cpu": 2500, "memory": 2**32}),))
    world.submit("b", "q", pod_sets=(PodSetInfo("main", 1, {"cpu": 3000, "memory": 2**32}),))
    lacks = "flavor spot lacks cpu: needs 3, 500m free and memory: needs 4Gi, 2Gi free"
    assert world.waits("b") == [("WaitingForQuota", f"must wait for quota in ClusterQueue q: {lacks}")]


@pytest.mark.parametrize("strict", [False, True])
def test_all_are_told_once_and_only_the_front_is_refreshed(strict):
    world = World(queue("q", 4, strict_fifo=strict))
    world.submit("a", "q", 1)
    world.submit("b", "q", 3)
    names = [f"w{index}" for index in range(DEEP)]
    for name in names:
        world.submit(name, "q", 4)
    world.finish("a")
    assert [len(world.waits(name)) for name in names] == [2] * FRONT + [1] * (DEEP - FRONT)
    assert world.waits("w0")[-1][1].endswith("needs 4, 1 free")
    world.apply(queue("q", 3, strict_fifo=strict))
    assert {world.reason(name) for name in names} == {"ExceedsMaxQuota"}


def deep_queue(running):
    world = World(queue("q", 4))
    world.submit("running", "q", running)
    for index in range(3 * DEEP):
        world.submit(f"w{index}", "q", 4, settle=False)
    world.settle()
    return world


def test_far_down_a_deep_queue_the_words_do_not_depend_on_what_runs():
    words = ("WaitingForQuota", "must wait for quota in ClusterQueue q, among many others: needs 4 cpu")
    for running in (1, 2):
        world = deep_queue(running)
        assert all(world.waits(f"w{index}") == [words] for index in range(FRONT, 3 * DEEP))
        assert [message[-6:] for _, message in world.waits("w0")] == [f"{4 - running} free"]


def test_a_quick_drain_rewrites_no_messages_and_the_front_gets_figures_when_it_stalls():
    world = deep_queue(1)
    world.log.clear()
    for _ in range(DEEP):
        world.now += 0.1
        world.scheduler.remove(world.workloads.pop(world.running.pop()).key)
        world.step()
    assert len(world.admissions) == DEEP
    assert sum(isinstance(decision, Wait) for decision in world.log) <= FRONT
    world.settle()
    assert world.waits(f"w{DEEP}")[-1][1].endswith("needs 4, 0 free")


def test_those_behind_a_strict_head_wait_their_turn():
    world = World(queue("q", 2, strict_fifo=True))
    world.submit("huge", "q", 3)
    world.submit("small", "q", 1)
    assert world.waits("small") == [
        ("WaitingForQuota", "must wait its turn in ClusterQueue q: other workloads go first")
    ]


def test_an_excluded_namespace_blocks_nobody_and_follows_its_labels():
    world = World(queue("q", 2, strict_fifo=True, namespace_selector=(Requirement("team", "Exists"),)))
    world.scheduler.set_namespace("ns", {"team": "a"})
    world.submit("outsider", "q", namespace="other")
    world.submit("insider", "q")
    assert world.running == {"insider"}
    world.scheduler.set_namespace("other", {"team": "b"})
    world.settle()
    assert world.running == {"insider", "outsider"}


def test_an_admitted_workload_is_given_no_reason():
    world = World(queue("q", 1))
    world.submit("a", "q")
    assert not any(isinstance(decision, Wait) for decision in world.log)


def test_victims_in_other_namespaces_are_counted_and_not_named():
    world = World(
        queue("q", 3, "all", "LowerPriority", "Any"), queue("guest", 0, "all"), stuck={"mine", "secret"}
    )
    world.submit("mine", "q", 1)
    world.submit("secret", "guest", 2, namespace="other")
    world.submit("high", "q", 3, priority=1)
    world.requeue("secret")
    assert world.waits("high") == [
        (
            "WaitingForPreemptedWorkloads",
            "waiting for 2 preempted workloads to stop: mine, 1 in ClusterQueue guest",
        ),
        ("WaitingForPreemptedWorkloads", "waiting for 1 preempted workload to stop: mine"),
    ]
