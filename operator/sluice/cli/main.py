"""The `sluice` command. Commands import their machinery when they run, so that `--help` is quick."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from sluice.cli import admin, explain, importer, queues, run, sandbox, simulate
from sluice.errors import UserError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)
app.command()(explain.explain)
app.command()(simulate.simulate)
app.command()(simulate.snapshot)
app.command("import", cls=importer.GoFlags)(importer.import_pods)
app.command()(admin.migrate)
app.command()(admin.doctor)
app.command()(admin.release)
app.command()(sandbox.sandbox)
app.add_typer(queues.app, name="queues")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sluice {metadata.version('sluice-operator')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Admit batch work on Kubernetes against quota."""


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"sluice: {error}", file=sys.stderr)
        sys.exit(1)
