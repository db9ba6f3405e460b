"""Starts and stops the operator."""

import asyncio
import contextlib
import gc
import logging
import signal
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from sluice.api import policies
from sluice.api.config import Configuration
from sluice.api.resources import POD_GROUPS
from sluice.controller import servers
from sluice.controller.decider import Decider, new_mirror
from sluice.controller.metrics.gauges import BuildInfo
from sluice.controller.mirror import Mirror
from sluice.controller.options import LOOPBACK, Options
from sluice.controller.watches import Watches
from sluice.controller.webhooks import server
from sluice.controller.webhooks.configurations import SERVICE, Endpoint
from sluice.controller.webhooks.giving_way import GivingWay
from sluice.controller.webhooks.holding import Holding
from sluice.controller.webhooks.identity import shared_certificate
from sluice.controller.webhooks.registration import Registration
from sluice.errors import UserError
from sluice.kube.certificates import issue
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import Credentials
from sluice.kube.lease import Lease

logger = logging.getLogger(__name__)

_AUDIT_EVERY = 600.0  # seconds


async def run(configuration: Configuration, options: Options) -> None:
    try:
        async with contextlib.AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(Credentials()))
            mirror = await new_mirror(configuration, client)
            await _Operator(configuration, options, client, mirror).run(stack)
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, UserError):
            raise cause from None
        raise


class _Operator:
    def __init__(
        self, configuration: Configuration, options: Options, client: Client, mirror: Mirror
    ) -> None:
        self._configuration, self._options, self._client = configuration, options, client
        self._mirror = mirror
        self._watches = Watches(client, self._mirror)
        self._lease = None if options.local else Lease(client, options.namespace)
        self._stop = asyncio.Event()

    async def run(self, stack: contextlib.AsyncExitStack) -> None:
        if self._options.local:
            for manifest in policies.manifests():
                await self._client.apply(policies.KINDS[manifest["kind"]], manifest)
        registration = await self._serve_webhooks(stack)
        registry = _registry()
        decider = Decider(
            self._configuration,
            self._options,
            client=self._client,
            mirror=self._mirror,
            registration=registration,
            registry=registry,
            leading=lambda: self._lease is None or self._lease.held,
        )

        def unready() -> str:
            # In a cluster, the Service must route to this replica before conversion lets it list anything.
            if self._options.local and not decider.running:
                return "the cluster is not listed yet"
            return (
                "the webhooks are not called yet"
                if self._options.local and registration.covered is None
                else ""
            )

        if address := self._options.health:
            await stack.enter_async_context(
                servers.serve("probes", servers.health(self._configuration.health, unready), address)
            )
        if address := self._options.metrics:
            await stack.enter_async_context(servers.serve("metrics", servers.metrics(registry), address))
        await registration.register()
        await self._watch_and_decide(decider)

    async def _serve_webhooks(self, stack: contextlib.AsyncExitStack) -> Registration:
        options, url = self._options, self._options.webhook_url
        default_host = LOOPBACK if options.local else f"{SERVICE}.{options.namespace}.svc"
        hosts = [str(urlsplit(url).hostname) if url else default_host]
        certificate = (
            issue(hosts)
            if options.local
            else await shared_certificate(self._client, options.namespace, hosts)
        )
        app = server.application(
            Holding(self._configuration, self._mirror, self._client), GivingWay(self._mirror, self._client)
        )
        port = await stack.enter_async_context(
            servers.serve("webhooks", app, options.webhook, certificate.server_context())
        )
        if options.local and not url:
            url = f"https://{LOOPBACK}:{port}"
        return Registration(
            self._client,
            self._configuration,
            Endpoint(options.namespace, url, certificate.authority),
            gangs=POD_GROUPS in self._mirror.resources,
        )

    async def _watch_and_decide(self, decider: Decider) -> None:
        watching = asyncio.create_task(self._watches.run())
        deciding = asyncio.create_task(self._decide(decider))
        stopping = asyncio.create_task(self._stop.wait())
        try:
            done, _ = await asyncio.wait((watching, deciding, stopping), return_when=asyncio.FIRST_COMPLETED)
        finally:
            deciding.cancel()
            await asyncio.wait([deciding])
            if self._lease:
                await self._lease.release()
            watching.cancel()
            await asyncio.wait([watching])
        for task in done:
            task.result()
        logger.info("Stopped")

    async def _decide(self, decider: Decider) -> None:
        await self._watches.started.wait()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        await self._mirror.synced.wait()
        # What is loaded by now lives long, and the collector need not walk it again and again.
        gc.freeze()
        async with asyncio.TaskGroup() as tasks:
            if self._lease:
                logger.info("Serving the webhooks, and waiting for the Lease")
                await self._lease.acquire()
                tasks.create_task(self._lease.keep())
                await self._watches.catch_up()  # the last holder's final writes may not have arrived yet
            logger.info("Admitting work")
            tasks.create_task(decider.run())
            while True:
                await asyncio.sleep(_AUDIT_EVERY)
                try:
                    await self._watches.catch_up()
                except ApiError as error:
                    logger.warning("Cannot compare the mirror with the cluster: %s", error)


def _registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(BuildInfo())
    return registry
