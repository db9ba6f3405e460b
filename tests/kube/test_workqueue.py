import asyncio

import pytest
import uvloop

from sluice.kube.client import ApiError
from sluice.kube.workqueue import Priority, WorkQueue
from tests.clocks import LoopClock, run_in_virtual_time
from tests.kube.faulty_server import running


def calls_of(marks, count, react=lambda *_: None, workers=1, loaded=False, within=30, **options):
    """The first `count` reconciles after these marks. `react` runs inside each."""

    async def scenario():
        calls, active, enough = [], set(), asyncio.Event()

        async def reconcile(key, priority):
            calls.append("overlap" if key in active else (key, priority))
            if len(calls) == count:
                enough.set()
            react(queue, len(calls))
            active.add(key)
            for _ in range(5):
                await asyncio.sleep(0)
            active.discard(key)

        queue = WorkQueue(
            reconcile, workers=workers, report_workers=1, loaded=lambda: loaded, clock=LoopClock(), **options
        )
        for mark in marks:
            queue.add(*mark)
        task = asyncio.create_task(queue.run())
        await asyncio.wait_for(enough.wait(), within)
        task.cancel()
        return calls

    return run_in_virtual_time(scenario())


def test_marks_coalesce_into_the_most_urgent_priority():
    marks = [
        ("a", Priority.REPORTS),
        ("b", Priority.CHANGES),
        ("c", Priority.REPORTS),
        ("c", Priority.DECISIONS),
        ("b", Priority.REPORTS),
    ]
    assert calls_of(marks, 3) == [("c", Priority.DECISIONS), ("b", Priority.CHANGES), ("a", Priority.REPORTS)]


def test_a_key_marked_while_it_runs_runs_again_afterwards():
    def mark_again(queue, call):
        if call == 1:
            queue.add("a", Priority.DECISIONS)

    assert calls_of([("a",)], 2, mark_again, workers=4) == [
        ("a", Priority.CHANGES),
        ("a", Priority.DECISIONS),
    ]


def test_a_failure_is_retried_without_holding_up_other_keys():
    def fail_once(_, call):
        if call == 1:
            raise ApiError(500, "InternalError", "try later")

    assert [key for key, _ in calls_of([("a",), ("b",)], 3, fail_once)] == ["a", "b", "a"]


def test_under_load_reports_are_spaced_out_and_hold_up_nothing_else():
    def change_later(queue, call):
        if call == 1:
            queue.add_after("change", 0.01)

    reports = [("a", Priority.REPORTS), ("b", Priority.REPORTS)]
    assert [key for key, _ in calls_of(reports, 2, change_later, loaded=True)] == ["a", "change"]


def test_under_load_every_report_is_made_in_the_end():
    assert [key for key, _ in calls_of([(key, Priority.REPORTS) for key in "abc"], 3, loaded=True)] == list(
        "abc"
    )


def test_under_load_reports_that_have_waited_long_enough_all_go():
    reports = [(key, Priority.REPORTS) for key in "abc"]
    assert calls_of(reports, 3, loaded=True, within=0.001, max_report_delay=0) == reports


def test_a_timer_for_a_report_does_not_swallow_a_deadline():
    def set_timers(queue, call):
        if call == 1:
            queue.add_after("a", 0.001, Priority.REPORTS)
            queue.add_after("a", 0.002)

    assert calls_of([("a", Priority.REPORTS)], 2, set_timers, loaded=True)[1] == ("a", Priority.CHANGES)


@pytest.mark.parametrize("delays", [(-1, 60), (0, 0), (0.0004, 60), (60, 0, 60)])
def test_the_earliest_timer_is_kept_on_the_operators_own_event_loop(delays):
    async def scenario():
        reconciled = asyncio.Queue()
        queue = WorkQueue(lambda key, _: reconciled.put(key), workers=1, report_workers=0)
        for delay in delays:
            queue.add_after("a", delay)
        async with running(queue.run()), asyncio.timeout(30):
            return await reconciled.get()

    assert uvloop.run(scenario()) == "a"


def test_a_decision_that_a_report_took_over_is_retried_as_a_decision():
    def take_over_and_fail(queue, call):
        if call == 1:
            queue.add("a", Priority.DECISIONS)
            queue.clear_dirty("a")
            raise ApiError(500, "InternalError", "try later")

    assert calls_of([("a", Priority.REPORTS)], 2, take_over_and_fail)[1] == ("a", Priority.DECISIONS)


def deferred_key_starts_at(busy_workers):
    """The time at which a deferred key gets its turn, while it and other keys keep changing."""

    async def scenario():
        clock, started = LoopClock(), asyncio.get_running_loop().create_future()

        async def reconcile(key, priority):
            if priority is Priority.DEFERRED:
                started.set_result(clock.monotonic())
            await asyncio.sleep(0.25)
            queue.add(key)

        queue = WorkQueue(reconcile, workers=32, report_workers=1, clock=clock)
        for key in range(busy_workers):
            queue.add(key)
        queue.add("late", Priority.DEFERRED)
        if busy_workers > 32:
            queue.add("late")
        task = asyncio.create_task(queue.run())
        await asyncio.wait_for(started, 60)
        task.cancel()
        return started.result()

    return run_in_virtual_time(scenario())


@pytest.mark.parametrize(("busy_workers", "seconds"), [(0, 0), (7, 0), (20, 10), (500, 10)])
def test_a_deferred_key_waits_for_idle_workers_but_not_for_long(busy_workers, seconds):
    assert deferred_key_starts_at(busy_workers) == pytest.approx(seconds, abs=0.3)
