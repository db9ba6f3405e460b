"""`sluice explain`."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from sluice.errors import UserError
from sluice.tools.cli.connection import OperatorConfig, Session, on_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput, slow_read_notice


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
    from sluice.scheduler.types import Key
    from sluice.tools.explain.inquiry import Inquiry
    from sluice.tools.explain.targets import parse_target
    from sluice.tools.explain.text import as_text

    if bool(target) == bool(filename):
        raise UserError("give either KIND/NAME or -f FILE")
    client, namespace = session.client, session.namespace
    configuration = await session.configuration(config)
    named = parse_target("/".join(target), configuration) if target else None
    inquiry = await Inquiry.open(client, configuration, time.time())
    with slow_read_notice():
        if named:
            answers = [await inquiry.about(named[0], Key(namespace, named[1]))]
        else:
            assert filename
            path = Path("/dev/stdin") if str(filename) == "-" else filename
            answers = await inquiry.about_file(path, namespace)
    if output is ReportFormat.JSON:
        dumped = [answer.model_dump(by_alias=True) for answer in answers]
        print(json.dumps(dumped[0] if len(dumped) == 1 else dumped, indent=2))
    else:
        print("\n\n".join(map(as_text, answers)))
