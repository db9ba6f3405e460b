"""Starts and stops the recording of the history on this replica."""

import asyncio
import contextlib
import logging
from functools import cache

from prometheus_client import CollectorRegistry

from sluice.api.resources import NAMESPACES
from sluice.errors import UserError
from sluice.history.database_thread import DatabaseThread
from sluice.history.location import Location, local_file
from sluice.history.recorder import Recorder
from sluice.history.writer import Writer
from sluice.kube.informers import Informers
from sluice.manager.options import Options
from sluice.scheduler.types import Key

logger = logging.getLogger(__name__)


def keep_history(
    stack: contextlib.AsyncExitStack, options: Options, informers: Informers, registry: CollectorRegistry
) -> tuple[Recorder, DatabaseThread] | tuple[None, None]:
    """Records until the stack is closed, unless the history is off. The thread is for reading.

    The recorder must be given a state to follow before the event loop's next turn.
    """
    if not (options.history_url_file or options.local):
        return None, None

    @cache
    def locate() -> Location:
        if options.history_url_file:
            return Location("PostgreSQL", options.history_url_file)
        # Kubernetes has no other name for a cluster than this UID.
        if (namespace := informers.store.get(NAMESPACES, Key("", "kube-system"))) is None:
            raise UserError("the namespace kube-system is not listed yet")
        location = local_file(namespace.uid)
        logger.info("Keeping the history in %s", location.path)
        return location

    recorder = Recorder(Writer(DatabaseThread(locate), options.history_retention, informers.clock, registry))
    stack.push_async_callback(_stop, asyncio.create_task(recorder.run()), recorder)
    return recorder, DatabaseThread(locate)


async def _stop(task: asyncio.Task[None], recorder: Recorder) -> None:
    task.cancel()
    await asyncio.wait([task])
    await recorder.close()
