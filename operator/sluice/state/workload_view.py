"""One Workload, its job and its pods, as the store has them at one moment."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, wraps
from itertools import chain
from typing import NamedTuple, TypeVar, cast

from sluice.api import conditions, keys
from sluice.api.base import Condition, Obj
from sluice.api.flavor import ResourceFlavor
from sluice.api.resources import WORKLOADS, Resource
from sluice.api.workload import Workload
from sluice.jobs.elastic import ElasticJob
from sluice.jobs.interface import Cause, GenericJob
from sluice.jobs.protocols import AdoptableJob, JobWithNodeFit, JobWithOnHold, SuspendableJob
from sluice.jobs.registry import made_for_work, work_of
from sluice.scheduler.types import Key
from sluice.state.lifecycle import EvictionCause, WorkloadState, stored_state
from sluice.state.listers import Listers, Lookups
from sluice.state.owner_index import WorkloadRecord
from sluice.state.queue_resolvers import resolve_queue
from sluice.translate.queues import node_fit
from sluice.translate.records import ObjectRecord, PodRecord, labels_of, last_checkpoint, shared_object

T = TypeVar("T")


@lru_cache(maxsize=256)
def _parsed(record: ObjectRecord | None) -> tuple[Obj, Workload | None]:
    """All views of one version share the result, so callers must not change it."""
    obj = shared_object(record) if record else {}
    return obj, Workload.model_validate(obj) if record else None


class Draft(NamedTuple):
    workload: Obj  # to create
    view: "WorkloadView"  # as if it had been created


class WorkloadView(Lookups):
    def __init__(self, listers: Listers, key: Key, draft: ObjectRecord | None = None) -> None:
        """With a `draft`, it shows the Workload as if that had been created. See state/drafts.py."""
        super().__init__(listers, key)
        self.record, self.is_draft = draft or self.store.get(WORKLOADS, key), draft is not None
        self.draft: Draft | None = None  # The leader's sync sets it, if it gives the scheduler one.
        self.memo: dict[object, object] = {}  # for `once_per_view`
        self.obj, self.workload = _parsed(self.record)
        self.state = stored_state(self.workload.status) if self.workload else WorkloadState.ABSENT
        self.owners, pods = listers.owner_index.of(key)
        self.work = work_of(key.name, self.workload, self.owners, pods, self.load)
        self.job = self.work if isinstance(self.work, GenericJob) else None
        self.queue = resolve_queue(self, self.work, self.workload)
        self.elastic = self.job if isinstance(self.job, ElasticJob) and self.job.elastic else None
        # Only the current slice of an elastic job has the job and its pods.
        self._listers, self.chain = listers, listers.owner_index.slices.chain(key) if self.record else None

    def slice_named(self, name: str) -> "WorkloadView":
        return self._sharing_dependencies(WorkloadView(self._listers, Key(self.key.namespace, name)))

    def with_draft(self, draft: ObjectRecord) -> "WorkloadView":
        return self._sharing_dependencies(WorkloadView(self._listers, self.key, draft))

    def _sharing_dependencies(self, view: "WorkloadView") -> "WorkloadView":
        self.dependencies |= view.dependencies
        view.dependencies = self.dependencies
        return view

    @property
    def status_deferred(self) -> bool:
        """Whether its status is stored only in the annotation that it was created with."""
        return isinstance(self.record, WorkloadRecord) and self.record.status_deferred

    @cached_property
    def replaces(self) -> "WorkloadView | None":
        """The current slice of its job, if this is a larger one that is not admitted yet."""
        pending = self.chain and self.key.name in self.chain.pending
        return self.slice_named(self.chain.current) if self.chain and pending else None

    @property
    def superseded(self) -> bool:
        """Whether it is a slice whose job has moved on. It holds no quota, whatever its status says."""
        return bool(self.chain and self.key.name not in (self.chain.current, *self.chain.pending))

    @property
    def is_other_slice(self) -> bool:
        return bool(self.chain and self.key.name != self.chain.current)

    def find_true(self, kind: str) -> Condition | None:
        """Returns the stored condition of this type, if it is True."""
        return conditions.find_true(self.workload.status.conditions, kind) if self.workload else None

    def expired(self, now: float) -> bool:
        """Whether time alone has changed what this view says."""
        if self.elastic and self.find_true(conditions.SHRINKING):
            return True  # The pods that it gives up may have become stuck.
        return (self.queue.changes_at or math.inf) <= now or self.made_at < self.stuck_at <= now

    @property
    def eviction(self) -> EvictionCause | None:
        evicted = self.find_true(conditions.EVICTED)
        return EvictionCause.decode(evicted.reason) if evicted else None

    @property
    def suspendable(self) -> bool:
        return isinstance(self.job, SuspendableJob)

    @property
    def adoptable(self) -> bool:
        return isinstance(self.job, AdoptableJob) and self.job.adoptable

    @property
    def keeps_pods(self) -> bool:
        return isinstance(self.job, SuspendableJob) and self.job.keeps_pods

    @property
    def on_hold(self) -> Cause | None:
        return self.job.on_hold() if isinstance(self.job, JobWithOnHold) else None

    @property
    def prebuilt(self) -> bool:
        """Whether its spec follows no job: either it has no job, or the job names it as its prebuilt Workload."""
        return self.job is None or self.job.prebuilt

    @property
    def started(self) -> bool:
        """Whether something runs, or has been unsuspended or ungated and may run at any moment."""
        return self.work.active or bool((self.job and self.job.started) or self.worker)

    @property
    def worker(self) -> str | None:
        """The cluster where its copy may be running. Only controllers/multicluster sets and clears that."""
        name = self.workload.status.cluster_name if self.workload else None
        return name if name and self.state is not WorkloadState.FINISHED else None

    @property
    def is_copy(self) -> bool:
        """Whether this cluster is a worker, and its manager wrote the Workload."""
        return keys.ORIGIN in labels_of(self.obj) if self.obj else False

    @cached_property
    def queue_flavors(self) -> list[ResourceFlavor]:
        queue = self.cluster_queue(self.queue.name)
        return list(filter(None, map(self.flavor, queue.spec.flavor_names if queue else ())))

    @cached_property
    def may_be_placed(self) -> bool:
        """Whether the scheduler may have to choose nodes for it."""
        return self.always_placed or any(map(self.has_node_fit, self.queue_flavors))

    @property
    def always_placed(self) -> bool:
        """Whether it gets nodes whatever its flavors say."""
        return isinstance(self.job, JobWithNodeFit) or bool(self.node_reservation)

    def has_node_fit(self, flavor: ResourceFlavor) -> bool:
        if self.scheduler.nodes.reserved:
            return self.scheduler.has_node_fit(flavor.metadata.name)
        return node_fit(flavor)

    @cached_property
    def node_reservation(self) -> str:
        """The NodeReservation that its job names, or else the Workload itself or one of its pod templates."""
        templates = [pod_set.template for pod_set in self.workload.spec.pod_sets] if self.workload else []
        for obj in (self.job.obj if self.job else {}, self.obj, *templates):
            if name := labels_of(obj).get(keys.NODE_RESERVATION):
                return name
        return ""

    def queue_annotation(self, key: str) -> str | None:
        queue = self.cluster_queue(self.queue.name)
        return queue.metadata.annotations.get(key) if queue else None

    @cached_property
    def grace_ends_at(self) -> float:
        """When its last pod should be gone. It is infinite unless some pods run and all of those are terminating."""
        return max((pod.grace_ends_at for pod in self.work.pods if pod.may_be_running), default=math.inf)

    @property
    def stuck_at(self) -> float:
        """When its terminating pods count as stuck, so that no preemptor waits for them any longer."""
        return self.grace_ends_at + self.configuration.sluice.stuck_terminating_after

    def checkpoints(self) -> Iterator[tuple[ObjectRecord, float | None]]:
        """Yields those of its job and running pods that give a last checkpoint, each with the time or None."""
        if (
            self.job
            and not isinstance(self.job.record, PodRecord)
            and (at := last_checkpoint(self.job.obj)) != 0
        ):
            yield self.job.record, at
        for pod in self.work.pods:
            if pod.checkpointed_at != 0 and pod.may_be_running:
                yield pod, pod.checkpointed_at

    @property
    def unreadable(self) -> str:
        """Why the latest version of its job or a pod could not be read. The view then holds an older version."""
        uids = chain((record.uid for _, record in self.owners), (pod.uid for pod in self.work.pods))
        return self.store.unreadable(uids)

    @cached_property
    def references(self) -> list[tuple[Resource | None, Key, str]]:
        """For each of the Workload's ownerReferences: the kind if Sluice watches it, the key and the UID."""
        watched = {(r.api_version, r.kind): r for r in self.store.resources if r.namespaced}
        return [
            (watched.get((owner.api_version, owner.kind)), Key(self.key.namespace, owner.name), owner.uid)
            for owner in (self.workload.metadata.owner_references if self.workload else ())
        ]

    @cached_property
    def external(self) -> bool:
        """Whether another controller starts and stops its work, and gives the quota back after an eviction."""
        if self.job or self.workload is None or self.is_other_slice:
            return False
        if not made_for_work(self.workload):
            return not self.orphaned
        owners = zip(self.workload.metadata.owner_references, self.references, strict=True)
        return any(owner.controller and resource is None for owner, (resource, _, _) in owners)

    @cached_property
    def orphaned(self) -> bool:
        """Whether the job that it was made for is gone, as far as the store knows."""
        if self.job or self.workload is None or any(resource is None for resource, _, _ in self.references):
            return False
        if self.is_other_slice or self.store.unreadable(uid for _, _, uid in self.references):
            return False
        if made_for_work(self.workload):
            return True
        found = ((self.store.get(resource, key), uid) for resource, key, uid in self.references if resource)
        return bool(self.references) and not any(record and record.uid == uid for record, uid in found)


def once_per_view(compute: Callable[[WorkloadView], T]) -> Callable[[WorkloadView], T]:
    """Like a cached_property of the view. Its sync and its plans share the result, so callers must not change it.

    `compute` may read only what the view records as a dependency, since nothing else outdates the view.
    """

    @wraps(compute)
    def memoized(view: WorkloadView) -> T:
        if compute not in view.memo:
            view.memo[compute] = compute(view)
        return cast(T, view.memo[compute])

    return memoized
