"""Jobs, CronJobs, and Workloads written by hand."""

import pytest

from e2e.support import builders as make
from e2e.support.admission import (
    await_admitted,
    await_pods,
    await_waiting,
    counts,
    relabel,
    usage,
)
from e2e.support.cluster import condition
from e2e.support.waits import eventually, holds
from sluice.api import keys


def suspended(cluster, name):
    return cluster.get(f"Job/{name}")["spec"]["suspend"]


def test_a_job_is_suspended_until_admitted_and_returns_quota_pod_by_pod(cluster):
    cluster.create(make.queues(cpu=3))
    first = make.job("first", pods=3)
    first["spec"]["template"]["metadata"]["labels"] = {make.QUEUE_LABEL: "lq"}
    assert cluster.create(first)["spec"]["suspend"]
    pods = await_pods(cluster, "Job/first", 3)
    cluster.create(make.job("second", pods=2))
    await_waiting(cluster, "Job/second", "WaitingForQuota", "needs 2, 0 free")
    assert len(cluster.list("Workload")) == 2

    cluster.finish(pods[0])
    await_waiting(cluster, "Job/second", "WaitingForQuota", "needs 2, 1 free")
    cluster.finish(pods[1])
    others = await_pods(cluster, "Job/second", 2)
    cluster.finish(pods[2])
    cluster.fail(others[0])
    for name, reason in (("first", "Succeeded"), ("second", "Failed")):
        eventually(lambda name=name: condition(cluster.workload(f"Job/{name}"), "Finished")["reason"], reason)
    eventually(lambda: (counts(cluster), usage(cluster)), ((0, 0), {}))


def test_a_cron_jobs_job_is_queued(cluster):
    job = make.job("nightly")
    template = {"metadata": {"labels": job["metadata"]["labels"]}, "spec": job["spec"]}
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": template}
    cluster.create(make.queues(cpu=1), make.manifest("batch/v1", "CronJob", "nightly", spec=spec))

    # A missed run is made up for at once.
    long_ago = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
    cluster.patch("CronJob/nightly", long_ago, subresource="status")

    [job] = eventually(lambda: cluster.owned("Job", "CronJob/nightly"))
    await_admitted(cluster, job)
    await_pods(cluster, job, 1)
    assert len(cluster.list("Workload")) == 1


def test_edits_to_a_waiting_job_reach_its_workload_and_cannot_start_it(cluster):
    cluster.create(make.queues(cpu=2), make.priority_class("high", 9), make.job("a", pods=4, queue="typo"))
    await_waiting(cluster, "Job/a", "Misconfigured", "LocalQueue typo does not exist")
    relabel(cluster, "Job/a", {make.QUEUE_LABEL: "lq", make.PRIORITY_LABEL: "high"})
    await_waiting(cluster, "Job/a", "ExceedsMaxQuota", "needs 4")
    assert cluster.workload("Job/a")["spec"]["priority"] == 9

    cluster.patch("Job/a", {"spec": {"suspend": False}})
    eventually(lambda: suspended(cluster, "a"))
    await_pods(cluster, "Job/a", 0)

    cluster.patch("Job/a", {"spec": {"parallelism": 2}})
    assert await_admitted(cluster, "Job/a")["count"] == 2
    await_pods(cluster, "Job/a", 2)


def test_a_running_job_may_shrink_and_must_queue_again_to_grow(cluster):
    cluster.create(make.flavor(nodeLabels={"kubernetes.io/os": "linux"}), make.cluster_queue(cpu=3))
    cluster.create(make.local_queue(), make.job("a", pods=2, spec={"completions": 9}))
    before = await_pods(cluster, "Job/a", 2)
    assert before[0]["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}

    cluster.patch("Job/a", {"spec": {"parallelism": 1}})
    eventually(lambda: usage(cluster), {"default/cpu": "1"})
    [kept] = await_pods(cluster, "Job/a", 1)
    assert kept["metadata"]["uid"] in [pod["metadata"]["uid"] for pod in before]

    cluster.patch("Job/a", {"spec": {"parallelism": 4}})
    await_waiting(cluster, "Job/a", "ExceedsMaxQuota", "needs 4")
    assert "nodeSelector" not in cluster.get("Job/a")["spec"]["template"]["spec"]
    cluster.patch("Job/a", {"spec": {"parallelism": 3}})
    await_pods(cluster, "Job/a", 3)
    eventually(lambda: usage(cluster), {"default/cpu": "3"})


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("kind", "propagation"),
    [("Job", "Background"), ("Job", "Foreground"), ("Job", "Orphan"), ("Workload", "Background")],
)
def test_a_jobs_pods_stay_charged_until_they_are_gone(cluster, kind, propagation):
    job = make.job("a", pod_annotations={"sandbox.sluice.dev/stop-seconds": "never"})
    cluster.create(make.queues(cpu=1), make.priority_class("high", 1), job)
    [pod] = await_pods(cluster, "Job/a", 1)
    cluster.create(make.pod("next", priority="high"))
    await_waiting(cluster, "Pod/next", "WaitingForQuota")

    cluster.delete("Job/a" if kind == "Job" else cluster.workload("Job/a"), propagationPolicy=propagation)
    if propagation == "Orphan":
        eventually(lambda: cluster.find("Job/a"), None)
    else:
        eventually(lambda: cluster.get(pod)["metadata"]["deletionTimestamp"])
    holds(lambda: cluster.gated("next"), seconds=0.5)

    cluster.delete(pod, gracePeriodSeconds=0)
    eventually(lambda: cluster.gated("next"), False)
    if kind == "Workload":
        await_waiting(cluster, "Job/a", "WaitingForQuota")
        cluster.finish("next")
        await_pods(cluster, "Job/a", 1)
    else:
        eventually(lambda: (cluster.find("Job/a"), counts(cluster)), (None, (1, 0)))


def test_a_hand_written_workload_holds_quota_until_it_is_finished_or_deleted(cluster):
    cluster.create(make.queues(cpu=4), [make.workload(name, pods=2, cpu=2) for name in "abc"])
    assert await_admitted(cluster, "Workload/a")["resourceUsage"] == {"cpu": "4"}
    await_waiting(cluster, "Workload/b", "WaitingForQuota")

    finished = {"type": "Finished", "status": "True", "reason": "Succeeded", "message": ""}
    finished["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    patch = [{"op": "add", "path": "/status/conditions/-", "value": finished}]
    cluster.patch("Workload/a", patch, subresource="status")
    await_admitted(cluster, "Workload/b")
    cluster.delete("Workload/b")
    await_admitted(cluster, "Workload/c")
    eventually(lambda: counts(cluster), (1, 0))


def test_work_takes_over_a_prebuilt_workload_that_describes_it(cluster):
    def naming(name):
        return {"labels": {keys.PREBUILT_WORKLOAD: name}}

    cluster.create(make.queues(cpu=9), make.job("early", pods=2, **naming("later")))
    cluster.create(make.workload("for-pod"), make.workload("small"))
    await_admitted(cluster, "Workload/small")
    cluster.create(make.pod("pod", **naming("for-pod")), make.job("large", pods=2, **naming("small")))
    cluster.create(make.workload("later", pods=2))

    await_pods(cluster, "Job/early", 2)
    eventually(lambda: cluster.phase("pod"), "Running")
    eventually(lambda: condition(cluster.get("Workload/small"), "Finished")["reason"], "OutOfSync")
    assert suspended(cluster, "large")
    assert len(cluster.list("Workload")) == 3
    eventually(lambda: usage(cluster), {"default/cpu": "3"})
