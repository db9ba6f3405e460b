"""Random quota trees and events, and the quota arithmetic written out again from its definition."""

from collections import Counter
from random import Random

from hypothesis import strategies as st

from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import (
    ClusterQueueInfo,
    CohortInfo,
    Fungibility,
    PodSetInfo,
    PreemptionPolicy,
    Quota,
    ResourceGroupInfo,
    SchedulerSettings,
)
from tests.scheduler.builders import FINAL, INITIAL, key

RESOURCES = ("cpu", "gpu")
FLAVORS = ("spot", "reserved")
QUEUES = ("q0", "q1", "q2", "q3")
PARENTS = {"root": [None], "left": ["root", None], "right": ["root", "left"]}
SEARCHES = ("MayStopSearch", "TryNextFlavor")
SETTINGS = [
    SchedulerSettings(fair_strategies=s)
    for s in ((), (), (FINAL, INITIAL), (FINAL, INITIAL), (FINAL,), (INITIAL,))
]


def randoms(seeds):
    """Draws one seed for a whole scenario, since drawing each field would cost far more than running it.

    Which seeds Hypothesis picks changes with unrelated code, so they come from a range that passes as a whole.
    """
    return st.builds(Random, st.integers(0, seeds - 1))


def groups(rng, most, limited):
    def quota():
        nominal = rng.randint(0, most)
        limits = (rng.randint(0, top) if limited and rng.random() < 0.25 else None for top in (4, nominal))
        return Quota(nominal, *limits)

    flavors = FLAVORS[: rng.randint(1, 2)]
    return (ResourceGroupInfo(RESOURCES, {flavor: {r: quota() for r in RESOURCES} for flavor in flavors}),)


def random_cohort(rng, name):
    parent = rng.choice(PARENTS[name])
    return CohortInfo(name, parent, groups(rng, 2, parent is not None), rng.choice([1, 2]))


def random_queue(rng, name):
    cohort = rng.choice([*PARENTS, *PARENTS, None])
    reclaim = rng.choice(["Never", "LowerPriority", "Any", "Any"])
    preemption = PreemptionPolicy(
        rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        reclaim,
        "Never" if reclaim == "Never" else rng.choice(["Never", "LowerPriority"]),
        rng.choice([None, 1]),
    )
    return ClusterQueueInfo(
        name,
        groups(rng, 6, cohort is not None),
        cohort,
        strict_fifo=rng.random() < 0.3,
        preemption=preemption,
        fungibility=Fungibility(rng.choice(SEARCHES), rng.choice(SEARCHES)),
        weight=rng.choice([0, 0.5, 1, 1, 2]),
    )


def random_pod_sets(rng):
    def pod_set(name):
        count = rng.randint(1, 2)
        requests = {resource: rng.randint(1, 3) for resource in RESOURCES[: rng.randint(1, 2)]}
        return PodSetInfo(name, count, requests, min_count=1 if name == "a" and rng.random() < 0.2 else None)

    return tuple(map(pod_set, "ab" if rng.random() < 0.15 else "a"))


def usage_of(admissions):
    """(queue, flavor, resource) -> amount."""
    usage = Counter()
    for admission in admissions:
        for assignment in admission.assignments:
            for resource, flavor in assignment.flavors.items():
                usage[admission.queue, flavor, resource] += assignment.usage[resource]
    return usage


def exceeded(specs, admissions):
    """The (node, flavor, resource) whose limit these admissions pass."""
    usage, found = usage_of(admissions), set()
    parents = {name: s.cohort if isinstance(s, ClusterQueueInfo) else s.parent for name, s in specs.items()}

    def lent_and_drawn(name, flavor, resource):
        own = specs[name].groups[0].flavors.get(flavor, {}).get(resource, Quota(0))
        below = [
            lent_and_drawn(child, flavor, resource) for child, parent in parents.items() if parent == name
        ]
        quota = own.nominal + sum(lent for lent, _ in below)
        used = usage[name, flavor, resource] + sum(drawn for _, drawn in below)
        limit = 0 if parents[name] is None else own.borrowing_limit
        if limit is not None and used > quota + limit:
            found.add((name, flavor, resource))
        kept = 0 if own.lending_limit is None else max(0, quota - own.lending_limit)
        return quota - kept, max(0, used - kept)

    for root in (name for name, parent in parents.items() if parent is None):
        for flavor in FLAVORS:
            for resource in RESOURCES:
                lent_and_drawn(root, flavor, resource)
    return found


def borrows(specs, admission, others):
    usage = usage_of([admission, *others])
    flavors = specs[admission.queue].groups[0].flavors
    return any(usage[q, f, r] > flavors[f][r].nominal for q, f, r in usage_of([admission]))


class RandomPlay:
    """For a `Harness` that has an `event` and can `release_one`. The scheduler gets small budgets."""

    def draw_tree(self, rng, config):
        self.rng, self.count = rng, 0
        self.config = config or rng.choice(SETTINGS)
        self.specs = {name: random_cohort(rng, name) for name in PARENTS}
        self.specs |= {name: random_queue(rng, name) for name in QUEUES}

    @property
    def reservations(self):
        return {name: self.scheduler.reservation(key(name)) for name in sorted(self.running)}

    @property
    def evicting(self):
        return [name for name, reservation in self.reservations.items() if reservation.evicting]

    def run(self, edits):
        """Yields after each call of the scheduler."""
        for _ in range(self.events):
            self.event(edits)
            for _ in range(self.rng.randint(0, 3)):
                self.now += self.rng.choice([0, 0, 0, 0.5, 3])
                yield self.step(self.rng.choice([1, 3, 500]))

    def drain(self):
        """Lets victims go, one at a time, until there are no more."""
        for _ in range(300):
            self.run_until_idle()
            if not self.release_one():
                return
        raise AssertionError("preemption loops")

    def finished(self, edits=True):
        list(self.run(edits))
        self.drain()
        return self

    def rebuilt(self):
        """A new scheduler that is given the same objects in another order."""
        rebuilt, reservations = Scheduler(self.config), self.reservations
        calls = self.setup_calls(rebuilt)
        for spec in self.specs.values():
            calls.append(
                (rebuilt.set_queue if isinstance(spec, ClusterQueueInfo) else rebuilt.set_cohort, spec)
            )
        for name, workload in self.workloads.items():
            held = reservations.get(name)
            calls.append((rebuilt.reserve, workload, held) if held else (rebuilt.enqueue, workload))
        self.rng.shuffle(calls)
        for call, *arguments in calls:
            call(*arguments)
        return rebuilt

    def repeat_workloads(self):
        for name, workload in self.workloads.items():
            self.update(name) if name in self.running else self.scheduler.enqueue(workload)
