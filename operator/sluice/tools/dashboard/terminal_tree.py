"""Draws the quota tree in a terminal, for `sluice tree`."""

import asyncio
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sluice.errors import UserError
from sluice.text import printable
from sluice.tools.dashboard.overview import Overview
from sluice.tools.dashboard.quota_tree import Bar, QuotaTreeNode, walk
from sluice.tools.dashboard.refresher import Refresher

_BAR_WIDTH = 20  # characters


def show(overview: Overview, root: str) -> None:
    if root and not _roots(overview, root):
        raise UserError(f"no cohort or ClusterQueue is named {root!r}")
    Console().print(_page(overview, root), soft_wrap=True)


async def watch(refresher: Refresher, first: Overview, root: str) -> None:
    """Redraws the tree in place on a terminal. Anywhere else, prints it again whenever it has changed."""
    console, shown = Console(), _page(first, root)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(refresher.feed.follow())
        pages = (_page(overview, root, refresher.problem) async for overview in refresher.overviews(first))
        if console.is_terminal:
            with Live(shown, console=console, auto_refresh=False) as live:
                async for page in pages:
                    live.update(page, refresh=True)
        else:
            console.print(shown, soft_wrap=True)
            async for page in pages:
                if page != shown:
                    console.print()
                    console.print(shown := page, soft_wrap=True)


def _roots(overview: Overview, name: str) -> Sequence[QuotaTreeNode]:
    return [node for _, node in walk(overview.tree) if node.name == name] if name else overview.tree


def _page(overview: Overview, root: str, problem: str = "") -> Text:
    rows = [row for node in _roots(overview, root) for row in _rows(node, "", "")]
    width = max((len(left) for left, bar in rows if bar), default=0)
    lines = [Text.assemble(left, " " * (width - len(left) + 2), bar) if bar else left for left, bar in rows]
    if not rows:
        hint = f"No cohort or ClusterQueue is named {root}." if root else "No queues yet: try `sluice init`."
        lines.append(Text(hint))
    if overview.note:
        lines.append(Text(overview.note, "dim"))
    if problem:
        lines.append(Text(printable(f"Connection lost, retrying: {problem}"), "bold red"))
    return Text("\n").join(lines)


def _rows(node: QuotaTreeNode, lead: str, indent: str) -> Iterator[tuple[Text, Text | None]]:
    """Yields each line as its left part and the bar, if any, that is aligned to the right of it."""
    kind = " (cohort)" if node.kind == "Cohort" else ""
    waiting = (f"{node.waiting} waiting", "yellow" if node.waiting else "")
    problem = (printable(f"  inactive: {node.problem}") if node.problem else "", "red")
    title = Text.assemble(lead, (node.title, "bold"), kind, f"  {node.admitted} admitted, ", waiting, problem)
    yield title, None
    for bar in node.bars():
        left = Text(f"{indent}{'│' if node.children else ' '}   {printable(bar.label)}")
        remark = f"  {node.remark(bar)}".rstrip()
        yield left, Text.assemble(*_cells(bar), f"  {bar.figures}", (remark, "magenta"))
    for child in node.children:
        last = child is node.children[-1]
        yield from _rows(child, indent + ("└── " if last else "├── "), indent + ("    " if last else "│   "))


def _cells(bar: Bar) -> list[tuple[str, str]]:
    """Any use at all fills one cell, and only full use fills the last."""
    whole = max(bar.used, bar.quota or 0)
    filled = 0 if bar.quota is None else max(bool(bar.used), _BAR_WIDTH * bar.used // whole)
    over = max(bool(bar.excess), _BAR_WIDTH * bar.excess // whole)
    return [("█" * (filled - over), "green"), ("▒" * over, "magenta"), ("·" * (_BAR_WIDTH - filled), "dim")]
