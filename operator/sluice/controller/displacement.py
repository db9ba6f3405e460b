"""Deletes pods that belong to no Workload, to make room for a gang of higher priority."""

import time

from sluice.api.conditions import timestamp
from sluice.api.resources import PODS
from sluice.api.writes import Delete, Event, Update
from sluice.controller.cluster import Cluster
from sluice.controller.workqueue import Lane, WorkQueue
from sluice.engine.decisions import Displace
from sluice.engine.model import Key

_DISRUPTION = "DisruptionTarget"


class Displacement:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._victims: dict[Key, tuple[str, Key]] = {}  # the pod's UID, and its preemptor
        self._queue = WorkQueue(self._reconcile, workers=16, reporters=0)

    def take(self, decision: Displace) -> None:
        for key, uid in zip(decision.pods, decision.uids, strict=True):
            self._victims[key] = (uid, decision.preemptor)
            self._queue.add(key)

    async def run(self) -> None:
        await self._queue.run()

    async def _reconcile(self, key: Key, _: Lane) -> None:
        try:
            while key in self._victims and not await self._remove(key, *self._victims[key]):
                pass
        finally:
            # A decision is acted on once. By the time of a retry, the gang may no longer need the room.
            self._victims.pop(key, None)

    async def _remove(self, key: Key, uid: str, preemptor: Key) -> bool:
        """Whether that is done. The condition is kube-scheduler's own, which a Job's failure policy may name."""
        pod = await self._cluster.refresh(PODS, key)
        if pod is None or pod["metadata"]["uid"] != uid or "deletionTimestamp" in pod["metadata"]:
            return True
        gang = (
            f"Workload {preemptor.name}"
            if preemptor.namespace == key.namespace
            else "a gang in another namespace"
        )
        message = f"Preempted by {gang}, whose pods have a higher priority"
        others = [c for c in pod.get("status", {}).get("conditions") or () if c["type"] != _DISRUPTION]
        condition = {
            "type": _DISRUPTION,
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": message,
            "lastTransitionTime": timestamp(time.time()),
        }
        if not await self._cluster.write(
            [Update(PODS, pod, {"status": {"conditions": [*others, condition]}}, "status")]
        ):
            return False
        return await self._cluster.write(
            [Delete(PODS, pod)], [Event(pod, "Preempted", message, routine=False)]
        )
