"""Where `sluice tree` gets its trees."""

import asyncio
from collections.abc import AsyncIterator

from sluice.errors import UserError
from sluice.tools.dashboard.terminal_tree import ShownTree
from sluice.tools.dashboard.viewer import Reading, Viewer

_PAUSE = 0.5  # seconds. The viewer decides how often the cluster is asked


async def first(viewer: Viewer) -> ShownTree:
    answer = await viewer.queue_trees().result()
    if answer.value is None:
        raise UserError("you may not list ClusterQueues; `sluice list localqueues` shows your own queues")
    return ShownTree(answer.value, answer.hidden)


async def later(viewer: Viewer) -> AsyncIterator[ShownTree]:
    """Repeats the last tree during an outage."""
    while True:
        await asyncio.sleep(_PAUSE)
        reading = Reading(viewer)
        answer = await reading.get(viewer.queue_trees())
        yield ShownTree(answer.value or [], answer.hidden, (await reading.end()).problem)
