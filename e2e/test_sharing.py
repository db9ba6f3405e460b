"""Preemption, cohorts and fair sharing, as users see them. The rules themselves are tested on the scheduler."""

import pytest

from e2e.support.builders import job, node, pod, priority_class, queues
from e2e.support.cluster import condition
from e2e.support.waits import eventually, holds
from e2e.support.workloads import cpu_usage, has_events, reaches, running, runs
from sluice.tools.sandbox.examples import load

pytestmark = pytest.mark.sandbox

[FAIR] = load("config/fair-sharing.yaml")
FAIR["admissionFairSharing"]["usageSamplingInterval"] = "1s"
STOP_SECONDS = "sandbox.sluice.dev/stop-seconds"


def test_a_preempted_job_gets_its_template_back_and_restarts_on_another_flavor(cluster, operator, nodes):
    nodes(*(node(pool, labels={"pool": pool}) for pool in ("reserved", "spot")))
    cluster.apply(load("sharing/preemption.yaml"))
    cluster.create(job("low", queue="training", pods=2, cpu=2))
    assert cluster.get(f"Pod/{runs(cluster, 'low', 2)[0]}")["spec"]["nodeName"] == "reserved"

    cluster.create(job("high", queue="training", priority="urgent", cpu=4))
    assert cluster.get(f"Pod/{runs(cluster, 'high')[0]}")["spec"]["nodeName"] == "reserved"
    victim = reaches(cluster, cluster.workload("Job/low"), "Evicted", False, "QuotaReserved")
    assert [cluster.get(f"Pod/{name}")["spec"]["nodeName"] for name in runs(cluster, "low", 2)] == [
        "spot"
    ] * 2
    restarted = cluster.get("Job/low")
    assert "tolerations" not in restarted["spec"]["template"]["spec"]
    assert not restarted["status"].get("failed")

    assert condition(victim, "Requeued")["reason"] == "Preempted"
    assert cluster.workload("Job/high")["metadata"]["name"] in condition(victim, "Preempted")["message"]
    assert victim["status"]["schedulingStats"]["evictions"] == [
        {"reason": "Preempted", "underlyingCause": "", "count": 1}
    ]
    has_events(cluster, victim, "Preempted", "EvictedDueToPreempted")
    has_events(cluster, "Job/low", "Stopped")
    preemptions = {"preempting_cluster_queue": "training", "reason": "InClusterQueue"}
    assert operator.metric("kueue_preempted_workloads_total", **preemptions) == 1
    for name in (
        "evicted_workloads_total",
        "evicted_workloads_once_total",
        "workload_eviction_latency_seconds_count",
    ):
        assert operator.metric(f"kueue_{name}", cluster_queue="training", reason="Preempted") == 1


def test_a_victim_that_is_stuck_terminating_is_named_and_holds_up_nobody_else(cluster, operator):
    cluster.create(queues({"preemption": {"withinClusterQueue": "LowerPriority"}}, cpu=4, memory="4Gi"))
    cluster.create(priority_class("high", 9), pod("stuck", annotations={STOP_SECONDS: "never"}, cpu=4))
    eventually(lambda: running(cluster), ["stuck"])

    cluster.create(pod("urgent", priority="high", cpu=4))
    victim = reaches(cluster, cluster.workload("Pod/stuck"), "Preempted", True, "InClusterQueue")
    eventually(lambda: cluster.get("Pod/stuck")["metadata"]["deletionTimestamp"])
    assert (
        condition(cluster.get("Pod/stuck"), "TerminationTarget")["reason"] == "WorkloadEvictedDueToPreempted"
    )
    preemptor = cluster.workload("Pod/urgent")
    reaches(cluster, preemptor, "QuotaReserved", False, "WaitingForPreemptedWorkloads")

    operator.kill()
    operator.start()
    cluster.create(pod("rival", cpu=1), pod("bystander", memory="1Gi"))
    eventually(lambda: running(cluster), ["bystander"])
    eventually(
        lambda: victim["metadata"]["name"] in condition(cluster.get(preemptor), "QuotaReserved")["message"]
    )
    assert cluster.gated("urgent")

    cluster.delete("Pod/stuck", gracePeriodSeconds=0)
    eventually(lambda: running(cluster), ["bystander", "urgent"])
    assert cluster.gated("rival")
    eventually(lambda: cluster.find(victim), None)


def test_nobody_else_is_preempted_when_a_victims_workload_goes_before_its_pod(cluster):
    cluster.create(queues({"preemption": {"withinClusterQueue": "LowerPriority"}}, cpu=2))
    cluster.create(priority_class("high", 9), priority_class("middle", 5), pod("other", priority="middle"))
    cluster.create(pod("victim", annotations={STOP_SECONDS: "never"}))
    eventually(lambda: running(cluster), ["other", "victim"])
    cluster.create(pod("urgent", priority="high"))
    eventually(lambda: running(cluster), ["other"])

    cluster.delete(cluster.workload("Pod/victim"))
    holds(lambda: running(cluster), ["other"], seconds=0.5)
    cluster.delete("Pod/victim", gracePeriodSeconds=0)
    eventually(lambda: running(cluster), ["other", "urgent"])


def test_a_cohort_lends_and_reclaims_and_a_cycle_stops_only_its_own_queues(cluster):
    cluster.apply(load("sharing/cohort.yaml"))
    cluster.create(job("wide", queue="vision", cpu=9))
    runs(cluster, "wide")
    cluster.create(pod("beyond", queue="vision", cpu=1))
    eventually(lambda: cpu_usage(cluster, "vision"), ("9", "5"))
    reaches(cluster, cluster.workload("Pod/beyond"), "QuotaReserved", False, "WaitingForQuota")
    cluster.delete("Pod/beyond")

    cluster.create(job("owner", queue="speech", cpu=4))
    runs(cluster, "owner")
    reaches(cluster, cluster.workload("Job/wide"), "Preempted", True, "InCohortReclamation")
    eventually(lambda: cpu_usage(cluster, "vision"), ("0", "0"))

    cluster.patch("Cohort/company", {"spec": {"parentName": "labs"}})
    eventually(lambda: "cycle" in condition(cluster.get("ClusterQueue/speech"), "Active")["message"])
    cluster.create(pod("inside", queue="vision"), queues(cpu=1), pod("outside"))
    eventually(lambda: cluster.phase("outside"), "Running")
    reaches(cluster, cluster.workload("Pod/inside"), "QuotaReserved", False, "Suspended")
    runs(cluster, "owner")

    cluster.patch("Cohort/company", {"spec": {"parentName": None}})
    eventually(lambda: cluster.phase("inside"), "Running")


@pytest.mark.config(FAIR)
def test_fair_sharing_splits_a_cohort_by_weight(cluster, operator):
    def shares():
        found = (cluster.get(f"ClusterQueue/{name}") for name in ("product", "interns"))
        return [queue["status"]["fairSharing"]["weightedShare"] for queue in found]

    cluster.apply(load("sharing/fair-sharing.yaml"))
    cluster.create(pod(f"intern-{n}", queue="interns", cpu=2) for n in range(4))
    eventually(shares, [0, 1000])

    cluster.create(pod(f"product-{n}", queue="product", cpu=2) for n in range(4))
    eventually(shares, [250, 250])
    # A share counts reserved quota, so a status can show it before the last admission is written.
    eventually(
        lambda: [cpu_usage(cluster, name) for name in ("product", "interns")], [("6", "6"), ("2", "2")]
    )
    assert operator.metric("kueue_cluster_queue_weighted_share", cluster_queue="product") == 250
    assert operator.metric("kueue_preempted_workloads_total", reason="InCohortFairSharing") == 3
    assert cluster.get("Cohort/pool")["status"]["fairSharing"] == {"weightedShare": 0}


@pytest.mark.config(FAIR)
def test_the_local_queue_that_used_less_goes_first_even_after_a_restart(cluster, operator):
    def consumed():
        status = cluster.get("LocalQueue/nightly")["status"]
        return status["fairSharing"]["admissionFairSharingStatus"]["consumedResources"]["cpu"]

    cluster.apply(load("sharing/admission-fair-sharing.yaml"))
    cluster.create(priority_class("high", 9), pod("first", queue="nightly", cpu=4))
    eventually(lambda: consumed() not in ("0", "0m"))
    cluster.create(
        pod("again", queue="nightly", priority="high", cpu=4), pod("modest", queue="notebooks", cpu=4)
    )
    cluster.workload("Pod/again"), cluster.workload("Pod/modest")

    operator.kill()
    cluster.finish("first")
    operator.start()
    eventually(lambda: running(cluster), ["modest"])
    assert cluster.gated("again")
    assert operator.metric("kueue_local_queue_admission_fair_sharing_usage", name="nightly") > 0
