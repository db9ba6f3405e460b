"""Lays a report out as rows of text, with a column for each configuration, for the terminal and the page."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sluice.api.scalars import format_span
from sluice.tools.simulator.results import ScenarioResult, SimulationReport, WaitStats

_NONE = "-"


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
    overall.append(row("Preemptions", lambda r: f"{r.preemptions:,}"))
    sized = report.size_resource
    overall.append(row(f"Lost work ({sized} hours)", lambda r: f"{r.lost_work.get(sized, 0) / 3600:,.1f}"))
    queues = sorted({queue for result in results for queue in result.wait_by_queue})
    by_queue = [[queue, *(_waits(r.wait_by_queue.get(queue)) for r in results)] for queue in queues]
    by_size = [[size, *(_waits(r.wait_by_size.get(size)) for r in results)] for size in report.size_classes]
    return [
        Section("Overall", overall),
        Section("Wait in seconds: mean / p95 / longest", [row("All jobs", lambda r: _waits(r.wait))]),
        Section("By queue", by_queue),
        Section(f"By size in {sized}", by_size),
    ]


def remarks(report: SimulationReport) -> Iterator[str]:
    yield from report.notes
    yield from _skipped(report.skipped)
    for result in report.results:
        pending = result.never_started
        never = (f"{s.jobs:,} never started ({s.reason}), such as {s.example}" for s in pending)
        for remark in (*result.notes, *_skipped(result.skipped), *never):
            yield f"{result.name}: {remark}"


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
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def _skipped(counts: Mapping[str, int]) -> Iterator[str]:
    return (f"Skipped {count:,} job{'s' * (count != 1)}: {cause}" for cause, count in counts.items())


def _waits(waits: WaitStats | None) -> str:
    return f"{waits.mean:,.0f} / {waits.p95:,.0f} / {waits.longest:,.0f}" if waits else _NONE
