"""`sluice simulate` and `sluice snapshot`."""

import contextlib
import gc
import json
import math
import sys
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sluice.errors import UserError, as_user_error
from sluice.tools.cli.connection import OperatorConfig, Session, on_whole_cluster, read_configuration
from sluice.tools.cli.printing import OUTPUT, print_warning

if TYPE_CHECKING:
    from sluice.api.config import Configuration

_QUIET_SECONDS = 2.0  # before a run shows its progress
_LOG_SECONDS = 5.0  # between progress lines when stderr is not a terminal


class SimulationFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def _many(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{help} Repeatable.")


def simulate(
    jobs: Annotated[
        Path, typer.Option(help="A trace in SWF or CSV, or from `sluice history` or `snapshot`.")
    ],
    queues: Annotated[
        list[Path] | None, _many("PATH", "Manifests or a queues.yaml, to try or compare.")
    ] = None,
    cluster: Annotated[
        Path | None,
        typer.Option(help="A snapshot, to play a trace on its queues and nodes. --queues changes it."),
    ] = None,
    nodes: Annotated[Path | None, typer.Option(help="Node manifests, or a CSV.")] = None,
    config: Annotated[
        list[Path] | None, _many("FILE", "The Configuration, for all or each --queues.")
    ] = None,
    column: Annotated[list[str] | None, _many("FIELD=HEADER[:UNIT]", "A column of the jobs.")] = None,
    node_column: Annotated[list[str] | None, _many("FIELD=HEADER[:UNIT]", "A column of the nodes.")] = None,
    queue_map: Annotated[list[str] | None, _many("NAME=QUEUE", "Where jobs go; * is the rest.")] = None,
    runtime_as_limit: Annotated[
        bool, typer.Option("--runtime-as-limit", help="Give each job its run time as its time limit.")
    ] = False,
    default_runtime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="For jobs with none, which are otherwise skipped.")
    ] = None,
    checkpoint_every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How often jobs save their state, and report that.")
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="KEY", help="What a team is: team, queue, namespace, user or clusterQueue.")
    ] = "",
    sizes: Annotated[str, typer.Option(metavar="N,N,...", help="Where each size class ends.")] = "",
    output: Annotated[SimulationFormat, OUTPUT] = SimulationFormat.TABLE,
    html: Annotated[Path | None, typer.Option(help="Also write a page with plots to this file.")] = None,
) -> None:
    """Play a trace of jobs through queues in virtual time. Needs no cluster."""
    from sluice.tools.simulator import curves, groups, inputs, page, results, run, summary

    given = inputs.SimulationInputs(
        jobs,
        queues or [],
        [read_configuration(path) for path in config or ()],
        cluster,
        nodes,
        _pairs("--column", column, fields=True),
        _pairs("--node-column", node_column, fields=True),
        _pairs("--queue-map", queue_map, fields=False),
        runtime_as_limit,
        _duration(default_runtime),
    )
    interval = _checkpoint_interval(checkpoint_every)
    read = (jobs, *given.queues, *(config or ()), cluster, nodes)
    if html and any(html.resolve() == path.resolve() for path in read if path):
        raise UserError(f"--html would overwrite {html}, which is an input")
    trace, scenarios = inputs.load(given)
    teams = groups.Teams(trace, by)
    classes = groups.SizeClasses(trace.jobs, scenarios[0].capacity(), _edges(sizes))
    # The trace lives until the end, so the garbage collector need not walk it again and again.
    gc.freeze()
    runs = [run.play(scenario, _progress(scenario.name), interval) for scenario in scenarios]
    began, ended = run.end_replay(runs, trace.ends_at)
    figures = [results.summarize(trace, *each, classes, teams) for each in zip(scenarios, runs, strict=True)]
    report = results.report(trace, classes, teams, ended - began, figures)
    as_json = output is SimulationFormat.JSON
    print(report.model_dump_json(by_alias=True, indent=2) if as_json else summary.as_text(report))
    if html:
        series = [curves.curves(outcomes, classes.resource, began, ended) for outcomes in runs]
        _write(html, page.as_html(report, series, jobs.name))


@on_whole_cluster
async def snapshot(
    session: Session,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file. `json` prints it."),
    ] = None,
    config: OperatorConfig = None,
) -> None:
    """Save a cluster's Configuration, queues, nodes and work for `sluice simulate`."""
    from sluice.tools.simulator.snapshot import take

    configuration = read_configuration(config) if config else await _operators_configuration(session)
    text = json.dumps(await take(session.client, configuration, time.time()), indent=1)
    # Every other command takes `-o json`, and a snapshot is JSON already.
    if output and output != Path("json"):
        _write(output, text + "\n")
    else:
        print(text)


async def _operators_configuration(session: Session) -> "Configuration":
    """The operator knows best: a planner may not read its ConfigMap, and under --local there is none."""
    from sluice.config_file import parse_configuration
    from sluice.kube.read_api import ReadApi, UnavailableError

    with contextlib.suppress(UnavailableError):
        document = await ReadApi(session.client).configuration()
        return parse_configuration(json.dumps(document), "the operator's Configuration")[0]
    configuration = await session.configuration(None)
    if not configuration.model_fields_set:
        print_warning(
            "the cluster shows no Configuration, so the snapshot has the defaults: give yours with --config"
        )
    return configuration


def _pairs(option: str, given: Sequence[str] | None, *, fields: bool) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise UserError(f"{option} takes {'FIELD=HEADER' if fields else 'NAME=QUEUE'}, not {text!r}")
        pairs[name.lower() if fields else name] = value
    return pairs


def _duration(text: str | None) -> float | None:
    from sluice.api.scalars import parse_span

    with as_user_error("--default-runtime"):
        return None if text is None else parse_span(text)


def _checkpoint_interval(text: str | None) -> float:
    from sluice.api.scalars import parse_span

    with as_user_error("--checkpoint-every"):
        if (seconds := math.inf if text is None else parse_span(text)) < 60:
            raise ValueError(f"must be at least 1m, not {text!r}")
    return seconds


def _edges(text: str) -> list[float]:
    try:
        edges = [float(part) for part in text.split(",") if part.strip()]
    except ValueError:
        edges = [math.nan]
    if not all(0 <= edge < math.inf for edge in edges):
        raise UserError(f"--sizes takes numbers such as 1,8,160, not {text!r}")
    return edges


def _progress(name: str) -> Callable[[int, int], None]:
    due, shown, live = time.monotonic() + _QUIET_SECONDS, False, sys.stderr.isatty()

    def show(done: int, total: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due or (shown and done == total):
            due, shown = time.monotonic() + (0.2 if live else _LOG_SECONDS), True
            line = f"{name}: {done:,} of {total:,} jobs ({done / total:.0%})"
            print(line, end="\r" if live and done < total else "\n", file=sys.stderr, flush=True)

    return show


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror}") from None
