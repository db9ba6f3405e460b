import subprocess
import sys
from collections import Counter

import pytest

from deploy.generate import ROOT
from soak.checker import features, violations
from soak.checker.core import HALF_STARTED, NO_CAUSE, OVERRUN, STUCK, UNRESERVED, USER_OVERRUN
from soak.checker.dispatch import misdispatched
from soak.checker.records import misrecorded
from soak.checker.replay import Queue
from soak.checker.usage import Usage, miscounted, usage
from soak.history import Change, History
from soak.states import (
    ADMISSION,
    Budget,
    Job,
    NodeReservation,
    Placeholder,
    Pod,
    ProvisioningRequest,
    Workload,
    state_of,
)

PREEMPTED = ("Preempted",)
QUEUES = {
    "a": Queue(2, 1, "all", evictions=PREEMPTED),
    "b": Queue(2, 1, "all", evictions=PREEMPTED),
    "c": Queue(1, 0, "all", evictions=PREEMPTED),
    "early": Queue(2, 4, features.FAIR, evictions=PREEMPTED),
    "late": Queue(2, 4, features.FAIR, evictions=PREEMPTED),
    "company": Queue(4, 0, "company"),
    "team-a": Queue(1, 4, "department", parent="company", from_parent=2),
    "team-b": Queue(0, 4, "department", parent="company", from_parent=2),
    "limited": Queue(9, per_user=2),
    "fitted": Queue(9, fitted=True),
    "checked": Queue(9, check="capacity"),
    "shared": Queue(9, usage_based=True),
    "any": Queue(
        9, evictions=("BudgetExhausted", "Defragmentation", features.OUT_OF_TIME, features.NOT_READY)
    ),
}


def recorded(*states):
    """Each state is a UID and what it became, and then whether it is gone. They are a second apart."""
    history = History()
    history.changes = [Change(at, *state, seen_at=at) for at, state in enumerate(states)]
    return history


def broken(*states, gaps=(), excused=()):
    history = recorded(*states)
    history.changes.reverse()
    history.gaps = gaps
    return {rule for rule, _ in violations(history, QUEUES, {"n0": 2, "n1": 2}, set(excused))}


def evicted(item, queue, reason, preemptor=""):
    return f"{item}'s", Workload(item, queue, 0, (reason,), preemptor, evicted=True)


def ungated(pod, *between):
    return [(pod.item, pod._replace(gated=True)), *between, (pod.item, pod)]


def preemption(victim, preemptor, reason="Preempted"):
    return [("p", Workload("p", *preemptor)), ("v", Workload("v", *victim, (reason,), "p"))]


@pytest.mark.parametrize(
    ("states", "rules"),
    [
        ([("x", Pod("x", "a", 3)), ("y", Pod("y", "a", 1, gated=True))], set()),
        ([("x", Pod("x", "a", 3)), ("y", Pod("y", "a", 1))], {OVERRUN}),
        ([("x", Pod("x", "a", 3)), ("y", Pod("y", "b", 3))], {OVERRUN}),
        ([("x", Pod("x", "team-a", 3)), ("y", Pod("y", "company", 2))], set()),
        ([("x", Pod("x", "team-a", 3)), ("y", Pod("y", "company", 3))], {OVERRUN}),
        ([("x", Pod("x", "team-a", 3)), ("y", Pod("y", "team-b", 1))], {OVERRUN}),
        ([("x", Pod("x", "a", 3)), ("x", Pod("x", "a", 3, ended=True)), ("y", Pod("y", "a", 1))], set()),
        ([("j", Job("y", suspended=True)), ("y", Pod("y", "a", 4))], {OVERRUN}),
        ([("j", Job("y", parallelism=2)), ("x", Pod("y", "a", 2)), ("y", Pod("y", "a", 2))], {OVERRUN}),
        (
            [
                ("j", Job("y", parallelism=1)),
                *((uid, Pod("y", "a", 2)) for uid in "xy"),
                ("x", Pod("y", "a", 2, deleting=True)),
            ],
            set(),
        ),
        ([("x", Pod("g", "a", 1, 2, gated=True)), ("y", Pod("g", "a", 1, 2))], {HALF_STARTED}),
        ([("x", Pod("g", "a", 1, 2)), ("y", Pod("g", "a", 1, 2))], {HALF_STARTED}),
        (
            ungated(
                Pod("g", "a", 1, 2), ("w", Workload("g", "a", reserved="status")), ("y", Pod("g", "a", 1, 2))
            ),
            set(),
        ),
        ([("x", Pod("x", "a", 1, deleting=True))], {NO_CAUSE}),
        ([*preemption(("a", 0), ("a", 1)), ("x", Pod("v", "a", 1, deleting=True))], set()),
        (preemption(("a", 1), ("a", 1)), {NO_CAUSE}),
        (preemption(("a", 1), ("b", 0)), set()),
        (preemption(("c", 0), ("b", 1)), {NO_CAUSE}),
        (preemption(("a", 0), ("a", 1), features.NOT_READY), {NO_CAUSE}),
    ],
)
def test_rules(states, rules):
    assert broken(*states) == rules


ALONE, HOLDS = Pod("x", "a", 1, alone=True), Workload("x", "a", reserved="annotation", owners=("x",))
RESUMED = [("j", Job("x", suspended=True)), ("j", Job("x"))]


@pytest.mark.parametrize(
    ("states", "rules"),
    [
        (ungated(ALONE, ("w", HOLDS)), set()),
        (ungated(ALONE, ("w", HOLDS), ("w", HOLDS, True)), set()),
        ([*ungated(ALONE), ("w", HOLDS)], {UNRESERVED}),
        (ungated(ALONE, ("w", HOLDS._replace(owners=("its namesake",)))), {UNRESERVED}),
        (ungated(ALONE, ("w", HOLDS), ("w", HOLDS._replace(reserved=""))), {UNRESERVED}),
        ([("w", HOLDS), *RESUMED], set()),
        (RESUMED, {UNRESERVED}),
    ],
)
def test_work_starts_only_under_a_reservation(states, rules):
    assert broken(*states) == rules


@pytest.mark.parametrize(
    ("annotations", "quota_reserved", "expected"),
    [
        ({}, None, ("", 0)),
        ({ADMISSION: "{}"}, None, ("annotation", 6)),
        ({ADMISSION: "{}"}, "False", ("", 0)),
        ({}, "True", ("status", 0)),
    ],
)
def test_the_annotation_counts_until_the_status_speaks(annotations, quota_reserved, expected):
    pod_set = {"count": 2, "template": {"spec": {"containers": [{"resources": {"requests": {"cpu": "3"}}}]}}}
    obj = {"metadata": {"annotations": annotations}, "spec": {"podSets": [pod_set]}}
    if quota_reserved:
        condition = {"type": "QuotaReserved", "status": quota_reserved, "reason": "", "message": ""}
        obj["status"] = {"conditions": [condition], "admission": {}}
    workload = state_of("Workload", "x", obj)
    assert (workload.reserved, workload.cpu) == expected


def pods(queue, *fields):
    return [(f"p{n}", Pod(f"p{n}", queue, 2, **each)) for n, each in enumerate(fields)]


def preempted_fairly(borrowers):
    waiting = [("y", Pod("y", "late", 2, gated=True)), ("w", Workload("y", "late"))]
    return [*pods("early", *[{}] * borrowers), *waiting, evicted("p0", "early", "Preempted", "w")]


def checked(state, provisioned):
    workload = Workload("x", "checked", reserved="status", checks=(state,))
    return [("r", ProvisioningRequest("x", provisioned)), ("w", workload), *RESUMED]


def reserved(start=0, **pod):
    return [("r", NodeReservation("r", start, ("n0",))), *pods("fitted", pod)]


def racked(*nodes):
    return [(node, Pod("x", "any", 1, node=node, one_rack=True)) for node in nodes]


def scaled_up(*bound):
    placeholders = [(f"p{n}", Placeholder("x", each)) for n, each in enumerate(bound)]
    return [*placeholders, ("r", ProvisioningRequest("x", provisioned=True, placeholders=2))]


def unready_for(seconds):
    """It was ready until so long before its eviction."""
    return [*pods("any", {"ready": True}), *pods("any", {"readiness_changed": 2 - seconds}), NOT_READY]


def never_ready_for(seconds):
    return [*pods("any", {"created": 1 - seconds}), NOT_READY]


def resumed(*, gated):
    return [
        ("w", HOLDS),
        ("j", Job("x", suspended=True, admission_gated=True)),
        ("j", Job("x", admission_gated=gated)),
    ]


NOT_READY = evicted("p0", "any", features.NOT_READY)
SPENT, HEAD = ("b", Budget("ann", 4, exhausted=True)), ("h", Pod("h", "any", 4, gated=True))
MOVED, SPENDER = evicted("x", "any", "Defragmentation"), pods("any", {"user": "ann"})
DRAINED, TIMED_OUT = evicted("p0", "any", "BudgetExhausted"), evicted("p0", "any", features.OUT_OF_TIME)
ELASTIC, SHED = Job("x", parallelism=2, elastic=True), ("p", Pod("x", "any", 1, deleting=True))
MOVABLE = ("j", Job("x", movable=True))


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        (
            USER_OVERRUN,
            pods("limited", {"user": "ann"}, {"user": "bob"}),
            pods("limited", *[{"user": "ann"}] * 2),
        ),
        (
            features.NODE_OVERRUN,
            pods("fitted", {"node": "n0"}, {"node": "n1"}),
            pods("fitted", *[{"node": "n0"}] * 2),
        ),
        (features.NODE_OVERRUN, pods("any", {}), pods("fitted", {})),
        (features.HEAD_DELAYED, [HEAD, *pods("any", {})], [HEAD, *pods("any", {"after": "h"})]),
        (features.HEAVY_FIRST, pods("shared", {"after": "h"}), [HEAD, *pods("shared", {"after": "h"})]),
        (features.SPLIT, racked("a-0", "a-1"), racked("a-0", "b-0")),
        (features.NO_CAPACITY, scaled_up(True, True), scaled_up(True, False)),
        (features.GATE_IGNORED, resumed(gated=False), resumed(gated=True)),
        (
            features.EARLY_TIMEOUT,
            unready_for(features.RECOVERY_TIMEOUT),
            unready_for(features.RECOVERY_TIMEOUT - 1),
        ),
        (
            features.EARLY_TIMEOUT,
            never_ready_for(features.START_TIMEOUT),
            never_ready_for(features.START_TIMEOUT - 1),
        ),
        (
            features.EARLY_TIMEOUT,
            never_ready_for(999),
            [*pods("any", {"created": -999, "ready": True}), NOT_READY],
        ),
        (features.UNFAIR, preempted_fairly(2), preempted_fairly(1)),
        (features.BUDGET, [SPENT, (*SPENT, True), *SPENDER], [SPENT, *SPENDER]),
        (features.BUDGET, [*SPENDER, SPENT, DRAINED], [*SPENDER, ("b", Budget("ann", 5, True)), DRAINED]),
        (features.RESERVED_NODES, reserved(node="n1"), reserved(node="n0")),
        (
            features.RESERVED_NODES,
            reserved(node="n0", node_reservation="r"),
            reserved(node="n1", node_reservation="r"),
        ),
        (features.RESERVED_NODES, reserved(9, node="n1"), reserved(9, node="n0", node_reservation="r")),
        (
            features.RESERVED_NODES,
            reserved(node="n1"),
            [*reserved(node="n1"), ("r", NodeReservation("r", 0, ("n1",)))],
        ),
        (features.WRONG_MOVE, [MOVABLE, MOVED], [("j", Job("x")), MOVED]),
        (
            features.WRONG_MOVE,
            [MOVABLE, MOVED, MOVED],
            [MOVABLE, MOVED, ("x's", Workload("x", "any")), MOVED],
        ),
        (
            features.EARLY_STOP,
            [*pods("any", {"time_limit": 1}), TIMED_OUT],
            [*pods("any", {"time_limit": 2}), TIMED_OUT],
        ),
        (features.UNCHECKED, checked("Ready", True), checked("Pending", True)),
        (features.UNCHECKED, checked("Ready", True), checked("Ready", False)),
        (features.COUNTED_FAILURE, [("j", Job("x", sweep=True))], [("j", Job("x", sweep=True, failed=1))]),
        (
            NO_CAUSE,
            [("j", ELASTIC), ("j", ELASTIC._replace(parallelism=1)), SHED],
            [("j", ELASTIC), ("j", ELASTIC._replace(parallelism=3)), SHED],
        ),
    ],
)
def test_each_feature_has_a_rule_that_tells_right_from_wrong(rule, right, wrong):
    assert (broken(*right), broken(*wrong)) == (set(), {rule})


RECORD = {"uid": "w", "workload": "x", "state": "Deleted", "started": 1}


@pytest.mark.parametrize(
    ("records", "count"),
    [
        ([RECORD], 0),
        ([], 1),
        ([RECORD] * 2, 1),
        ([RECORD | {"state": "Running"}], 1),
        ([RECORD | {"started": None}], 1),
    ],
)
def test_admitted_work_has_one_finished_record(records, count):
    assert len(list(misrecorded(recorded(("w", Workload("x", "a", cpu=1))), records))) == count


@pytest.mark.parametrize(
    ("kills", "blind", "count"),
    [([5], [1], 0), ([-0.1], [1], 0), ([-5], [1], 1), ([5], [4], 1), ([60], [1], 1), ([], [1], 1)],
)
def test_a_record_may_be_lost_only_with_the_one_replica_that_saw_it(kills, blind, count):
    assert len(list(misrecorded(recorded(("w", Workload("x", "a", cpu=1))), [], kills, blind))) == count


@pytest.mark.parametrize(("copies", "at_home", "count"), [(1, 0, 0), (0, 0, 1), (2, 0, 1), (1, 1, 1)])
def test_a_dispatched_job_runs_once_and_on_the_worker(copies, at_home, count):
    manager = recorded(("w", Workload("x", "far")), *[("p", Pod("x", "far", 1))] * at_home)
    worker = recorded(*((f"j{n}", Job("x")) for n in range(copies)))
    assert len(list(misdispatched(manager, worker, "far"))) == count


def test_a_pod_that_is_being_deleted_still_counts():
    assert broken(("x", Pod("x", "a", 3, deleting=True)), ("y", Pod("y", "a", 1)), excused="x") == {OVERRUN}


def test_a_gap_hides_only_what_is_in_it():
    states = [("x", Pod("x", "a", 3)), ("y", Pod("y", "a", 1))]
    assert broken(*states, gaps=[range(2)]) == set()
    assert broken(*states, ("z", Pod("z", "a", 1)), gaps=[range(2)]) == {OVERRUN}


def test_what_is_left_is_stuck():
    history = History()
    history.note("Workload", Change(1, "x", Workload("x", "a")))
    assert [rule for rule, _ in violations(history, QUEUES, {}, set())] == [STUCK]


@pytest.mark.parametrize(
    ("states", "seconds"),
    [
        # From the admission to the pod's end, although the Workload finishes later.
        ([("p", Pod("x", "a", 2, gated=True)), ("w", Workload("x", "a", cpu=2)), ("p", Pod("x", "a", 2))], 4),
        # An evicted pod counts while it stops, unless it never had a node.
        ([("p", Pod("x", "a", 2, bound=True)), ("p", Pod("x", "a", 2, deleting=True, bound=True))], 4),
        ([("p", Pod("x", "a", 2)), ("p", Pod("x", "a", 2, deleting=True))], 2),
    ],
)
def test_usage_is_added_up(states, seconds):
    history = recorded(*states, ("p", Pod("x", "a", 2, ended=True)), ("w", Workload("x", "a")))
    assert usage(history) == ({"a": seconds}, {"a": 2})


@pytest.mark.parametrize(
    ("long", "short", "count"),
    [
        (99_100, 100, 0),
        (100_900, 100, 0),
        (98_900, 100, 2),
        (101_100, 100, 2),
        (100_000, 124, 0),
        (100_000, 126, 1),
    ],
)
def test_usage_may_differ_by_one_percent_and_for_short_runs_by_the_lag_of_a_watch(long, short, count):
    counted = Usage(Counter(long=100_000, short=100), Counter(long=10, short=50))
    assert len(list(miscounted(counted, Counter(long=long, short=short), judge_total=True))) == count


def test_the_checker_shares_no_code_with_sluice():
    imports = "import sys, soak.history; from soak.checker import acted, dispatch, records, usage"
    script = f"{imports}; sys.exit('sluice' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
