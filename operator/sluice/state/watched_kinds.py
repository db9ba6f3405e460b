"""Chooses the kinds that the store holds, and the function that reads each object into a record."""

import logging
from collections.abc import Container
from functools import partial

from sluice.api.config import Configuration
from sluice.api.frameworks import TRAIN_JOB, TRAIN_JOB_SOURCES
from sluice.api.resources import (
    BATCH_APPLICATIONS,
    KUEUE_GROUP,
    POD_GROUPS,
    POD_TEMPLATES,
    PODS,
    PROVISIONING_CONFIGS,
    PROVISIONING_REQUESTS,
    WORKLOADS,
    Resource,
)
from sluice.clock import REAL_CLOCK, Clock
from sluice.jobs import registry
from sluice.kube.client import Client
from sluice.kube.store import Reader, Store
from sluice.state import node_sync, queue_sync
from sluice.state.owner_index import WorkloadRecord
from sluice.translate.records import Record, Stub

logger = logging.getLogger(__name__)

_ALWAYS = (*queue_sync.RESOURCES, WORKLOADS, PROVISIONING_CONFIGS)


def awaited_kinds(configuration: Configuration) -> list[Resource]:
    """Returns other projects' kinds, which are watched as soon as the cluster has their CRDs."""
    kinds_of_work = [resource for resource in registry.enabled(configuration) if resource.foreign]
    sources = TRAIN_JOB_SOURCES if TRAIN_JOB.resource in kinds_of_work else ()
    gangs = [POD_GROUPS] if configuration.sluice.pod_groups.enabled else []
    return list(dict.fromkeys((PROVISIONING_REQUESTS, *gangs, *sources, *kinds_of_work)))


def optional_kinds(configuration: Configuration) -> list[Resource]:
    """Returns the kinds that are watched only if the cluster serves them."""
    return [*node_sync.RESOURCES, *awaited_kinds(configuration)]


def readers(configuration: Configuration, served: Container[Resource]) -> dict[Resource, Reader]:
    """Returns the kinds to watch, with their readers, in a cluster that serves these `optional_kinds`."""
    chosen: dict[Resource, Reader] = dict.fromkeys(_ALWAYS, Record)
    chosen |= {resource: Stub for resource in node_sync.RESOURCES if resource in served}
    chosen |= {resource: Record for resource in awaited_kinds(configuration) if resource in served}
    chosen[WORKLOADS] = WorkloadRecord
    if PROVISIONING_REQUESTS in served:
        chosen[POD_TEMPLATES] = Record
    owners = [
        resource
        for resource in (*registry.enabled(configuration), POD_GROUPS)
        if (resource in chosen if resource.foreign else resource in registry.OWNERS)
    ]
    if tasks := configuration.sluice.applications.enabled:
        owners.append(BATCH_APPLICATIONS)
    chosen |= {owner: partial(registry.owner_record, owner, configuration=configuration) for owner in owners}
    return chosen | {PODS: partial(registry.pod_record, gangs=POD_GROUPS in owners, tasks=tasks)}


async def new_store(configuration: Configuration, client: Client, clock: Clock = REAL_CLOCK) -> Store:
    """Returns an empty store for this cluster. Raises UserError if Sluice's own CRDs are missing."""
    await client.require(*(resource for resource in _ALWAYS if resource.group == KUEUE_GROUP))
    served = [resource for resource in optional_kinds(configuration) if await client.serves(resource)]
    chosen = readers(configuration, served)
    await client.require(*(resource for resource in chosen if resource.group == "sluice.dev"))
    if absent := [resource.kind for resource in awaited_kinds(configuration) if resource not in served]:
        logger.info("These kinds are followed as soon as their CRDs are installed: %s", ", ".join(absent))
    return Store(chosen, clock)
