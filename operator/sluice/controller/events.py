"""Kubernetes Events, on a budget: a quiet cluster gets all of them, and a burst loses the routine ones."""

import asyncio
import logging
import time
import uuid
from collections import OrderedDict, deque

from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.resources import EVENTS
from sluice.api.writes import Event
from sluice.kube.client import ApiError, Client

logger = logging.getLogger(__name__)

_BURST, _PER_SECOND = 48, 2.0  # routine Events
_ROUTINE_BACKLOG, _BACKLOG = 16, 50_000
_REPEAT_AFTER, _REMEMBERED = 600.0, 4096  # a lasting problem is reported again after this many seconds
_LONGEST_MESSAGE = 1024


class Events:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._routine: deque[Obj] = deque()
        self._important: deque[Obj] = deque(maxlen=_BACKLOG)
        self._warned: OrderedDict[tuple[str, str, str], float] = OrderedDict()
        self._tokens, self._counted_at = float(_BURST), time.monotonic()
        self._wake = asyncio.Event()

    def record(self, event: Event) -> None:
        if event.warning and self._repeats(event):
            return
        (self._routine if event.routine else self._important).append(_body(event))
        while len(self._routine) > self._refill() + _ROUTINE_BACKLOG:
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

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(_BURST, self._tokens + (now - self._counted_at) * _PER_SECOND)
        self._counted_at = now
        return self._tokens

    async def run(self) -> None:
        while True:
            self._wake.clear()
            if self._important:
                if not await self._post(body := self._important.popleft()):
                    self._important.appendleft(body)
                    await asyncio.sleep(1)
            elif not self._routine:
                await self._wake.wait()
            elif self._refill() >= 1:
                self._tokens -= 1
                await self._post(self._routine.popleft())
            else:
                await asyncio.sleep(1 / _PER_SECOND)

    async def _post(self, body: Obj) -> bool:
        """False if it is worth trying again."""
        try:
            await self._client.create(EVENTS, body)
        except ApiError as error:
            logger.debug("Cannot record the Event %s: %s", body["reason"], error)
            return not error.transient
        return True


def _body(event: Event) -> Obj:
    metadata, now = event.about["metadata"], timestamp(time.time())
    reference = {name: metadata[name] for name in ("namespace", "name", "uid") if name in metadata}
    # kubectl lists Events of the same second by name.
    name = f"{metadata['name'][:220].rstrip('.-')}.{time.time_ns():x}{uuid.uuid4().hex[:4]}"
    return {
        "metadata": {"namespace": metadata.get("namespace", "default"), "name": name},
        "involvedObject": {"apiVersion": event.about["apiVersion"], "kind": event.about["kind"], **reference},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message[:_LONGEST_MESSAGE],
        "source": {"component": "sluice"},
        "reportingComponent": "sluice",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
