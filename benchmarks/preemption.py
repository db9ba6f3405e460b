"""What a preemption or a backfill decision costs in a cluster, against one a tenth of its size.

Run it as `python -m benchmarks.preemption`. Each event has the same number of victims or candidates at both sizes,
and all queues are in one cohort unless the row says otherwise. Exits 1 if a ratio is over its target.
"""

import sys
import time

from benchmarks.scheduler_load import CLASSIC, FAIR, Load, collect_as_the_operator_does, pod_sets
from benchmarks.targets import Targets
from sluice.scheduler.decisions import Admit, Preempt
from sluice.scheduler.types import PreemptionPolicy, Timing

QUEUES, RUNNING_PER_QUEUE = 2000, 5
EVENTS, TURNS = 20, 5
MOST_RATIO = 1.5
POLICY = PreemptionPolicy("LowerPriority", "Any")


class Preempting(Load):
    """Every queue borrows a core, so each has a candidate. An event takes two victims, and restores all."""

    def __init__(self, count, settings, cohorts, queue, priority=0):
        super().__init__(settings)
        self.queue, self.priority, self.victims = queue, priority, []
        self.add_queue("owner", count, "all", preemption=POLICY)
        for index in range(count):
            self.add_queue(f"q{index}", RUNNING_PER_QUEUE - 1, *cohorts(index), preemption=POLICY)
            for _ in range(RUNNING_PER_QUEUE):
                self.submit(f"q{index}")
        self.schedule()
        self.event()

    def evict(self, victim):
        self.scheduler.remove(victim.key)
        self.victims.append(victim)

    def event(self):
        self.now += 10
        preemptor = self.submit(self.queue, pod_sets(2), self.priority)
        self.schedule()
        assert len(self.victims) == 2 and self.scheduler.reservation(preemptor.key)
        self.scheduler.remove(preemptor.key)
        while self.victims:
            self.scheduler.enqueue(self.victims.pop())
        self.schedule()


class Tied(Load):
    """All queues borrow alike. One more would borrow as much, so it looks at each and may take from none."""

    def __init__(self, count):
        super().__init__(FAIR)
        self.add_queue("lender", count, "all")
        self.add_queue("late", 0, "all", preemption=POLICY)
        for index in range(count):
            self.add_queue(f"q{index}", 0, "all")
            self.submit(f"q{index}")
        self.schedule()

    def milliseconds(self):
        self.submit("late")
        start = time.process_time()
        self.schedule()
        assert not self.decisions[Preempt]
        return (time.process_time() - start) * 1000


class Backfilling(Load):
    """A head waits for two of the running to end. An event is a short workload that passes it, and finishes."""

    def __init__(self, count, shared):
        super().__init__()
        for index in range(count):
            cohorts, backfill = ("all",) if shared else (), index == 0 or not shared
            cores = RUNNING_PER_QUEUE + backfill
            self.add_queue(f"q{index}", cores, *cohorts, timing=Timing(backfill))
            for place in range(RUNNING_PER_QUEUE):
                self.submit(f"q{index}", run_limit=1e6 + index * RUNNING_PER_QUEUE + place)
        self.schedule()
        for index in range(1 if shared else count):
            self.submit(f"q{index}", pod_sets(3))
            self.submit(f"q{index}")  # has no limit, and is held back
        self.schedule()
        self.event()

    def event(self):
        self.now += 10
        short = self.submit("q0", pod_sets(1), run_limit=60)
        assert [d.key for d in self.schedule() if isinstance(d, Admit)] == [short.key]
        self.scheduler.remove(short.key)
        self.schedule()


def flat(index):
    return ("all",)


def deep(index):
    return f"team{index // 10}", f"unit{index // 100}", "all"


CASES = {
    "Classic, reclaim": lambda count: Preempting(count, CLASSIC, flat, "owner"),
    "Classic, reclaim, three levels": lambda count: Preempting(count, CLASSIC, deep, "owner"),
    "Classic, within a queue": lambda count: Preempting(count, CLASSIC, flat, "q0", priority=1),
    "Fair, reclaim": lambda count: Preempting(count, FAIR, flat, "owner"),
    "Fair, reclaim, three levels": lambda count: Preempting(count, FAIR, deep, "owner"),
    "Backfill in one queue of the cohort": lambda count: Backfilling(count, shared=True),
    "Backfill in every queue, no cohort": lambda count: Backfilling(count, shared=False),
}


def main():
    collect_as_the_operator_does()
    targets = Targets()
    print(f"Milliseconds an event with {QUEUES * RUNNING_PER_QUEUE:,} running in {QUEUES:,} queues")
    print(f"{'':<38}{'Full':>8}{'A tenth':>10}{'Ratio':>8} (at most {MOST_RATIO})")
    for title, build in CASES.items():
        seconds = {build(QUEUES // 10): [], build(QUEUES): []}
        for load, turns in [*seconds.items()] * TURNS:
            start = time.process_time()
            for _ in range(EVENTS):
                load.event()
            turns.append(time.process_time() - start)
        small, large = (min(turns) / EVENTS * 1000 for turns in seconds.values())
        verdict = targets.firm(large / small <= MOST_RATIO)
        print(f"{title:<38}{large:>8.2f}{small:>10.2f}{large / small:>8.2f} {verdict}", flush=True)
    small, large = (Tied(count).milliseconds() for count in (QUEUES // 10, QUEUES))
    print(f"{'Fair, in vain: all are candidates':<38}{large:>8.2f}{small:>10.2f}{large / small:>8.2f}")
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
