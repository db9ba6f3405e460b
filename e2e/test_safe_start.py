"""What keeps an administrator's first queues from going wrong: `init`, the warnings and the doctor."""

import json
import re

from e2e.support import builders as make
from e2e.support.cluster import condition
from e2e.support.waits import eventually
from sluice.tools.sandbox import nodes as simulated


def warnings(cluster, obj):
    done = cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(obj))
    return done.stderr


def test_applying_a_mistake_warns_and_refuses_nothing(cluster, nodes):
    nodes(simulated.gpu_node(0))
    cluster.create(make.flavor(), make.cluster_queue(spec={"cohortName": "research"}, cpu=1))
    older = make.cluster_queue("typo", spec={"cohort": "reserch"}, memory="64m", gpu=400)
    older["apiVersion"] = "kueue.x-k8s.io/v1beta1"
    expected = "(?s)ClusterQueue typo: cohort reserch is one letter.*in millibytes.*far above the 4 of"
    eventually(lambda: re.search(expected, warnings(cluster, older)))
    annotated = cluster.kubectl("annotate", "resourceflavor/default", "sluice.dev/nodefit=true")
    assert "did you mean sluice.dev/node-fit" in annotated.stderr
    created = cluster.sluice("create", "rf", "spot", "--node-labels=pool=spot", "--dry-run=server")
    assert created.stderr.startswith("warning: ResourceFlavor spot: flavor spot matches no node")


def test_the_doctor_finds_the_same_and_admitted_work_without_a_node(cluster, nodes):
    nodes(make.node("small", gpu=8))
    cluster.create(make.queues(gpu=32), make.job("wide", gpu=16))
    eventually(
        lambda: [condition(pod, "PodScheduled").get("reason") for pod in cluster.list("Pod")],
        ["Unschedulable"],
    )
    found = json.loads(cluster.sluice("doctor", "-o", "json", check=False).stdout)["findings"]
    by_check = {each["check"]: f"{each['problem']}; {each['fix']}" for each in found}
    assert "ClusterQueue cq: the quota is 32 nvidia.com/gpu of flavor default" in by_check["queues"]
    assert re.search(
        "job-wide-.*Insufficient nvidia.com/gpu.*at most 8 nvidia.com/gpu", by_check["admitted work"]
    )
    assert "read API" not in by_check


def test_teams_from_init_borrow_reclaim_and_start_whole_jobs_only(cluster, nodes):
    nodes(simulated.cpu_node(0), simulated.gpu_node(0), simulated.gpu_node(1))
    vision, nlp = cluster.namespace, cluster.create_namespace()
    printed = cluster.sluice("init", f"--team={vision}=50%", f"--team={nlp}=4")
    assert "Node fit is on" in printed.stderr
    cluster.apply(printed.stdout)

    def running(namespace):
        return len(cluster.list("Pod", namespace=namespace, fields="status.phase=Running"))

    # The cohort has the quota for it, but no node has the room.
    cluster.create(make.job("wide", queue="main", cpu=1, gpu=6))
    wide = cluster.workload("Job/wide")
    eventually(lambda: condition(cluster.get(wide), "QuotaReserved").get("reason"), "TopologyPlacementFailed")
    cluster.create(make.job("borrower", queue="main", priority="high", pods=2, cpu=1, gpu=4))
    eventually(lambda: running(vision), 2)
    cluster.create(make.job("owner", queue="main", priority="low", namespace=nlp, cpu=1, gpu=4))
    eventually(lambda: (running(vision), running(nlp)), (0, 1))
