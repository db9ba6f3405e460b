"""Serves the page and its data on loopback. Anyone who can reach the port sees all that the caller may see."""

import asyncio
import os
import re
import socket
from importlib import resources

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from sluice.api.resources import WORKLOADS
from sluice.errors import UserError
from sluice.kube.client import Client
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.dashboard.overview import Overview
from sluice.tools.dashboard.refresher import Refresher
from sluice.tools.dashboard.usage import UsageHistory
from sluice.tools.dashboard.views import Views, detail
from sluice.tools.objects.history import history

_LOOPBACK = "127.0.0.1"
# Any port is allowed, since a tunnel may change it. Another host name could be a DNS rebinding attack.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(f"cannot listen on {_LOOPBACK}:{port}: {cause}; choose another --port") from None


async def serve(listener: socket.socket, client: Client, refresher: Refresher) -> None:
    routes = _DataRoutes(client, refresher, first := await refresher.take())
    app = web.Application(middlewares=[_guard])
    app.on_response_prepare.append(_secure)
    app.add_routes([web.get("/api/view", routes.view), web.get("/api/workload", routes.workload)])
    for file in (resources.files(__package__) / "static").iterdir():
        if media := _MEDIA.get(file.name.rpartition(".")[2]):
            path = "/" + file.name.removesuffix("index.html")
            app.router.add_get(path, _constant(file.read_bytes(), media))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        print(f"The dashboard is at {url} until Ctrl-C.", flush=True)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(refresher.feed.follow())
            async for overview in refresher.overviews(first):
                routes.update(overview)
    finally:
        await runner.cleanup()


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The dashboard answers only to 127.0.0.1 and localhost.\n")
    if request.path != "/" and request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise web.HTTPForbidden(text="Other sites may link to the dashboard, but not read it.\n")
    return await handler(request)


async def _secure(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _constant(body: bytes, media: str) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=media, charset="utf-8")

    return answer


def _json(value: object) -> web.Response:
    return web.Response(body=orjson.dumps(value), content_type="application/json")


class _DataRoutes:
    def __init__(self, client: Client, refresher: Refresher, overview: Overview) -> None:
        self._client, self._refresher, self._usage = client, refresher, UsageHistory()
        self.update(overview)

    def update(self, overview: Overview) -> None:
        self._overview, self._views = overview, Views(overview, self._usage)
        if not self._refresher.problem:
            self._usage.record(overview.at, overview.tree)

    async def view(self, request: web.Request) -> web.Response:
        connection = {"server": self._client.credentials.server, "problem": self._refresher.problem}
        return _json(self._views.page(request.query) | connection)

    async def workload(self, request: web.Request) -> web.Response:
        namespace, _, name = request.query.get("key", "").partition("/")
        overview = self._overview
        if (record := overview.cluster.store.get(WORKLOADS, key := Key(namespace, name))) is None:
            return _json(None)
        answer = finish(overview.explainer.explain(WORKLOADS, key))
        return _json(detail(answer, await history(self._client, record.load()), overview.at))
