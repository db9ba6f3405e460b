"""`sluice explain`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.errors import UserError

if TYPE_CHECKING:
    from sluice.explain.answer import Answer


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def explain(
    target: Annotated[
        list[str] | None, typer.Argument(metavar="[KIND/NAME]", help="Such as job/train.")
    ] = None,
    filename: Annotated[
        Path | None,
        typer.Option("--filename", "-f", help="Work that is not submitted yet; - is standard input."),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Instead of the context's.")
    ] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="What to print.")] = Output.TEXT,
    config: Annotated[Path | None, typer.Option(help="The operator's Configuration.")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(help="Instead of $KUBECONFIG.")] = None,
    context: Annotated[str | None, typer.Option(help="Instead of the kubeconfig's current one.")] = None,
) -> None:
    """Say why work waits and when it will start. Changes nothing."""
    import asyncio
    import json
    import time

    from sluice.cli.configuration import of_operator
    from sluice.engine.model import Key
    from sluice.explain.inquiry import Inquiry
    from sluice.explain.targets import parse_target
    from sluice.explain.text import as_text
    from sluice.kube.client import Client
    from sluice.kube.credentials import Credentials

    if bool(target) == bool(filename):
        raise UserError("give either KIND/NAME or -f FILE")
    named = parse_target("/".join(target)) if target else None

    async def ask() -> "list[Answer]":
        credentials = Credentials(kubeconfig, context)
        where = namespace or credentials.namespace()
        async with Client(credentials) as client:
            inquiry = await Inquiry.open(client, await of_operator(client, config), time.time())
            if named:
                return [await inquiry.about(named[0], Key(where, named[1]))]
            assert filename
            return await inquiry.about_file(Path("/dev/stdin") if str(filename) == "-" else filename, where)

    answers = asyncio.run(ask())
    if output is Output.JSON:
        dumped = [answer.model_dump(by_alias=True) for answer in answers]
        print(json.dumps(dumped[0] if len(dumped) == 1 else dumped, indent=2))
    else:
        print("\n\n".join(map(as_text, answers)))
