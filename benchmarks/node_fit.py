"""The scheduler's cost when nodes decide: admitting, waiting through churn, and preempting.

Run it as `python -m benchmarks.node_fit`. Each row is measured on 5,000 nodes with 15,000 pods, and on a tenth of
both. A placement looks at every node that has room, so these costs are expected to grow with the nodes.
"""

import time

from benchmarks.scheduler_load import GI, LONGEST_CALL_MS, Load, collect_as_the_operator_does
from benchmarks.targets import Targets
from sluice.scheduler.decisions import Admit, Preempt, PreemptPods
from sluice.scheduler.nodes.node_info import Node, PodInfo
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import (
    UNQUEUED,
    ClusterQueueInfo,
    FlavorInfo,
    PodSetInfo,
    PreemptionPolicy,
    Quota,
    ResourceGroupInfo,
)

GPU = "nvidia.com/gpu"
NODES = 5000
POOL = 100  # nodes that the queue's workloads select, and fill
WAITING = 2000
PRIORITIES = 100  # workloads of one priority are tried as one
EVENTS = 500
EVENT_SECONDS = 0.001  # in the scheduler's virtual time


def shape(cores, job="", **fields):
    return PodShape((("cpu", cores * 1000),), namespace="team", labels=(("job-name", job),), **fields)


class Cluster(Load):
    """Nodes of 8 cores, each with 6 taken. Every method returns how many things it did."""

    def __init__(self, size):
        super().__init__()
        for number in range(size):
            name, labels = f"n{number}", {"pool": "a" if number < POOL else "b"}
            self.scheduler.nodes.set_node(name, Node(name, {"cpu": 8000, "pods": 110}, labels))
            for pod in (f"{name}-{index}" for index in range(3)):
                self.scheduler.nodes.add_pod(pod, PodInfo(name, shape(2), name=pod, priority=PRIORITIES))
        self.scheduler.set_flavor(FlavorInfo("default", node_fit=True))
        groups = (ResourceGroupInfo(("cpu",), {"default": {"cpu": Quota(10**9)}}),)
        self.scheduler.set_queue(ClusterQueueInfo("q", groups, preemption=PreemptionPolicy("LowerPriority")))

    def gang(self, pods, cores, priority=0, queue=UNQUEUED, **fields):
        each = shape(cores, f"job-{self.dice.random()}", **fields)
        sets = (PodSetInfo("main", pods, {"cpu": cores * 1000}, each),)
        self.submit(queue, sets, priority, preempts_pods=True)

    def decide(self, kind):
        self.now += 10
        return [decision for decision in self.schedule(timed=True) if isinstance(decision, kind)]

    def admit(self):
        for _ in range(POOL):
            self.gang(1, 2, queue="q", node_selector=(("pool", "a"),))
        return len(self.decide(Admit))

    def admit_anywhere(self):
        for _ in range(POOL):
            self.gang(1, 1)
        return len(self.decide(Admit))

    def churn(self):
        for index in range(EVENTS):
            self.now += EVENT_SECONDS
            pod = f"n{index}-0"
            if info := self.scheduler.nodes.remove_pod(pod):
                self.scheduler.nodes.add_pod(pod, info)
            self.schedule(timed=True)
        return EVENTS

    def preempt_in_queue(self):
        self.gang(20, 2, 1, queue="q", node_selector=(("pool", "a"),))
        return len(self.decide(Preempt))

    def wait(self):
        for index in range(WAITING):
            self.gang(4, 8, index % PRIORITIES)
        self.decide(Admit)
        return WAITING

    def preempt_pods(self, pods):
        self.gang(pods, 8, PRIORITIES + 1)
        return sum(len(decision.pods) for decision in self.decide(PreemptPods))

    def measure(self, run):
        self.longest_call, start = 0.0, time.process_time()
        count = run(self)
        return count, (time.process_time() - start) / count * 1000, self.longest_call * 1000


class GpuCluster(Cluster):
    """Nodes of 8 GPUs, which pods of 40 shapes have half filled. No two nodes have the same memory."""

    def __init__(self, size):
        super().__init__(0)
        for number in range(size):
            name = f"n{number}"
            allocatable = {"cpu": 96_000, "memory": 768 * GI - number, GPU: 8, "pods": 110}
            self.scheduler.nodes.set_node(name, Node(name, allocatable))
            for index in range(3):
                self.scheduler.nodes.add_pod((name, index), PodInfo(name, self.any_shape()))

    def any_shape(self):
        kind = self.dice.randrange(40)
        return PodShape((("cpu", 4000 + 500 * kind), ("memory", 32 * GI), (GPU, 1 + (kind % 4 == 0))))

    def admit_anywhere(self):
        for _ in range(EVENTS):
            self.submit(UNQUEUED, (PodSetInfo("main", 1, {}, self.any_shape()),))
        return len(self.decide(Admit))


GPU_ROWS = {
    "Admissions of 40 new shapes with GPUs": GpuCluster.admit_anywhere,
    "Admissions of the same shapes again": GpuCluster.admit_anywhere,
}
ROWS = {
    "Admissions to a pool of 100 nodes": Cluster.admit,
    "Admissions to any node": Cluster.admit_anywhere,
    "Pods replaced, nobody waiting": Cluster.churn,
    "Victims in a queue, of a gang of 20": Cluster.preempt_in_queue,
    "Victims by pod priority, gang of 10": lambda cluster: cluster.preempt_pods(10),
    "Victims by pod priority, gang of 100": lambda cluster: cluster.preempt_pods(100),
    "Gangs refused and told why": Cluster.wait,
    "Pods replaced, all those waiting": Cluster.churn,
}


def main():
    collect_as_the_operator_does()
    title = f"On {NODES:,} nodes"
    print(
        f"{title:<38}{'Count':>7}{'ms each':>9}{'A tenth':>9}{'Ratio':>7}{'Longest call':>14} (aim: {LONGEST_CALL_MS})"
    )
    report(Cluster, ROWS)
    report(GpuCluster, GPU_ROWS)


def report(kind, rows):
    small, large = kind(NODES // 10), kind(NODES)
    for title, run in rows.items():
        (_, tenth, _), (count, each, longest) = small.measure(run), large.measure(run)
        verdict = Targets.aim(longest <= LONGEST_CALL_MS)
        print(
            f"{title:<38}{count:>7,}{each:>9.3f}{tenth:>9.3f}{each / tenth:>7.1f}{longest:>14.0f} {verdict}",
            flush=True,
        )


if __name__ == "__main__":
    main()
