"""The engine's cost per admission with 100,000 waiting in 2,000 queues, and with a tenth of both.

Run it as `python benchmarks/engine.py`. Each admission is confirmed and then finishes, and a new workload
takes its place, so the cost includes submit, reserve, remove and the waiting reasons.
"""

import gc
import itertools
import random
import time

from sluice.engine.decisions import Admit
from sluice.engine.engine import Engine
from sluice.engine.model import (
    ClusterQueue,
    Flavor,
    Key,
    LocalQueue,
    PodSet,
    Quota,
    Reservation,
    ResourceGroup,
    Settings,
    Workload,
)

WAITING_PER_QUEUE = 50
RUNNING_PER_QUEUE = 5
FINISHES_PER_QUEUE_SECOND = 2.5  # in the engine's virtual time: 5,000 a second with 2,000 queues
ADMISSIONS = 5_000
POD_SETS = (PodSet("main", 1, {"cpu": 1000, "memory": 2**30}),)
FAIR = Settings(fair_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))


class Load:
    """Full queues in which random workloads finish, one at a time."""

    def __init__(self, settings: Settings, queues: int, cohort_size: int) -> None:
        self.engine = Engine(settings)
        self.interval = 1 / (queues * FINISHES_PER_QUEUE_SECOND)
        self.now = 0.0
        self.admitted = 0
        self.serials = itertools.count()
        self.workloads: dict[Key, Workload] = {}
        self.running: list[Workload] = []
        quotas = {"cpu": Quota(RUNNING_PER_QUEUE * 1000), "memory": Quota(RUNNING_PER_QUEUE * 2**30)}
        groups = (ResourceGroup(tuple(quotas), {"default": quotas}),)
        self.engine.set_flavor(Flavor("default"))
        for index in range(queues):
            name, cohort = f"q{index}", f"c{index // cohort_size}" if cohort_size > 1 else None
            self.engine.set_queue(ClusterQueue(name, groups, cohort))
            self.engine.set_local_queue(LocalQueue(Key("team", name), name))
            for _ in range(WAITING_PER_QUEUE + RUNNING_PER_QUEUE):
                self.submit(name)
        self.schedule()

    def submit(self, queue: str) -> None:
        serial = next(self.serials)
        key = Key("team", f"w{serial}")
        self.workloads[key] = Workload(key, key.name, queue, queue, POD_SETS, 0, self.now, serial)
        self.engine.submit(self.workloads[key])

    def schedule(self) -> None:
        while True:
            for decision in self.engine.schedule(self.now):
                if isinstance(decision, Admit):
                    workload = self.workloads.pop(decision.key)
                    self.engine.reserve(workload, Reservation(decision.admission, self.now))
                    self.running.append(workload)
                    self.admitted += 1
            if not self.engine.busy:
                return

    def seconds_per_admission(self) -> float:
        choose = random.Random(0).randrange
        before, start = self.admitted, time.process_time()
        while self.admitted - before < ADMISSIONS:
            self.now += self.interval
            index = choose(len(self.running))
            self.running[index], self.running[-1] = self.running[-1], self.running[index]
            finished = self.running.pop()
            self.engine.remove(finished.key)
            self.submit(finished.queue)
            self.schedule()
        return (time.process_time() - start) / (self.admitted - before)


def measure(settings: Settings, queues: int, cohort_size: int) -> float:
    gc.collect()
    return Load(settings, queues, cohort_size).seconds_per_admission()


def main() -> None:
    print(f"{'Queues':<16}{'Fair sharing':<14}{'Admissions/s':>13}{'With a tenth':>14}{'Cost ratio':>12}")
    for layout, cohort_size in (("alone", 1), ("cohorts of 10", 10), ("one cohort", 2000)):
        for settings in (Settings(), FAIR):
            small, large = (measure(settings, queues, cohort_size) for queues in (200, 2000))
            fair = "on" if settings.fair_strategies else "off"
            print(
                f"{layout:<16}{fair:<14}{1 / large:>13,.0f}{1 / small:>14,.0f}{large / small:>12.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
