"""Keeps the importer's requests to a rate."""

import asyncio
import time
from typing import Any

from sluice.api.base import Obj
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials


class TokenBucket:
    def __init__(self, rate: float, burst: int) -> None:
        self._rate, self._burst = rate, burst
        self._full_at = float("-inf")

    def reserve(self, now: float) -> float:
        """Takes a token, and returns the seconds until it may be used."""
        self._full_at = max(self._full_at, now) + 1 / self._rate
        return max(0.0, self._full_at - now - self._burst / self._rate)


class ThrottledClient(Client):
    def __init__(self, credentials: Credentials, bucket: TokenBucket) -> None:
        super().__init__(credentials)
        self._bucket = bucket

    async def request(self, *args: Any, **options: Any) -> Obj:
        await asyncio.sleep(self._bucket.reserve(time.monotonic()))
        return await super().request(*args, **options)
