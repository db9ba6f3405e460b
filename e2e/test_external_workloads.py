"""Workloads that another controller writes, as one built on Kueue's library does."""

import time

import pytest

from e2e.support import builders as make
from e2e.support.admission import await_admitted, await_waiting, counts, refusal
from e2e.support.cluster import condition
from e2e.support.waits import eventually, holds
from e2e.support.workloads import has_events, reaches
from sluice.api.conditions import timestamp

PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}
FOREIGN_OWNER = {"apiVersion": "example.com/v1", "kind": "Run", "name": "r", "uid": "1", "controller": True}


def give_back(cluster, name, reason):
    """As Kueue's library does: by server-side apply, with the conditions False and without `admission`."""
    why = {"status": "False", "message": "Stopped", "lastTransitionTime": timestamp(time.time())}
    unset = [
        why | {"type": "QuotaReserved", "reason": reason},
        why | {"type": "Admitted", "reason": "NoReservation"},
    ]
    cluster.api.request(
        "PATCH",
        cluster.api.resource("Workload", make.KUEUE).path(cluster.namespace, name, "status"),
        make.manifest(make.KUEUE, "Workload", name, status={"conditions": unset}),
        params={"fieldManager": "kueue-admission", "force": "true"},
        media="application/apply-patch+yaml",
    )


@pytest.mark.parametrize("owners", [[], [FOREIGN_OWNER]], ids=["no owner", "foreign owner"])
def test_an_evicted_workload_keeps_its_quota_until_its_author_gives_it_back(cluster, owners):
    low = make.workload("low")
    low["metadata"]["ownerReferences"] = owners
    cluster.create(make.queues(PREEMPTING, cpu=1), low)
    await_admitted(cluster, "Workload/low")
    cluster.create(make.workload("high", spec={"priority": 9}))
    reaches(cluster, "Workload/low", "Evicted", True, "Preempted")
    await_waiting(cluster, "Workload/high", "WaitingForPreemptedWorkloads")
    holds(lambda: "admission" in cluster.get("Workload/low")["status"])

    give_back(cluster, "low", "PendingEvaluation")
    await_admitted(cluster, "Workload/high")
    assert not cluster.get("Workload/high")["status"].get("resourceRequests")
    assert "admission" not in reaches(cluster, "Workload/low", "Requeued", True, "Preempted")["status"]

    cluster.delete("Workload/high")
    await_admitted(cluster, "Workload/low")


def test_a_workload_that_its_author_puts_on_hold_stays_out_of_the_queue(cluster):
    cluster.create(make.queues(cpu=1), make.workload("held"))
    await_admitted(cluster, "Workload/held")
    give_back(cluster, "held", "OnHold")
    eventually(lambda: counts(cluster), (0, 0))
    assert condition(cluster.get("Workload/held"), "QuotaReserved")["reason"] == "OnHold"

    give_back(cluster, "held", "PendingEvaluation")
    await_admitted(cluster, "Workload/held")


def test_a_reservation_that_its_author_wrote_is_admitted_even_without_a_queue(cluster):
    cluster.create(make.workload("w"))
    await_waiting(cluster, "Workload/w", "Misconfigured")
    patch = [
        {"op": "test", "path": "/status/conditions/0/type", "value": "QuotaReserved"},
        {"op": "replace", "path": "/status/conditions/0/status", "value": "True"},
        {
            "op": "add",
            "path": "/status/admission",
            "value": {"clusterQueue": "cq", "podSetAssignments": [{}]},
        },
    ]
    cluster.patch("Workload/w", patch, subresource="status")
    await_admitted(cluster, "Workload/w")
    assert "cannot change" in refusal(cluster.patch, "Workload/w", {"spec": {"queueName": "other"}})


def test_a_preemptor_is_told_of_its_victims_but_not_their_names_in_other_namespaces(cluster):
    other = cluster.create_namespace()
    cluster.create(make.queues(PREEMPTING, cpu=2), make.local_queue(namespace=other))
    cluster.create(make.workload("near"), make.workload("secret", namespace=other))
    eventually(lambda: counts(cluster), (2, 0))
    cluster.create(make.workload("high", cpu=2, spec={"priority": 9}))

    def victims():
        told = (e["message"] for e in cluster.events("Workload/high") if e["reason"] == "PreemptedWorkload")
        return sorted(message.partition(" (ClusterQueue cq, UID ")[0] for message in told)

    eventually(victims, ["Preempted Workload near", "Preempted a Workload of another namespace"])
    has_events(cluster, "Workload/near", "Preempted")


def test_a_malformed_topology_assignment_is_refused_without_a_reservation_too(cluster):
    cluster.create(make.workload("w"))
    part = {"domainCount": 1, "valuesPerLevel": [{"universal": "a"}], "podCounts": {"universal": 1}}
    assignment = {"name": "main", "topologyAssignment": {"levels": ["block", "rack"], "slices": [part]}}
    patch = {"status": {"admission": {"clusterQueue": "cq", "podSetAssignments": [assignment]}}}
    assert "one entry for each level" in refusal(cluster.patch, "Workload/w", patch, subresource="status")
