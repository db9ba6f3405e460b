"""A snapshot and its scheduler never affect each other, and agree on all that was true when it was taken."""

import math
from dataclasses import replace
from itertools import islice
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.cache.resource_node import FlavorQuota
from sluice.scheduler.simulation.driver import SimulationDriver, Started
from sluice.scheduler.simulation.forecast import Forecaster, Moment
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Ageing, Timing
from tests.scheduler import scenarios
from tests.scheduler import test_properties as plain
from tests.scheduler.builders import Harness, forecast_start, key, queue, restored
from tests.scheduler.node_fit import test_properties as placed
from tests.scheduler.nodes.builders import contents
from tests.scheduler.scenarios import QUEUES

quick = settings(placed.quick, max_examples=8)
seeds = st.integers(0, 79)
plays = pytest.mark.parametrize("base", [plain.Play, placed.Play])


def timed_play(base, seed):
    """Returns a random play in which queues also backfill, age their workloads and protect new ones."""

    class Play(base):
        def draw_tree(self, rng, config):
            super().draw_tree(rng, config)
            for name in QUEUES:
                ageing = rng.choice([None, Ageing(5, 1, 2)])
                timing = Timing(rng.random() < 0.5, min_run=rng.choice([0, 0, 4]), ageing=ageing)
                self.specs[name] = replace(self.specs[name], timing=timing)

        def submit(self, *arguments, **fields):
            super().submit(*arguments, run_limit=self.rng.choice([None, 10, 100]), **fields)

    return Play(Random(seed))


def observe(scheduler, workloads, queues=QUEUES):
    keys = [workload.key for workload in workloads.values() if workload.queue in queues]
    return (
        [scheduler.queue_report(name) for name in queues],
        [(scheduler.diagnose(each), scheduler.reservation(each)) for each in keys],
        contents(scheduler.nodes),
    )


def abuse(copy, play, rng):
    """Changes the configuration, the nodes and the workloads, and plays the copy forward."""
    copy.set_queue(scenarios.random_queue(rng, rng.choice(QUEUES)))
    copy.nodes.set_node(rng.choice(placed.NODES), None)
    for name, workload in play.workloads.items():
        copy.diagnose(workload.key)
        if rng.random() < 0.2:
            copy.remove(workload.key)
        elif rng.random() < 0.2:
            copy.enqueue(replace(workload, key=key(f"{name}-again"), uid=f"{name}-again", priority=9))
    list(islice(SimulationDriver(copy, play.now, lambda _: 7).play(), 200))


@plays
@quick
@given(seed=seeds)
def test_nothing_done_to_a_snapshot_reaches_the_scheduler(base, seed):
    play, twin, rng = timed_play(base, seed), timed_play(base, seed), Random(seed)
    for decisions, expected in zip(play.run(edits=True), twin.run(edits=True), strict=True):
        assert decisions == expected
        if rng.random() < 0.15:
            abuse(restored(play.scheduler.snapshot()), play, rng)
    play.drain()
    twin.drain()
    assert play.log == twin.log
    assert observe(play.scheduler, play.workloads) == observe(twin.scheduler, twin.workloads)


def held_and_ordered(scheduler, workloads, now):
    """What a restart keeps: the usage, the reservations and the order of each queue."""
    finish(scheduler.catch_up(now))
    keys = [workload.key for workload in workloads.values()]
    order = sorted((each for each in keys if scheduler.sort_key(each)), key=scheduler.sort_key)
    return plain.reports(scheduler)[0], [scheduler.reservation(each) for each in keys], order


@plays
@quick
@given(seed=seeds)
def test_a_snapshot_shows_the_scheduler_as_it_was(base, seed):
    play, rng, taken = timed_play(base, seed), Random(seed), []
    for _ in play.run(edits=True):
        if rng.random() < 0.15:
            workloads = dict(play.workloads)
            expected = held_and_ordered(play.scheduler, workloads, play.now)
            taken.append((play.scheduler.snapshot(), workloads, play.now, expected))
    play.drain()
    for snapshot, workloads, now, (reports, reservations, order) in taken:
        found_reports, *found = held_and_ordered(restored(snapshot), workloads, now)
        assert found == [reservations, order]
        # While a preemptor waits, the live share counts its claim in place of its victims.
        assert [replace(each, share=0) for each in found_reports] == [
            replace(each, share=0) for each in reports
        ]


@plays
@quick
@given(seed=seeds)
def test_a_snapshot_of_an_idle_scheduler_has_the_same_nodes_and_shares(base, seed):
    play = timed_play(base, seed).finished()
    copy = restored(play.scheduler.snapshot())
    assert plain.reports(copy) == plain.reports(play.scheduler)
    assert contents(copy.nodes) == contents(play.scheduler.nodes)


@plays
@quick
@given(seed=seeds)
def test_a_snapshot_taken_in_a_pass_carries_on_within_the_limits(base, seed):
    play = timed_play(base, seed)
    for _ in play.run(edits=False):
        if play.scheduler.busy:
            play.scheduler = restored(play.scheduler.snapshot())
        assert not scenarios.exceeded(play.specs, [r.admission for r in play.reservations.values()])
    play.drain()
    rebuilt = play.rebuilt()
    for name in QUEUES:
        assert play.scheduler.queue_report(name).share == rebuilt.queue_report(name).share
    assert "WaitingForPreemptedWorkloads" not in map(play.reason, set(play.workloads) - play.running)


def test_a_forecast_leaves_the_scheduler_as_it_was():
    harness = Harness(queue("q", 1))
    harness.submit("runs", "q", run_limit=60)
    harness.submit("waits", "q")
    before = observe(harness.scheduler, harness.workloads, ["q"])
    ends_at = harness.scheduler.reservation(key("runs")).reserved_at + 60
    assert forecast_start(harness.scheduler, "waits", harness.now) == (ends_at, [])
    assert observe(harness.scheduler, harness.workloads, ["q"]) == before


@settings(quick, max_examples=25)
@given(seed=seeds)
def test_a_forecast_that_is_given_workloads_gradually_equals_one_that_has_them_all(seed):
    rng = Random(seed)
    fields = {"strict_fifo": rng.random() < 0.3, "timing": Timing(backfill=rng.random() < 0.3)}
    harness = Harness(*(queue(name, rng.randint(3, 20), "c", **fields) for name in "ab"))
    for index in range(120):
        size, limit = rng.choice([1, 1, 3]), rng.choice([100, 170, 330])
        harness.submit(
            f"w{index}", rng.choice("ab"), size, rng.choice([0, 0, 1]), run_limit=limit, schedule=False
        )
    snapshot = harness.scheduler.snapshot()
    events = SimulationDriver(restored(snapshot), harness.now, lambda each: each.run_limit).play()
    expected = {event.workload.key: event.at for event in events if isinstance(event, Started)}
    forecaster = Forecaster(snapshot, snapshot.queues, harness.now)
    finish(forecaster.begin())
    finish(forecaster.play(key("nobody"), Moment(0, math.inf)))
    assert {name: start.moment.at for name, start in forecaster.starts.items()} == expected


def test_a_diagnosis_looks_ahead_without_touching_live_usage(monkeypatch):
    harness = Harness(queue("q", 4, "c", timing=Timing(backfill=True)))
    harness.submit("runs", "q", 3, run_limit=60)
    harness.submit("head", "q", 4)
    charged, add = [], FlavorQuota.add
    monkeypatch.setattr(FlavorQuota, "add", lambda quota, n: (charged.append(quota), add(quota, n)))
    assert harness.scheduler.diagnose(key("head")).head_starts_at == harness.now - 1 + 60
    assert charged and not any(quota is quota.node.quotas[quota.key] for quota in charged)


def test_a_workload_is_forecast_with_its_root_cohort_and_no_other():
    harness = Harness(queue("a", 1, "shared"), queue("b", 1, "shared"), queue("apart", 1))
    for name in ("a", "b", "apart"):
        harness.submit(f"{name}-runs", name)
        harness.submit(f"{name}-waits", name)
    snapshot = harness.scheduler.snapshot()
    copy = restored(snapshot, snapshot.related([harness.workloads["a-waits"]]))
    known = {name for name in harness.workloads if copy.workload(key(name))}
    assert known == {"a-runs", "a-waits", "b-runs", "b-waits"}


def test_all_root_cohorts_are_related_once_they_compete_for_nodes():
    harness = Harness(queue("a", 1), queue("apart", 1))
    harness.submit("gang", "a", node_fit=True)
    harness.submit("plain", "apart")
    snapshot = harness.scheduler.snapshot()
    assert snapshot.related([harness.workloads["gang"]]) == {"a", "apart"}
    assert snapshot.related([harness.workloads["plain"]]) == {"apart"}
