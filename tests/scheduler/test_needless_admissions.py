"""Nothing is admitted that waiting work would at once preempt."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

from sluice.scheduler.decisions import Admit, Preempt
from sluice.scheduler.types import Timing
from sluice.scheduler.unsent_admissions import LONGEST_DELAY_SECONDS
from tests.scheduler import test_properties as plain
from tests.scheduler.builders import FAIR, World, key, queue
from tests.scheduler.node_fit import test_properties as placed
from tests.scheduler.scenarios import QUEUES, randoms


def admitted_in_vain(world, budget):
    """Those that are admitted and preempted while no time passes and no victim leaves."""
    admitted, in_vain = set(), []
    while world.scheduler.busy:
        for decision in world.step(budget):
            if isinstance(decision, Admit):
                admitted.add(decision.key)
            elif isinstance(decision, Preempt) and decision.key in admitted:
                in_vain.append(decision)
    return in_vain


@pytest.mark.parametrize("budget", [1, 500])
@pytest.mark.parametrize("others", [0, 40])  # enough tries to earn the tree a rest
def test_a_backfilled_head_is_not_started_for_the_work_that_it_held_back_to_preempt(budget, others):
    world = World(
        queue("lender", 8, "c"),
        queue("big", 0, "c", timing=Timing(backfill=True)),
        queue("small", 0, "c", reclaim="Any"),
        settings=FAIR,
    )
    world.submit("first", "lender", 6, run_limit=1000)
    world.submit("head", "big", 8)
    world.submit("held", "small", 2)
    for index in range(others):
        world.submit(f"other-{index}", "small", 9, priority=-1 - index)
    assert world.running == {"first"}

    world.scheduler.remove(world.workloads.pop("first").key)
    world.now += 1
    assert admitted_in_vain(world, budget) == []
    world.settle()
    assert (world.admissions, world.victims) == (["first", "held"], [])


def contested():
    """`low` has borrowed quota, in a pass that is still trying the lender's work."""
    world = World(queue("a", 0, "c"), queue("b", 4, "c", reclaim="Any"))
    world.submit("high", "b", 9, settle=False)
    world.submit("low", "a", settle=False)
    while world.scheduler.reservation(key("low")) is None:
        world.step(1)
    assert world.admissions == []
    return world


def test_an_unsent_admission_outlasts_a_repeated_fact_and_is_sent_once():
    world = contested()
    world.scheduler.submit(world.workloads["low"])
    assert world.running == {"low"}
    world.settle()
    assert world.admissions == ["low"]


def test_an_unsent_admission_goes_with_its_workload():
    world = contested()
    world.finish("low")
    assert (world.admissions, world.scheduler.queue_report("a").usage.reserving) == ([], 0)


def test_a_pass_that_goes_on_and_on_delays_an_admission_only_so_long():
    world = contested()
    for index in range(5):
        world.submit(f"more-{index}", "b", 10 + index, settle=False)
    world.now += LONGEST_DELAY_SECONDS
    world.step(1)
    assert (world.admissions, world.scheduler.busy) == (["low"], True)


def test_an_admission_that_nobody_could_preempt_is_sent_in_the_middle_of_a_pass():
    world = World(queue("q", 10, within="LowerPriority"))
    for index in range(10):
        world.submit(f"w{index}", "q", settle=False)
    world.step(2)
    assert (world.admissions, world.scheduler.busy) == (["w0"], True)


@pytest.mark.parametrize(("kind", "examples"), [(plain.Play, 100), (placed.Play, 20)])
def test_nothing_is_admitted_that_waiting_work_would_at_once_preempt(kind, examples):
    @settings(placed.quick, max_examples=examples)
    @given(randoms)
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
