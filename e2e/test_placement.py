"""Node fit, topology and devices for queued work."""

import pytest

from e2e.support import builders as b
from e2e.support import features
from e2e.support.admission import await_waiting
from e2e.support.cluster import condition
from e2e.support.gangs import EXAMPLES, bound, live, node_fit_queues, reasons, said, ungated
from e2e.support.waits import eventually, holds
from sluice.api.topology_assignment import TopologyAssignment, decode
from sluice.kube.client import ApiError

DEVICES = {"resources": {"deviceClassMappings": [{"name": "example.com/dra", "deviceClassNames": ["gpu"]}]}}


def racked(name, rack, cpu):
    labels = {"example.com/pool": "racked", "example.com/block": "b1", "example.com/rack": rack}
    return b.node(name, labels=labels, cpu=cpu)


def planned(cluster, ref):
    admission = cluster.workload(ref).get("status", {}).get("admission")
    stored = admission and admission["podSetAssignments"][0]["topologyAssignment"]
    return stored and {
        values[-1]: count for values, count in decode(TopologyAssignment.model_validate(stored))
    }


def test_work_waits_without_quota_until_the_nodes_can_hold_it(cluster, nodes, operator):
    nodes(b.node("n0", gpu=8, cpu=8), b.node("n1", gpu=8, cpu=8))
    cluster.create(
        node_fit_queues(gpu=99), b.job("wide", pods=3, gpu=8), b.pod("a", gpu=1), b.pod("b", gpu=1)
    )
    eventually(lambda: len(bound(cluster)), 2)
    assert len(set(bound(cluster).values())) == 1, "small pods are packed"
    await_waiting(cluster, "Job/wide", "TopologyPlacementFailed", "3 pods need 8 ")

    nodes(b.node("n2", gpu=8, cpu=8), b.node("n3", gpu=8, cpu=8))
    eventually(lambda: len(bound(cluster)), 5)
    before = planned(cluster, "Job/wide")
    assert set(before) == {node for name, node in bound(cluster).items() if name.startswith("wide")}


def test_the_room_of_unbound_pods_is_kept_across_a_restart(cluster, nodes, operator):
    nodes(b.node("n", cpu=2))
    cluster.create(node_fit_queues(cpu=99), b.pod("slow", cpu=2, spec={"schedulerName": "absent"}))
    eventually(lambda: ungated(cluster), {"slow"})
    operator.restart()
    cluster.create(b.pod("next"))
    eventually(lambda: said(cluster, "Pod/next").startswith("TopologyPlacementFailed"))
    cluster.delete("Pod/slow")
    eventually(lambda: bound(cluster), {"next": "n"})


def test_preemption_frees_the_right_node_and_only_when_that_helps(cluster, nodes):
    nodes(b.node("n0", cpu=4), b.node("n1", cpu=4))
    policy = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(node_fit_queues(policy, cpu=8), b.priority_class("high", 9))

    def on(node, name, **options):
        return b.pod(name, cpu=2, spec={"nodeSelector": {"kubernetes.io/hostname": node}}, **options)

    cluster.create(
        on("n0", "high-0", priority="high"),
        on("n0", "low-0"),
        on("n1", "high-1", priority="high"),
        on("n1", "low-1"),
    )
    eventually(lambda: len(bound(cluster)), 4)
    cluster.create(b.pod("whole", priority="high", cpu=4))
    eventually(lambda: condition(cluster.workload("Pod/whole"), "QuotaReserved"))
    holds(lambda: len(bound(cluster)), 4)

    cluster.finish("high-1")
    eventually(lambda: bound(cluster), {"high-0": "n0", "low-0": "n0", "whole": "n1"})


def test_a_job_gets_the_tightest_rack_in_rank_order_and_survives_a_node(cluster, nodes):
    nodes(
        racked("a1", "a", "400m"),
        racked("a2", "a", "400m"),
        racked("a3", "a", "400m"),
        racked("b1", "b", "3200m"),
        racked("c1", "c", "400m"),
    )
    cluster.apply((EXAMPLES / "topology.yaml").read_text())
    eventually(lambda: len(bound(cluster)), 4)

    def by_rank():
        index = "batch.kubernetes.io/job-completion-index"
        pods = sorted(live(cluster), key=lambda pod: pod["metadata"]["annotations"][index])
        return [pod["spec"].get("nodeName") for pod in pods]

    assert by_rank() == ["a1", "a1", "a2", "a2"]
    assert planned(cluster, "Job/allreduce") == {"a1": 2, "a2": 2}

    cluster.fail(next(name for name, node in bound(cluster).items() if node == "a2"))
    eventually(lambda: cluster.get("Job/allreduce")["status"].get("failed"), 1)
    eventually(by_rank, ["a1", "a1", "a2", "a2"])

    cluster.delete("Node/a1")
    eventually(lambda: planned(cluster, "Job/allreduce"), {"a3": 2, "a2": 2})
    cluster.delete("Node/a2")
    eventually(lambda: planned(cluster, "Job/allreduce"), {"b1": 4})
    assert (
        cluster.workload("Job/allreduce")["status"]["schedulingStats"]["evictions"][0]["reason"]
        == "NodeFailures"
    )
    eventually(by_rank, ["b1"] * 4)


def test_bad_topology_annotations_are_refused_or_explained(cluster):
    required, preferred = (f"kueue.x-k8s.io/podset-{kind}-topology" for kind in ("required", "preferred"))
    with pytest.raises(ApiError, match="only one of the annotations"):
        cluster.create(b.job("both", pod_annotations={required: "rack", preferred: "rack"}))
    cluster.create(b.queues(cpu=9), b.job("flat", pod_annotations={required: "rack"}))
    eventually(lambda: said(cluster, "Job/flat").startswith("NoMatchingFlavor"))
    cluster.patch("ResourceFlavor/default", {"spec": {"nodeLabels": {"a": "b"}, "topologyName": "absent"}})
    eventually(lambda: condition(cluster.get("ClusterQueue/cq"), "Active")["reason"], "TopologyNotFound")


def test_a_pod_with_an_unbound_volume_is_reported_and_left_unpinned(cluster, nodes):
    nodes(b.node("n", cpu=4))
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    delayed = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    cluster.create(b.manifest("storage.k8s.io/v1", "StorageClass", "delayed", **delayed))
    cluster.create(
        b.manifest("v1", "PersistentVolumeClaim", "data", spec=spec | {"storageClassName": "delayed"})
    )
    cluster.create(node_fit_queues(cpu=9), b.pod("p", spec=volumes))
    eventually(lambda: ungated(cluster), {"p"})
    assert "nodeSelector" not in cluster.get("Pod/p")["spec"]
    assert "data" in said(cluster, "Pod/p", "PodsScheduled")
    eventually(lambda: "UnjudgedConstraint" in reasons(cluster, "Pod/p"))


@pytest.mark.config(DEVICES)
def test_devices_count_against_quota_and_nodes(cluster, nodes):
    features.require(cluster, "DynamicResourceAllocation")

    def resource(kind, name, **spec):
        return b.manifest("resource.k8s.io/v1", kind, name, spec=spec)

    def node_with_gpus(name, count):
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": f"gpu{index}"} for index in range(count)]
        return b.node(name, cpu=16), resource(
            "ResourceSlice", name, driver="gpu.example.com", nodeName=name, pool=pool, devices=devices
        )

    nodes(*node_with_gpus("n0", 1))
    cluster.create(
        resource(
            "DeviceClass", "gpu", selectors=[{"cel": {"expression": 'device.driver == "gpu.example.com"'}}]
        )
    )
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}
    cluster.create(
        node_fit_queues(cpu=9, **{"example.com/dra": 2}), [b.pod(name, spec=claims) for name in "abc"]
    )
    eventually(lambda: "ResourceClaimTemplate one does not exist" in said(cluster, "Pod/c"))
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]
    cluster.create(resource("ResourceClaimTemplate", "one", spec={"devices": {"requests": requests}}))
    eventually(lambda: bound(cluster), {"a": "n0"})
    eventually(lambda: said(cluster, "Pod/b").startswith("TopologyPlacementFailed"))

    nodes(*node_with_gpus("n1", 4))
    eventually(lambda: bound(cluster), {"a": "n0", "b": "n1"})
    eventually(lambda: said(cluster, "Pod/c").startswith("WaitingForQuota"))
