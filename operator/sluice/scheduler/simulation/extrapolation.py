"""Estimates starts beyond the part of a forecast that has been played, from the pace of that part."""

import math
from collections.abc import Collection, Hashable, Mapping

from sluice.scheduler.lost_work import requested_size
from sluice.scheduler.simulation.forecast import Start
from sluice.scheduler.snapshot import Snapshot
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import Key, total_quota

_FEWEST_STARTS = 10  # from which a pace is taken
_PER_STEP = 1000  # workloads


def extrapolate(
    snapshot: Snapshot, queues: Collection[str], name: str, starts: Mapping[Key, Start]
) -> Steps[list[float]]:
    """Returns a start for each position in this queue and for one behind the last, or none if there is no pace.

    A workload's work is its size times its run limit. Each is taken to start once the work ahead of it has started,
    at the pace at which this queue has started work so far. Behind work without a limit, a start is infinite.
    """
    specs = filter(None, (snapshot.queue(each).spec for each in queues))
    order, quota = snapshot.queue(name).pending, total_quota([*specs, *snapshot.cohorts])
    sizes: dict[Hashable, float] = {}  # by equivalence class
    started: list[tuple[float, float]] = []  # each time with its work
    ahead = [0.0]  # by position, the work ahead that has not started
    for position, (own_class, workload) in enumerate(zip(order.class_keys, order.workloads, strict=True)):
        if own_class not in sizes:
            sizes[own_class] = requested_size(workload, quota)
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
