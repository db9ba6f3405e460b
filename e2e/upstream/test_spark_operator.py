"""Sluice beside the Spark operator, with Spark's own spark-submit and driver."""

from pathlib import Path

import pytest

from e2e.support import builders as b
from e2e.support.admission import usage
from e2e.support.frameworks import example
from e2e.support.gangs import node_fit_queues
from e2e.support.tenant import grant
from e2e.support.waits import holds
from e2e.upstream import controllers, life_cycle
from e2e.upstream.life_cycle import QUOTA, apart, await_charged, await_placed, await_running
from e2e.upstream.spark_driver import drivers

pytestmark = life_cycle.MARKS


@pytest.fixture(scope="module")
def controller(control_plane):
    if not Path(home := controllers.spark_environment()["SPARK_HOME"]).is_dir():
        pytest.skip(f"{home} is missing")
    with controllers.spark_operator(control_plane):
        yield


@pytest.fixture(autouse=True)
def _drivers(control_plane, cluster):
    cluster.create(b.manifest("v1", "ServiceAccount", "spark"))
    resources = ["pods", "configmaps", "services", "persistentvolumeclaims"]
    grant(cluster, "spark", "driver", [{"apiGroups": [""], "resources": resources, "verbs": ["*"]}])
    with drivers(control_plane, cluster):
        yield


def finish_driver(cluster, application):
    cluster.finish("train-driver")


def test_admitted_preempted_readmitted_on_another_flavor_and_finished(cluster, nodes, tenant):
    life_cycle.admit_preempt_readmit_finish(
        cluster, nodes, tenant, example("SparkApplication"), 3, finish_driver
    )


def test_placed_under_node_fit(cluster, nodes):
    life_cycle.place_under_node_fit(cluster, nodes, example("SparkApplication"), 3)


def test_gpus_that_only_the_spark_configuration_asks_for_are_charged(cluster):
    [application] = example("SparkApplication")
    application["spec"]["sparkConf"] = {
        "spark.executor.resource.gpu.amount": "1",
        "spark.executor.resource.gpu.vendor": "nvidia.com",
        "spark.executor.resource.gpu.discoveryScript": "/opt/spark/getGpusResources.sh",
    }
    cluster.create(b.queues(**QUOTA, gpu=8), application)
    await_charged(cluster, await_running(cluster, 3))
    assert usage(cluster)["default/nvidia.com/gpu"] == "2"


def test_without_instances_it_is_charged_for_the_one_executor_that_the_operator_gives_it(cluster):
    [application] = example("SparkApplication")
    del application["spec"]["executor"]["instances"]
    cluster.create(b.queues(**QUOTA), application)
    await_charged(cluster, await_running(cluster, 2))


def test_a_tenant_sets_the_time_to_live_while_it_runs(cluster, tenant):
    application = cluster.create(b.queues(**QUOTA), example("SparkApplication"))
    pods = [pod["metadata"]["uid"] for pod in await_running(cluster, 3)]
    tenant.patch(application, {"spec": {"timeToLiveSeconds": 600}})
    holds(lambda: [pod["metadata"]["uid"] for pod in life_cycle.may_run(cluster)], pods, seconds=2)


def test_the_plan_keeps_to_anti_affinity_on_a_label_that_spark_adds(cluster, nodes):
    nodes(b.node(f"n{index}") for index in range(2))
    [application] = example("SparkApplication")
    application["spec"]["executor"]["affinity"] = apart("spark-role", "executor")
    await_placed(cluster, cluster.create(node_fit_queues(**QUOTA), application), 3)


def test_it_is_queued_once_beside_a_default_queue(cluster):
    life_cycle.run_beside_a_default_queue(cluster, example("SparkApplication"), 3)
