"""Random quota trees and events, and the quota arithmetic written out again from its definition."""

from collections import Counter

from hypothesis import strategies as st

from sluice.engine.model import (
    ClusterQueue,
    Cohort,
    Fungibility,
    PodSet,
    PreemptionPolicy,
    Quota,
    ResourceGroup,
    Settings,
)
from tests.engine.builders import FINAL, INITIAL

RESOURCES = ("cpu", "gpu")
FLAVORS = ("spot", "reserved")
QUEUES = ("q0", "q1", "q2", "q3")
PARENTS = {"root": [None], "left": ["root", None], "right": ["root", "left"]}
SEARCHES = ("MayStopSearch", "TryNextFlavor")
SETTINGS = [
    Settings(fair_strategies=s) for s in ((), (), (FINAL, INITIAL), (FINAL, INITIAL), (FINAL,), (INITIAL,))
]

# Hypothesis draws one seed for a whole scenario: drawing each field would cost far more than running it.
randoms = st.randoms(use_true_random=True)


def groups(rng, most, limited):
    def quota():
        nominal = rng.randint(0, most)
        limits = (rng.randint(0, top) if limited and rng.random() < 0.25 else None for top in (4, nominal))
        return Quota(nominal, *limits)

    flavors = FLAVORS[: rng.randint(1, 2)]
    return (ResourceGroup(RESOURCES, {flavor: {r: quota() for r in RESOURCES} for flavor in flavors}),)


def random_cohort(rng, name):
    parent = rng.choice(PARENTS[name])
    return Cohort(name, parent, groups(rng, 2, parent is not None), rng.choice([1, 2]))


def random_queue(rng, name):
    cohort = rng.choice([*PARENTS, *PARENTS, None])
    reclaim = rng.choice(["Never", "LowerPriority", "Any", "Any"])
    preemption = PreemptionPolicy(
        rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        reclaim,
        "Never" if reclaim == "Never" else rng.choice(["Never", "LowerPriority"]),
        rng.choice([None, 1]),
    )
    return ClusterQueue(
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
        return PodSet(name, count, requests, min_count=1 if name == "a" and rng.random() < 0.2 else None)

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
    parents = {name: s.cohort if isinstance(s, ClusterQueue) else s.parent for name, s in specs.items()}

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
