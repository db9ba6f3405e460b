"""What happens to a Job after its admission."""

import time

import pytest

from e2e.support import builders, features
from e2e.support.builders import PRIORITY_LABEL, job, pod
from e2e.support.cluster import condition
from e2e.support.waits import eventually, holds
from e2e.support.workloads import backdate, cpu_usage, has_events, reaches, running, runs
from sluice.api import keys
from sluice.api.conditions import seconds, timestamp
from sluice.api.queue_annotations import ON_TIME_LIMIT
from sluice.kube.client import ApiError
from sluice.tools.sandbox.examples import load

pytestmark = pytest.mark.sandbox

[TIMERS] = load("config/timers.yaml")
READY_SECONDS = "sandbox.sluice.dev/ready-seconds"


def submit(cluster, example):
    cluster.apply(load("queues.yaml"), load(f"lifecycle/{example}.yaml"))


def test_stop_policies_hold_or_drain_and_work_resumes_afterwards(cluster):
    def set_policy(queue, policy):
        cluster.patch(queue, {"spec": {"stopPolicy": policy}})

    cluster.apply(load("queues.yaml"), job("old", queue="experiments", cpu="100m"))
    workload, pods = cluster.workload("Job/old"), runs(cluster, "old")
    for name, queue in (("a", "ClusterQueue/research"), ("b", "LocalQueue/experiments")):
        set_policy(queue, "Hold")
        reaches(cluster, queue, "Active", False, "Stopped")
        cluster.create(pod(name, queue="experiments", cpu="100m"))
        reaches(cluster, cluster.workload(f"Pod/{name}"), "QuotaReserved", False, "Suspended")
        set_policy(queue, "None")
        eventually(lambda name=name: cluster.phase(name), "Running")
    assert runs(cluster, "old") == pods

    cluster.apply(load("lifecycle/drain.yaml"))
    reaches(cluster, workload, "Requeued", False, "LocalQueueStopped")
    eventually(lambda: cluster.list("Pod"), [])
    set_policy("LocalQueue/experiments", "None")
    reaches(cluster, workload, "Requeued", True, "LocalQueueRestarted")
    runs(cluster, "old")

    set_policy("ClusterQueue/research", "HoldAndDrain")
    reaches(cluster, workload, "Requeued", False, "ClusterQueueStopped")
    eventually(lambda: cpu_usage(cluster, "research"), ("0", "0"))
    set_policy("ClusterQueue/research", "None")
    reaches(cluster, workload, "Requeued", True, "ClusterQueueRestarted")
    runs(cluster, "old")
    has_events(cluster, workload, "EvictedDueToLocalQueueStopped", "EvictedDueToClusterQueueStopped")


def test_a_partly_admitted_job_is_whole_again_when_deactivated(cluster):
    submit(cluster, "partial-admission")
    runs(cluster, "elastic", 3)
    workload = cluster.workload("Job/elastic")
    assert workload["status"]["admission"]["podSetAssignments"][0]["count"] == 3
    eventually(lambda: cpu_usage(cluster, "research"), ("900m", "0"))
    with pytest.raises(ApiError, match="parallelism can change only while the Job is suspended"):
        cluster.apply(load("lifecycle/partial-admission.yaml"))

    cluster.patch(workload, {"spec": {"active": False}})
    reaches(cluster, workload, "Evicted", True, "Deactivated")
    reaches(cluster, workload, "QuotaReserved", False, "Deactivated")
    stopped = cluster.get("Job/elastic")["spec"]
    assert (stopped["suspend"], stopped["parallelism"]) == (True, 5)
    assert "kueue.x-k8s.io/podset" not in stopped["template"]["metadata"]["labels"]

    cluster.create(pod("other", queue="experiments", cpu="400m"))
    eventually(lambda: cluster.phase("other"), "Running")
    cluster.patch(workload, {"spec": {"active": True}})
    reaches(cluster, workload, "Requeued", True, "Reactivated")
    runs(cluster, "elastic", 2)
    assert cluster.get("Job/elastic")["spec"]["parallelism"] == 2


def test_a_pod_that_succeeds_gives_its_quota_back_and_a_running_one_cannot_grow(cluster):
    submit(cluster, "reclaimable-pods")
    first, second = runs(cluster, "shards", 2)
    reaches(cluster, cluster.workload("Job/follower"), "QuotaReserved", False, "WaitingForQuota")
    cluster.finish(first)
    runs(cluster, "follower")
    assert cluster.workload("Job/shards")["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]

    def resize(cpu):
        patch = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}}
        cluster.patch(f"Pod/{second}", patch, subresource="resize", strategic=True)

    if features.has(cluster, "InPlacePodVerticalScaling"):
        with pytest.raises(ApiError, match="its requests cannot grow"):
            resize("600m")
        resize("400m")
    assert runs(cluster, "shards") == [second]


def test_priority_follows_label_class_and_hand_and_only_growth_restarts_a_job(cluster):
    submit(cluster, "priority")
    workload, pods = cluster.workload("Job/report"), runs(cluster, "report")

    def priority_becomes(value):
        eventually(lambda: cluster.get(workload)["spec"]["priority"], value)

    cluster.patch("WorkloadPriorityClass/routine", {"value": 20})
    priority_becomes(20)
    cluster.patch("Job/report", {"metadata": {"labels": {PRIORITY_LABEL: "urgent"}}})
    priority_becomes(1000)
    cluster.patch("ClusterQueue/research", {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})
    cluster.create(job("big", queue="experiments", priority="routine", cpu=1, spec={"completions": 2}))
    reaches(cluster, cluster.workload("Job/big"), "QuotaReserved", False, "WaitingForQuota")
    assert runs(cluster, "report") == pods

    cluster.patch(workload, {"spec": {"priority": 5}})
    runs(cluster, "big")
    assert reaches(cluster, workload, "Preempted", True, "InClusterQueue")["spec"]["priority"] == 5

    cluster.patch("Job/big", {"spec": {"parallelism": 2}})
    grown = reaches(cluster, cluster.workload("Job/big"), "QuotaReserved", False, "ExceedsMaxQuota")
    assert condition(grown, "Evicted")["reason"] == "NoMatchingWorkload"
    runs(cluster, "report")


@pytest.mark.config(TIMERS)
def test_execution_time_and_retention_count_across_a_restart(cluster, operator):
    submit(cluster, "execution-time")
    limited = reaches(cluster, cluster.workload("Job/limited"), "PodsReady", True, "Started")
    cluster.create(pod("done", queue="experiments", cpu="100m"))
    eventually(lambda: cluster.phase("done"), "Running")
    cluster.finish("done")
    done = reaches(cluster, cluster.workload("Pod/done"), "Finished", True, "Succeeded")

    operator.kill()
    backdate(cluster, limited, "Admitted", 600 - 5)
    backdate(cluster, done, "Finished", 3600 - 5)
    due = seconds(condition(cluster.get(limited), "Admitted")["lastTransitionTime"]) + 600
    operator.start()
    limited = reaches(cluster, limited, "QuotaReserved", False, "Deactivated")
    assert condition(limited, "Evicted")["reason"] == "DeactivatedDueToMaximumExecutionTimeExceeded"
    assert seconds(condition(limited, "Evicted")["lastTransitionTime"]) >= due
    assert "accumulatedPastExecutionTimeSeconds" not in limited["status"]
    assert (
        operator.metric("kueue_evicted_workloads_total", underlying_cause="MaximumExecutionTimeExceeded") == 1
    )
    eventually(lambda: cluster.find(done), None)

    cluster.patch(limited, {"spec": {"active": True}})
    runs(cluster, "limited")
    assert (cluster.phase("done"), cluster.find(done)) == ("Succeeded", None)


@pytest.mark.config(TIMERS)
def test_a_job_that_is_never_ready_blocks_others_backs_off_and_is_given_up(cluster):
    submit(cluster, "never-ready")
    workload = reaches(cluster, cluster.workload("Job/never-ready"), "PodsReady", False, "WaitForStart")
    cluster.create(job("next", queue="experiments", cpu="100m"))
    reaches(cluster, cluster.workload("Job/next"), "QuotaReserved", False, "WaitingForPodsReady")

    backdate(cluster, workload, "Admitted", 600 - 1)
    evicted = reaches(cluster, workload, "Requeued", False, "PodsReadyTimeout")
    state, evicted_at = evicted["status"]["requeueState"], condition(evicted, "Evicted")["lastTransitionTime"]
    assert (state["count"], seconds(state["requeueAt"]) - seconds(evicted_at)) == (
        1,
        pytest.approx(600, abs=1),
    )
    runs(cluster, "next")
    holds(lambda: cluster.get("Job/never-ready")["spec"]["suspend"], seconds=0.3)

    soon = {"status": {"requeueState": {"requeueAt": timestamp(time.time() + 1)}}}
    cluster.patch(workload, soon, subresource="status")
    reaches(cluster, workload, "Requeued", True, "BackoffFinished")
    runs(cluster, "never-ready")

    backdate(cluster, workload, "Admitted", 600)
    reaches(cluster, workload, "Evicted", True, "DeactivatedDueToRequeuingLimitExceeded")
    reaches(cluster, workload, "QuotaReserved", False, "Deactivated")
    has_events(cluster, workload, "EvictedDueToPodsReadyTimeoutDueToWaitForStart")
    backdate(cluster, workload, "Evicted", 3600 - 1)
    eventually(lambda: (cluster.find("Job/never-ready"), cluster.find(workload)), (None, None))


@pytest.mark.config(TIMERS)
def test_a_job_that_loses_a_pod_has_a_while_to_recover(cluster):
    cluster.apply(load("queues.yaml"), job("flaky", queue="experiments", cpu="100m"))
    workload = reaches(cluster, cluster.workload("Job/flaky"), "PodsReady", True, "Started")
    [name] = runs(cluster, "flaky")

    def set_ready(after):
        cluster.patch(f"Pod/{name}", {"metadata": {"annotations": {READY_SECONDS: after}}})

    set_ready("never")
    reaches(cluster, workload, "PodsReady", False, "WaitForRecovery")
    set_ready("0")
    reaches(cluster, workload, "PodsReady", True, "Recovered")
    set_ready("never")
    reaches(cluster, workload, "PodsReady", False, "WaitForRecovery")
    backdate(cluster, workload, "PodsReady", 300)
    evicted = reaches(cluster, workload, "Requeued", False, "PodsReadyTimeout")
    assert evicted["status"]["schedulingStats"]["evictions"][0]["underlyingCause"] == "WaitForRecovery"


@pytest.mark.parametrize("policy", ["Deactivate", "Fail"])
def test_a_job_past_its_time_limit_is_not_taken_for_one_that_waits(cluster, policy):
    queue = builders.cluster_queue(annotations={ON_TIME_LIMIT: policy}, cpu=1)
    over = builders.job("over", labels={keys.MAX_EXECUTION_TIME: "2"})
    cluster.create(builders.flavor(), queue, builders.local_queue(), over)
    waited = cluster.sluice("wait", "job/over", "--for=succeeded", "-n", cluster.namespace, check=False)
    assert waited.returncode == 1
    assert ("DeadlineExceeded" in str(cluster.get(over)["status"])) == (policy == "Fail")
    listed = cluster.sluice("list", "workloads", "-n", cluster.namespace).stdout
    assert ("FINISHED" if policy == "Fail" else "DEACTIVATED") in listed
    eventually(lambda: running(cluster), [])
