"""Pod groups by Kueue's labels."""

import copy

import pytest

from e2e.support.builders import local_queue, pod
from e2e.support.cluster import condition
from e2e.support.waits import eventually
from e2e.support.workloads import cpu_usage, has_events, reaches, running
from sluice.api import keys
from sluice.kube.client import ApiError
from sluice.tools.sandbox.examples import load

pytestmark = pytest.mark.sandbox

DRIVER, *WORKERS = GROUP = load("groups/pod-group.yaml")
NAMES = ["driver", "worker-0", "worker-1"]
WORKLOAD = "Workload/etl"


def like(member, name):
    twin = copy.deepcopy(member)
    twin["metadata"]["name"] = name
    return twin


def start(cluster):
    cluster.create(GROUP)
    eventually(lambda: running(cluster), NAMES)
    return cluster.get(WORKLOAD)


def leftovers(cluster, namespace=None):
    found = (obj for kind in ("Pod", "Workload") for obj in cluster.list(kind, namespace=namespace))
    return [obj["metadata"]["name"] for obj in found]


@pytest.fixture(autouse=True)
def _queues(cluster):
    cluster.apply(load("queues.yaml"))


def test_a_group_starts_whole_replaces_failures_drops_excess_and_finishes(cluster):
    cluster.create(DRIVER, WORKERS[0], pod("later", queue="experiments", cpu="100m"))
    eventually(lambda: running(cluster), ["later"])
    assert cluster.find(WORKLOAD) is None
    cluster.delete("Pod/later")
    cluster.create(WORKERS[1])
    eventually(lambda: running(cluster), NAMES)
    assert sorted(pod_set["count"] for pod_set in cluster.get(WORKLOAD)["spec"]["podSets"]) == [1, 2]

    cluster.create(like(WORKERS[0], "excess"))
    eventually(lambda: cluster.find("Pod/excess"), None)
    eventually(lambda: cluster.list("Event", fields="reason=ExcessPodDeleted"))

    cluster.fail("worker-0")
    reaches(cluster, WORKLOAD, "WaitingForReplacementPods", True, "PodsFailed")
    cluster.create(like(WORKERS[0], "worker-2"))
    eventually(lambda: running(cluster), ["driver", "worker-1", "worker-2"])
    reaches(cluster, WORKLOAD, "WaitingForReplacementPods", False, "PodsReady")
    assert "finalizers" not in cluster.get("Pod/worker-0")["metadata"]

    cluster.finish("worker-1")
    cluster.delete("Pod/worker-1")  # its success still counts
    eventually(lambda: cpu_usage(cluster, "research"), ("400m", "0"))
    cluster.finish("worker-2"), cluster.finish("driver")
    finished = reaches(cluster, WORKLOAD, "Finished", True, "Succeeded")
    assert condition(finished, "Finished")["message"] == "Pods succeeded: 3/3."
    eventually(lambda: [p for p in cluster.list("Pod") if p["metadata"].get("finalizers")], [])
    eventually(lambda: cpu_usage(cluster, "research"), ("0", "0"))


def test_an_unretriable_group_ends_with_its_last_pod_and_membership_is_fixed(cluster):
    start(cluster)
    cluster.patch("Pod/driver", {"metadata": {"annotations": {keys.GROUP_RETRIABLE: "false"}}})
    for edit in (
        {"labels": {keys.GROUP_NAME: "other"}},
        {"labels": {keys.GROUP_NAME: None}},
        {"annotations": {keys.GROUP_TOTAL: "1"}},
        {"annotations": {keys.GROUP_RETRIABLE: None}},
    ):
        with pytest.raises(ApiError, match="cannot change on a pod in a group"):
            cluster.patch("Pod/driver", {"metadata": edit})

    cluster.fail("driver"), cluster.fail("worker-0"), cluster.finish("worker-1")
    finished = reaches(cluster, WORKLOAD, "Finished", True, "Succeeded")
    assert condition(finished, "Finished")["message"] == "Pods succeeded: 1/3."
    cluster.create(like(DRIVER, "too-late"))
    has_events(cluster, "Pod/too-late", "WorkloadNameConflict")


def test_a_preempted_group_keeps_its_workload_for_its_replacements(cluster):
    cluster.patch("ClusterQueue/research", {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})
    workload = start(cluster)
    cluster.create(pod("urgent", queue="experiments", priority="urgent", cpu=1))
    eventually(lambda: running(cluster), ["urgent"])
    reaches(cluster, WORKLOAD, "WaitingForReplacementPods", True, "Preempted")
    for name in NAMES:
        assert (
            condition(cluster.get(f"Pod/{name}"), "TerminationTarget")["reason"]
            == "WorkloadEvictedDueToPreempted"
        )

    cluster.create(like(member, f"new-{name}") for member, name in zip(GROUP, NAMES, strict=True))
    reaches(cluster, WORKLOAD, "QuotaReserved", False, "WaitingForQuota")
    eventually(lambda: [name for name in NAMES if cluster.find(f"Pod/{name}")], [])
    cluster.finish("urgent")
    eventually(lambda: running(cluster), [f"new-{name}" for name in NAMES])
    assert cluster.get(WORKLOAD)["metadata"]["uid"] == workload["metadata"]["uid"]


def test_deleting_the_workload_the_pods_or_the_namespace_leaves_nothing_behind(cluster):
    doomed = cluster.create_namespace()
    small = [
        pod(
            name,
            namespace=doomed,
            labels={keys.GROUP_NAME: "g"},
            annotations={keys.GROUP_TOTAL: "2"},
            cpu="100m",
        )
        for name in "ab"
    ]
    cluster.create(small, local_queue("lq", "research", namespace=doomed))
    eventually(lambda: cpu_usage(cluster, "research"), ("200m", "0"))
    cluster.delete(f"Namespace/{doomed}")

    start(cluster)
    cluster.delete(WORKLOAD)
    eventually(lambda: leftovers(cluster), [])

    second = start(cluster)
    for name in NAMES:
        cluster.delete(f"Pod/{name}")
    eventually(lambda: leftovers(cluster), [])
    assert start(cluster)["metadata"]["uid"] != second["metadata"]["uid"]

    eventually(lambda: leftovers(cluster, doomed), [], seconds=60)
    eventually(lambda: cpu_usage(cluster, "research"), ("700m", "0"))


def test_a_fast_serving_group_holds_quota_for_pods_to_come_and_never_finishes(cluster):
    [server] = load("groups/serving-group.yaml")
    cluster.create(server)
    eventually(lambda: running(cluster), ["server-0"])
    eventually(lambda: cpu_usage(cluster, "research"), ("600m", "0"))
    cluster.create(like(server, f"server-{n}") for n in (1, 2))
    eventually(lambda: len(running(cluster)), 3)

    for name in running(cluster):
        cluster.finish(name)
    cluster.create(like(server, "server-3"))
    eventually(lambda: running(cluster), ["server-3"])
    workload = cluster.get("Workload/servers")
    assert not condition(workload, "Finished")
    assert "reclaimablePods" not in workload["status"]
