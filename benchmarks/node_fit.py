"""The engine's cost when nodes decide: admitting, waiting through churn, and preempting.

Run it as `python benchmarks/node_fit.py`. Times are processor time.
"""

import time
from collections.abc import Callable

from sluice.engine.decisions import Admit, Decision, Displace
from sluice.engine.engine import Engine
from sluice.engine.model import UNQUEUED, Key, PodSet, Settings, Workload
from sluice.engine.nodes import Node, Occupant
from sluice.engine.shape import PodShape

NODES = 5000
WAITING = 5000
PRIORITIES = 100  # workloads of one priority are tried as one
EVENTS = 2000
EVENT_SECONDS = 0.001  # in the engine's virtual time


def shape(cores: int, job: str = "") -> PodShape:
    return PodShape((("cpu", cores * 1000),), namespace="team", labels=(("job-name", job),))


class Load:
    """Nodes of 8 cores, each with 6 taken."""

    def __init__(self) -> None:
        self.engine = Engine(Settings())
        self.now = 0.0
        self.longest_call = 0.0
        for name in (f"n{index}" for index in range(NODES)):
            self.engine.nodes.set_node(name, Node(name, {"cpu": 8000, "pods": 110}))
            for pod in (f"{name}-{index}" for index in range(3)):
                self.engine.nodes.occupy(pod, Occupant(name, shape(2), name=pod, priority=PRIORITIES))

    def submit(self, name: str, pods: int, cores: int, priority: int = 0) -> None:
        pod_sets = (PodSet("main", pods, {}, shape(cores, name)),)
        self.engine.submit(
            Workload(Key("team", name), name, UNQUEUED, "", pod_sets, priority, preempts_pods=True)
        )

    def schedule(self) -> list[Decision]:
        decisions: list[Decision] = []
        while self.engine.busy or ((due := self.engine.wake_at) is not None and due <= self.now):
            start = time.process_time()
            decisions += self.engine.schedule(self.now)
            self.longest_call = max(self.longest_call, time.process_time() - start)
        return decisions

    def admit(self) -> int:
        for index in range(1000):
            self.submit(f"small{index}", 1, 2)
        return sum(isinstance(decision, Admit) for decision in self.schedule())

    def churn(self) -> int:
        for index in range(EVENTS):
            self.now += EVENT_SECONDS
            pod = f"n{index}-0"
            if occupant := self.engine.nodes.vacate(pod):
                self.engine.nodes.occupy(pod, occupant)
            self.schedule()
        return EVENTS

    def wait(self) -> int:
        for index in range(WAITING):
            self.submit(f"large{index}", 4, 8, index % PRIORITIES)
        self.schedule()
        return WAITING

    def preempt(self) -> int:
        self.submit("urgent", 100, 8, PRIORITIES + 1)
        self.now += 10
        return sum(len(decision.pods) for decision in self.schedule() if isinstance(decision, Displace))

    def report(self, title: str, run: Callable[[], int]) -> None:
        self.longest_call, start = 0.0, time.process_time()
        count = run()
        each = (time.process_time() - start) / count
        print(f"{title:<36}{count:>7,}{each * 1000:>10.3f}{self.longest_call * 1000:>18.0f}", flush=True)


def main() -> None:
    load = Load()
    print(f"{f'On {NODES:,} nodes':<36}{'Count':>7}{'ms each':>10}{'Longest call, ms':>18}")
    load.report("Admissions", load.admit)
    load.report("Pods replaced, nobody waiting", load.churn)
    load.report("Gangs refused and told why", load.wait)
    load.report("Pods replaced, all those waiting", load.churn)
    load.report("Victims of a gang of 100", load.preempt)


if __name__ == "__main__":
    main()
