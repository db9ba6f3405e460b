"""Queues and flavors that come, change and go while in use, and which work reaches them."""

import pytest

from e2e.support import builders as make
from e2e.support.admission import (
    TUNED,
    await_active,
    await_admitted,
    await_pods,
    await_waiting,
    counts,
    relabel,
    released,
    usage,
)
from e2e.support.waits import eventually, holds


def set_quota(cluster, **flavors):
    group = make.resource_group({name: {"cpu": cpu} for name, cpu in flavors.items()})
    cluster.patch("ClusterQueue/cq", {"spec": {"resourceGroups": [group]}})


def test_queues_may_arrive_after_their_pods(cluster):
    cluster.create(make.pod("a"))
    await_waiting(cluster, "Pod/a", "Misconfigured", "LocalQueue lq does not exist")
    cluster.create(make.local_queue())
    await_waiting(cluster, "Pod/a", "Misconfigured", "ClusterQueue cq does not exist")
    await_active(cluster, "LocalQueue/lq", "ClusterQueueDoesNotExist")
    cluster.create(make.cluster_queue(cpu=1))
    await_active(cluster, "ClusterQueue/cq", "FlavorNotFound")
    await_active(cluster, "LocalQueue/lq", "ClusterQueueIsInactive")
    eventually(lambda: counts(cluster), (0, 1))

    cluster.create(make.flavor())
    eventually(lambda: released(cluster), {"a"})
    await_active(cluster, "LocalQueue/lq")


def test_edits_to_quota_and_flavors_stop_nothing_that_runs(cluster):
    cluster.create(make.queues(cpu=1), make.flavor("new"), [make.pod(name) for name in "abcd"])
    await_waiting(cluster, "Pod/b", "WaitingForQuota")
    set_quota(cluster, default=2)
    eventually(lambda: released(cluster), {"a", "b"})

    set_quota(cluster, default=1)
    eventually(lambda: cluster.get("ClusterQueue/cq")["status"]["conditions"][0]["observedGeneration"], 3)
    cluster.finish("a")
    eventually(lambda: counts(cluster), (1, 2))

    cluster.patch("ResourceFlavor/new", {"spec": {"nodeLabels": {"pool": "new"}}})
    cluster.delete("ResourceFlavor/default")
    holds(lambda: cluster.find("ResourceFlavor/default"), seconds=0.3)
    set_quota(cluster, new=1)
    eventually(lambda: cluster.find("ResourceFlavor/default"), None)
    eventually(lambda: released(cluster), {"b", "c"})
    assert cluster.get("Pod/c")["spec"]["nodeSelector"] == {"pool": "new"}
    for queue in ("ClusterQueue/cq", "LocalQueue/lq"):
        eventually(lambda queue=queue: usage(cluster, queue), {"default/cpu": "1", "new/cpu": "1"})


def test_a_deleted_cluster_queue_waits_for_its_work_and_admits_no_more(cluster):
    cluster.create(make.queues(cpu=2), make.pod("a"))
    await_admitted(cluster, "Pod/a")
    eventually(lambda: cluster.get("ClusterQueue/cq")["metadata"]["finalizers"])
    cluster.delete("ClusterQueue/cq")
    await_active(cluster, "ClusterQueue/cq", "Terminating")
    cluster.create(make.pod("b"))
    await_waiting(cluster, "Pod/b", "Suspended")

    cluster.finish("a")
    eventually(lambda: cluster.find("ClusterQueue/cq"), None)
    await_waiting(cluster, "Pod/b", "Misconfigured", "ClusterQueue cq does not exist")
    await_active(cluster, "LocalQueue/lq", "ClusterQueueDoesNotExist")


def test_queues_that_are_removed_and_made_again_remember_what_runs(cluster):
    cluster.create(make.queues(cpu=1), make.pod("a"), make.pod("b"))
    eventually(lambda: counts(cluster), (1, 1))
    cluster.delete("LocalQueue/lq")
    await_waiting(cluster, "Pod/b", "Misconfigured", "LocalQueue lq does not exist")
    eventually(lambda: counts(cluster), (1, 0))
    cluster.delete("ClusterQueue/cq")
    cluster.patch("ClusterQueue/cq", {"metadata": {"finalizers": None}})

    cluster.create(make.local_queue(), make.cluster_queue(cpu=1))
    await_waiting(cluster, "Pod/b", "WaitingForQuota", "0 free")
    eventually(lambda: [counts(cluster), counts(cluster, "LocalQueue/lq")], [(1, 1)] * 2)
    assert released(cluster) == {"a"}


def test_a_cluster_queue_admits_only_the_namespaces_that_it_selects(cluster):
    cluster.create(make.queues({"namespaceSelector": None}, cpu=1), make.pod("a"))
    await_waiting(cluster, "Pod/a", "Misconfigured", "namespaceSelector")
    cluster.patch("ClusterQueue/cq", {"spec": {"namespaceSelector": {"matchLabels": {"team": "vision"}}}})
    holds(lambda: cluster.gated("a"), seconds=0.3)
    relabel(cluster, f"Namespace/{cluster.namespace}", {"team": "vision"})
    eventually(lambda: released(cluster), {"a"})


def test_the_default_queue_and_class_apply_to_unlabelled_work_in_that_namespace(cluster):
    cluster.create(make.priority_class("default", 5), make.queues(cpu=2), make.local_queue("default"))
    await_active(cluster, "LocalQueue/default")
    cluster.create(make.pod("pod", queue=None), make.job("job", queue=None))
    await_pods(cluster, "Job/job", 1)
    eventually(lambda: counts(cluster, "LocalQueue/default"), (2, 0))
    assert [workload["spec"]["priority"] for workload in cluster.list("Workload")] == [5, 5]
    elsewhere = cluster.create(make.pod("pod", queue=None, namespace="default"), dry_run=True)
    assert "schedulingGates" not in elsewhere["spec"]

    cluster.delete("LocalQueue/default")
    eventually(
        lambda: "schedulingGates" not in cluster.create(make.pod("x", queue=None), dry_run=True)["spec"]
    )


@pytest.mark.config(TUNED)
def test_unlabelled_work_is_held_in_managed_namespaces_and_nothing_is_outside_them(cluster):
    cluster.create(make.queues(**{"cpu": 2, "example.com/credits": 2}))
    cluster.create(make.pod("pod", queue=None, labels={"team": "a", "x": "y"}), make.job("job", queue=None))
    for ref in ("Pod/pod", "Job/job"):
        await_waiting(cluster, ref, "Misconfigured", "names no queue")
        relabel(cluster, ref, {make.QUEUE_LABEL: "lq"})
        await_admitted(cluster, ref)
    await_pods(cluster, "Job/job", 1)
    assert [w["metadata"]["labels"].keys() & {"team", "x"} for w in cluster.list("Workload")] == [
        set(),
        {"team"},
    ]

    outside = cluster.create_namespace({"unmanaged": "true"})
    await_pods(cluster, cluster.create(make.job("job", namespace=outside)), 1)
    assert cluster.list("Workload", namespace=outside) == []
    for namespace in (outside, "kube-system"):
        assert (
            "schedulingGates" not in cluster.create(make.pod("p", namespace=namespace), dry_run=True)["spec"]
        )


def test_deleting_a_namespace_returns_its_quota_and_is_not_held_up(cluster):
    doomed = cluster.create_namespace()
    cluster.create(make.queues(cpu=2), make.local_queue(namespace=doomed))
    await_pods(cluster, cluster.create(make.job("job", namespace=doomed)), 1)
    cluster.create([make.pod(name, namespace=doomed) for name in ("runs", "waits")], make.pod("next", cpu=2))
    eventually(lambda: counts(cluster), (2, 2))

    cluster.delete(f"Namespace/{doomed}")
    eventually(lambda: released(cluster), {"next"}, seconds=90)
    eventually(lambda: cluster.list("Workload", namespace=doomed), [], seconds=90)
