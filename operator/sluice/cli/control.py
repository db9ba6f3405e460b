"""`sluice stop`, `resume`, `delete` and `wait`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS, Resource
from sluice.cli import nouns
from sluice.cli.connection import AllNamespaces, Selector, Session, on_cluster
from sluice.cli.printing import DryRun, DryRunOption, Format, Output, confirm, harmless, reference
from sluice.errors import UserError

if TYPE_CHECKING:
    from sluice.api.base import Obj

stop = nouns.verb("Stop a queue or a workload.")
resume = nouns.verb("Let a stopped queue or workload go on.")
delete = nouns.verb("Delete a queue, a flavor, or a workload with its job.")

_TIMED_OUT = 124  # as timeout(1) exits
_Target = tuple[Resource, "Obj"]


def _add_resume(resource: Resource) -> None:
    resumed = {"active": True} if resource is WORKLOADS else {"stopPolicy": "None"}

    @resume.command(nouns.noun(resource), help=f"Resume {resource.kind}s.")
    @on_cluster
    async def resume_objects(
        session: Session,
        names: Annotated[list[str], nouns.names_of(resource)],
        dry_run: DryRunOption = DryRun.NONE,
        output: Output = None,
    ) -> None:
        await _switch(session, resource, names, resumed, "resumed", dry_run, output)


def _add_stop(resource: Resource) -> None:
    @stop.command(nouns.noun(resource), help=f"Stop {resource.kind}s, and evict what they have admitted.")
    @on_cluster
    async def stop_queue(
        session: Session,
        names: Annotated[list[str], nouns.names_of(resource)],
        keep: Annotated[
            bool, typer.Option("--keep-already-running", help="Let admitted work finish.")
        ] = False,
        dry_run: DryRunOption = DryRun.NONE,
        output: Output = None,
    ) -> None:
        spec = {"stopPolicy": "Hold" if keep else "HoldAndDrain"}
        await _switch(session, resource, names, spec, "stopped", dry_run, output)


@stop.command("workload")
@on_cluster
async def stop_workload(
    session: Session,
    names: Annotated[list[str], nouns.names_of(WORKLOADS)],
    dry_run: DryRunOption = DryRun.NONE,
    output: Output = None,
) -> None:
    """Evict Workloads, and keep them out of their queue. Running pods are deleted."""
    await _switch(session, WORKLOADS, names, {"active": False}, "stopped", dry_run, output)


async def _switch(
    session: Session,
    resource: Resource,
    names: list[str],
    spec: "Obj",
    done: str,
    dry_run: DryRun,
    output: Format | None,
) -> None:
    for obj in await nouns.chosen(session, resource, names):
        changed = obj | {"spec": obj.get("spec", {}) | spec}
        if dry_run is not DryRun.CLIENT:
            patch = {"metadata": {"uid": obj["metadata"]["uid"]}, "spec": spec}
            path, media = _path(resource, obj), "application/merge-patch+json"
            changed = await session.client.request("PATCH", path, patch, params=dry_run.params, media=media)
        confirm(changed, done, dry_run, output)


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
        found = await nouns.chosen(session, resource, names, selector, all_namespaces)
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
    from sluice.ctl.kinship import Kinship, owners_of

    kinship, targets = Kinship(session.client), dict[str, _Target]()
    for obj in workloads:
        owners = [owner for each in owners_of(obj) if (owner := await kinship.owner(obj, each))]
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
    confirm(obj, "deleted", dry_run)


def _path(resource: Resource, obj: "Obj") -> str:
    return resource.path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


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
    from sluice.ctl.kinship import Kinship
    from sluice.ctl.waiting import GOALS, Waiter

    if (state := goal.lower().removeprefix("condition=")) not in GOALS:
        raise UserError(f"--for must be one of {', '.join(GOALS)}, not {goal!r}")
    try:
        deadline = asyncio.get_running_loop().time() + parse_span(patience) if patience else None
    except ValueError as error:
        raise UserError(f"--timeout: {error}") from None
    if "/" not in targets[0] and len(targets) > 1:
        targets = [f"{targets[0]}/{name}" for name in targets[1:]]
    kinship = Kinship(session.client)
    for resource, obj in [await kinship.find(target, session.namespace) for target in targets]:
        waiter = Waiter(session.client, resource, obj, state)
        try:
            met = await waiter.wait(deadline)
        except UserError as error:
            raise UserError(harmless(f"{reference(obj)} will not be {state}: {error}")) from None
        if not met:
            print(
                harmless(f"sluice: timed out, and {reference(obj)} is not {state}: {waiter.standing}"),
                file=sys.stderr,
            )
            raise typer.Exit(_TIMED_OUT)
        print(f"{reference(obj)} {state}", flush=True)


for _resource in (CLUSTER_QUEUES, LOCAL_QUEUES):
    _add_stop(_resource)
for _resource in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS):
    _add_resume(_resource)
for _resource in nouns.OWN:
    _add_delete(_resource)
