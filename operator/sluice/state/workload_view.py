"""Everything that bears on one Workload, read from the store at one moment."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain

from sluice.api import conditions
from sluice.api import resources as kinds
from sluice.api.base import Condition, Obj
from sluice.api.config import Configuration
from sluice.api.flavor import ResourceFlavor
from sluice.api.queues import ClusterQueue, LocalQueue
from sluice.api.resources import Resource
from sluice.api.workload import Workload
from sluice.jobs.interface import Cause, GenericJob
from sluice.jobs.protocols import (
    ApplicationJob,
    JobWithNodeFit,
    JobWithOnHold,
)
from sluice.jobs.registry import made_for_work, work_of
from sluice.jobs.yunikorn import TaskPod
from sluice.kube.store import Store
from sluice.scheduler.application_policy import ApplicationPolicy
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import UNQUEUED, Key
from sluice.state.node_sync import NodeSync
from sluice.state.owner_index import OwnerIndex
from sluice.state.queue_sync import ObjectRef, Parsed, QueueSync, flavors_of
from sluice.translate.queues import node_fit
from sluice.translate.records import Record
from sluice.translate.yunikorn.application_policy import ApplicationInfo
from sluice.translate.yunikorn.pod_metadata import preemptible


@dataclass(frozen=True, slots=True)
class Listers:
    configuration: Configuration
    store: Store
    queue_sync: QueueSync
    claims: OwnerIndex
    scheduler: Scheduler
    nodes: NodeSync


@lru_cache(maxsize=256)
def _parsed(record: Record | None) -> tuple[Obj, Workload | None]:
    """Shared by the views of one version, so neither may be changed."""
    obj = record.load() if record else {}
    return obj, Workload.model_validate(obj) if record else None


@lru_cache(maxsize=4096)
def _topic(resource: Resource, namespace: str, name: str) -> ObjectRef:
    """One object for all the Workloads that remember it."""
    return resource, Key(namespace, name)


class WorkloadView:
    """Look-ups in the catalog go through here, and are noted so that a change to them wakes this Workload."""

    def __init__(self, sources: Listers, key: Key) -> None:
        self.key, self.configuration = key, sources.configuration
        self.store, self._queue_sync = sources.store, sources.queue_sync
        self.scheduler, self.nodes = sources.scheduler, sources.nodes
        self.topics: set[ObjectRef] = set()
        self._made_at = time.time()
        self.record = sources.store.get(kinds.WORKLOADS, key)
        self.obj, self.workload = _parsed(self.record)
        self.owners, pods = sources.claims.of(key)
        self.work = work_of(key.name, self.workload, self.owners, pods, self._related)
        self.job = self.work if isinstance(self.work, GenericJob) else None

    def holding(self, kind: str) -> Condition | None:
        return conditions.holding(self.workload.status.conditions, kind) if self.workload else None

    def _note(self, resource: Resource, name: str, namespace: str = "") -> None:
        self.topics.add(_topic(resource, namespace, name))

    def load(self, resource: Resource, name: str) -> Obj | None:
        self._note(resource, name)
        return self._queue_sync.load(resource, name)

    def _related(self, resource: Resource, name: str) -> Obj | None:
        key = Key(self.key.namespace if resource.namespaced else "", name)
        self._note(resource, key.name, key.namespace)
        record = self.store.get(resource, key) if resource in self.store.resources else None
        return record.load() if record else None

    def flavor(self, name: str) -> ResourceFlavor | None:
        self._note(kinds.FLAVORS, name)
        entry = self._queue_sync.flavors.get(name)
        return entry.wire if entry else None

    def levels(self, flavors: Iterable[str]) -> list[str]:
        """Of the topology that one of these flavors has."""
        return next(filter(None, map(self._queue_sync.levels, flavors)), [])

    def node_healthy(self, name: str) -> bool:
        self._note(kinds.NODES, name)
        return self.nodes.healthy(name)

    def node_named(self, hostname: str) -> str:
        self._note(kinds.NODES, hostname)
        return self.nodes.named(hostname)

    def note_claims(self, shape: PodShape) -> None:
        for reference in shape.claims:
            self._note(kinds.RESOURCE_CLAIMS, reference.claim, self.key.namespace)
            self._note(kinds.CLAIM_TEMPLATES, reference.template, self.key.namespace)

    @cached_property
    def may_be_placed(self) -> bool:
        return isinstance(self.job, JobWithNodeFit) or any(map(node_fit, self.queue_flavors))

    @cached_property
    def queue_flavors(self) -> list[ResourceFlavor]:
        queue = self.cluster_queue(self.queue_name)
        return list(filter(None, map(self.flavor, flavors_of(queue) if queue else ())))

    def local_queue(self, name: str) -> Parsed[LocalQueue] | None:
        self._note(kinds.LOCAL_QUEUES, name, self.key.namespace)
        return self._queue_sync.local_queues.get(Key(self.key.namespace, name))

    def cluster_queue(self, name: str) -> ClusterQueue | None:
        self._note(kinds.CLUSTER_QUEUES, name)
        entry = self._queue_sync.cluster_queues.get(name)
        return entry.wire if entry and not entry.problem else None

    def default_priority_class(self) -> Obj | None:
        self._note(kinds.PRIORITY_CLASSES, "")
        return self._queue_sync.default_priority_class

    def limit_ranges(self) -> list[Obj]:
        self._note(kinds.NAMESPACES, self.key.namespace)
        return list(self._queue_sync.limit_ranges.get(self.key.namespace, {}).values())

    def in_scope(self) -> bool:
        self._note(kinds.NAMESPACES, self.key.namespace)
        return self._queue_sync.manages(self.key.namespace)

    def namespace_exists(self) -> bool:
        self._note(kinds.NAMESPACES, self.key.namespace)
        return self.key.namespace in self._queue_sync.namespaces

    def only_declared(self, queue: str) -> bool:
        self._note(kinds.CLUSTER_QUEUES, queue)
        return self._queue_sync.only_declared(queue)

    @cached_property
    def enrolment(self) -> ApplicationInfo | None:
        """Where its application stands, if it has one that is placed and has not ended."""
        name = self.job.application if isinstance(self.job, ApplicationJob) else ""
        if not name and self.work.pods and isinstance(first := self.work.pods[0], TaskPod):
            name = first.application
        if not name:
            return None
        self._note(kinds.BATCH_APPLICATIONS, name, self.key.namespace)
        return self._queue_sync.applications.get(Key(self.key.namespace, name))

    @cached_property
    def preempts_from(self) -> float | None:
        """While its queue's preemption delay lasts, when that ends."""
        if not (self.job and self.enrolment and self.enrolment.preemption_delay):
            return None
        moment = self.job.record.created + self.enrolment.preemption_delay + 1  # timestamps are rounded down
        return moment if moment > time.time() else None

    @property
    def on_hold(self) -> Cause | None:
        return self.job.on_hold() if isinstance(self.job, JobWithOnHold) else None

    def expired(self, now: float) -> bool:
        """Time alone has changed what it says."""
        if self.preempts_from is not None and self.preempts_from <= now:
            return True
        return self._made_at < self.stuck_at <= now

    @cached_property
    def grace_ends_at(self) -> float:
        """When the last of its pods should be gone. Infinite unless some run, and all of those are terminating."""
        return max((pod.grace_ends_at for pod in self.work.pods if pod.may_run), default=math.inf)

    @property
    def stuck_at(self) -> float:
        return self.grace_ends_at + self.configuration.sluice.stuck_terminating_after

    @property
    def stuck(self) -> bool:
        return self.stuck_at <= self._made_at

    @property
    def unreadable(self) -> str:
        """Why the latest version of its work could not be read, so that the view holds an older one."""
        uids = chain((record.uid for _, record in self.owners), (pod.uid for pod in self.work.pods))
        return self.store.unreadable(uids)

    def queue_policy(self, annotation: str) -> str | None:
        queue = self.cluster_queue(self.queue_name)
        return queue.metadata.annotations.get(annotation) if queue else None

    @cached_property
    def terms(self) -> ApplicationPolicy | None:
        if self.enrolment is None or self.workload is None:
            return None
        terms, allowed = (
            self.enrolment.terms,
            self.job.preemptible if isinstance(self.job, ApplicationJob) else None,
        )
        if allowed is None and (reference := self.workload.spec.priority_class_ref):
            allowed = preemptible(self.load(kinds.PRIORITY_CLASSES, reference.name) or {})
        specs = (pod_set.template.get("spec") or {} for pod_set in self.workload.spec.pod_sets)
        waits = self.preempts_from or any(spec.get("preemptionPolicy") == "Never" for spec in specs)
        return replace(
            terms,
            preemptible=terms.preemptible and allowed is not False,
            preempts=terms.preempts and not waits,
        )

    @cached_property
    def queue_name(self) -> str:
        """The ClusterQueue that it holds quota in or waits for; empty if there is none."""
        if self.workload is None:
            return ""
        if admission := self.workload.status.admission:
            return admission.cluster_queue
        if isinstance(self.job, ApplicationJob):
            return self.enrolment.queue if self.enrolment else ""
        if not self.workload.spec.queue_name and isinstance(self.job, JobWithNodeFit):
            # Where all work must have a queue, that goes for gangs too, unless their Job has one.
            paid = bool(self.work.pods) and all(pod.charged_to for pod in self.work.pods)
            return UNQUEUED if paid or not self.configuration.manage_jobs_without_queue_name else ""
        entry = self.local_queue(self.workload.spec.queue_name)
        return entry.wire.spec.cluster_queue if entry else ""

    @cached_property
    def references(self) -> list[tuple[Resource | None, Key, str]]:
        """Each of the Workload's owners: its kind if Sluice watches that, its key and its UID."""
        watched = {(r.api_version, r.kind): r for r in self.store.resources if r.namespaced}
        return [
            (watched.get((owner.api_version, owner.kind)), Key(self.key.namespace, owner.name), owner.uid)
            for owner in (self.workload.metadata.owner_references if self.workload else ())
        ]

    @cached_property
    def external(self) -> bool:
        """Its author starts and stops its work, and gives the quota back after an eviction."""
        if self.job or self.workload is None:
            return False
        if not made_for_work(self.workload):
            return not self.orphaned
        owners = zip(self.workload.metadata.owner_references, self.references, strict=True)
        return any(owner.controller and resource is None for owner, (resource, _, _) in owners)

    @cached_property
    def orphaned(self) -> bool:
        """The work that it was made for is gone, as far as the store knows."""
        if self.job or self.workload is None or any(resource is None for resource, _, _ in self.references):
            return False
        if self.store.unreadable(uid for _, _, uid in self.references):
            return False
        if made_for_work(self.workload):
            return True
        found = ((self.store.get(resource, key), uid) for resource, key, uid in self.references if resource)
        return bool(self.references) and not any(record and record.uid == uid for record, uid in found)
