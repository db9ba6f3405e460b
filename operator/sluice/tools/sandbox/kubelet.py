"""A stand-in for every node's kubelet. It writes the status of bound pods and runs nothing."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator

from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import Credentials
from sluice.kube.reflector import Reflector
from sluice.tools.sandbox.lifecycle import PodUpdate, next_step

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_CONCURRENT_WRITES = 16


class Kubelet(Reflector):
    """Runs one task for the latest version of each bound pod."""

    def __init__(self, client: Client) -> None:
        super().__init__(client, PODS, field_selector="spec.nodeName!=")
        self._writes = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._tasks = asyncio.TaskGroup()
        self._workers: dict[str, asyncio.Task[None]] = {}  # by the pod's UID

    async def run(self) -> None:
        async with self._tasks:
            await super().run()

    async def replace(self, pages: AsyncIterator[Obj]) -> None:
        pods = [pod async for page in pages for pod in page["items"]]
        while self._workers:
            self._workers.popitem()[1].cancel()
        for pod in pods:
            self._start_worker(pod)

    def apply(self, event: Obj) -> None:
        if outdated := self._workers.pop(event["object"]["metadata"]["uid"], None):
            outdated.cancel()
        if event["type"] != "DELETED":
            self._start_worker(event["object"])

    def _start_worker(self, pod: Obj) -> None:
        self._workers[pod["metadata"]["uid"]] = self._tasks.create_task(self._sync_pod(pod))

    def report(self, error: ApiError | None) -> None:
        if error:
            logger.warning("Cannot watch pods: %s", error)

    async def _sync_pod(self, pod: Obj) -> None:
        while True:
            step = next_step(pod, self._clock.now())
            if step.status or step.delete:
                # The write's own echo on the watch cancels this task, and must not cut the request off.
                if await asyncio.shield(self._write(pod, step)):
                    return
                await asyncio.sleep(_RETRY_SECONDS)
            elif step.again_at == math.inf:
                return
            else:
                await asyncio.sleep(step.again_at - self._clock.now())

    async def _write(self, pod: Obj, step: PodUpdate) -> bool:
        """Returns True if the write was made, or if this version of the pod is out of date."""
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
