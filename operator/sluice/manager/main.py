"""The operator's entry point, and the servers and tasks that every replica runs."""

import asyncio
import contextlib
import gc
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from sluice.api.config import Configuration
from sluice.clock import Clock
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client, retry_transient
from sluice.kube.credentials import Credentials
from sluice.kube.informers import Informers
from sluice.kube.reviews import Reviews
from sluice.kube.time_slices import GC_THRESHOLDS
from sluice.manager import servers
from sluice.manager.handlers import KOPF_KINDS
from sluice.manager.history import keep_history
from sluice.manager.kopf_runner import KopfRunner
from sluice.manager.leader import LeaderRunner, first_completed
from sluice.manager.options import LOOPBACK, Options
from sluice.manager.read_api import EXTERNAL_HOST, serve_read_api
from sluice.metrics.authz import authorized
from sluice.state.watched_kinds import new_store
from sluice.webhooks import policies, server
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
    disable_created_metrics()  # type: ignore[no-untyped-call]
    clock = Clock()
    try:
        # Replies are not compressed, since CPU is scarcer than bandwidth within a cluster.
        async with Client(Credentials(clock=clock), compress=False) as client, asyncio.TaskGroup() as tasks:
            store = await _wait_out_outage(options, partial(new_store, configuration, client, clock))
            informers = Informers(client, store, clock, kopf_kinds=KOPF_KINDS)
            manager = Manager(configuration, options, informers, tasks)
            await KopfRunner(informers, start=manager.start, stop=manager.stop).run()
            await manager.stop()  # Kopf runs no cleanup handler for a signal that comes while it starts
        logger.info("Stopped")
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, UserError):
            raise cause from None
        raise


async def _wait_out_outage(options: Options, attempt: Callable[[], Awaitable[T]]) -> T:
    """In a cluster, exiting would only add the kubelet's backoff to the outage. --local fails at once."""
    try:
        return await attempt()
    except ApiError as error:
        if options.local or not error.transient:
            raise
        logger.warning("Waiting for the API server: %s", error)
    return await retry_transient(attempt)


class Manager:
    def __init__(
        self, configuration: Configuration, options: Options, informers: Informers, tasks: asyncio.TaskGroup
    ) -> None:
        self._configuration, self._options = configuration, options
        self._informers, self._client, self._store = informers, informers.client, informers.store
        host = LOOPBACK if options.local else f"{SERVICE}.{options.namespace}.svc"
        if options.webhook_url:
            host = str(urlsplit(options.webhook_url).hostname)
        hosts = [host, EXTERNAL_HOST] if options.local else [host]
        self._certificates = CertRotator(self._client, options.namespace, hosts, informers.clock)
        self._tasks = tasks
        self._task: asyncio.Task[None] | None = None
        self._started, self._stopping = asyncio.Event(), asyncio.Event()

    async def start(self) -> None:
        """Returns once the servers listen and the store has its listeners. It may be called again."""
        self._task = self._task or self._tasks.create_task(self._run())
        await self._started.wait()

    async def stop(self) -> None:
        """Returns once the Lease is released and the webhooks are drained. It may be called again."""
        self._stopping.set()
        if self._task:
            if not self._started.is_set():
                self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        options, registry = self._options, CollectorRegistry()
        ProcessCollector(registry=registry)
        if options.local:
            for manifest in policies.manifests(self._configuration):
                await self._client.apply(policies.KINDS[manifest["kind"]], manifest)
        async with contextlib.AsyncExitStack() as stack:
            new_registrar = partial(
                Registrar,
                configuration=self._configuration,
                certificates=self._certificates,
                namespace=options.namespace,
                url=await self._serve_webhooks(stack),
                store=self._store,
            )
            recorder, history = keep_history(stack, options, self._informers, registry)
            self._leader = LeaderRunner(
                self._configuration, options, self._informers, new_registrar, registry, recorder
            )
            self._leader.api_services = await serve_read_api(
                stack, options, self._informers, self._certificates, self._leader.explainers, history
            )
            if address := options.health:
                probes = servers.health(self._configuration.health, self._not_ready, self._not_live)
                await stack.enter_async_context(servers.serve("probes", probes, address))
            if address := options.metrics:
                app, tls = servers.metrics(registry, lambda: self._leader.controllers.read_gauges()), None
                if options.secure_metrics:
                    app.middlewares.append(authorized(Reviews(self._client, self._informers.clock)))
                    tls = self._certificates.context
                await stack.enter_async_context(servers.serve("metrics", app, address, tls))
            self._started.set()
            await first_completed(self._informers.run(), self._run_until_stopped())

    async def _run_until_stopped(self) -> None:
        if self._options.local:
            await first_completed(self._stopping.wait(), self._leader.run())
        else:
            await first_completed(self._stopping.wait(), self._leader.run(), self._certificates.follow())
            await asyncio.sleep(_DRAIN)

    def _not_ready(self) -> str:
        if self._stopping.is_set():
            return "it is stopping"
        if self._options.local:
            return self._leader.obstacle()
        # This cannot wait for the listing: that may need conversion, and a Service routes only to ready pods.
        return "" if self._leader.work_is_held else "the webhooks are not registered yet"

    def _not_live(self) -> str:
        stuck = self._informers.health.stuck()
        return f"the watches on {', '.join(stuck)} are stuck" if stuck else ""

    async def _serve_webhooks(self, stack: contextlib.AsyncExitStack) -> str | None:
        """Returns their URL, or None if they are reached through their Service."""
        options = self._options
        if options.local:
            self._certificates.make_private()
        else:
            await _wait_out_outage(options, self._certificates.load)
        app = server.application(
            Defaulter(self._configuration, self._store, self._client),
            PlaceholderEvictor(self._store, self._client),
            lambda obj: self._leader.queue_warnings.once_listed(obj),
        )
        app.on_response_prepare.append(self._hang_up_when_stopping)
        port = await stack.enter_async_context(
            servers.serve("webhooks", app, options.webhook, self._certificates.context)
        )
        return options.webhook_url or (f"https://{LOOPBACK}:{port}" if options.local else None)

    async def _hang_up_when_stopping(self, _: web.Request, response: web.StreamResponse) -> None:
        """The API server keeps its connections to a pod that has left the Service, and retries no call."""
        if self._stopping.is_set():
            response.headers["Connection"] = "close"
            response.force_close()
