"""Run times, ageing, protection from preemption, and start estimates."""

import pytest

from sluice.scheduler.types import Ageing, Timing
from tests.scheduler.builders import Harness, forecast_start, key, queue


def pass_time(harness, until):
    """Unlike `run_until_idle`, it goes no further."""
    while harness.scheduler.busy or (
        harness.scheduler.wake_at is not None and harness.scheduler.wake_at <= until
    ):
        if not harness.scheduler.busy:
            harness.now = max(harness.now, harness.scheduler.wake_at)
        harness.step()
    harness.now = until


@pytest.mark.parametrize(
    ("default", "most", "own", "limit"),
    [
        (None, None, None, None),
        (None, None, 5, 5),
        (10, None, None, 10),
        (10, None, 50, 50),
        (None, 20, None, 20),
        (10, 20, 50, 20),
        (10, 20, 5, 5),
    ],
)
def test_a_queue_sets_and_caps_limits(default, most, own, limit):
    assert Timing(default_run=default, max_run=most).limit(own) == limit


@pytest.mark.parametrize("victims_queue", ["q", "guest"])
def test_nobody_is_preempted_before_the_minimum_run_time(victims_queue):
    protecting = {"timing": Timing(min_run=300)}
    harness = Harness(
        queue("q", 2, "c", "LowerPriority", "Any", **(protecting if victims_queue == "q" else {})),
        queue("guest", 0, "c", **protecting),
    )
    harness.submit("low", victims_queue, 2)
    started = harness.now
    harness.submit("high", "q", 2, priority=5, schedule=False)
    pass_time(harness, started + 299)
    assert harness.running == {"low"}
    pass_time(harness, started + 300)
    assert harness.running == {"high"}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("waited", "cap", "first"), [(290, 100, "high"), (310, 100, "old"), (9000, 20, "high")]
)
def test_ageing_moves_work_up_to_its_cap(strict, waited, cap, first):
    harness = Harness(queue("q", 1, strict_fifo=strict, timing=Timing(ageing=Ageing(100, 10, cap))))
    harness.submit("running", "q")
    harness.submit("old", "q", schedule=False)
    pass_time(harness, harness.now + waited)
    harness.submit("high", "q", priority=25, schedule=False)
    harness.finish("running")
    assert harness.running == {first}


def test_ageing_gives_no_right_to_preempt():
    harness = Harness(queue("q", 1, within="LowerPriority", timing=Timing(ageing=Ageing(10, 10, 100))))
    harness.submit("running", "q", priority=5)
    harness.submit("old", "q")
    assert (harness.scheduler.diagnose(key("old")).boost, harness.victims) == (100, [])
    harness.apply(queue("q", 1, within="LowerPriority"))
    assert harness.scheduler.diagnose(key("old")).boost == 0


@pytest.mark.parametrize(
    ("running", "ahead", "after"), [(600, 100, 700), (None, 100, None), (600, None, None)]
)
def test_an_estimate_plays_the_queue_forward(running, ahead, after):
    harness = Harness(queue("q", 4))
    harness.submit("running", "q", 3, run_limit=running)
    began = harness.now
    harness.submit("ahead", "q", 4, run_limit=ahead)
    harness.submit("mine", "q", 2)
    found = harness.scheduler.diagnose(key("mine"))
    assert (found.never, [h.key.name for h in found.quota_users]) == (False, ["running"])
    assert harness.scheduler.snapshot().queue("q").pending.positions[key("mine")] == 1
    assert found.rejections[0].shortfalls == (("cpu", 2000, 1000, 4000),)
    assert forecast_start(harness.scheduler, "mine", harness.now) == (after and (began + after, []))


def test_an_estimate_counts_the_minimum_run_time_and_names_the_victim():
    harness = Harness(queue("q", 1, within="LowerPriority", timing=Timing(min_run=300)))
    harness.submit("low", "q")
    began = harness.now
    harness.submit("high", "q", priority=5, schedule=False)
    assert forecast_start(harness.scheduler, "high", harness.now) == (began + 300, ["low"])


def test_an_estimate_is_not_delayed_by_backoff():
    harness = Harness(queue("q", 200, "c"))
    for size in range(101, 201):
        harness.submit(str(size), "q", size, run_limit=1, schedule=False)
    assert forecast_start(harness.scheduler, "200", 1000) == (1099, [])


def test_work_that_only_waits_out_a_backoff_is_estimated_to_start_now():
    harness = Harness(*(queue(f"q{index}", 1, "c", within="LowerPriority") for index in range(50)))
    for index in range(100):
        harness.submit(f"w{index}", f"q{index % 50}", schedule=False)
    harness.run_until_idle(0)
    harness.scheduler.remove(key("w0"))
    harness.run_until_idle(0)
    harness.scheduler.remove(key("w1"))
    harness.run_until_idle(0)
    assert harness.scheduler.is_backing_off and "w51" not in harness.running
    assert forecast_start(harness.scheduler, "w51", harness.now) == (harness.now, [])


def test_an_aged_victim_does_not_overtake_its_preemptor_in_a_strict_queue():
    timing = Timing(ageing=Ageing(interval=10, step=5, cap=5))
    harness = Harness(queue("q", 1, within="LowerPriority", strict_fifo=True, timing=timing))
    harness.submit("old", "q")
    harness.now += 100
    harness.submit("urgent", "q", priority=1)
    assert (harness.running, harness.victims) == ({"urgent"}, ["old"])


def test_ageing_that_is_always_due_does_not_hold_up_admission():
    harness = Harness(queue("q", 1, timing=Timing(ageing=Ageing(interval=1, step=1, cap=1000))))
    for index in range(5):
        harness.submit(f"w{index}", "q", schedule=False)
    for _ in range(20):
        harness.now += 1
        harness.step(steps=3)
    assert harness.running == {"w0"}
