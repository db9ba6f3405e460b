"""`sluice migrate` and `sluice release`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.errors import UserError
from sluice.text import printable
from sluice.tools.cli.connection import OperatorConfig, Session, on_whole_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput, json_report

if TYPE_CHECKING:
    from sluice.api.base import Obj
    from sluice.tools.migrate.migration import MigrationStep

_Apply = Annotated[bool, typer.Option("--apply", help="Make the changes. Without it, they are only listed.")]
_DRY_RUN = "This was a dry run. Add --apply to do it."


@on_whole_cluster
async def migrate(
    session: Session,
    apply: _Apply = False,
    backup_dir: Annotated[Path, typer.Option(help="Where a new directory for the backup is made.")] = Path(),
    allow_unsupported: Annotated[
        bool,
        typer.Option("--allow-unsupported", help="Go on although features that Sluice lacks are in use."),
    ] = False,
    local: Annotated[
        bool,
        typer.Option("--local", help="Sluice runs outside the cluster, so do not look for its Deployment."),
    ] = False,
    wait_seconds: Annotated[
        float, typer.Option("--timeout", min=0, help="Seconds to wait for Kueue to stop or Sluice to start.")
    ] = 600,
    config: OperatorConfig = None,
    back: Annotated[
        bool,
        typer.Option("--back", help="The other way: prepare the work for Kueue, once Sluice is uninstalled."),
    ] = False,
    output: ReportOutput = ReportFormat.TEXT,
) -> None:
    """Take over from a live Kueue. Nothing that runs is disturbed."""
    from sluice.tools.migrate.migration import Migration
    from sluice.tools.migrate.unsupported import in_use

    with json_report(output, dryRun=not apply, steps=[], unsupported=[], obstacles=[]) as report:
        if back:
            await _roll_back(session, apply, allow_unsupported, report)
            return
        migration = await Migration.read(session.client, wait_seconds)
        if not migration.definitions:
            raise UserError("this cluster has none of Kueue's CRDs, so there is nothing to take over")
        if not (steps := migration.steps()):
            print("Nothing is left to do.")
            return
        unsupported = in_use(migration.objects, await session.configuration(config))
        unsupported += migration.workers.unsupported
        report.update(summary=list(migration.summary()), unsupported=unsupported)
        print(*report["summary"], *(printable(f"Not supported: {each}") for each in unsupported), sep="\n")
        obstacles = list(migration.obstacles())
        if unsupported and not allow_unsupported:
            obstacles.append("features that Sluice does not support are in use (--allow-unsupported goes on)")
        if not (migration.namespace or migration.address or local):
            obstacles.append("Sluice is not installed: install its chart first, which is safe beside Kueue")
        if apply and not obstacles:
            report["backup"] = str(migration.save_backup(backup_dir))
            print(f"Saved a backup in {report['backup']}")
        await _run_steps(steps, obstacles, apply, report)
        print("Sluice has taken over. Check it with `sluice doctor`." if apply else _DRY_RUN)


async def _roll_back(session: Session, apply: bool, allow_unsupported: bool, report: "Obj") -> None:
    from sluice.tools.migrate.rollback import Rollback

    rollback = await Rollback.read(session.client)
    obstacles, unsupported = [], list(rollback.unsupported())
    report["unsupported"] = unsupported
    for work in unsupported:
        print(printable(f"Kueue does not know, and may delete: {work}"))
    if unsupported and not allow_unsupported:
        obstacles.append("let that work finish first (--allow-unsupported goes on)")
    if apply and rollback.installed:
        obstacles.append("Sluice's webhooks are still registered: uninstall it first")
    await _run_steps(rollback.steps(), obstacles, apply, report)
    print("The work is ready for Kueue. Start it now." if apply else _DRY_RUN)


async def _run_steps(steps: "list[MigrationStep]", obstacles: list[str], apply: bool, report: "Obj") -> None:
    """Prints the steps, and with `apply` runs each one unless there is an obstacle."""
    report.update(steps=[step.description for step in steps], obstacles=obstacles)
    for number, step in enumerate(steps, 1):
        print(f"{number}. {step.description}", flush=True)
        if apply and not obstacles:
            try:
                await step.run()
            except UserError as error:
                raise UserError(f"step {number} failed, and a rerun goes on from there: {error}") from error
    if obstacles:
        raise UserError(f"nothing was changed: {'; '.join(obstacles)}")


@on_whole_cluster
async def release(
    session: Session,
    apply: _Apply = False,
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Only here, and no queues. May be repeated.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Even while Sluice or Kueue is running.")] = False,
    config: OperatorConfig = None,
    output: ReportOutput = ReportFormat.TEXT,
) -> None:
    """Start all waiting work regardless of quota, and remove Sluice's finalizers. For after an uninstall."""
    from sluice.tools.migrate.release import Release, held_lease

    if apply and not force and (lease := await held_lease(session.client)):
        raise UserError(f"a controller holds the Lease {lease}: uninstall it first, or add --force")
    configuration = await session.configuration(config)
    report = await Release(session.client, configuration, apply=apply).run(namespaces or ())
    counts = [f"{what}: {count}" for what, count in report.done.items()]
    with json_report(
        output, dryRun=not apply, changes=report.done, remarks=report.remarks, failures=report.failures
    ):
        for line in (*counts, *report.remarks, *report.failures):
            print(printable(line))
        if report.failures:
            raise UserError(f"{len(report.failures)} objects could not be freed")
        if not report.done:
            print("Nothing else is held." if report.remarks else "Nothing is held.")
        elif not apply:
            print(_DRY_RUN)
