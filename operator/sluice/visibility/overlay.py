"""Lays objects that the cluster does not store over those that it does, and changes neither the store nor its state.

These are work that is not submitted yet, and Workloads that the operator is about to create.
"""

import uuid
from dataclasses import replace
from itertools import count

from sluice.api import conditions
from sluice.api.base import Obj
from sluice.api.limits import check_pod_count
from sluice.api.resources import PODS, STATEFUL_SETS, WORKLOADS, Resource
from sluice.api.writes import Create
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.jobs import sweeps
from sluice.jobs.pod_checks import pods_at_once
from sluice.kube.store import Store
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import Key
from sluice.state.listers import Listers
from sluice.state.owner_index import OwnerIndex
from sluice.state.slices import Chain, SliceIndex
from sluice.state.tracked_workload import TrackedWorkload
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import ObjectRecord, PodRecord


class _OverlayStore(Store):
    def __init__(self, below: Store) -> None:
        super().__init__(below.readers)
        self._below = below

    def get(self, resource: Resource, key: Key) -> ObjectRecord | None:
        return super().get(resource, key) or self._below.get(resource, key)


class _OverlaySlices(SliceIndex):
    def __init__(self, below: SliceIndex) -> None:
        super().__init__()
        self._below = below

    def chain(self, key: Key) -> Chain | None:
        return super().chain(key) or self._below.chain(key)


class _OverlayIndex(OwnerIndex):
    def __init__(self, store: Store, below: OwnerIndex) -> None:
        super().__init__(store)
        self._below, self.slices = below, _OverlaySlices(below.slices)

    def of(self, key: Key) -> tuple[list[tuple[Resource, ObjectRecord]], list[PodRecord]]:
        (owners, pods), (stored_owners, stored_pods) = super().of(key), self._below.of(key)
        return stored_owners + owners, stored_pods + pods


class Overlay:
    def __init__(self, listers: Listers, now: float) -> None:
        self.store = _OverlayStore(listers.store)
        index = _OverlayIndex(self.store, listers.owner_index)
        self._listers, self._now = replace(listers, store=self.store, owner_index=index), now
        self._versions = count(2**62)  # later than any that a cluster has given out
        self.keys: dict[Key, None] = {}  # of the Workloads that the added objects name, in order
        index.listeners.append(self.keys.setdefault)

    def view(self, key: Key) -> WorkloadView:
        return WorkloadView(self._listers, key)

    def add(self, resource: Resource, obj: Obj) -> Obj:
        """Returns the object as it is stored. Raises what its reader raises."""
        # It is created a second from now, so that it queues behind all existing work.
        own = {
            "creationTimestamp": conditions.timestamp(self._now + 1),
            "resourceVersion": str(next(self._versions)),
        }
        stored = obj | resource.type_meta | {"metadata": obj["metadata"] | own | {"uid": str(uuid.uuid4())}}
        stored.pop("status", None)
        if resource in self.store.resources:
            self.store.readers[resource](stored)  # The store would only log an object that cannot be read.
            self.store.observe(resource, stored)
        return stored

    def add_replicas(self, resource: Resource, owner: Obj, pod: Obj) -> Steps[Obj | None]:
        """Adds the pods of a Deployment, StatefulSet or sweep that has been added. Returns the last."""
        metadata, replicas, last = owner["metadata"], owner["spec"].get("replicas") or 0, None
        replicas = pods_at_once(owner) if sweeps.is_sweep(owner) else replicas
        check_pod_count("it", replicas)
        own: Obj = {"namespace": metadata["namespace"]}
        if resource is STATEFUL_SETS:
            own["ownerReferences"] = [
                resource.owner_reference(metadata["name"], metadata["uid"], controller=True)
            ]
        for index in range(replicas):
            last = self.add(
                PODS, pod | {"metadata": pod["metadata"] | own | {"name": f"{metadata['name']}-{index}"}}
            )
            yield
        return last

    def add_workload(self, key: Key) -> Obj | None:
        """Adds and returns the Workload that the operator would create under this key, unless there is one."""
        if self.store.get(WORKLOADS, key) is None:
            for write in WorkloadPlanner(self.view(key), TrackedWorkload(), self._now).next_action().writes:
                if isinstance(write, Create) and write.resource is WORKLOADS:
                    return self.add(WORKLOADS, write.obj)
        return None
