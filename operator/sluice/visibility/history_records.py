"""Reads the history for the read API."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from sluice.api.history import PAGE_SIZE, HistoryQuery
from sluice.errors import UserError
from sluice.history.database_thread import DatabaseThread
from sluice.kube.client import ApiError

if TYPE_CHECKING:
    from multidict import MultiMapping

    from sluice.history.database import Database

logger = logging.getLogger(__name__)

T = TypeVar("T")
_REPEATED = ("name", "user", "localQueue", "clusterQueue", "state", "node")
_MOST_VALUES = 100  # of each of those
_LONGEST_WAIT = 20.0  # seconds
# Each user has one place in the line for the database, so that one who asks a lot delays mostly themselves.
_TURNS: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def query_of(given: "MultiMapping[str]", namespace: str) -> HistoryQuery:
    """Raises ValidationError or ApiError. The namespace is the request's, whatever the parameters say."""
    repeated = {name: given.getall(name, ()) for name in _REPEATED}
    for name, values in repeated.items():
        if len(values) > _MOST_VALUES:
            raise ApiError(400, "BadRequest", f"{name} may have at most {_MOST_VALUES} values")
    query = HistoryQuery.model_validate({**given, **repeated, "namespace": namespace})
    return query.model_copy(update={"limit": min(query.limit, PAGE_SIZE)})


async def ask(thread: DatabaseThread | None, user: str, question: "Callable[[Database], T]") -> T:
    """Raises ApiError."""
    if thread is None:
        message = "Sluice keeps no history here: the chart's value history.secretName gives it a database"
        raise ApiError(501, "NotImplemented", message)
    try:
        async with asyncio.timeout(_LONGEST_WAIT), _TURNS.setdefault(user, asyncio.Lock()):
            return await thread.call(question)
    except (UserError, TimeoutError) as error:
        # The cause names the database's host and user, which are no tenant's business.
        logger.warning("Cannot read the history: %s", str(error) or "the database takes too long")
        message = "the history's database does not answer, and Sluice's log says why"
        raise ApiError(503, "ServiceUnavailable", message) from None
