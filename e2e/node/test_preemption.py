"""Containers that get a real SIGTERM, and save a checkpoint before they exit."""

import pytest

from e2e.node.containers import await_ready, checkpointing, ending, ready, state, tell_to_exit, until_told
from e2e.node.installation import PATIENCE
from e2e.support import builders as b
from e2e.support.cluster import condition, is_true
from e2e.support.gangs import GROUP, members, pod_group
from e2e.support.waits import eventually
from e2e.support.workloads import reaches
from sluice.api import keys

# It keeps a deleted pod in view, so that the test can read how it ended.
LINGERING = {"metadata": {"finalizers": ["example.com/linger"]}}


@pytest.fixture(autouse=True)
def _queues(cluster):
    preempting = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(b.queues(preempting, cpu="200m"), b.priority_class("high", 9))


def await_two(cluster):
    eventually(lambda: len(ready(cluster)), 2, seconds=PATIENCE)
    return ready(cluster)


def preempt(cluster, exit_codes):
    """Runs an urgent pod to its end. The victims, by name, must have exited before it started."""
    for name in exit_codes:
        cluster.patch(f"Pod/{name}", LINGERING, strategic=True)
    cluster.create(until_told(b.pod("urgent", cpu="200m", priority="high")))
    await_ready(cluster, "urgent")
    for name, exit_code in exit_codes.items():
        ended = ending(cluster, name)
        assert (ended["exitCode"], ended["message"]) == (exit_code, "saved")
        assert ended["finishedAt"] <= state(cluster, "urgent")["running"]["startedAt"]
    tell_to_exit(cluster, "urgent")


def test_pods_take_turns_and_their_exit_codes_decide_how_their_workloads_end(cluster):
    cluster.create(until_told(b.pod("first", cpu="200m")))
    await_ready(cluster, "first")
    cluster.create(until_told(b.pod("second", cpu="200m")))
    reaches(cluster, cluster.workload("Pod/second"), "QuotaReserved", False, "WaitingForQuota")
    assert cluster.gated("second")

    tell_to_exit(cluster, "first", 3)
    await_ready(cluster, "second")
    tell_to_exit(cluster, "second")
    reaches(cluster, cluster.workload("Pod/first"), "Finished", True, "Failed")
    reaches(cluster, cluster.workload("Pod/second"), "Finished", True, "Succeeded")


@pytest.mark.parametrize("other_exit_code", [0, 143])
def test_a_preempted_pod_group_restarts_whole(cluster, other_exit_code):
    def member(name, exit_code=0):
        group = {"labels": {keys.GROUP_NAME: "g"}, "annotations": {keys.GROUP_TOTAL: "2"}}
        return checkpointing(b.pod(name, cpu="100m", **group), exit_code)

    cluster.create(member("a"), member("b", other_exit_code))
    await_ready(cluster, "a", "b")
    preempt(cluster, {"a": 0, "b": other_exit_code})

    cluster.create(member("c"))
    eventually(
        lambda: (
            "1 of its pods to be replaced" in condition(cluster.get("Workload/g"), "QuotaReserved")["message"]
        )
    )
    assert cluster.gated("c")
    cluster.create(member("d"))
    await_ready(cluster, "c", "d")


@pytest.mark.parametrize("in_pod_group", [False, True])
def test_a_preempted_job_restarts_whole(cluster, in_pod_group):
    job = checkpointing(b.job("train", pods=2, cpu="100m"))
    if in_pod_group:
        job["spec"]["template"]["metadata"]["labels"] = {GROUP: "g"}
        cluster.create(pod_group("g", 2))
    cluster.create(job)
    stopped = await_two(cluster)
    preempt(cluster, dict.fromkeys(stopped, 0))

    assert set(await_two(cluster)).isdisjoint(stopped)
    assert not cluster.get(job)["status"].get("succeeded")
    assert is_true(cluster.workload(job), "Admitted")


@pytest.mark.parametrize("other_exit_code", [0, 143])
def test_a_preempted_coscheduling_pod_group_restarts_whole(cluster, other_exit_code):
    first, second, *replacements = members("g", 4, queue="lq", cpu="100m")
    cluster.create(pod_group("g", 2), checkpointing(first), checkpointing(second, other_exit_code))
    await_ready(cluster, "g-0", "g-1")
    preempt(cluster, {"g-0": 0, "g-1": other_exit_code})
    eventually(lambda: cluster.get("PodGroup/g")["status"]["phase"], "Pending")

    cluster.create(map(checkpointing, replacements))
    await_ready(cluster, "g-2", "g-3")
    eventually(lambda: cluster.get("PodGroup/g")["status"]["phase"], "Running")
