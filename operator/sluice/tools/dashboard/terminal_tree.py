"""Draws the quota tree in a terminal, for `sluice tree`."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sluice.api.visibility import QueueTreeNode, QuotaUse, walk
from sluice.text import printable
from sluice.tools.dashboard import bars

_BAR_WIDTH = 20  # characters


class ShownTree(NamedTuple):
    roots: Sequence[QueueTreeNode]
    note: str = ""  # what the caller may not see
    problem: str = ""  # why it may be out of date

    def under(self, name: str) -> Sequence[QueueTreeNode]:
        return [node for _, node in walk(self.roots) if node.name == name] if name else self.roots


def show(tree: ShownTree, root: str) -> None:
    Console().print(_page(tree, root), soft_wrap=True)


async def watch(first: ShownTree, later: AsyncIterator[ShownTree], root: str) -> None:
    """Redraws the tree in place on a terminal. Anywhere else, prints it again whenever it has changed."""
    console, shown = Console(), _page(first, root)
    pages = (_page(tree, root) async for tree in later)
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


def _page(tree: ShownTree, root: str) -> Text:
    rows = [row for node in tree.under(root) for row in _rows(node, "", "")]
    width = max((len(left) for left, bar in rows if bar), default=0)
    lines = [Text.assemble(left, " " * (width - len(left) + 2), bar) if bar else left for left, bar in rows]
    if not rows and root:
        lines.append(Text(f"No cohort or ClusterQueue is named {root}."))
    elif not (rows or tree.note):
        lines.append(Text("No queues yet: try `sluice init`."))
    if tree.note:
        lines.append(Text(tree.note, "dim"))
    if tree.problem:
        lines.append(Text(printable(f"Connection lost, retrying: {tree.problem}"), "bold red"))
    return Text("\n").join(lines)


def _rows(node: QueueTreeNode, lead: str, indent: str) -> Iterator[tuple[Text, Text | None]]:
    """Yields each line as its left part and the bar, if any, that is aligned to the right of it."""
    kind = " (cohort)" if node.kind == "Cohort" else ""
    kind += f" ({node.quota_share} of the nodes)" if node.quota_share else ""
    waiting = (f"{node.waiting} waiting", "yellow" if node.waiting else "")
    problem = (printable(f"  inactive: {node.problem}") if node.problem else "", "red")
    title = Text.assemble(
        lead, (bars.title(node), "bold"), kind, f"  {node.admitted} admitted, ", waiting, problem
    )
    yield title, None
    for bar in node.resources:
        left = Text(f"{indent}{'│' if node.children else ' '}   {printable(bars.label(bar))}")
        remark = f"  {bars.remark(node, bar)}".rstrip()
        yield left, Text.assemble(*_cells(bar), f"  {bars.figures(bar)}", (remark, "magenta"))
    for child in node.children:
        last = child is node.children[-1]
        yield from _rows(child, indent + ("└── " if last else "├── "), indent + ("    " if last else "│   "))


def _cells(bar: QuotaUse) -> list[tuple[str, str]]:
    """Any use at all fills one cell, and only full use fills the last."""
    whole = max(bar.used, bar.quota or 0)
    filled = 0 if bar.quota is None else max(bool(bar.used), _BAR_WIDTH * bar.used // whole)
    over = max(bool(bar.excess), _BAR_WIDTH * bar.excess // whole)
    return [("█" * (filled - over), "green"), ("▒" * over, "magenta"), ("·" * (_BAR_WIDTH - filled), "dim")]
