"""Runs the read API's Explainer on a ClusterCopy."""

import math
from collections.abc import Sequence, Set

from sluice.api.resources import WORKLOADS, Resource
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.cache import SyncCache
from sluice.tools.explain.unrelated import unrelated_workloads
from sluice.visibility.explainer import Effort, Explainer
from sluice.visibility.forbidden import sees_queues
from sluice.visibility.overlay import Overlay
from sluice.visibility.preemptions import PreemptionLog

# Nothing else waits for this process, so a forecast may take much longer than in the operator.
FOR_ONE, FOR_MANY = Effort(forecast=60.0, advice=math.inf), Effort(forecast=2.0, advice=2.0)


def local_explainer(
    cluster: ClusterCopy,
    forbidden: Sequence[Resource],
    now: float,
    effort: Effort = FOR_MANY,
    *,
    only: Set[Key] | None = None,
    cache: SyncCache | None = None,
    preemptions: PreemptionLog | None = None,
) -> Explainer:
    """Gives the scheduler all Workloads, or those that can affect the `only` ones that will be asked about."""
    if cache is None and sees_queues(forbidden):
        add_missing_workloads(cluster, now)
    cluster.restore_bookings()
    cluster.quota_shares.sync(at_once=True)
    for key in unrelated_workloads(cluster, only) if only else ():
        cluster.workload_sync.dirty.discard(key)
    if cluster.node_reservations.specs:  # They decide which Workloads are placed.
        finish(cluster.scheduler.catch_up(now))
    if cache:
        cache.begin(cluster)
    for key in cluster.unsynced() if sees_queues(forbidden) else ():
        if cache and (info := cache.get(cluster, key)):
            cluster.workload_sync.dirty.discard(key)
            cluster.scheduler.enqueue(info)
        else:
            view = cluster.workload_sync.sync(key)
            if cache:
                cache.put(cluster, view)
    finish(cluster.budgets.sync(at_once=True))
    finish(cluster.scheduler.catch_up(now))
    if preemptions is None:
        preemptions = PreemptionLog()
        preemptions.follow(cluster.store)
    return Explainer(cluster, preemptions, effort, now, forbidden=forbidden)


def add_missing_workloads(cluster: ClusterCopy, now: float) -> None:
    """Adds the Workloads that the operator is about to create."""
    overlay = Overlay(cluster.listers, now)
    for key in cluster.unsynced():
        if cluster.store.get(WORKLOADS, key) is None and (workload := overlay.add_workload(key)):
            cluster.add(WORKLOADS, workload)
