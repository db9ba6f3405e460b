"""Deployments and StatefulSets, under their real controllers."""

import pytest

from e2e.support.builders import PRIORITY_LABEL, QUEUE_LABEL, pod, priority_class
from e2e.support.cluster import condition
from e2e.support.waits import eventually
from e2e.support.workloads import cpu_usage, reaches, running
from sluice.kube.client import ApiError
from sluice.tools.sandbox.examples import load

pytestmark = pytest.mark.sandbox

DB, REPLICAS = "StatefulSet/db", ["db-0", "db-1"]


@pytest.fixture(autouse=True)
def _queues(cluster):
    cluster.apply(load("queues.yaml"))
    cluster.patch("ClusterQueue/research", {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})


def edit_container(cluster, ref, **fields):
    template = {"spec": {"containers": [{"name": "main", **fields}]}}
    cluster.patch(ref, {"spec": {"template": template}}, strategic=True)


def scale(cluster, ref, replicas, subresource="scale"):
    cluster.patch(ref, {"spec": {"replicas": replicas}}, subresource=subresource)


def is_ready(cluster, ref, replicas):
    """With that many replicas, all of the latest template."""

    def counts():
        obj = cluster.get(ref)
        assert obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
        return [obj["status"].get(name, 0) for name in ("replicas", "updatedReplicas", "readyReplicas")]

    eventually(counts, [replicas] * 3)


def test_a_deployment_queues_pod_by_pod(cluster):
    web = cluster.apply(load("groups/deployment.yaml"))
    eventually(lambda: (len(running(cluster)), len(cluster.list("Workload"))), (2, 3))
    scale(cluster, web, 2)
    edit_container(cluster, web, resources={"requests": {"cpu": "200m"}})
    is_ready(cluster, web, 2)
    eventually(lambda: cpu_usage(cluster, "research"), ("400m", "0"))
    with pytest.raises(ApiError, match="only while the Deployment has no ready replicas"):
        cluster.patch(web, {"metadata": {"labels": {QUEUE_LABEL: "other"}}})

    cluster.create(pod("urgent", queue="experiments", priority="urgent", cpu="800m"))
    eventually(lambda: cluster.phase("urgent"), "Running")
    assert len(running(cluster, "app=web")) == 1
    cluster.delete("Pod/urgent")
    is_ready(cluster, web, 2)

    cluster.delete(web)
    eventually(lambda: cluster.list("Pod") + cluster.list("Workload"), [])
    eventually(lambda: cpu_usage(cluster, "research"), ("0", "0"))


def test_a_stateful_set_keeps_its_admission_through_a_rollout_and_returns_from_an_eviction(cluster):
    [db] = load("groups/statefulset.yaml")
    db["metadata"]["labels"][PRIORITY_LABEL] = "routine"
    cluster.apply(priority_class("routine", 10), db)
    is_ready(cluster, DB, 2)
    workload = cluster.workload(DB)
    edit_container(cluster, DB, image="busybox:1.38")
    is_ready(cluster, DB, 2)
    assert cluster.get(workload)["status"] == workload["status"]

    generation = cluster.get(DB)["metadata"]["generation"]
    relabelled = cluster.patch(DB, {"metadata": {"labels": {PRIORITY_LABEL: "urgent"}}})
    assert relabelled["metadata"]["generation"] == generation
    eventually(lambda: cluster.get(workload)["spec"]["priority"], 1000)
    cluster.patch(workload, {"spec": {"priority": 0}})

    cluster.create(pod("urgent", queue="experiments", priority="urgent", cpu="500m"))
    eventually(lambda: running(cluster), ["urgent"])
    waiting = reaches(cluster, workload, "QuotaReserved", False, "WaitingForQuota")
    assert condition(waiting, "Evicted")["reason"] == "Preempted"
    cluster.delete("Pod/urgent")
    eventually(lambda: running(cluster), REPLICAS)

    cluster.delete(workload)
    eventually(lambda: cluster.get(workload)["metadata"]["uid"] != workload["metadata"]["uid"])
    eventually(lambda: running(cluster), REPLICAS)

    cluster.delete(DB)
    eventually(lambda: cluster.list("Pod") + cluster.list("Workload"), [])
    eventually(lambda: cpu_usage(cluster, "research"), ("0", "0"))


def test_a_stateful_set_changes_size_only_while_it_does_not_run(cluster):
    [oversized] = load("groups/statefulset.yaml")
    oversized["spec"]["replicas"] = 9
    workload = cluster.workload(cluster.apply(oversized))
    reaches(cluster, workload, "QuotaReserved", False, "ExceedsMaxQuota")
    edit_container(cluster, DB, resources={"requests": {"cpu": "200m"}})
    scale(cluster, DB, 2)
    is_ready(cluster, DB, 2)

    with pytest.raises(ApiError, match="scale it to 0 first"):
        scale(cluster, DB, 3, subresource="")
    # The API server judges a Scale by its own cache of StatefulSets.
    rehearsal = ("scale", "statefulset", "db", "--replicas=3", "--dry-run=server")
    eventually(lambda: "scale it to 0 first" in cluster.kubectl(*rehearsal, check=False).stderr)
    with pytest.raises(ApiError, match="can be added only while the StatefulSet has no ready replicas"):
        cluster.patch(DB, {"metadata": {"labels": {PRIORITY_LABEL: "urgent"}}})
    for resources in ({"requests": {"cpu": "300m"}}, {"limits": {"memory": "1Gi"}}, {"requests": None}):
        with pytest.raises(ApiError, match="requests cannot change while it runs"):
            edit_container(cluster, DB, resources=resources)
    edit_container(cluster, DB, resources={"requests": {"cpu": "0.2"}, "limits": {"cpu": "400m"}})

    is_ready(cluster, DB, 2)
    cluster.patch("Pod/db-1", {"metadata": {"annotations": {"sandbox.sluice.dev/stop-seconds": "never"}}})
    scale(cluster, DB, 0)
    with pytest.raises(ApiError, match="still scaling to 0"):
        scale(cluster, DB, 3)
    cluster.delete("Pod/db-1", gracePeriodSeconds=0)
    reaches(cluster, workload, "QuotaReserved", False, "OnHold")
    is_ready(cluster, DB, 0)
    eventually(lambda: cpu_usage(cluster, "research"), ("0", "0"))
    edit_container(cluster, DB, resources={"requests": {"cpu": "300m"}})
    scale(cluster, DB, 3)
    is_ready(cluster, DB, 3)
    eventually(lambda: cpu_usage(cluster, "research"), ("900m", "0"))
    assert cluster.workload(DB)["metadata"]["uid"] == workload["metadata"]["uid"]
