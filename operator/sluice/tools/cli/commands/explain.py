"""`sluice explain`."""

from pathlib import Path
from typing import Annotated

import typer

from sluice.errors import UserError
from sluice.tools.cli.connection import OperatorConfig, Session, on_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json, slow_read_notice


@on_cluster
async def explain(
    session: Session,
    target: Annotated[
        list[str] | None, typer.Argument(metavar="[KIND/NAME]", help="Such as job/train.")
    ] = None,
    filename: Annotated[
        Path | None,
        typer.Option("--filename", "-f", help="Work that is not submitted yet; - is standard input."),
    ] = None,
    output: ReportOutput = ReportFormat.TEXT,
    config: OperatorConfig = None,
) -> None:
    """Say why work waits and when it will start. Changes nothing."""
    from sluice.tools.explain.text import as_text

    if bool(target) == bool(filename):
        raise UserError("give either KIND/NAME or -f FILE")
    inquiry, namespace = session.inquiry(config), session.namespace
    with slow_read_notice():
        if target:
            answers = [await inquiry.about("/".join(target), namespace)]
        else:
            assert filename
            path = Path("/dev/stdin") if str(filename) == "-" else filename
            answers = await inquiry.about_file(path, namespace)
    if output is ReportFormat.JSON:
        dumped = [answer.model_dump(by_alias=True) for answer in answers]
        print_json(dumped[0] if len(dumped) == 1 else dumped)
    else:
        print("\n\n".join(map(as_text, answers)))
