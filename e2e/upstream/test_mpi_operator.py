"""Sluice beside Kubeflow's MPI Operator."""

import pytest

from e2e.support import builders as b
from e2e.support.admission import refusal
from e2e.support.frameworks import example
from e2e.support.gangs import node_fit_queues
from e2e.support.tenant import grant
from e2e.upstream import controllers, life_cycle
from e2e.upstream.life_cycle import (
    QUOTA,
    apart,
    await_condition,
    await_placed,
    await_running,
    eventually,
    may_run,
)

pytestmark = life_cycle.MARKS


@pytest.fixture(scope="module")
def controller(control_plane):
    with controllers.mpi_operator(control_plane) as program:
        yield program


def finish_launcher(cluster, work):
    """The workers run sshd, which never exits."""
    [launcher] = [pod for pod in may_run(cluster) if "launcher" in pod["metadata"]["name"]]
    cluster.finish(launcher)


def test_admitted_preempted_readmitted_on_another_flavor_and_finished(cluster, nodes, tenant):
    life_cycle.admit_preempt_readmit_finish(cluster, nodes, tenant, example("MPIJob"), 3, finish_launcher)


def test_placed_under_node_fit(cluster, nodes):
    life_cycle.place_under_node_fit(cluster, nodes, example("MPIJob"), 3)
    life_cycle.readmit_without_node_fit(cluster, 3)


def test_once_it_has_finished_its_workers_do_not_keep_the_next_job_waiting(cluster):
    first = cluster.create(b.queues(**QUOTA), example("MPIJob"))
    await_running(cluster, 3)
    cluster.create(b.pod("next", cpu=QUOTA["cpu"]))
    finish_launcher(cluster, first)
    await_condition(cluster, first, "Finished", True, "Succeeded")
    eventually(lambda: [pod["metadata"]["name"] for pod in may_run(cluster)], ["next"])


def test_workers_without_replicas_are_not_charged(cluster):
    [job] = example("MPIJob")
    del job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"]
    job = cluster.create(b.queues(**QUOTA), job)
    # The operator makes 0 of the missing number, and then refuses the job.
    eventually(lambda: "ValidationError" in {event["reason"] for event in cluster.events(job)})
    counts = {s["name"]: s["count"] for s in cluster.workload(job)["spec"]["podSets"]}
    assert counts.get("worker", 0) == 0


def test_the_operators_own_edit_role_does_not_let_a_user_grow_a_running_job(cluster, tenant, controller):
    [role] = controller.objects("user-role.yaml")
    grant(cluster, "tenant", "mpijobs-edit", role["rules"])
    job = cluster.create(b.queues(**QUOTA), example("MPIJob"))
    await_running(cluster, 3)
    grown = {"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 4}}}}
    assert "only while it is suspended" in refusal(tenant.patch, job, grown)


def test_the_plan_keeps_to_anti_affinity_on_a_label_that_the_controller_adds(cluster, nodes):
    nodes(b.node(f"n{index}") for index in range(3))
    [job] = example("MPIJob")
    pod = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]
    pod["affinity"] = apart("training.kubeflow.org/job-name", "train")
    await_placed(cluster, cluster.create(node_fit_queues(**QUOTA), job), 3)


def test_it_is_queued_once_beside_a_default_queue(cluster):
    life_cycle.run_beside_a_default_queue(cluster, example("MPIJob"), 3)


def test_workers_that_its_user_asked_to_keep_give_way_to_a_preemptor(cluster):
    [job] = example("MPIJob")
    job["spec"]["runPolicy"] = {"cleanPodPolicy": "None"}
    job = cluster.create(b.queues(life_cycle.PREEMPTING, **QUOTA), job)
    await_running(cluster, 3)
    finish_launcher(cluster, job)
    await_condition(cluster, job, "Finished", True, "Succeeded")
    life_cycle.await_charged(cluster, await_running(cluster, 2))
    life_cycle.preempt(cluster)
