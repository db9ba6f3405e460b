"""`sluice list`, which is also `sluice get`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api import resources as kinds
from sluice.api.resources import Resource
from sluice.errors import UserError
from sluice.tools.cli import nouns
from sluice.tools.cli.connection import AllNamespaces, OperatorConfig, Selector, Session, on_cluster
from sluice.tools.cli.printing import ObjectFormat, ObjectOutput, print_objects, slow_read_notice, table

if TYPE_CHECKING:
    from sluice.api.base import Obj
    from sluice.scheduler.types import Key
    from sluice.tools.explain.explanation import Explanation

app = nouns.verb("List queues, flavors, workloads or a job's pods.")

_STATUSES = ("all", "pending", "quotareserved", "admitted", "deactivated", "finished")
_Names = list[str] | None
_ClusterQueue = Annotated[
    str, nouns.queue_option(kinds.CLUSTER_QUEUES, "-c", "Only those of this ClusterQueue.")
]
_LocalQueue = Annotated[str, nouns.queue_option(kinds.LOCAL_QUEUES, "-q", "Only those of this LocalQueue.")]
_For = Annotated[str, typer.Option("--for", metavar="TYPE[.GROUP]/NAME", help="Only those of this object.")]


@dataclass(frozen=True)
class _ListFlags:
    """The flags that every noun of `list` has."""

    selector: Selector = ""
    field_selector: Annotated[str, typer.Option(help="By fields, such as metadata.name=a.")] = ""
    output: ObjectOutput = None
    no_headers: Annotated[bool, typer.Option("--no-headers", help="Leave out the first line.")] = False

    @property
    def tabular(self) -> bool:
        return self.output in (None, ObjectFormat.WIDE)


@dataclass(frozen=True)
class _Listing:
    session: Session
    flags: _ListFlags
    resource: Resource
    names: _Names
    all_namespaces: bool = False

    @property
    def namespace(self) -> str:
        return self.session.scope(self.all_namespaces) if self.resource.namespaced else ""

    async def fetch(self) -> list["Obj"]:
        labels, fields = self.flags.selector, self.flags.field_selector
        return await nouns.get_or_list(
            self.session, self.resource, self.names, labels, self.all_namespaces, fields
        )

    def show(self, objects: Sequence["Obj"], answers: "Mapping[Key, Explanation] | None" = None) -> None:
        from sluice.tools.objects.columns import rows

        output = self.flags.output
        if output and not self.flags.tabular:
            print_objects(objects, output, single=len(self.names or ()) == len(objects) == 1)
        elif objects:
            cells = rows(objects, answers or {}, wide=bool(output), namespaces=self.all_namespaces)
            print(*table(cells, headers=not self.flags.no_headers), sep="\n")
        else:
            where = f" in namespace {self.namespace}" if self.namespace else ""
            print(f"No {self.resource.plural} found{where}.", file=sys.stderr)


@app.command()
@on_cluster
async def clusterqueue(
    session: Session,
    flags: _ListFlags,
    names: Annotated[_Names, nouns.names_of(kinds.CLUSTER_QUEUES)] = None,
    active: Annotated[
        str, typer.Option(metavar="[true|false]", help="Only those that admit, or do not.")
    ] = "",
) -> None:
    """List ClusterQueues."""
    from sluice.tools.objects.columns import is_active

    if active.lower() not in ("", "true", "false"):
        raise UserError(f"--active must be true or false, not {active!r}")
    listing = _Listing(session, flags, kinds.CLUSTER_QUEUES, names)
    listing.show([obj for obj in await listing.fetch() if active.lower() in ("", is_active(obj))])


@app.command()
@on_cluster
async def localqueue(
    session: Session,
    flags: _ListFlags,
    names: Annotated[_Names, nouns.names_of(kinds.LOCAL_QUEUES)] = None,
    clusterqueue: _ClusterQueue = "",
    all_namespaces: AllNamespaces = False,
) -> None:
    """List LocalQueues."""
    listing = _Listing(session, flags, kinds.LOCAL_QUEUES, names, all_namespaces)
    found = await listing.fetch()
    listing.show([obj for obj in found if clusterqueue in ("", obj.get("spec", {}).get("clusterQueue"))])


@app.command()
@on_cluster
async def resourceflavor(
    session: Session, flags: _ListFlags, names: Annotated[_Names, nouns.names_of(kinds.FLAVORS)] = None
) -> None:
    """List ResourceFlavors."""
    listing = _Listing(session, flags, kinds.FLAVORS, names)
    listing.show(await listing.fetch())


@app.command()
@on_cluster
async def workload(
    session: Session,
    flags: _ListFlags,
    names: Annotated[_Names, nouns.names_of(kinds.WORKLOADS)] = None,
    clusterqueue: _ClusterQueue = "",
    localqueue: _LocalQueue = "",
    status: Annotated[_Names, typer.Option(metavar=f"[{'|'.join(_STATUSES)}]", help="Repeatable.")] = None,
    target: _For = "",
    all_namespaces: AllNamespaces = False,
    config: OperatorConfig = None,
) -> None:
    """List Workloads, with the position, reason and estimated start of those that wait."""
    from sluice.tools.explain.explanation import NO_RIGHTS, order_of
    from sluice.tools.objects import columns, manifests, workload_positions
    from sluice.tools.objects.ownership import OwnerResolver
    from sluice.translate.records import key_of

    statuses = {each.lower() for each in manifests.items(status)} or {"all"}
    if unknown := statuses.difference(_STATUSES):
        raise UserError(f"--status must be one of {', '.join(_STATUSES)}, not {min(unknown)!r}")
    client, listing = session.client, _Listing(session, flags, kinds.WORKLOADS, names, all_namespaces)
    found = [obj for obj in await listing.fetch() if statuses & {"all", columns.workload_status(obj).lower()}]
    found = [obj for obj in found if localqueue in ("", obj["spec"].get("queueName"))]
    if target:
        resolver = OwnerResolver(client)
        found = await resolver.related(target, listing.namespace, found, resolver.workloads)
    queues = await workload_positions.cluster_queues(client, found, listing.namespace)
    found = [obj for obj in found if clusterqueue in ("", queues[key_of(obj)])]
    answers = {}
    if flags.tabular:
        with slow_read_notice():
            answers = await workload_positions.explain(client, await session.configuration(config), found)
        for key, answer in answers.items():
            answer.cluster_queue = queues[key] or answer.cluster_queue
        found.sort(key=lambda obj: order_of(answers[key_of(obj)]))
        if any(answer.estimate == NO_RIGHTS for answer in answers.values()):
            print("Positions and estimates need the right to list the whole cluster.", file=sys.stderr)
    listing.show(found, answers)


@app.command()
@on_cluster
async def pod(
    session: Session, flags: _ListFlags, target: _For, all_namespaces: AllNamespaces = False
) -> None:
    """List the pods of a job of any kind, or of a Workload."""
    from sluice.tools.objects.ownership import OwnerResolver

    resolver = OwnerResolver(session.client)
    listing = _Listing(session, flags, kinds.PODS, None, all_namespaces)
    listing.show(await resolver.related(target, listing.namespace, await listing.fetch(), resolver.pods))
