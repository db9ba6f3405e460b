"""Admission checks that other controllers run, and requests that other autoscalers answer."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.support.builders import KUEUE, flavor, job, manifest, pod, resource_group
from e2e.support.capacity import (
    CONSUMES,
    apply_status,
    checked_queues,
    checks,
    provisioning_check,
    stamped,
)
from e2e.support.cluster import condition, is_true
from e2e.support.waits import eventually, holds
from sluice.tools.sandbox import examples

pytestmark = pytest.mark.sandbox


def add_check(cluster, name):
    check = cluster.create(
        manifest(KUEUE, "AdmissionCheck", name, spec={"controllerName": f"example.com/{name}"})
    )
    apply_status(cluster, check, name, conditions=[stamped(type="Active", status="True", reason="Running")])


def judge(cluster, ref, name, state, **fields):
    return apply_status(
        cluster, cluster.workload(ref), name, admissionChecks=[stamped(name=name, state=state, **fields)]
    )


def states(cluster, ref):
    return {name: check["state"] for name, check in checks(cluster, ref).items()}


def await_reservation(cluster, ref):
    eventually(lambda: is_true(cluster.workload(ref), "QuotaReserved"))


def suspended(cluster, ref):
    return cluster.get(ref)["spec"]["suspend"]


def test_checks_hold_retry_reject_and_change_the_pods(cluster):
    for name in ("budget", "scan", "spot"):
        add_check(cluster, name)
    default, queue, local = checked_queues("budget", "scan", {"name": "spot", "onFlavors": ["spot"]})
    queue["spec"]["resourceGroups"] = [resource_group({"default": {"cpu": 1}, "spot": {"cpu": 1}})]
    cluster.create(default, flavor("spot"), queue, local, job("a"))
    await_reservation(cluster, "Job/a")
    cluster.create(pod("b"))
    eventually(lambda: states(cluster, "Pod/b"), dict.fromkeys(["budget", "scan", "spot"], "Pending"))
    assert states(cluster, "Job/a") == {"budget": "Pending", "scan": "Pending"}

    judge(
        cluster,
        "Job/a",
        "budget",
        "Ready",
        podSetUpdates=[{"name": "main", "labels": {"paid-by": "research"}}],
    )
    eventually(
        lambda: condition(cluster.workload("Job/a"), "Admitted")["message"], "Waiting for the checks scan"
    )
    assert suspended(cluster, "Job/a")
    judge(cluster, "Job/a", "scan", "Ready")
    eventually(
        lambda: [p["metadata"]["labels"]["paid-by"] for p in cluster.owned("Pod", "Job/a")], ["research"]
    )

    judge(cluster, "Job/a", "scan", "Retry", requeueAfterSeconds=3600, message="the scanner is down")
    eventually(lambda: "admission" not in cluster.workload("Job/a")["status"])
    evicted = cluster.workload("Job/a")
    assert "the scanner is down" in condition(evicted, "Evicted")["message"]
    assert (
        evicted["status"]["requeueState"]["requeueAt"] > condition(evicted, "Evicted")["lastTransitionTime"]
    )
    assert (suspended(cluster, "Job/a"), checks(cluster, "Job/a")["scan"]["retryCount"]) == (True, 1)
    assert "paid-by" not in cluster.get("Job/a")["spec"]["template"]["metadata"]["labels"]
    holds(
        lambda: (is_true(cluster.workload("Job/a"), "QuotaReserved"), states(cluster, "Job/a")["budget"]),
        (False, "Pending"),
    )

    cluster.create(job("c"))
    await_reservation(cluster, "Job/c")
    judge(cluster, "Job/c", "budget", "Rejected", message="no funds")
    eventually(
        lambda: condition(cluster.workload("Job/c"), "Evicted")["reason"], "DeactivatedDueToAdmissionCheck"
    )
    assert cluster.workload("Job/c")["spec"]["active"] is False
    assert cluster.gated("b")


def test_sluice_and_another_controller_never_overwrite_each_other(cluster):
    add_check(cluster, "theirs")
    cluster.create(
        provisioning_check("queued.example.com"), checked_queues("capacity", "theirs", cpu=1), job("j")
    )
    [request] = eventually(lambda: cluster.list("ProvisioningRequest"))
    workload = cluster.workload("Job/j")

    def estimate():
        """Each of these makes Sluice write its own entry in the same list."""
        for minutes in range(20, 0, -1):
            waiting = stamped(
                type="Provisioned", status="False", reason="Queued", message=f"in {minutes} min"
            )
            apply_status(cluster, request, "provider", conditions=[waiting])

    with ThreadPoolExecutor() as pool:
        estimating = pool.submit(estimate)
        for number in range(20):
            entry = stamped(name="theirs", state="Pending", message=f"step {number}")
            apply_status(cluster, workload, "theirs", admissionChecks=[entry])
            assert checks(cluster, "Job/j")["theirs"] == entry
        estimating.result()
    eventually(
        lambda: [check["message"] for check in checks(cluster, "Job/j").values()], ["in 1 min", "step 19"]
    )
    assert cluster.workload("Job/j")["status"]["admission"] == workload["status"]["admission"]

    judge(cluster, "Job/j", "theirs", "Ready")
    apply_status(
        cluster, request, "provider", conditions=[stamped(type="Provisioned", status="True", reason="Done")]
    )
    [started] = eventually(lambda: cluster.owned("Pod", "Job/j"))
    assert started["metadata"]["annotations"][CONSUMES] == request["metadata"]["name"]

    apply_status(
        cluster,
        request,
        "reclaimer",
        conditions=[stamped(type="CapacityRevoked", status="True", reason="Over")],
    )
    eventually(
        lambda: (suspended(cluster, "Job/j"), cluster.workload("Job/j")["spec"]["active"]), (True, False)
    )
    eventually(lambda: cluster.list("ProvisioningRequest") + cluster.list("PodTemplate"), [])


def test_a_provisioning_check_is_active_only_with_its_settings(cluster):
    check, config = provisioning_check("queued.example.com")
    cluster.create(check, checked_queues("capacity", cpu=1), pod("p"))
    eventually(lambda: condition(cluster.get(check), "Active")["reason"], "BadParametersRef")
    eventually(
        lambda: condition(cluster.get("ClusterQueue/cq"), "Active")["reason"], "AdmissionCheckInactive"
    )

    cluster.create(config)
    [template] = eventually(lambda: cluster.list("PodTemplate"))
    assert "schedulingGates" not in template["template"]["spec"]
    cluster.delete("Pod/p")
    eventually(lambda: cluster.list("ProvisioningRequest") + cluster.list("PodTemplate"), [])


def test_the_example_of_a_custom_check_works(cluster):
    cluster.create(
        examples.load("approval-check.yaml"), job("good", queue="approved"), job("bad", queue="approved")
    )
    argv = [sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces"]
    with subprocess.Popen([*argv, examples.DIRECTORY / "approval_check.py"], env=cluster.env) as process:
        try:
            for name, verdict in (("good", "yes"), ("bad", "no")):
                await_reservation(cluster, f"Job/{name}")
                assert suspended(cluster, f"Job/{name}")
                approval = {"metadata": {"annotations": {"example.com/approved": verdict}}}
                cluster.patch(cluster.workload(f"Job/{name}"), approval)
            eventually(lambda: suspended(cluster, "Job/good"), False)
            eventually(lambda: cluster.workload("Job/bad")["spec"]["active"], False)
        finally:
            process.kill()
