"""The scheduler with one deep queue: its longest call, a steady drain, WFP, its memory and a snapshot.

Run it as `python -m benchmarks.deep_queue`. Exits 1 if the drain is slower in the deeper queue.
"""

import statistics
import sys
import time
import timeit
import tracemalloc

from benchmarks.scheduler_load import (
    LONGEST_CALL_MS,
    Load,
    collect_as_the_operator_does,
    groups,
    pod_sets,
)
from benchmarks.targets import Targets
from sluice.scheduler.decisions import Admit, Wait
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import Ageing, ClusterQueueInfo, FlavorInfo, PodSetInfo, Timing

WAITING, QUOTA = 30_000, 10
DRAIN_DEPTHS, DRAIN_RATE, LEAST_RATIO = (1000, 10_000), 50, 0.9  # the rate is a second of virtual time
MOST_BYTES = 1000
WIDTH = 2000  # queues of a cohort in which nobody waits; an edit rebuilds it in one call
SELECTOR = (Requirement("team", "Exists"),)
SHAPES = [pod_sets(cores) for cores in (1, 2, 3)]

# The pod sets and the priority of the nth workload.
WORK = {
    "alike": lambda n: (SHAPES[0], 0),
    "30 kinds": lambda n: (SHAPES[n % 3], n % 10),
    "all different": lambda n: ((PodSetInfo("main", 1, {"cpu": 1000, "memory": 2**20 + n}),), 0),
}


def filled(work, depth):
    load = Load()
    load.add_queue("q", QUOTA)
    for n in range(depth):
        load.submit("q", *WORK[work](n))
    return load


def longest_calls(targets):
    load = filled("30 kinds", WAITING)
    scheduler = load.scheduler

    def edit(cores=QUOTA + 1, **fields):
        scheduler.set_queue(ClusterQueueInfo("q", groups(cores), **fields))

    changes = {
        "First pass after a restart": lambda: None,
        "Quota is raised": edit,
        "The flavor gets a label": lambda: scheduler.set_flavor(FlavorInfo("default", {"pool": "a"})),
        "A selector excludes the namespace": lambda: edit(namespace_selector=SELECTOR),
        "The namespace gets the label": lambda: scheduler.set_namespace("team", {"team": "a"}),
        "Ageing is turned on": lambda: edit(
            namespace_selector=SELECTOR, timing=Timing(ageing=Ageing(1, 1, 1))
        ),
        "WFP is turned on": lambda: edit(namespace_selector=SELECTOR, wfp=True),
    }
    print(
        f"{f'With {WAITING:,} waiting':<36}{'Waits':>8}{'ms in all':>11}{'Longest call':>14} (aim: {LONGEST_CALL_MS})"
    )
    for title, change in changes.items():
        report_change(targets, load, title, change)
    wide = Load()
    for index in range(WIDTH):
        wide.add_queue(f"q{index}", 1, "all")
        wide.submit(f"q{index}", SHAPES[0])
    wide.schedule()
    report_change(
        targets, wide, f"A queue joins a cohort of {WIDTH:,}", lambda: wide.add_queue("new", 1, "all")
    )


def report_change(targets, load, title, change):
    load.now += 10
    load.longest_call, waits, start = 0.0, load.decisions[Wait], time.process_time()
    load.call(change)
    load.schedule(timed=True)
    took, longest = (time.process_time() - start) * 1000, load.longest_call * 1000
    verdict = targets.aim(longest <= LONGEST_CALL_MS)
    print(f"{title:<36}{load.decisions[Wait] - waits:>8,}{took:>11.0f}{longest:>14.0f} {verdict}", flush=True)


def drain(load, work):
    """Seconds per admission. Newcomers keep the depth."""
    before, start = load.decisions[Admit], time.process_time()
    while load.decisions[Admit] - before < 100:
        load.now += 1 / DRAIN_RATE
        if load.started:
            load.finish_one()
            load.submit("q", *WORK[work](load.dice.randrange(10**6)))
        load.schedule()
    return (time.process_time() - start) / (load.decisions[Admit] - before)


def drains(targets):
    shallow, deep = DRAIN_DEPTHS
    print(f"\n{'Drain, admissions a second':<28}{shallow:>8,}{deep:>8,}{'Ratio':>7} (at least {LEAST_RATIO})")
    for work in WORK:
        loads = [filled(work, depth) for depth in DRAIN_DEPTHS]
        for load in loads:
            load.schedule()
        turns = [[drain(load, work) for load in loads] for _ in range(21)]
        few, many = (1 / statistics.median(each) for each in zip(*turns, strict=True))
        ratio = statistics.median(first / second for first, second in turns)
        print(
            f"{work:<28}{few:>8,.0f}{many:>8,.0f}{ratio:>7.2f} {targets.firm(ratio >= LEAST_RATIO)}",
            flush=True,
        )


def wfp(targets):
    """The work arrives at the rate of the drain, so the first has waited ten minutes. Then a minute is timed."""
    print(f"\nPercent of a core for a drain with {WAITING:,} waiting")
    print(f"{'':<28}{'FIFO':>8}{'WFP':>8}{'Longest call':>14} (aim: {LONGEST_CALL_MS})")
    for work in WORK:
        (fifo, _), (used, longest) = (drain_in_order(work, wfp) for wfp in (False, True))
        verdict = targets.aim(longest <= LONGEST_CALL_MS)
        print(f"{work:<28}{fifo:>8.1f}{used:>8.1f}{longest:>14.0f} {verdict}", flush=True)


def drain_in_order(work, wfp, seconds=60):
    load = Load()
    load.add_queue("q", QUOTA, wfp=wfp)

    def submit(n):
        load.now += 1 / DRAIN_RATE
        load.submit("q", *WORK[work](n), run_limit=load.dice.randrange(60, 86_400))

    for n in range(WAITING):
        submit(n)
    load.schedule()
    start = time.process_time()
    for n in range(WAITING, WAITING + seconds * DRAIN_RATE):
        if load.started:
            load.finish_one()
        submit(n)
        load.schedule(timed=True)
    return (time.process_time() - start) / seconds * 100, load.longest_call * 1000


def memory(targets, depth=3000):
    print(f"\nBytes for each waiting workload, beyond the Workload itself (aim: {MOST_BYTES:,})")
    for work, nth in WORK.items():
        load = filled(work, 0)
        workloads = [load.workload("q", *nth(n)) for n in range(depth)]
        tracemalloc.start()
        for workload in workloads:
            load.scheduler.enqueue(workload)
        load.schedule()
        each = tracemalloc.get_traced_memory()[0] / depth
        tracemalloc.stop()
        print(f"{work:<28}{each:>8,.0f} {targets.aim(each <= MOST_BYTES)}", flush=True)


def snapshot(_targets):
    load = filled("30 kinds", WAITING)
    load.schedule()
    seconds = min(timeit.repeat(load.scheduler.snapshot, timer=time.process_time, number=1, repeat=5))
    print(f"\nMilliseconds for a snapshot with {WAITING:,} waiting: {seconds * 1000:.0f}", flush=True)


def main():
    collect_as_the_operator_does()
    targets = Targets()
    for part in (longest_calls, drains, wfp, memory, snapshot):
        part(targets)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
