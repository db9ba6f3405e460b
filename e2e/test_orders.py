"""The annotations that order a queue and its victims. The orders themselves are tested on the scheduler."""

import json
import time

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_waiting, refusal
from e2e.support.tenant import RBAC, binding, signed_in, tenant_of
from e2e.support.waits import eventually
from e2e.support.workloads import backdate, has_events, running, runs
from sluice.api import keys
from sluice.api.conditions import timestamp

pytestmark = pytest.mark.sandbox


def test_wfp_lets_a_short_job_pass_a_long_one(cluster):
    misspelt = b.cluster_queue(annotations={"sluice.dev/order": "fastest"})
    assert "must be FIFO or WFP, not 'fastest'" in refusal(cluster.create, misspelt)
    queue = b.cluster_queue(cpu=1, annotations={"sluice.dev/order": "WFP"})
    cluster.create(b.flavor(), queue, b.local_queue(), b.job("first"))
    [first] = runs(cluster, "first")
    for name, limit in ("long", "500000"), ("short", "600"):
        cluster.create(b.job(name, labels={keys.MAX_EXECUTION_TIME: limit}))
        await_waiting(cluster, f"Job/{name}", "WaitingForQuota")
    explain = "explain", "job/long", "-n", cluster.namespace, "-o", "json"
    eventually(lambda: json.loads(cluster.sluice(*explain).stdout)["position"], 1)
    cluster.finish(first)
    runs(cluster, "short")
    assert not running(cluster, "job-name=long")


def test_work_that_reports_a_checkpoint_is_the_cheapest_victim(cluster, tmp_path):
    queue = b.cluster_queue(
        cpu=2,
        annotations={"sluice.dev/victim-order": "LeastLostWork"},
        spec={"preemption": {"withinClusterQueue": "LowerPriority"}},
    )
    rule = {
        "apiGroups": ["batch"],
        "resources": ["jobs"],
        "resourceNames": ["train"],
        "verbs": ["get", "patch"],
    }
    cluster.create(b.flavor(), queue, b.local_queue(), b.priority_class("urgent", 9))
    cluster.create(b.manifest("v1", "ServiceAccount", "trainer"), binding("trainer", "Role", "checkpoints"))
    cluster.create(b.manifest(f"{RBAC}/v1", "Role", "checkpoints", rules=[rule]))

    def report(client, ref, value):
        client.patch(ref, {"metadata": {"annotations": {keys.LAST_CHECKPOINT: value}}})

    with tenant_of(cluster, tmp_path) as tenant, signed_in(cluster, "trainer", tmp_path) as trainer:
        tenant.create(b.job("train"), b.pod("newer"))
        runs(cluster, "train")
        eventually(lambda: cluster.phase("newer"), "Running")
        for ref, seconds in ("Job/train", 7200), ("Pod/newer", 3600):
            for kind in "QuotaReserved", "Admitted":
                backdate(cluster, cluster.workload(ref), kind, seconds)
        report(trainer, "Job/train", "today")
        has_events(cluster, "Job/train", "CheckpointIgnored")
        report(trainer, "Job/train", timestamp(time.time()))
        report(tenant, "Pod/newer", timestamp(time.time() + 3600))
        has_events(cluster, "Pod/newer", "CheckpointIgnored")

    cluster.create(b.job("urgent", priority="urgent"))
    runs(cluster, "urgent")
    assert not running(cluster, "job-name=train")
    assert cluster.phase("newer") == "Running"
