"""Other projects' kinds of work. Their controllers do not run: the tests write what those would."""

import json

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_admitted
from e2e.support.cluster import condition, is_true
from e2e.support.frameworks import (
    CONFIG,
    STORIES,
    child,
    example,
    jobs_of,
    pod_from,
    report,
    resumed,
    simulation,
    stand_in_crd,
    suspended,
)
from e2e.support.gangs import EXAMPLES, bound, members, node_fit_queues, pod_group, reasons, ungated
from e2e.support.tenant import grant, tenant_of
from e2e.support.waits import eventually, holds
from e2e.support.workloads import cpu_usage, reaches, running
from sluice.api import crds, frameworks, keys
from sluice.api.resources import CRDS, Resource
from sluice.api.topology_assignment import TopologyAssignment, decode
from sluice.kube.client import ApiError

pytestmark = [pytest.mark.config(CONFIG), pytest.mark.usefixtures("stand_in_frameworks")]

TOLERATION = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}
LWS = "leaderworkerset.sigs.k8s.io/"


@pytest.mark.parametrize("kind", STORIES)
def test_held_admitted_preempted_restored_and_finished(cluster, kind):
    story = STORIES[kind]
    flavor = b.flavor(nodeLabels={"pool": "chosen"}, tolerations=[TOLERATION])
    queue = b.cluster_queue(spec=PREEMPTING, cpu=story.cpu, memory="64Gi")
    work = cluster.create(flavor, queue, b.priority_class("high", 10), example(kind))
    assert suspended(cluster, work) is True
    workload = reaches(cluster, cluster.workload(work), "QuotaReserved", False, "Misconfigured")
    assert [(s["name"], s["count"]) for s in workload["spec"]["podSets"]] == list(story.pod_sets.items())

    cluster.create(b.local_queue())
    spec = json.dumps(resumed(cluster, work)["spec"])
    assert [spec.count(text) for text in ('"chosen"', '"spot"', keys.POD_SET)] == [len(story.pod_sets)] * 3
    report(cluster, work, story.running)

    cluster.create(b.pod("urgent", priority="high", cpu="100m"))
    eventually(lambda: suspended(cluster, work), True)
    assert condition(cluster.get(workload), "Evicted")["reason"] == "Preempted"
    holds(lambda: cluster.gated("urgent"), True, seconds=0.2)
    report(cluster, work, story.stopped)
    eventually(lambda: cluster.gated("urgent"), False)
    spec = json.dumps(cluster.get(work)["spec"])
    assert not any(text in spec for text in ('"chosen"', '"spot"', "kueue.x-k8s.io"))

    cluster.delete("Pod/urgent", gracePeriodSeconds=0)
    resumed(cluster, work)
    assert cluster.get(workload)["spec"]["podSets"] == workload["spec"]["podSets"]
    if story.succeeded:
        report(cluster, work, story.succeeded)
        reaches(cluster, workload, "Finished", True, "Succeeded")
    else:
        cluster.delete(work)
        eventually(lambda: cluster.find(workload), None)
    eventually(lambda: cpu_usage(cluster, "cq")[0], "0")


def test_a_job_set_waits_for_its_check_and_its_pods_are_pinned_by_rank(cluster, nodes):
    nodes(*(b.node(f"n{index}", cpu="100m") for index in range(5)))
    check = b.manifest(b.KUEUE, "AdmissionCheck", "approval", spec={"controllerName": "example.com/approval"})
    active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
    report(
        cluster,
        cluster.create(check),
        {"conditions": [active | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]},
    )
    checked = {"admissionChecksStrategy": {"admissionChecks": [{"name": "approval"}]}}
    job_set = cluster.create(node_fit_queues(checked, cpu=99, memory="64Gi"), example("JobSet"))
    workload = reaches(cluster, cluster.workload(job_set), "QuotaReserved", True, "QuotaReserved")
    assert suspended(cluster, job_set) is True

    update = {"state": "Ready", "podSetUpdates": [{"name": "workers", "labels": {"approved": "yes"}}]}
    report(cluster, workload, {"admissionChecks": [workload["status"]["admissionChecks"][0] | update]})
    cluster.create(jobs_of(resumed(cluster, job_set)))
    eventually(lambda: len(set(bound(cluster).values())), 5)
    stored = cluster.get(workload)["status"]["admission"]["podSetAssignments"][1]["topologyAssignment"]
    planned = [values[-1] for values, _ in decode(TopologyAssignment.model_validate(stored))]
    assert [bound(cluster)[name] for name in sorted(bound(cluster)) if name.startswith("workers")] == planned
    assert len(cluster.list("Pod", labels="approved=yes")) == 4
    assert len(cluster.list("Workload")) == 1


def test_children_at_any_depth_are_paid_for_once_beside_a_default_queue(cluster):
    default = cluster.create(b.queues(cpu="400m", memory="64Gi"), b.local_queue("default"))
    eventually(lambda: cluster.create(b.job("probe", queue=None), dry_run=True)["spec"]["suspend"], True)
    train_job = resumed(cluster, cluster.create(example("TrainJob")))
    [patched] = frameworks.values_at(
        train_job, "spec.runtimePatches.*.trainingRuntimeSpec.template.spec.replicatedJobs.*"
    )
    template = patched["template"]["spec"]["template"] | {"spec": b.pod_spec(cpu="200m")}
    jobs = [{"name": "node", "template": {"spec": {"parallelism": 2, "template": template}}}]
    made = example("JobSet")[-1] | {"spec": {"replicatedJobs": jobs}}  # with its owner's queue label
    job_set = cluster.create(child(train_job, made))
    assert not job_set["spec"].get("suspend")
    assert not cluster.create(jobs_of(job_set))["spec"]["suspend"]
    eventually(lambda: len(running(cluster)), 2)
    assert len(cluster.list("Workload")) == 1

    # Its pods are charged for as long as they are there, whatever its status says.
    cluster.patch(cluster.workload(train_job), {"spec": {"active": False}})
    cluster.create(b.pod("next", queue=default["metadata"]["name"], cpu="100m"))
    eventually(lambda: "runtimePatches" in cluster.get(train_job)["spec"], False)
    holds(lambda: cluster.gated("next"), True, seconds=0.5)
    cluster.patch("Job/node-0", {"spec": {"suspend": True}})
    eventually(lambda: cluster.gated("next"), False)


def test_a_tenant_gains_nothing_by_edits_or_false_owners(cluster, tmp_path):
    job_set = resumed(cluster, cluster.create(b.queues(cpu="500m", memory="64Gi"), example("JobSet")))
    waiting = cluster.create(example("PyTorchJob"))
    driver, workers, _ = jobs_of(job_set)
    cluster.create(driver)
    with tenant_of(cluster, tmp_path) as tenant:
        rule = {"apiGroups": ["jobset.x-k8s.io", "kubeflow.org"], "resources": ["jobsets", "pytorchjobs"]}
        grant(cluster, "tenant", "frameworks", [rule | {"verbs": ["patch"]}])
        grown = [{"op": "replace", "path": "/spec/replicatedJobs/1/replicas", "value": 9}]
        adopted = {"metadata": {"ownerReferences": driver["metadata"]["ownerReferences"]}}
        for target, patch, refusal in (
            (waiting, {"spec": {"runPolicy": {"suspend": False}}}, "only Sluice resumes"),
            (waiting, {"metadata": {"labels": {keys.QUEUE: None}}}, "cannot be removed"),
            (waiting, adopted, "another controller"),
            (job_set, grown, "only while it is suspended"),
            (driver, {"spec": {"parallelism": 9}}, "change the owner instead"),
        ):
            with pytest.raises(ApiError, match=refusal):
                tenant.patch(target, patch)
        workers["metadata"]["labels"] = {keys.CHILD: "true"}
        with pytest.raises(ApiError, match="Sluice's to set"):
            tenant.create(workers)
        false = tenant.create(child(job_set, b.job("false", labels={keys.CHILD: "true"}, cpu="100m")))
        assert false["spec"]["suspend"]
        reaches(cluster, cluster.workload(false), "QuotaReserved", False, "WaitingForQuota")


def test_pods_that_a_tenant_makes_for_its_spark_driver_keep_to_the_reservation(cluster, tmp_path):
    application = resumed(
        cluster, cluster.create(b.queues(cpu=9, memory="64Gi"), example("SparkApplication"))
    )
    marks = {part: application["spec"]["executor"][part] for part in ("labels", "annotations")}
    with tenant_of(cluster, tmp_path) as tenant:
        for name, cpu in (("large", "200m"), ("exec-1", "100m"), ("exec-2", "100m"), ("exec-3", "100m")):
            tenant.create(b.pod(name, queue=None, **marks, cpu=cpu, memory="896Mi"))
    eventually(lambda: ungated(cluster), {"exec-1", "exec-2"})
    eventually(lambda: "ErrWorkloadCompose" in reasons(cluster, "Pod/large"))
    cluster.fail("exec-1")
    eventually(lambda: ungated(cluster), {"exec-2", "exec-3"})


def test_each_group_of_a_leader_worker_set_is_admitted_and_preempted_on_its_own(cluster):
    queues = b.queues(PREEMPTING, cpu="300m", memory="64Gi")
    owner = cluster.create(queues, b.priority_class("high", 10), example("LeaderWorkerSet"))
    templates = owner["spec"]["leaderWorkerTemplate"]

    def create_group(group):
        for index, role in enumerate(("leader", "worker", "worker")):
            labels = {
                f"{LWS}name": "serve",
                f"{LWS}group-index": str(group),
                f"{LWS}worker-index": str(index),
            }
            cluster.create(pod_from(templates[f"{role}Template"], f"serve-{group}-{index}", labels))

    def admitted():
        return [
            w["metadata"]["name"].split("-")[2]
            for w in cluster.owned("Workload", owner)
            if is_true(w, "Admitted")
        ]

    eventually(lambda: (len(cluster.owned("Workload", owner)), len(admitted())), (2, 1))
    [first] = admitted()
    create_group(0)
    create_group(1)
    eventually(lambda: running(cluster), [f"serve-{first}-{index}" for index in range(3)])

    cluster.create(b.pod("urgent", priority="high", cpu="100m"))
    eventually(lambda: running(cluster), ["urgent"])
    eventually(lambda: len(cluster.list("Pod")), 4)
    create_group(first)
    cluster.finish("urgent")
    eventually(lambda: len(running(cluster, f"{LWS}name=serve")), 3)
    cluster.patch(owner, {"spec": {"replicas": 0}})
    for pod in cluster.list("Pod", labels=f"{LWS}name=serve"):
        cluster.delete(pod, gracePeriodSeconds=0)
    eventually(lambda: cluster.owned("Workload", owner), [])


def test_a_custom_kind_is_queued_explained_and_released_once_its_crd_appears(cluster, operator):
    process, resource = operator.process, Resource("example.com", "v1", "Simulation", "simulations")
    cluster.create(b.queues(cpu=3), stand_in_crd(resource))
    eventually(lambda: cluster.api.resource(resource.kind, resource.api_version))
    first = eventually(lambda: cluster.create(simulation("first")))
    assert first["spec"]["control"] == {"paused": True}
    eventually(lambda: cluster.get(first)["spec"]["control"], {"paused": False})
    second = cluster.create(simulation("second"))
    reaches(cluster, cluster.workload(second), "QuotaReserved", False, "WaitingForQuota")
    options = ("-n", cluster.namespace, "--config", EXAMPLES / "config/frameworks.yaml")
    assert "waits (WaitingForQuota)" in cluster.sluice("explain", "simulation/second", *options).stdout
    assert "Simulations resumed: 1" in cluster.sluice("release", *options).stdout
    report(cluster, first, {"phase": "Done"})
    eventually(lambda: cluster.get(second)["spec"]["control"], {"paused": False})
    assert operator.process is process
    with pytest.raises(ApiError, match=r"spec\.solvers must be a whole number"):
        cluster.create(simulation("third", solvers="many"))


def test_pod_groups_start_once_their_crd_appears(cluster, operator):
    [crd] = [crd for crd in crds.definitions() if crd["spec"]["names"]["kind"] == "PodGroup"]
    operator.stop()
    cluster.delete(crd)
    try:
        eventually(lambda: cluster.find(crd), None)
        operator.start()
    finally:
        cluster.api.request("POST", CRDS.path(), crd)
    eventually(lambda: cluster.create(members("gang", 1), dry_run=True)["spec"]["schedulingGates"])
    eventually(lambda: cluster.create(pod_group("gang", 2)))
    cluster.create(members("gang", 2))
    eventually(lambda: len(bound(cluster)), 2)


def test_explain_and_release_know_the_frameworks(cluster):
    await_admitted(cluster, cluster.create(b.queues(cpu="300m", memory="64Gi"), b.pod("first", cpu="100m")))
    work = cluster.create(example("PyTorchJob"))
    cluster.create(example("LeaderWorkerSet"))
    reaches(cluster, cluster.workload(work), "QuotaReserved", False, "WaitingForQuota")
    options = ("-n", cluster.namespace, "-o", "json", "--config", EXAMPLES / "config/frameworks.yaml")
    for target, position in (("pytorchjob/train", 0), ("lws/serve", 1)):
        answer = json.loads(cluster.sluice("explain", target, *options).stdout)
        assert (answer["reason"], answer["position"] >= position) == ("WaitingForQuota", True)
    assert "PyTorchJobs resumed: 1" in cluster.sluice("release", "-n", cluster.namespace).stdout
