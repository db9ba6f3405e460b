"""Where listed Workloads stand. The answers are those of `sluice explain`."""

import time
from collections.abc import Collection, Sequence

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import LOCAL_QUEUES, WORKLOADS
from sluice.api.workload import Workload
from sluice.controller.mirror import Mirror
from sluice.ctl.rows import stage
from sluice.engine.model import Key
from sluice.explain.answer import Answer
from sluice.explain.inquiry import Inquiry
from sluice.explain.stored import from_conditions
from sluice.facts.records import Record, key_of
from sluice.kube.client import ApiError, Client


async def answers(
    client: Client, configuration: Configuration, workloads: Sequence[Obj], detailed: Collection[Key] = ()
) -> dict[Key, Answer]:
    """The rest of the cluster is read only if one of them waits."""
    found = {}
    if waiting := [obj for obj in workloads if stage(obj) == "Pending"]:
        found = (await Inquiry.open(client, configuration, time.time())).about_workloads(waiting, detailed)
    for obj in workloads:
        if (key := key_of(obj)) not in found:
            found[key] = from_conditions(
                f"workload/{key.name}", Workload.model_validate(obj), Mirror({WORKLOADS: Record})
            )
    return found


async def cluster_queues(client: Client, workloads: Sequence[Obj], namespace: str) -> dict[Key, str]:
    """The one that has admitted each, or else the one behind its LocalQueue."""
    try:
        behind = {
            key_of(queue): queue.get("spec", {}).get("clusterQueue", "")
            async for queue in client.list(LOCAL_QUEUES, namespace)
        }
    except ApiError as error:
        if error.status != 403:
            raise
        behind = {}
    return {
        key_of(obj): obj.get("status", {}).get("admission", {}).get("clusterQueue")
        or behind.get(Key(obj["metadata"]["namespace"], obj["spec"].get("queueName", "")), "")
        for obj in workloads
    }
