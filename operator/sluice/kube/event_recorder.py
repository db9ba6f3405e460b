"""Kubernetes Events, on a budget: a quiet cluster gets all of them, and a burst loses the routine ones."""

import asyncio
import logging
import time
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.resources import EVENTS
from sluice.api.writes import Event
from sluice.kube.client import ApiError, Client
from sluice.kube.rate import TokenBucket

logger = logging.getLogger(__name__)

_BURST, _PER_SECOND = 48, 2.0  # routine Events
_ROUTINE_BACKLOG, _BACKLOG = 16, 50_000
_REPEAT_AFTER, _REMEMBERED = 600.0, 4096  # a lasting problem is reported again after this many seconds
_LONGEST_MESSAGE = 1024


class _Note(NamedTuple):
    """An Event that waits its turn, without the object that it is about."""

    reference: Obj
    reason: str
    message: str
    warning: bool
    at: int  # nanoseconds


class EventRecorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._routine: deque[_Note] = deque()
        self._important: deque[_Note] = deque(maxlen=_BACKLOG)
        self._warned: OrderedDict[tuple[str, str, str], float] = OrderedDict()
        self._budget = TokenBucket(_PER_SECOND, _BURST)
        self._wake = asyncio.Event()

    def record(self, event: Event) -> None:
        if event.warning and self._repeats(event):
            return
        note = _Note(_reference(event.about), event.reason, event.message, event.warning, time.time_ns())
        (self._routine if event.routine else self._important).append(note)
        while len(self._routine) > self._budget.spare(time.monotonic()) + _ROUTINE_BACKLOG:
            self._routine.popleft()
        self._wake.set()

    def _repeats(self, event: Event) -> bool:
        identity, now = (event.about["metadata"]["uid"], event.reason, event.message), time.monotonic()
        if now - self._warned.get(identity, -_REPEAT_AFTER) < _REPEAT_AFTER:
            return True
        self._warned[identity] = now
        if len(self._warned) > _REMEMBERED:
            self._warned.popitem(last=False)
        return False

    async def run(self, loaded: Callable[[], bool]) -> None:
        """While the API server is `loaded`, routine Events wait, and newer ones push them out."""
        while True:
            self._wake.clear()
            if self._important:
                if not await self._post(note := self._important.popleft()):
                    self._important.appendleft(note)
                    await asyncio.sleep(1)
            elif not self._routine:
                await self._wake.wait()
            elif not loaded() and self._budget.take(time.monotonic()):
                await self._post(self._routine.popleft())
            else:
                await asyncio.sleep(1 / _PER_SECOND)

    async def _post(self, note: _Note) -> bool:
        """False if it is worth trying again."""
        try:
            await self._client.create(EVENTS, _body(note))
        except ApiError as error:
            logger.debug("Cannot record the Event %s: %s", note.reason, error)
            return not error.transient
        return True


def _reference(obj: Obj) -> Obj:
    metadata = obj["metadata"]
    names = {name: metadata[name] for name in ("namespace", "name", "uid") if name in metadata}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **names}


def _body(note: _Note) -> Obj:
    moment = timestamp(note.at / 1e9)
    # kubectl lists Events of the same second by name. A retry has the same name, and so adds no twin.
    digest = zlib.crc32(f"{note.reason} {note.message}".encode()) % 2**16
    name = f"{note.reference['name'][:220].rstrip('.-')}.{note.at:x}{digest:04x}"
    return {
        "metadata": {"namespace": note.reference.get("namespace", "default"), "name": name},
        "involvedObject": note.reference,
        "type": "Warning" if note.warning else "Normal",
        "reason": note.reason,
        "message": note.message[:_LONGEST_MESSAGE],
        "source": {"component": "sluice"},
        "reportingComponent": "sluice",
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
