"""`sluice tree` and `sluice dashboard`."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api.resources import CLUSTER_QUEUES
from sluice.errors import UserError
from sluice.text import printable
from sluice.tools.cli.connection import OperatorConfig, Session, on_cluster
from sluice.tools.cli.printing import slow_read_notice

if TYPE_CHECKING:
    from rich.text import Text

    from sluice.tools.dashboard.overview import Overview
    from sluice.tools.dashboard.quota_tree import Bar, QuotaTreeNode
    from sluice.tools.dashboard.refresher import Refresher

_BAR = 20  # characters


async def _surveyor(session: Session, config: OperatorConfig) -> "Refresher":
    from sluice.tools.cli.configuration import of_operator
    from sluice.tools.dashboard.refresher import Refresher

    # Each overview would repeat what the operator logs once, and shows what matters of it.
    logging.getLogger("sluice").setLevel(logging.ERROR)
    return await Refresher.open(session.client, await of_operator(session.client, config), session.namespace)


@on_cluster
async def tree(
    session: Session,
    root: Annotated[str, typer.Argument(metavar="NAME", help="Only this cohort or ClusterQueue.")] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    config: OperatorConfig = None,
) -> None:
    """Show cohorts and queues, with usage, borrowing and waiting work."""
    import asyncio

    from rich.console import Console
    from rich.live import Live

    with slow_read_notice():
        refresher, console = await _surveyor(session, config), Console()
        first = await refresher.take()
    if CLUSTER_QUEUES in refresher.feed.forbidden:
        raise UserError("you may not list ClusterQueues; `sluice list localqueues` shows your own queues")
    if root and not watch and not _roots(first, root):
        raise UserError(f"no cohort or ClusterQueue is named {root!r}")
    shown = _page(first, root, "")
    if not (watch and console.is_terminal):
        console.print(shown, soft_wrap=True)
    if not watch:
        return
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(refresher.feed.follow())
        pages = (_page(overview, root, refresher.problem) async for overview in refresher.overviews(first))
        if console.is_terminal:
            with Live(shown, console=console, auto_refresh=False) as live:
                async for page in pages:
                    live.update(page, refresh=True)
        async for page in pages:
            if page != shown:
                console.print()
                console.print(shown := page, soft_wrap=True)


def _roots(overview: "Overview", name: str) -> Sequence["QuotaTreeNode"]:
    from sluice.tools.dashboard.quota_tree import walk

    return [node for _, node in walk(overview.tree) if node.name == name] if name else overview.tree


def _page(overview: "Overview", root: str, problem: str) -> "Text":
    from rich.text import Text

    roots = _roots(overview, root)
    rows = [row for node in roots for row in _rows(node, "", "")]
    width = max((len(left) for left, right in rows if right), default=0)
    lines = [
        Text.assemble(left, " " * (width - len(left) + 2), right) if right else left for left, right in rows
    ]
    if not roots:
        lines.append(
            Text(
                f"No cohort or ClusterQueue is named {root}." if root else "No queues yet: try `sluice init`."
            )
        )
    lines += [Text(overview.note, "dim")] * bool(overview.note)
    lines += [Text(printable(f"Connection lost, retrying: {problem}"), "bold red")] * bool(problem)
    return Text("\n").join(lines)


def _rows(node: "QuotaTreeNode", lead: str, indent: str) -> Iterator[tuple["Text", "Text | None"]]:
    """Each line's left part, and the bar that is aligned to its right."""
    from rich.text import Text

    kind = " (cohort)" * (node.kind == "Cohort")
    waiting = (f"{node.waiting} waiting", "yellow" if node.waiting else "")
    problem = (printable(f"  inactive: {node.problem}") * bool(node.problem), "red")
    yield (
        Text.assemble(lead, (node.title, "bold"), kind, f"  {node.admitted} admitted, ", waiting, problem),
        None,
    )
    children: Sequence[QuotaTreeNode] = node.children
    for bar in node.bars():
        left = Text(f"{indent}{'│' if children else ' '}   {printable(bar.label)}")
        remark = node.remark(bar)
        yield left, Text.assemble(*_cells(bar), f"  {bar.figures}", (f"  {remark}" * bool(remark), "magenta"))
    for child in children:
        last = child is children[-1]
        yield from _rows(child, indent + ("└── " if last else "├── "), indent + ("    " if last else "│   "))


def _cells(bar: "Bar") -> list[tuple[str, str]]:
    """Any use at all takes a cell, and only full use takes the last."""
    whole = max(bar.used, bar.quota or 0)
    filled = 0 if bar.quota is None else max(bool(bar.used), _BAR * bar.used // whole)
    over = max(bool(bar.excess), _BAR * bar.excess // whole)
    return [("█" * (filled - over), "green"), ("▒" * over, "magenta"), ("·" * (_BAR - filled), "dim")]


@on_cluster
async def dashboard(
    session: Session,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks a free one.")] = 8470,
    config: OperatorConfig = None,
) -> None:
    """Serve a live, read-only page on this machine, with your own rights."""
    from sluice.tools.dashboard import server

    with server.listen(port) as listener:
        refresher = await _surveyor(session, config)
        await server.serve(
            listener,
            session.client,
            refresher,
            lambda url: print(f"The dashboard is at {url} until Ctrl-C.", flush=True),
        )
