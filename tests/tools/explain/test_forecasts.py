"""Answers about hand-written Workloads in a ClusterCopy."""

import pytest
from sluice.tools.explain.explainer import Explainer, Subject

from e2e.support import builders as make
from sluice.api import provisioning
from sluice.api.conditions import timestamp
from sluice.api.config import Configuration
from sluice.api.resources import PROVISIONING_REQUESTS
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.text import as_text

NOW = 1_800_000_000
BACKFILL = {"sluice.dev/backfill": "true"}


def condition(kind, status, reason):
    found = {"type": kind, "status": status, "reason": reason, "message": "as stored"}
    return found | {"lastTransitionTime": timestamp(NOW - 100)}


def pending(name, cpu, age=0, limit=None, found=None):
    obj = make.workload(
        name, namespace="ns", cpu=cpu, spec={"maximumExecutionTimeSeconds": limit} if limit else {}
    )
    obj["metadata"]["creationTimestamp"] = timestamp(NOW - age)
    return obj | {"status": {"conditions": [condition("QuotaReserved", "False", found)] if found else []}}


def running(cpu, limit):
    assignment = {
        "name": "main",
        "count": 1,
        "flavors": {"cpu": "default"},
        "resourceUsage": {"cpu": str(cpu)},
    }
    status = {
        "admission": {"clusterQueue": "cq", "podSetAssignments": [assignment]},
        "conditions": [condition(kind, "True", kind) for kind in ("QuotaReserved", "Admitted")],
    }
    return pending("running", cpu, 100, limit) | {"status": status}


def answer(*workloads, annotations=None):
    queues = [
        make.flavor(),
        make.cluster_queue(cpu=4, annotations=annotations),
        make.local_queue(namespace="ns"),
    ]
    cluster = ClusterCopy.of_objects(
        Configuration(), [make.manifest("v1", "Namespace", "ns"), *queues, *workloads]
    )
    key = Key("ns", "mine")
    return Explainer(cluster, [], NOW).about_workloads({key}, [key])[key]


@pytest.mark.parametrize(
    ("limit", "cpu", "reason", "never", "starts_in", "words"),
    [
        (600, 1, "PendingEvaluation", False, 0, "can start (PendingEvaluation): fits now"),
        (600, 2, "WaitingForQuota", False, 500, "ns/running: 3 cpu in cq, priority 0, ends within 8m20s"),
        (60, 2, "WaitingForQuota", False, 0, "past its limit"),
        (None, 2, "WaitingForQuota", False, None, "unknown: the work that is in its way"),
        (600, 6, "ExceedsMaxQuota", True, None, "ClusterQueue cq raised by 2 cpu"),
    ],
)
def test_reason_and_estimate(limit, cpu, reason, never, starts_in, words):
    found = answer(running(3, limit), pending("mine", cpu))
    assert (found.reason, found.can_never_fit, found.starts_in_seconds) == (reason, never, starts_in)
    assert words in as_text(found)


def test_work_behind_a_reservation_learns_which_limit_would_pass():
    found = answer(running(3, 600), pending("head", 4, 50, 1000), pending("mine", 1), annotations=BACKFILL)
    assert (found.position, found.starts_in_seconds) == (1, 1500)
    assert "room is reserved" in found.message and "time limit under 8m20s" in found.advice[0]


def test_the_operators_verdict_outranks_one_from_another_configuration():
    found = answer(pending("mine", 6, found="WaitingForQuota"))
    assert (found.reason, found.message, found.can_never_fit) == ("WaitingForQuota", "as stored", False)
    assert "--config" in found.notes[0]


@pytest.mark.parametrize(
    ("conditions", "state", "reason"),
    [
        ([], "Waiting", "PendingEvaluation"),
        ([("Accepted", "True", "Accepted"), ("Provisioned", "False", "ScalingUp")], "Waiting", "ScalingUp"),
        ([("Provisioned", "True", "CapacityIsFound")], "Admitted", "CapacityIsFound"),
        (
            [("Provisioned", "True", "CapacityIsFound"), ("BookingExpired", "True", "Used")],
            "Finished",
            "Used",
        ),
    ],
)
def test_a_request_for_capacity_is_explained_by_its_conditions(conditions, state, reason):
    request = {"metadata": {"namespace": "ns", "name": "r"}}
    request["status"] = {"conditions": [condition(*each) for each in conditions]}
    explainer = Explainer(ClusterCopy.of_objects(Configuration(), []), [], NOW)
    [found] = explainer.about([Subject("provisioningrequest/r", PROVISIONING_REQUESTS, request)])
    assert (found.state, found.reason) == (state, reason)


def test_a_forecast_works_while_a_provisioning_request_has_placeholder_pods():
    labels = {provisioning.PLACEHOLDER_FOR: "uid", provisioning.PLACEHOLDER_SET: "0"}
    annotations = {provisioning.PLACEHOLDER_REQUEST: "request"}
    spec = {"priorityClassName": provisioning.PLACEHOLDER_CLASS}
    placeholder = make.pod("p", queue=None, namespace="ns", labels=labels, annotations=annotations, spec=spec)
    owner = {"apiVersion": PROVISIONING_REQUESTS.api_version, "kind": PROVISIONING_REQUESTS.kind}
    placeholder["metadata"]["creationTimestamp"] = timestamp(NOW)
    placeholder["metadata"]["ownerReferences"] = [
        owner | {"name": "request", "uid": "uid", "controller": True}
    ]
    mine = pending("mine", cpu=1)
    assert answer(mine, placeholder) == answer(mine)
