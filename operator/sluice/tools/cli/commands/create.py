"""`sluice create`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from sluice.api import resources as kinds
from sluice.api.resources import Resource
from sluice.errors import UserError
from sluice.tools.cli import nouns, printing
from sluice.tools.cli.connection import Session, on_cluster
from sluice.tools.cli.printing import DryRun, WriteFlags

if TYPE_CHECKING:
    from sluice.api.base import Obj

app = nouns.verb("Create a queue or a flavor.")

_Name = Annotated[str, typer.Argument(metavar="NAME")]
_QUOTAS = "FLAVOR:RESOURCE=AMOUNT;..."
_Many = list[str] | None


def _many(metavar: str, summary: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{summary} Repeat it, or separate with commas.")


def _one_of(choices: str, summary: str, *names: str) -> Any:
    return typer.Option(*names, metavar=f"[{choices}]", help=summary)


@app.command()
@on_cluster
async def clusterqueue(
    session: Session,
    flags: WriteFlags,
    name: _Name,
    cohort: Annotated[str, typer.Option(help="The cohort in which it borrows and lends.")] = "",
    strategy: Annotated[
        str, _one_of("BestEffortFIFO|StrictFIFO", "Its order.", "--queuing-strategy", "--queueing-strategy")
    ] = "",
    namespace_selector: Annotated[_Many, _many("KEY=VALUE", "Who may use it; by default, all.")] = None,
    nominal_quota: Annotated[_Many, _many(_QUOTAS, "Its own quota.")] = None,
    borrowing_limit: Annotated[_Many, _many(_QUOTAS, "The most that it borrows.")] = None,
    lending_limit: Annotated[_Many, _many(_QUOTAS, "The most that it lends.")] = None,
    reclaim_within_cohort: Annotated[str, _one_of("Never|LowerPriority|Any", "Which borrowers yield.")] = "",
    preemption_within_cluster_queue: Annotated[
        str, _one_of("Never|LowerPriority|LowerOrNewerEqualPriority", "Which of its own workloads yield.")
    ] = "",
) -> None:
    """Create a ClusterQueue."""
    from sluice.tools.objects import manifests

    labels = manifests.pairs("--namespace-selector", namespace_selector)
    policy = {
        "reclaimWithinCohort": reclaim_within_cohort,
        "withinClusterQueue": preemption_within_cluster_queue,
    }
    spec = {
        "cohortName": cohort,
        "queueingStrategy": strategy,
        "preemption": manifests.without_empty(policy),
        "resourceGroups": manifests.resource_groups(nominal_quota, borrowing_limit, lending_limit),
    }
    # An empty selector selects every namespace, whereas a missing one selects none.
    spec = manifests.without_empty(spec) | {"namespaceSelector": {"matchLabels": labels} if labels else {}}
    await _create(session, kinds.CLUSTER_QUEUES, name, spec, flags)


@app.command()
@on_cluster
async def localqueue(
    session: Session,
    flags: WriteFlags,
    name: _Name,
    clusterqueue: Annotated[str, nouns.queue_option(kinds.CLUSTER_QUEUES, "-c", "Whose quota it uses.")],
    ignore_unknown_cq: Annotated[
        bool, typer.Option("--ignore-unknown-cq", "-i", help="Do not check that the ClusterQueue exists.")
    ] = False,
) -> None:
    """Create a LocalQueue."""
    checked = clusterqueue and not ignore_unknown_cq and flags.dry_run is not DryRun.CLIENT
    if checked and await session.client.get(kinds.CLUSTER_QUEUES, "", clusterqueue) is None:
        raise UserError(f"ClusterQueue {clusterqueue} does not exist: create it, or add --ignore-unknown-cq")
    await _create(session, kinds.LOCAL_QUEUES, name, {"clusterQueue": clusterqueue}, flags)


@app.command()
@on_cluster
async def resourceflavor(
    session: Session,
    flags: WriteFlags,
    name: _Name,
    node_labels: Annotated[_Many, _many("KEY=VALUE", "The labels of its nodes.")] = None,
    node_taints: Annotated[_Many, _many("KEY[=VALUE]:EFFECT", "What work must tolerate.")] = None,
    tolerations: Annotated[_Many, _many("KEY[=VALUE][:EFFECT]", "Added to admitted pods.")] = None,
) -> None:
    """Create a ResourceFlavor."""
    from sluice.tools.objects import manifests

    spec = {
        "nodeLabels": manifests.pairs("--node-labels", node_labels),
        "nodeTaints": manifests.taints(node_taints),
        "tolerations": manifests.tolerations(tolerations),
    }
    await _create(session, kinds.FLAVORS, name, manifests.without_empty(spec), flags)


async def _create(session: Session, resource: Resource, name: str, spec: "Obj", flags: WriteFlags) -> None:
    from sluice.tools.objects import manifests

    obj = manifests.manifest(resource, name, spec, session.namespace)
    if flags.dry_run is not DryRun.CLIENT:
        await session.client.require(resource)
        session.client.on_warning = printing.print_warning
        obj = await session.client.create(resource, obj, dry_run=flags.dry_run is DryRun.SERVER)
    printing.print_written(obj, "created", flags)
