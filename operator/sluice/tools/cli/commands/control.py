"""`sluice stop`, `resume` and `delete`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS, Resource
from sluice.errors import UserError
from sluice.tools.cli import nouns
from sluice.tools.cli.connection import AllNamespaces, Selector, Session, on_cluster
from sluice.tools.cli.printing import DryRun, DryRunOption, WriteFlags, print_written, reference

if TYPE_CHECKING:
    from sluice.api.base import Obj

stop = nouns.verb("Stop a queue or a workload.")
resume = nouns.verb("Let a stopped queue or workload go on.")
delete = nouns.verb("Delete a queue, a flavor, or a workload with its job.")

_Target = tuple[Resource, "Obj"]


def _add_resume(resource: Resource) -> None:
    resumed = {"active": True} if resource is WORKLOADS else {"stopPolicy": "None"}

    @resume.command(nouns.noun(resource), help=f"Resume {resource.kind}s.")
    @on_cluster
    async def resume_objects(
        session: Session, change: WriteFlags, names: Annotated[list[str], nouns.names_of(resource)]
    ) -> None:
        await _switch(session, resource, names, resumed, "resumed", change)


def _add_stop(resource: Resource) -> None:
    @stop.command(nouns.noun(resource), help=f"Stop {resource.kind}s, and evict what they have admitted.")
    @on_cluster
    async def stop_queue(
        session: Session,
        change: WriteFlags,
        names: Annotated[list[str], nouns.names_of(resource)],
        keep: Annotated[
            bool, typer.Option("--keep-already-running", help="Let admitted work finish.")
        ] = False,
    ) -> None:
        spec = {"stopPolicy": "Hold" if keep else "HoldAndDrain"}
        await _switch(session, resource, names, spec, "stopped", change)


@stop.command("workload")
@on_cluster
async def stop_workload(
    session: Session, change: WriteFlags, names: Annotated[list[str], nouns.names_of(WORKLOADS)]
) -> None:
    """Evict Workloads, and keep them out of their queue. Running pods are deleted."""
    await _switch(session, WORKLOADS, names, {"active": False}, "stopped", change)


async def _switch(
    session: Session, resource: Resource, names: list[str], spec: "Obj", done: str, change: WriteFlags
) -> None:
    for obj in await nouns.get_or_list(session, resource, names):
        changed = obj | {"spec": obj.get("spec", {}) | spec}
        if change.dry_run is not DryRun.CLIENT:
            patch = {"metadata": {"uid": obj["metadata"]["uid"]}, "spec": spec}
            path, media = _path(resource, obj), "application/merge-patch+json"
            changed = await session.client.request(
                "PATCH", path, patch, params=change.dry_run.params, media=media
            )
        print_written(changed, done, change)


def _add_delete(resource: Resource) -> None:
    jobs = ", and the jobs that they stand for" * (resource is WORKLOADS)

    @delete.command(nouns.noun(resource), help=f"Delete {resource.kind}s{jobs}.")
    @on_cluster
    async def delete_objects(
        session: Session,
        names: Annotated[list[str] | None, nouns.names_of(resource)] = None,
        everything: Annotated[bool, typer.Option("--all", help="All of them.")] = False,
        all_namespaces: AllNamespaces = False,
        selector: Selector = "",
        yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting jobs.")] = False,
        dry_run: DryRunOption = DryRun.NONE,
    ) -> None:
        if bool(names) + everything + bool(selector.strip()) != 1:
            raise UserError("say which to delete with one of: names, --selector, --all")
        found = await nouns.get_or_list(session, resource, names, selector, all_namespaces)
        targets = (
            await _with_owners(session, found)
            if resource is WORKLOADS
            else [(resource, obj) for obj in found]
        )
        if not targets:
            print(f"No {resource.plural} found.", file=sys.stderr)
        if (
            (others := [obj for kind, obj in targets if kind is not resource])
            and not yes
            and dry_run is DryRun.NONE
        ):
            _ask(others)
        for kind, obj in targets:
            await _delete(session, kind, obj, dry_run)


async def _with_owners(session: Session, workloads: list["Obj"]) -> list[_Target]:
    """A Workload that has an owner would only be made again. It goes when the owner does."""
    from sluice.tools.objects.ownership import OwnerResolver, owners_of

    resolver, targets = OwnerResolver(session.client), dict[str, _Target]()
    for obj in workloads:
        owners = [owner for each in owners_of(obj) if (owner := await resolver.owner(obj, each))]
        targets |= {target[1]["metadata"]["uid"]: target for target in owners or [(WORKLOADS, obj)]}
    return list(targets.values())


def _ask(owners: list["Obj"]) -> None:
    lines = (f"  {reference(obj)} in namespace {obj['metadata'].get('namespace')}" for obj in owners)
    print("This also deletes:", *lines, "Go on? [y/N] ", sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("nothing was deleted; --yes skips the question")


async def _delete(session: Session, resource: Resource, obj: "Obj", dry_run: DryRun) -> None:
    from sluice.kube.client import ApiError

    options: Obj = {"propagationPolicy": "Background", "preconditions": {"uid": obj["metadata"]["uid"]}}
    try:
        if dry_run is not DryRun.CLIENT:
            # With a body, the API server reads no options from the query.
            checked = {"dryRun": ["All"]} if dry_run is DryRun.SERVER else {}
            await session.client.request("DELETE", _path(resource, obj), options | checked)
    except ApiError as error:
        if not error.stale:
            raise
    print_written(obj, "deleted", WriteFlags(dry_run))


def _path(resource: Resource, obj: "Obj") -> str:
    return resource.path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


for _resource in (CLUSTER_QUEUES, LOCAL_QUEUES):
    _add_stop(_resource)
for _resource in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS):
    _add_resume(_resource)
for _resource in nouns.KUEUE_KINDS:
    _add_delete(_resource)
