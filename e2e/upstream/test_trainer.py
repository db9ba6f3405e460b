"""Sluice beside Kubeflow's Trainer and the JobSet controller."""

import pytest

from e2e.support import builders as b
from e2e.support.frameworks import example
from e2e.support.gangs import node_fit_queues
from e2e.support.waits import holds
from e2e.upstream import controllers, life_cycle
from e2e.upstream.life_cycle import (
    QUOTA,
    apart,
    await_charged,
    await_condition,
    await_placed,
    await_running,
    eventually,
)

pytestmark = life_cycle.MARKS


@pytest.fixture(scope="module")
def controller(control_plane):
    with controllers.jobset(control_plane), controllers.trainer(control_plane):
        yield


def test_admitted_preempted_readmitted_on_another_flavor_and_finished(cluster, nodes, tenant):
    life_cycle.admit_preempt_readmit_finish(cluster, nodes, tenant, example("TrainJob"), 2)


def test_placed_under_node_fit(cluster, nodes):
    life_cycle.place_under_node_fit(cluster, nodes, example("TrainJob"), 2)
    life_cycle.readmit_without_node_fit(cluster, 2)


def test_it_is_charged_for_the_runtime_as_it_was_when_the_trainer_copied_it(cluster):
    runtime, train_job = example("TrainJob")
    runtime["spec"]["mlPolicy"]["numNodes"] = 4
    del train_job["spec"]["trainer"]["numNodes"]
    cluster.create(b.flavor(), b.cluster_queue(**QUOTA), runtime)
    train_job = eventually(lambda: cluster.create(train_job))
    eventually(lambda: cluster.find("JobSet/train"))
    await_condition(cluster, train_job, "QuotaReserved", False, "Misconfigured")

    cluster.patch(runtime, {"spec": {"mlPolicy": {"numNodes": 1}}})
    holds(lambda: [s["count"] for s in cluster.workload(train_job)["spec"]["podSets"]], [4], seconds=3)
    cluster.create(b.local_queue())
    await_charged(cluster, await_running(cluster, 4))


def test_the_plan_keeps_to_anti_affinity_on_a_label_that_the_controller_adds(cluster, nodes):
    nodes(b.node(f"n{index}") for index in range(2))
    runtime, train_job = example("TrainJob")
    [job] = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    job["template"]["spec"]["template"]["spec"]["affinity"] = apart("jobset.sigs.k8s.io/jobset-name", "train")
    cluster.create(node_fit_queues(**QUOTA), runtime)
    await_placed(cluster, eventually(lambda: cluster.create(train_job)), 2)


def test_it_is_queued_once_beside_a_default_queue(cluster):
    life_cycle.run_beside_a_default_queue(cluster, example("TrainJob"), 2)
