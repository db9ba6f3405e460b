"""Leadership under a Lease, with a hard deadline for renewing it."""

import asyncio
import contextlib
import logging
import socket
import time
import uuid
from datetime import UTC, datetime

from sluice.api.base import Obj
from sluice.api.resources import LEASES
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

NAME = "sluice"
# Seconds. The holder gives up 5 s before anyone may take over, which covers writes still under way.
_DURATION, _RENEW_DEADLINE, _RENEW_EVERY, _POLL_EVERY = 15, 10.0, 2.0, 1.0


class Lease:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._held: Obj = {}
        self._deadline = 0.0

    @property
    def held(self) -> bool:
        """Asked before each write, since a frozen process wakes up without knowing."""
        return time.monotonic() < self._deadline

    async def acquire(self) -> None:
        version, since = None, 0.0
        while True:
            try:
                lease = await self._client.get(LEASES, self._namespace, NAME)
                # Expiry is timed on our own clock, from when we last saw the Lease change.
                if lease and lease["metadata"]["resourceVersion"] != version:
                    version, since = lease["metadata"]["resourceVersion"], time.monotonic()
                spec = lease.get("spec", {}) if lease else {}
                expired = time.monotonic() - since > spec.get("leaseDurationSeconds", _DURATION)
                if expired or spec.get("holderIdentity", "") in ("", self._identity):
                    transitions = spec.get("leaseTransitions", -1) + 1
                    await self._write(lease, {"acquireTime": _now(), "leaseTransitions": transitions})
                    return
            except ApiError as error:
                if error.status != 409:
                    logger.warning("Cannot take the Lease: %s", error)
            await asyncio.sleep(_POLL_EVERY)

    async def keep(self) -> None:
        """Renews until that fails for too long, and then raises."""
        while self.held:
            await asyncio.sleep(_RENEW_EVERY)
            try:
                async with asyncio.timeout(self._deadline - time.monotonic()):
                    await self._renew()
            except (ApiError, TimeoutError) as error:
                logger.warning("Cannot renew the Lease: %s", str(error) or "timed out")
        raise UserError(f"lost the Lease {self._namespace}/{NAME}: stopping, so that another replica decides")

    async def _renew(self) -> None:
        try:
            await self._write(self._held, {})
        except ApiError as error:
            if not error.stale:
                raise
            # A renewal that timed out may have been stored.
            lease = await self._client.get(LEASES, self._namespace, NAME)
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                await self._write(lease, {})
            else:
                self._deadline = 0.0

    async def release(self) -> None:
        if self.held:
            self._deadline = 0.0
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_RENEW_EVERY):
                    lease = await self._client.get(LEASES, self._namespace, NAME)
                    if lease and lease["spec"].get("holderIdentity") == self._identity:
                        lease["spec"]["holderIdentity"] = ""
                        await self._client.request("PUT", LEASES.path(self._namespace, NAME), lease)

    async def _write(self, lease: Obj | None, changes: Obj) -> None:
        started = time.monotonic()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION,
            "renewTime": _now(),
        } | changes
        if lease is None:
            metadata = {"namespace": self._namespace, "name": NAME}
            self._held = await self._client.create(LEASES, {"metadata": metadata, "spec": spec})
        else:
            body = lease | {"spec": lease.get("spec", {}) | spec}
            self._held = await self._client.request("PUT", LEASES.path(self._namespace, NAME), body)
        self._deadline = started + _RENEW_DEADLINE


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
