"""Lays a report out as rows of text, with a column for each configuration, for the terminal and the page."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sluice.api.scalars import format_span
from sluice.text import printable
from sluice.tools.simulator.results import HOUR, GroupResult, ScenarioResult, SimulationReport, WaitStats

IN_PERIOD = "until the history's end"
_NONE = "-"
_WAITS = "mean / p95 / longest"


class Section(NamedTuple):
    title: str
    rows: list[list[str]]  # a label, then a cell for each configuration


def sections(report: SimulationReport) -> list[Section]:
    results = report.results

    def row(label: str, cell: Callable[[ScenarioResult], str]) -> list[str]:
        return [label, *map(cell, results)]

    overall = [
        row("Jobs run", lambda r: f"{r.jobs:,}"),
        row("Never started", lambda r: f"{sum(each.jobs for each in r.never_started):,}"),
        row("Skipped", lambda r: f"{sum(report.skipped.values()) + sum(r.skipped.values()):,}"),
        row("Stopped at their limit", lambda r: f"{r.stopped_at_limit:,}"),
        row("First submission to last end", lambda r: format_span(r.makespan)),
    ]
    for resource in sorted({resource for result in results for resource in result.utilization}):
        shares = (result.utilization.get(resource) for result in results)
        overall.append([f"Utilization of {resource}", *(_NONE if s is None else f"{s:.1%}" for s in shares)])
    sized, unit = report.size_resource, hours_name(report.size_resource)
    first = results[0].useful_hours.get(sized, 0)
    overall += [
        row(f"Useful {unit}", lambda r: _compared(r.useful_hours.get(sized, 0), first)),
        row("Preemptions", lambda r: f"{r.preemptions:,}"),
        *([row("Moves", lambda r: f"{r.moves:,}")] if any(result.moves for result in results) else []),
        row(f"Lost {unit}", lambda r: hours_text(r.lost_work.get(sized, 0) / HOUR)),
    ]
    queues = sorted({queue for result in results for queue in result.wait_by_queue})
    by_queue = [[queue, *(_waits(r.wait_by_queue.get(queue)) for r in results)] for queue in queues]
    by_size = [[size, *(_waits(r.wait_by_size.get(size)) for r in results)] for size in report.size_classes]
    by_team = list(_team_sections(report)) if shows_teams(report) else []
    repeated = any(sorted(section.rows) == by_queue for section in by_team)
    return [
        Section("Overall", overall),
        Section(f"Wait: {_WAITS}", [row("All jobs", lambda r: _waits(r.wait))]),
        *by_team,
        Section("Wait by ClusterQueue", [] if repeated else by_queue),
        Section(f"Wait by size in {sized}", by_size),
    ]


def _team_sections(report: SimulationReport) -> Iterator[Section]:
    """Hours leave out lost work, or a team that is preempted more would seem to gain."""
    sized, unit, results = report.size_resource, hours_name(report.size_resource), report.results

    def section(title: str, cell: Callable[[GroupResult, GroupResult], str]) -> Section:
        """`cell` is also given the team's result in the first scenario that has it."""
        rows = []
        for name in report.teams:
            teams = [result.by_team.get(name) for result in results]
            first = next(filter(None, teams))
            rows.append([name, *(cell(team, first) if team else _NONE for team in teams)])
        return Section(f"{title} by {team_noun(report)}", rows)

    def hours(title: str, of: Callable[[GroupResult], Mapping[str, float]]) -> Section:
        return section(title, lambda team, first: _compared(of(team).get(sized, 0), of(first).get(sized, 0)))

    if outlasts_period(report):
        yield hours(f"Useful {unit} {IN_PERIOD}", lambda team: team.useful_hours_in_period)
    yield hours(f"Useful {unit}", lambda team: team.useful_hours)
    yield section("Wait", lambda team, _: _waits(team.wait))
    moves = any(result.moves for result in results)
    if moves or any(result.preemptions for result in results):
        yield section(
            f"Preemptions{' and moves' * moves} / lost {unit}",
            lambda team, _: (
                f"{team.preemptions + team.moves:,} / {hours_text(team.lost_hours.get(sized, 0))}"
            ),
        )


def shows_teams(report: SimulationReport) -> bool:
    return len(report.teams) > 1 or outlasts_period(report)


def outlasts_period(report: SimulationReport) -> bool:
    """Work that is only put off gets all its hours in the end. Then the hours within the period show who loses."""
    return any(
        team.useful_hours != team.useful_hours_in_period
        for r in report.results
        for team in r.by_team.values()
    )


def team_noun(report: SimulationReport) -> str:
    return "ClusterQueue" if report.teams_by == "clusterQueue" else report.teams_by


def hours_name(resource: str) -> str:
    kind = resource.rpartition("/")[2]
    return f"{kind.upper()}-hours" if kind in ("cpu", "gpu", "tpu") else f"{resource} hours"


def hours_text(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 or not hours else f"{hours:.1f}" if hours >= 1 else f"{hours:.2g}"


def _compared(hours: float, first: float) -> str:
    change = round(100 * (hours / first - 1)) if first else 0
    return hours_text(hours) + f" ({change:+,}%)" * bool(change)


def remarks(report: SimulationReport) -> Iterator[str]:
    yield from report.notes
    yield from _skipped(report.skipped)
    if any(team.never_started for result in report.results for team in result.by_team.values()):
        length = format_span(report.replay_seconds)
        yield (
            f"A job that never started counts as waiting until it is deleted or the replay ends, after {length}. "
            "Waits with >= include such jobs"
        )
    scenarios = defaultdict[str, list[str]](list)  # by remark
    for result in report.results:
        pending = result.never_started
        never = (f"{s.jobs:,} never started ({s.reason}), such as {s.example}" for s in pending)
        for remark in (*result.notes, *_skipped(result.skipped), *never):
            scenarios[remark].append(result.name)
    yield from (f"{', '.join(names)}: {remark}" for remark, names in scenarios.items())


def as_text(report: SimulationReport) -> str:
    heading = ["", *(result.name for result in report.results)]
    parts = sections(report)
    rows = [heading, *(row for section in parts for row in section.rows)]
    widths = [max(len(row[at]) for row in rows) for at in range(len(heading))]

    def line(row: list[str]) -> str:
        cells = (cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
        return "  " + "   ".join([row[0].ljust(widths[0]), *cells])

    lines = [line(heading)]
    for section in parts:
        lines += [section.title, *map(line, section.rows)] if section.rows else []
    notes = list(remarks(report))
    return "\n".join(map(printable, [*lines, *[""] * bool(notes), *notes]))


def _skipped(counts: Mapping[str, int]) -> Iterator[str]:
    return (f"Skipped {count:,} job{'s' * (count != 1)}: {cause}" for cause, count in counts.items())


def _waits(waits: WaitStats | None) -> str:
    if waits is None:
        return _NONE
    spans = " / ".join(map(format_span, (waits.mean, waits.p95, waits.longest)))
    return f"{waits.never_started:,} of {waits.jobs:,} never; >= {spans}" if waits.never_started else spans
