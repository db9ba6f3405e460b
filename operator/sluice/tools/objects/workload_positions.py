"""Finds the queue, position and waiting reason of listed Workloads, as `sluice explain` would give them."""

import time
from collections.abc import Sequence

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import LOCAL_QUEUES
from sluice.api.workload import Workload
from sluice.kube.client import Client, if_allowed, list_all
from sluice.scheduler.types import Key
from sluice.tools.explain.explanation import Explanation
from sluice.tools.explain.inquiry import Inquiry
from sluice.tools.explain.stored import from_conditions
from sluice.tools.objects.columns import workload_status
from sluice.translate.records import key_of


async def explain(
    client: Client, configuration: Configuration, workloads: Sequence[Obj], *, detailed: bool = False
) -> dict[Key, Explanation]:
    """Explains each Workload. The rest of the cluster is read only if one of them is pending."""
    found = {}
    if waiting := [obj for obj in workloads if workload_status(obj) == "Pending"]:
        inquiry = await Inquiry.open(client, configuration, time.time())
        found = await inquiry.about_workloads(waiting, set(map(key_of, waiting)) if detailed else ())
    for obj in workloads:
        if (key := key_of(obj)) not in found:
            found[key] = from_conditions(Workload.model_validate(obj))
    return found


async def cluster_queues(client: Client, workloads: Sequence[Obj], namespace: str) -> dict[Key, str]:
    """Returns for each Workload the ClusterQueue that admitted it, or else the one behind its LocalQueue."""
    queues = await if_allowed(list_all(client, LOCAL_QUEUES, namespace)) or ()
    behind = {key_of(queue): queue.get("spec", {}).get("clusterQueue", "") for queue in queues}
    return {
        key_of(obj): obj.get("status", {}).get("admission", {}).get("clusterQueue")
        or behind.get(Key(obj["metadata"]["namespace"], obj["spec"].get("queueName", "")), "")
        for obj in workloads
    }
