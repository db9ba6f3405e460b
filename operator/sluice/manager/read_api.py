"""Starts and stops the read API's server on this replica."""

import asyncio
import contextlib
import logging
from urllib.parse import urlsplit

from sluice.errors import UserError
from sluice.history.database_thread import DatabaseThread
from sluice.kube.informers import Informers
from sluice.kube.reviews import Reviews
from sluice.manager import servers
from sluice.manager.options import Options
from sluice.visibility import server
from sluice.visibility.front_proxy import FrontProxy
from sluice.visibility.registration import (
    EXTERNAL_NAMESPACE,
    EXTERNAL_SERVICE,
    SERVICE_PORT,
    ApiServices,
    Backend,
)
from sluice.webhooks.cert_rotator import CertRotator
from sluice.webhooks.manifests import SERVICE

logger = logging.getLogger(__name__)

# The API server expects a certificate for the Service's name, even where that only names another host.
EXTERNAL_HOST = f"{EXTERNAL_SERVICE}.{EXTERNAL_NAMESPACE}.svc"

_RELOAD, _RETRY = 30.0, 2.0  # seconds between two reads of whom to trust
_WITHDRAW_TIMEOUT = 5.0  # seconds


async def serve_read_api(
    stack: contextlib.AsyncExitStack,
    options: Options,
    informers: Informers,
    certificates: CertRotator,
    cache: server.CacheGetter,
    history: DatabaseThread | None,
) -> ApiServices | None:
    """Serves it until the stack is closed. Returns what the leader must maintain, if anything."""
    if options.visibility is None:
        return None
    front_proxy = FrontProxy(informers.client, certificates)
    app = server.application(front_proxy, Reviews(informers.client, informers.clock), cache, history)
    loaded = await _load(front_proxy)
    port = await stack.enter_async_context(
        servers.serve("the read API", app, options.visibility, front_proxy.context)
    )
    stack.callback(asyncio.create_task(_follow(front_proxy, loaded)).cancel)
    backend = Backend(options.namespace, SERVICE, SERVICE_PORT)
    if options.local:
        host = urlsplit(options.webhook_url or "").hostname or "localhost"
        backend = Backend(EXTERNAL_NAMESPACE, EXTERNAL_SERVICE, port, host)
    elif options.webhook_url:
        return None  # The Service does not lead to this replica, so whoever gave the URL must register it.
    services = ApiServices(informers.client, certificates, front_proxy, backend, informers.clock)
    if options.local:
        stack.push_async_callback(_withdraw, services)
    return services


async def _load(front_proxy: FrontProxy) -> bool:
    try:
        await front_proxy.load()
    except UserError:  # The leader reports why.
        return False
    return True


async def _follow(front_proxy: FrontProxy, loaded: bool) -> None:
    while True:
        await asyncio.sleep(_RELOAD if loaded else _RETRY)
        loaded = await _load(front_proxy) or loaded


async def _withdraw(services: ApiServices) -> None:
    try:
        async with asyncio.timeout(_WITHDRAW_TIMEOUT):
            await services.withdraw()
    except (UserError, TimeoutError) as error:
        cause = str(error) or "the API server does not answer"
        logger.warning(
            "Cannot remove the read API's APIServices, which block the deletion of namespaces: %s", cause
        )
