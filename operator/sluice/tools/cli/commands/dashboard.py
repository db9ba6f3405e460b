"""`sluice dashboard`, and `sluice tree`, which shows the dashboard's quota tree in a terminal."""

import contextlib
import gc
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.errors import UserError
from sluice.tools.cli.connection import (
    YOUNG_OBJECTS,
    Context,
    Kubeconfig,
    Namespace,
    OperatorConfig,
    Session,
    checked_namespace,
    on_cluster,
    read_configuration,
)
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json, slow_read_notice

if TYPE_CHECKING:
    from sluice.tools.dashboard.copy_source import CopySettings

# Bytes of JSON in all viewers' copies of the cluster. Working with them takes several times as much.
_MOST_COPIED = 64 * 2**20


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8470,
    address: Annotated[
        str, typer.Option(help="With --viewer-tokens, any address to listen on. An empty one means all.")
    ] = "127.0.0.1",
    viewer_tokens: Annotated[
        bool,
        typer.Option(
            "--viewer-tokens", help="Act only with the bearer token that a proxy passes for each viewer."
        ),
    ] = False,
    config: OperatorConfig = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve a live, read-only page on this machine, with your own rights."""
    import asyncio
    import signal
    import sys

    from sluice.kube.credentials import BearerCredentials, Credentials
    from sluice.tools.dashboard import server
    from sluice.tools.dashboard.viewers import Viewers

    if viewer_tokens:
        BearerCredentials("", kubeconfig, context)  # so that a missing authority is an error now
        viewers = Viewers(
            lambda token: BearerCredentials(token, kubeconfig, context),
            checked_namespace(namespace or "default"),
            _copy_settings(config, _MOST_COPIED),
        )
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # A container's first process would ignore it.
    else:
        own = Credentials(kubeconfig, context)
        viewers = Viewers(
            lambda _: own, checked_namespace(namespace or own.namespace()), _copy_settings(config)
        )
    gc.set_threshold(YOUNG_OBJECTS)
    with server.listen(address, port, by_token=viewer_tokens) as listener:
        asyncio.run(server.serve(listener, viewers, by_token=viewer_tokens))


@on_cluster
async def tree(
    session: Session,
    root: Annotated[str, typer.Argument(metavar="NAME", help="Only this cohort or ClusterQueue.")] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    output: ReportOutput = ReportFormat.TEXT,
    config: OperatorConfig = None,
) -> None:
    """Show cohorts and queues, with usage, borrowing and waiting work."""
    from sluice.tools.dashboard import terminal_tree, trees
    from sluice.tools.dashboard.viewer import Viewer

    if watch and output is ReportFormat.JSON:
        raise UserError("--watch cannot be combined with -o json")
    with contextlib.closing(Viewer(session.client, session.namespace, _copy_settings(config))) as viewer:
        with slow_read_notice():
            first = await trees.first(viewer)
        if watch:
            return await terminal_tree.watch(first, trees.later(viewer), root)
    if root and not first.under(root):
        raise UserError(f"no cohort or ClusterQueue is named {root!r}" + f". {first.note}" * bool(first.note))
    if output is ReportFormat.JSON:
        return print_json([node.model_dump(by_alias=True) for node in first.under(root)])
    return terminal_tree.show(first, root)


def _copy_settings(config: Path | None, most_bytes: float = math.inf) -> "CopySettings":
    from sluice.api.config import Configuration
    from sluice.kube.client import Client
    from sluice.tools.dashboard.copy_source import CopySettings
    from sluice.tools.dashboard.feed import SizeLimit
    from sluice.tools.installation import sluice_configuration

    given = read_configuration(config) if config else None

    async def configuration(client: Client) -> Configuration:
        return given or await sluice_configuration(client)

    # Every refresh would repeat the warnings that the operator logs once. The overview shows those that matter.
    logging.getLogger("sluice").setLevel(logging.ERROR)
    return CopySettings(configuration, SizeLimit(most_bytes))
