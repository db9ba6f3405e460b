"""Renders a report as one HTML page, which loads nothing and runs no script."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape

from sluice.api.scalars import format_span
from sluice.text import counted
from sluice.tools.simulator import plots
from sluice.tools.simulator.curves import Curves
from sluice.tools.simulator.results import GroupResult, SimulationReport, WaitStats
from sluice.tools.simulator.summary import (
    IN_PERIOD,
    hours_name,
    hours_text,
    outlasts_period,
    remarks,
    sections,
    shows_teams,
    team_noun,
)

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
_MOST_TEAMS = 20  # in a plot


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
        f"<h1>{report.jobs:,} jobs from {escape(source)}, over {format_span(report.replay_seconds)}</h1>"
        f"<p>{''.join(keys)}</p>"
        f'<div class="plots">{figures}</div><div class="table">{_table(report, keys)}</div>'
        f"{f'<h2>Notes</h2><ul>{notes}</ul>' * bool(notes)}</body></html>\n"
    )


def _table(report: SimulationReport, keys: list[str]) -> str:
    html = ["<table><thead><tr><td></td>", *(f'<th scope="col">{key}</th>' for key in keys), "</tr></thead>"]
    for title, rows in (section for section in sections(report) if section.rows):
        html.append(f'<tbody><tr><th scope="rowgroup" colspan="{len(keys) + 1}">{escape(title)}</th></tr>')
        for label, *cells in rows:
            data = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
            html.append(f'<tr><th scope="row">{escape(label)}</th>{data}</tr>')
        html.append("</tbody>")
    return "".join([*html, "</table>"])


def _plots(report: SimulationReport, curves: Sequence[Curves]) -> Iterator[tuple[str, str]]:
    if shows_teams(report):
        yield from _team_plots(report)
    clock, since = plots.times(max(each.in_use[-1][0] for each in curves)), "time since the first submission"
    for title, series in (
        (f"{report.size_resource} in use", [each.in_use for each in curves]),
        ("Jobs waiting", [each.waiting for each in curves]),
    ):
        top = max(level for points in series for _, level in points)
        yield title, plots.lines(series, clock, plots.amounts(round(top, 6)), since)
    longest = max((wait for each in curves for wait in each.waits if wait < math.inf), default=0)
    waits = plots.log_times(longest)
    shares = [_distribution(each.waits, max(longest, waits.ticks[-1][0])) for each in curves]
    yield "Jobs that started within", plots.lines(shares, waits, plots.amounts(100, "%"), "wait")
    sizes = [
        (size, [_wait_bar(r.wait_by_size.get(size)) for r in report.results]) for size in report.size_classes
    ]
    yield f"Mean wait by size in {report.size_resource}", plots.bars(sizes)


def _team_plots(report: SimulationReport) -> Iterator[tuple[str, str]]:
    sized, unit = report.size_resource, hours_name(report.size_resource)
    which = f" (the first {_MOST_TEAMS} of {len(report.teams):,})" * (len(report.teams) > _MOST_TEAMS)

    def plot(title: str, bar: Callable[[GroupResult], plots.Bar | None]) -> tuple[str, str]:
        groups = [
            (name, [bar(team) if (team := result.by_team.get(name)) else None for result in report.results])
            for name in report.teams[:_MOST_TEAMS]
        ]
        return f"{title} by {team_noun(report)}{which}", plots.bars(groups)

    def lost(team: GroupResult) -> plots.Bar:
        hours = team.lost_hours.get(sized, 0)
        moves = f" and {counted(team.moves, 'move')}" if team.moves else ""
        return plots.Bar(hours, f"{hours_text(hours)}, in {counted(team.preemptions, 'preemption')}{moves}")

    def used(team: GroupResult) -> plots.Bar:
        hours = team.useful_hours_in_period.get(sized, 0)
        return plots.Bar(hours, hours_text(hours) + _never(team.wait))

    yield plot(f"Useful {unit} {IN_PERIOD}" if outlasts_period(report) else f"Useful {unit}", used)
    yield plot("Mean wait", lambda team: _wait_bar(team.wait))
    if any(result.preemptions or result.moves for result in report.results):
        yield plot(f"Lost {unit}", lost)


def _never(waits: WaitStats) -> str:
    return f", {waits.never_started:,} of {waits.jobs:,} never" * bool(waits.never_started)


def _wait_bar(waits: WaitStats | None) -> plots.Bar | None:
    if waits is None:
        return None
    return plots.Bar(
        waits.mean, "\u2265 " * bool(waits.never_started) + format_span(waits.mean) + _never(waits)
    )


def _distribution(waits: list[float], until: float) -> list[plots.Point]:
    """Where jobs never started, the line stays below 100%."""
    started = sum(wait < math.inf for wait in waits)
    ranks = sorted({started * step // _QUANTILES for step in range(_QUANTILES + 1)} - {0})
    steps = zip([0, *ranks], ranks, strict=False)
    points = [(waits[rank - 1], reached) for before, rank in steps for reached in (before, rank)]
    return [(wait, 100 * reached / len(waits)) for wait, reached in [(0.0, 0), *points, (until, started)]]
