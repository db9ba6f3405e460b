"""Chooses the kinds that the store holds, and the function that reads each object into a record."""

import asyncio
import logging
from collections.abc import Container

from sluice.api.config import Configuration
from sluice.api.resources import (
    BUDGETS,
    KUEUE_GROUP,
    MULTIKUEUE_CLUSTERS,
    MULTIKUEUE_CONFIGS,
    NODE_RESERVATIONS,
    POD_TEMPLATES,
    PODS,
    PROVISIONING_CONFIGS,
    PROVISIONING_REQUESTS,
    USAGE_TOTALS,
    WORKLOADS,
    Resource,
)
from sluice.clock import REAL_CLOCK, Clock
from sluice.jobs import registry
from sluice.kube.client import ApiError, Client
from sluice.kube.informers import Informers
from sluice.kube.store import Reader, Store
from sluice.state import node_sync, queue_sync
from sluice.state.accounting.shards import ShardRecord
from sluice.state.owner_index import WorkloadRecord
from sluice.translate.records import MetadataRecord, ObjectRecord

logger = logging.getLogger(__name__)

_POLL_FOR_CRDS = 2.0  # seconds
_ALWAYS = (*queue_sync.RESOURCES, WORKLOADS, PROVISIONING_CONFIGS)
# Sluice's own kinds whose CRDs an upgrade may bring after the operator.
_OPTIONAL: dict[Resource, Reader] = {
    USAGE_TOTALS: ShardRecord,
    BUDGETS: ObjectRecord,
    NODE_RESERVATIONS: ObjectRecord,
    MULTIKUEUE_CLUSTERS: ObjectRecord,
    MULTIKUEUE_CONFIGS: ObjectRecord,
}


def awaited_kinds(configuration: Configuration) -> list[Resource]:
    """Returns the kinds that are watched as soon as the cluster has their CRDs."""
    foreign = (each for each in registry.watched(configuration) if each.foreign)
    return [PROVISIONING_REQUESTS, *foreign, *_OPTIONAL]


def optional_kinds(configuration: Configuration) -> list[Resource]:
    """Returns the kinds that are watched only if the cluster serves them."""
    return [*node_sync.RESOURCES, *awaited_kinds(configuration)]


def readers(configuration: Configuration, served: Container[Resource]) -> dict[Resource, Reader]:
    """Returns the kinds to watch and their readers, in a cluster that serves these `optional_kinds`."""
    chosen: dict[Resource, Reader] = dict.fromkeys(_ALWAYS, ObjectRecord)
    chosen |= {resource: MetadataRecord for resource in node_sync.RESOURCES if resource in served}
    chosen[WORKLOADS] = WorkloadRecord
    chosen |= {resource: reader for resource, reader in _OPTIONAL.items() if resource in served}
    if PROVISIONING_REQUESTS in served:
        # The templates come first, since requests refer to them.
        chosen |= dict.fromkeys((POD_TEMPLATES, PROVISIONING_REQUESTS), ObjectRecord)
    for resource in registry.watched(configuration):
        if resource in served or not resource.foreign:
            chosen[resource] = registry.reader(resource, configuration)
    return chosen | {PODS: registry.pod_reader(list(chosen))}


async def new_store(configuration: Configuration, client: Client, clock: Clock = REAL_CLOCK) -> Store:
    """Returns an empty store for this cluster. Raises UserError if Sluice's own CRDs are missing."""
    await client.require(*(resource for resource in _ALWAYS if resource.group == KUEUE_GROUP))
    served = [resource for resource in optional_kinds(configuration) if await client.serves(resource)]
    chosen = readers(configuration, served)
    await client.require(*(resource for resource in chosen if resource.group == "sluice.dev"))
    if absent := [resource.kind for resource in awaited_kinds(configuration) if resource not in served]:
        logger.info("These kinds are followed as soon as their CRDs are installed: %s", ", ".join(absent))
    return Store(chosen, clock)


async def add_late_kinds(configuration: Configuration, informers: Informers) -> None:
    """Adds each awaited kind to the store when its CRD appears, and leaves the others alone. Never returns."""
    while True:
        await asyncio.sleep(_POLL_FOR_CRDS)
        for kind in awaited_kinds(configuration):
            if kind not in informers.store.resources:
                await _add_if_served(configuration, informers, kind)


async def _add_if_served(configuration: Configuration, informers: Informers, kind: Resource) -> None:
    store, health, served = informers.store, informers.health, False
    half_added = kind in health.failing  # This is undone if the CRD has gone again.
    try:
        if not (served := await informers.client.serves(kind)) and not half_added:
            return
        chosen = readers(configuration, {*store.resources, kind} if served else store.resources)
        if label := registry.pod_label(kind):
            # The reader is replaced first, so that pods which change during the listing are read with it too.
            store.readers[PODS] = chosen[PODS]
            async for pod in informers.client.list(PODS, labelSelector=label):
                store.observe(PODS, pod, reread=True)
        for resource in [resource for resource in chosen if resource not in store.resources]:
            await informers.add(resource, chosen[resource])
    except ApiError as error:
        if served or half_added:  # Otherwise the watches report the outage.
            health.report(kind, error)
        return
    if served:
        logger.info("The cluster now has %s, and Sluice follows it", kind.kind)
    else:
        health.forget(kind)
