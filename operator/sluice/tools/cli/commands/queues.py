"""`sluice queues`, which checks, converts and saves YuniKorn's queues.yaml."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api.keys import USUAL_NAMESPACE
from sluice.errors import as_user_error
from sluice.tools.cli.connection import Session, on_whole_cluster
from sluice.tools.cli.printing import (
    ObjectOutput,
    ReportFormat,
    ReportOutput,
    print_json,
    print_manifests,
    print_warning,
)

if TYPE_CHECKING:
    from sluice.translate.yunikorn.tree import QueueTree

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with YuniKorn's queues.yaml.")

_File = Annotated[Path, typer.Argument(metavar="FILE", help="A queues.yaml, or a ConfigMap that holds one.")]


@app.command()
def check(file: _File, output: ReportOutput = ReportFormat.TEXT) -> None:
    """Validate a queues.yaml. Needs no cluster."""
    _, tree, warnings = _read(file)
    leaves = sum(not queue.parent for queue in tree.queues.values())
    if output is ReportFormat.JSON:
        numbers = {"queues": len(tree.queues), "leaves": leaves, "placementRules": len(tree.rules)}
        print_json({"file": str(file), **numbers, "warnings": warnings})
        return
    counts = f"Queues: {len(tree.queues)}, leaves: {leaves}, placement rules: {len(tree.rules)}"
    print(f"{file} is valid. {counts}.")


@app.command()
def convert(file: _File, output: ObjectOutput = None) -> None:
    """Print a queues.yaml as Cohorts and ClusterQueues, and list what has no equivalent."""
    from sluice.translate.yunikorn import quotas

    _, tree, _ = _read(file)
    print_manifests(quotas.to_kueue_objects(tree), output)
    for note in quotas.conversion_losses(tree):
        print(f"no equivalent: {note}", file=sys.stderr)


@app.command()
@on_whole_cluster
async def save(
    session: Session,
    file: _File,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where the ConfigMap is.")
    ] = USUAL_NAMESPACE,
) -> None:
    """Write a queues.yaml to the ConfigMap yunikorn-configs. Refuses while hot refresh is on."""
    from sluice.api.resources import CONFIG_MAPS
    from sluice.api.writes import Update
    from sluice.kube.client import perform
    from sluice.translate.yunikorn import configmaps

    client, (text, _, _) = session.client, _read(file)
    maps = [found for name in configmaps.NAMES if (found := await client.get(CONFIG_MAPS, namespace, name))]
    with as_user_error(f"cannot save in namespace {namespace}"):
        target, patch = configmaps.save_patch(maps, text)
    await perform(client, Update(CONFIG_MAPS, target, patch))
    print(f"Saved {file} to the ConfigMap {namespace}/{configmaps.CONFIGS}.")


def _read(file: Path) -> "tuple[str, QueueTree, list[str]]":
    from sluice.translate.yunikorn.configmaps import read_file

    text, tree, warnings = read_file(file)
    for warning in warnings:
        print_warning(warning)
    return text, tree, warnings
