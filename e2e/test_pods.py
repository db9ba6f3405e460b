"""Lone pods, from the gate to the return of their quota."""

import pytest

from e2e.support import builders as make
from e2e.support.admission import (
    await_admitted,
    await_waiting,
    counts,
    relabel,
    released,
    usage,
)
from e2e.support.cluster import condition
from e2e.support.waits import eventually, holds
from sluice.api import keys
from sluice.kube.client import ApiError

SLOW_TO_STOP = {"sandbox.sluice.dev/stop-seconds": "never"}


def test_a_pod_waits_in_numbers_and_quota_returns_however_a_pod_goes(cluster):
    cluster.create(make.queues(cpu=3))
    first = cluster.create(make.pod("a", cpu=2))
    assert first["spec"]["schedulingGates"] == [{"name": keys.ADMISSION_GATE}]
    assert await_admitted(cluster, "Pod/a")["resourceUsage"] == {"cpu": "2"}
    name = keys.workload_name("Pod", "", "a", first["metadata"]["uid"])
    assert cluster.workload("Pod/a")["metadata"]["name"] == name

    cluster.create([make.pod(name, cpu=2) for name in "bcde"])
    await_waiting(cluster, "Pod/b", "WaitingForQuota", "lacks cpu: needs 2, 1 free")
    eventually(lambda: [counts(cluster), counts(cluster, "LocalQueue/lq")], [(1, 4)] * 2)
    assert usage(cluster) == usage(cluster, "LocalQueue/lq") == {"default/cpu": "2"}

    cluster.delete("Pod/d")
    for end, ending, following in (
        (cluster.finish, "a", "b"),
        (cluster.fail, "b", "c"),
        (cluster.delete, "c", "e"),
    ):
        eventually(lambda ending=ending: cluster.phase(ending), "Running")
        end(f"Pod/{ending}")
        eventually(lambda: released(cluster), {following})
    assert [condition(cluster.workload(f"Pod/{name}"), "Finished")["reason"] for name in "ab"] == [
        "Succeeded",
        "Failed",
    ]
    eventually(lambda: (counts(cluster), len(cluster.list("Workload"))), ((1, 0), 3))


def test_other_gates_stay_and_a_pod_that_arrives_gated_is_taken_as_it_is(cluster):
    foreign, own = {"name": "example.com/hold"}, {"name": keys.ADMISSION_GATE}
    cluster.create(make.queues(cpu=3), make.pod("a", spec={"schedulingGates": [foreign]}))
    ready_made = make.pod("b" * 253, labels={keys.MANAGED: "true"}, spec={"schedulingGates": [own]})
    assert cluster.create(ready_made)["metadata"]["annotations"].keys() == {keys.SUBMITTER}
    assert "schedulingGates" not in cluster.create(make.pod("plain", queue=None))["spec"]

    eventually(lambda: cluster.get("Pod/a")["spec"]["schedulingGates"], [foreign])
    eventually(lambda: released(cluster), {"b" * 253, "plain"})
    eventually(lambda: counts(cluster), (2, 0))


def test_priority_comes_from_either_kind_of_class_then_the_order_of_arrival(cluster):
    pod_class = make.manifest("scheduling.k8s.io/v1", "PriorityClass", "middle", value=50)
    cluster.create(make.queues(cpu=1), make.priority_class("high", 100), pod_class, make.pod("blocker"))
    await_admitted(cluster, "Pod/blocker")
    cluster.create(make.pod("z-early"), make.pod("a-late"), make.pod("high", priority="high"))
    cluster.create(make.pod("middle", spec={"priorityClassName": "middle"}), make.pod("top", priority="top"))
    await_waiting(cluster, "Pod/top", "Misconfigured", "WorkloadPriorityClass top does not exist")
    cluster.create(make.priority_class("top", 200))
    await_waiting(cluster, "Pod/top", "WaitingForQuota")
    eventually(lambda: counts(cluster), (1, 5))

    for name in ("blocker", "top", "high", "middle", "z-early", "a-late"):
        eventually(lambda: released(cluster), {name})
        cluster.finish(name)


def test_strict_fifo_blocks_behind_its_head_until_the_strategy_changes(cluster):
    cluster.create(make.queues({"queueingStrategy": "StrictFIFO"}, cpu=3), make.pod("a", cpu=2))
    cluster.create(make.pod("large", cpu=2), make.pod("small", cpu=1))
    await_waiting(cluster, "Pod/small", "WaitingForQuota", "wait its turn")
    eventually(lambda: released(cluster), {"a"})

    cluster.patch("ClusterQueue/cq", {"spec": {"queueingStrategy": "BestEffortFIFO"}})
    eventually(lambda: released(cluster), {"a", "small"})


def test_each_resource_group_gives_the_first_flavor_that_suits_and_has_room(cluster):
    taint = {"key": "spot", "value": "true", "effect": "NoSchedule"}
    toleration = {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}
    groups = [
        make.resource_group({"spot": {"cpu": 9}, "east": {"cpu": 1}, "west": {"cpu": 9}}),
        make.resource_group({"a100": {"gpu": 1}}),
    ]
    cluster.create([make.flavor(zone, nodeLabels={"zone": zone}) for zone in ("east", "west")])
    cluster.create(make.flavor("spot", nodeTaints=[taint]))
    cluster.create(make.flavor("a100", nodeLabels={"gpu": "a100"}, tolerations=[toleration]))
    cluster.create(make.cluster_queue(spec={"resourceGroups": groups}), make.local_queue())

    for name, options, flavors in (
        ("picky", {"spec": {"nodeSelector": {"zone": "west"}}}, {"cpu": "west"}),
        ("tolerant", {"spec": {"tolerations": [taint]}}, {"cpu": "spot"}),
        ("first", {}, {"cpu": "east"}),
        ("trainer", {"cpu": 1, "gpu": 1}, {"cpu": "west", "nvidia.com/gpu": "a100"}),
    ):
        cluster.create(make.pod(name, **options))
        assert await_admitted(cluster, f"Pod/{name}")["flavors"] == flavors
    eventually(lambda: cluster.gated("trainer"), False)
    trainer = cluster.get("Pod/trainer")
    assert trainer["spec"]["nodeSelector"] == {"zone": "west", "gpu": "a100"}
    assert toleration in trainer["spec"]["tolerations"]
    assert trainer["metadata"]["labels"][keys.CLUSTER_QUEUE] == "cq"

    cluster.create(make.pod("lost", spec={"nodeSelector": {"zone": "north"}}), make.pod("greedy", gpu=2))
    cluster.create(make.pod("uncovered", memory="1Gi"))
    await_waiting(cluster, "Pod/lost", "NoMatchingFlavor")
    await_waiting(cluster, "Pod/greedy", "ExceedsMaxQuota", "needs 2, at most 1 possible")
    await_waiting(cluster, "Pod/uncovered", "NoMatchingFlavor", "no quota for memory")
    cluster.patch("Pod/lost", [{"op": "add", "path": "/spec/tolerations/-", "value": taint}])
    assert await_admitted(cluster, "Pod/lost")["flavors"] == {"cpu": "spot"}


@pytest.mark.sandbox
def test_a_pod_stays_charged_without_its_workload_and_while_it_terminates(cluster):
    cluster.create(make.queues(cpu=1), make.pod("a", annotations=SLOW_TO_STOP), make.pod("b"))
    eventually(lambda: cluster.phase("a"), "Running")
    await_waiting(cluster, "Pod/b", "WaitingForQuota")

    for name in "ab":
        old = cluster.workload(f"Pod/{name}")
        cluster.delete(old)
        assert cluster.workload(f"Pod/{name}")["metadata"]["uid"] != old["metadata"]["uid"]
    await_admitted(cluster, "Pod/a")
    await_waiting(cluster, "Pod/b", "WaitingForQuota")
    assert "deletionTimestamp" not in cluster.get("Pod/a")["metadata"]

    cluster.delete("Pod/a", gracePeriodSeconds=600, propagationPolicy="Foreground")
    holds(lambda: cluster.gated("b"))
    cluster.delete("Pod/a", gracePeriodSeconds=0)
    eventually(lambda: released(cluster), {"b"})


def test_relabelling_moves_a_waiting_pod_and_never_frees_a_running_one(cluster):
    cluster.create(make.queues(cpu=1), make.cluster_queue("other", cpu=1), make.local_queue("other", "other"))
    cluster.create(make.pod("a"), make.pod("b"))
    eventually(lambda: cluster.phase("a"), "Running")
    await_waiting(cluster, "Pod/b", "WaitingForQuota")

    with pytest.raises(ApiError, match="must stay until the pod has ended"):
        relabel(cluster, "Pod/a", None)
    relabel(cluster, "Pod/a", {make.QUEUE_LABEL: "other", keys.POD_SET: None, keys.CLUSTER_QUEUE: None})
    relabel(cluster, "Pod/b", {make.QUEUE_LABEL: "other"})
    eventually(lambda: [counts(cluster), counts(cluster, "ClusterQueue/other")], [(1, 0)] * 2)

    cluster.finish("a")
    eventually(lambda: counts(cluster), (0, 0))
    eventually(lambda: condition(cluster.workload("Pod/a"), "Finished")["reason"], "Succeeded")
    relabel(cluster, "Pod/a", None)
