"""A scheduler under steady load, with a stand-in for the controller. The benchmarks of the scheduler share it."""

import gc
import itertools
import random
import time
from collections import Counter

from sluice.kube.time_slices import GC_THRESHOLDS
from sluice.scheduler.decisions import Admit, Preempt
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import (
    ClusterQueueInfo,
    CohortInfo,
    FlavorInfo,
    Key,
    LocalQueueInfo,
    PodSetInfo,
    Quota,
    Reservation,
    ResourceGroupInfo,
    SchedulerSettings,
    WorkloadInfo,
)

GI = 2**30
CLASSIC = SchedulerSettings()
FAIR = SchedulerSettings(fair_strategies=("LessThanOrEqualToFinalShare", "LessThanInitialShare"))
LONGEST_CALL_MS = 50


def pod_sets(cores, gibibytes=None):
    return (PodSetInfo("main", 1, {"cpu": cores * 1000, "memory": (gibibytes or cores) * GI}),)


ONE_CORE = pod_sets(1)


def groups(cores):
    quotas = {"cpu": Quota(cores * 1000), "memory": Quota(cores * GI)}
    return (ResourceGroupInfo(tuple(quotas), {"default": quotas}),)


class Load:
    """Confirms admissions and requeues victims at once. Times are processor time; `now` is virtual."""

    def __init__(self, settings=CLASSIC):
        self.scheduler = Scheduler(settings)
        self.scheduler.set_flavor(FlavorInfo("default"))
        self.dice = random.Random(0)
        self.now = 0.0
        self.longest_call = 0.0
        self.decisions = Counter()  # by type
        self.started = []  # admitted, until the benchmark takes them out
        self._serials = itertools.count()

    def add_queue(self, name, cores, *cohorts, **fields):
        """`cohorts` are nearest first."""
        for cohort, parent in itertools.pairwise(cohorts):
            self.scheduler.set_cohort(CohortInfo(cohort, parent))
        self.scheduler.set_queue(ClusterQueueInfo(name, groups(cores), next(iter(cohorts), None), **fields))
        self.scheduler.set_local_queue(LocalQueueInfo(Key("team", name), name))

    def workload(self, queue, sets=ONE_CORE, priority=0, **fields):
        serial = next(self._serials)
        key = Key("team", f"w{serial}")
        return WorkloadInfo(key, key.name, queue, queue, sets, priority, self.now, serial, **fields)

    def submit(self, *arguments, **fields):
        workload = self.workload(*arguments, **fields)
        self.scheduler.enqueue(workload)
        return workload

    def call(self, method, *arguments):
        start = time.thread_time()
        result = method(*arguments)
        self.longest_call = max(self.longest_call, time.thread_time() - start)
        return result

    def step(self, timed=False):
        scheduler = self.scheduler
        decisions = self.call(scheduler.schedule, self.now) if timed else scheduler.schedule(self.now)
        for decision in decisions:
            self.decisions[type(decision)] += 1
            if isinstance(decision, Admit):
                self._confirm(decision)
            elif isinstance(decision, Preempt):
                self.evict(scheduler.workload(decision.key))
        return decisions

    def schedule(self, timed=False):
        """Until the scheduler has no more to do now. Returns its decisions."""
        decisions = self.step(timed)
        while self.scheduler.busy:
            decisions += self.step(timed)
        return decisions

    def _confirm(self, decision):
        workload, slots = (
            self.scheduler.workload(decision.key),
            self.scheduler.reservation(decision.key).planned_pods,
        )
        self.scheduler.reserve(workload, Reservation(decision.admission, self.now, planned_pods=slots))
        self.started.append(workload)

    def evict(self, victim):
        self.scheduler.enqueue(victim)

    def finish_one(self):
        started, index = self.started, self.dice.randrange(len(self.started))
        started[index], started[-1] = started[-1], started[index]
        self.scheduler.remove(started[-1].key)
        return started.pop()


def collect_as_the_operator_does():
    """It freezes what it has loaded, and collects seldom."""
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)
