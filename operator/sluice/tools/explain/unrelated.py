"""Finds Workloads that cannot affect an explanation, so that one team's deep queue does not slow down the others'."""

from collections.abc import Set

from sluice.api.resources import POD_GROUPS, WORKLOADS
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.translate.queues import node_fit


def unrelated_workloads(cluster: ClusterCopy, asked: Set[Key]) -> list[Key]:
    """Returns the Workloads under other root cohorts. Cohorts compete for nodes, so under node fit there are none."""
    if POD_GROUPS in cluster.store.resources and cluster.store.all(POD_GROUPS):
        return []  # A gang is placed on nodes whatever its flavor.
    if cluster.budgets.specs:
        return []  # A budget may span root cohorts, and counts what their work uses.
    if cluster.node_reservations.specs:
        return []  # A reservation turns node fit on.
    queue_sync, others = cluster.queue_sync, [key for key in cluster.unsynced() if key not in asked]
    own = {_queue(cluster, key) for key in asked} if others else set()
    if not own or "" in own:
        return []
    above = {name: set(cluster.scheduler.queue_report(name).path) for name in queue_sync.cluster_queues}
    cohorts = {cohort for name in own for cohort in above.get(name, ())}
    apart = {name for name in above if name not in own and cohorts.isdisjoint(above[name])}
    related = (queue_sync.cluster_queues[name].obj for name in above.keys() - apart)
    flavors = {flavor for queue in related for flavor in queue.spec.flavor_names}
    if not apart or any(node_fit(entry.obj) for name, entry in queue_sync.flavors.items() if name in flavors):
        return []
    return [key for key in others if _queue(cluster, key) in apart]


def _queue(cluster: ClusterCopy, key: Key) -> str:
    """Returns its ClusterQueue, or an empty string if the Workload alone does not tell."""
    record = cluster.store.get(WORKLOADS, key)
    workload = record.load() if record else {}
    if admission := workload.get("status", {}).get("admission"):
        return str(admission["clusterQueue"])
    name = workload.get("spec", {}).get("queueName", "")
    local = cluster.queue_sync.local_queues.get(Key(key.namespace, name))
    return local.obj.spec.cluster_queue if local else ""
