"""A stand-in autoscaler. It adds nodes only for pods that both cluster-autoscaler and Karpenter would act on."""

import asyncio
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from sluice.api.base import Obj
from sluice.api.keys import HOSTNAME
from sluice.api.resources import NODES, PODS
from sluice.kube.client import ApiError, Client, list_all
from sluice.kube.credentials import Credentials
from sluice.scheduler.nodes.booked_capacity import add_placed_pods, place_most
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.pod_shape import NODE_NAME, PodShape
from sluice.tools.sandbox import nodes
from sluice.translate.nodes import NodeCacheUpdater
from sluice.translate.records import conditions_of, labels_of
from sluice.translate.shapes import pod_shape

logger = logging.getLogger(__name__)

ADDED = "sandbox.sluice.dev/autoscaled"  # a label on the nodes that it added, and so may remove

_POOLS: Sequence[Callable[[int], Obj]] = (nodes.cpu_node, nodes.gpu_node)  # the cheaper pool first
_EXPENDABLE_BELOW = -10
_SCAN_INTERVAL, _UNNEEDED_TIME = 1.0, 30.0  # seconds


def nodes_to_add(present: Sequence[Obj], pods: Sequence[Obj], most: int) -> list[Obj]:
    """Returns just enough nodes for the unschedulable pods, with at most `most` added nodes in the cluster."""
    updater = NodeCacheUpdater(NodeCache())
    for obj in (*present, *pods):
        updater.apply(obj)
    shapes = Counter(pod_shape(pod["metadata"]["namespace"], pod) for pod in pods if _unschedulable(pod))
    demands = [PodSetDemand(shape, number) for shape, number in shapes.items() if not _names_nodes(shape)]
    waiting = _place(updater.cache, demands)
    room, added = most - sum(ADDED in labels_of(node) for node in present), list[Obj]()
    for pool in _POOLS:
        while waiting and len(added) < room:
            candidates = map(pool, count())
            node = next(n for n in candidates if updater.cache.node_info(n["metadata"]["name"]).node is None)
            node["metadata"]["labels"][ADDED] = "true"
            updater.apply(node)
            before, waiting = waiting, _place(updater.cache, waiting)
            if waiting == before:
                updater.delete(node)
                break
            added.append(node)
    return added


def _unschedulable(pod: Obj) -> bool:
    refused = any(c.get("reason") == "Unschedulable" for c in conditions_of(pod))
    # A nominated pod has preempted another, and is about to get its node.
    placed = pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName")
    return refused and not placed and pod["spec"].get("priority", 0) >= _EXPENDABLE_BELOW


def _names_nodes(shape: PodShape) -> bool:
    """Karpenter ignores a pod that refers to nodes by name, even if it only excludes them."""
    keys = {requirement.key for term in shape.node_affinity or () for requirement in term}
    keys.update(dict(shape.node_selector))
    return not keys.isdisjoint((HOSTNAME, NODE_NAME))


def _place(cache: NodeCache, demands: Sequence[PodSetDemand]) -> list[PodSetDemand]:
    """Adds the pods that fit to the cache, and returns the demands that remain."""
    placed = place_most(cache, demands) if demands else ()
    add_placed_pods(cache, demands, placed)
    return [
        PodSetDemand(d.shape, d.count - len(on))
        for d, on in zip(demands, placed, strict=True)
        if len(on) < d.count
    ]


def idle(present: Iterable[Obj], pods: Iterable[Obj]) -> dict[str, str]:
    """Returns the names, by UID, of the added nodes on which nothing runs."""
    used = {
        pod["spec"].get("nodeName") for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")
    }
    added = (node["metadata"] for node in present if ADDED in labels_of(node))
    return {metadata["uid"]: metadata["name"] for metadata in added if metadata["name"] not in used}


async def _run(most: int) -> None:
    idle_since: dict[str, float] = {}
    async with Client(Credentials()) as client:
        while True:
            try:
                present, pods = await list_all(client, NODES), await list_all(client, PODS)
                for node in nodes_to_add(present, pods, most):
                    await client.create(NODES, node)
                unused, now = idle(present, pods), time.monotonic()
                idle_since = {uid: idle_since.get(uid, now) for uid in unused}
                for uid, since in idle_since.items():
                    if now - since > _UNNEEDED_TIME:
                        await client.delete(NODES, "", unused[uid], uid)
            except ApiError as error:
                logger.warning("Cannot scale the nodes: %s", error)
            await asyncio.sleep(_SCAN_INTERVAL)


def main() -> None:
    asyncio.run(_run(int(sys.argv[1])))
