"""What Sluice cannot read stays charged, and says so."""

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_waiting, refusal, usage
from e2e.support.cluster import is_true
from e2e.support.gangs import node_fit_queues, reasons, said
from e2e.support.waits import eventually
from e2e.support.workloads import running, runs

ABSURD = "1e9999"  # the API server takes it


@pytest.mark.config({"resources": {"excludeResourcePrefixes": ["memory"]}})
def test_a_job_with_an_unreadable_pod_stays_charged_over_a_restart_and_can_be_preempted(cluster, operator):
    cluster.create(b.queues({"preemption": {"withinClusterQueue": "LowerPriority"}}, cpu=2))
    cluster.create(b.priority_class("high", 9), b.job("a", pods=2, spec={"completions": 9}))
    first, _ = runs(cluster, "a", 2)
    limits = [{"type": "Container", "defaultRequest": {"memory": ABSURD}}]
    odd = cluster.create(b.manifest("v1", "LimitRange", "odd", spec={"limits": limits}))

    def defaulted():
        return "memory" in str(cluster.create(b.pod("probe", queue=None), dry_run=True)["spec"])

    eventually(defaulted)
    cluster.finish(first)
    eventually(lambda: is_true(cluster.workload("Job/a"), "Unreadable"))
    cluster.delete(odd)
    eventually(defaulted, False)
    operator.restart()
    cluster.create(b.pod("next"))
    await_waiting(cluster, "Pod/next", "WaitingForQuota")
    eventually(lambda: usage(cluster), {"default/cpu": "2"})

    cluster.create(b.pod("urgent", cpu=2, priority="high"))
    eventually(lambda: running(cluster), ["urgent"])
    eventually(lambda: is_true(cluster.workload("Job/a"), "Unreadable"), False)


def test_a_node_that_can_no_longer_be_read_takes_no_more_work(cluster, nodes):
    nodes(b.node("n"))
    assert not refusal(
        cluster.patch, "Node/n", {"status": {"allocatable": {"memory": ABSURD}}}, subresource="status"
    )
    eventually(lambda: "Unreadable" in reasons(cluster, "Node/n"))
    cluster.create(node_fit_queues(cpu=9), b.pod("p"))
    eventually(lambda: said(cluster, "Pod/p").startswith("TopologyPlacementFailed"))
    cluster.patch("Node/n", {"status": {"allocatable": {"memory": "1Gi"}}}, subresource="status")
    eventually(lambda: running(cluster), ["p"])
