"""Estimates starts beyond the part of a forecast that has been played, from the pace of that part."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from itertools import chain

from sluice.scheduler.simulation.forecast import Start
from sluice.scheduler.snapshot import Snapshot
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import Key, WorkloadInfo

_FEWEST_STARTS = 10  # from which a pace is taken
_PER_STEP = 1000  # workloads


def extrapolate(
    snapshot: Snapshot, queues: Collection[str], name: str, starts: Mapping[Key, Start]
) -> Steps[list[float]]:
    """Returns a start for each position in this queue and for one behind the last, or none if there is no pace.

    A workload's work is its size times its run limit. Each is taken to start once the work ahead of it has started,
    at the pace at which this queue has started work so far. Behind work without a limit, a start is infinite.
    """
    order, quota = snapshot.queue(name).pending, _total_quota(snapshot, queues)
    sizes: dict[Hashable, float] = {}  # by equivalence class
    started: list[tuple[float, float]] = []  # each time with its work
    ahead = [0.0]  # by position, the work ahead that has not started
    for position, (own_class, workload) in enumerate(zip(order.class_keys, order.workloads, strict=True)):
        if own_class not in sizes:
            sizes[own_class] = _size(workload, quota)
        work, start = sizes[own_class] * (workload.run_limit or math.inf), starts.get(workload.key)
        if start and not start.moment.unlimited_endings:
            started.append((start.moment.at, work))
            work = 0.0
        ahead.append(ahead[-1] + work)
        if not position % _PER_STEP:
            yield
    if len(started) < _FEWEST_STARTS:
        return []
    first, last = min(started)[0], max(started)[0]
    done = sum(work for at, work in started if at < last)
    if not 0 < done < math.inf:
        return []
    under_way = sum(work for at, work in started if at == last)
    return [last + (under_way + work) * (last - first) / done for work in ahead]


def _total_quota(snapshot: Snapshot, queues: Collection[str]) -> Counter[str]:
    specs = filter(None, (snapshot.queue(name).spec for name in queues))
    total = Counter[str]()
    for group in chain(*(spec.groups for spec in specs), *(cohort.groups for cohort in snapshot.cohorts)):
        for quotas in group.flavors.values():
            total.update({resource: quota.nominal for resource, quota in quotas.items()})
    return total


def _size(workload: WorkloadInfo, quota: Mapping[str, int]) -> float:
    """Returns the largest part that it takes of any resource's quota."""
    needs = Counter[str]()
    for pod_set in workload.pod_sets:
        needs.update(
            {name: amount * pod_set.count for name, amount in {**pod_set.requests, "pods": 1}.items()}
        )
    return max(
        (amount / quota[name] for name, amount in needs.items() if amount and quota[name]), default=1.0
    )
