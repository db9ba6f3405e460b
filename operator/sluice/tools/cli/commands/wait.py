"""`sluice wait`."""

import math
import sys
import time
from typing import Annotated

import typer

from sluice.errors import UserError, as_user_error
from sluice.text import printable
from sluice.tools.cli.connection import Session, on_cluster
from sluice.tools.cli.printing import reference

_TIMED_OUT = 124  # the exit status of timeout(1)


@on_cluster
async def wait(
    session: Session,
    targets: Annotated[list[str], typer.Argument(metavar="TYPE/NAME", help="Such as job/train.")],
    wanted: Annotated[
        str,
        typer.Option(
            "--for",
            metavar="STATE",
            help="quotareserved, admitted, podsready, evicted, finished or succeeded; for a queue, active.",
        ),
    ] = "admitted",
    time_limit: Annotated[
        str, typer.Option("--timeout", metavar="DURATION", help="Such as 90s or 2h. By default, none.")
    ] = "",
) -> None:
    """Wait for work to be admitted or to finish. Exits with 1 if it never will, and 124 on a timeout."""
    from sluice.api.scalars import parse_span
    from sluice.tools.objects.ownership import OwnerResolver
    from sluice.tools.objects.waiter import STATES, Waiter

    if (state := wanted.lower().removeprefix("condition=")) not in STATES:
        raise UserError(f"--for must be one of {', '.join(STATES)}, not {wanted!r}")
    with as_user_error("--timeout"):
        deadline = time.monotonic() + parse_span(time_limit) if time_limit else math.inf
    if "/" not in targets[0] and len(targets) > 1:
        targets = [f"{targets[0]}/{name}" for name in targets[1:]]
    resolver = OwnerResolver(session.client)
    for resource, obj in [await resolver.find(target, session.namespace) for target in targets]:
        waiter = Waiter(session.client, resource, obj, state)
        try:
            await waiter.wait(deadline - time.monotonic())
        except UserError as error:
            raise UserError(printable(f"{reference(obj)} will not be {state}: {error}")) from None
        except TimeoutError as cause:
            message = f"sluice: timed out, and {reference(obj)} is not {state}: {cause}"
            print(printable(message), file=sys.stderr)
            raise typer.Exit(_TIMED_OUT) from None
        print(f"{reference(obj)} {state}", flush=True)
