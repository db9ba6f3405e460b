"""What Sluice tells Prometheus and `kubectl describe`."""

import pytest

from e2e.support import builders as make
from e2e.support.admission import TUNED, await_waiting, counts
from e2e.support.waits import eventually

pytestmark = pytest.mark.config(TUNED)


def test_series_have_kueues_names_and_go_with_their_queue(cluster, operator):
    queue = make.cluster_queue("measured", **{"cpu": "1500m", "example.com/credits": 9})
    cluster.create(make.flavor(), queue, make.local_queue("lq", "measured"), make.priority_class("high", 1))
    cluster.create([make.pod(name, priority="high") for name in "abc"])
    eventually(lambda: cluster.phase("a"), "Running")
    cluster.finish("a")
    shared, local = {"cluster_queue": "measured"}, {"name": "lq", "namespace": cluster.namespace}
    cpu = {"flavor": "default", "resource": "cpu"}
    twinned = [
        ("pending_workloads", {"status": "inadmissible"}, 1),
        ("admitted_active_workloads", {}, 1),
        ("reserving_active_workloads", {}, 1),
        ("admitted_workloads_total", {"priority_class": "high", "replica_role": "standalone"}, 2),
        ("finished_workloads_total", {}, 1),
        ("admission_wait_time_seconds_count", {}, 2),
        ("unadmitted_workloads", {"underlying_cause": "WaitingForQuota"}, 1),
    ]
    expected = [
        *((f"kueue_{name}", shared | labels, value) for name, labels, value in twinned),
        *((f"kueue_local_queue_{name}", local | labels, value) for name, labels, value in twinned),
        ("kueue_cluster_queue_status", shared | {"status": "active"}, 1),
        ("kueue_cluster_queue_nominal_quota", shared | cpu, 1.5),
        ("kueue_cluster_queue_resource_usage", shared | cpu, 1),
        ("kueue_local_queue_resource_usage", local | cpu, 1),
    ]

    def scrape():
        return [(name, labels, operator.metric(name, **labels)) for name, labels, _ in expected]

    eventually(scrape, expected)

    for ref in ("LocalQueue/lq", "ClusterQueue/measured", "Pod/c", "Pod/b"):
        cluster.delete(ref)
    eventually(lambda: [series for series in scrape() if series[2] is not None], [])


def test_describe_tells_why_work_waits_and_when_it_starts(cluster):
    def described(ref):
        return cluster.kubectl("describe", ref).stdout.partition("Events:")[2]

    def reasons(ref):
        return {event["reason"] for event in cluster.events(ref)}

    cluster.create(make.queues(**{"cpu": 1, "example.com/credits": 9}), make.pod("a"))
    eventually(lambda: counts(cluster), (1, 0))
    cluster.create(make.job("b"))
    await_waiting(cluster, "Job/b", "WaitingForQuota")
    eventually(lambda: "WaitingForQuota" in reasons("Job/b"))
    assert "lacks cpu: needs 1, 0 free" in described("job/b")

    cluster.finish("a")
    eventually(lambda: {"CreatedWorkload", "Started", "FinishedWorkload"} <= reasons("Pod/a"))
    eventually(lambda: reasons(cluster.workload("Job/b")), {"WaitingForQuota", "QuotaReserved", "Admitted"})
