"""Where `sluice tree` gets its trees: from the read API, or else by following the cluster."""

import asyncio
from collections.abc import AsyncIterator

from sluice.api.visibility import QueueTrees
from sluice.errors import UserError
from sluice.kube.client import Client
from sluice.tools.dashboard.overview import Overview
from sluice.tools.dashboard.refresher import Refresher
from sluice.tools.dashboard.terminal_tree import ShownTree
from sluice.tools.read_api import ReadApi

_PAUSE, _TIMEOUT = 1.0, 10.0  # seconds


def of_read_api(found: QueueTrees) -> ShownTree:
    namespace = found.only_namespace
    note = f"You may not list ClusterQueues, so these are only the ones behind namespace {namespace}."
    return ShownTree(found.roots, note if namespace else "")


async def polled(client: Client, namespace: str, tree: ShownTree) -> AsyncIterator[ShownTree]:
    """Repeats the last tree during an outage."""
    while True:
        await asyncio.sleep(_PAUSE)
        try:
            tree = of_read_api(await asyncio.wait_for(ReadApi(client).queue_trees(namespace), _TIMEOUT))
        except (UserError, TimeoutError) as error:
            tree = tree._replace(problem=str(error) or "the API server does not answer")
        yield tree


def of_overview(overview: Overview) -> ShownTree:
    return ShownTree(overview.tree, overview.note)


async def followed(refresher: Refresher, first: Overview) -> AsyncIterator[ShownTree]:
    """The refresher's feed must be running."""
    async for overview in refresher.overviews(first):
        yield of_overview(overview)._replace(problem=refresher.problem)
