"""Keeps, from one refresh of the dashboard to the next, the scheduler's view of unchanged pending Workloads.

In a deep queue that is nearly all of it, and most of the cost of an overview.
"""

from typing import NamedTuple

from sluice.api.resources import WORKLOADS
from sluice.scheduler.types import Key, WorkloadInfo
from sluice.state import queue_sync
from sluice.state.workload_view import WorkloadView
from sluice.tools.cluster_copy import ClusterCopy

_METADATA = ("namespace", "name", "uid", "labels", "annotations", "deletionTimestamp")


class _CacheEntry(NamedTuple):
    versions: tuple[int, ...]
    info: WorkloadInfo


class SyncCache:
    def __init__(self) -> None:
        self._inputs: object = None
        self._earlier: dict[Key, _CacheEntry] = {}
        self._kept: dict[Key, _CacheEntry] = {}

    def begin(self, cluster: ClusterCopy) -> None:
        """Forgets everything if a queue, a class or a namespace has changed in more than its status."""
        inputs = [
            obj | {"status": None, "metadata": [obj["metadata"].get(field) for field in _METADATA]}
            for resource in queue_sync.RESOURCES
            for obj in (record.load() for record in cluster.store.all(resource))
        ]
        self._earlier, self._kept = self._kept if inputs == self._inputs else {}, {}
        self._inputs = inputs

    def get(self, cluster: ClusterCopy, key: Key) -> WorkloadInfo | None:
        entry = self._earlier.pop(key, None)
        if entry is None or entry.versions != _versions(cluster, key):
            return None
        self._kept[key] = entry
        return entry.info

    def put(self, cluster: ClusterCopy, view: WorkloadView) -> None:
        """Caches only a pending Workload that depends on nothing but its own objects and those that `begin` checks."""
        info = cluster.workload_sync.get(view.key).info
        only_queues = all(resource in queue_sync.RESOURCES for resource, _ in view.dependencies)
        if info and only_queues and not (view.may_be_placed or view.replaces):
            self._kept[view.key] = _CacheEntry(_versions(cluster, view.key), info)


def _versions(cluster: ClusterCopy, key: Key) -> tuple[int, ...]:
    owners, pods = cluster.owner_index.of(key)
    records = (cluster.store.get(WORKLOADS, key), *(record for _, record in owners), *pods)
    return tuple(record.version for record in records if record)
