"""Who may pass a blocked head, and that the head never pays for it."""

import random
from dataclasses import replace
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.nodes.node_info import Node, PodInfo
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.simulation.driver import SimulationDriver, Started, Stopped
from sluice.scheduler.types import Ageing, FlavorInfo, PodSetInfo, SchedulerSettings, Timing, WorkloadInfo
from tests.scheduler.builders import FAIR, Harness, key, queue

BACKFILL = Timing(backfill=True)


def blocked(*objects, running=600, head=4):
    harness = Harness(*(objects or [queue("q", 4, timing=BACKFILL)]))
    harness.submit("running", "q", 3, run_limit=running)
    harness.submit("head", "q", head)
    return harness


def pods(count, cpu):
    return (PodSetInfo("main", count, {"cpu": cpu * 1000}, PodShape((("cpu", cpu * 1000),))),)


def on_nodes(*queues, cpus=(4, 4), settings=None):
    harness = Harness(FlavorInfo("default", node_fit=True), *queues, settings=settings)
    for index, cpu in enumerate(cpus):
        harness.scheduler.nodes.set_node(f"n{index}", Node(f"n{index}", {"cpu": cpu * 1000, "pods": 110}))
    return harness


@pytest.mark.parametrize(
    ("running", "head", "limit", "passes"),
    [
        (600, 4, 60, True),
        (600, 4, 598, True),  # it arrives two seconds in, and ends just as the head starts
        (600, 4, 599, False),
        (600, 4, None, False),
        (600, 3, None, True),  # the head leaves one core over
        (None, 4, 60, False),  # the head might start at any moment
        (None, 3, None, True),
        (600, 5, None, True),  # what can never fit holds nobody up
    ],
)
def test_who_passes_the_head(running, head, limit, passes):
    harness = blocked(running=running, head=head)
    harness.submit("other", "q", 1, run_limit=limit)
    assert ("other" in harness.running) == passes


def test_a_short_limit_passes_work_of_the_same_size_that_is_held():
    harness = blocked()
    for name, limit in (("endless", None), ("long", 900), ("short", 60)):
        harness.submit(name, "q", 1, run_limit=limit, schedule=False)
    harness.run_until_idle()
    assert harness.running == {"running", "short"}
    harness.finish("short")
    assert "room is reserved for the head" in harness.scheduler.pending_reason(key("long"))[1]
    harness.finish("running")
    assert harness.running == {"head"}


@pytest.mark.parametrize("running", [600, None])
def test_spare_room_is_given_out_once(running):
    harness = blocked(queue("q", 6, timing=BACKFILL), running=running, head=5)
    for name in "abc":
        harness.submit(name, "q", 1)
    assert harness.running == {"running", "a"}


@pytest.mark.parametrize(
    "change",
    [
        lambda harness: harness.finish("head"),
        lambda harness: harness.apply(queue("q", 4)),
        lambda harness: harness.submit("urgent", "q", 2, priority=5),  # a new head, which leaves room over
    ],
)
def test_held_work_starts_when_the_reservation_no_longer_binds(change):
    harness = blocked()
    harness.submit("other", "q", 1)
    change(harness)
    assert harness.running == {"running", "other"}


def test_long_work_takes_another_flavor_rather_than_wait():
    harness = blocked(queue("q", {"default": 4, "spot": 1}, timing=BACKFILL))
    harness.submit("other", "q", 1)
    assert harness.flavor("other") == "spot"


def test_a_borrower_in_the_cohort_cannot_delay_the_head():
    harness = blocked(queue("q", 4, "all", timing=BACKFILL), queue("guest", 0, "all"))
    harness.submit("long", "guest", 1, run_limit=900)
    harness.submit("short", "guest", 1, run_limit=60)
    assert harness.running == {"running", "short"}


def test_a_head_that_borrows_cannot_keep_a_queue_from_its_own_quota():
    harness = blocked(queue("q", 3, "all", timing=BACKFILL), queue("owner", 1, "all"))
    harness.submit("own", "owner", 1)
    assert "own" in harness.running


def test_two_heads_in_a_cohort_do_not_block_each_other():
    harness = blocked(*(queue(name, n, "all", timing=BACKFILL) for name, n in (("q", 4), ("r", 0))))
    harness.submit("second", "r", 1)
    assert harness.running == {"running"}
    harness.finish("running")
    assert harness.running == {"head"}
    harness.finish("head")
    assert harness.running == {"second"}


@pytest.mark.parametrize("where", ["q", "apart"])
def test_the_heads_node_is_kept_for_it(where):
    harness = on_nodes(queue("q", 99, timing=BACKFILL), queue("apart", 99))
    harness.submit("first", "q", pod_sets=pods(1, 3), run_limit=600)
    harness.submit("second", "q", pod_sets=pods(1, 3), run_limit=6000)
    harness.submit("head", "q", pod_sets=pods(1, 4))
    for name, limit in (("a", None), ("b", None), ("short", 60)):
        harness.submit(name, where, pod_sets=pods(1, 1), run_limit=limit)
    assert harness.running == {"first", "second", "a", "short"}
    assert harness.assignments("a")[0].nodes == harness.assignments("second")[0].nodes
    harness.finish("short", "first")
    assert harness.running == {"second", "a", "head"}


def test_a_head_that_other_pods_keep_out_for_good_gets_no_reservation():
    harness = on_nodes(queue("q", 99, timing=BACKFILL), cpus=[4])
    harness.scheduler.nodes.add_pod("agent", PodInfo("n0", PodShape((("cpu", 1000),))))
    harness.submit("head", "q", pod_sets=pods(1, 4))
    harness.submit("other", "q", pod_sets=pods(1, 1))
    assert harness.running == {"other"}


CLUSTERS = {
    "quota": lambda: Harness(queue("q", 8, timing=BACKFILL)),
    "flavors": lambda: Harness(queue("q", {"default": 8, "spot": 3}, timing=BACKFILL)),
    "cohort": lambda: Harness(queue("q", 8, "c", timing=BACKFILL), queue("guest", 0, "c")),
    "nodes": lambda: on_nodes(queue("q", 99, timing=BACKFILL), queue("guest", 99)),
}
# The gap before it, its pods and their cores, its limit, the share of that which it runs, and if it is a guest.
JOBS = st.tuples(
    st.integers(0, 6),
    st.integers(1, 2),
    st.integers(1, 4),
    st.integers(1, 40),
    st.sampled_from([1, 1, 0.5]),
    st.booleans(),
)


@pytest.mark.parametrize("kind", CLUSTERS)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(JOBS, min_size=8, max_size=25))
def test_the_head_never_starts_later_than_its_reservation(kind, jobs):
    scheduler, at, arrivals, durations = CLUSTERS[kind]().scheduler, 0, [], {}
    for index, (gap, count, cpu, limit, share, guest) in enumerate(jobs):
        at += gap
        where = "guest" if guest and kind in ("cohort", "nodes") else "q"
        workload = WorkloadInfo(key(str(index)), str(index), where, where, pods(count, cpu), 0, at, index)
        arrivals.append(replace(workload, run_limit=limit))
        durations[workload.key] = limit * share
    reserved, started = {}, {}
    for event in SimulationDriver(scheduler, 0, lambda workload: durations[workload.key]).play(arrivals):
        if isinstance(event, Started):
            started[event.workload.key] = event.at
        for workload in arrivals:
            if (
                workload.queue == "q"
                and (found := scheduler.diagnose(workload.key))
                and found.has_head_reservation
            ):
                start = max(event.at, found.head_starts_at)
                reserved[workload.key] = min(start, reserved.get(workload.key, start))
    assert len(started) == len(arrivals)
    assert {name: start for name, start in reserved.items() if started[name] > start} == {}


@pytest.mark.parametrize("seed", range(12))
def test_with_preemption_ageing_and_several_heads_all_work_ends(seed):
    rng = random.Random(seed)
    queues = [
        queue(
            name,
            rng.randint(2, 5),
            "c",
            rng.choice(["Never", "LowerPriority"]),
            rng.choice(["Never", "LowerPriority", "Any"]),
            timing=Timing(
                backfill=name == "a" or rng.random() < 0.5,
                min_run=rng.choice([0, 5]),
                ageing=rng.choice([None, Ageing(7, 1, 3)]),
            ),
        )
        for name in "abc"
    ]
    rules = FAIR if seed % 3 == 0 else SchedulerSettings()
    harness = on_nodes(*queues, settings=rules) if seed % 2 else Harness(*queues, settings=rules)
    arrivals = []
    for index in range(40):
        where, sets = rng.choice("abc"), pods(rng.randint(1, 2), rng.randint(1, 3))
        workload = WorkloadInfo(
            key(str(index)), str(index), where, where, sets, rng.randint(0, 2), index, index
        )
        arrivals.append(replace(workload, run_limit=rng.choice([None, 20, 40])))
    events = islice(
        SimulationDriver(harness.scheduler, 0, lambda workload: 10 + workload.sequence % 7).play(arrivals),
        999,
    )
    ended = [event.workload.key for event in events if isinstance(event, Stopped) and not event.preemptor]
    assert sorted(ended) == sorted(workload.key for workload in arrivals)


def test_an_edit_that_moves_a_reservation_frees_what_it_held_back_in_another_cohort():
    harness = Harness(FlavorInfo("default", node_fit=True), queue("q", 8, timing=BACKFILL), queue("other", 8))
    harness.scheduler.nodes.set_node("n", Node("n", {"cpu": 6000, "pods": 9}))
    for name, cpu, limit in [("short", 2, 100), ("long", 2, 600), ("head", 4, None)]:
        harness.submit(name, "q", pod_sets=pods(1, cpu), run_limit=limit)
    harness.submit("guest", "other", pod_sets=pods(1, 2), run_limit=300)
    assert harness.running == {"short", "long"}
    harness.apply(queue("q", 4, timing=BACKFILL))
    assert harness.running == {"short", "long", "guest"}
