"""Reads jobs and nodes from delimited text."""

from collections.abc import Mapping
from pathlib import Path

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.limits import MOST_NODES
from sluice.scheduler.diagnosis.format import format_amount
from sluice.tools.simulator import cells
from sluice.tools.simulator.sacct import Sacct
from sluice.tools.simulator.tables import RESOURCE_NAMES, CsvTable, is_resource
from sluice.tools.simulator.trace import Trace, TraceJob, pods

_JOB_NAMES = {
    "name": "name job job_id jobid job_name jobname id pod",
    "submit": "submit submit_time submittime submitted submitted_at submission_time arrival arrival_time "
    "creation_time creationtime created created_at",
    "runtime": "runtime run_time duration elapsed elapsedraw",
    "start": "start start_time starttime started started_at scheduled_time scheduledtime",
    "end": "end end_time endtime finish finish_time finished finished_at deletion_time deletiontime",
    "limit": "limit time_limit timelimit walltime requested_time",
    "queue": "queue queue_name partition",
    "namespace": "namespace",
    "priority": "priority",
    "pods": "pods count replicas parallelism workers",
    **RESOURCE_NAMES,
}
_NODE_NAMES = {
    "name": "name node node_name hostname sn",
    "count": "count nodes",
    "pods": "pods",
    **RESOURCE_NAMES,
}
_PODS_PER_NODE = 110  # the kubelet's default


def read_jobs(path: Path, text: str, columns: Mapping[str, str]) -> Trace:
    table = CsvTable(path, text, _JOB_NAMES, columns)
    if "submit" not in table.columns:
        raise table.lacks("the submit time: name it with --column submit=HEADER")
    if not table.columns.keys() & {"runtime", "end"}:
        raise table.lacks("the run time: name it with --column runtime=HEADER, or end=HEADER")
    if not any(map(is_resource, table.columns)):
        raise table.lacks("any resource: name one with --column cpu=HEADER")
    trace = Trace()
    sacct = Sacct(table)
    for _ in table:
        if not sacct.is_step():
            trace.add(_job(table, sacct))
    table.check_timestamps()
    trace.notes.append(table.summary("unused"))
    if sacct.steps:
        trace.notes.append(f"{path.name}: rows left out as steps of a job, such as 1.batch: {sacct.steps:,}")
    return trace


def _job(table: CsvTable, sacct: Sacct) -> TraceJob | str:
    """Returns the current row's job, or the cause for skipping it."""
    submit = table.read("submit", cells.timestamp)
    requests, count = table.amounts(sacct.amount), _integer(table, "pods")
    run_time = table.read("runtime", cells.duration)
    if submit is None:
        return "no submit time"
    if run_time is None and (end := table.read("end", cells.timestamp)) is not None:
        start = table.read("start", cells.timestamp) if "start" in table.columns else submit
        run_time = None if start is None else end - start
    if run_time is not None and run_time < 0:
        return "ends before it starts"
    if not requests or (count is not None and count <= 0):
        return "no resources"
    queue = table.text("queue")
    return TraceJob(
        table.text("name") or f"line {table.line}",
        submit,
        run_time,
        pods(count or 1, requests),
        limit=table.read("limit", cells.duration) or None,
        queue="" if cells.is_unknown(queue) else queue,
        namespace=table.text("namespace"),
        priority=_integer(table, "priority") or 0,
    )


def read_nodes(path: Path, text: str, columns: Mapping[str, str]) -> tuple[list[Obj], str]:
    """Returns the Nodes, and a note on how the table was read. Columns that are not a field become labels."""
    table = CsvTable(path, text, _NODE_NAMES, columns)
    if not any(map(is_resource, table.columns)):
        raise table.lacks("any resource: name one with --node-column cpu=HEADER")
    nodes: dict[str, Obj] = {}
    for _ in table:
        amounts = {"pods": _integer(table, "pods") or _PODS_PER_NODE, **table.amounts()}
        status = {"allocatable": {name: format_amount(name, value) for name, value in amounts.items()}}
        stem, count = table.text("name") or f"node-{table.line}", _integer(table, "count")
        if len(nodes) + (count or 1) > MOST_NODES:
            raise table.error(f"that makes more than {MOST_NODES:,} nodes")
        for name in [stem] if count is None else [f"{stem}-{index}" for index in range(count)]:
            if name in nodes:
                raise table.error(f"the node {name!r} is listed twice")
            metadata = {"name": name, "labels": table.others() | {keys.HOSTNAME: name}}
            nodes[name] = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
    return list(nodes.values()), table.summary("as labels")


def _integer(table: CsvTable, field: str) -> int | None:
    return table.read(field, lambda text, _: cells.integer(text))
