"""Work is moved to make room on a node."""

import json

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_waiting
from e2e.support.cluster import is_true
from e2e.support.gangs import NODE_FIT, bound
from e2e.support.tenant import tenant_of
from e2e.support.waits import eventually
from sluice.api import keys
from sluice.api.defragmentation import DEFRAGMENT, MOVABLE
from sluice.tools.sandbox.lifecycle import STOP_SECONDS


def places(cluster):
    return {name.partition("-")[0]: node for name, node in bound(cluster).items()}


def report(cluster, *args):
    return json.loads(cluster.sluice(*args, "-n", cluster.namespace, "-o", "json").stdout)


@pytest.fixture
def tenant(cluster, tmp_path):
    with tenant_of(cluster, tmp_path) as theirs:
        yield theirs


def test_a_job_and_a_replica_move_across_a_restart(cluster, nodes, operator, tenant):
    other, consent = cluster.create_namespace(), {MOVABLE: "true"}
    nodes(b.node("n0", cpu=4))
    cluster.create(b.flavor(annotations=NODE_FIT), b.cluster_queue(cpu=6))
    cluster.create(b.local_queue(), b.local_queue(namespace=other))
    web = b.serving("Deployment", "web", replicas=1)
    web["metadata"]["annotations"] = consent
    limit = {keys.MAX_EXECUTION_TIME: "600"}
    cluster.create(web, b.job("train", labels=limit, pod_annotations={STOP_SECONDS: "never"}))
    eventually(lambda: places(cluster), {"web": "n0", "train": "n0"})
    [slow] = [name for name in bound(cluster) if name.startswith("train")]
    nodes(b.node("n1", cpu=2))
    cluster.create(b.job("secret", namespace=other, cpu=4))
    eventually(lambda: "TopologyPlacementFailed" in json.dumps(cluster.list("Workload", namespace=other)))

    assert report(cluster, "defragment")["items"] == []
    tenant.patch("Job/train", {"metadata": {"annotations": consent}})
    [preview] = eventually(lambda: report(cluster, "defragment")["items"])
    seen = tenant.sluice("defragment", "-n", cluster.namespace).stdout
    assert f"move job/train in {cluster.namespace} (1 cpu) from n0 to n1" in seen
    assert (preview["owner"], preview["nodes"], preview["enabled"]) == ("Job/secret", ["n0"], False)
    assert [(move["fromNodes"], move["toNodes"]) for move in preview["moves"]] == [(["n0"], ["n1"])] * 2

    cluster.patch("ResourceFlavor/default", {"metadata": {"annotations": {DEFRAGMENT: "true"}}})
    eventually(lambda: places(cluster), {"web": "n1"})
    assert operator.metric("sluice_moves_total", flavor="default") == 2
    operator.kill()
    offline = report(cluster, "defragment")
    assert [(move["owner"], move["toNodes"]) for move in offline["items"][0]["moves"]] == [
        ("Job/train", ["n1"])
    ]
    assert offline["items"][0]["underWay"] and not preview["underWay"]
    operator.start()
    cluster.create(b.priority_class("high", 9))
    cluster.create(b.pod("urgent", priority="high"))
    await_waiting(cluster, "Pod/urgent", "WaitingForQuota")
    cluster.delete(f"Pod/{slow}", gracePeriodSeconds=0)
    eventually(lambda: places(cluster), {"web": "n1", "train": "n1"})
    eventually(lambda: [pod["spec"].get("nodeName") for pod in cluster.list("Pod", namespace=other)], ["n0"])
    assert cluster.gated("urgent")

    workload = cluster.workload("Job/train")
    assert is_true(workload, "sluice.dev/Moved")
    assert not workload["status"].get("accumulatedPastExecutionTimeSeconds")
    assert not cluster.get("Job/train")["status"].get("failed")
    answer = tenant.sluice("explain", "job/train", "-n", cluster.namespace).stdout
    assert "moved to make room" in answer
    assert "secret" not in seen + answer + json.dumps(workload)
