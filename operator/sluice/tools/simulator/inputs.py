"""From the files on a command line to a trace and the scenarios that it is played in."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.errors import UserError
from sluice.tools.simulator import csv_files, manifests, mistakes, snapshot, swf
from sluice.tools.simulator.scenario import Scenario
from sluice.tools.simulator.trace import Trace, as_text, read_bytes
from sluice.translate.yunikorn.files import read_file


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
    _complete(trace, inputs)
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
    """With the objects of a snapshot."""
    path = inputs.jobs
    content = read_bytes(path)
    if _holds_objects(path, content):
        objects = manifests.objects(path, manifests.documents(path))
        try:
            return snapshot.read_snapshot(objects, inputs.configurations[0]), objects
        except ValueError as error:
            raise UserError(f"{path}: is not a snapshot: {' '.join(str(error).split())}") from None
    # SWF is numbers, so the encoding of its comments does not matter.
    text = as_text(path, content, errors="replace")
    if ".swf" in map(str.lower, path.suffixes) or swf.looks_like_swf(text):
        return swf.read_swf(path, text, inputs.columns), []
    return csv_files.read_jobs(path, as_text(path, content), inputs.columns), []


def _complete(trace: Trace, inputs: SimulationInputs) -> None:
    jobs, trace.jobs = trace.jobs, []
    for job in jobs:
        run_time = inputs.default_runtime if job.run_time is None else job.run_time
        if run_time is None:
            trace.skipped["no run time (--default-runtime gives one)"] += 1
        else:
            trace.jobs.append(
                replace(job, run_time=run_time, limit=run_time if inputs.runtime_as_limit else job.limit)
            )
    if not trace.jobs:
        causes = "; ".join(f"{count} with {cause}" for cause, count in trace.skipped.items())
        raise UserError(f"{inputs.jobs}: holds no job to simulate" + f": skipped {causes}" * bool(causes))


def _nodes(path: Path, columns: Mapping[str, str], trace: Trace) -> list[Obj]:
    if path.is_dir() or _holds_objects(path, content := read_bytes(path)):
        nodes = [obj for obj in manifests.objects(path, manifests.documents(path)) if obj["kind"] == "Node"]
    else:
        nodes, note = csv_files.read_nodes(path, as_text(path, content), columns)
        trace.notes.append(note)
    if not nodes:
        raise UserError(f"{path}: holds no node")
    return nodes


def _queues(path: Path, has_nodes: bool) -> tuple[list[Obj], list[str]]:
    """With notes on what is left out."""
    found = manifests.documents(path)
    maps = [each for each in found if isinstance(each, dict)]
    kinds = {str(each.get("kind")) for each in maps}
    if not any("partitions" in each for each in maps) and (
        "ConfigMap" not in kinds or "ClusterQueue" in kinds
    ):
        objects = manifests.objects(path, found)
        mistakes.refuse_misspelt(path, found)
        return objects, mistakes.without_effect(objects)
    _, tree, warnings = read_file(path)
    left_out = (
        "It is simulated as `sluice queues convert` prints it; that command lists what has no equivalent"
    )
    return manifests.of_yunikorn(tree, node_fit=has_nodes), [*warnings, left_out]


def _holds_objects(path: Path, content: bytes) -> bool:
    start = content.removeprefix(codecs.BOM_UTF8).lstrip()
    return path.suffix.lower() in manifests.SUFFIXES or start.startswith((b"{", b"apiVersion:", b"---"))


def _names(paths: Sequence[Path]) -> list[str]:
    for names in ([path.stem for path in paths], [str(path) for path in paths]):
        if len(set(names)) == len(paths):
            return names
    return [f"{path.stem} #{number}" for number, path in enumerate(paths, 1)]
