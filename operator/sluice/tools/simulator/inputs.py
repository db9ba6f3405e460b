"""Loads the files on a command line into a trace and the scenarios to play it in."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sluice.api import limits
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.limits import MAX_TRACE_BYTES, MAX_TRACE_LINES
from sluice.errors import UserError, as_user_error
from sluice.tools.simulator import csv_files, manifests, mistakes, snapshot, swf
from sluice.tools.simulator.scenario import Scenario
from sluice.tools.simulator.trace import Trace
from sluice.translate.yunikorn.configmaps import read_file


@dataclass(frozen=True)
class SimulationInputs:
    jobs: Path
    queues: Sequence[Path]
    configurations: Sequence[Configuration]  # one for all, or one for each of `queues`
    nodes: Path | None
    columns: Mapping[str, str]
    node_columns: Mapping[str, str]
    routes: Mapping[str, str]
    runtime_as_limit: bool
    default_runtime: float | None


def load(inputs: SimulationInputs) -> tuple[Trace, list[Scenario]]:
    trace, recorded = _trace(inputs)
    _fill_in_run_times(trace, inputs)
    if not (inputs.queues or trace.recorded):
        raise UserError("give the queues to try with --queues FILE")
    paths = list(inputs.queues or [inputs.jobs])
    paths *= len(inputs.configurations) if len(paths) == 1 else 1
    if len(inputs.configurations) not in (1, len(paths)):
        raise UserError("give --config once, or once for each --queues")
    nodes = _nodes(inputs.nodes, inputs.node_columns, trace) if inputs.nodes else []
    if unused := sorted(inputs.routes.keys() - {job.queue for job in trace.jobs} - {"*"}):
        trace.notes.append(f"--queue-map has no effect for {', '.join(unused)}: no job names such a queue")
    scenarios = []
    for index, (path, name) in enumerate(zip(paths, _names(paths), strict=True)):
        own: list[Obj] = []
        notes: list[str] = []
        if path != inputs.jobs:
            own, notes = _queues(path, bool(nodes) or any(obj["kind"] == "Node" for obj in recorded))
            notes += mistakes.unmatched(own, recorded) if trace.recorded else ()
        objects = [obj for obj in recorded if obj["kind"] != "Workload"]
        objects += [obj for obj in own if obj["kind"] not in ("Workload", "Pod")]
        if nodes:
            objects = [obj for obj in objects if obj["kind"] != "Node"] + nodes
        latest = {manifests.title(obj): obj for obj in objects}
        configuration = inputs.configurations[index % len(inputs.configurations)]
        scenarios.append(Scenario(name, list(latest.values()), configuration, trace, inputs.routes))
        scenarios[-1].notes += notes
    return trace, scenarios


def _trace(inputs: SimulationInputs) -> tuple[Trace, list[Obj]]:
    """Returns the trace, and the cluster's objects if the file is a snapshot."""
    path = inputs.jobs
    content = _read(path)
    if _holds_objects(path, content):
        objects = manifests.objects(path, manifests.documents(path))
        try:
            return snapshot.read_snapshot(objects, inputs.configurations[0]), objects
        except ValueError as error:
            raise UserError(f"{path}: is not a snapshot: {' '.join(str(error).split())}") from None
    # SWF is numbers, so the encoding of its comments does not matter.
    text = _decode(path, content, errors="replace")
    if ".swf" in map(str.lower, path.suffixes) or swf.looks_like_swf(text):
        return swf.read_swf(path, text, inputs.columns), []
    return csv_files.read_jobs(path, _decode(path, content), inputs.columns), []


def _fill_in_run_times(trace: Trace, inputs: SimulationInputs) -> None:
    jobs, trace.jobs = trace.jobs, []
    for job in jobs:
        run_time = inputs.default_runtime if job.run_time is None else job.run_time
        if run_time is None:
            trace.add("no run time (--default-runtime gives one)")
        else:
            limit = run_time if inputs.runtime_as_limit else job.limit
            trace.add(replace(job, run_time=run_time, limit=limit))
    if not trace.jobs:
        causes = "; ".join(f"{count} with {cause}" for cause, count in trace.skipped.items())
        raise UserError(f"{inputs.jobs}: holds no job to simulate" + f": skipped {causes}" * bool(causes))


def _nodes(path: Path, columns: Mapping[str, str], trace: Trace) -> list[Obj]:
    if path.is_dir() or _holds_objects(path, content := _read(path)):
        nodes = [obj for obj in manifests.objects(path, manifests.documents(path)) if obj["kind"] == "Node"]
    else:
        nodes, note = csv_files.read_nodes(path, _decode(path, content), columns)
        trace.notes.append(note)
    if not nodes:
        raise UserError(f"{path}: holds no node")
    return nodes


def _queues(path: Path, has_nodes: bool) -> tuple[list[Obj], list[str]]:
    """Returns the objects in a --queues file, and notes on what is left out."""
    found = manifests.documents(path)
    maps = [each for each in found if isinstance(each, dict)]
    kinds = {str(each.get("kind")) for each in maps}
    in_config_map = "ConfigMap" in kinds and "ClusterQueue" not in kinds
    if not (in_config_map or any("partitions" in each for each in maps)):
        objects = manifests.objects(path, found)
        mistakes.refuse_misspelt(path, found)
        return objects, mistakes.without_effect(objects)
    _, tree, warnings = read_file(path)
    left_out = (
        "It is simulated as `sluice queues convert` prints it; that command lists what has no equivalent"
    )
    return manifests.of_yunikorn(tree, node_fit=has_nodes), [*warnings, left_out]


def _read(path: Path) -> bytes:
    with as_user_error(path):
        return limits.read_file(path, MAX_TRACE_BYTES)


def _decode(path: Path, content: bytes, errors: str = "strict") -> str:
    """Decodes a file that has a job or a node on each line. `errors` is as for `bytes.decode`."""
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_TRACE_LINES:
        raise UserError(f"{path}: has more than {MAX_TRACE_LINES:,} lines, which is the limit")
    try:
        return content.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}: line {line} is not UTF-8 text: save the file as UTF-8") from None


def _holds_objects(path: Path, content: bytes) -> bool:
    start = content.removeprefix(codecs.BOM_UTF8).lstrip()
    return path.suffix.lower() in manifests.SUFFIXES or start.startswith((b"{", b"apiVersion:", b"---"))


def _names(paths: Sequence[Path]) -> list[str]:
    for names in ([path.stem for path in paths], [str(path) for path in paths]):
        if len(set(names)) == len(paths):
            return names
    return [f"{path.stem} #{number}" for number, path in enumerate(paths, 1)]
