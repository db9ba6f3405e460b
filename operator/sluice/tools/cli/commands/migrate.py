"""`sluice migrate`, `sluice doctor` and `sluice release`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.errors import UserError
from sluice.text import printable
from sluice.tools.cli.connection import OperatorConfig, Session, on_whole_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput

if TYPE_CHECKING:
    from collections.abc import Sequence

    from sluice.api.config import Configuration
    from sluice.tools.migrate.migration import Migration, MigrationStep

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
    patience: Annotated[
        float, typer.Option("--timeout", min=0, help="Seconds to wait for Kueue to stop or Sluice to start.")
    ] = 600,
    config: OperatorConfig = None,
    back: Annotated[
        bool,
        typer.Option("--back", help="The other way: prepare the work for Kueue, once Sluice is uninstalled."),
    ] = False,
) -> None:
    """Take over from a live Kueue. Nothing that runs is disturbed."""
    if back:
        await _go_back(session, apply, allow_unsupported)
        return
    from sluice.tools.cli.configuration import of_operator
    from sluice.tools.migrate.migration import Migration

    migration = await Migration.read(session.client, patience)
    if not migration.definitions:
        raise UserError("this cluster has none of Kueue's CRDs, so there is nothing to take over")
    if not (steps := migration.steps()):
        print("Nothing is left to do.")
        return
    obstacles = _describe(migration, await of_operator(session.client, config), allow_unsupported)
    if not (migration.namespace or migration.address or local):
        obstacles.append("Sluice is not installed: install its chart first, which is safe beside Kueue")
    if apply and not obstacles:
        print(f"Saved a backup in {migration.save(backup_dir)}")
    await _take(steps, obstacles, apply)
    print("Sluice has taken over. Check it with `sluice doctor`." if apply else _DRY_RUN)


async def _go_back(session: Session, apply: bool, allow_unsupported: bool) -> None:
    from sluice.tools.migrate.rollback import Rollback

    rollback = await Rollback.read(session.client)
    obstacles, unsupported = [], list(rollback.unsupported())
    for work in unsupported:
        print(printable(f"Kueue does not know, and may delete: {work}"))
    if unsupported and not allow_unsupported:
        obstacles.append("let that work finish first (--allow-unsupported goes on)")
    if apply and rollback.installed:
        obstacles.append("Sluice's webhooks are still registered: uninstall it first")
    await _take(rollback.steps(), obstacles, apply)
    print("The work is ready for Kueue. Start it now." if apply else _DRY_RUN)


async def _take(steps: "Sequence[MigrationStep]", obstacles: list[str], apply: bool) -> None:
    """Lists the steps, and runs each if nothing stands in the way."""
    for number, step in enumerate(steps, 1):
        print(f"{number}. {step.description}", flush=True)
        if apply and not obstacles:
            try:
                await step.run()
            except UserError as error:
                raise UserError(f"step {number} failed, and a rerun goes on from there: {error}") from error
    if obstacles:
        raise UserError(f"nothing was changed: {'; '.join(obstacles)}")


def _describe(migration: "Migration", configuration: "Configuration", allow_unsupported: bool) -> list[str]:
    """Returns what stands in the way."""
    from sluice.tools.migrate.unsupported import in_configuration

    counts = ", ".join(f"{len(found)} {kind}" for kind, found in migration.objects.items() if found)
    print(f"Objects that stay as they are: {counts or 'none'}")
    for text in migration.kueue.configurations:
        print("Kueue has a Configuration. Give Sluice the same one, as the chart's `config`.")
        for remark in in_configuration(text):
            print(f"  {remark}")
    obstacles, unsupported = list(migration.obstacles()), migration.unsupported(configuration)
    for feature in unsupported:
        print(printable(f"Not supported: {feature}"))
    if unsupported and not allow_unsupported:
        obstacles.append("features that Sluice does not support are in use (--allow-unsupported goes on)")
    return obstacles


@on_whole_cluster
async def doctor(
    session: Session,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Sluice's own. By default, where its webhooks are."),
    ] = None,
    stuck_after: Annotated[
        float, typer.Option(min=0, help="Seconds after which an object counts as stuck.")
    ] = 300,
    output: ReportOutput = ReportFormat.TEXT,
) -> None:
    """Check an installation, and say how to fix what is wrong. Exits with 1 on an error."""
    from sluice.tools.doctor.checks import Doctor

    results = await Doctor(session.client, namespace, stuck_after).examine()
    rows = [{"check": check, **finding._asdict()} for check, found in results.items() for finding in found]
    if output is ReportFormat.JSON:
        print(json.dumps({"checks": list(results), "findings": rows}, indent=2))
    else:
        for check, found in results.items():
            lines = [f"{f.level:<8} {check}: {printable(f.problem)}\n{'':<8} fix: {f.fix}" for f in found]
            print("\n".join(lines) or f"{'ok':<8} {check}")
    if any(row["level"] == "error" for row in rows):
        raise typer.Exit(1)


@on_whole_cluster
async def release(
    session: Session,
    apply: _Apply = False,
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Only here, and no queues. May be repeated.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Even while Sluice or Kueue is running.")] = False,
    config: OperatorConfig = None,
) -> None:
    """Start all waiting work regardless of quota, and remove Sluice's finalizers. For after an uninstall."""
    from sluice.tools.cli.configuration import of_operator
    from sluice.tools.migrate.release import Release, held_lease

    client = session.client
    if apply and not force and (lease := await held_lease(client)):
        raise UserError(f"a controller holds the Lease {lease}: uninstall it first, or add --force")
    report = await Release(client, await of_operator(client, config), apply=apply).run(namespaces or ())
    for line in (
        *(f"{what}: {count}" for what, count in report.done.items()),
        *report.remarks,
        *report.failures,
    ):
        print(printable(line))
    if report.failures:
        raise UserError(f"{len(report.failures)} objects could not be freed")
    if not report.done:
        print("Nothing else is held." if report.remarks else "Nothing is held.")
    elif not apply:
        print(_DRY_RUN)
