"""Waits for work to come to a state."""

import asyncio

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import CLUSTER_QUEUES, KUEUE_GROUP, LOCAL_QUEUES, WORKLOADS, Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.reading import everything
from sluice.tools.objects.columns import workload_status
from sluice.tools.objects.ownership import OwnerResolver
from sluice.translate.records import phase_of
from sluice.translate.status import condition, holds

STATES = ("quotareserved", "admitted", "podsready", "evicted", "finished", "succeeded", "active")
_CONDITIONS = {"quotareserved": "QuotaReserved", "podsready": "PodsReady"}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0  # seconds


def reached(obj: Obj, state: str) -> bool:
    """Of a Workload or a queue. Raises UserError once it never will."""
    end = condition(obj, "Finished") if holds(obj, "Finished") else None
    if state == "succeeded":
        met = end is not None and end["reason"] == "Succeeded"
    else:
        # An evicted Workload keeps its admission until its pods have gone.
        leaving = state in ("quotareserved", "admitted", "podsready") and holds(obj, "Evicted")
        met = holds(obj, _CONDITIONS.get(state, state.capitalize())) and not leaving
    if end and not met:
        raise UserError(f"it has finished ({end['reason']}): {end['message']}")
    if not (met or end) and workload_status(obj) == "Deactivated":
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
    conditions = [
        {"type": kind, "status": "True", "reason": reason, "message": "it has ended"} for kind in kinds
    ]
    return [{"status": {"conditions": conditions}}]


class Waiter:
    def __init__(self, client: Client, resource: Resource, obj: Obj, state: str) -> None:
        self._client, self._resource, self._obj, self._state = client, resource, obj, state
        self._resolver = OwnerResolver(client)
        self._is_kueue_kind = resource.group == KUEUE_GROUP
        self._workload_name = ""  # its one Workload, which spares listing them all
        self.last_message = "it has no Workload"
        if (resource.kind in (CLUSTER_QUEUES.kind, LOCAL_QUEUES.kind)) != (state == "active"):
            raise UserError("--for=active is the one state of queues, and only of them")

    async def wait(self, deadline: float | None) -> bool:
        """Looks at least once, and outlasts an API server that is away. The deadline is in the loop's time."""
        pause = _FIRST_PAUSE
        while True:
            try:
                found = await self._read()
            except ApiError as error:
                if not error.transient:
                    raise
                found, self.last_message = [], str(error)
            behind = [obj for obj in found if not reached(obj, self._state)]
            if found and not behind:
                return True
            for obj in behind[:1]:
                conditions = condition(obj, "Active") or condition(obj, "QuotaReserved")
                self.last_message = conditions.get("message", "Sluice has not looked at it yet")
            left = pause if deadline is None else deadline - asyncio.get_running_loop().time()
            if left <= 0:
                return False
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 1.3, _LONGEST_PAUSE)

    async def _read(self) -> list[Obj]:
        metadata = self._obj["metadata"]
        namespace = metadata.get("namespace", "")
        if self._workload_name and (
            workload := await self._client.get(WORKLOADS, namespace, self._workload_name)
        ):
            return [workload]
        obj = await self._client.get(self._resource, namespace, metadata["name"])
        if obj is None or obj["metadata"]["uid"] != metadata["uid"]:
            raise UserError("it has been deleted")
        if self._is_kueue_kind:
            return [obj]
        # Most work has a Workload with this label, which spares reading all of a deep queue.
        own = f"{keys.JOB_UID}={metadata['uid']}"
        found = await self._resolver.workloads(
            obj,
            await everything(self._client, WORKLOADS, namespace, labelSelector=own)
            or await everything(self._client, WORKLOADS, namespace),
        )
        owners = found[0]["metadata"].get("ownerReferences", ()) if len(found) == 1 else ()
        self._workload_name = (
            found[0]["metadata"]["name"] if any(o["uid"] == metadata["uid"] for o in owners) else ""
        )
        return found or _as_workload(obj)
