"""Reads everything that the importer needs, before it decides anything."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sluice.api import resources
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import CLUSTER_QUEUES, FLAVORS, LOCAL_QUEUES, WORKLOADS, Resource
from sluice.jobs import registry
from sluice.kube.client import Client, if_allowed, list_all
from sluice.scheduler.types import Key
from sluice.translate.records import ObjectRecord, key_of, labels_of

_KUEUE_KINDS = (FLAVORS, CLUSTER_QUEUES, LOCAL_QUEUES, resources.WORKLOAD_PRIORITY_CLASSES, WORKLOADS)


@dataclass
class Inventory:
    pods: list[ObjectRecord] = field(default_factory=list)
    objects: dict[tuple[Resource, Key], ObjectRecord] = field(default_factory=dict)
    node_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    queued_jobs: set[str] = field(default_factory=set)  # UIDs
    missing_namespaces: list[str] = field(default_factory=list)
    unknown_queues: list[str] = field(default_factory=list)  # LocalQueues that only the rules know

    def get(self, resource: Resource, name: str, namespace: str = "") -> Obj | None:
        record = self.objects.get((resource, Key(namespace, name)))
        return record.load() if record else None


async def read(client: Client, namespaces: Sequence[str], configuration: Configuration) -> Inventory:
    await client.require(*_KUEUE_KINDS)
    inventory = Inventory()
    # Pods are listed first, so that whatever a pod refers to is read after the pod was created.
    for namespace in namespaces:
        if await client.get(resources.NAMESPACES, "", namespace) is None:
            inventory.missing_namespaces.append(namespace)
        inventory.pods += [ObjectRecord(pod) async for pod in client.list(resources.PODS, namespace)]
    for resource in (*_KUEUE_KINDS, resources.PRIORITY_CLASSES):
        for namespace in namespaces if resource.namespaced else [""]:
            async for obj in client.list(resource, namespace):
                inventory.objects[resource, key_of(obj)] = ObjectRecord(obj)
    async for node in client.list(resources.NODES):
        inventory.node_labels[node["metadata"]["name"]] = labels_of(node)
    for namespace in namespaces if resources.JOBS in registry.enabled(configuration) else ():
        async for job in client.list(resources.JOBS, namespace):
            if registry.owner_record(resources.JOBS, job, configuration).workload:
                inventory.queued_jobs.add(job["metadata"]["uid"])
    return inventory


async def unknown_queues(client: Client, names: Collection[str]) -> list[str]:
    """Looks in all namespaces, since one set of rules may serve several runs that each import a few of them."""
    queues = await if_allowed(list_all(client, LOCAL_QUEUES))
    return [] if queues is None else sorted(set(names) - {queue["metadata"]["name"] for queue in queues})
