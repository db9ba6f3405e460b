"""Leader election on a Lease, with a hard deadline for renewing it."""

import asyncio
import contextlib
import logging
import math
import socket
import uuid
from datetime import UTC, datetime

from sluice.api.base import Obj
from sluice.api.config import LeaderElection
from sluice.api.resources import LEASES, SELF_REVIEWS, SERVICE_ACCOUNTS
from sluice.clock import Clock
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

NAME = "sluice"
_POLL_EVERY, _RELEASE_TIMEOUT = 0.25, 2.0  # seconds
_NOT_TRIED = "this replica was paused or too busy to renew it"


class Lease:
    def __init__(self, client: Client, namespace: str, settings: LeaderElection, clock: Clock) -> None:
        self._client, self._namespace, self._settings, self._clock = client, namespace, settings, clock
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._stored: Obj = {}
        self._deadline = 0.0

    @property
    def held(self) -> bool:
        """Check this before each write: a process that was frozen wakes up before `keep` can notice."""
        return self._clock.monotonic() < self._deadline

    async def acquire(self) -> None:
        version, since, logged = None, 0.0, ""
        while not self.held:
            try:
                async with asyncio.timeout(self._settings.renew_deadline):
                    lease = await self._client.get(LEASES, self._namespace, NAME)
                    # Expiry is timed on our own clock, from when we last saw the Lease change.
                    if (seen := lease["metadata"]["resourceVersion"] if lease else None) != version:
                        version, since = seen, self._clock.monotonic()
                    if self._free(lease, since):
                        transitions = (lease or {}).get("spec", {}).get("leaseTransitions", -1) + 1
                        changes = {"acquireTime": self._timestamp(), "leaseTransitions": transitions}
                        await self._write(lease, changes, await self._owner_metadata())
                        continue
            except TimeoutError:
                continue
            except ApiError as error:
                if not (error.transient or error.status == 409 or str(error) == logged):
                    logger.warning("Cannot take the Lease: %s", logged := str(error))
            await asyncio.sleep(_POLL_EVERY)

    async def _owner_metadata(self) -> Obj:
        """Makes our ServiceAccount the owner of the Lease, so that an uninstall removes the Lease too.

        In an uninstall a replica cannot release the Lease, since it loses its rights before it is told to stop.
        """
        user = (await self._client.create(SELF_REVIEWS, {}))["status"]["userInfo"]
        before, _, name = user["username"].rpartition(":")
        if before != f"system:serviceaccount:{self._namespace}" or not user.get("uid"):
            return {}
        owner = {"apiVersion": "v1", "kind": SERVICE_ACCOUNTS.kind, "name": name, "uid": user["uid"]}
        return {"ownerReferences": [owner]}

    def _free(self, lease: Obj | None, unchanged_since: float) -> bool:
        """`unchanged_since` is 0 if no Lease has been seen, and one is then created at once, as in client-go.

        One that was seen and has vanished is waited out, since its holder may not have noticed yet.
        """
        spec = (lease or {}).get("spec", {})
        if lease and not spec.get("holderIdentity"):
            return True
        duration: float = spec.get("leaseDurationSeconds", self._settings.lease_duration)
        if spec.get("holderIdentity") == self._identity:
            # After an outage a standby gets the first try. It still knows the usage that this replica has forgotten.
            duration = self._settings.retry_period
        return (lease is None and not unchanged_since) or self._clock.monotonic() - unchanged_since > duration

    async def keep(self) -> str:
        """Renews the Lease until that has failed for too long, and returns the cause."""
        cause, pause = _NOT_TRIED, self._settings.retry_period
        while self.held:
            await asyncio.sleep(min(pause, self._deadline - self._clock.monotonic()))
            if not self.held:
                break
            try:
                # One hung connection must leave time for another try.
                left = self._deadline - self._clock.monotonic()
                async with asyncio.timeout(min(left, self._settings.renew_deadline / 2)):
                    await self._renew()
                cause, pause = _NOT_TRIED, self._settings.retry_period
            except (ApiError, TimeoutError) as error:
                cause, pause = str(error) or "the API server does not answer", _POLL_EVERY
        return cause

    async def _renew(self) -> None:
        try:
            await self._write(self._stored, {}, {})
        except ApiError as error:
            if not error.stale:
                raise
            # A renewal that timed out may have been stored.
            if lease := await self._get_if_ours():
                await self._write(lease, {}, {})
            else:
                self._deadline = 0.0
                raise ApiError(409, "Conflict", "it was taken or deleted") from error

    async def _get_if_ours(self) -> Obj | None:
        lease = await self._client.get(LEASES, self._namespace, NAME)
        return lease if lease and lease.get("spec", {}).get("holderIdentity") == self._identity else None

    async def release(self) -> None:
        if not self.held:
            return
        self._deadline = 0.0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_TIMEOUT):
                while True:
                    with contextlib.suppress(ApiError):
                        if lease := await self._get_if_ours():
                            lease["spec"]["holderIdentity"] = ""
                            await self._client.request("PUT", LEASES.path(self._namespace, NAME), lease)
                        return
                    await asyncio.sleep(_POLL_EVERY)

    async def _write(self, lease: Obj | None, changes: Obj, metadata: Obj) -> None:
        started = self._clock.monotonic()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._settings.lease_duration),
            "renewTime": self._timestamp(),
        } | changes
        if lease is None:
            metadata = metadata | {"namespace": self._namespace, "name": NAME}
            self._stored = await self._client.create(LEASES, {"metadata": metadata, "spec": spec})
        else:
            body = lease | {"metadata": lease["metadata"] | metadata, "spec": lease.get("spec", {}) | spec}
            self._stored = await self._client.request("PUT", LEASES.path(self._namespace, NAME), body)
        # A standby counts the longer `lease_duration` from when it sees this write, which is after `started`.
        self._deadline = started + self._settings.renew_deadline

    def _timestamp(self) -> str:
        return datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
