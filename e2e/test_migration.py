"""Taking over from Kueue and leaving again, on a control plane of its own."""

import json

import pytest

from e2e.support import builders as make
from e2e.support import kueue
from e2e.support.admission import await_pods, counts, released
from e2e.support.api import Api
from e2e.support.chart import Release
from e2e.support.cluster import Cluster, is_true
from e2e.support.waits import eventually, holds
from sluice.api import keys
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.controlplane import NAMESPACE

pytestmark = pytest.mark.sandbox

KUEUE_HELM = ["kueue", f"--namespace={kueue.NAMESPACE}"]


@pytest.fixture
def cluster(plane, tmp_path):
    plane.create(make.node("only", cpu=64, labels=kueue.POOL))
    with Api(plane.kubeconfig) as api:
        for kind in ("Pod", "APIService", "Lease", "CustomResourceDefinition"):
            api.resource(kind)  # discovery fails once an APIService has no server
        yield Cluster(api, tmp_path)


def install_kueue(cluster, chart):
    cluster.run([executable("helm"), "install", *KUEUE_HELM, kueue.write_chart(chart), "--create-namespace"])
    eventually(lambda: all(is_true(crd, "Established") for crd in cluster.list("CustomResourceDefinition")))
    cluster.create(kueue.lease())


def leave_work_as_kueue_does(cluster):
    """Five CPUs of five are in use, and three Workloads wait."""
    flavor, queue = make.flavor(nodeLabels=kueue.POOL), make.cluster_queue(spec={"cohort": "all"}, cpu=5)
    cluster.create(
        kueue.old(flavor, keys.IN_USE), kueue.old(queue, keys.IN_USE), kueue.old(make.local_queue())
    )
    kueue.add_workload(cluster, cluster.create(kueue.pod("running", running=True)), admitted=True)
    group = {"labels": {keys.GROUP_NAME: "group"}, "annotations": {keys.GROUP_TOTAL: "2"}}
    members = [cluster.create(kueue.pod(f"group-{index}", running=True, **group)) for index in range(2)]
    kueue.add_workload(cluster, *members, name="group", admitted=True)
    kueue.add_workload(
        cluster, cluster.create(kueue.running_job("marked", "short")), name="short", admitted=True
    )
    kueue.add_workload(cluster, cluster.create(kueue.running_job("unmarked")), admitted=True)
    kueue.add_workload(cluster, cluster.create(kueue.pod("z-first", running=False)), name="short-too")
    kueue.add_workload(cluster, cluster.create(make.job("m-second", spec={"suspend": True})))
    # Work of the same second is found in the order of its last writes, and the Job controller has one to make.
    eventually(lambda: is_true(cluster.get("Job/m-second"), "Suspended"))
    kueue.add_workload(cluster, cluster.create(kueue.pod("a-third", running=False)))
    eventually(lambda: sum(pod["status"]["phase"] == "Running" for pod in cluster.list("Pod")), 5)


def identities(cluster, version):
    """A Job's generation would rise if it were touched, and from Kubernetes 1.33 a pod's too."""
    objects = [obj for kind in ("Pod", "Job") for obj in cluster.list(kind)]
    work = [(obj["metadata"]["uid"], obj["metadata"].get("generation"), obj["spec"]) for obj in objects]
    workloads = cluster.list("Workload", api_version=f"kueue.x-k8s.io/{version}")
    return work, {workload["metadata"]["uid"] for workload in workloads}


def findings(cluster, *flags):
    done = cluster.sluice("doctor", "--output=json", *flags, check=False)
    found = json.loads(done.stdout)["findings"]
    assert all(finding["fix"] for finding in found)
    assert done.returncode == any(finding["level"] == "error" for finding in found)
    return "\n".join(f"{finding['check']}: {finding['problem']}" for finding in found)


def migrate(cluster, release, backups):
    flags = ["migrate", f"--backup-dir={backups}"]
    refused = cluster.sluice(*flags, "--apply", check=False)
    assert (refused.returncode, "Sluice is not installed" in refused.stderr) == (1, True)
    release.helm("install", {"replicas": 1})
    planned = cluster.sluice(*flags, "-o", "json")
    assert all(
        words in planned.stderr for words in ("kubeflow.org/mxjob", "Delete the APIService", "dry run")
    )
    plan = json.loads(planned.stdout)
    assert plan["dryRun"] and any("Delete the APIService" in step for step in plan["steps"])
    assert not backups.exists()
    assert "Kueue is running" in findings(cluster)

    # Sluice cannot start on these CRDs, so the first run gets only as far as upgrading them.
    stalled = cluster.sluice(*flags, "--apply", "--timeout=0", check=False)
    assert "Sluice has not started" in stalled.stderr
    assert (
        cluster.get("Deployment/kueue-controller-manager", namespace=kueue.NAMESPACE)["spec"]["replicas"] == 1
    )
    [backup] = backups.iterdir()
    assert len(json.loads((backup / "objects.json").read_text())["items"]) == 10
    assert (backup / "config.yaml").read_text() == kueue.CONFIGURATION
    release.start_operator()
    done = cluster.sluice(*flags, "--apply", "--timeout=100").stdout
    assert (
        done.index("Confine")
        < done.index("Scale")
        < done.index("register")
        < done.index("Delete the Mutating")
    )
    assert cluster.sluice(*flags, "--apply").stdout == "Nothing is left to do.\n"
    return backup


def admit_the_first_in_line(cluster):
    running = released(cluster)
    cluster.finish("running")
    eventually(lambda: released(cluster), running - {"running"} | {"z-first"})
    assert cluster.get("Pod/z-first")["spec"]["nodeSelector"] == kueue.POOL
    eventually(lambda: cluster.get("Pod/running")["metadata"].get("finalizers"), None)
    cluster.finish(*await_pods(cluster, "Job/marked", 1))
    await_pods(cluster, "Job/m-second", 1)
    eventually(lambda: is_true(cluster.get("Workload/short"), "Finished"))
    assert cluster.gated("a-third")


def diagnose(cluster):
    assert findings(cluster) == ""
    cluster.create(make.local_queue("lost", "nowhere"), make.job("astray", queue="none"))
    rules = cluster.get("ClusterRole/sluice")["rules"]
    cluster.patch("ClusterRole/sluice", {"rules": [r for r in rules if r["resources"] != ["pods/status"]]})
    cluster.delete("ValidatingAdmissionPolicyBinding/sluice-guard-jobs")
    causes = ("lost admits nothing", "job-astray", "may not patch pods/status", "sluice-guard-jobs")
    eventually(lambda: all(map(findings(cluster, "--stuck-after=0").__contains__, causes)))


def leave(plane, cluster, release):
    assert "holds the Lease" in cluster.sluice("release", "--apply", check=False).stderr
    assert plane.supervisor.stop("sluice") == 0
    assert "they do not answer" in findings(cluster)
    release.helm("uninstall")
    assert json.loads(cluster.sluice("release", "-o", "json").stdout)["changes"]["pods ungated"] == 1
    assert cluster.gated("a-third")
    cluster.sluice("release", "--apply")
    eventually(lambda: cluster.phase("a-third"), "Running")
    await_pods(cluster, "Job/astray", 1)
    for kind in ("Pod", "Workload", "ClusterQueue", "ResourceFlavor"):
        held = [name for obj in cluster.list(kind) for name in obj["metadata"].get("finalizers", ())]
        assert not [name for name in held if name.startswith("kueue")]
    assert cluster.sluice("release").stdout == "Nothing is held.\n"


def test_sluice_takes_over_from_kueue_and_can_be_left_again(plane, cluster, tmp_path):
    install_kueue(cluster, tmp_path / "chart")
    leave_work_as_kueue_does(cluster)
    before, release = identities(cluster, "v1beta1"), Release(plane, cluster, NAMESPACE)

    backup = migrate(cluster, release, tmp_path / "backups")
    eventually(lambda: counts(cluster), (4, 3))
    assert cluster.get("ClusterQueue/cq")["spec"]["cohortName"] == "all"
    cluster.create(make.pod("free", queue=None, namespace=cluster.create_namespace({"kueue-dead": "true"})))
    assert cluster.find("APIService/v1beta1.visibility.kueue.x-k8s.io") is None
    deletion = cluster.kubectl("delete", "crd", "workloads.kueue.x-k8s.io", "--dry-run=server", check=False)
    assert "would delete its objects" in deletion.stderr
    cluster.run([executable("helm"), "uninstall", *KUEUE_HELM])
    holds(lambda: identities(cluster, "v1beta2"), before)

    admit_the_first_in_line(cluster)
    diagnose(cluster)
    leave(plane, cluster, release)

    plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", str(backup / "kueue.json"))
    assert (
        cluster.get("Deployment/kueue-controller-manager", namespace=kueue.NAMESPACE)["spec"]["replicas"] == 1
    )
