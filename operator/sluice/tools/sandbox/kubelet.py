"""A stand-in for every node's kubelet. It writes the status of bound pods and runs nothing."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator

from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import Credentials
from sluice.kube.watch import watch
from sluice.tools.sandbox.lifecycle import PodUpdate, next_step

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_CONCURRENT_WRITES = 16


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._writes = asyncio.Semaphore(_CONCURRENT_WRITES)

    async def run(self) -> None:
        while True:
            await self._follow()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        """Tend each pod's latest version for as long as one watch lasts. A watch opens with all pods."""
        tending: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            async for change, pod in self._watch():
                if outdated := tending.pop(pod["metadata"]["uid"], None):
                    outdated.cancel()
                if change != "DELETED":
                    tending[pod["metadata"]["uid"]] = tasks.create_task(self._tend(pod))
            for task in tending.values():
                task.cancel()

    async def _watch(self) -> AsyncIterator[tuple[str, Obj]]:
        url = self._client.credentials.server + PODS.path()
        try:
            async with self._client.session() as http:
                async for change, pod in watch(http, url, {"fieldSelector": "spec.nodeName!="}):
                    if change != "BOOKMARK":
                        yield change, pod
        except ApiError as error:
            logger.warning("The watch on pods ended: %s", error)

    async def _tend(self, pod: Obj) -> None:
        while True:
            step = next_step(pod, time.time())
            if step.status or step.delete:
                # The write's own echo on the watch cancels this task, and must not cut the request off.
                if await asyncio.shield(self._write(pod, step)):
                    return
                await asyncio.sleep(_RETRY_SECONDS)
            elif step.again_at == math.inf:
                return
            else:
                await asyncio.sleep(step.again_at - time.time())

    async def _write(self, pod: Obj, step: PodUpdate) -> bool:
        """Whether this version of the pod is dealt with: written to, or out of date."""
        metadata = pod["metadata"]
        namespace, name = metadata["namespace"], metadata["name"]
        try:
            async with self._writes:
                if step.delete:
                    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                    await self._client.request("DELETE", PODS.path(namespace, name), options)
                else:
                    unchanged = {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
                    await self._client.patch(
                        PODS, namespace, name, unchanged | {"status": step.status}, "status"
                    )
        except ApiError as error:
            if not error.stale:
                logger.warning("Cannot update pod %s/%s: %s", namespace, name, error)
                return False
        return True


def main() -> None:
    async def run() -> None:
        async with Client(Credentials()) as client:
            await Kubelet(client).run()

    asyncio.run(run())
