"""The image and the chart, through an import, an upgrade and a reinstall."""

from concurrent.futures import ThreadPoolExecutor, wait

from e2e.node.containers import await_ready, state, tell_to_exit, until_told
from e2e.node.installation import PATIENCE, await_two_replicas, helm, replicas
from e2e.support import builders as b
from e2e.support.cluster import is_true
from e2e.support.read_api import SLUICE_API, registered
from e2e.support.tenant import tenant_of
from e2e.support.waits import eventually
from e2e.support.workloads import reaches
from sluice.kube.client import ApiError
from sluice.tools.sandbox.controlplane import NAMESPACE

OLD_VERSION = "kueue.x-k8s.io/v1beta1"


def test_the_image_runs_unprivileged_and_doctor_finds_nothing_wrong(cluster):
    ids = cluster.kubectl("exec", "deployment/sluice", f"--namespace={NAMESPACE}", "--", "id").stdout
    assert ids == "uid=65532(sluice) gid=65532(sluice) groups=65532(sluice)\n"

    def levels():
        return {line.split()[0] for line in cluster.sluice("doctor", check=False).stdout.splitlines()}

    eventually(levels, {"ok"})  # The read API is registered a moment after the replicas are ready.

    cluster.create(b.cluster_queue(spec={"cohort": "all"}, cpu=1) | {"apiVersion": OLD_VERSION})
    assert cluster.get("ClusterQueue/cq")["spec"]["cohortName"] == "all"


def while_running(task):
    """Yields ten times a second until the task has ended."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(task)
        while wait([running], timeout=0.1).not_done:
            yield
        running.result()


def test_the_read_api_answers_a_tenant_while_the_leader_is_deleted(cluster, tmp_path):
    cluster.create(
        b.queues(cpu="100m"), b.workload("holds", cpu="100m", spec={"maximumExecutionTimeSeconds": 900})
    )
    reaches(cluster, "Workload/holds", "Admitted", True, "Admitted")
    cluster.create(b.workload("waits", cpu="100m"))
    reaches(cluster, "Workload/waits", "QuotaReserved", False, "WaitingForQuota")

    def holder():
        return cluster.get("Lease/sluice", namespace=NAMESPACE)["spec"].get("holderIdentity") or ""

    def delete_the_leader():
        [leader] = [pod for pod in replicas(cluster) if holder().startswith(pod["metadata"]["name"])]
        cluster.delete(leader)
        eventually(lambda: holder() and not holder().startswith(leader["metadata"]["name"]), seconds=PATIENCE)
        await_two_replicas(cluster)

    with tenant_of(cluster, tmp_path) as tenant:
        for _ in while_running(delete_the_leader):
            answer = tenant.api.request(
                "GET", f"{SLUICE_API}/namespaces/{cluster.namespace}/explanations/waits"
            )
            assert answer["position"] == 0 and 0 < answer["startsInSeconds"] <= 900
            assert registered(cluster) == [True] * 3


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

    for _ in while_running(upgrade):
        assert cluster.create(b.pod("probe"), dry_run=True)["spec"]["schedulingGates"]
        assert registered(cluster) == [True] * 3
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
        eventually(lambda: registered(cluster), [], seconds=PATIENCE)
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
