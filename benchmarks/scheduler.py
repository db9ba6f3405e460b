"""The scheduler's cost per admission with 100,000 waiting in 2,000 queues, against that with a tenth of both.

Run it as `python -m benchmarks.scheduler`. Workloads finish one at a time, at a steady rate for each queue, and a
new one is submitted for each. So a figure includes submit, remove, the decision, its confirmation and the waiting
reasons. With ample quota nothing stays waiting, so there the figure is for admitting the backlog.
The two sizes take turns, which cancels the machine's drift, and figures are medians of the turns.
`--all` measures every combination, for some minutes. Exits 1 if a cost ratio is over its target.
"""

import gc
import statistics
import sys
import time

from benchmarks.scheduler_load import (
    CLASSIC,
    FAIR,
    ONE_CORE,
    Load,
    collect_as_the_operator_does,
    groups,
    pod_sets,
)
from benchmarks.targets import Targets
from sluice.scheduler.decisions import Admit
from sluice.scheduler.types import ClusterQueueInfo

QUEUES, WAITING_PER_QUEUE, RUNNING_PER_QUEUE = 2000, 50, 5
FINISHES_PER_QUEUE_SECOND = 2.5  # in the scheduler's virtual time: 5,000 a second with 2,000 queues
ADMISSIONS, TURNS = 500, 5  # at least, in each turn of each size
MOST_RATIO, AIM = 1.5, 10_000
SHAPES = [pod_sets(cores, gibibytes) for cores in (1, 2, 4) for gibibytes in (1, 2, 4)]

# The cohorts above each queue, nearest first.
TREES = {
    "no cohort": lambda index: (),
    "cohorts of 10": lambda index: (f"team{index // 10}",),
    "one cohort": lambda index: ("all",),
    "three levels": lambda index: (f"team{index // 10}", f"unit{index // 100}", "all"),
}
# Filling a scheduler takes longer than measuring it, so each is measured saturated and then with ample quota.
CASES = [
    ("no cohort", "alike", CLASSIC),
    ("cohorts of 10", "StrictFIFO", FAIR),
    ("one cohort", "varied", CLASSIC),
    ("three levels", "varied", FAIR),
]


class Queues(Load):
    """Varied work has one of nine shapes and one of three priorities."""

    def __init__(self, count, tree, work, settings):
        super().__init__(settings)
        self.count, self.tree, self.work = count, TREES[tree], work
        for index in range(count):
            cores = RUNNING_PER_QUEUE * (2 if work == "varied" else 1)
            self.add_queue(f"q{index}", cores, *self.tree(index), strict_fifo=work == "StrictFIFO")
            for _ in range(WAITING_PER_QUEUE + RUNNING_PER_QUEUE):
                self.arrive(f"q{index}")
        self.schedule()

    def arrive(self, queue):
        if self.work == "varied":
            self.submit(queue, self.dice.choice(SHAPES), self.dice.randrange(3))
        else:
            self.submit(queue, ONE_CORE)

    def saturated(self):
        goal = self.decisions[Admit] + ADMISSIONS
        while self.decisions[Admit] < goal:
            self.now += 1 / (self.count * FINISHES_PER_QUEUE_SECOND)
            if self.started:
                self.arrive(self.finish_one().queue)
            self.schedule()

    def lift_quota(self):
        for index in range(self.count):
            cohort, strict = next(iter(self.tree(index)), None), self.work == "StrictFIFO"
            self.scheduler.set_queue(ClusterQueueInfo(f"q{index}", groups(1000), cohort, strict))
        self.scheduler.take_changes()

    def ample(self):
        """Two for each queue, so that both sizes get equally far into their backlogs."""
        self.now += 1
        goal = self.decisions[Admit] + 2 * self.count
        self.step()
        while self.decisions[Admit] < goal and self.scheduler.busy:
            self.step()

    def cost(self, run):
        """Seconds per admission."""
        before, start = self.decisions[Admit], time.process_time()
        run(self)
        return (time.process_time() - start) / (self.decisions[Admit] - before)


def measure(targets, tree, work, settings):
    loads = [Queues(count, tree, work, settings) for count in (QUEUES // 10, QUEUES)]
    collect_as_the_operator_does()
    for quota, run in (("saturated", Queues.saturated), ("ample", Queues.ample)):
        for load in loads if quota == "ample" else ():
            load.lift_quota()
        turns = [[load.cost(run) for load in loads] for _ in range(TURNS)]
        small, large = map(statistics.median, zip(*turns, strict=True))
        ratio = statistics.median(full / tenth for tenth, full in turns)
        fair = "on" if settings.fair_strategies else "off"
        print(
            f"{tree:<15}{work:<12}{fair:<6}{quota:<11}{1 / large:>8,.0f} {targets.aim(1 / large >= AIM):<6}"
            f"{1 / small:>9,.0f}{ratio:>8.2f} {targets.firm(ratio <= MOST_RATIO)}",
            flush=True,
        )


def main():
    collect_as_the_operator_does()
    targets = Targets()
    print(f"Admissions a second (aim: {AIM:,}), and cost against a tenth of the size (at most {MOST_RATIO})")
    print(f"{'Tree':<15}{'Work':<12}{'Fair':<6}{'Quota':<11}{'Full':>8}{'A tenth':>16}{'Ratio':>8}")
    every = [(t, w, s) for t in TREES for w in ("alike", "varied", "StrictFIFO") for s in (CLASSIC, FAIR)]
    for case in every if "--all" in sys.argv else CASES:
        measure(targets, *case)
        gc.unfreeze()
        gc.collect()
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
