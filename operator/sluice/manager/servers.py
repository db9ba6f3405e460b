"""The operator's HTTP servers."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from sluice.api.config import ControllerHealth
from sluice.errors import UserError
from sluice.manager.options import Address


@contextlib.asynccontextmanager
async def serve(
    name: str, app: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yields the port that it listens on."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, keepalive_timeout=3600)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise UserError(f"cannot serve {name} on port {address[1]}: {error.strerror}") from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def health(
    settings: ControllerHealth, not_ready: Callable[[], str], not_live: Callable[[], str]
) -> web.Application:
    """Each function returns what is wrong, or "". A stuck event loop fails both probes by not answering."""

    async def probe(check: Callable[[], str], _: web.Request) -> web.Response:
        problem = check()
        return web.Response(status=503 if problem else 200, text=problem or "ok")

    app = web.Application()
    for handler, names in (
        (partial(probe, not_live), {"healthz", settings.liveness_endpoint_name}),
        (partial(probe, not_ready), {"readyz", settings.readiness_endpoint_name}),
    ):
        app.add_routes(web.get(f"/{name}", handler) for name in {name.strip("/") for name in names if name})
    return app


def metrics(registry: CollectorRegistry, read_gauges: Callable[[], Awaitable[None]]) -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        await read_gauges()
        body = await asyncio.to_thread(generate_latest, registry)  # takes seconds with thousands of queues
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/metrics", scrape)])
    return app
