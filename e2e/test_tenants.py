"""What someone with ordinary rights in one namespace cannot do, and what they still can."""

import pytest

from e2e.support import builders as make
from e2e.support import features
from e2e.support.admission import (
    TUNED,
    await_admitted,
    await_pods,
    await_waiting,
    refusal,
    relabel,
    released,
    usage,
)
from e2e.support.cluster import condition
from e2e.support.tenant import grant, signed_in, tenant_of
from e2e.support.waits import eventually
from sluice.api import keys
from sluice.api.application import TASK
from sluice.api.provisioning import PLACEHOLDER_FOR

pytestmark = pytest.mark.sandbox

FULL = "WaitingForQuota"
GATED = {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
FORGED = {keys.POD_SET: "main", keys.CLUSTER_QUEUE: "cq"}


@pytest.fixture
def tenant(cluster, tmp_path):
    with tenant_of(cluster, tmp_path) as tenant:
        # The API server takes up new policies within a second or so.
        forged = serving("ReplicaSet", "probe", pod_labels=FORGED)
        eventually(lambda: refusal(tenant.create, forged, dry_run=True))
        yield tenant


def labels(values):
    return {"metadata": {"labels": values}}


def annotations(values):
    return {"metadata": {"annotations": values}}


def serving(kind, name, *, replicas=1, queue="lq", pod_labels=None):
    own = {"app": name}
    template = {
        "metadata": {"labels": own | (pod_labels or {})},
        "spec": make.pod_spec({"restartPolicy": "Always"}),
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": own}, "template": template}
    return make.manifest("apps/v1", kind, name, labels={keys.QUEUE: queue} if queue else None, spec=spec)


def pod_group(name, minimum, queue="lq"):
    queued = {keys.QUEUE: queue} if queue else None
    spec = {"minMember": minimum}
    return make.manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, labels=queued, spec=spec)


def test_a_pod_cannot_be_edited_past_its_queue(cluster, tenant):
    cluster.create(make.queues(cpu=1), make.priority_class("high", 1))
    tenant.create(make.pod("running"), make.pod("waiting"), make.pod("free", queue=None), pod_group("g", 9))
    await_waiting(cluster, "Pod/waiting", FULL)
    eventually(lambda: cluster.phase("running"), "Running")

    for ref, patch, cause in [
        ("Pod/waiting", {"spec": {"schedulingGates": None}}, "only Sluice removes the gate"),
        ("Pod/waiting", {"spec": {"nodeName": "roomy"}}, "may not change"),
        ("Pod/waiting", labels({keys.QUEUE: None}), "cannot be removed"),
        ("Pod/waiting", labels({keys.MANAGED: None}), keys.MANAGED),
        ("Pod/waiting", labels({keys.GROUP_NAME: "other"}), "cannot change"),
        ("Pod/waiting", labels({keys.POD_GROUP: "g"}), "cannot change"),
        ("Pod/waiting", annotations({keys.PREBUILT_WORKLOAD: "other"}), "cannot change"),
        ("Pod/waiting", annotations({keys.CHARGED_TO: "other"}), "cannot change"),
        ("Pod/waiting", annotations({keys.FOLLOWER: "true"}), "cannot change"),
        ("Pod/running", labels({keys.QUEUE: "other"}), "only while the pod waits"),
        ("Pod/running", labels({keys.MANAGED: "false"}), keys.MANAGED),
        ("Pod/running", labels({keys.CLUSTER_QUEUE: "other"}), "cannot change"),
        ("Pod/running", annotations({keys.SUSPENDING_PARENT: "statefulset"}), "cannot change"),
        ("Pod/running", annotations({keys.WORKLOAD: None}), "cannot change"),
        ("Pod/free", labels({keys.MANAGED: "true"}), "cannot change"),
        ("Pod/free", labels(FORGED), "cannot change"),
        ("Pod/free", labels({keys.QUEUE: "lq"}), "only while the pod waits"),
        ("PodGroup/g", labels({keys.QUEUE: None}), "cannot be removed"),
    ]:
        assert cause in refusal(tenant.patch, ref, patch), (ref, patch)
    binding = make.manifest("v1", "Binding", "waiting", target={"name": "roomy"})
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/waiting/binding"
    assert "forbidden" in refusal(tenant.api.request, "POST", path, binding)
    assert released(cluster) == {"running", "free"}

    relabel(tenant, "Pod/running", {"unrelated": "label"})
    relabel(tenant, "Pod/waiting", {keys.QUEUE: "other", keys.PRIORITY_CLASS: "high"})
    await_waiting(cluster, "Pod/waiting", "Misconfigured", "LocalQueue other")
    relabel(tenant, "Pod/waiting", {keys.QUEUE: "lq"})
    await_waiting(cluster, "Pod/waiting", FULL)
    cluster.patch("Pod/waiting", {"spec": {"schedulingGates": None}})  # an administrator may, at a charge
    eventually(lambda: usage(cluster), {"default/cpu": "2"})


def test_forged_marks_and_owners_are_refused_or_queued(cluster, tenant):
    cluster.create(make.queues(cpu=1))
    job = tenant.create(make.job("job"))
    [member] = await_pods(cluster, job, 1)
    paid = {keys.WORKLOAD: member["metadata"]["annotations"][keys.WORKLOAD]}
    marked_job = make.job("j", queue=None)
    marked_job["spec"]["template"]["metadata"]["labels"] = FORGED
    schedule = {"schedule": "@daily", "jobTemplate": {"spec": marked_job["spec"]}}

    for obj, cause in [
        (make.pod("p", spec={"nodeName": "roomy"}), "cannot set spec.nodeName"),
        (make.pod("p", spec={"nodeName": "roomy"}, annotations={keys.STATIC_POD: "x"}), "cannot set spec"),
        (make.pod("p", queue=None, labels={keys.MANAGED: "true"}), "Sluice's to set"),
        (make.pod("p", queue=None, labels=FORGED, annotations=paid), "Sluice's to set"),
        (make.pod("p", queue=None, labels={PLACEHOLDER_FOR: "x"}), "Sluice's to set"),
        (make.pod("p", queue=None, labels={TASK: "true"}), "Sluice's to set"),
        (marked_job, "remove them from the pod template"),
        (make.manifest("batch/v1", "CronJob", "c", spec=schedule), "remove them from the pod template"),
        (serving("ReplicaSet", "r", pod_labels=FORGED), "from the pod template"),
        (make.pod("p", namespace="default"), "forbidden"),
        (make.local_queue("mine"), "forbidden"),
        (make.job("j", pods=100_001), "100000 is the limit"),
        (
            make.pod("p", labels={keys.GROUP_NAME: "g"}, annotations={keys.GROUP_TOTAL: "999999999"}),
            "100000 is the limit",
        ),
    ]:
        assert cause in refusal(tenant.create, obj), obj

    premarked = {"labels": FORGED | {keys.MANAGED: "true"}, "annotations": paid}
    tenant.create(
        make.owned_by(make.pod("owned", **premarked), job),
        make.pod("premarked", spec=GATED, **premarked),
        make.pod("follower", spec=GATED, labels={keys.MANAGED: "true"}, annotations={keys.FOLLOWER: "true"}),
        pod_group("gang", 1),
        make.pod(
            "member", labels={keys.POD_GROUP: "gang"}, annotations={keys.CHARGED_TO: paid[keys.WORKLOAD]}
        ),
        make.pod("prebuilt", labels={keys.PREBUILT_WORKLOAD: paid[keys.WORKLOAD]}),
        make.pod(
            "grouped", labels={keys.GROUP_NAME: paid[keys.WORKLOAD]}, annotations={keys.GROUP_TOTAL: "1"}
        ),
    )
    for ref in ("Pod/owned", "Pod/premarked", "Pod/follower", "PodGroup/gang"):
        await_waiting(cluster, ref, FULL)
    for ref in ("Pod/prebuilt", "Pod/grouped"):
        eventually(
            lambda ref=ref: "WorkloadNameConflict" in {event["reason"] for event in cluster.events(ref)}
        )
    assert released(cluster) == {member["metadata"]["name"]}


def test_a_job_cannot_be_resumed_grown_or_robbed_of_its_pods(cluster, tenant):
    cluster.create(make.queues(cpu=1))
    tenant.create(make.job("running", spec={"completions": 5}))
    [member] = await_pods(cluster, "Job/running", 1)
    tenant.create(make.job("waiting"), make.job("elsewhere", spec={"managedBy": "example.com/other"}))
    await_waiting(cluster, "Job/waiting", FULL)
    admitted = {"spec": {"template": annotations({keys.WORKLOAD: "forged"})}}

    for ref, patch, cause in [
        ("Job/waiting", {"spec": {"suspend": False}}, "only Sluice resumes"),
        ("Job/elsewhere", {"spec": {"suspend": False}}, "only Sluice resumes"),
        ("Job/waiting", labels({keys.QUEUE: None}), "cannot be removed"),
        ("Job/waiting", admitted, "records an admission"),
        ("Job/waiting", annotations({keys.RESTARTING: "true"}), "cannot change"),
        ("Job/running", {"spec": {"parallelism": 2}}, "grow only while it is suspended"),
        ("Job/running", labels({keys.QUEUE: None}) | {"spec": {"suspend": True}}, "cannot be removed"),
        ("Job/running", labels({keys.PREBUILT_WORKLOAD: "other"}), "cannot change"),
        (member, {"metadata": {"ownerReferences": None}}, "cannot be taken from the Job"),
        (member, labels({"batch.kubernetes.io/controller-uid": None}), "cannot be taken from the Job"),
        (member, labels({keys.POD_SET: None}), "cannot change"),
    ]:
        assert cause in refusal(tenant.patch, ref, patch), (ref, patch)
    assert "forbidden" in refusal(
        tenant.patch, "Job/running", {"status": {"succeeded": 5}}, subresource="status"
    )

    tenant.patch("Job/running", {"spec": {"suspend": True, "parallelism": 2}})
    await_waiting(cluster, "Job/running", "ExceedsMaxQuota")
    await_pods(cluster, "Job/waiting", 1)


def test_a_pod_that_is_relabelled_out_of_its_job_stays_charged_and_stops_the_job(cluster, tenant):
    job = make.job(
        "job", spec={"backoffLimit": 9, "manualSelector": True, "selector": {"matchLabels": {"a": "b"}}}
    )
    job["spec"]["template"]["metadata"]["labels"] = {"a": "b"}
    cluster.create(make.queues(cpu=1))
    tenant.create(job)
    [first] = await_pods(cluster, job, 1)
    relabel(tenant, first, {"a": "out"})
    eventually(lambda: condition(cluster.workload(job), "Evicted")["reason"], "NoMatchingWorkload")
    eventually(lambda: released(cluster), {first["metadata"]["name"]})
    tenant.create(make.pod("next"))
    await_waiting(cluster, "Pod/next", FULL)


def test_serving_work_cannot_be_scaled_or_relabelled_past_its_quota(cluster, tenant):
    cluster.create(make.queues(cpu=2))
    tenant.create(serving("StatefulSet", "set"))
    eventually(lambda: cluster.phase("set-0"), "Running")
    tenant.create(serving("Deployment", "web"))
    eventually(lambda: len(released(cluster)), 2)
    running = released(cluster)
    [replicas] = cluster.list("ReplicaSet")

    unqueued = {"spec": {"template": labels({keys.QUEUE: None, keys.MANAGED: None})}}
    assert "label of its Deployment" in refusal(tenant.patch, replicas, unqueued)
    assert "StatefulSet's quota" in refusal(
        tenant.patch, "Pod/set-0", {"metadata": {"ownerReferences": None}}
    )
    tenant.patch("Deployment/web", unqueued)
    tenant.patch("Deployment/web", {"spec": {"replicas": 2}}, subresource="scale")
    eventually(lambda: cluster.get("ClusterQueue/cq")["status"]["pendingWorkloads"], 1)

    # A larger set of the same name inherits the pod, and with it one place.
    tenant.delete("StatefulSet/set", propagationPolicy="Orphan")
    eventually(lambda: cluster.find("StatefulSet/set"), None)
    tenant.create(serving("StatefulSet", "set", replicas=3))
    eventually(lambda: cluster.gated("set-1"))
    eventually(lambda: condition(cluster.workload("StatefulSet/set"), "QuotaReserved"))
    assert released(cluster) == running


def test_workloads_are_read_only_even_for_someone_who_may_edit_them(cluster, tenant):
    cluster.create(make.queues(cpu=1))
    tenant.create(make.job("running"))
    await_admitted(cluster, "Job/running")
    tenant.create(make.job("waiting"))
    running, waiting = cluster.workload("Job/running"), cluster.workload("Job/waiting")
    admission = {"status": {"admission": running["status"]["admission"]}}
    assert "only `active`" in refusal(tenant.patch, waiting, {"spec": {"priority": 9}})
    assert "forbidden" in refusal(tenant.delete, running)
    assert "forbidden" in refusal(tenant.create, make.workload("mine"))

    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["update", "patch"]}]
    grant(cluster, "tenant", "editor", rules)
    assert "forbidden" in refusal(tenant.patch, waiting, admission, subresource="status")
    for workload, patch, cause in [
        (waiting, {"spec": {"priority": 9}}, "only `active`"),
        (waiting, [{"op": "replace", "path": "/spec/podSets/0/count", "value": 0}], "only `active`"),
        (running, {"metadata": {"finalizers": None}}, "Sluice's to change"),
        (running, {"metadata": {"ownerReferences": None}}, "Sluice's to change"),
        (running, labels({keys.JOB_UID: None}), "cannot change"),
    ]:
        assert cause in refusal(tenant.patch, workload, patch), patch
    cluster.patch(waiting, {"spec": {"priority": 9}})
    tenant.patch(running, {"spec": {"active": False}})
    await_admitted(cluster, "Job/waiting")
    cluster.patch(running, {"spec": {"active": False}})
    tenant.patch(running, {"spec": {"active": True}})  # an editor may undo anyone's stop


def test_the_job_controller_needs_no_more_than_its_own_role(cluster, tenant, tmp_path):
    """In the sandbox it is an administrator, so an account with its role in a real cluster stands in."""
    features.require(cluster, "JobManagedBy")
    cluster.create(make.queues(cpu=1), make.manifest("v1", "ServiceAccount", "jobs"))
    grant(cluster, "jobs", "jobs", cluster.get("ClusterRole/system:controller:job-controller")["rules"])
    job = tenant.create(make.job("job", spec={"managedBy": "example.com/other"}))
    eventually(lambda: cluster.get(job)["spec"]["suspend"], False)
    template = cluster.get(job)["spec"]["template"]
    metadata = template["metadata"] | {"name": "pod", "finalizers": ["batch.kubernetes.io/job-tracking"]}
    metadata["labels"] |= {keys.QUEUE: "lq"}
    pod = make.owned_by(make.pod("pod") | {"metadata": metadata}, job)
    with signed_in(cluster, "jobs", tmp_path) as controller:
        assert "schedulingGates" not in controller.create(pod)["spec"]
        controller.patch(pod, {"metadata": {"finalizers": None, "ownerReferences": None}})
        controller.create(pod | {"metadata": pod["metadata"] | {"name": "replacement"}})
    eventually(lambda: usage(cluster), {"default/cpu": "2"})


def test_kueues_lease_cannot_be_forged_to_stop_sluice(tenant):
    def lease(name):
        return make.manifest("coordination.k8s.io/v1", "Lease", name, spec={"holderIdentity": "me"})

    eventually(lambda: "only Kueue" in refusal(tenant.create, lease(keys.KUEUE_LEASE), dry_run=True))
    assert not refusal(tenant.create, lease("own"), dry_run=True)


def test_a_namespace_can_require_a_queue(cluster, tenant):
    cluster.create(make.queues(cpu=2))
    relabel(cluster, f"Namespace/{cluster.namespace}", {keys.REQUIRE_QUEUE: "true"})
    eventually(lambda: refusal(tenant.create, make.pod("p", queue=None), dry_run=True))
    for obj in (
        make.pod("p", queue=None),
        make.pod("p", queue=None, labels={keys.POD_GROUP: "gang"}),
        make.pod("p", queue=None, spec={"nodeName": "roomy"}, annotations={keys.STATIC_POD: "x"}),
        make.job("j", queue=None),
        serving("Deployment", "d", queue=None),
    ):
        assert "requires a queue" in refusal(tenant.create, obj), obj
    replicas = tenant.create(serving("ReplicaSet", "bare", queue=None))
    eventually(lambda: "requires a queue" in condition(cluster.get(replicas), "ReplicaFailure")["message"])
    assert "forbidden" in refusal(
        relabel, tenant, f"Namespace/{cluster.namespace}", {keys.REQUIRE_QUEUE: None}
    )

    tenant.create(make.pod("pod"), make.job("job"))
    cluster.create(make.pod("administrators", queue=None))
    eventually(lambda: len(released(cluster)), 3)


@pytest.mark.config(TUNED)
def test_a_job_that_is_held_without_a_queue_name_stays_held(cluster, tenant):
    job = tenant.create(make.job("job", queue=None))
    assert "only Sluice resumes" in refusal(tenant.patch, job, {"spec": {"suspend": False}})
    assert "cannot change" in refusal(relabel, tenant, job, {keys.MANAGED: None})
    assert tenant.create(make.owned_by(make.pod("pod", queue=None), job))["spec"]["schedulingGates"]
