"""Starts and stops the operator."""

import asyncio
import contextlib
import gc
import itertools
import logging
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from sluice.api import policies
from sluice.api.config import Configuration
from sluice.api.frameworks import controller_subresource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client, patiently
from sluice.kube.credentials import Credentials
from sluice.kube.first_completed import first_completed
from sluice.kube.reviews import Reviews
from sluice.kube.store import Store
from sluice.kube.time_slices import GC_THRESHOLDS
from sluice.manager import servers
from sluice.manager.kopf_adapter import Watches
from sluice.manager.leader import LeaderRunner
from sluice.manager.options import LOOPBACK, Options
from sluice.manager.setup import new_store
from sluice.metrics.authz import authorized
from sluice.metrics.collectors import BuildInfo
from sluice.webhooks import server
from sluice.webhooks.cert_rotator import CertRotator
from sluice.webhooks.defaulter import Defaulter
from sluice.webhooks.manifests import SERVICE
from sluice.webhooks.placeholder_eviction import PlaceholderEvictor
from sluice.webhooks.registrar import Registrar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_DRAIN = 2.0  # seconds that the webhooks are served after the Lease is handed over


async def run(configuration: Configuration, options: Options) -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    try:
        async with contextlib.AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(Credentials()))
            store = await _starting(options, partial(new_store, configuration, client))
            await _Operator(configuration, options, client, store).run(stack)
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, UserError):
            raise cause from None
        raise


async def _starting(options: Options, attempt: Callable[[], Awaitable[T]]) -> T:
    """In a cluster, an outage is waited out: exiting would only add the kubelet's backoff to it."""
    try:
        return await attempt()
    except ApiError as error:
        if options.local or not error.transient:
            raise
        logger.warning("Waiting for the API server: %s", error)
    return await patiently(attempt)


class _Operator:
    def __init__(self, configuration: Configuration, options: Options, client: Client, store: Store) -> None:
        self._configuration, self._options, self._client = configuration, options, client
        self._store = store
        self._watches = Watches(client, self._store)
        url = options.webhook_url
        host = LOOPBACK if options.local else f"{SERVICE}.{options.namespace}.svc"
        self._identity = CertRotator(
            client, options.namespace, [str(urlsplit(url).hostname) if url else host]
        )
        self._stop = asyncio.Event()

    async def run(self, stack: contextlib.AsyncExitStack) -> None:
        options, registry = self._options, _registry()
        if options.local:
            guards = (
                policies.for_framework(f.resource, f.suspend, controller_subresource(f.resource))
                for f in self._configuration.suspendable
            )
            for manifest in itertools.chain(policies.manifests(), *guards):
                await self._client.apply(policies.KINDS[manifest["kind"]], manifest)
        registration = partial(
            Registrar,
            configuration=self._configuration,
            identity=self._identity,
            namespace=options.namespace,
            url=await self._serve_webhooks(stack),
            store=self._store,
        )
        self._leadership = LeaderRunner(
            self._configuration,
            options,
            client=self._client,
            store=self._store,
            watches=self._watches,
            registration=registration,
            registry=registry,
        )
        if address := options.health:
            probes = servers.health(self._configuration.health, self._unready, self._unwell)
            await stack.enter_async_context(servers.serve("probes", probes, address))
        if address := options.metrics:
            app, tls = servers.metrics(registry, self._leadership.read_gauges), None
            if options.secure_metrics:
                app.middlewares.append(authorized(Reviews(self._client)))
                tls = self._identity.context
            await stack.enter_async_context(servers.serve("metrics", app, address, tls))
        # Kopf goes last, since it takes with it every task that began after it did.
        await first_completed(self._watches.run(), self._serve())
        logger.info("Stopped")

    def _unready(self) -> str:
        if self._stop.is_set():
            return "it is stopping"
        if self._options.local:
            return self._leadership.obstacle()
        # It cannot wait for the listing, which may need conversion: a Service routes only to ready pods.
        return "" if self._leadership.work_is_held else "the webhooks are not registered yet"

    def _unwell(self) -> str:
        stuck = self._watches.streams.stuck()
        return f"the watches on {', '.join(stuck)} are stuck" if stuck else ""

    async def _serve_webhooks(self, stack: contextlib.AsyncExitStack) -> str | None:
        """Returns their URL, unless they are reached through their Service."""
        options = self._options
        if options.local:
            self._identity.make_private()
        else:
            await _starting(options, self._identity.load)
        app = server.application(
            Defaulter(self._configuration, self._store, self._client),
            PlaceholderEvictor(self._store, self._client),
        )
        app.on_response_prepare.append(self._hang_up_when_stopping)
        port = await stack.enter_async_context(
            servers.serve("webhooks", app, options.webhook, self._identity.context)
        )
        return options.webhook_url or (f"https://{LOOPBACK}:{port}" if options.local else None)

    async def _hang_up_when_stopping(self, _: web.Request, response: web.StreamResponse) -> None:
        """The API server keeps its connections to a pod that has left the Service, and retries no call."""
        if self._stop.is_set():
            response.headers["Connection"] = "close"
            response.force_close()

    async def _serve(self) -> None:
        await self._watches.started.wait()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        if self._options.local:
            await first_completed(self._stop.wait(), self._leadership.run())
        else:
            await first_completed(self._stop.wait(), self._leadership.run(), self._identity.follow())
            await asyncio.sleep(_DRAIN)


def _registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(BuildInfo())
    return registry
