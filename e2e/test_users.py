"""Whose work is whose, what a queue lets each user do, and who may stop and resume it."""

import json

import pytest

from e2e.support import builders as make
from e2e.support.admission import await_admitted, await_pods, await_waiting, refusal, relabel, released
from e2e.support.cluster import condition
from e2e.support.tenant import chart_rules, grant, signed_in, tenant_of
from e2e.support.waits import eventually
from sluice.api import keys
from sluice.api.queue_annotations import ALLOWED_PRIORITY_CLASSES, MAX_PER_USER
from sluice.translate.records import submitter_of

pytestmark = pytest.mark.sandbox

FORGED = {keys.SUBMITTER: "someone-else"}


@pytest.fixture
def tenant(cluster, tmp_path):
    with tenant_of(cluster, tmp_path) as tenant:
        yield tenant


@pytest.fixture
def researcher(cluster, tmp_path):
    """Has the chart's user role, and nothing else."""
    cluster.create(make.manifest("v1", "ServiceAccount", "researcher"))
    grant(cluster, "researcher", "researcher", chart_rules("sluice-user"))
    with signed_in(cluster, "researcher", tmp_path) as researcher:
        yield researcher


def user(cluster, account):
    return f"system:serviceaccount:{cluster.namespace}:{account}"


def annotated(values):
    return {"metadata": {"annotations": values}}


def active(value):
    return {"spec": {"active": value}}


def labelled_in_template(kind, name):
    obj = make.serving(kind, name, replicas=1, queue=None)
    template = obj["spec"]["template"]
    template["metadata"] = {"labels": {"app": name, keys.QUEUE: "lq"}}
    return obj


def queues(annotations, spec=None, **quotas):
    return [
        make.flavor(),
        make.cluster_queue(annotations=annotations, spec=spec, **quotas),
        make.local_queue(),
    ]


def test_work_of_every_kind_belongs_to_whoever_made_it_or_its_top_owner(cluster, tenant, researcher):
    cluster.create(make.queues(cpu=99))
    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["create"]}]
    grant(cluster, "tenant", "author", rules)
    theirs = researcher.create(make.job("theirs", queue=None, spec={"suspend": True}))
    cron = make.job("job", pod_annotations=FORGED)
    schedule = {
        "schedule": "@yearly",
        "jobTemplate": {"metadata": {"labels": {keys.QUEUE: "lq"}}, "spec": cron["spec"]},
    }
    by_hand = make.workload("by-hand")
    by_hand["metadata"] |= {"annotations": FORGED}
    tenant.create(
        make.owned_by(make.pod("pod", annotations=FORGED), theirs),
        make.pod("grouped", labels={keys.GROUP_NAME: "group"}, annotations=FORGED | {keys.GROUP_TOTAL: "1"}),
        make.manifest(
            "scheduling.x-k8s.io/v1alpha1", "PodGroup", "gang", annotations=FORGED, spec={"minMember": 1}
        ),
        make.pod("member", queue=None, labels={keys.POD_GROUP: "gang"}, annotations=FORGED),
        make.job("job", annotations=FORGED, pod_annotations=FORGED),
        make.job("later", queue=None, annotations=FORGED, spec={"suspend": True}),
        make.serving("StatefulSet", "set", replicas=1, pod_annotations=FORGED),
        make.serving("Deployment", "web", replicas=1, pod_annotations=FORGED),
        labelled_in_template("Deployment", "inner"),
        labelled_in_template("ReplicaSet", "bare"),
        by_hand,
    )
    relabel(tenant, "Job/later", {keys.QUEUE: "lq"})
    cron = tenant.create(make.manifest("batch/v1", "CronJob", "cron", spec=schedule))
    # This is what the CronJob controller sends when the time has come. In the sandbox it is an administrator.
    run = make.manifest(
        "batch/v1", "Job", "run", labels={keys.QUEUE: "lq"}, spec=cron["spec"]["jobTemplate"]["spec"]
    )
    cluster.create(make.owned_by(run, cron))
    cluster.patch("Deployment/inner", {"spec": {"replicas": 2}}, subresource="scale")
    cluster.patch("Deployment/web", {"spec": {"template": annotated({"rollout": "2", keys.SUBMITTER: None})}})

    def submitters(kind):
        return [submitter_of(obj) for obj in cluster.list(kind)]

    me = user(cluster, "tenant")
    eventually(lambda: submitters("ReplicaSet"), [me] * 4)
    eventually(lambda: submitters("Workload"), [me] * 12)

    for ref in ("Pod/pod", "Job/job", "StatefulSet/set", "Workload/by-hand"):
        for value in ("someone-else", None):
            assert submitter_of(cluster.patch(ref, annotated({keys.SUBMITTER: value}))) == me, ref
    for ref in ("Pod/pod", "Job/job"):
        assert submitter_of(cluster.patch(ref, annotated(FORGED), subresource="status")) == me, ref

    # The webhook records every request that it sees, so these have not reached it.
    unqueued = make.job("job", queue=None)
    for obj in (
        make.job("free", queue=None),
        make.serving("Deployment", "free", queue=None),
        make.manifest(
            "batch/v1", "CronJob", "free", spec=schedule | {"jobTemplate": {"spec": unqueued["spec"]}}
        ),
    ):
        assert keys.SUBMITTER not in json.dumps(tenant.create(obj, dry_run=True)), obj

    # A default LocalQueue takes pods whose owner names no queue at all.
    cluster.create(make.local_queue("default"))
    unlabelled = make.serving("ReplicaSet", "unlabelled", replicas=1, queue=None)
    eventually(lambda: submitter_of(tenant.create(make.pod("probe", queue=None), dry_run=True)), me)
    replicas = tenant.create(unlabelled)
    eventually(lambda: [submitter_of(cluster.workload(pod)) for pod in cluster.owned("Pod", replicas)], [me])


def test_applying_a_manifest_again_changes_nothing(cluster, tenant):
    cluster.create(make.queues(cpu=9))
    owners = [
        make.serving("Deployment", "web", replicas=1),
        make.serving("StatefulSet", "set", replicas=1, pod_annotations=FORGED),
        labelled_in_template("Deployment", "inner"),
    ]
    others = [
        make.pod("pod", annotations=FORGED),
        make.job("job", annotations=FORGED, pod_annotations=FORGED),
    ]

    def send(client, objects, *verb):
        client.kubectl(*verb, "--validate=false", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    def stored():
        found = map(cluster.get, owners + others)
        return [(submitter_of(obj), obj["spec"].get("template")) for obj in found]

    send(tenant, owners + others, "apply")
    await_pods(cluster, "Job/job", 1)
    before = stored()
    send(tenant, owners + others, "apply")
    send(cluster, owners, "replace")
    for obj in owners:
        cluster.apply(obj)
    assert stored() == before
    assert {submitter for submitter, _ in before} == {user(cluster, "tenant")}


def test_a_queue_limits_each_user_and_the_priority_classes(cluster, tenant, researcher):
    rules = {MAX_PER_USER: "cpu=1"}
    spec = {"queueingStrategy": "StrictFIFO", "preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(
        queues(rules, spec, cpu=2), make.priority_class("normal", 1), make.priority_class("top", 9)
    )
    assert "not RESOURCE=QUANTITY" in refusal(
        cluster.patch, "ClusterQueue/cq", annotated({MAX_PER_USER: "2"})
    )
    tenant.create(make.pod("first", priority="top"))
    await_admitted(cluster, "Pod/first")
    tenant.create(make.pod("second", priority="normal"))
    await_waiting(
        cluster, "Pod/second", "WaitingForQuota", "tenant in ClusterQueue cq: cpu: needs 1, 0 free of 1"
    )
    # A dry run is the caller's, whatever it claims.
    path = f"/apis/visibility.sluice.dev/v1alpha1/namespaces/{cluster.namespace}/dryruns"
    draft = {"objects": [make.job("draft", annotations=FORGED, spec={"suspend": True})]}
    [answer] = eventually(lambda: tenant.api.request("POST", path, draft)["items"])
    assert answer["submitter"] == user(cluster, "tenant")
    researcher.create(make.pod("other", priority="normal"))
    await_admitted(cluster, "Pod/other")

    cluster.patch("ClusterQueue/cq", annotated({MAX_PER_USER: None, ALLOWED_PRIORITY_CLASSES: "normal"}))
    await_waiting(cluster, "Pod/second", "WaitingForQuota", "must wait for quota")
    relabel(tenant, "Pod/second", {keys.PRIORITY_CLASS: "top"})
    by_pods = make.job("by-pods", priority="normal")
    by_pods["spec"]["template"]["spec"]["priorityClassName"] = "system-cluster-critical"
    tenant.create(by_pods)
    cluster.create(make.workload("by-hand", spec={"priority": 9}))
    for ref, cause in [
        ("Pod/second", "WorkloadPriorityClass top, but ClusterQueue cq allows only normal"),
        ("Job/by-pods", "PriorityClass system-cluster-critical"),
        ("Workload/by-hand", "priority of 9 is above 1"),
    ]:
        await_waiting(cluster, ref, "Misconfigured", cause)
    relabel(researcher, "Pod/other", {keys.PRIORITY_CLASS: "top"})
    eventually(
        lambda: "PriorityClassNotAllowed" in {event["reason"] for event in cluster.events("Pod/other")}
    )
    assert cluster.workload("Pod/other")["spec"]["priority"] == 1
    assert released(cluster) == {"first", "other"}

    relabel(researcher, "Pod/other", {keys.PRIORITY_CLASS: "normal"})
    cluster.delete("Workload/by-hand")
    cluster.patch("ClusterQueue/cq", annotated({ALLOWED_PRIORITY_CLASSES: "normal,top"}))
    await_admitted(cluster, "Pod/second")


def test_a_researcher_stops_and_resumes_only_their_own_work(cluster, tenant, researcher):
    def sluice(*args):
        done = researcher.sluice(*args, "-n", cluster.namespace, check=False)
        return done.returncode, done.stderr

    cluster.create(make.queues(cpu=2))
    researcher.create(make.job("train"), make.job("brief", labels={keys.MAX_EXECUTION_TIME: "1"}))
    await_admitted(cluster, "Job/train")
    train = cluster.workload("Job/train")
    eventually(lambda: "only the user" in refusal(tenant.patch, train, active(False)))

    for patch in (
        {"spec": {"priority": 9}},
        {"spec": {"maximumExecutionTimeSeconds": 9}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"finalizers": [keys.IN_USE, "example.com/stay"]}},
        {"metadata": {"managedFields": [{}]}},
        annotated({keys.ADMISSION_GATED_BY: "example.com/me"}),
    ):
        assert refusal(researcher.patch, train, patch), patch

    assert sluice("stop", "job/train") == (0, "")
    await_waiting(cluster, "Job/train", "Deactivated")
    assert "only the user" in refusal(tenant.patch, train, active(True))
    assert sluice("resume", "workload", train["metadata"]["name"]) == (0, "")
    await_admitted(cluster, "Job/train")

    # An administrator's stop counts even if the user's came first.
    researcher.patch(train, active(False))
    cluster.patch(train, active(False))
    mine = annotated({keys.STOPPED_BY: user(cluster, "researcher")})
    researcher.patch(train, mine | active(False))
    code, message = sluice("resume", "job", "train")
    assert code
    assert "only an administrator can resume it" in message
    assert "forbidden" in refusal(researcher.delete, train)

    eventually(
        lambda: "MaximumExecutionTime" in condition(cluster.workload("Job/brief"), "Evicted")["reason"]
    )
    brief = cluster.workload("Job/brief")
    researcher.patch(brief, mine | active(False))
    assert "only an administrator" in refusal(researcher.patch, brief, mine | active(True))
    cluster.patch(train, active(True))
    await_admitted(cluster, "Job/train")
