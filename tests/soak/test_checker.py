import subprocess
import sys
from collections import Counter

import pytest

from deploy.generate import ROOT
from soak.checker import HALF_STARTED, NO_CAUSE, OVERRUN, STUCK, Quota, Usage, miscounted, usage, violations
from soak.history import Change, History, Job, Pod, Workload

QUOTAS = {"a": Quota(2, 1), "b": Quota(2, 1), "c": Quota(1, 0)}


def broken(*states, gaps=(), excused=()):
    """Each state is a UID and what it became."""
    history = History()
    history.changes = [Change(version, *state) for version, state in enumerate(states)][::-1]
    history.gaps = gaps
    return {rule for rule, _ in violations(history, QUOTAS, set(excused))}


def preemption(victim, preemptor, reason="Preempted"):
    return [("p", Workload("p", *preemptor)), ("v", Workload("v", *victim, (reason,), "p"))]


@pytest.mark.parametrize(
    ("states", "rules"),
    [
        ([("x", Pod("x", "a", 3)), ("y", Pod("y", "a", 1, gated=True))], set()),
        ([("x", Pod("x", "a", 3)), ("y", Pod("y", "a", 1))], {OVERRUN}),
        ([("x", Pod("x", "a", 3)), ("y", Pod("y", "b", 3))], {OVERRUN}),
        ([("x", Pod("x", "a", 3)), ("x", Pod("x", "a", 3, ended=True)), ("y", Pod("y", "a", 1))], set()),
        ([("j", Job("y", suspended=True)), ("y", Pod("y", "a", 4))], {OVERRUN}),
        ([("x", Pod("g", "a", 1, 2, gated=True)), ("y", Pod("g", "a", 1, 2))], {HALF_STARTED}),
        ([("x", Pod("g", "a", 1, 2)), ("y", Pod("g", "a", 1, 2))], {HALF_STARTED}),
        (
            [("x", Pod("g", "a", 1, 2, gated=True)), ("y", Pod("g", "a", 1, 2)), ("x", Pod("g", "a", 1, 2))],
            set(),
        ),
        ([("x", Pod("x", "a", 1, deleting=True))], {NO_CAUSE}),
        ([*preemption(("a", 0), ("a", 1)), ("x", Pod("v", "a", 1, deleting=True))], set()),
        (preemption(("a", 1), ("a", 1)), {NO_CAUSE}),
        (preemption(("a", 1), ("b", 0)), set()),
        (preemption(("c", 0), ("b", 1)), {NO_CAUSE}),
        (preemption(("a", 0), ("a", 1), "PodsReadyTimeout"), {NO_CAUSE}),
    ],
)
def test_rules(states, rules):
    assert broken(*states) == rules


def test_a_pod_that_is_being_deleted_still_counts():
    assert broken(("x", Pod("x", "a", 3, deleting=True)), ("y", Pod("y", "a", 1)), excused="x") == {OVERRUN}


def test_a_gap_hides_only_what_is_in_it():
    states = [("x", Pod("x", "a", 3)), ("y", Pod("y", "a", 1))]
    assert broken(*states, gaps=[range(2)]) == set()
    assert broken(*states, ("z", Pod("z", "a", 1)), gaps=[range(2)]) == {OVERRUN}


def test_what_is_left_is_stuck():
    history = History()
    history.note("Workload", Change(1, "x", Workload("x", "a")))
    assert [rule for rule, _ in violations(history, QUOTAS, set())] == [STUCK]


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
    """The changes are a second apart."""
    history, ending = History(), [("p", Pod("x", "a", 2, ended=True)), ("w", Workload("x", "a"))]
    history.changes = [Change(at, *state, seen_at=at) for at, state in enumerate(states + ending)]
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
    script = "import sys, soak.checker; sys.exit('sluice' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
