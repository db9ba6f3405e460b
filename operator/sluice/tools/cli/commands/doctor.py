"""`sluice doctor`."""

from typing import Annotated

import typer

from sluice.text import printable
from sluice.tools.cli.connection import OperatorConfig, Session, on_whole_cluster, read_configuration
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json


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
    config: OperatorConfig = None,
) -> None:
    """Check an installation, and say how to fix what is wrong. Exits with 1 on an error."""
    from sluice.tools.doctor.checks import examine

    results = await examine(
        session.client, namespace, stuck_after, read_configuration(config) if config else None
    )
    rows = [{"check": check, **finding._asdict()} for check, found in results.items() for finding in found]
    if output is ReportFormat.JSON:
        print_json({"checks": list(results), "findings": rows})
    else:
        for check, found in results.items():
            lines = [
                f"{f.level:<8} {check}: {printable(f.problem)}\n{'':<8} fix: {printable(f.fix)}"
                for f in found
            ]
            print("\n".join(lines) or f"{'ok':<8} {check}")
    if any(row["level"] == "error" for row in rows):
        raise typer.Exit(1)
