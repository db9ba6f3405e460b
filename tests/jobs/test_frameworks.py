import copy

import pytest

from e2e.support.frameworks import CONFIG, STORIES, child, example, simulation
from sluice.api import keys, multikueue
from sluice.api.config import Configuration
from sluice.api.frameworks import put_at, value_at
from sluice.api.workload import Workload
from sluice.jobs import registry
from sluice.jobs.injection import Injection
from sluice.jobs.interface import Cause, ComposeError
from sluice.translate.records import PodRecord
from sluice.translate.requests import pod_requests, with_defaults

CONFIGURATION = Configuration.model_validate(CONFIG)
FRAMEWORKS = {each.resource.kind: each for each in registry.frameworks(CONFIGURATION)}
RUNTIME = example("TrainJob")[0]
STOP = (Cause("Preempted", ""), 0.0)


def edited(kind, changes=None):
    obj = simulation("train") if kind == "Simulation" else example(kind)[-1]
    obj["metadata"] |= {"uid": "uid", "resourceVersion": "1", "namespace": "team"}
    for path, value in (changes or {}).items():
        put_at(obj, path, value)
    return obj


def held(kind, changes=None):
    FRAMEWORKS[kind].hold(obj := edited(kind, changes), None)
    return obj


def work(obj, runtime=RUNTIME):
    record = registry.owner_record(FRAMEWORKS[obj["kind"]].resource, obj, CONFIGURATION)
    return record.integration.new_job(record, record.workload, [], lambda *_: copy.deepcopy(runtime))


def workload_of(obj):
    admission = {"clusterQueue": "cq", "podSetAssignments": []}
    spec = {"podSets": [pod_set.wire() for pod_set in work(obj).pod_sets()]}
    return Workload.model_validate(
        {"metadata": {"name": "w"}, "spec": spec, "status": {"admission": admission}}
    )


def patched(obj, patch):
    merged = obj | {
        key: patched(obj.get(key) or {}, value) if isinstance(value, dict) else value
        for key, value in patch.items()
    }
    return {key: value for key, value in merged.items() if value is not None}


def started(obj, workload):
    while work(obj).is_held:
        marks = {keys.WORKLOAD: "w"}
        injections = {
            s.name: Injection(
                s.count, {keys.POD_SET: s.name}, marks, {"pool": "a"}, [{"key": "spot"}], pins={}
            )
            for s in workload.spec.pod_sets
        }
        obj = patched(obj, work(obj).start(workload, injections).writes[0].patch)
    return obj


def asks(obj, runtime=RUNTIME):
    return {
        s.name: (s.count, pod_requests(with_defaults(s.template["spec"], (), None)))
        for s in work(obj, runtime).pod_sets()
    }


def test_an_object_that_is_left_to_multikueue_is_not_resumed_without_a_worker():
    obj = held("PyTorchJob", {"spec.runPolicy.managedBy": multikueue.CONTROLLER})
    result = work(obj).start(workload_of(obj), {})
    assert (result.writes, [event.reason for event in result.events]) == ((), ["NotDispatched"])


@pytest.mark.parametrize("kind", STORIES)
def test_an_admission_goes_into_every_template_and_comes_out_again(kind):
    obj = held(kind)
    workload = workload_of(obj)
    assert [(s.name, s.count) for s in workload.spec.pod_sets] == list(STORIES[kind].pod_sets.items())
    assert not work(obj).started

    obj = started(obj, workload)
    assert value_at(obj, FRAMEWORKS[kind].suspend_path) is False
    for text in ("'pool'", "'spot'", repr(keys.TOPOLOGY_GATE), keys.WORKLOAD):
        assert str(obj["spec"]).count(text) == len(workload.spec.pod_sets)
    assert not work(obj).exceeds_reservation(workload)

    while writes := work(obj).stop(workload, *STOP).writes:
        obj = patched(obj, writes[0].patch)
    assert not work(obj).started
    assert work(obj).matches(workload)
    assert not any(text in str(obj["spec"]) for text in ("'pool'", "'spot'", "kueue.x-k8s.io", "sluice.dev"))


@pytest.mark.parametrize("kind", STORIES)
def test_what_a_status_means(kind):
    story = STORIES[kind]
    for status, active, end in (
        ({}, False, None),
        (story.running, True, None),
        (story.stopped, False, None),
        *([(story.succeeded, False, "Succeeded"), (story.failed, False, "Failed")] if story.failed else []),
    ):
        job = work(held(kind) | {"status": status})
        assert (job.active, (outcome := job.finished(None)) and outcome.reason) == (active, end)


@pytest.mark.parametrize(
    ("changes", "cpu", "mebibytes"),
    [
        ({}, 1000, 512 + 384),
        ({"spec.executor": {}}, 1000, 1024 + 384),
        ({"spec.executor.memory": "8g", "spec.executor.cores": 4}, 4000, 8192 + 819),
        ({"spec.executor.memory": "8g", "spec.type": "Python"}, 1000, 8192 + 3276),
        ({"spec.executor.memory": "8g", "spec.memoryOverheadFactor": "0.25"}, 1000, 8192 + 2048),
        ({"spec.executor.memoryOverhead": "100", "spec.executor.coreRequest": "500m"}, 500, 612),
        (
            {"spec.type": "Python", "spec.sparkConf": {"spark.executor.pyspark.memory": "1g"}},
            1000,
            896 + 1024,
        ),
    ],
)
def test_spark_is_charged_what_its_pods_request(changes, cpu, mebibytes):
    assert asks(held("SparkApplication", {"spec.executor.coreRequest": None} | changes))["executor"] == (
        2,
        {"cpu": cpu, "memory": mebibytes * 2**20},
    )


def test_ray_counts_hosts_and_its_submitter():
    obj = held("RayJob", {"spec.submissionMode": "SidecarMode"})
    obj["spec"]["rayClusterSpec"]["workerGroupSpecs"][0] |= {"numOfHosts": 4, "replicas": 0}
    assert {name: (n, r["cpu"]) for name, (n, r) in asks(obj).items()} == {
        "head": (1, 600),
        "small-group": (4, 200),
    }
    guest = edited("RayJob", {"spec": {"clusterSelector": {"ray.io/cluster": "shared"}}})
    assert work(guest).record.workload is None


@pytest.mark.parametrize(
    ("group", "pods"),
    [
        ({"replicas": 10, "minReplicas": 1, "maxReplicas": 2}, 2),
        ({"replicas": 0, "minReplicas": 3, "maxReplicas": 5}, 3),
        ({"replicas": None, "minReplicas": 0}, 0),
        ({"replicas": 2, "suspend": True}, 0),
    ],
)
def test_ray_is_charged_for_the_workers_that_kuberay_starts(group, pods):
    obj = held("RayCluster")
    obj["spec"]["workerGroupSpecs"][0] |= group
    assert asks(obj)["small-group"][0] == pods


def test_an_mpi_job_has_no_workers_unless_it_says_so():
    obj = held(
        "MPIJob",
        {"spec.mpiReplicaSpecs.Worker.replicas": None, "spec.mpiReplicaSpecs.Launcher.replicas": None},
    )
    assert {name: count for name, (count, _) in asks(obj).items()} == {"launcher": 1, "worker": 0}


def test_spark_is_charged_for_the_devices_and_given_the_node_selector_of_its_conf():
    conf = {
        "spark.executor.resource.gpu.amount": "2",
        "spark.executor.resource.gpu.vendor": "nvidia.com",
        "spark.executor.resource.gpu.discoveryScript": "/find",
        "spark.task.resource.gpu.amount": "0.5",
        "spark.kubernetes.node.selector.zone": "a",
        "spark.kubernetes.executor.node.selector.pool": "gpu",
    }
    obj = held("SparkApplication", {"spec.sparkConf": conf})
    assert [requests.get("nvidia.com/gpu") for _, requests in asks(obj).values()] == [None, 2]
    selectors = [s.template["spec"]["nodeSelector"] for s in work(obj).pod_sets()]
    assert selectors == [{"zone": "a"}, {"zone": "a", "pool": "gpu"}]


@pytest.mark.parametrize(("launcher_works", "nodes", "launcher_cpu"), [(False, 2, 200), (True, 1, 200)])
def test_a_train_job_sizes_an_mpi_runtime(launcher_works, nodes, launcher_cpu):
    runtime = copy.deepcopy(RUNTIME)
    [node] = jobs = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    jobs.insert(0, copy.deepcopy(node) | {"name": "launcher"})
    del node["template"]["metadata"]
    runtime["spec"]["mlPolicy"] = {"numNodes": 1, "mpi": {"runLauncherAsNode": launcher_works}}
    found = asks(held("TrainJob"), runtime)
    assert (found["launcher"][0], found["launcher"][1]["cpu"], found["node"][0]) == (1, launcher_cpu, nodes)


def test_a_train_job_waits_for_its_runtime_and_once_started_outlives_it():
    with pytest.raises(ComposeError, match="ClusterTrainingRuntime torch-small does not exist"):
        work(held("TrainJob"), None).pod_sets()
    workload = workload_of(obj := held("TrainJob"))
    assert work(obj, None).exceeds_reservation(workload)
    assert not work(started(obj, workload), None).exceeds_reservation(workload)


@pytest.mark.parametrize(("policy", "returned"), [({}, 2), ({"maxRestarts": 1}, 0)])
def test_a_job_set_returns_the_quota_of_jobs_that_cannot_run_again(policy, returned):
    status = {"replicatedJobsStatus": [{"name": "workers", "succeeded": 1}]}
    obj = held("JobSet", {"spec.failurePolicy": policy, "status": status})
    assert work(obj).reclaimable_pods(workload_of(obj)) == {"driver": 0, "workers": returned}


def test_growth_ends_a_reservation_and_shrinking_does_not():
    workload = workload_of(obj := held("PyTorchJob"))
    obj = started(obj, workload)
    for replicas, outgrew in ((3, True), (1, False)):
        put_at(obj, "spec.pytorchReplicaSpecs.Worker.replicas", replicas)
        assert work(obj).exceeds_reservation(workload) is outgrew


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("RayJob", {"spec.shutdownAfterJobFinishes": False}, "shutdownAfterJobFinishes must be true"),
        ("RayCluster", {"spec.enableInTreeAutoscaling": True}, "must be off"),
        ("RayCluster", {"spec.workerGroupSpecs": [{"groupName": "a"}]}, "its a pods have no template"),
        ("SparkApplication", {"spec.mode": "client"}, "must be cluster"),
        (
            "SparkApplication",
            {"spec.sparkConf": {"spark.kubernetes.allocation.pods.allocator": "statefulset"}},
            "allocator must be direct",
        ),
        ("SparkApplication", {"spec.dynamicAllocation.enabled": True}, "dynamic allocation must be off"),
        ("SparkApplication", {"spec.driver.memory": "1.5g"}, "'1.5g' is not a size"),
        (
            "SparkApplication",
            {"spec.sparkConf": {"spark.driver.resource.gpu.amount": "1"}},
            "needs .*gpu.vendor",
        ),
        ("SparkApplication", {"spec.sparkConf": {"spark.driver.resource.gpu.amount": "x"}}, "whole number"),
        ("PyTorchJob", {"spec.pytorchReplicaSpecs.Worker.replicas": -1}, "replicas must be a whole number"),
        ("PyTorchJob", {"spec.pytorchReplicaSpecs.Worker.replicas": 10**6}, "is the limit"),
        ("JobSet", {"spec.replicatedJobs": []}, "0 kinds of pod"),
        ("JobSet", {"spec.replicatedJobs": [{"name": 7}]}, "not shaped like a JobSet"),
        ("Simulation", {"spec": "text"}, "no template with containers"),
    ],
)
def test_what_cannot_be_queued_is_refused_with_the_cause(kind, changes, message):
    with pytest.raises(ValueError, match=message):
        held(kind, changes)


@pytest.mark.parametrize(("labels", "queued"), [({}, False), ({keys.MANAGED: "true"}, True)])
def test_a_child_has_no_workload_unless_the_webhook_held_it(labels, queued):
    configuration = Configuration.model_validate(CONFIG | {"manageJobsWithoutQueueName": True})
    cluster = child(edited("RayJob"), edited("RayCluster", {"metadata.labels": labels}))
    assert (
        bool(registry.owner_record(FRAMEWORKS["RayCluster"].resource, cluster, configuration).workload)
        is queued
    )


@pytest.mark.parametrize(
    ("labels", "rank"),
    [
        ({"training.kubeflow.org/replica-index": "3"}, 3),
        ({"batch.kubernetes.io/job-completion-index": "1", "jobset.sigs.k8s.io/job-index": "2"}, 9),
    ],
)
def test_ranks(labels, rank):
    metadata = {"name": "p", "uid": "u", "resourceVersion": "1", "labels": labels}
    metadata["annotations"] = {keys.PODS_PER_JOB: "4"}
    assert PodRecord({"metadata": metadata, "spec": {}}, "w").rank == rank
