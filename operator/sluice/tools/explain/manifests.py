"""Reads work that is not submitted yet, and has the API server say how it would store it."""

import uuid
from pathlib import Path

from sluice.api import yaml_file
from sluice.api.base import KUEUE_V1BETA2, Obj
from sluice.api.config import Configuration
from sluice.api.conversion import convert
from sluice.api.limits import MAX_MANIFEST_BYTES
from sluice.api.resources import DEPLOYMENTS, PODS, STATEFUL_SETS, WORKLOADS, Resource
from sluice.errors import UserError, as_user_error
from sluice.jobs.sweeps import is_sweep
from sluice.kube.client import ApiError, Client
from sluice.visibility.explainer import Manifest
from sluice.visibility.targets import dry_run_kinds

_SERVER_SET = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "generation")


def read_manifests(path: Path, namespace: str, configuration: Configuration) -> list[tuple[Resource, Obj]]:
    """Returns the work in a file. Objects that name no namespace get `namespace`."""
    known = {resource.kind: resource for resource in dry_run_kinds(configuration)}
    with as_user_error(path):
        found = yaml_file.parse(yaml_file.text(path, MAX_MANIFEST_BYTES))
        objects = [o for each in found if isinstance(each, dict) for o in each.get("items") or [each]]
        work = [obj for obj in objects if isinstance(obj, dict) and str(obj.get("kind")) in known]
        work = [convert(obj, KUEUE_V1BETA2) if obj["kind"] == WORKLOADS.kind else obj for obj in work]
    if not work:
        raise UserError(f"{path}: holds no {', '.join(known)}")
    for obj in work:
        if not isinstance(obj.get("metadata"), dict):
            raise UserError(f"{path}: a {obj['kind']} has no metadata")
        obj["metadata"] = {key: value for key, value in obj["metadata"].items() if key not in _SERVER_SET}
        obj["metadata"]["namespace"] = str(obj["metadata"].get("namespace") or namespace)
    return [(known[obj["kind"]], obj) for obj in work]


async def accepted(client: Client, resource: Resource, obj: Obj) -> Manifest:
    """Raises UserError if the API server would refuse it, or its pods."""
    obj = await _dry_run(client, resource, obj)
    obj["metadata"].pop("managedFields", None)
    if not (is_sweep(obj) or (resource in (DEPLOYMENTS, STATEFUL_SETS) and obj["spec"].get("replicas"))):
        return resource, obj, None
    template, metadata = obj["spec"]["template"], obj["metadata"]
    own = {"generateName": f"{metadata['name']}-", "namespace": metadata["namespace"]}
    pod = {"metadata": template.get("metadata", {}) | own, "spec": template["spec"]}
    return resource, obj, await _dry_run(client, PODS, pod)


async def _dry_run(client: Client, resource: Resource, obj: Obj) -> Obj:
    """Returns the object as the API server and its webhooks would store it. A name that is taken gets a suffix."""
    metadata = obj["metadata"]
    try:
        return await client.create(resource, obj, dry_run=True)
    except ApiError as error:
        if error.reason == "AlreadyExists" and "name" in metadata:
            renamed = metadata | {"name": f"{metadata['name'][:57].rstrip('.-')}-{uuid.uuid4().hex[:5]}"}
            return await client.create(resource, obj | {"metadata": renamed}, dry_run=True)
        if error.transient:
            raise
        raise UserError(f"{resource.kind} {metadata.get('name', '')} would be refused: {error}") from None
