"""Keeps a viewer's answers for a moment, so that their tabs share them and an outage leaves something to show."""

import asyncio
import logging
import ssl
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from sluice.errors import UserError
from sluice.kube.client import ApiError

logger = logging.getLogger(__name__)

T = TypeVar("T")

NO_ANSWER = "the API server does not answer"
OWN_FAULT = "the dashboard has met a fault of its own, which its log describes"

_MOST_ANSWERS = 32
# Seconds for which an answer is shared. One that was slow to come is kept longer, to spare a busy operator.
_AFTER_FAILURE, _LONGEST, _TIMES_ITS_COST = 1.0, 10.0, 5


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None = None  # None if it has not come yet, does not exist or is hidden
    hidden: str = ""  # what the viewer may not see of it, as sentences
    at: float = field(default_factory=time.time)  # when it was last known to be true
    problem: str = ""  # why it may be out of date
    made_at: float = field(default_factory=time.time)  # what its durations count from


def in_words(error: Exception) -> str:
    """Says what went wrong, without the text of a Python exception."""
    if isinstance(error, ApiError) and not error.status:
        untrusted = isinstance(error.__cause__, ssl.CertificateError)
        return "the API server's certificate is not trusted" if untrusted else NO_ANSWER
    return str(error) if isinstance(error, UserError) else OWN_FAULT


class SharedAnswer(Generic[T]):
    """The latest answer to one question, and the request for the next."""

    def __init__(self) -> None:
        self.latest: Answer[T] = Answer()
        self.answered = False
        self.error: Exception | None = None  # of the last request
        self.request: asyncio.Task[None] | None = None
        self.due_at = 0.0

    def renew(self, ask: Callable[[], Awaitable[Answer[T]]], seconds: float) -> None:
        if (self.request is None or self.request.done()) and asyncio.get_running_loop().time() >= self.due_at:
            self.request = asyncio.create_task(self._ask(ask, seconds))

    async def _ask(self, ask: Callable[[], Awaitable[Answer[T]]], seconds: float) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            self.latest, self.answered, self.error = await ask(), True, None
        except Exception as error:
            if not isinstance(error, UserError) and self.latest.problem != OWN_FAULT:
                logger.exception("The dashboard could not work out an answer")
            self.latest, self.error = replace(self.latest, problem=in_words(error)), error
        kept = max(seconds, min(_LONGEST, _TIMES_ITS_COST * (loop.time() - began)))
        self.due_at = loop.time() + (_AFTER_FAILURE if self.latest.problem else kept)

    async def within(self, seconds: float | None) -> Answer[T]:
        """Returns the earlier answer if the next takes longer than this. The request then goes on."""
        if self.request and not self.request.done():
            await asyncio.wait([self.request], timeout=seconds)
        return self.latest

    async def result(self) -> Answer[T]:
        """Waits for as long as it takes, and raises the request's error."""
        await self.within(None)
        if self.error:
            raise self.error
        return self.latest

    def cancel(self) -> None:
        if self.request and self.request is not asyncio.current_task():
            self.request.cancel()


class Answers:
    def __init__(self) -> None:
        self._shared: OrderedDict[Hashable, SharedAnswer[Any]] = OrderedDict()
        self._closed = False

    def to(
        self, question: Hashable, ask: Callable[[], Awaitable[Answer[T]]], seconds: float
    ) -> SharedAnswer[T]:
        """Calls `ask` unless it is under way, or was answered in the last so many seconds."""
        shared = self._shared.setdefault(question, SharedAnswer())
        self._shared.move_to_end(question)
        if len(self._shared) > _MOST_ANSWERS:
            self._shared.popitem(last=False)[1].cancel()
        if not self._closed:
            shared.renew(ask, seconds)
        return shared

    def expire(self) -> None:
        for shared in self._shared.values():
            shared.due_at = 0.0

    def cancel(self) -> None:
        """Gives up all requests but the one that calls this."""
        for shared in self._shared.values():
            shared.cancel()

    def close(self) -> None:
        self._closed = True
        self.cancel()
