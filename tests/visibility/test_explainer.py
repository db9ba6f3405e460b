"""Explanations, lists and dry runs."""

import math

import pytest

from e2e.support import builders as make
from sluice.api import keys, provisioning
from sluice.api.conditions import timestamp
from sluice.api.resources import (
    BUDGETS,
    DEPLOYMENTS,
    NODE_RESERVATIONS,
    PODS,
    PROVISIONING_REQUESTS,
    WORKLOADS,
)
from sluice.api.visibility import NO_RIGHTS, Estimate, EstimateQuery
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.explain.local import local_explainer
from sluice.tools.explain.text import as_text
from sluice.visibility.explainer import Effort
from sluice.visibility.stored import from_conditions
from tests.visibility.builders import (
    NOW,
    UNLIMITED,
    cluster,
    condition,
    explain,
    explainer,
    pending,
    queues,
    running,
)

BACKFILL = {"sluice.dev/backfill": "true"}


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
    found = explain(*queues(cpu=4), running(cpu=3, limit=limit), pending("mine", cpu=cpu))
    assert (found.reason, found.can_never_fit, found.starts_in_seconds) == (reason, never, starts_in)
    assert words in as_text(found)


def test_work_behind_a_reservation_learns_which_limit_would_pass():
    work = running(cpu=3, limit=600), pending("head", cpu=4, age=50, limit=1000), pending("mine", cpu=1)
    found = explain(*queues(annotations=BACKFILL, cpu=4), *work)
    assert (found.position, found.starts_in_seconds) == (1, 1500)
    assert "room is reserved" in found.message and "time limit under 8m20s" in found.advice[0]


def test_the_operators_verdict_outranks_one_from_another_configuration():
    found = explain(*queues(cpu=4), pending("mine", cpu=6, found="WaitingForQuota"))
    assert (found.reason, found.message, found.can_never_fit) == ("WaitingForQuota", "as stored", False)
    assert "--config" in found.notes[0]


@pytest.mark.parametrize(
    ("reason", "kind", "estimate"),
    [
        ("BudgetExhausted", BUDGETS, NO_RIGHTS),
        ("WaitingForNodeReservation", NODE_RESERVATIONS, "you may not list those"),
        ("TopologyPlacementFailed", NODE_RESERVATIONS, "you may not list those"),
    ],
)
def test_a_stored_reason_stands_only_if_its_cause_is_hidden_from_the_caller(reason, kind, estimate):
    mine = pending("mine")
    mine["status"]["conditions"] = [condition("QuotaReserved", "False", reason, "held by NodeReservation r")]
    hidden, deleted = (
        finish(
            local_explainer(cluster(*queues(cpu=4), mine), forbidden, NOW).explain(
                WORKLOADS, Key("ns", "mine")
            )
        )
        for forbidden in ([kind], [])
    )
    assert (hidden.reason, hidden.starts_in_seconds) == (reason, None)
    assert estimate in hidden.estimate
    assert (deleted.message, deleted.starts_in_seconds) == ("fits now", 0)


def test_without_rights_work_that_no_node_could_hold_is_known_from_its_condition():
    objects, mine = [*queues(cpu=40, node_fit=True), make.node("small", cpu=4)], pending("mine", cpu=8)
    verdict = explain(*objects, mine)
    mine["status"]["conditions"] = [condition("QuotaReserved", "False", verdict.reason, verdict.message)]
    assert (verdict.reason, from_conditions(mine, NOW, Estimate).can_never_fit) == (
        "TopologyPlacementFailed",
        True,
    )


def test_a_forecast_works_while_a_provisioning_request_has_placeholder_pods():
    labels = {provisioning.PLACEHOLDER_FOR: "uid", provisioning.PLACEHOLDER_SET: "0"}
    annotations = {provisioning.PLACEHOLDER_REQUEST: "request"}
    spec = {"priorityClassName": provisioning.PLACEHOLDER_CLASS}
    placeholder = make.pod("p", queue=None, namespace="ns", labels=labels, annotations=annotations, spec=spec)
    placeholder["metadata"]["creationTimestamp"] = timestamp(NOW)
    placeholder["metadata"]["ownerReferences"] = [
        PROVISIONING_REQUESTS.owner_reference("request", "uid", controller=True)
    ]
    assert explain(*queues(cpu=4), pending("mine"), placeholder) == explain(*queues(cpu=4), pending("mine"))


def line(count, limit=lambda index: 100):
    return [pending(f"w{index}", age=count - index, limit=limit(index)) for index in range(count)]


def test_a_list_says_what_explain_says_of_each():
    work = [pending(f"w{i}", age=50 - i, priority=i % 3, limit=60 + i, cpu=1 + i % 2 * 3) for i in range(50)]
    asked = explainer(*queues(cpu=3), running(cpu=2, limit=200), *work)
    listed = finish(asked.estimates(EstimateQuery())).items
    explained = [finish(asked.explain(WORKLOADS, Key("ns", each.workload))) for each in listed]
    assert [each.model_dump() for each in listed] == [
        e.model_dump(include=set(Estimate.model_fields)) for e in explained
    ]
    assert len({each.starts_in_seconds for each in listed}) > 10 and len(listed) == 51


@pytest.mark.parametrize(
    ("query", "names", "total"),
    [
        ({}, ["b", "elsewhere", "a", "lost", "runs"], 5),
        ({"offset": 1, "limit": 2}, ["elsewhere", "a"], 5),
        ({"namespace": "other"}, ["elsewhere"], 1),
        ({"status": ["Admitted"]}, ["runs"], 1),
        ({"local_queue": "typo"}, ["lost"], 1),
        ({"cohort": "all", "status": ["Pending"]}, ["b", "elsewhere", "a"], 3),
        ({"cohort": "cq"}, [], 0),
        ({"cluster_queue": "cq", "name": ["a", "lost"]}, ["a"], 1),
        ({"search": "JOB/third"}, ["a"], 1),
        ({"search": "ns/third cq"}, ["a"], 1),
    ],
)
def test_a_list_is_filtered_and_paged(query, names, total):
    owned = pending("a", age=1)
    owned["metadata"]["ownerReferences"] = [
        {"apiVersion": "x.io/v1", "kind": "Job", "name": "third", "uid": "1"}
    ]
    work = [
        owned,
        pending("b", age=9),
        pending("elsewhere", age=5, namespace="other"),
        pending("lost", queue="typo"),
    ]
    asked = explainer(*queues({"cohortName": "all"}, cpu=1), running("runs", cpu=1), *work)
    found = finish(asked.estimates(EstimateQuery(**query)))
    assert ([each.workload for each in found.items], found.total) == (names, total)


class SteppingClock:
    """Each look at the time finds that a millisecond has gone."""

    spent = 0.0

    def now(self):
        return NOW

    def monotonic(self):
        self.spent += 0.001
        return self.spent


def test_a_start_that_the_forecast_does_not_reach_is_extrapolated_and_says_so():
    objects = [*queues(cpu=5), *line(600, lambda index: 100 + index % 7 * 50)]
    exact = finish(explainer(*objects).explain(WORKLOADS, Key("ns", "w599")))
    copy = cluster(*objects)
    copy.clock = SteppingClock()
    rough = finish(local_explainer(copy, [], NOW, Effort(0.3, 0)).explain(WORKLOADS, Key("ns", "w599")))
    assert (rough.position, rough.reason) == (exact.position, exact.reason)
    assert rough.estimate.startswith("roughly") and not exact.estimate.startswith("roughly")
    assert rough.starts_in_seconds == pytest.approx(exact.starts_in_seconds, rel=0.05)


def test_nothing_is_extrapolated_past_work_without_a_limit():
    copy = cluster(*queues(cpu=1), *line(600, lambda index: None if index == 500 else 100))
    copy.clock = SteppingClock()
    asked = local_explainer(copy, [], NOW, Effort(0.3, 0))
    before, behind = (finish(asked.explain(WORKLOADS, Key("ns", name))) for name in ("w499", "w599"))
    assert (before.starts_in_seconds, behind.starts_in_seconds) == (49_900, None)


def test_work_that_has_changed_since_the_snapshot_is_explained_as_it_is_now():
    copy = cluster(*queues(cpu=1), running(cpu=1, limit=200), *line(3))
    asked = local_explainer(copy, [], NOW, UNLIMITED)
    copy.add(WORKLOADS, pending("new"))
    copy.add(WORKLOADS, pending("w2", age=1, limit=100, priority=5))
    new, raised = (finish(asked.explain(WORKLOADS, Key("ns", name))) for name in ("new", "w2"))
    assert (new.position, new.pending, new.starts_in_seconds) == (3, 4, 400)
    assert (raised.position, raised.pending, raised.starts_in_seconds) == (0, 3, 100)


def held(pod):
    pod["metadata"]["labels"] |= {keys.MANAGED: "true", keys.MAX_EXECUTION_TIME: "50"}
    pod["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
    return pod


def test_a_dry_run_queues_behind_all_work_and_leaves_no_trace():
    copy = cluster(*queues(cpu=1), running(cpu=1, limit=200), *line(2))
    asked = local_explainer(copy, [], NOW, UNLIMITED)
    deployment = make.serving("Deployment", "web", replicas=3)
    deployment["metadata"]["namespace"] = "ns"
    manifests = [
        (PODS, held(make.pod("p", namespace="ns")), None),
        (DEPLOYMENTS, deployment, held(make.pod("web"))),
    ]
    answers = finish(asked.dry_run(manifests))
    assert [(a.subject, a.position, a.starts_in_seconds) for a in answers] == [
        ("pod/p", 2, 300),
        ("deployment/web", 5, 450),
    ]
    assert (len(copy.store.all(WORKLOADS)), len(copy.store.all(PODS)), bool(copy.workload_sync.dirty)) == (
        3,
        0,
        False,
    )
    assert finish(asked.explain(WORKLOADS, Key("ns", "w1"))).pending == 2


@pytest.mark.parametrize("spec", [None, [], {"schedulingGates": ["a"]}])
def test_a_manifest_that_cannot_be_read_is_refused(spec):
    pod = held(make.pod("p", namespace="ns"))
    pod["spec"] = pod["spec"] | spec if isinstance(spec, dict) else spec
    with pytest.raises(ValueError, match=r"wrong type|must be"):
        finish(explainer(*queues(cpu=1)).dry_run([(PODS, pod, None)]))


@pytest.mark.parametrize(
    ("nodes", "remedy"),
    [
        ([make.node("n", gpu=8)], "ask for at most 8 nvidia.com/gpu for each pod"),
        ([make.node("n")], "No node has nvidia.com/gpu"),
        ([make.node("n", gpu=16, taints=[{"key": "k", "effect": "NoSchedule"}])], "tolerations"),
        ([make.node("n", gpu=16)], "once nodes that suit them have room"),
    ],
)
def test_admitted_work_without_a_node_has_the_schedulers_reason_and_a_remedy(nodes, remedy):
    said = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu"
    pod = make.pod("p", namespace="ns", labels={keys.MANAGED: "true", keys.PREBUILT_WORKLOAD: "mine"}, gpu=16)
    pod["status"] = {
        "conditions": [condition("PodScheduled", "False", "Unschedulable", f"{said}. preemption: no")]
    }
    asked = explainer(*queues(gpu=16), *nodes, running("mine", gpu=16), pod)
    found = finish(asked.explain(PODS, Key("ns", "p")))
    assert (found.state, found.unschedulable_pods) == ("Admitted", 1) and found.message.endswith(said)
    assert remedy in found.advice[0] and keys.NODE_FIT in found.advice[1]
    assert finish(asked.estimates(EstimateQuery())).items[0].message == found.message


def test_a_preemptor_keeps_its_name_after_it_is_deleted():
    urgent, victim = running("urgent", cpu=1), pending("mine")
    urgent["metadata"]["uid"] = "1234-ab"
    victim["status"]["conditions"] = [condition("Evicted", "True", "Preempted", "for another (UID 1234-ab)")]
    copy = cluster(*queues(cpu=1), urgent)
    asked = local_explainer(copy, [], NOW, Effort(math.inf, 0))
    copy.add(WORKLOADS, victim)
    copy.store.forget(WORKLOADS, Key("ns", "urgent"), "1234-ab")
    assert finish(asked.explain(WORKLOADS, Key("ns", "mine"))).eviction.preemptor == "ns/urgent"
    assert [(each.victim, each.preemptor) for each in asked.preemptions.recent("ns")] == [
        ("ns/mine", "ns/urgent")
    ]
    assert asked.preemptions.recent("other") == []
