"""What a decision costs, in calls of the scheduler's functions. It must not grow with what is merely there."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

import sluice.scheduler
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import Ageing, FlavorInfo, Timing
from tests.scheduler.builders import FAIR, Harness, cohort, queue
from tests.scheduler.node_fit.builders import NodeHarness, pods
from tests.scheduler.nodes.builders import node

PACKAGE = str(Path(sluice.scheduler.__file__).parent)


def calls(action, *arguments):
    count, before = 0, sys.getprofile()

    def note(frame, event, _):
        nonlocal count
        count += event == "call" and frame.f_code.co_filename.startswith(PACKAGE)

    sys.setprofile(note)
    try:
        action(*arguments)
    finally:
        sys.setprofile(before)
    return count


def growth(scenario, *arguments):
    """Of what the scenario counts, with ten times the size."""
    return scenario(200, *arguments) / scenario(20, *arguments)


def fill(harness, count, queue_of, **fields):
    for index in range(count):
        harness.submit(f"w{index}", queue_of(index), schedule=False, **fields)
    harness.run_until_idle()


def release(size, cohort_name):
    harness = Harness(queue("q", 2, cohort_name))
    for index in range(size):
        harness.submit(f"w{index}", "q", priority=-index, schedule=False)
    harness.run_until_idle()
    count = calls(harness.finish, "w0")
    assert harness.running == {"w1", "w2"}
    return count


@pytest.mark.parametrize("cohort_name", [None, "all"])
def test_a_release_does_not_try_all_who_wait(cohort_name):
    assert growth(release, cohort_name) < 1.2


def arrival(size):
    harness = Harness(*(queue(f"q{index}", 1, "all", strict_fifo=True) for index in range(size)))
    fill(harness, 2 * size, lambda index: f"q{index % size}")
    return calls(harness.submit, "late", "q0")


def test_an_arrival_behind_a_blocked_strict_head_tries_no_head():
    assert growth(arrival) < 1.2


def reclaim(size, settings):
    borrowers = [queue(f"q{index}", 0, "all") for index in range(size)]
    stuck = {f"w{index}" for index in range(size)}
    harness = Harness(queue("owner", size, "all", reclaim="Any"), *borrowers, settings=settings, stuck=stuck)
    fill(harness, size, lambda index: f"q{index}")
    harness.submit("first", "owner")  # pays for the order of the borrowers
    count = calls(harness.submit, "second", "owner")
    assert len(harness.victims) == 2
    return count


@pytest.mark.parametrize("settings", [None, FAIR])
def test_preemption_does_not_look_at_every_borrower(settings):
    assert growth(reclaim, settings) < 1.2


def backfill(size):
    harness = Harness(cohort("all", size + 1), queue("q", 0, "all", timing=Timing(backfill=True)))
    fill(harness, size, lambda _: "q", run_limit=10_000)
    for index in range(size):
        harness.update(f"w{index}", reserved_at=harness.now - index)
    harness.submit("head", "q", 3)
    harness.submit("endless", "q")
    count = calls(lambda: (harness.submit("short", "q", run_limit=5), harness.finish("short")))
    assert harness.admissions[size:] == ["short"]
    return count


def test_backfill_does_not_look_at_all_that_runs():
    assert growth(backfill) < 1.2


def pod_preemption(size):
    harness = NodeHarness(*(node(f"n{index}", 20) for index in range(size // 10)))
    for index in range(2 * size):
        harness.foreign(f"p{index}", f"n{index // 20}", priority=1)
    harness.gang("first", pods(1), priority=2, preempts_pods=True)  # pays for the tables of the nodes
    count = calls(lambda: harness.gang("second", pods(1), priority=2, preempts_pods=True))
    assert len(harness.preempted_pods) == 2
    return count


def test_pod_priority_does_not_look_at_every_pod():
    assert growth(pod_preemption) < 1.5


SELECTIVE = queue("q", 1, namespace_selector=(Requirement("team", "DoesNotExist"),))


def longest_call(size, change):
    harness = Harness(SELECTIVE)
    fill(harness, size, lambda _: "q")
    harness.now += 10
    counts = [calls(change, harness.scheduler)]
    while harness.scheduler.busy:
        counts.append(calls(harness.scheduler.schedule, harness.now, 5))
    return max(counts)


@pytest.mark.parametrize(
    "change",
    [
        lambda scheduler: scheduler.set_queue(replace(SELECTIVE, strict_fifo=True)),
        lambda scheduler: scheduler.set_queue(replace(SELECTIVE, timing=Timing(ageing=Ageing(1, 1, 1)))),
        lambda scheduler: scheduler.set_flavor(FlavorInfo("default", node_fit=True)),
        lambda scheduler: scheduler.set_namespace("ns", {"team": "a"}),
    ],
    ids=["order", "ageing", "flavor", "namespace"],
)
def test_a_change_to_a_deep_queue_is_spread_over_calls(change):
    assert growth(longest_call, change) < 1.5
