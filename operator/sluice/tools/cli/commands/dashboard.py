"""`sluice dashboard`, and `sluice tree`, which shows the dashboard's quota tree in a terminal."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api.resources import CLUSTER_QUEUES
from sluice.errors import UserError
from sluice.tools.cli.connection import OperatorConfig, Session, on_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json, slow_read_notice

if TYPE_CHECKING:
    from sluice.tools.dashboard.refresher import Refresher


@on_cluster
async def dashboard(
    session: Session,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks a free one.")] = 8470,
    config: OperatorConfig = None,
) -> None:
    """Serve a live, read-only page on this machine, with your own rights."""
    from sluice.tools.dashboard import server

    with server.listen(port) as listener:
        await server.serve(listener, session.client, await _open_refresher(session, config))


@on_cluster
async def tree(
    session: Session,
    root: Annotated[str, typer.Argument(metavar="NAME", help="Only this cohort or ClusterQueue.")] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    output: ReportOutput = ReportFormat.TEXT,
    config: OperatorConfig = None,
) -> None:
    """Show cohorts and queues, with usage, borrowing and waiting work."""
    import asyncio

    from sluice.tools.dashboard import terminal_tree, trees

    if watch and output is ReportFormat.JSON:
        raise UserError("--watch cannot be combined with -o json")
    refresher = None
    if found := await session.inquiry(config).queue_trees(session.namespace):
        first = trees.of_read_api(found)
        later = trees.polled(session.client, session.namespace, first)
    else:
        with slow_read_notice():
            refresher = await _open_refresher(session, config)
            overview = await refresher.take()
        if CLUSTER_QUEUES in refresher.feed.forbidden:
            raise UserError("you may not list ClusterQueues; `sluice list localqueues` shows your own queues")
        first, later = trees.of_overview(overview), trees.followed(refresher, overview)
    if watch:
        async with asyncio.TaskGroup() as tasks:
            if refresher:
                tasks.create_task(refresher.feed.follow())
            await terminal_tree.watch(first, later, root)
    elif root and not first.under(root):
        raise UserError(f"no cohort or ClusterQueue is named {root!r}" + f". {first.note}" * bool(first.note))
    elif output is ReportFormat.JSON:
        print_json([node.model_dump(by_alias=True) for node in first.under(root)])
    else:
        terminal_tree.show(first, root)


async def _open_refresher(session: Session, config: OperatorConfig) -> "Refresher":
    from sluice.tools.dashboard.refresher import Refresher

    # Every refresh would repeat the warnings that the operator logs once. The overview shows those that matter.
    logging.getLogger("sluice").setLevel(logging.ERROR)
    return await Refresher.open(session.client, await session.configuration(config), session.namespace)
