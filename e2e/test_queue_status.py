"""What queues, flavors and cohorts show to programs that were written for Kueue."""

import pytest

from e2e.support import builders as make
from e2e.support.admission import await_active, await_admitted, await_waiting, counts
from e2e.support.cluster import condition
from e2e.support.waits import eventually
from e2e.support.workloads import cpu_usage
from sluice.api import keys


@pytest.mark.parametrize(("spec", "borrowed"), [({}, "0"), ({"cohortName": "all"}, "2")])
def test_only_a_queue_in_a_cohort_borrows(cluster, spec, borrowed):
    cluster.create(make.queues(spec, cpu=3), make.workload("w", cpu=3))
    await_admitted(cluster, "Workload/w")
    cluster.patch("ClusterQueue/cq", {"spec": make.cluster_queue(cpu=1)["spec"]})
    eventually(lambda: condition(cluster.get("ClusterQueue/cq"), "Active")["observedGeneration"], 2)
    eventually(lambda: cpu_usage(cluster, "cq"), ("3", borrowed))


def test_a_status_lists_flavors_in_the_order_of_the_spec(cluster):
    group = make.resource_group({name: {"memory": "1Gi", "cpu": 1} for name in ("spot", "reserved")})
    cluster.create(make.cluster_queue(spec={"resourceGroups": [group]}), make.local_queue())

    def listed(queue):
        flavors = cluster.get(queue)["status"]["flavorsReservation"]
        return [(flavor["name"], *(entry["name"] for entry in flavor["resources"])) for flavor in flavors]

    expected = [("spot", "cpu", "memory"), ("reserved", "cpu", "memory")]
    eventually(lambda: [listed("ClusterQueue/cq"), listed("LocalQueue/lq")], [expected] * 2)


def test_a_stopped_local_queue_counts_nothing_as_pending(cluster):
    cluster.create(make.queues(cpu=1), make.workload("a"), make.workload("b"))
    eventually(lambda: counts(cluster, "LocalQueue/lq"), (1, 1))
    cluster.patch("LocalQueue/lq", {"spec": {"stopPolicy": "Hold"}})
    await_active(cluster, "LocalQueue/lq", "Stopped")
    await_waiting(cluster, "Workload/b", "Suspended")
    eventually(lambda: [counts(cluster), counts(cluster, "LocalQueue/lq")], [(1, 0)] * 2)


def test_flavors_and_cluster_queues_have_their_finalizer_from_creation(cluster):
    for obj in (make.flavor(), make.cluster_queue()):
        for given, stored in (([], [keys.IN_USE]), (["example.com/x", keys.IN_USE],) * 2):
            obj["metadata"]["finalizers"] = given
            assert cluster.create(obj, dry_run=True)["metadata"]["finalizers"] == stored


def test_a_deleted_cohort_has_no_series_until_its_queues_use_it_again(cluster, operator):
    def series():
        names = ("kueue_cohort_subtree_quota", "kueue_cohort_subtree_admitted_workloads_total")
        return [operator.metric(name, cohort="pool") for name in names]

    groups = [make.resource_group({"default": {"cpu": 5}})]
    cluster.create(make.manifest(make.KUEUE, "Cohort", "pool", spec={"resourceGroups": groups}))
    cluster.create(make.queues({"cohortName": "pool"}, cpu=2), make.workload("a"))
    eventually(series, [7, 1])
    cluster.delete("Cohort/pool")
    eventually(series, [None, None])
    cluster.create(make.workload("b"))
    eventually(series, [2, 1])


@pytest.mark.config({"admissionFairSharing": {"usageHalfLifeTime": "1h"}})
def test_an_idle_local_queue_has_consumed_zero_of_each_resource(cluster):
    def consumed():
        status = cluster.get("LocalQueue/lq")["status"]
        return status["fairSharing"]["admissionFairSharingStatus"]["consumedResources"]

    cluster.create(make.queues(cpu=1, memory="1Gi"))
    eventually(consumed, {"cpu": "0", "memory": "0"})
