"""Keeps the importer's requests to a rate."""

import asyncio
import time
from typing import Any

from sluice.api.base import Obj
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.kube.rate import TokenBucket


class ThrottledClient(Client):
    def __init__(self, credentials: Credentials, bucket: TokenBucket) -> None:
        super().__init__(credentials)
        self._bucket = bucket

    async def request(self, *args: Any, **options: Any) -> Obj:
        await asyncio.sleep(self._bucket.reserve(time.monotonic()))
        return await super().request(*args, **options)
