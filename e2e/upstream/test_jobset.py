"""Sluice beside the JobSet controller."""

import pytest

from e2e.support import builders as b
from e2e.support.admission import usage
from e2e.support.frameworks import example
from e2e.support.gangs import node_fit_queues
from e2e.upstream import controllers, life_cycle
from e2e.upstream.life_cycle import (
    PREEMPTING,
    QUOTA,
    apart,
    await_charged,
    await_condition,
    await_placed,
    await_running,
    eventually,
    preempt,
)

pytestmark = life_cycle.MARKS


@pytest.fixture(scope="module")
def controller(control_plane):
    with controllers.jobset(control_plane):
        yield


def test_admitted_preempted_readmitted_on_another_flavor_and_finished(cluster, nodes, tenant):
    life_cycle.admit_preempt_readmit_finish(cluster, nodes, tenant, example("JobSet"), 5)


def test_placed_under_node_fit(cluster, nodes):
    life_cycle.place_under_node_fit(cluster, nodes, example("JobSet"), 5)
    life_cycle.readmit_without_node_fit(cluster, 5)


def workers_only():
    [job_set] = example("JobSet")
    del job_set["spec"]["replicatedJobs"][0]
    return job_set, job_set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]


def test_the_plan_keeps_to_anti_affinity_on_a_label_that_the_controller_adds(cluster, nodes):
    nodes(b.node(f"n{index}") for index in range(4))
    job_set, pod = workers_only()
    pod["affinity"] = apart("jobset.sigs.k8s.io/jobset-name", "train")
    await_placed(cluster, cluster.create(node_fit_queues(**QUOTA), job_set), 4)


def test_the_plan_keeps_to_affinity_on_a_label_that_the_controller_adds(cluster, nodes):
    nodes(b.node(f"n{index}") for index in range(2))
    job_set, pod = workers_only()
    pod["affinity"] = {"podAffinity": apart("jobset.sigs.k8s.io/jobset-name", "train")["podAntiAffinity"]}
    pods = await_placed(cluster, cluster.create(node_fit_queues(**QUOTA), job_set), 4)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 1


def test_jobs_with_an_exclusive_topology_each_run_in_a_rack_of_their_own(cluster, nodes):
    nodes(b.node(rack, labels={"rack": rack}) for rack in "ab")
    job_set, _ = workers_only()
    job_set["metadata"]["annotations"] = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    cluster.create(node_fit_queues(**QUOTA), job_set)
    racks = {(p["metadata"]["labels"]["job-name"], p["spec"]["nodeName"]) for p in await_running(cluster, 4)}
    assert sorted(rack for _, rack in racks) == ["a", "b"]


def test_a_job_that_has_succeeded_returns_its_quota_and_does_not_run_again_after_a_preemption(cluster):
    job_set = cluster.create(b.queues(PREEMPTING, **QUOTA), example("JobSet"))
    driver, *workers = await_running(cluster, 5)
    cluster.finish(driver)
    await_charged(cluster, workers)
    preempt(cluster)
    cluster.finish("urgent")
    workers = await_running(cluster, 4)
    await_charged(cluster, workers)
    life_cycle.finish_pods(cluster, job_set)
    await_condition(cluster, job_set, "Finished", True, "Succeeded")


def test_a_restart_by_the_failure_policy_keeps_the_placement(cluster, nodes):
    nodes(b.node(f"n{index}", pods=1) for index in range(4))
    job_set, _ = workers_only()
    job_set["spec"]["failurePolicy"] = {"maxRestarts": 1}
    job_set["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 0
    job_set = cluster.create(node_fit_queues(**QUOTA), job_set)
    cluster.fail(await_placed(cluster, job_set, 4)[0])
    eventually(lambda: len(cluster.list("Pod", labels="jobset.sigs.k8s.io/restart-attempt=1")), 4)
    cluster.fail(await_placed(cluster, job_set, 4)[0])
    await_condition(cluster, job_set, "Finished", True, "Failed")
    eventually(lambda: usage(cluster), {})


def test_it_is_queued_once_beside_a_default_queue(cluster):
    life_cycle.run_beside_a_default_queue(cluster, example("JobSet"), 5)


def test_jobs_that_wait_for_another_to_complete_are_placed_in_their_turn(cluster, nodes):
    nodes(b.node(f"n{index}", pods=1) for index in range(5))
    [job_set] = example("JobSet")
    job_set["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "driver", "status": "Complete"}]
    job_set = cluster.create(node_fit_queues(**QUOTA), job_set)
    cluster.finish(*await_running(cluster, 1))
    await_charged(cluster, await_placed(cluster, job_set, 4))
