"""Polls the API server until work reaches a state, for `sluice wait`."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import CLUSTER_QUEUES, KUEUE_GROUP, LOCAL_QUEUES, WORKLOADS, Resource
from sluice.errors import UserError
from sluice.jobs.sweeps import is_sweep
from sluice.kube.client import ApiError, Client, list_all
from sluice.state.slices import REPLACED
from sluice.tools.objects.metadata import owner_uids
from sluice.tools.objects.ownership import OwnerResolver
from sluice.translate.records import find_condition, is_condition_true, phase_of, true_condition
from sluice.visibility.stored import kueuectl_status

STATES = ("quotareserved", "admitted", "podsready", "evicted", "finished", "succeeded", "active")
_CONDITIONS = {"quotareserved": "QuotaReserved", "podsready": "PodsReady"}
_FIRST_PAUSE = 0.2  # seconds
T = TypeVar("T")


async def poll(probe: Callable[[], Awaitable[T | None]], seconds: float, longest_pause: float) -> T:
    """Calls `probe`, at least once and with growing pauses, until it returns something other than None.

    An API server that is briefly away is waited for. The TimeoutError's text is the last call's error, if any.
    """
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while True:
        problem = ""
        try:
            if (answer := await probe()) is not None:
                return answer
        except ApiError as error:
            if not error.transient:
                raise
            problem = str(error)
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(problem)
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 1.3, longest_pause)


def reached(obj: Obj, state: str) -> bool:
    """Returns whether a Workload or a queue is in the state. Raises UserError if it never will be."""
    end = true_condition(obj, "Finished")
    if state == "succeeded":
        met = end.get("reason") == "Succeeded"
    else:
        # An evicted Workload keeps its admission until its pods have gone.
        leaving = state in ("quotareserved", "admitted", "podsready") and is_condition_true(obj, "Evicted")
        met = is_condition_true(obj, _CONDITIONS.get(state, state.capitalize())) and not leaving
    if end and not met:
        raise UserError(f"it has finished ({end['reason']}): {end['message']}")
    if not (met or end) and kueuectl_status(obj) == "Deactivated":
        raise UserError(f"it will not run again by itself: {find_condition(obj, 'Evicted')['message']}")
    return met


def _as_workload(obj: Obj) -> list[Obj]:
    """Returns a stand-in for the Workload of a pod or job that has ended, since the real one may be deleted."""
    phase = phase_of(obj)
    succeeded = phase == "Succeeded" or true_condition(obj, "Complete", "Completed", "Succeeded")
    if not (succeeded or phase == "Failed" or is_condition_true(obj, "Failed")):
        return []
    reason = "Succeeded" if succeeded else "Failed"
    kinds = ("Finished", "QuotaReserved", "Admitted") if succeeded else ("Finished",)
    ended = {"status": "True", "reason": reason, "message": "it has ended"}
    return [{"status": {"conditions": [ended | {"type": kind} for kind in kinds]}}]


class Waiter:
    def __init__(self, client: Client, resource: Resource, obj: Obj, state: str) -> None:
        self._client, self._resource, self._obj, self._state = client, resource, obj, state
        self._resolver = OwnerResolver(client)
        self._is_kueue_kind = resource.group == KUEUE_GROUP
        # Once the object is known to own just one Workload, that one is read by name instead of listing all.
        self._workload = ""
        self._last_message = "it has no Workload"
        if (resource.kind in (CLUSTER_QUEUES.kind, LOCAL_QUEUES.kind)) != (state == "active"):
            raise UserError("--for=active is the one state of queues, and only of them")

    async def wait(self, seconds: float) -> None:
        """Raises TimeoutError with the reason that it still waits, or UserError if it never will get there."""
        try:
            await poll(self._check, seconds, longest_pause=3)
        except TimeoutError as error:
            raise TimeoutError(str(error) or self._last_message) from None

    async def _check(self) -> bool | None:
        if is_sweep(self._obj):
            return await self._check_sweep() or None
        found = await self._read()
        if behind := [obj for obj in found if not reached(obj, self._state)]:
            cause = find_condition(behind[0], "Active") or find_condition(behind[0], "QuotaReserved")
            self._last_message = cause.get("message", "Sluice has not looked at it yet")
        return True if found and not behind else None

    async def _check_sweep(self) -> bool:
        """A sweep ends when its Job does. It is in any other state as soon as one of its pods is."""
        job = await self._current()
        if ended := _as_workload(job):
            return reached(ended[0], self._state)
        if job["spec"].get("suspend"):
            if self._state == "evicted":
                return True
            raise UserError("it will not run again by itself: it is suspended")
        self._last_message = f"{job.get('status', {}).get('succeeded', 0)} of its pods have succeeded"
        if self._state in ("finished", "succeeded"):
            return False
        among = await list_all(self._client, WORKLOADS, job["metadata"]["namespace"])
        for workload in await self._resolver.workloads(job, among):
            with contextlib.suppress(UserError):  # One pod never will, but another may.
                if reached(workload, self._state):
                    return True
                cause = find_condition(workload, "QuotaReserved")
                self._last_message = cause.get("message", "Sluice has not looked at it yet")
        return False

    async def _current(self) -> Obj:
        metadata = self._obj["metadata"]
        obj = await self._client.get(self._resource, metadata.get("namespace", ""), metadata["name"])
        if obj is None or obj["metadata"]["uid"] != metadata["uid"]:
            raise UserError("it has been deleted")
        return obj

    async def _read(self) -> list[Obj]:
        metadata = self._obj["metadata"]
        namespace = metadata.get("namespace", "")
        workload = await self._client.get(WORKLOADS, namespace, self._workload) if self._workload else None
        if workload and true_condition(workload, "Finished").get("reason") != REPLACED:
            return [workload]
        obj = await self._current()
        if self._is_kueue_kind:
            return [obj]
        # Most work has a Workload with this label, which spares reading all of a deep queue.
        own = f"{keys.JOB_UID}={metadata['uid']}"
        among = await list_all(self._client, WORKLOADS, namespace, labelSelector=own)
        among = among or await list_all(self._client, WORKLOADS, namespace)
        found = await self._resolver.workloads(obj, among)
        owns_one = len(found) == 1 and metadata["uid"] in owner_uids(found)
        self._workload = found[0]["metadata"]["name"] if owns_one else ""
        return found or _as_workload(obj)
