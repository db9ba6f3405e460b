"""One watch request, for commands that run without Kopf."""

from collections.abc import AsyncIterator, Mapping

import aiohttp
import orjson

from sluice.api.base import Obj
from sluice.kube.client import ApiError

_SECONDS = 300
_TIMEOUT = aiohttp.ClientTimeout(total=_SECONDS + 30, sock_connect=5)


async def watch(
    http: aiohttp.ClientSession, url: str, params: Mapping[str, str]
) -> AsyncIterator[tuple[str, Obj]]:
    """Each event's type and object, until the server ends the watch. After an ApiError, list again."""
    query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_SECONDS), **params}
    try:
        async with http.get(url, params=query, timeout=_TIMEOUT) as reply:
            if reply.status != 200:
                raise ApiError(reply.status, "", f"the API server answered a watch with {reply.status}")
            rest = b""
            async for chunk in reply.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, filter(None, lines)):
                    obj = event["object"]
                    if event["type"] == "ERROR":
                        raise ApiError(obj.get("code", 500), obj.get("reason", ""), obj.get("message", ""))
                    yield event["type"], obj
    except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
        raise ApiError(0, "Unreachable", f"a watch on the API server broke: {error}") from error
