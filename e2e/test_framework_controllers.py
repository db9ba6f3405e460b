"""What the frameworks' controllers do besides starting and stopping pods. The tests act as the real ones do."""

import copy

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_waiting, refusal
from e2e.support.cluster import condition
from e2e.support.frameworks import (
    CONFIG,
    STORIES,
    child,
    example,
    jobs_of,
    report,
    resume_jobs,
    resumed,
    suspended,
    workers_of,
)
from e2e.support.gangs import bound, node_fit_queues, said
from e2e.support.tenant import grant, tenant_of
from e2e.support.waits import eventually
from e2e.support.workloads import cpu_usage, reaches, running
from sluice.api import keys
from sluice.api.frameworks import put_at
from sluice.api.queue_annotations import ON_TIME_LIMIT

pytestmark = [pytest.mark.config(CONFIG), pytest.mark.usefixtures("stand_in_frameworks")]

PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
REDIS_FINALIZER = "ray.io/gcs-ft-redis-cleanup-finalizer"


def work(kind, changes=None):
    """The example, with one CPU for each of its containers."""

    def resize(part):
        for field, value in part.items() if isinstance(part, dict) else enumerate(part):
            if field == "containers":
                part[field] = [b.container(container["name"], cpu=1) for container in value]
            elif isinstance(value, dict | list):
                resize(value)

    resize(obj := example(kind)[-1])
    for path, value in (changes or {}).items():
        put_at(obj, path, value)
    return obj


def queues(cluster, cpu):
    cluster.create(b.queues(PREEMPTING, cpu=cpu, memory="64Gi"), b.priority_class("high", 10))


def may_edit(cluster, group, *resources):
    rule = {"apiGroups": [group], "resources": list(resources), "verbs": ["update", "patch"]}
    grant(cluster, "tenant", resources[0], [rule])


@pytest.mark.parametrize("kind", ["MPIJob", "TFJob"])
def test_workers_that_outlive_their_job_are_deleted(cluster, kind):
    queues(cluster, sum(STORIES[kind].pod_sets.values()))
    job = resumed(cluster, cluster.create(work(kind)))
    cluster.create(workers_of(job), b.pod("next", cpu=sum(STORIES[kind].pod_sets.values())))
    eventually(lambda: len(running(cluster)), 2)
    report(cluster, job, STORIES[kind].succeeded)
    eventually(lambda: [pod["metadata"]["name"] for pod in cluster.list("Pod")], ["next"])
    eventually(lambda: running(cluster), ["next"])


def test_workers_that_a_user_asked_to_keep_are_charged_alone_and_can_be_preempted(cluster):
    queues(cluster, 3)
    job = resumed(cluster, cluster.create(work("MPIJob", {"spec.runPolicy.cleanPodPolicy": "None"})))
    cluster.create(workers_of(job), b.pod("small"))
    eventually(lambda: len(running(cluster)), 2)
    report(cluster, job, STORIES["MPIJob"].succeeded)
    eventually(lambda: len(running(cluster)), 3)
    cluster.finish("small")
    eventually(lambda: cpu_usage(cluster, "cq")[0], "2")
    assert len(running(cluster)) == 2

    cluster.create(b.pod("urgent", cpu=3, priority="high"))
    eventually(lambda: running(cluster), ["urgent"])


def test_a_ray_cluster_that_is_kept_after_its_job_gives_way_to_a_preemptor(cluster):
    queues(cluster, 4)
    job = resumed(cluster, cluster.create(work("RayJob", {"spec.ttlSecondsAfterFinished": 3600})))
    template = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    ray_cluster = cluster.create(child(job, work("RayCluster")))
    cluster.create(child(ray_cluster, b.pod("head", queue=None, **template["metadata"])))
    eventually(lambda: running(cluster), ["head"])
    report(cluster, job, STORIES["RayJob"].succeeded)
    eventually(lambda: cpu_usage(cluster, "cq")[0], "1")
    cluster.create(b.pod("urgent", cpu=4, priority="high"))
    eventually(lambda: cluster.get(job)["spec"]["ttlSecondsAfterFinished"], 0)
    assert running(cluster) == ["head"]


def test_an_interactive_ray_job_takes_its_job_id_from_a_tenant_and_can_be_evicted_while_it_waits(
    cluster, tmp_path
):
    queues(cluster, 3)
    job = resumed(cluster, cluster.create(work("RayJob", {"spec.submissionMode": "InteractiveMode"})))
    report(cluster, job, {"jobDeploymentStatus": "Waiting"})
    with tenant_of(cluster, tmp_path) as tenant:
        may_edit(cluster, "ray.io", "rayjobs")
        tenant.patch(job, {"spec": {"jobId": "j1", "activeDeadlineSeconds": 600}})
        assert "only while it is suspended" in refusal(
            tenant.patch, job, {"spec": {"submissionMode": "K8sJobMode"}}
        )

    cluster.create(b.pod("urgent", priority="high"))
    eventually(lambda: cluster.get(job)["status"]["jobDeploymentStatus"], "Suspending")
    assert suspended(cluster, job)
    assert cluster.gated("urgent")
    report(cluster, job, STORIES["RayJob"].stopped)
    eventually(lambda: running(cluster), ["urgent"])


def test_the_right_to_a_status_or_a_scale_does_not_let_a_tenant_grow_its_job(cluster, tmp_path):
    queues(cluster, 6)
    mpi, torch = (resumed(cluster, cluster.create(work(kind))) for kind in ("MPIJob", "PyTorchJob"))
    unqueued = cluster.create(work("PyTorchJob", {"metadata": {"name": "unqueued"}}))
    with tenant_of(cluster, tmp_path) as tenant:
        may_edit(cluster, "kubeflow.org", "mpijobs", "mpijobs/status", "pytorchjobs", "pytorchjobs/scale")
        grown = {"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 9}}}}
        assert "only while it is suspended" in refusal(tenant.patch, mpi, grown)
        tenant.patch(mpi, {"spec": {"runPolicy": {"ttlSecondsAfterFinished": 60}}})
        assert tenant.create(child(mpi, b.job("false")))["spec"]["suspend"]

        scale = {"spec": {"replicas": 4}}
        assert "only while it is suspended" in refusal(tenant.patch, torch, scale, subresource="scale")
        tenant.patch(unqueued, scale, subresource="scale")
        tenant.patch(
            torch,
            {"spec": {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": {"Worker": {"replicas": 9}}}},
        )
        tenant.patch(torch, {"spec": {"replicas": 8}}, subresource="scale")


def test_a_job_sets_jobs_lose_the_flavor_of_its_last_admission(cluster, nodes):
    nodes(
        b.node("spot", labels={"spot": "true", "zone": "a"}),
        b.node("steady", labels={"pool": "steady", "zone": "a"}),
    )
    flavors = [
        b.flavor(
            "spot",
            nodeLabels={"spot": "true", "zone": "a"},
            tolerations=[{"key": "spot", "operator": "Exists"}],
        ),
        b.flavor("steady", nodeLabels={"pool": "steady"}),
    ]
    quotas = {"resourceGroups": [b.resource_group({"spot": {"cpu": 5}, "steady": {"cpu": 5}})]}
    obj = work("JobSet")
    for replicated in obj["spec"]["replicatedJobs"]:
        replicated["template"]["spec"]["template"]["spec"]["nodeSelector"] = {"zone": "a"}
    job_set = resumed(cluster, cluster.create(flavors, b.cluster_queue(spec=quotas), b.local_queue(), obj))
    jobs = list(jobs_of(job_set))
    cluster.create(jobs)
    eventually(lambda: list(bound(cluster).values()), ["spot"] * 5)

    workload = cluster.patch(cluster.workload(job_set), {"spec": {"active": False}})
    eventually(lambda: suspended(cluster, job_set), True)
    for job in jobs:
        cluster.patch(job, {"spec": {"suspend": True}})
    reaches(cluster, workload, "QuotaReserved", False, "Deactivated")
    cluster.create(b.pod("holder", cpu=5))
    eventually(lambda: bound(cluster), {"holder": "spot"})
    cluster.patch(workload, {"spec": {"active": True}})

    for job in resume_jobs(cluster, resumed(cluster, job_set)):
        spec = job["spec"]["template"]["spec"]
        assert (spec["nodeSelector"], spec.get("tolerations")) == ({"pool": "steady", "zone": "a"}, None)
    eventually(lambda: sorted(bound(cluster).values()), ["spot", *["steady"] * 5])


def test_an_mpi_jobs_launcher_loses_its_start_time_before_the_job_is_resumed(cluster):
    """The operator's own role does not let it clear that, and without it the launcher's template cannot change."""
    queues(cluster, 3)
    job = resumed(cluster, cluster.create(work("MPIJob")))
    template = job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]
    template["spec"] |= {"restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1}
    launcher = cluster.create(
        child(job, b.manifest("batch/v1", "Job", "train-launcher", spec={"template": template}))
    )
    eventually(lambda: len(running(cluster)), 1)
    cluster.create(b.pod("urgent", priority="high"))
    eventually(lambda: suspended(cluster, job), True)
    cluster.patch(launcher, {"spec": {"suspend": True}})
    eventually(lambda: running(cluster), ["urgent"])

    cluster.finish("urgent")
    resumed(cluster, job)
    assert "startTime" not in cluster.get(launcher)["status"]


def test_a_train_job_is_charged_for_the_job_set_that_was_made_before_its_runtime_changed(cluster):
    runtime, train_job = example("TrainJob")
    del train_job["spec"]["trainer"]
    put_at(runtime, "spec.mlPolicy.numNodes", 4)
    train_job = cluster.create(runtime, train_job)
    [node] = copy.deepcopy(runtime["spec"]["template"]["spec"]["replicatedJobs"])
    node["template"]["spec"] |= {"parallelism": 4, "completions": 4}
    spec = {"suspend": True, "replicatedJobs": [node]}
    name = train_job["metadata"]["name"]
    job_set = cluster.create(
        child(train_job, b.manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, spec=spec))
    )
    changed = copy.deepcopy(node) | {"name": "renamed"}
    cluster.patch(
        runtime, {"spec": {"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": [changed]}}}}
    )

    def pod_sets():
        return [(s["name"], s["count"]) for s in cluster.workload(train_job)["spec"]["podSets"]]

    cluster.create(b.queues(cpu=99, memory="64Gi"))
    resumed(cluster, train_job)
    assert pod_sets() == [("node", 4)]

    # The Trainer copies the admission into the JobSet, and takes it out again some time after an eviction.
    template = node["template"]["spec"]["template"]
    template["metadata"] = {"annotations": {keys.WORKLOAD: cluster.workload(train_job)["metadata"]["name"]}}
    template["spec"]["nodeSelector"] = {"pool": "old"}
    cluster.patch(job_set, {"spec": {"replicatedJobs": [node]}})
    workload = cluster.patch(cluster.workload(train_job), {"spec": {"active": False}})
    workload = reaches(cluster, workload, "QuotaReserved", False, "Deactivated")
    assert "nodeSelector" not in workload["spec"]["podSets"][0]["template"]["spec"]

    cluster.delete(job_set)
    eventually(pod_sets, [("renamed", 1)])


def test_a_leader_worker_sets_stateful_set_can_be_scaled_while_it_runs(cluster):
    owner = cluster.create(b.queues(cpu=9, memory="64Gi"), work("LeaderWorkerSet"))
    template = owner["spec"]["leaderWorkerTemplate"]["leaderTemplate"]
    marks = {"leaderworkerset.sigs.k8s.io/name": "serve", "leaderworkerset.sigs.k8s.io/worker-index": "0"}
    template["metadata"]["labels"] |= marks
    template["spec"]["terminationGracePeriodSeconds"] = 1
    spec = {
        "replicas": 2,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": marks},
        "template": template,
    }
    leaders = b.manifest("apps/v1", "StatefulSet", "serve", labels=owner["metadata"]["labels"], spec=spec)
    cluster.create(child(owner, leaders))
    eventually(lambda: cluster.get(leaders)["status"]["readyReplicas"], 2)

    cluster.patch(owner, {"spec": {"replicas": 3}})
    cluster.patch(leaders, {"spec": {"replicas": 3}})
    eventually(lambda: len(running(cluster)), 3)
    cluster.patch(leaders, {"spec": {"replicas": 1}}, subresource="scale")
    eventually(lambda: running(cluster), ["serve-0"])


@pytest.mark.parametrize(("rule", "used"), [("podAntiAffinity", 2), ("podAffinity", 1)])
def test_placement_knows_the_labels_that_a_controller_adds(cluster, nodes, rule, used):
    nodes(b.node("a"), b.node("b"))
    obj = work("PaddleJob")
    selector = {"matchLabels": {"training.kubeflow.org/job-name": obj["metadata"]["name"]}}
    affinity = {rule: {REQUIRED: [{"labelSelector": selector, "topologyKey": keys.HOSTNAME}]}}
    put_at(obj, "spec.paddleReplicaSpecs.Worker.template.spec.affinity", affinity)
    job = resumed(cluster, cluster.create(node_fit_queues(cpu=9), obj))
    cluster.create(workers_of(job))
    eventually(lambda: said(cluster, job, "PodsScheduled"), "Bound: All its pods are bound")
    assert len(set(bound(cluster).values())) == used


def test_a_job_set_with_exclusive_topology_is_left_unpinned(cluster, nodes):
    nodes(b.node("a"))
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    job_set = cluster.create(node_fit_queues(cpu=9), work("JobSet", {"metadata.annotations": exclusive}))
    assert keys.TOPOLOGY_GATE not in str(resumed(cluster, job_set)["spec"])
    planned = condition(cluster.workload(job_set), "PodsScheduled")
    assert (planned["reason"], "exclusive-topology" in planned["message"]) == ("UnjudgedConstraint", True)


def clean_up_after(cluster, ray_cluster):
    """Deletes a RayCluster that has KubeRay's finalizer. Returns the Job that KubeRay then makes."""
    cluster.delete(ray_cluster)
    template = ray_cluster["spec"]["headGroupSpec"]["template"]
    template["metadata"]["labels"]["ray.io/node-type"] = "redis-cleanup"
    template["spec"] |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    job = b.manifest("batch/v1", "Job", "clean-up", **template["metadata"], spec={"template": template})
    return child(ray_cluster, job)


def test_rays_redis_clean_up_runs_while_its_placed_cluster_is_deleted(cluster, nodes):
    nodes(b.node("a"))
    obj = work("RayCluster", {"metadata.finalizers": [REDIS_FINALIZER]})
    ray_cluster = resumed(cluster, cluster.create(node_fit_queues(cpu=3), obj))
    cluster.create(b.pod("next"))
    await_waiting(cluster, "Pod/next", "WaitingForQuota")
    try:
        cluster.create(clean_up_after(cluster, ray_cluster))
        eventually(lambda: len(running(cluster, "job-name=clean-up")), 1)
    finally:
        cluster.patch(ray_cluster, {"metadata": {"finalizers": None}})


def test_rays_redis_clean_up_runs_after_its_placed_job_is_gone(cluster, nodes, tmp_path):
    nodes(b.node("a"))
    job = resumed(cluster, cluster.create(node_fit_queues(cpu=4, memory="64Gi"), work("RayJob")))
    made = work(
        "RayCluster", {"metadata.finalizers": [REDIS_FINALIZER], "spec": job["spec"]["rayClusterSpec"]}
    )
    ray_cluster = cluster.create(child(job, made))
    eventually(lambda: cpu_usage(cluster, "cq")[0], "3500m")
    try:
        with tenant_of(cluster, tmp_path) as kuberay:  # which is no administrator either
            may_edit(cluster, "ray.io", "rayclusters", "rayclusters/finalizers")
            cluster.delete(job)
            eventually(lambda: cpu_usage(cluster, "cq")[0], "0")
            kuberay.create(clean_up_after(cluster, ray_cluster))
        eventually(lambda: len(running(cluster, "job-name=clean-up")), 1)
    finally:
        cluster.patch(ray_cluster, {"metadata": {"finalizers": None}})


def test_a_frameworks_workload_fails_at_its_time_limit_if_its_queue_says_so(cluster):
    queue = b.cluster_queue(annotations={ON_TIME_LIMIT: "Fail"}, cpu=5)
    obj = work("JobSet")
    obj["metadata"]["labels"][keys.MAX_EXECUTION_TIME] = "1"
    job_set = cluster.create(b.flavor(), queue, b.local_queue(), obj)
    finished = reaches(cluster, cluster.workload(job_set), "Finished", True, "Failed")
    assert "maximum execution time" in condition(finished, "Finished")["message"]
    assert suspended(cluster, job_set)
    eventually(lambda: cpu_usage(cluster, "cq")[0], "0")
