"""`sluice wait`."""

import sys
from typing import Annotated

import typer

from sluice.errors import UserError
from sluice.text import printable
from sluice.tools.cli.connection import Session, on_cluster
from sluice.tools.cli.printing import reference

_TIMED_OUT = 124  # as timeout(1) exits


@on_cluster
async def wait(
    session: Session,
    targets: Annotated[list[str], typer.Argument(metavar="TYPE/NAME", help="Such as job/train.")],
    goal: Annotated[
        str,
        typer.Option(
            "--for",
            metavar="STATE",
            help="quotareserved, admitted, podsready, evicted, finished or succeeded; for a queue, active.",
        ),
    ] = "admitted",
    patience: Annotated[
        str, typer.Option("--timeout", metavar="DURATION", help="Such as 90s or 2h. By default, none.")
    ] = "",
) -> None:
    """Wait for work to be admitted or to finish. Exits with 1 if it never will, and 124 on a timeout."""
    import asyncio

    from sluice.api.durations import parse_span
    from sluice.tools.objects.ownership import OwnerResolver
    from sluice.tools.objects.waiter import STATES, Waiter

    if (state := goal.lower().removeprefix("condition=")) not in STATES:
        raise UserError(f"--for must be one of {', '.join(STATES)}, not {goal!r}")
    try:
        deadline = asyncio.get_running_loop().time() + parse_span(patience) if patience else None
    except ValueError as error:
        raise UserError(f"--timeout: {error}") from None
    if "/" not in targets[0] and len(targets) > 1:
        targets = [f"{targets[0]}/{name}" for name in targets[1:]]
    resolver = OwnerResolver(session.client)
    for resource, obj in [await resolver.find(target, session.namespace) for target in targets]:
        waiter = Waiter(session.client, resource, obj, state)
        try:
            met = await waiter.wait(deadline)
        except UserError as error:
            raise UserError(printable(f"{reference(obj)} will not be {state}: {error}")) from None
        if not met:
            print(
                printable(f"sluice: timed out, and {reference(obj)} is not {state}: {waiter.last_message}"),
                file=sys.stderr,
            )
            raise typer.Exit(_TIMED_OUT)
        print(f"{reference(obj)} {state}", flush=True)
