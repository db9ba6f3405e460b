"""Other controllers and webhooks change pods too."""

import contextlib
import json

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_waiting, refusal, usage
from e2e.support.gangs import NODE_FIT, bound, members, pod_group, said, ungated
from e2e.support.injector import LATE_QUEUE, SIDECAR, Injector, inject
from e2e.support.waits import eventually
from e2e.support.workloads import running
from sluice.api import keys
from sluice.tools.sandbox.examples import load

pytestmark = pytest.mark.sandbox

TAINT = {"key": "example.com/gpu", "value": "present", "effect": "NoSchedule"}


@pytest.fixture
def webhook(cluster):
    """Call it to start one that sees the test's namespace, after Sluice's own."""
    with contextlib.ExitStack() as stack:

        def start(change=inject, name="vendor"):
            def marking(obj):
                obj["metadata"]["annotations"] = obj["metadata"].get("annotations", {}) | {name[:63]: "seen"}
                change(obj)

            where = {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}}
            injector = stack.enter_context(Injector(marking))
            configuration = cluster.create(injector.configuration(name, namespaceSelector=where))
            stack.callback(cluster.delete, configuration)
            probe = b.pod("probe", queue=None)
            eventually(lambda: name[:63] in cluster.create(probe, dry_run=True)["metadata"]["annotations"])

        yield start


def late(obj):
    obj["metadata"]["labels"] = {LATE_QUEUE: "lq"}
    return obj


def test_work_that_a_later_webhook_puts_in_a_queue_is_held(cluster, webhook):
    webhook()
    cluster.create(b.queues(cpu=1), late(b.pod("first")))
    eventually(lambda: running(cluster), ["first"])
    for work in (late(b.pod("second")), late(b.job("job"))):
        await_waiting(cluster, cluster.create(work), "WaitingForQuota")
    [deployment] = load("groups/deployment.yaml")
    template = cluster.create(late(deployment), dry_run=True)["spec"]["template"]
    assert template["metadata"]["labels"][keys.QUEUE] == "lq"
    assert running(cluster) == ["first"]


def test_work_that_is_labelled_after_all_of_sluices_webhooks_is_refused_with_the_cause(cluster, webhook):
    webhook(name="z" * 70)
    for work in (late(b.pod("p")), late(b.job("j"))):
        assert "another mutating webhook" in refusal(cluster.create, work)
    assert cluster.create(b.pod("labelled"))["spec"]["schedulingGates"]


def test_a_later_webhook_cannot_take_the_hold_away(cluster, webhook):
    def release(obj):
        obj["spec"].pop("schedulingGates", None)
        obj["spec"].pop("suspend", None)

    webhook(release)
    assert cluster.create(b.pod("p"))["spec"]["schedulingGates"]
    assert cluster.create(b.job("j"))["spec"]["suspend"]


@pytest.mark.parametrize("with_sidecar", ["a", "b"])
def test_a_group_with_a_sidecar_in_some_members_is_charged_its_true_size(cluster, webhook, with_sidecar):
    def member(name):
        labels = {keys.GROUP_NAME: "g"} | ({SIDECAR: "250m"} if name.startswith(with_sidecar) else {})
        return b.pod(name, labels=labels, annotations={keys.GROUP_TOTAL: "2"})

    webhook()
    cluster.create(b.queues(cpu=9), member("a"), member("b"))
    eventually(lambda: running(cluster), ["a", "b"])
    eventually(lambda: usage(cluster), {"default/cpu": "2250m"})
    cluster.fail("a"), cluster.fail("b")
    cluster.create(member("b2"), member("a2"))
    eventually(lambda: running(cluster), ["a2", "b2"])


@pytest.mark.parametrize("flavor", [b.flavor(annotations=NODE_FIT), b.flavor(nodeTaints=[TAINT])])
def test_a_job_is_planned_with_what_webhooks_will_add_to_its_pods(cluster, nodes, webhook, flavor):
    def tolerate(obj):
        if obj["kind"] == "Pod":
            obj["spec"]["tolerations"].append({"key": TAINT["key"], "operator": "Exists"})
            obj["spec"]["containers"][1:] = [b.container("sidecar", cpu=1, memory="1Gi")]

    nodes(b.node("n", cpu=8, taints=[TAINT]))
    webhook(tolerate)
    cluster.create(flavor, b.cluster_queue(cpu=3), b.local_queue(), b.job("first"))
    eventually(lambda: len(bound(cluster)), 1)
    eventually(lambda: usage(cluster), {"default/cpu": "2"})
    cluster.create(b.job("second"))
    await_waiting(cluster, "Job/second", "WaitingForQuota")
    answer = json.loads(cluster.sluice("explain", "job/second", "-n", cluster.namespace, "-o", "json").stdout)
    assert answer["reason"] == "WaitingForQuota"


def test_a_gang_behind_another_controllers_gate_names_it(cluster):
    gated = {"schedulingGates": [{"name": "example.com/licence"}]}
    cluster.create(pod_group("g", 2), members("g", 2, spec=gated))
    for ref in ("Pod/g-0", "PodGroup/g"):
        eventually(lambda ref=ref: any("example.com/licence" in e["message"] for e in cluster.events(ref)))
    for name in ("g-0", "g-1"):
        cluster.patch(f"Pod/{name}", [{"op": "remove", "path": "/spec/schedulingGates/0"}])
    eventually(lambda: running(cluster), ["g-0", "g-1"])


@pytest.mark.parametrize("claim", [None, {}, {"storageClassName": "absent"}])
def test_no_member_starts_while_a_volume_claim_is_sure_not_to_schedule(cluster, claim):
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    if claim is not None:
        cluster.create(b.manifest("v1", "PersistentVolumeClaim", "data", spec=disk | claim))
    mounting = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    cluster.create(pod_group("g", 2), members("g", 1, spec=mounting), members("g", 1, first=1))
    eventually(lambda: "PersistentVolumeClaim data" in said(cluster, "PodGroup/g"))
    assert ungated(cluster) == set()
