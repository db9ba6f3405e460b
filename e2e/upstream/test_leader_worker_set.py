"""Sluice beside the LeaderWorkerSet controller."""

import pytest

from e2e.support import builders as b
from e2e.support.frameworks import example
from e2e.support.gangs import node_fit_queues
from e2e.upstream import controllers, life_cycle
from e2e.upstream.life_cycle import (
    QUOTA,
    apart,
    await_charged,
    await_placed,
    await_running,
    eventually,
    may_run,
)

pytestmark = life_cycle.MARKS


@pytest.fixture(scope="module")
def controller(control_plane):
    with controllers.lws(control_plane):
        yield


def test_admitted_preempted_readmitted_on_another_flavor_and_deleted(cluster, nodes, tenant):
    life_cycle.admit_preempt_readmit_finish(cluster, nodes, tenant, example("LeaderWorkerSet"), 6, None)


def test_placed_under_node_fit(cluster, nodes):
    [serving] = example("LeaderWorkerSet")
    serving["spec"]["replicas"] = 1
    life_cycle.place_under_node_fit(cluster, nodes, [serving], 3)


def test_a_tenant_scales_it_while_it_runs(cluster, tenant):
    cluster.create(b.queues(**QUOTA))
    serving = tenant.create(example("LeaderWorkerSet"))
    first = await_running(cluster, 6)
    tenant.patch(serving, {"spec": {"replicas": 3}}, subresource="scale")
    await_charged(cluster, await_running(cluster, 9))
    tenant.patch(serving, {"spec": {"replicas": 1}})
    left = await_running(cluster, 3)
    await_charged(cluster, left)
    assert {pod["metadata"]["uid"] for pod in left} < {pod["metadata"]["uid"] for pod in first}
    eventually(lambda: len(cluster.owned("Workload", serving)), 1)


@pytest.mark.parametrize("surge", [0, 1])
def test_a_rolling_update_changes_the_requests_of_every_group(cluster, tenant, surge):
    [serving] = example("LeaderWorkerSet")
    rolling = {"maxSurge": surge, "maxUnavailable": 1 - surge}
    serving["spec"]["rolloutStrategy"] = {"type": "RollingUpdate", "rollingUpdateConfiguration": rolling}
    cluster.create(b.queues(**QUOTA))
    tenant.create(serving)
    await_running(cluster, 6)
    path = "/spec/leaderWorkerTemplate/{}Template/spec/containers/0/resources/requests/cpu"
    tenant.patch(
        serving,
        [{"op": "replace", "path": path.format(role), "value": "1500m"} for role in ("leader", "worker")],
    )
    eventually(lambda: [life_cycle.requests_of([pod])["cpu"] for pod in may_run(cluster)], [1.5] * 6)
    await_charged(cluster, await_running(cluster, 6))


def test_a_group_whose_pod_is_lost_is_made_again_on_its_reservation(cluster, nodes):
    nodes(b.node(f"n{index}", pods=1) for index in range(6))
    serving = cluster.create(node_fit_queues(**QUOTA), example("LeaderWorkerSet"))
    leader, worker, *_ = await_placed(cluster, serving, 6)
    cluster.delete(worker)
    eventually(lambda: cluster.get(leader)["metadata"]["uid"] != leader["metadata"]["uid"])
    await_charged(cluster, await_placed(cluster, serving, 6))


def test_the_plan_keeps_to_anti_affinity_on_a_label_that_the_controller_adds(cluster, nodes):
    nodes(b.node(f"n{index}") for index in range(6))
    [serving] = example("LeaderWorkerSet")
    for role in ("leader", "worker"):
        pod = serving["spec"]["leaderWorkerTemplate"][f"{role}Template"]["spec"]
        pod["affinity"] = apart("leaderworkerset.sigs.k8s.io/name", "serve")
    await_placed(cluster, cluster.create(node_fit_queues(**QUOTA), serving), 6)


def test_groups_with_an_exclusive_topology_each_run_in_a_rack_of_their_own(cluster, nodes):
    nodes(b.node(rack, labels={"rack": rack}) for rack in "ab")
    [serving] = example("LeaderWorkerSet")
    serving["metadata"]["annotations"] = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
    cluster.create(node_fit_queues(**QUOTA), serving)
    group = "leaderworkerset.sigs.k8s.io/group-index"
    racks = {(p["metadata"]["labels"][group], p["spec"]["nodeName"]) for p in await_running(cluster, 6)}
    assert sorted(rack for _, rack in racks) == ["a", "b"]


def test_it_is_queued_once_beside_a_default_queue(cluster):
    life_cycle.run_beside_a_default_queue(cluster, example("LeaderWorkerSet"), 6)
