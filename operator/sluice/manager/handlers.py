"""Sluice's Kopf handlers. An event only updates the store, whose listeners mark what needs reconciling."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import aiohttp
import kopf

from sluice.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, POD_GROUPS, PROVISIONING_REQUESTS, Resource
from sluice.kube.informers import Informers

# Kopf watches these kinds. Its dispatch costs too much for pods and Workloads (see docs/architecture.md),
# so a reflector watches those and all other kinds, and calls the same `Store.apply_event`.
KOPF_KINDS = (CLUSTER_QUEUES, LOCAL_QUEUES, POD_GROUPS, PROVISIONING_REQUESTS)

Hook = Callable[[], Awaitable[None]]


def new_registry(
    kinds: Iterable[Resource], informers: Informers, session: aiohttp.ClientSession, start: Hook, stop: Hook
) -> kopf.OperatorRegistry:
    """Registers the handlers for those of the `KOPF_KINDS` that are enabled and installed."""
    registry = kopf.OperatorRegistry()

    @kopf.on.startup(registry=registry)
    async def startup(**_: Any) -> None:
        await start()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=informers.client.server, aiohttp_session=session)

    @kopf.on.cleanup(registry=registry)
    async def cleanup(**_: Any) -> None:
        await stop()

    for kind in kinds:
        # The handler must return None, since Kopf would write anything else into the object's status.
        @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.kind, param=kind, registry=registry)
        async def on_event(event: Any, param: Any = None, **_: Any) -> None:
            informers.store.apply_event(param, event)

    return registry
