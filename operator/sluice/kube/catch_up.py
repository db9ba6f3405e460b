"""Makes sure that a new leader has seen the former leader's last writes, or it would hand out their quota again.

Each kind is listed beside its watch. The first page is a consistent read, so its version covers every write made
so far. A watch delivers one kind's events in order, so once it has reached that version it has delivered them all,
and the other pages are not needed. If it never does, the whole listing is stored and the watch is replaced.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import JOBS, PODS, WORKLOADS, Resource
from sluice.kube.client import ApiError, Client
from sluice.kube.informers import Informers, StoreReflector
from sluice.kube.store import Store

logger = logging.getLogger(__name__)

# Another annotation means nothing to these kinds. On a Deployment, say, it would raise the generation.
_TOUCHED_KINDS = (WORKLOADS, PODS, JOBS)
_TOUCH_TIMEOUT = 1.0  # seconds


class _WatchIsCurrentError(Exception):
    """Ends a listing early. The store would take one that merely stopped for whole, and drop what it lacks."""


async def catch_up(informers: Informers, writer: Client) -> None:
    """Makes the store at least as new as the cluster is now, however far the watches lag. It must be synced."""
    async with asyncio.TaskGroup() as tasks:
        for reflector in informers.reflectors.values():
            tasks.create_task(_catch_up_kind(reflector, writer))


async def _catch_up_kind(reflector: StoreReflector, writer: Client) -> None:
    # Kopf does not tell how far its watches have come. Without a version, no watch is running.
    if reflector.version is not None and not reflector.watched_by_kopf:
        try:
            await reflector.replace(_pages_until_current(reflector, int(reflector.version), writer))
        except _WatchIsCurrentError:
            return
        except ApiError:
            pass  # The reflector's own listing tries until it succeeds.
        else:
            reflector.rewatch()  # The watch may be stuck, so it starts again where the listing ended.
            return
    reflector.relist()  # A listing that is under way may be older than the last write.
    await reflector.listed.wait()


async def _pages_until_current(reflector: StoreReflector, watched: int, writer: Client) -> AsyncIterator[Obj]:
    """`watched` is the version that the watch had reached before the listing began."""
    touched = False
    async with contextlib.aclosing(reflector.pages()) as pages:
        async for page in pages:
            yield page
            listed = int(page["metadata"]["resourceVersion"])
            # A watch that was ahead of the listing dates from before a restore of etcd, and proves nothing.
            if listed < watched or not page["metadata"].get("continue"):
                continue
            if not touched and int(reflector.version or 0) < listed:
                touched = True
                await _touch(reflector.store, reflector.resource, writer)
            if int(reflector.version or 0) >= listed:
                raise _WatchIsCurrentError


async def _touch(store: Store, resource: Resource, writer: Client) -> None:
    """Causes an event, by annotating the newest object that Sluice manages and undoing that.

    A watch on a quiet kind would not reach the listing's version otherwise. Bookmarks are rare, and carry only
    the version of the API server's cache, which need not move while the kind is quiet.
    """
    records = store.all(resource) if resource in _TOUCHED_KINDS else ()
    managed = (each for each in records if not each.deleting and (each.workload or resource is WORKLOADS))
    if (record := max(managed, key=lambda each: each.sequence, default=None)) is None:
        return
    try:
        async with asyncio.timeout(_TOUCH_TIMEOUT):
            for value in ("true", None):
                metadata = {"uid": record.uid, "annotations": {keys.CATCHING_UP: value}}
                await writer.patch(resource, *record.key, {"metadata": metadata})
    except (ApiError, TimeoutError) as error:
        cause = str(error) or "the API server does not answer"
        logger.info(
            "Cannot annotate %s %s, so that kind is listed again: %s", resource.kind, record.key, cause
        )
