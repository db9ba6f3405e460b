"""Renders a report as one HTML page, which loads nothing and runs no script."""

import re
from collections.abc import Iterator, Sequence
from html import escape

from sluice.tools.simulator import plots
from sluice.tools.simulator.results import Curves, SimulationReport
from sluice.tools.simulator.summary import remarks, sections

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5b6575; --rule: #dde1e8; --paper: #fff }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #a0a8b6; --rule: #363d49; --paper: #14181f } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1180px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .2rem } h2, figcaption { font-size: 1rem; font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 } svg text { font-size: 12px; fill: var(--soft) } svg line { stroke: var(--rule) }
polyline { fill: none; stroke: var(--c); stroke-width: 1.6 } rect { fill: var(--c) }
.table { overflow-x: auto; margin: 1.5rem 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--rule) }
th[scope=row], th[scope=rowgroup] { text-align: left } th[scope=row] { font-weight: 400 }
th[scope=rowgroup] { padding-top: .9rem }
.key { margin-left: 1rem } .key::before { content: "\\25A0  "; color: var(--c) } p .key { margin: 0 1rem 0 0 }
.s0 { --c: #0072b2 } .s1 { --c: #e69f00 } .s2 { --c: #009e73 }
.s3 { --c: #cc79a7 } .s4 { --c: #d55e00 } .s5 { --c: #56b4e9 }
"""
_QUANTILES = 200


def as_html(report: SimulationReport, curves: Sequence[Curves], source: str) -> str:
    keys = [
        f'<span class="key s{index % plots.COLOURS}">{escape(result.name)}</span>'
        for index, result in enumerate(report.results)
    ]
    figures = "".join(
        f"<figure><figcaption>{escape(title)}</figcaption>{svg}</figure>"
        for title, svg in _plots(report, curves)
    )
    notes = "".join(f"<li>{escape(remark)}</li>" for remark in remarks(report))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Simulation of {escape(source)}</title><style>{_STYLE}</style></head><body>"
        f"<h1>{report.jobs:,} jobs from {escape(source)}</h1><p>{''.join(keys)}</p>"
        f'<div class="plots">{figures}</div><div class="table">{_table(report, keys)}</div>'
        f"{f'<h2>Notes</h2><ul>{notes}</ul>' * bool(notes)}</body></html>\n"
    )


def _table(report: SimulationReport, keys: list[str]) -> str:
    html = ["<table><thead><tr><td></td>", *(f'<th scope="col">{key}</th>' for key in keys), "</tr></thead>"]
    for title, rows in sections(report):
        html.append(f'<tbody><tr><th scope="rowgroup" colspan="{len(keys) + 1}">{escape(title)}</th></tr>')
        for label, *cells in rows:
            data = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
            html.append(f'<tr><th scope="row">{escape(label)}</th>{data}</tr>')
        html.append("</tbody>")
    return "".join([*html, "</table>"])


def _plots(report: SimulationReport, curves: Sequence[Curves]) -> Iterator[tuple[str, str]]:
    clock, since = plots.times(max(each.in_use[-1][0] for each in curves)), "time since the first submission"
    for title, series in (
        (f"{report.size_resource} in use", [each.in_use for each in curves]),
        ("Jobs waiting", [each.waiting for each in curves]),
    ):
        top = max(level for points in series for _, level in points)
        yield title, plots.lines(series, clock, plots.amounts(round(top, 6)), since)
    waits = plots.log_times(max((each.waits[-1] for each in curves if each.waits), default=0))
    shares = [_distribution(each.waits) for each in curves]
    yield "Jobs that waited no longer than", plots.lines(shares, waits, plots.amounts(100, "%"), "wait")
    groups = [
        (_short(size), [w.mean if (w := each.wait_by_size.get(size)) else None for each in report.results])
        for size in report.size_classes
    ]
    top = max((mean or 0 for _, means in groups for mean in means), default=0)
    yield "Mean wait by size", plots.bars(groups, plots.times(top), report.size_resource)


def _distribution(waits: list[float]) -> list[plots.Point]:
    ranks = sorted({len(waits) * step // _QUANTILES for step in range(_QUANTILES + 1)} - {0})
    steps = zip([0, *ranks], ranks, strict=False)
    return [
        (waits[rank - 1], 100 * reached / len(waits)) for before, rank in steps for reached in (before, rank)
    ]


def _short(size: str) -> str:
    return re.sub(r".*up to ", "\u2264 ", size).replace("over ", "> ")
