"""Adds work that is not submitted yet to a ClusterCopy, as the API server and the operator would store it."""

import uuid
from pathlib import Path

from sluice.api import conditions, yaml_file
from sluice.api.base import KUEUE_V1BETA2, Obj
from sluice.api.config import Configuration
from sluice.api.conversion import convert
from sluice.api.limits import MAX_MANIFEST_BYTES
from sluice.api.resources import DEPLOYMENTS, JOBS, POD_GROUPS, PODS, STATEFUL_SETS, WORKLOADS, Resource
from sluice.api.writes import Create
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.errors import UserError, as_user_error
from sluice.jobs.registry import enabled
from sluice.kube.client import ApiError, Client
from sluice.scheduler.types import Key
from sluice.state.tracked_workload import TrackedWorkload
from sluice.tools.cluster_copy import ClusterCopy

_KINDS = (PODS, JOBS, DEPLOYMENTS, STATEFUL_SETS, POD_GROUPS, WORKLOADS)
_SERVER_SET = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "generation")


def read_drafts(path: Path, namespace: str, configuration: Configuration) -> list[tuple[Resource, Obj]]:
    """Returns the work in a file. Objects that name no namespace get `namespace`."""
    known = {resource.kind: resource for resource in (*_KINDS, *enabled(configuration))}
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


async def dry_run(client: Client, resource: Resource, obj: Obj) -> Obj:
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


async def add_draft(
    client: Client, cluster: ClusterCopy, resource: Resource, obj: Obj, now: float
) -> tuple[Resource, Obj]:
    """Returns the object to explain: the last pod of a Deployment, or else the draft itself."""
    # A second from now, so that it queues behind all existing work.
    created = obj["metadata"]["creationTimestamp"] = conditions.timestamp(now + 1)
    if resource in cluster.store.resources:
        cluster.add(resource, obj)
    if resource not in (DEPLOYMENTS, STATEFUL_SETS) or not obj["spec"].get("replicas"):
        return resource, obj
    template, metadata = obj["spec"]["template"], obj["metadata"]
    own = {"generateName": f"{metadata['name']}-", "namespace": metadata["namespace"]}
    draft = {"metadata": template.get("metadata", {}) | own, "spec": template["spec"]}
    pod = await dry_run(client, PODS, draft)
    record = resource is STATEFUL_SETS and resource in cluster.store.resources
    if record and (owner := cluster.store.get(resource, Key(metadata["namespace"], metadata["name"]))):
        pod["metadata"]["ownerReferences"] = [
            resource.owner_reference(owner.key.name, owner.uid, controller=True)
        ]
    for index in range(obj["spec"]["replicas"]):
        own = {"name": f"{metadata['name']}-{index}", "uid": str(uuid.uuid4()), "creationTimestamp": created}
        pod = pod | {"metadata": pod["metadata"] | own}
        cluster.add(PODS, pod)
    return (resource, obj) if resource is STATEFUL_SETS else (PODS, pod)


def make_workloads(cluster: ClusterCopy, now: float) -> None:
    """Adds the Workloads that the operator is about to create."""
    for key in cluster.unsynced():
        if cluster.store.get(WORKLOADS, key) is None:
            for write in WorkloadPlanner(cluster.view(key), TrackedWorkload(), now).next_action().writes:
                if isinstance(write, Create) and write.resource is WORKLOADS:
                    write.obj["metadata"]["creationTimestamp"] = conditions.timestamp(now + 1)
                    cluster.add(WORKLOADS, write.obj)
