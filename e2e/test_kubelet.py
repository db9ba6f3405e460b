"""The stand-in kubelet, beside the real scheduler and controllers."""

import pytest

from e2e.support.builders import job, node, pod
from e2e.support.cluster import condition, is_true
from e2e.support.waits import eventually, holds
from sluice.tools.sandbox.lifecycle import EXIT_CODE, READY_SECONDS, RUN_SECONDS, STOP_SECONDS

pytestmark = pytest.mark.no_operator


def test_a_bound_pod_runs_until_it_is_deleted(cluster):
    cluster.create(pod("a", queue=None))
    eventually(lambda: is_true(cluster.get("Pod/a"), "Ready"))
    running = cluster.get("Pod/a")
    assert running["status"]["phase"] == "Running"
    holds(lambda: cluster.get("Pod/a"), running, seconds=0.5)

    cluster.delete("Pod/a")
    eventually(lambda: cluster.find("Pod/a"), None)


@pytest.mark.parametrize(("exit_code", "outcome"), [("0", "Complete"), ("3", "Failed")])
def test_a_job_ends_as_its_annotations_say(cluster, exit_code, outcome):
    cluster.create(job("a", pods=2, queue=None, pod_annotations={RUN_SECONDS: "0", EXIT_CODE: exit_code}))
    eventually(lambda: is_true(cluster.get("Job/a"), outcome))


def test_a_pod_can_stay_unready_and_be_stuck_terminating(cluster):
    cluster.create(pod("a", queue=None, annotations={READY_SECONDS: "never", STOP_SECONDS: "never"}))
    eventually(lambda: cluster.phase("a"), "Running")
    assert condition(cluster.get("Pod/a"), "Ready")["status"] == "False"

    cluster.delete("Pod/a")
    holds(lambda: cluster.phase("a"), "Running", seconds=0.5)
    cluster.finish("a")
    eventually(lambda: cluster.find("Pod/a"), None)


def test_a_bad_annotation_is_explained_on_the_pod(cluster):
    cluster.create(pod("a", queue=None, annotations={RUN_SECONDS: "soon"}))
    assert RUN_SECONDS in eventually(lambda: cluster.get("Pod/a")["status"]["message"])

    cluster.patch("Pod/a", {"metadata": {"annotations": {RUN_SECONDS: "0"}}})
    eventually(lambda: cluster.phase("a"), "Succeeded")


def test_the_scheduler_respects_a_simulated_nodes_size(cluster, nodes):
    nodes(node("small", cpu=1))
    cluster.create(pod("a", queue=None, cpu=2))
    eventually(lambda: condition(cluster.get("Pod/a"), "PodScheduled")["reason"], "Unschedulable")

    nodes(node("large", cpu=2))
    eventually(lambda: cluster.get("Pod/a")["spec"]["nodeName"], "large")
