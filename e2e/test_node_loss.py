"""Nodes that are drained, fail or are replaced."""

import json

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_waiting, counts, refusal, usage
from e2e.support.cluster import condition
from e2e.support.gangs import NODE_FIT, bound, members, node_fit_queues, pod_group, reasons, said
from e2e.support.waits import eventually
from e2e.support.workloads import running
from sluice.api import keys
from sluice.api.queue_annotations import ON_NODE_LOSS
from sluice.tools.sandbox.lifecycle import STOP_SECONDS

pytestmark = pytest.mark.config(
    {"sluice": {"podGroups": {"defaultTimeout": "6s"}, "stuckTerminatingAfter": "2s"}}
)

IGNORING_DRAINS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": keys.DISRUPTION_TARGET}]}]}
NEVER_STOPS = {STOP_SECONDS: "never"}


def cordon(cluster, node, cordoned=True):
    cluster.patch(f"Node/{node}", {"spec": {"unschedulable": cordoned}})


def drained_job(cluster, nodes, annotations):
    """Of two pods on two nodes. Returns the node that is drained."""
    nodes(b.node("n0", cpu=1), b.node("n1", cpu=1))
    queue = b.cluster_queue(annotations=annotations, cpu=2)
    cluster.create(b.flavor(annotations=NODE_FIT), queue, b.local_queue())
    cluster.create(b.job("train", pods=2, spec={"podFailurePolicy": IGNORING_DRAINS}))
    eventually(lambda: said(cluster, "Job/train", "PodsScheduled"), "Bound: All its pods are bound")
    node = min(bound(cluster).values())
    cluster.kubectl("drain", node)
    return node


def test_a_drained_job_says_what_it_lacks_and_goes_on(cluster, nodes):
    node = drained_job(cluster, nodes, {})
    eventually(lambda: said(cluster, "Job/train", "PodsScheduled").startswith("Replacement"), seconds=60)
    answer = json.loads(cluster.sluice("explain", "job/train", "-n", cluster.namespace, "-o", "json").stdout)
    assert "train-" in answer["nodes"]
    assert "has no node" in cluster.sluice("doctor", "--stuck-after=0", check=False).stdout
    eventually(lambda: said(cluster, "Job/train", "PodsScheduled").startswith("ReplacementStranded"))
    assert len(bound(cluster)) == 1
    cordon(cluster, node, False)
    eventually(lambda: said(cluster, "Job/train", "PodsScheduled"), "Bound: All its pods are bound")
    assert len(bound(cluster)) == 2


def test_a_queue_can_have_a_drained_job_queue_again_whole(cluster, nodes):
    misspelt = b.cluster_queue(annotations={ON_NODE_LOSS: "requeue"})
    assert "must be Wait or Requeue, not 'requeue'" in refusal(cluster.create, misspelt)
    node = drained_job(cluster, nodes, {ON_NODE_LOSS: "Requeue"})
    eventually(lambda: (counts(cluster), bound(cluster)), ((0, 1), {}), seconds=60)
    assert condition(cluster.workload("Job/train"), "Evicted")["reason"] == "NodeFailures"
    cordon(cluster, node, False)
    eventually(lambda: len(bound(cluster)), 2, seconds=60)


def test_a_node_can_be_replaced_under_its_hostname(cluster, nodes):
    nodes(b.node("old", labels={keys.HOSTNAME: "host"}), b.node("new", labels={keys.HOSTNAME: "host"}))
    cordon(cluster, "old")  # so that it is the last to change
    cluster.create(node_fit_queues(cpu=9), b.pod("during"))
    eventually(lambda: bound(cluster), {"during": "new"})
    cluster.delete("Node/old")
    cluster.create(b.pod("after"))
    eventually(lambda: bound(cluster), {"during": "new", "after": "new"})


def test_other_victims_are_taken_once_the_first_is_stuck_and_only_if_that_helps(cluster):
    cluster.create(b.queues({"preemption": {"withinClusterQueue": "LowerPriority"}}, cpu=4))
    cluster.create(
        b.priority_class("high", 9), b.priority_class("middle", 5), b.pod("other", cpu=2, priority="middle")
    )
    cluster.create(b.pod("stuck", cpu=2, annotations=NEVER_STOPS))
    eventually(lambda: running(cluster), ["other", "stuck"])
    cluster.create(b.pod("urgent", cpu=2, priority="high"))
    eventually(lambda: running(cluster), ["urgent"])
    assert "StuckTerminating" in reasons(cluster, cluster.workload("Pod/stuck"))
    eventually(lambda: usage(cluster), {"default/cpu": "4"})

    cluster.create(b.priority_class("highest", 99), b.pod("large", cpu=4, priority="highest"))
    await_waiting(cluster, "Pod/large", "WaitingForQuota")
    assert running(cluster) == ["urgent"]


def test_a_victim_with_one_stuck_pod_gives_back_the_rest_before_others_are_taken(cluster):
    cluster.create(b.queues({"preemption": {"withinClusterQueue": "LowerPriority"}}, cpu=5))
    cluster.create(
        b.priority_class("high", 9), b.priority_class("middle", 5), b.pod("other", cpu=2, priority="middle")
    )
    cluster.create(b.job("victim", pods=3))
    eventually(lambda: len(running(cluster)), 4)
    cluster.patch(f"Pod/{running(cluster)[-1]}", {"metadata": {"annotations": NEVER_STOPS}})
    cluster.create(b.pod("urgent", cpu=2, priority="high"))
    eventually(lambda: running(cluster), ["other", "urgent"])
    eventually(lambda: usage(cluster), {"default/cpu": "5"})


def test_a_gang_takes_another_node_when_its_victim_is_stuck(cluster, nodes):
    nodes(b.node("a", cpu=1), b.node("b", cpu=1))
    classes = [
        b.manifest("scheduling.k8s.io/v1", "PriorityClass", n, value=v) for n, v in (("some", 1), ("most", 9))
    ]
    cluster.create(classes, b.pod("stuck", queue=None, annotations=NEVER_STOPS))
    gang = members("g", 1, spec={"priorityClassName": "most"})
    eventually(lambda: refusal(cluster.create, gang, dry_run=True), "")
    cluster.create(b.pod("other", queue=None, spec={"priorityClassName": "some"}))
    eventually(lambda: running(cluster), ["other", "stuck"])
    cluster.create(pod_group("g", 1), gang)
    eventually(lambda: running(cluster), ["g-0"])
