"""One run of the importer, which reads the cluster, checks every pod, and only then writes."""

import asyncio
import logging
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import Credentials
from sluice.kube.workqueue import TokenBucket
from sluice.text import counted
from sluice.tools.importer import inventory
from sluice.tools.importer.mapping import MappingRule
from sluice.tools.importer.planner import ImportPlan, ImportPlanner, SkipReason, Unimportable, workload_name
from sluice.tools.importer.report import ImportReport
from sluice.tools.importer.writes import import_pod
from sluice.translate.records import ObjectRecord

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportOptions:
    namespaces: Sequence[str]
    rules: Sequence[MappingRule]
    extra_labels: Mapping[str, str]
    configuration: Configuration
    dry_run: bool
    workers: int
    verbose: bool


class Importer:
    def __init__(self, client: Client, options: ImportOptions, found: inventory.Inventory) -> None:
        self._client, self._options, self._inventory = client, options, found
        self._planner = ImportPlanner(found, options.rules, options.extra_labels, options.configuration)

    async def run(self, result: Obj) -> None:
        """Raises UserError, after listing the problems, unless every pod is imported or skipped.

        Either way, `result` gets the report as JSON.
        """
        checked, due = self._check()
        result.update(checked.as_json())
        if checked.problems:
            self._print_problems(checked)
            raise UserError("nothing was imported: fix the problems above, or add rules that skip their pods")
        if self._options.dry_run:
            print(*checked.summary("Would import"), sep="\n")
            print("This was a dry run. Add --dry-run=false to import.")
            return
        done = ImportReport()
        done.skipped.update(checked.skipped)
        try:
            await self._write(due, done)
        finally:
            result.update(done.as_json())
            print(*done.summary("Imported"), sep="\n", flush=True)
            self._print_problems(done)
        if missed := len(self._inventory.pods) - done.planned - done.skipped.total():
            raise UserError(f"{counted(missed, 'pod')} could not be imported; it is safe to run this again")

    def _check(self) -> tuple[ImportReport, list[ObjectRecord]]:
        report, due = ImportReport(), []
        for namespace in self._inventory.missing_namespaces:
            report.problems[f"namespace {namespace} does not exist"] = []
        with _progress() as progress:
            for record in progress.track(self._inventory.pods, description="Checking"):
                verdict = self._planner.plan(*self._objects(record))
                report.add(record.key, verdict)
                if isinstance(verdict, ImportPlan):
                    due.append(record)
                    logger.info("%s: goes to ClusterQueue %s", record.key, verdict.admission.queue)
                elif isinstance(verdict, SkipReason):
                    logger.info("%s: %s", record.key, verdict.value)
        for name in self._inventory.unknown_queues:
            # If a pod goes to that queue, its own problem says so already.
            if not any(problem.endswith(f"/{name} does not exist") for problem in report.problems):
                report.problems[f"a rule names LocalQueue {name}, which does not exist in any namespace"] = []
        return report, due

    def _objects(self, record: ObjectRecord) -> tuple[Obj, Obj | None]:
        pod = record.load()
        return pod, self._inventory.get(WORKLOADS, workload_name(pod), record.key.namespace)

    async def _write(self, due: Sequence[ObjectRecord], report: ImportReport) -> None:
        async def work(records: Iterable[ObjectRecord]) -> None:
            for record in records:
                pod, workload = self._objects(record)
                try:
                    report.add(record.key, await import_pod(self._client, self._planner, pod, workload))
                except ApiError as error:
                    # Without the names, pods that fail alike are listed together.
                    message = str(error).replace(f' "{record.key.name}"', "")
                    report.add(record.key, Unimportable([message.replace(f' "{workload_name(pod)}"', "")]))
                    if error.status in (0, 401):
                        # The API server is unreachable or refuses the credentials, so the other pods would fail too.
                        return
                progress.advance(task)

        with _progress() as progress:
            task, shared = progress.add_task("Importing", total=len(due)), iter(due)
            await asyncio.gather(*(work(shared) for _ in range(min(self._options.workers, len(due)))))

    def _print_problems(self, report: ImportReport) -> None:
        for line in report.problem_lines(every_name=self._options.verbose):
            print(line, file=sys.stderr)


class _ThrottledClient(Client):
    def __init__(self, credentials: Credentials, bucket: TokenBucket) -> None:
        super().__init__(credentials)
        self._bucket = bucket

    async def request(self, *args: Any, **options: Any) -> Obj:
        await asyncio.sleep(self._bucket.reserve(time.monotonic()))
        return await super().request(*args, **options)


async def run(credentials: Credentials, options: ImportOptions, qps: float, burst: int, result: Obj) -> None:
    async with _ThrottledClient(credentials, TokenBucket(qps, burst)) as client:
        found = await inventory.read(client, options.namespaces, options.configuration)
        named = {rule.to_local_queue for rule in options.rules if not rule.skip}
        found.unknown_queues = await inventory.unknown_queues(client, named)
        await Importer(client, options, found).run(result)


def _progress() -> Progress:
    console = Console(stderr=True)
    # The bar is hidden under -v, since log lines would break it up.
    shown = console.is_terminal and not logger.isEnabledFor(logging.INFO)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not shown)
