"""Looks for a running Kueue, since two controllers would each hand out the same quota."""

import asyncio
import logging
from datetime import datetime

from sluice.api.base import Obj
from sluice.api.config import LeaderElection
from sluice.api.keys import KUEUE_LEASE
from sluice.api.resources import LEASES
from sluice.clock import Clock
from sluice.kube import lease
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

_POLL_EVERY = 2.0  # seconds


class KueueGuard:
    def __init__(self, client: Client, settings: LeaderElection, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._names = {KUEUE_LEASE, settings.resource_name} - {"", lease.NAME}
        # By UID: the last renewal as written, and when that was by our own clock.
        self._renewals: dict[str, tuple[str, float]] = {}
        self.obstacle = ""  # why Sluice may not decide, if it may not
        self.seen = False  # whether a Kueue has held its Lease since this replica started
        self.absent, self.present = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        while True:
            try:
                found = await self._find_kueue()
                self.seen |= bool(found)
                self._set_obstacle(found)
            except ApiError as error:
                # What was last seen stands, but nothing is decided before a first answer.
                if not self.absent.is_set() and not error.transient:
                    self._set_obstacle(f"cannot tell whether a Kueue is running: {error}")
            await asyncio.sleep(_POLL_EVERY)

    async def _find_kueue(self) -> str:
        found = [
            item
            for name in sorted(self._names)
            async for item in self._client.list(LEASES, fieldSelector=f"metadata.name={name}")
        ]
        self._renewals = {item["metadata"]["uid"]: self._renewal(item) for item in found}
        for item in found:
            metadata, spec = item["metadata"], item.get("spec", {})
            age = self._clock.monotonic() - self._renewals[metadata["uid"]][1]
            if spec.get("holderIdentity") and age < spec.get("leaseDurationSeconds", 15):
                return f"a Kueue holds the Lease {metadata['namespace']}/{metadata['name']}"
        return ""

    def _renewal(self, item: Obj) -> tuple[str, float]:
        """Kueue's clock is trusted only for a Lease that we have not seen change."""
        written = item.get("spec", {}).get("renewTime") or item["metadata"]["creationTimestamp"]
        if known := self._renewals.get(item["metadata"]["uid"]):
            return known if known[0] == written else (written, self._clock.monotonic())
        age = max(0.0, self._clock.now() - datetime.fromisoformat(written).timestamp())
        return written, self._clock.monotonic() - age

    def _set_obstacle(self, obstacle: str) -> None:
        if obstacle and obstacle != self.obstacle:
            logger.warning(
                "Not deciding: %s. Sluice starts once no Kueue runs; see `sluice migrate`", obstacle
            )
        elif self.obstacle and not obstacle:
            logger.info("No Kueue holds its Lease any more")
        self.obstacle = obstacle
        (self.absent if obstacle else self.present).clear()
        (self.present if obstacle else self.absent).set()
