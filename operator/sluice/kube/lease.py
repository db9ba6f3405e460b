"""Leadership under a Lease, with a hard deadline for renewing it."""

import asyncio
import contextlib
import logging
import math
import socket
import time
import uuid
from datetime import UTC, datetime

from sluice.api.base import Obj
from sluice.api.config import LeaderElection
from sluice.api.resources import LEASES, SELF_REVIEWS, SERVICE_ACCOUNTS
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

NAME = "sluice"
_POLL_EVERY, _RELEASE_PATIENCE = 0.25, 2.0  # seconds


class Lease:
    def __init__(self, client: Client, namespace: str, settings: LeaderElection) -> None:
        self._client, self._namespace, self._settings = client, namespace, settings
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._held: Obj = {}
        self._deadline = 0.0

    @property
    def held(self) -> bool:
        """Asked before each write, since a frozen process wakes up without knowing."""
        return time.monotonic() < self._deadline

    async def acquire(self) -> None:
        version, since, complaint = None, 0.0, ""
        while not self.held:
            try:
                async with asyncio.timeout(self._settings.renew_deadline):
                    lease = await self._client.get(LEASES, self._namespace, NAME)
                    # Expiry is timed on our own clock, from when we last saw the Lease change.
                    if (seen := lease["metadata"]["resourceVersion"] if lease else None) != version:
                        version, since = seen, time.monotonic()
                    if self._free(lease, since):
                        transitions = (lease or {}).get("spec", {}).get("leaseTransitions", -1) + 1
                        changes = {"acquireTime": _now(), "leaseTransitions": transitions}
                        await self._write(lease, changes, await self._ownership())
                        continue
            except TimeoutError:
                continue
            except ApiError as error:
                if not (error.transient or error.status == 409 or str(error) == complaint):
                    logger.warning("Cannot take the Lease: %s", complaint := str(error))
            await asyncio.sleep(_POLL_EVERY)

    async def _ownership(self) -> Obj:
        """Metadata by which the Lease goes with our ServiceAccount, so that an uninstall removes it.

        A replica cannot give the Lease up then: it has lost its rights before it is told to stop.
        """
        user = (await self._client.create(SELF_REVIEWS, {}))["status"]["userInfo"]
        before, _, name = user["username"].rpartition(":")
        if before != f"system:serviceaccount:{self._namespace}" or not user.get("uid"):
            return {}
        owner = {"apiVersion": "v1", "kind": SERVICE_ACCOUNTS.kind, "name": name, "uid": user["uid"]}
        return {"ownerReferences": [owner]}

    def _free(self, lease: Obj | None, unchanged_since: float) -> bool:
        """A Lease that vanished may have had a holder, who does not know yet."""
        spec = (lease or {}).get("spec", {})
        if lease and spec.get("holderIdentity", "") in ("", self._identity):
            return True
        duration: float = spec.get("leaseDurationSeconds", self._settings.lease_duration)
        return (lease is None and not unchanged_since) or time.monotonic() - unchanged_since > duration

    async def keep(self) -> str:
        """Renews until that fails for too long. Returns why."""
        cause, pause = "this replica was paused or too busy to renew it", self._settings.retry_period
        while self.held:
            await asyncio.sleep(min(pause, self._deadline - time.monotonic()))
            if not self.held:
                break
            try:
                async with asyncio.timeout(min(self._deadline - time.monotonic(), self._patience)):
                    await self._renew()
                pause = self._settings.retry_period
            except (ApiError, TimeoutError) as error:
                cause, pause = str(error) or "the API server does not answer", _POLL_EVERY
        return cause

    @property
    def _patience(self) -> float:
        """One hung connection must leave time for another try."""
        return self._settings.renew_deadline / 2

    async def _renew(self) -> None:
        try:
            await self._write(self._held, {}, {})
        except ApiError as error:
            if not error.stale:
                raise
            # A renewal that timed out may have been stored.
            if lease := await self._own():
                await self._write(lease, {}, {})
            else:
                self._deadline = 0.0
                raise ApiError(409, "Conflict", "it was taken or deleted") from error

    async def _own(self) -> Obj | None:
        lease = await self._client.get(LEASES, self._namespace, NAME)
        return lease if lease and lease.get("spec", {}).get("holderIdentity") == self._identity else None

    async def release(self) -> None:
        if not self.held:
            return
        self._deadline = 0.0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_PATIENCE):
                while True:
                    with contextlib.suppress(ApiError):
                        if lease := await self._own():
                            lease["spec"]["holderIdentity"] = ""
                            await self._client.request("PUT", LEASES.path(self._namespace, NAME), lease)
                        return
                    await asyncio.sleep(_POLL_EVERY)

    async def _write(self, lease: Obj | None, changes: Obj, metadata: Obj) -> None:
        started = time.monotonic()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._settings.lease_duration),
            "renewTime": _now(),
        } | changes
        if lease is None:
            metadata = metadata | {"namespace": self._namespace, "name": NAME}
            self._held = await self._client.create(LEASES, {"metadata": metadata, "spec": spec})
        else:
            body = lease | {"metadata": lease["metadata"] | metadata, "spec": lease.get("spec", {}) | spec}
            self._held = await self._client.request("PUT", LEASES.path(self._namespace, NAME), body)
        self._deadline = started + self._settings.renew_deadline


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
