"""Workloads are created concurrently, and reach the scheduler in the order that their work arrived."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from sluice.scheduler.types import Key

_PATIENCE = 1.0  # seconds that later Workloads wait for an earlier one to be created


class CreationOrder:
    """Holds the keys that wait their turn."""

    def __init__(self, arrived: Callable[[Key], None]) -> None:
        self._arrived = arrived
        self._line: OrderedDict[Key, bool] = OrderedDict()  # True once the request has returned

    def __contains__(self, key: Key) -> bool:
        return key in self._line

    def creating(self, key: Key) -> None:
        self._line[key] = False
        asyncio.get_running_loop().call_later(_PATIENCE, self.created, key)

    def created(self, key: Key) -> None:
        if key in self._line:
            self._line[key] = True
        while self._line and self._line[next(iter(self._line))]:
            self._arrived(self._line.popitem(last=False)[0])
