"""`sluice wait`."""

import math
import sys
import time
from typing import Annotated

import typer

from sluice.errors import UserError, as_user_error
from sluice.text import printable
from sluice.tools.cli.connection import Session, on_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json, reference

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
    output: ReportOutput = ReportFormat.TEXT,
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
    found = [await resolver.find(target, session.namespace) for target in targets]
    waiters = [Waiter(session.client, resource, obj, state) for resource, obj in found]
    results = [{"subject": reference(obj), "result": "NotChecked", "message": ""} for _, obj in found]
    try:
        for waiter, result in zip(waiters, results, strict=True):
            subject = result["subject"]
            try:
                await waiter.wait(deadline - time.monotonic())
            except UserError as error:
                result.update(result="Failed", message=str(error))
                raise UserError(printable(f"{subject} will not be {state}: {error}")) from None
            except TimeoutError as cause:
                result.update(result="TimedOut", message=str(cause))
                print(printable(f"sluice: timed out, and {subject} is not {state}: {cause}"), file=sys.stderr)
                raise typer.Exit(_TIMED_OUT) from None
            result.update(result="Reached")
            if output is ReportFormat.TEXT:
                print(f"{subject} {state}", flush=True)
    finally:
        if output is ReportFormat.JSON:
            print_json({"for": state, "items": results})
