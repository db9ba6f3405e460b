"""The table of commands, and the entry points of `sluice` and of its kubectl plugin."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from sluice.errors import UserError
from sluice.tools.cli.commands import (
    control,
    create,
    dashboard,
    defragment,
    describe,
    doctor,
    explain,
    history,
    importer,
    init,
    kubectl,
    listing,
    migrate,
    queues,
    reserve,
    run,
    sandbox,
    simulate,
    usage,
    wait,
)
from sluice.tools.cli.connection import FlagsAnywhere
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json

app = typer.Typer(
    cls=FlagsAnywhere, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(init.init)
app.command()(dashboard.tree)
app.command()(explain.explain)
app.command()(defragment.defragment)
app.command()(wait.wait)
app.command()(reserve.reserve)
app.command()(usage.usage)
app.command()(history.history)
app.command()(dashboard.dashboard)
app.command()(run.run)
app.command()(simulate.simulate)
app.command()(simulate.snapshot)
app.command("import", cls=importer.GoFlags)(importer.import_pods)
app.command()(migrate.migrate)
app.command()(doctor.doctor)
app.command()(migrate.release)
app.command()(sandbox.sandbox)
app.command()(kubectl.completion)
for _verb in ("edit", "patch"):
    app.command(_verb, context_settings=kubectl.UNPARSED)(kubectl.passthrough(_verb))
app.add_typer(create.app, name="create")
app.add_typer(listing.app, name="list")
app.add_typer(listing.app, name="get", hidden=True)
app.add_typer(describe.app, name="describe")
app.add_typer(control.stop, name="stop")
app.add_typer(control.resume, name="resume")
app.add_typer(control.delete, name="delete")
app.add_typer(queues.app, name="queues")


@app.command()
def version(output: ReportOutput = ReportFormat.TEXT) -> None:
    """Print the version."""
    number = metadata.version("sluice-operator")
    if output is ReportFormat.JSON:
        print_json({"version": number})
    else:
        print(f"sluice {number}")


def _print_version(wanted: bool) -> None:
    if wanted:
        version()
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Admit batch work on Kubernetes against quota."""


def main(name: str = "sluice") -> None:
    try:
        app(prog_name=name)
    except UserError as error:
        print(f"sluice: {error}", file=sys.stderr)
        sys.exit(1)


def plugin() -> None:
    main("kubectl sluice")


def plugin_completion() -> None:
    kubectl.complete_plugin(app)
