"""An HTTP session for the real Client that answers from memory, in virtual time, and fails on demand.

It is only for tests of what Sluice does when requests fail. The rest needs a real API server.
"""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from types import SimpleNamespace
from typing import NamedTuple

import aiohttp
import orjson

from sluice.kube.client import Client, refusal

DOWN, HANG, LOST_REPLY = "down", "hang", "lost reply"  # faults, as is any HTTP status


class Request(NamedTuple):
    method: str  # or WATCH
    path: str
    params: dict
    at: float


def is_later_page(request):
    return "continue" in request.params


class Reply:
    def __init__(self, status, body=None, lines=None):
        self.status, self._body, self._lines = status, body, lines
        self.headers, self.content = {"Retry-After": "7"}, self

    async def read(self):
        return orjson.dumps(self._body or {"message": f"injected {self.status}"})

    async def iter_any(self):
        while line := await self._lines.get():
            yield line

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass


def api_error(status, message):
    """What the client makes of this refusal."""
    return refusal(Reply(status), orjson.dumps({"message": message}))


class FaultyServer:
    def __init__(self, page_size=100):
        self.fault = lambda request: None
        self.requests = []
        self.objects = defaultdict(dict)  # by the kind's plural, then by name
        self.version, self._page_size, self._uids = 1, page_size, itertools.count()
        self._watches = defaultdict(list)

    def client(self):
        server = self

        class FaultyClient(Client):
            def session(self):
                return server

        return FaultyClient(SimpleNamespace(server=""))

    def put(self, resource, name, *, silently=False, **fields):
        obj = self._save(resource.plural, {"metadata": {"name": name}, **fields})
        if not silently:
            self.send(resource, {"type": "MODIFIED", "object": obj})

    def mute_watches(self, resource):
        """Those that are open now deliver nothing more."""
        self._watches[resource.plural].clear()

    def delete_silently(self, resource, name):
        self.version += 1
        return self.objects[resource.plural].pop(name)

    def send(self, resource, event):
        """An event of None ends the watches."""
        for lines in self._watches[resource.plural]:
            lines.put_nowait(event and orjson.dumps(event) + b"\n")

    def _save(self, plural, obj):
        self.version += 1
        name = obj["metadata"]["name"]
        uid = self.objects[plural].get(name, {}).get("metadata", {}).get("uid") or f"uid-{next(self._uids)}"
        obj["metadata"] |= {"uid": uid, "resourceVersion": str(self.version)}
        self.objects[plural][name] = obj
        return obj

    async def get(self, path, *, params, **_):
        if isinstance(fault := await self._begin("WATCH", path, params), int):
            return Reply(fault)
        self._watches[path.rpartition("/")[2]].append(lines := asyncio.Queue())
        asyncio.get_running_loop().call_later(int(params["timeoutSeconds"]), lines.put_nowait, None)
        return Reply(200, lines=lines)

    @contextlib.asynccontextmanager
    async def request(self, method, path, *, data, params, headers):
        fault = await self._begin(method, path, params or {})
        reply = Reply(fault) if isinstance(fault, int) else self._answer(method, path, params, data)
        if fault == LOST_REPLY:
            raise aiohttp.ServerDisconnectedError
        yield reply

    async def _begin(self, method, path, params):
        self.requests.append(
            request := Request(method, path, dict(params), asyncio.get_running_loop().time())
        )
        await asyncio.sleep(0.001)
        if (fault := self.fault(request)) == DOWN:
            raise aiohttp.ClientConnectionError("refused")
        if fault == HANG:
            await asyncio.Event().wait()
        return fault

    def _answer(self, method, path, params, data):
        *_, before, last = path.split("/")
        if last == "selfsubjectreviews":
            return Reply(201, {"status": {"userInfo": {"username": "someone"}}})
        if method == "POST":
            body = orjson.loads(data)
            exists = body["metadata"]["name"] in self.objects[last]
            return Reply(409) if exists else Reply(201, self._save(last, body))
        if "limit" in (params or {}):
            return Reply(200, self._page(last, params))
        if (stored := self.objects[before].get(last)) is None:
            return Reply(404)
        if method == "GET":
            return Reply(200, stored)
        body = orjson.loads(data)
        if method == "PATCH" and "resourceVersion" not in body["metadata"]:
            self.put(SimpleNamespace(plural=before), last)
            return Reply(200, self.objects[before][last])
        current = body["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"]
        return Reply(200, self._save(before, body)) if current else Reply(409)

    def _page(self, plural, params):
        wanted = params.get("fieldSelector", "").removeprefix("metadata.name=")
        items = [obj for name, obj in self.objects[plural].items() if wanted in ("", name)]
        version, start = map(int, params.get("continue", f"{self.version} 0").split())
        end = start + self._page_size
        metadata = {
            "resourceVersion": str(version),
            "continue": f"{version} {end}" if end < len(items) else "",
        }
        return {"metadata": metadata, "items": items[start:end]}


@contextlib.asynccontextmanager
async def running(*coroutines):
    """Runs them in the background. One that raises fails the test."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        yield tasks
        for task in tasks:
            task.cancel()
