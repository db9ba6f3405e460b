"""Work that has no bearing on a question, so that one team's deep queue does not slow the answers of the rest."""

from collections.abc import Set

from sluice.api.resources import POD_GROUPS, WORKLOADS
from sluice.scheduler.types import Key
from sluice.state.queue_sync import flavors_of
from sluice.tools.cluster_copy import ClusterCopy
from sluice.translate.queues import node_fit


def bystanders(replica: ClusterCopy, asked: Set[Key]) -> list[Key]:
    """The work of other cohort trees. Trees meet on the nodes, so there are none where work may be placed."""
    if POD_GROUPS in replica.store.resources and replica.store.all(POD_GROUPS):
        return []  # a gang is placed whatever its flavor
    queue_sync, others = replica.queue_sync, [key for key in replica.unsettled() if key not in asked]
    own = {_queue(replica, key) for key in asked} if others else set()
    if not own or "" in own:
        return []
    above = {name: set(replica.scheduler.queue_report(name).path) for name in queue_sync.cluster_queues}
    cohorts = {cohort for name in own for cohort in above.get(name, ())}
    apart = {name for name in above if name not in own and cohorts.isdisjoint(above[name])}
    flavors = {
        flavor for name in above.keys() - apart for flavor in flavors_of(queue_sync.cluster_queues[name].wire)
    }
    if not apart or any(
        node_fit(entry.wire) for name, entry in queue_sync.flavors.items() if name in flavors
    ):
        return []
    return [key for key in others if _queue(replica, key) in apart]


def _queue(replica: ClusterCopy, key: Key) -> str:
    """Its ClusterQueue. Empty if the Workload alone does not tell."""
    record = replica.store.get(WORKLOADS, key)
    workload = record.load() if record else {}
    if admission := workload.get("status", {}).get("admission"):
        return str(admission["clusterQueue"])
    local = replica.queue_sync.local_queues.get(
        Key(key.namespace, workload.get("spec", {}).get("queueName", ""))
    )
    return local.wire.spec.cluster_queue if local else ""
