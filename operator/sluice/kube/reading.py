"""Reads for commands, which take a listing whole and run with their caller's rights."""

from collections.abc import Awaitable
from typing import TypeVar

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.kube.client import ApiError, Client

_Read = TypeVar("_Read")


async def everything(client: Client, resource: Resource, namespace: str = "", **selectors: str) -> list[Obj]:
    found = []
    async for obj in client.list(resource, namespace, **selectors):
        obj["metadata"].pop("managedFields", None)  # often half of an object
        found.append(obj)
    return found


async def if_allowed(read: Awaitable[_Read]) -> _Read | None:
    """Returns None if the API server forbids the read."""
    try:
        return await read
    except ApiError as error:
        if error.status != 403:
            raise
        return None
