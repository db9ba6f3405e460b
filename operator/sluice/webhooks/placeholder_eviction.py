"""Makes room in a ResourceQuota for a pod that consumes a ProvisioningRequest.

A quota is checked as the pod is created, so a placeholder that left only on seeing its consumer would keep
that consumer from ever existing.
"""

import asyncio
import logging

from sluice.api.base import Obj
from sluice.api.provisioning import PLACEHOLDER_FOR, consumed_request
from sluice.api.resources import PODS, PROVISIONING_REQUESTS, RESOURCE_QUOTAS
from sluice.kube.client import ApiError, Client
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.state.request_info import RequestInfo
from sluice.translate import resource_quotas
from sluice.translate.records import annotations_of, placeholder_request_name
from sluice.translate.requests import pod_requests

logger = logging.getLogger(__name__)

QUOTA_TIMEOUT = 5  # Seconds for the quota controller to notice a deletion.
_POLL_INTERVAL = 0.1  # Seconds. This is also long enough for the API server's cached quota to follow.
_CHARGED_AFTER = 0.3  # Seconds from the webhook's answer until the quota shows the new pod.


class PlaceholderEvictor:
    def __init__(self, store: Store, client: Client) -> None:
        self._store, self._client = store, client
        # The namespaces and specs of the pods that are being created.
        self._arriving: dict[object, tuple[str, Obj]] = {}
        self._deleting: set[str] = set()  # The UIDs of placeholders.

    async def make_room(self, namespace: str, pod: Obj) -> None:
        """Deletes a placeholder if the pod would exceed a ResourceQuota. Refusing the pod is left to the quota."""
        key = Key(namespace, consumed_request(annotations_of(pod)))
        served = PROVISIONING_REQUESTS in self._store.resources
        record = self._store.get(PROVISIONING_REQUESTS, key) if served else None
        if record is None or not (request := RequestInfo(record.load())).atomic or not request.booked:
            return
        self._arriving[token := object()] = (namespace, pod["spec"])
        loop = asyncio.get_running_loop()
        try:
            if await self._lacks_room(namespace):
                await self._remove_placeholder(request, pod["spec"])
                deadline = loop.time() + QUOTA_TIMEOUT
                while await self._lacks_room(namespace) and loop.time() < deadline:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_INTERVAL)
                await asyncio.sleep(_POLL_INTERVAL)
        except ApiError as error:
            logger.warning("Cannot make room for a consumer of ProvisioningRequest %s: %s", key, error)
        finally:
            loop.call_later(_CHARGED_AFTER, self._arriving.pop, token)

    async def _lacks_room(self, namespace: str) -> bool:
        """Counts every pod that is being created, since consumers that come at once must not share the same room."""
        quotas = [quota async for quota in self._client.list(RESOURCE_QUOTAS, namespace)]
        pods = [(spec, 1) for where, spec in self._arriving.values() if where == namespace]
        return any(resource_quotas.shortage(quota, pods) for quota in quotas)

    async def _remove_placeholder(self, request: RequestInfo, spec: Obj) -> None:
        namespace, size = request.key.namespace, pod_requests(spec)
        listed = self._client.list(PODS, namespace, labelSelector=f"{PLACEHOLDER_FOR}={request.uid}")
        present = [
            pod
            async for pod in listed
            if placeholder_request_name(pod) and "deletionTimestamp" not in pod["metadata"]
        ]
        present.sort(key=lambda pod: (pod_requests(pod["spec"]) != size, "nodeName" in pod["spec"]))
        for metadata in (pod["metadata"] for pod in present):
            if metadata["uid"] in self._deleting:
                continue
            self._deleting.add(metadata["uid"])
            asyncio.get_running_loop().call_later(QUOTA_TIMEOUT, self._deleting.discard, metadata["uid"])
            try:
                await self._client.delete(PODS, namespace, metadata["name"], metadata["uid"])
                return
            except ApiError as error:
                if not error.stale:  # If it is stale, another replica has deleted this placeholder.
                    raise
