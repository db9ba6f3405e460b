"""Chooses the source: the read API while it answers, and a copy of the cluster only for as long as it does not."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sluice.kube.client import ApiError, Client
from sluice.kube.read_api import UnavailableError
from sluice.tools.dashboard.answers import Answer
from sluice.tools.dashboard.copy_source import CopySettings, CopySource
from sluice.tools.dashboard.source import ApiSource, Source

T = TypeVar("T")
Question = Callable[[Source], Awaitable[Answer[T]]]

_TIMEOUT = 15.0  # seconds, after which the operator counts as hung. A hung API server is noticed sooner
# Seconds between tries at the read API. A refusal comes from the API server, and costs the operator nothing.
_AFTER_REFUSAL, _AFTER_FAILURE = 2.0, 10.0
_REFUSALS = (403, 404, 503)


class Fallback:
    def __init__(
        self, client: Client, namespace: str, settings: CopySettings, on_return: Callable[[], None]
    ) -> None:
        """`on_return` is called when the read API answers again."""
        self._on_return = on_return
        self._client, self._namespace, self._settings = client, namespace, settings
        self._api = ApiSource(client, namespace)
        self.copy: CopySource | None = None
        self._task: asyncio.Task[None] | None = None

    async def ask(self, question: Question[T]) -> Answer[T]:
        while True:
            if copy := self.copy:
                await copy.settled.wait()
                if self.copy is copy:
                    return await question(copy)
                continue
            try:
                return await self._ask_api(question)
            except UnavailableError as error:
                if self.copy is None:
                    error.warn()
                    self.copy = CopySource(self._client, self._namespace, self._settings)
                    self._task = asyncio.create_task(self._until_answered(question, error))

    async def _ask_api(self, question: Question[T]) -> Answer[T]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await question(self._api)
        except TimeoutError:
            raise UnavailableError(ApiError(504, "Timeout", f"it took over {_TIMEOUT:.0f} s")) from None

    async def _until_answered(self, question: Question[T], error: UnavailableError) -> None:
        """Tries the question that failed, since the read API may forbid that one and answer all others."""
        while self.copy:
            await asyncio.sleep(_AFTER_REFUSAL if error.cause.status in _REFUSALS else _AFTER_FAILURE)
            try:
                await self._ask_api(question)
            except UnavailableError as again:
                error = again
            except Exception:
                continue  # The API server is away, which the viewer reports, or the answer cannot be used.
            else:
                self._drop_copy()
                self._on_return()

    def _drop_copy(self) -> None:
        if self.copy:
            self.copy.close()
            self.copy = None

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._drop_copy()
