"""Beside cluster-autoscaler and Karpenter, each with its kwok provider, which makes Node objects and no machines."""

import json

import pytest

from e2e.support import builders as make
from e2e.support.api import Api
from e2e.support.capacity import (
    ATOMIC,
    CHECK,
    CONSUMES,
    answer,
    checked_queues,
    checks,
    consumer,
    job_with_defaults,
    placeholders,
    provisioning_check,
    request,
)
from e2e.support.cluster import Cluster, condition, is_true
from e2e.support.programs import Program, folder_of
from e2e.support.waits import eventually
from sluice.api import crds
from sluice.api.keys import HOSTNAME
from sluice.tools.sandbox import local
from sluice.tools.sandbox.processes import answers, free_ports

FOUND, PROVISIONED = ("True", "CapacityIsFound"), ("True", "CapacityIsProvisioned")
POOL = {"pool": "autoscaled"}  # the label of the nodes that either adds. Each has 8 CPUs
LARGE = 5  # CPUs, so that a node holds one such pod
PATIENCE = 120  # seconds

ANSWERED_BY_AUTOSCALER = pytest.mark.parametrize(
    "autoscaler", ["cluster-autoscaler, answering"], indirect=True
)
ANSWERED_BY_SLUICE = pytest.mark.parametrize("autoscaler", ["cluster-autoscaler", "karpenter"], indirect=True)


def start_cluster_autoscaler(program, cluster, *flags):
    settings = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": "pool"},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "templates"},
    }
    template = make.node("template", labels=POOL, cpu=8)
    template["metadata"]["annotations"] = {"cluster-autoscaler.kwok.nodegroup/max-count": "4"}
    del template["metadata"]["labels"][HOSTNAME]  # the provider would give it to every node
    for name, key, content in (
        ("kwok-provider-config", "config", settings),
        ("templates", "templates", {"apiVersion": "v1", "kind": "List", "items": [template]}),
    ):
        cluster.create(
            make.manifest("v1", "ConfigMap", name, namespace=program.name, data={key: json.dumps(content)})
        )
    program.start(
        "--cloud-provider=kwok",
        f"--kubeconfig={program.kubeconfig}",
        f"--namespace={program.name}",
        f"--address={program.health_address}",
        "--leader-elect=false",
        "--scan-interval=1s",
        *flags,
        env={"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": program.name},
        ready=lambda: answers(f"http://{program.health_address}/health-check"),
    )


def start_karpenter(program, cluster):
    program.install_crds()
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    wanted = {"karpenter.kwok.sh/instance-cpu": "8", "kubernetes.io/os": "linux"}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in wanted.items()]
    template = {
        "metadata": {"labels": POOL},
        "spec": {"nodeClassRef": node_class, "requirements": requirements},
    }
    cluster.create(
        make.manifest("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "default"),
        make.manifest(
            "karpenter.sh/v1",
            "NodePool",
            "default",
            spec={"template": template, "disruption": {"consolidateAfter": "Never"}},
        ),
    )
    [metrics] = free_ports(1)
    program.start(
        "--disable-leader-election", f"--health-probe-port={program.health_port}", f"--metrics-port={metrics}"
    )
    eventually(lambda: is_true(cluster.get("NodePool/default"), "Ready"), seconds=PATIENCE)


@pytest.fixture
def autoscaler(request):
    """The program's name, and whether it answers ProvisioningRequests itself."""
    name, _, answering = request.param.partition(", ")
    folder_of(name)
    return name, bool(answering)


@pytest.fixture
def cluster(autoscaler, plane, tmp_path):
    """Sluice and the autoscaler run, and the only node is `fixed`, which is not the autoscaler's."""
    name, answering = autoscaler
    with Api(plane.kubeconfig) as api:
        cluster, program = Cluster(api, tmp_path), Program(plane, name)
        ours = [
            crd
            for crd in crds.definitions()
            if not (answering and crd["spec"]["group"] == "autoscaling.x-k8s.io")
        ]
        cluster.create(ours, make.node("fixed", cpu=8))
        eventually(
            lambda: all(is_true(crd, "Established") for crd in cluster.list("CustomResourceDefinition"))
        )
        if name == "karpenter":
            start_karpenter(program, cluster)
        elif answering:
            program.install_crds()
            start_cluster_autoscaler(program, cluster, "--enable-provisioning-requests")
        else:
            start_cluster_autoscaler(program, cluster)
        config = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "sluice": {"provisioning": {"enabled": not answering}},
        }
        local.start_operator(plane, plane.supervisor.write("config.yaml", json.dumps(config)), "--verbose")
        yield cluster  # the control plane goes as a whole, so the program's steps need no undoing
        plane.supervisor.check()
        assert "Traceback" not in plane.supervisor.children[local.NAME].log.read_text()


def added_nodes(cluster):
    return cluster.list("Node", labels="pool=autoscaled")


def as_nodes_come(cluster, probe, expected):
    """Like `eventually`. Meanwhile it labels each new node and reports it Ready, as its kubelet would."""

    def join_and_probe():
        for node in added_nodes(cluster):
            if HOSTNAME not in node["metadata"]["labels"]:
                cluster.patch(node, {"metadata": {"labels": {HOSTNAME: node["metadata"]["name"]}}})
            if not is_true(node, "Ready"):
                ready = {"conditions": [{"type": "Ready", "status": "True"}]}
                cluster.patch(node, {"status": ready}, subresource="status")
        return probe()

    eventually(join_and_probe, expected, seconds=PATIENCE)


def await_running(cluster, job, pods):
    as_nodes_come(
        cluster, lambda: [p["status"]["phase"] for p in cluster.owned("Pod", job)], ["Running"] * pods
    )


def placeholders_on(cluster):
    """Whether each is on a node that the autoscaler added."""
    added = {node["metadata"]["name"] for node in added_nodes(cluster)}
    return [pod["spec"].get("nodeName") in added for pod in placeholders(cluster)]


@ANSWERED_BY_AUTOSCALER
def test_a_job_starts_once_the_autoscaler_has_provisioned_its_request(cluster):
    cluster.create(provisioning_check(ATOMIC), checked_queues("capacity", cpu=99))
    job = cluster.create(make.job("train", pods=3, cpu=LARGE))
    await_running(cluster, job, 3)
    [asked] = cluster.list("ProvisioningRequest")
    assert is_true(asked, "Provisioned")  # with either reason, depending on the loop that stored it
    assert {pod["metadata"]["annotations"][CONSUMES] for pod in cluster.list("Pod")} == {
        asked["metadata"]["name"]
    }
    assert len(added_nodes(cluster)) == 2

    for pod in cluster.list("Pod"):
        cluster.finish(pod)
    eventually(lambda: cluster.list("ProvisioningRequest") + cluster.list("PodTemplate"), [])


@ANSWERED_BY_AUTOSCALER
def test_the_autoscaler_is_asked_for_limit_range_defaults_and_runtime_class_overhead(cluster):
    """A node holds two pods that lack either, and the autoscaler adds no node for a request's own pods."""
    cluster.create(provisioning_check(ATOMIC), checked_queues("capacity", cpu=99, memory="99Gi"))
    job = cluster.create(job_with_defaults(cluster, "train", cpu=3, overhead=2, pods=2, memory="1Gi"))
    await_running(cluster, job, 2)
    assert len(added_nodes(cluster)) == 1


@ANSWERED_BY_AUTOSCALER
def test_a_job_waits_while_the_autoscaler_finds_no_room_and_is_deactivated_when_it_gives_up(cluster):
    cluster.create(
        provisioning_check(CHECK, retryStrategy={"backoffLimitCount": 0}), checked_queues("capacity", cpu=99)
    )
    waiting = cluster.create(make.job("waiting", pods=2, cpu=LARGE))
    [asked] = eventually(lambda: cluster.list("ProvisioningRequest"))
    eventually(
        lambda: answer(cluster, asked["metadata"]["name"]), ("False", "CapacityIsNotFound"), seconds=PATIENCE
    )
    said = condition(cluster.get(asked), "Provisioned")["message"]
    eventually(lambda: checks(cluster, waiting)["capacity"]["message"], said)
    assert cluster.get(waiting)["spec"]["suspend"]

    once = {"provreq.kueue.x-k8s.io/noRetry": "true"}
    hopeless = cluster.create(make.job("hopeless", pods=2, cpu=LARGE, annotations=once))
    eventually(lambda: cluster.workload(hopeless)["spec"]["active"], False, seconds=PATIENCE)
    await_running(cluster, cluster.create(make.job("small", cpu=LARGE)), 1)
    assert added_nodes(cluster) == []


@ANSWERED_BY_SLUICE
def test_placeholders_bring_a_jobs_nodes_and_gated_pods_bring_none(cluster):
    cluster.create(provisioning_check(ATOMIC), checked_queues("capacity", cpu=3 * LARGE))
    cluster.create(make.pod(f"gated-{index}", queue="absent", cpu=LARGE) for index in range(2))
    job = cluster.create(make.job("train", pods=3, cpu=LARGE))
    await_running(cluster, job, 3)
    eventually(lambda: placeholders(cluster), [])
    # The autoscaler saw the gated pods before the placeholders that it has acted on.
    assert len(added_nodes(cluster)) == 2
    assert cluster.gated("gated-0")
    assert cluster.gated("gated-1")


@ANSWERED_BY_SLUICE
def test_placeholders_bring_nodes_while_a_booking_holds_the_present_room(cluster):
    cluster.create(request("booking", CHECK, 1, cpu=LARGE))
    eventually(lambda: answer(cluster, "booking"), FOUND)
    cluster.create(request("more", ATOMIC, 2, cpu=LARGE))
    as_nodes_come(cluster, lambda: answer(cluster, "more"), PROVISIONED)
    eventually(lambda: placeholders_on(cluster), [True, True])

    cluster.create(consumer("booked", "booking", CHECK, cpu=LARGE))
    eventually(lambda: cluster.get("Pod/booked")["spec"]["nodeName"], "fixed")


@ANSWERED_BY_SLUICE
def test_placeholders_bring_a_node_for_a_pod_that_a_running_one_repels(cluster):
    labels = {"app": "train"}
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": labels}}
    spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    cluster.create(make.pod("earlier", queue=None, labels=labels))
    eventually(lambda: cluster.phase("earlier"), "Running")
    template, asked = request("apart", ATOMIC, 1, spec=spec)
    template["template"]["metadata"] = {"labels": labels}
    cluster.create(template, asked)
    as_nodes_come(cluster, lambda: answer(cluster, "apart"), PROVISIONED)
    eventually(lambda: placeholders_on(cluster), [True])

    cluster.create(consumer("later", "apart", ATOMIC, labels=labels, spec=spec))
    [added] = added_nodes(cluster)
    eventually(lambda: cluster.get("Pod/later")["spec"]["nodeName"], added["metadata"]["name"])
