"""`sluice import`, before the operator starts and while it runs."""

import asyncio
import json

import pytest

from e2e.support import builders as make
from e2e.support.admission import await_admitted, counts, relabel, usage
from e2e.support.cluster import condition, is_true
from e2e.support.waits import eventually
from sluice.api.config import Configuration
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.tools.importer import inventory, mapping, run

MANAGED = "kueue.x-k8s.io/managed"
BY_TEAM = ("--queuelabel=team", "--queuemapping=vision=lq")
SPOT = {"nodeSelector": {"pool": "spot"}}


def old_pod(name, team="vision", labels=None, **options):
    return make.pod(name, queue=None, labels={"team": team} | (labels or {}), **options)


def run_import(cluster, *flags, check=True):
    return cluster.sluice("import", "-n", cluster.namespace, *flags, check=check)


def await_running(cluster, count):
    eventually(lambda: len(cluster.list("Pod", fields="status.phase=Running")), count)


def versions(cluster, kind):
    return {obj["metadata"]["name"]: obj["metadata"]["resourceVersion"] for obj in cluster.list(kind)}


@pytest.mark.no_operator
def test_imported_pods_hold_their_quota_once_the_operator_starts(cluster, operator):
    cluster.create(make.queues(cpu=4), old_pod("a", cpu=2), old_pod("b", cpu=2))
    await_running(cluster, 2)
    specs = [pod["spec"] for pod in cluster.list("Pod")]

    planned = run_import(cluster, *BY_TEAM, "-o", "json")
    assert "ClusterQueue cq: 2 pods, using 4 cpu in default" in planned.stderr
    used = [{"flavor": "default", "resource": "cpu", "amount": "4"}]
    assert json.loads(planned.stdout)["clusterQueues"] == [{"name": "cq", "pods": 2, "usage": used}]
    assert cluster.list("Workload") == cluster.list("Pod", labels=MANAGED) == []

    # As if a run had been interrupted after its first write.
    cluster.patch("Pod/b", {"metadata": {"labels": {make.QUEUE_LABEL: "lq", MANAGED: "true"}}})
    assert "Imported 2 pods" in run_import(cluster, *BY_TEAM, "--dry-run=false").stdout
    written = versions(cluster, "Workload")
    assert "Left 2 pods: imported before" in run_import(cluster, *BY_TEAM, "--dry-run=false").stdout
    assert versions(cluster, "Workload") == written
    imported = [cluster.workload(f"Pod/{name}") for name in "ab"]
    assert [condition(workload, "Admitted")["reason"] for workload in imported] == ["Imported"] * 2

    operator.start()
    cluster.create(make.pod("c", cpu=2))
    eventually(lambda: counts(cluster), (2, 1))
    assert [pod["spec"] for pod in cluster.list("Pod", labels="team")] == specs
    assert written.items() <= versions(cluster, "Workload").items()
    cluster.finish("b")
    eventually(lambda: cluster.phase("c"), "Running")
    eventually(lambda: is_true(cluster.get(imported[1]), "Finished"))
    assert cluster.get(imported[1])["metadata"]["uid"] == imported[1]["metadata"]["uid"]


def test_every_problem_is_listed_and_nothing_is_imported(cluster):
    cluster.create(make.queues(cpu=4), make.local_queue("lost", "nowhere"))
    cluster.create(old_pod("fine"), old_pod("big", cpu=1, memory="1Gi"), old_pod("stranger", "other"))
    cluster.create(old_pod("x", "speech"), old_pod("y", "speech"), old_pod("z", "text"))
    await_running(cluster, 6)
    flags = [
        "--queuemapping",
        "speech=missing,text=lost,idle=typo",
        "-n=no-such-namespace",
        "--dry-run=false",
    ]

    done = run_import(cluster, *BY_TEAM, *flags, check=False)

    here = cluster.namespace
    assert done.returncode == 1
    assert done.stderr.splitlines()[:-1] == [
        "- ClusterQueue cq does not cover memory",
        f"    1 pod: {here}/big",
        "- ClusterQueue nowhere does not exist",
        f"    1 pod: {here}/z",
        f"- LocalQueue {here}/missing does not exist",
        f"    2 pods: {here}/x, {here}/y",
        "- a rule names LocalQueue typo, which does not exist in any namespace",
        "- namespace no-such-namespace does not exist",
        "- no rule matches",
        f"    1 pod: {here}/stranger",
    ]
    assert cluster.list("Workload") == cluster.list("Pod", labels=MANAGED) == []


def test_racing_the_operator_charges_each_pod_once_in_the_flavor_of_its_node(cluster, nodes, tmp_path):
    nodes(make.node("n", labels={"pool": "spot"}, cpu=64))
    group = make.resource_group({"reserved": {"cpu": 1}, "spot": {"cpu": 2}})
    cluster.create([make.flavor(name, nodeLabels={"pool": name}) for name in ("reserved", "spot")])
    cluster.create(make.cluster_queue(spec={"resourceGroups": [group]}), make.local_queue())
    cluster.create(make.job("queued", cpu=1, spec={"template": {"spec": make.pod_spec(SPOT)}}))
    cluster.create(make.pod("admitted", spec=SPOT), make.pod("waiting", cpu=9), old_pod("agent", "infra"))
    cluster.create([old_pod(f"old-{n}", cpu=1, memory="1Gi") for n in range(12)])
    await_running(cluster, 15)
    rules = [{"match": {"labels": {"team": "infra"}}, "skip": True}, {"toLocalQueue": "lq"}]
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    flags = [f"--queuemapping-file={tmp_path / 'rules.yaml'}", "--exclude-resource-prefixes=memory"]

    done = run_import(cluster, *flags, "--add-labels=a=1,b=2", "--dry-run=false", "--qps=40", "--burst=1")

    assert done.stdout.splitlines() == [
        "Imported 12 pods",
        "  ClusterQueue cq: 12 pods, using 12 cpu in spot",
        "Left 3 pods: already in a queue",
        "Left 1 pod: skipped by a rule",
    ]
    assert [len(cluster.list(kind, labels="a=1,b=2")) for kind in ("Pod", "Workload")] == [12, 12]
    eventually(lambda: counts(cluster), (14, 1))
    assert usage(cluster) == {"spot/cpu": "14"}
    await_running(cluster, 15)


def test_pods_that_change_between_the_check_and_the_import(cluster, capsys):
    names = ("vanishes", "replaced", "ends", "edited", "overtaken")
    cluster.create(make.queues(cpu=9), [old_pod(name) for name in names])
    await_running(cluster, 5)
    rules = mapping.from_flags("team", {"vision": "lq"})
    options = run.ImportOptions([cluster.namespace], rules, {"batch": "1"}, Configuration(), False, 8, False)

    def meanwhile():
        for name in ("vanishes", "replaced"):
            cluster.delete(f"Pod/{name}", gracePeriodSeconds=0)
        cluster.create(old_pod("replaced", "other"))
        cluster.finish("ends")
        relabel(cluster, "Pod/edited", {"unrelated": "label"})
        relabel(cluster, "Pod/overtaken", {make.QUEUE_LABEL: "lq", MANAGED: "true", "batch": "1"})
        await_admitted(cluster, "Pod/overtaken")

    async def scenario():
        async with Client(Credentials(cluster.api.kubeconfig)) as client:
            found = await inventory.read(client, options.namespaces, options.configuration)
            await asyncio.to_thread(meanwhile)
            await run.Importer(client, options, found).run({})

    asyncio.run(scenario())

    assert "Left 3 pods: ended, terminating or gone" in capsys.readouterr().out
    assert [pod["metadata"]["name"] for pod in cluster.list("Pod", labels=MANAGED)] == ["edited", "overtaken"]
    assert len(cluster.list("Workload")) == len(cluster.list("Workload", labels="batch=1")) == 2
    eventually(lambda: counts(cluster), (2, 0))
