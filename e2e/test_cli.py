"""The commands about queues and workloads. Most run in this process, which spares each the imports."""

import json
import re
import signal
from functools import partial
from pathlib import Path

import pytest
import yaml

from e2e.support import builders as make
from e2e.support.admission import await_active
from e2e.support.background import background
from e2e.support.cluster import is_true
from e2e.support.command import rows, run
from e2e.support.tenant import await_right
from e2e.support.waits import eventually
from sluice.errors import UserError
from sluice.tools.sandbox import examples
from sluice.tools.sandbox import nodes as simulated

HOUR = {"kueue.x-k8s.io/max-exec-time-seconds": "3600"}


@pytest.fixture
def sluice(cluster):
    return partial(run, cluster)


def test_queues_are_created_stopped_resumed_and_deleted(cluster, sluice):
    assert "(server dry run)" in sluice("create rf default --dry-run server")
    assert cluster.find("ResourceFlavor/default") is None
    with pytest.raises(UserError, match="ClusterQueue cq does not exist"):
        sluice("create lq lq -c cq")
    for line in ("rf default", "cq cq --cohort all --nominal-quota default:cpu=2;memory=1Gi", "lq lq -c cq"):
        cluster.created.append(json.loads(sluice(f"create {line} -o json")))
    assert sluice("wait lq/lq --for active --timeout 30s") == "localqueue.kueue.x-k8s.io/lq active\n"
    await_active(cluster, "ClusterQueue/cq")
    assert [(row["NAME"], row["COHORT"]) for row in rows(sluice("list cq --active true"))] == [("cq", "all")]
    assert "No workloads found" in sluice("list workloads -c cq -q lq")
    for line in ("list localqueues -c cp", "list workloads -c cp"):
        with pytest.raises(UserError, match=r"ClusterQueue cp does not exist"):
            sluice(line)
    assert yaml.safe_load(sluice("get lq/lq -o=yaml"))["spec"]["clusterQueue"] == "cq"
    assert "nominalQuota: 1Gi" in sluice("describe cq cq")

    for line, policy in (
        ("stop cq cq --keep-already-running", "Hold"),
        ("resume cq cq --dry-run server", "Hold"),
        ("stop cq cq", "HoldAndDrain"),
        ("resume cq cq", "None"),
    ):
        sluice(line)
        assert cluster.get("ClusterQueue/cq")["spec"]["stopPolicy"] == policy
    with pytest.raises(UserError, match="LocalQueue typo does not exist"):
        sluice("delete lq lq typo")
    sluice("delete lq --all --dry-run server")
    assert "deletionTimestamp" not in cluster.get("LocalQueue/lq")["metadata"]
    sluice("delete lq lq")
    eventually(lambda: cluster.find("LocalQueue/lq") is None)


def test_workloads_are_listed_awaited_stopped_and_deleted(cluster, sluice):
    cluster.create(make.queues(cpu=2), make.job("a", pods=2, labels=HOUR))
    sluice("wait job a --timeout 30s")
    names = {
        name: cluster.workload(cluster.create(make.job(name, cpu=cpu)))["metadata"]["name"]
        for name, cpu in (("b", 2), ("c", 2), ("huge", 3))
    }
    assert "must wait for quota" in eventually(
        lambda: (said := sluice("wait job/b --timeout 0", status=124)) and "looked" not in said and said
    )

    b, c, huge, a = rows(sluice("list workloads"))
    explained = json.loads(sluice("explain job/b -o json"))
    assert (b["JOB NAME"], b["POSITION"], b["REASON"]) == (
        "b",
        str(explained["position"]),
        explained["reason"],
    )
    assert re.fullmatch(r"1h|5\dm(\d+s)?", b["STARTS IN"])
    assert (c["POSITION"], c["STARTS IN"], huge["STARTS IN"], a["STATUS"]) == (
        "1",
        "unknown",
        "never",
        "ADMITTED",
    )
    assert len(json.loads(sluice("list wl -A --status pending -c cq -q lq -o json"))["items"]) == 3
    for kind in ("job.batch", "jobs.v1.batch"):
        assert sluice(f"list wl --for {kind}/c -o name") == f"workload.kueue.x-k8s.io/{names['c']}\n"
    assert re.search(r"History:.*Quota is held by", sluice(f"describe wl {names['b']}"), re.DOTALL)
    eventually(lambda: len(cluster.owned("Pod", "Job/a")), 2)
    pod, _ = rows(sluice("list pods --for job/a"))
    assert rows(sluice(f"list wl --for pod/{pod['NAME']}"))[0]["NAME"] == a["NAME"]

    with pytest.raises(UserError, match="nothing was deleted"):
        sluice(f"delete wl {names['c']}", stdin="\n")
    assert "job.batch/c deleted" in sluice(f"delete wl {names['c']}", stdin="y\n")
    assert cluster.find("Job/c") is None
    sluice(f"stop wl {a['NAME']}")
    sluice("wait job/b --for condition=Admitted --timeout 60s")
    sluice(f"resume wl {a['NAME']}")
    [running] = eventually(
        lambda: [p for p in cluster.owned("Pod", "Job/b") if p["status"]["phase"] == "Running"]
    )
    cluster.fail(running)
    with pytest.raises(UserError, match=r"job\.batch/b will not be succeeded"):
        sluice("wait job/b --for succeeded --timeout 60s")
    sluice("wait job/b --for finished --timeout 0")


@pytest.mark.sandbox
def test_a_tenant_sees_reasons_but_no_positions(cluster, sluice, tmp_path):
    cluster.create(make.queues(cpu=1), make.workload("a"))
    sluice("wait workload/a --timeout 30s")
    cluster.create(make.workload("b"))
    eventually(lambda: cluster.get("Workload/b")["status"]["conditions"])
    cluster.kubectl("create", "role", "reader", "--verb=get,list,watch", "--resource=workloads,localqueues")
    cluster.kubectl(
        "create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={cluster.namespace}:default"
    )
    await_right(cluster, "default", "list", "kueue.x-k8s.io", "workloads")
    # An exec plugin supplies the token, in a context that is not the current one.
    token = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    token["status"] = {"token": cluster.kubectl("create", "token", "default").stdout.strip()}
    plugin = {"apiVersion": token["apiVersion"], "command": "echo", "args": [json.dumps(token)]}
    config = yaml.safe_load(Path(cluster.api.kubeconfig).read_text())
    config["users"].append({"name": "tenant", "user": {"exec": plugin}})
    config["contexts"].append(
        {"name": "tenant", "context": config["contexts"][0]["context"] | {"user": "tenant"}}
    )
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))

    printed = sluice("list wl --status pending --context tenant", kubeconfig=kubeconfig)
    table, notes = re.subn("Positions and estimates need the read API.*\n", "", printed)
    assert notes == 1
    assert [(row["POSITION"], row["REASON"], row["CLUSTERQUEUE"]) for row in rows(table)] == [
        ("-", "WaitingForQuota", "cq")
    ]
    with pytest.raises(UserError, match="may not list ClusterQueues"):
        sluice("tree --context tenant", kubeconfig=kubeconfig)


def test_the_work_of_a_deployment_is_found_among_many_owners(cluster, sluice):
    """More than are looked up one by one."""
    labels = {"app": "serve"}
    template = {"metadata": {"labels": labels}, "spec": make.pod_spec({"restartPolicy": "Always"})}
    spec = {"replicas": 22, "selector": {"matchLabels": labels}, "template": template}
    cluster.create(
        make.manifest("apps/v1", "Deployment", "serve", labels={make.QUEUE_LABEL: "lq"}, spec=spec)
    )
    cluster.create(make.pod("other"))
    eventually(lambda: len(cluster.list("Workload")), 23)
    found = sluice("list wl --for deploy/serve -o name").split()
    assert (len(found), all("/pod-serve-" in name for name in found)) == (22, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tree typo", "no cohort or ClusterQueue is named 'typo'"),
        ("list wl --for jobs.v9.batch/a", "the cluster has no kind 'jobs.v9.batch'"),
        ("list wl -n a/b", "'a/b' cannot be the name of a namespace"),
        ("delete lq --all -n ..", "'..' cannot be the name of a namespace"),
    ],
)
def test_a_wrong_name_is_an_error(sluice, line, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        sluice(line)


def test_what_init_prints_runs_the_first_jobs(cluster, nodes, sluice):
    nodes(simulated.cpu_node(0), simulated.gpu_node(0), simulated.gpu_node(1))
    first, second = examples.load("first-jobs.yaml")
    cluster.apply(sluice("init"), first)
    [waited] = json.loads(sluice("wait job/first --timeout 30s -o json"))["items"]
    assert (waited["subject"], waited["result"]) == ("job.batch/first", "Reached")
    cluster.workload(cluster.create(second))
    eventually(lambda: {pod["spec"].get("nodeName") for pod in cluster.list("Pod")}, {"gpu-0", "gpu-1"})
    assert json.loads(sluice("explain job/second -o json"))["startsInSeconds"] > 600


def test_the_tree_follows_borrowing_in_a_pipe(cluster, tmp_path):
    cohort = {"cohortName": "all"}
    cluster.create(make.queues(cohort, cpu=2), make.cluster_queue("lender", spec=cohort, cpu=2))
    with background(cluster, tmp_path / "printed", "tree", "--watch") as (process, printed):
        eventually(lambda: printed().startswith("all (cohort)  0 admitted, 0 waiting\n"), seconds=60)
        cluster.create(make.workload("a", cpu=3))
        eventually(lambda: is_true(cluster.get("Workload/a"), "Admitted"))
        cluster.create(make.workload("b", cpu=3))
        eventually(lambda: re.search(r"cq  1 admitted, 1 waiting\n.*█+▒+  3 / 2  borrows 1", printed()))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not re.search("\x1b|Traceback", printed())
