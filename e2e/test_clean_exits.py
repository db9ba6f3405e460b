"""Pods that exit 0 when they are stopped, as training code does once it has saved a checkpoint."""

import pytest

from e2e.support import builders as b
from e2e.support.cluster import condition, is_true
from e2e.support.gangs import GROUP, members, pod_group
from e2e.support.waits import eventually
from e2e.support.workloads import reaches, running
from sluice.api import keys
from sluice.tools.sandbox.lifecycle import STOP_EXIT_CODE

pytestmark = pytest.mark.sandbox

CLEAN = {STOP_EXIT_CODE: "0"}
# It keeps a deleted pod in view for as long as a test needs.
LINGERING = {"metadata": {"finalizers": ["example.com/linger"]}}


@pytest.fixture(autouse=True)
def _queues(cluster):
    preempting = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(b.queues(preempting, cpu=2), b.priority_class("high", 9))


def member(name, exit_code=0):
    annotations = {keys.GROUP_TOTAL: "2", STOP_EXIT_CODE: str(exit_code)}
    return b.pod(name, labels={keys.GROUP_NAME: "g"}, annotations=annotations)


def preempt(cluster):
    cluster.create(b.pod("urgent", cpu=2, priority="high"))
    eventually(lambda: running(cluster), ["urgent"])


@pytest.mark.parametrize("other_exit_code", [0, 143])
def test_a_preempted_group_starts_again_whole(cluster, operator, other_exit_code):
    cluster.create(member("a"), member("b", other_exit_code))
    eventually(lambda: running(cluster), ["a", "b"])
    preempt(cluster)
    assert cluster.phase("a") == "Succeeded"
    operator.restart()
    cluster.finish("urgent")

    cluster.create(member("c"))
    eventually(
        lambda: (
            "1 of its pods to be replaced" in condition(cluster.get("Workload/g"), "QuotaReserved")["message"]
        )
    )
    assert cluster.gated("c")
    cluster.create(member("d"))
    eventually(lambda: running(cluster), ["c", "d"])


def test_a_drained_member_keeps_its_place_for_its_replacement(cluster):
    cluster.create(member("a"), member("b"))
    eventually(lambda: running(cluster), ["a", "b"])
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/a/eviction"
    cluster.api.request("POST", path, b.manifest("policy/v1", "Eviction", "a"))
    eventually(lambda: cluster.phase("a"), "Succeeded")
    cluster.create(member("c"))
    eventually(lambda: running(cluster), ["b", "c"])


def test_a_preempted_pod_has_not_succeeded(cluster):
    cluster.create(b.pod("lone", annotations=CLEAN))
    eventually(lambda: running(cluster), ["lone"])
    cluster.patch("Pod/lone", LINGERING)
    preempt(cluster)
    reaches(cluster, cluster.workload("Pod/lone"), "Finished", True, "Failed")
    waited = cluster.sluice("wait", "pod/lone", "--for=succeeded", "-n", cluster.namespace, check=False)
    assert waited.returncode == 1
    assert "was stopped" in waited.stderr


@pytest.mark.parametrize("made_by_job", [False, True])
def test_a_preempted_pod_group_is_not_over(cluster, made_by_job):
    job = b.job("j", pods=2, pod_annotations=CLEAN)
    job["spec"]["template"]["metadata"]["labels"] = {GROUP: "g"}
    cluster.create(pod_group("g", 2), job if made_by_job else members("g", 2, queue="lq", annotations=CLEAN))
    eventually(lambda: len(running(cluster)), 2)
    stopped = running(cluster)
    for name in stopped:
        cluster.patch(f"Pod/{name}", LINGERING, strategic=True)
    preempt(cluster)
    assert [cluster.phase(name) for name in stopped] == ["Succeeded"] * 2
    eventually(lambda: cluster.get("PodGroup/g")["status"]["phase"], "Pending")

    cluster.finish("urgent")
    if not made_by_job:
        cluster.create(members("g", 2, first=2, queue="lq"))
    eventually(lambda: cluster.get("PodGroup/g")["status"]["phase"], "Running")
    workload = cluster.workload("PodGroup/g")
    assert is_true(workload, "Admitted")
    assert [pod_set["count"] for pod_set in workload["spec"]["podSets"]] == [2]
