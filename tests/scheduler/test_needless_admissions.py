"""Nothing is admitted that waiting work would at once preempt."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

from sluice.scheduler.decisions import Admit, Preempt
from sluice.scheduler.types import Timing
from sluice.scheduler.unsent_admissions import LONGEST_DELAY_SECONDS
from tests.scheduler import test_properties as plain
from tests.scheduler.builders import FAIR, Harness, key, queue
from tests.scheduler.node_fit import test_properties as placed
from tests.scheduler.scenarios import QUEUES, randoms


def admitted_in_vain(harness, steps):
    """Those that are admitted and preempted while no time passes and no victim leaves."""
    admitted, in_vain = set(), []
    while harness.scheduler.busy:
        for decision in harness.step(steps):
            if isinstance(decision, Admit):
                admitted.add(decision.key)
            elif isinstance(decision, Preempt) and decision.key in admitted:
                in_vain.append(decision)
    return in_vain


@pytest.mark.parametrize("steps", [1, 500])
@pytest.mark.parametrize("others", [0, 40])  # enough tries to make the cohort back off
def test_a_backfilled_head_is_not_started_for_the_work_that_it_held_back_to_preempt(steps, others):
    harness = Harness(
        queue("lender", 8, "c"),
        queue("big", 0, "c", timing=Timing(backfill=True)),
        queue("small", 0, "c", reclaim="Any"),
        settings=FAIR,
    )
    harness.submit("first", "lender", 6, run_limit=1000)
    harness.submit("head", "big", 8)
    harness.submit("held", "small", 2)
    for index in range(others):
        harness.submit(f"other-{index}", "small", 9, priority=-1 - index)
    assert harness.running == {"first"}

    harness.scheduler.remove(harness.workloads.pop("first").key)
    harness.now += 1
    assert admitted_in_vain(harness, steps) == []
    harness.run_until_idle()
    assert (harness.admissions, harness.victims) == (["first", "held"], [])


def contested():
    """`low` has borrowed quota, in a pass that is still trying the lender's work."""
    harness = Harness(queue("a", 0, "c"), queue("b", 4, "c", reclaim="Any"))
    harness.submit("high", "b", 9, schedule=False)
    harness.submit("low", "a", schedule=False)
    while harness.scheduler.reservation(key("low")) is None:
        harness.step(1)
    assert harness.admissions == []
    return harness


def test_an_unsent_admission_outlasts_a_repeated_update_and_is_sent_once():
    harness = contested()
    harness.scheduler.enqueue(harness.workloads["low"])
    assert harness.running == {"low"}
    harness.run_until_idle()
    assert harness.admissions == ["low"]


def test_an_unsent_admission_goes_with_its_workload():
    harness = contested()
    harness.finish("low")
    assert (harness.admissions, harness.scheduler.queue_report("a").usage.reserving) == ([], 0)


def test_a_pass_that_goes_on_and_on_delays_an_admission_only_so_long():
    harness = contested()
    for index in range(5):
        harness.submit(f"more-{index}", "b", 10 + index, schedule=False)
    harness.now += LONGEST_DELAY_SECONDS
    harness.step(1)
    assert (harness.admissions, harness.scheduler.busy) == (["low"], True)


def test_an_admission_that_nobody_could_preempt_is_sent_in_the_middle_of_a_pass():
    harness = Harness(queue("q", 10, within="LowerPriority"))
    for index in range(10):
        harness.submit(f"w{index}", "q", schedule=False)
    harness.step(2)
    assert (harness.admissions, harness.scheduler.busy) == (["w0"], True)


@pytest.mark.parametrize(("kind", "examples"), [(plain.Play, 100), (placed.Play, 20)])
def test_nothing_is_admitted_that_waiting_work_would_at_once_preempt(kind, examples):
    @settings(placed.quick, max_examples=examples)
    @given(randoms(10 * examples))
    def check(rng):
        assert not random_play(kind, rng)

    check()


def random_play(kind, rng):
    play, in_vain = kind(rng), []
    for name in rng.sample(QUEUES, rng.choice([0, 2, 4])):
        play.specs[name] = replace(play.specs[name], strict_fifo=False, timing=Timing(backfill=True))
        play.scheduler.set_queue(play.specs[name])
    for _ in range(play.events):
        for _ in range(rng.randint(1, 3)):
            play.event(edits=False)
        play.now += rng.choice([0, 0.5, 3])
        in_vain += admitted_in_vain(play, rng.choice([1, 3, 500]))
    return in_vain
