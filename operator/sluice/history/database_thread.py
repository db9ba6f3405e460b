"""Runs a Database in a thread of its own, so that the event loop never waits for it, nor for its libraries."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from sluice.history.location import Location

if TYPE_CHECKING:
    from sluice.history.database import Database

T = TypeVar("T")


class DatabaseThread:
    """It is no executor, because Python joins those at exit, and a database may hang for ever."""

    def __init__(self, locate: Callable[[], Location]) -> None:
        """`locate` is called at the first use."""
        self._locate = locate
        self._calls: SimpleQueue[tuple[Callable[[Database], Any], Future[Any]]] = SimpleQueue()
        self._thread: threading.Thread | None = None

    async def call(self, function: "Callable[[Database], T]") -> T:
        """Calls take turns. One that is cancelled before its turn is never made."""
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._run, args=[self._locate()], name="history", daemon=True
            )
            self._thread.start()
        result = Future[T]()
        self._calls.put((function, result))
        return await asyncio.wrap_future(result)

    def _run(self, location: Location) -> None:
        database = None
        while True:
            function, result = self._calls.get()
            if result.set_running_or_notify_cancel():
                try:
                    database = database or _new_database(location)
                    result.set_result(function(database))
                except Exception as error:
                    result.set_exception(error)


def _new_database(location: Location) -> "Database":
    from sluice.history.database import Database

    return Database(location)
