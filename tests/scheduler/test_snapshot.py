"""A snapshot and its scheduler never affect each other, and agree on all that was true when it was taken."""

from dataclasses import replace
from itertools import islice
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.cache.resource_node import FlavorQuota
from sluice.scheduler.simulation.driver import SimulationDriver
from sluice.scheduler.simulation.forecast import Forecaster
from sluice.scheduler.types import Ageing, Timing
from tests.scheduler import scenarios
from tests.scheduler import test_properties as plain
from tests.scheduler.builders import Harness, key, queue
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


def abuse(snapshot, play, rng):
    """Changes the configuration, the nodes and the workloads, and plays the snapshot forward."""
    snapshot.set_queue(scenarios.random_queue(rng, rng.choice(QUEUES)))
    snapshot.nodes.set_node(rng.choice(placed.NODES), None)
    for name, workload in play.workloads.items():
        snapshot.diagnose(workload.key)
        if rng.random() < 0.2:
            snapshot.remove(workload.key)
        elif rng.random() < 0.2:
            snapshot.enqueue(replace(workload, key=key(f"{name}-again"), uid=f"{name}-again", priority=9))
    list(islice(SimulationDriver(snapshot, play.now, lambda _: 7).play(), 200))


@plays
@quick
@given(seed=seeds)
def test_nothing_done_to_a_snapshot_reaches_the_scheduler(base, seed):
    play, twin, rng = timed_play(base, seed), timed_play(base, seed), Random(seed)
    for decisions, expected in zip(play.run(edits=True), twin.run(edits=True), strict=True):
        assert decisions == expected
        if rng.random() < 0.15:
            abuse(play.scheduler.snapshot(rng.choice([None, [rng.choice(QUEUES)]])), play, rng)
    play.drain()
    twin.drain()
    assert play.log == twin.log
    assert observe(play.scheduler, play.workloads) == observe(twin.scheduler, twin.workloads)


@plays
@quick
@given(seed=seeds)
def test_a_snapshot_shows_the_scheduler_as_it_was(base, seed):
    play, rng, taken = timed_play(base, seed), Random(seed), []
    for _ in play.run(edits=True):
        if rng.random() < 0.15:
            queues, workloads = rng.choice([QUEUES, [rng.choice(QUEUES)]]), dict(play.workloads)
            snapshot = play.scheduler.snapshot(queues)
            taken.append((snapshot, workloads, queues, observe(play.scheduler, workloads, queues)))
    play.drain()
    for snapshot, workloads, queues, expected in taken:
        assert observe(snapshot, workloads, queues) == expected


@plays
@quick
@given(seed=seeds)
def test_a_snapshot_of_an_idle_scheduler_makes_the_same_decisions(base, seed):
    play, twin = timed_play(base, seed), timed_play(base, seed)
    for each in (play, twin):
        list(each.run(edits=True))
        each.run_until_idle(0)
    twin.scheduler = twin.scheduler.snapshot()
    assert play.finished().log == twin.finished().log


@plays
@quick
@given(seed=seeds)
def test_a_snapshot_taken_in_a_pass_carries_on_within_the_limits(base, seed):
    play = timed_play(base, seed)
    for _ in play.run(edits=False):
        if play.scheduler.busy:
            play.scheduler = play.scheduler.snapshot()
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
    forecasts = Forecaster(harness.scheduler, [key("waits")], harness.now, ["q"]).run()
    assert forecasts[key("waits")].starts_at == harness.scheduler.reservation(key("runs")).reserved_at + 60
    assert observe(harness.scheduler, harness.workloads, ["q"]) == before


def test_a_diagnosis_looks_ahead_without_touching_live_usage(monkeypatch):
    harness = Harness(queue("q", 4, "c", timing=Timing(backfill=True)))
    harness.submit("runs", "q", 3, run_limit=60)
    harness.submit("head", "q", 4)
    charged, add = [], FlavorQuota.add
    monkeypatch.setattr(FlavorQuota, "add", lambda quota, n: (charged.append(quota), add(quota, n)))
    assert harness.scheduler.diagnose(key("head")).head_starts_at == harness.now - 1 + 60
    assert charged and not any(quota is quota.node.quotas[quota.key] for quota in charged)


def test_a_snapshot_of_one_queue_has_its_root_cohort_and_no_other():
    harness = Harness(queue("a", 1, "shared"), queue("b", 1, "shared"), queue("apart", 1))
    for name in ("a", "b", "apart"):
        harness.submit(f"{name}-runs", name)
        harness.submit(f"{name}-waits", name)
    snapshot = harness.scheduler.snapshot(["a"])
    known = {name for name in harness.workloads if snapshot.workload(key(name))}
    assert known == {"a-runs", "a-waits", "b-runs", "b-waits"}
