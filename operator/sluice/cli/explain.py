"""`sluice explain`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sluice.cli.connection import OperatorConfig, Session, on_cluster
from sluice.errors import UserError


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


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
    output: Annotated[Output, typer.Option("--output", "-o", help="What to print.")] = Output.TEXT,
    config: OperatorConfig = None,
) -> None:
    """Say why work waits and when it will start. Changes nothing."""
    import json
    import time

    from sluice.cli.configuration import of_operator
    from sluice.engine.model import Key
    from sluice.explain.inquiry import Inquiry
    from sluice.explain.targets import parse_target
    from sluice.explain.text import as_text

    if bool(target) == bool(filename):
        raise UserError("give either KIND/NAME or -f FILE")
    named = parse_target("/".join(target)) if target else None
    client, where = session.client, session.namespace
    inquiry = await Inquiry.open(client, await of_operator(client, config), time.time())
    if named:
        answers = [await inquiry.about(named[0], Key(where, named[1]))]
    else:
        assert filename
        answers = await inquiry.about_file(Path("/dev/stdin") if str(filename) == "-" else filename, where)
    if output is Output.JSON:
        dumped = [answer.model_dump(by_alias=True) for answer in answers]
        print(json.dumps(dumped[0] if len(dumped) == 1 else dumped, indent=2))
    else:
        print("\n\n".join(map(as_text, answers)))
