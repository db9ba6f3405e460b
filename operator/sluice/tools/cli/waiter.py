"""Waits for work to come to a state."""

import asyncio

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import CLUSTER_QUEUES, KUEUE_GROUP, LOCAL_QUEUES, WORKLOADS, Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.reading import everything
from sluice.tools.cli.columns import stage
from sluice.tools.cli.ownership import Ownership
from sluice.translate.records import phase_of
from sluice.translate.status import condition, holds

GOALS = ("quotareserved", "admitted", "podsready", "evicted", "finished", "succeeded", "active")
_CONDITIONS = {"quotareserved": "QuotaReserved", "podsready": "PodsReady"}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0  # seconds


def reached(obj: Obj, goal: str) -> bool:
    """Of a Workload or a queue. Raises UserError once it never will."""
    end = condition(obj, "Finished") if holds(obj, "Finished") else None
    if goal == "succeeded":
        met = end is not None and end["reason"] == "Succeeded"
    else:
        # An evicted Workload keeps its admission until its pods have gone.
        leaving = goal in ("quotareserved", "admitted", "podsready") and holds(obj, "Evicted")
        met = holds(obj, _CONDITIONS.get(goal, goal.capitalize())) and not leaving
    if end and not met:
        raise UserError(f"it has finished ({end['reason']}): {end['message']}")
    if not (met or end) and stage(obj) == "Deactivated":
        raise UserError(f"it will not run again by itself: {condition(obj, 'Evicted')['message']}")
    return met


def _as_workload(obj: Obj) -> list[Obj]:
    """For a pod or a job that has ended, and whose Workload has been cleared away."""
    phase = phase_of(obj)
    succeeded = phase == "Succeeded" or any(
        holds(obj, kind) for kind in ("Complete", "Completed", "Succeeded")
    )
    if not (succeeded or phase == "Failed" or holds(obj, "Failed")):
        return []
    reason = "Succeeded" if succeeded else "Failed"
    kinds = ("Finished", "QuotaReserved", "Admitted") if succeeded else ("Finished",)
    told = [{"type": kind, "status": "True", "reason": reason, "message": "it has ended"} for kind in kinds]
    return [{"status": {"conditions": told}}]


class Waiter:
    def __init__(self, client: Client, resource: Resource, obj: Obj, goal: str) -> None:
        self._client, self._resource, self._obj, self._goal = client, resource, obj, goal
        self._kinship = Ownership(client)
        self._itself = resource.group == KUEUE_GROUP
        self._only = ""  # its one Workload, which spares listing them all
        self.standing = "it has no Workload"
        if (resource.kind in (CLUSTER_QUEUES.kind, LOCAL_QUEUES.kind)) != (goal == "active"):
            raise UserError("--for=active is the one state of queues, and only of them")

    async def wait(self, deadline: float | None) -> bool:
        """Looks at least once, and outlasts an API server that is away. The deadline is in the loop's time."""
        pause = _FIRST_PAUSE
        while True:
            try:
                found = await self._look()
            except ApiError as error:
                if not error.transient:
                    raise
                found, self.standing = [], str(error)
            behind = [obj for obj in found if not reached(obj, self._goal)]
            if found and not behind:
                return True
            for obj in behind[:1]:
                told = condition(obj, "Active") or condition(obj, "QuotaReserved")
                self.standing = told.get("message", "Sluice has not looked at it yet")
            left = pause if deadline is None else deadline - asyncio.get_running_loop().time()
            if left <= 0:
                return False
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 1.3, _LONGEST_PAUSE)

    async def _look(self) -> list[Obj]:
        metadata = self._obj["metadata"]
        namespace = metadata.get("namespace", "")
        if self._only and (workload := await self._client.get(WORKLOADS, namespace, self._only)):
            return [workload]
        obj = await self._client.get(self._resource, namespace, metadata["name"])
        if obj is None or obj["metadata"]["uid"] != metadata["uid"]:
            raise UserError("it has been deleted")
        if self._itself:
            return [obj]
        # Most work has a Workload with this label, which spares reading all of a deep queue.
        own = f"{keys.JOB_UID}={metadata['uid']}"
        found = await self._kinship.workloads(
            obj,
            await everything(self._client, WORKLOADS, namespace, labelSelector=own)
            or await everything(self._client, WORKLOADS, namespace),
        )
        owners = found[0]["metadata"].get("ownerReferences", ()) if len(found) == 1 else ()
        self._only = found[0]["metadata"]["name"] if any(o["uid"] == metadata["uid"] for o in owners) else ""
        return found or _as_workload(obj)
