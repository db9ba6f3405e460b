"""`sluice stop`, `sluice resume` and `sluice delete`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.api import keys
from sluice.api.resources import (
    CLUSTER_QUEUES,
    DEPLOYMENTS,
    JOBS,
    LOCAL_QUEUES,
    REPLICA_SETS,
    WORKLOADS,
    Resource,
)
from sluice.errors import UserError
from sluice.tools.cli import nouns
from sluice.tools.cli.connection import AllNamespaces, Selector, Session, on_cluster
from sluice.tools.cli.printing import DryRun, DryRunOption, WriteFlags, print_written, reference

if TYPE_CHECKING:
    from sluice.api.base import Obj

stop = nouns.verb("Stop a queue or a workload.", of_work=True)
resume = nouns.verb("Let a stopped queue or workload go on.", of_work=True)
delete = nouns.verb("Delete a queue, a flavor, or a workload with its job.")


def _add_spec_patch(verb: typer.Typer, resource: Resource, spec: "Obj", done: str, summary: str) -> None:
    @verb.command(nouns.noun(resource), help=summary)
    @on_cluster
    async def patch(
        session: Session, flags: WriteFlags, names: Annotated[list[str], nouns.names_of(resource)]
    ) -> None:
        await _patch_spec(session, resource, names, spec, done, flags)


def _add_stop_queue(resource: Resource) -> None:
    @stop.command(nouns.noun(resource), help=f"Stop {resource.kind}s, and evict what they have admitted.")
    @on_cluster
    async def stop_queue(
        session: Session,
        flags: WriteFlags,
        names: Annotated[list[str], nouns.names_of(resource)],
        keep: Annotated[
            bool, typer.Option("--keep-already-running", help="Let admitted work finish.")
        ] = False,
    ) -> None:
        spec = {"stopPolicy": "Hold" if keep else "HoldAndDrain"}
        await _patch_spec(session, resource, names, spec, "stopped", flags)


async def _patch_spec(
    session: Session, resource: Resource, names: list[str], spec: "Obj", done: str, flags: WriteFlags
) -> None:
    of_work = resource is WORKLOADS
    for obj in await (_workloads(session, names) if of_work else nouns.get_or_list(session, resource, names)):
        # A sweep would replace each pod that is stopped, so it is suspended instead.
        kind, fields = (
            (JOBS, {"suspend": not spec["active"]}) if obj["kind"] == JOBS.kind else (resource, spec)
        )
        changed = obj | {"spec": obj.get("spec", {}) | fields}
        if flags.dry_run is not DryRun.CLIENT:
            patch: Obj = {"metadata": {"uid": obj["metadata"]["uid"]}, "spec": fields}
            if of_work and keys.STOPPED_BY in obj["metadata"].get("annotations", ()):
                # The webhook sets it anew. If that is down, an administrator's stop must still replace a user's.
                patch["metadata"]["annotations"] = {keys.STOPPED_BY: None}
            changed = await _send_patch(session, kind, obj, patch, flags)
        print_written(changed, done, flags)


async def _send_patch(
    session: Session, resource: Resource, obj: "Obj", patch: "Obj", flags: WriteFlags
) -> "Obj":
    from sluice.kube.client import ApiError

    params = {"dryRun": "All"} if flags.dry_run is DryRun.SERVER else {}
    try:
        return await session.client.request(
            "PATCH", _path(resource, obj), patch, params=params, media="application/merge-patch+json"
        )
    except ApiError as error:
        # The API server puts the names of the policy and its binding before the cause.
        _, denied, cause = str(error).partition(" denied request: ")
        if denied:
            raise UserError(f"{reference(obj)}: {cause}") from None
        raise


async def _workloads(session: Session, names: list[str]) -> list["Obj"]:
    """Returns the Workloads that are named, or that belong to work which is named as KIND/NAME.

    A sweep stands for itself.
    """
    from sluice.api.conditions import FINISHED
    from sluice.jobs.sweeps import is_sweep
    from sluice.tools.objects.ownership import OwnerResolver
    from sluice.translate.records import is_condition_true, true_condition

    plain, targets = [name for name in names if "/" not in name], [name for name in names if "/" in name]
    found = await nouns.get_or_list(session, WORKLOADS, plain) if plain else []
    among = await nouns.get_or_list(session, WORKLOADS, None) if targets else []
    resolver = OwnerResolver(session.client)
    for target in targets:
        resource, obj = await resolver.find(target, session.namespace)
        if (resource.group, resource.kind) in [
            (each.group, each.kind) for each in (DEPLOYMENTS, REPLICA_SETS)
        ]:
            raise UserError(f"{target} replaces every pod that is stopped: use kubectl scale instead")
        if is_sweep(obj):
            if true_condition(obj, "Complete", "Failed"):
                raise UserError(f"{target} has finished")
            found.append(obj)
            continue
        own = await resolver.workloads(obj, among)
        if not (unfinished := [each for each in own if not is_condition_true(each, FINISHED)]):
            raise UserError(
                f"{target} has " + ("finished" if own else "no Workload: it is not queued, or not yet")
            )
        found += unfinished
    return list({obj["metadata"]["uid"]: obj for obj in found}.values())


def _add_delete(resource: Resource) -> None:
    jobs = ", and the jobs that they stand for" if resource is WORKLOADS else ""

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
        from sluice.tools.objects.ownership import OwnerResolver

        if bool(names) + everything + bool(selector.strip()) != 1:
            raise UserError("say which to delete with one of: names, --selector, --all")
        found = await nouns.get_or_list(session, resource, names, selector, all_namespaces)
        targets = [(resource, obj) for obj in found]
        if resource is WORKLOADS:
            # An owner would only create its Workload again, so the owner is deleted, and the Workload follows.
            targets = await OwnerResolver(session.client).owners_or_selves(found)
        if not targets:
            print(f"No {resource.plural} found.", file=sys.stderr)
        owners = [obj for kind, obj in targets if kind is not resource]
        if owners and not yes and dry_run is DryRun.NONE:
            _confirm_deletion(owners)
        for kind, obj in targets:
            await _delete(session, kind, obj, dry_run)


def _confirm_deletion(owners: list["Obj"]) -> None:
    lines = (f"  {reference(obj)} in namespace {obj['metadata'].get('namespace')}" for obj in owners)
    print("This also deletes:", *lines, "Go on? [y/N] ", sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("nothing was deleted; --yes skips the question")


async def _delete(session: Session, resource: Resource, obj: "Obj", dry_run: DryRun) -> None:
    from sluice.kube.client import ApiError

    options: Obj = {"propagationPolicy": "Background", "preconditions": {"uid": obj["metadata"]["uid"]}}
    if dry_run is DryRun.SERVER:
        # When a DELETE has a body, the API server ignores options in the query.
        options["dryRun"] = ["All"]
    try:
        if dry_run is not DryRun.CLIENT:
            await session.client.request("DELETE", _path(resource, obj), options)
    except ApiError as error:
        if not error.stale:
            raise
    print_written(obj, "deleted", WriteFlags(dry_run))


def _path(resource: Resource, obj: "Obj") -> str:
    return resource.path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


_STOP_WORKLOADS = "Evict Workloads, and keep them out of their queue. Running pods are deleted."
_add_spec_patch(stop, WORKLOADS, {"active": False}, "stopped", _STOP_WORKLOADS)
for _queues in (CLUSTER_QUEUES, LOCAL_QUEUES):
    _add_stop_queue(_queues)
    _add_spec_patch(resume, _queues, {"stopPolicy": "None"}, "resumed", f"Resume {_queues.kind}s.")
_add_spec_patch(resume, WORKLOADS, {"active": True}, "resumed", "Resume Workloads.")
for _resource in nouns.KUEUE_KINDS:
    _add_delete(_resource)
