"""The image and the chart, through an import, an upgrade and a reinstall."""

from concurrent.futures import ThreadPoolExecutor, wait

from e2e.node.containers import await_ready, state, tell_to_exit, until_told
from e2e.node.installation import PATIENCE, await_two_replicas, helm, replicas
from e2e.support import builders as b
from e2e.support.cluster import is_true
from e2e.support.waits import eventually
from e2e.support.workloads import reaches
from sluice.kube.client import ApiError
from sluice.tools.sandbox.controlplane import NAMESPACE

OLD_VERSION = "kueue.x-k8s.io/v1beta1"


def test_the_image_runs_unprivileged_and_doctor_finds_nothing_wrong(cluster):
    ids = cluster.kubectl("exec", "deployment/sluice", f"--namespace={NAMESPACE}", "--", "id").stdout
    assert ids == "uid=65532(sluice) gid=65532(sluice) groups=65532(sluice)\n"
    assert {line.split()[0] for line in cluster.sluice("doctor").stdout.splitlines()} == {"ok"}

    cluster.create(b.cluster_queue(spec={"cohort": "all"}, cpu=1) | {"apiVersion": OLD_VERSION})
    assert cluster.get("ClusterQueue/cq")["spec"]["cohortName"] == "all"


def test_an_upgrade_refuses_no_pod_and_its_importer_restarts_none(cluster):
    cluster.create(
        b.queues(cpu="100m"), until_told(b.pod("old", queue=None, labels={"team": "a"}, cpu="100m"))
    )
    await_ready(cluster, "old")
    container, before = state(cluster, "old"), {pod["metadata"]["name"] for pod in replicas(cluster)}
    importer = {"enabled": True, "dryRun": False, "namespaces": [cluster.namespace]}
    importer |= {"queueLabel": "team", "queueMapping": {"a": "lq"}}

    def upgrade():
        helm(cluster, "upgrade", logFormat="json", importer=importer)
        await_two_replicas(cluster)

    with ThreadPoolExecutor() as pool:
        upgrading = pool.submit(upgrade)
        while wait([upgrading], timeout=0.1).not_done:
            assert cluster.create(b.pod("probe"), dry_run=True)["spec"]["schedulingGates"]
        upgrading.result()
    assert before.isdisjoint(pod["metadata"]["name"] for pod in replicas(cluster))

    eventually(lambda: is_true(cluster.list("Job", namespace=NAMESPACE)[0], "Complete"), seconds=PATIENCE)
    cluster.create(until_told(b.pod("new", cpu="100m")))
    reaches(cluster, cluster.workload("Pod/new"), "QuotaReserved", False, "WaitingForQuota")
    assert state(cluster, "old") == container
    tell_to_exit(cluster, "old")
    await_ready(cluster, "new")


def test_work_is_released_after_an_uninstall_and_held_as_soon_as_a_reinstall_returns(cluster):
    cluster.create(b.queues({"cohortName": "all"}, cpu="100m"), until_told(b.pod("waiting", cpu="200m")))
    cluster.workload("Pod/waiting")

    helm(cluster, "uninstall")
    try:
        cluster.sluice("release", "--apply")
        await_ready(cluster, "waiting")
        assert [
            queue["metadata"]["name"] for queue in cluster.list("ClusterQueue", api_version=OLD_VERSION)
        ] == ["cq"]
    finally:
        helm(cluster, "install")

    def create_large_pod():
        """A refusal, while kube-proxy has yet to route to the webhooks, lets nothing slip by."""
        try:
            return cluster.create(b.pod("large", cpu="300m"))
        except ApiError as error:
            raise AssertionError(error) from error

    assert cluster.gated(eventually(create_large_pod))
    reaches(cluster, cluster.workload("Pod/large"), "QuotaReserved", False, "ExceedsMaxQuota")
    assert cluster.get("ClusterQueue/cq", api_version=OLD_VERSION)["spec"]["cohort"] == "all"
