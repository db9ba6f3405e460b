"""Carries over, from one replica to the next, what was worked out about waiting work that has not changed.

In a deep queue that is nearly all of it, and most of the cost of an overview.
"""

from typing import NamedTuple

from sluice.scheduler.types import Key, WorkloadInfo
from sluice.state import queue_sync
from sluice.state.workload_view import WorkloadView
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.answer import Explanation

_UNMOVING = ("namespace", "name", "uid", "labels", "annotations", "deletionTimestamp")


class _Memory(NamedTuple):
    versions: tuple[int, ...]
    demand: WorkloadInfo
    answer: Explanation | None


class Recall:
    def __init__(self) -> None:
        self._setting: object = None
        self._earlier: dict[Key, _Memory] = {}
        self._kept: dict[Key, _Memory] = {}

    def begin(self, replica: ClusterCopy) -> None:
        """Forgets everything if a queue, a class or a namespace has changed in more than its status."""
        setting = [
            obj | {"status": None, "metadata": [obj["metadata"].get(field) for field in _UNMOVING]}
            for resource in queue_sync.RESOURCES
            for obj in (record.load() for record in replica.store.all(resource))
        ]
        self._earlier, self._kept = self._kept if setting == self._setting else {}, {}
        self._setting = setting

    def take(self, replica: ClusterCopy, key: Key) -> tuple[WorkloadInfo, Explanation | None] | None:
        memory = self._earlier.pop(key, None)
        if memory is None or memory.versions != replica.versions(key):
            return None
        self._kept[key] = memory
        return memory.demand, _copy(memory.answer)

    def keep(self, replica: ClusterCopy, view: WorkloadView, answer: Explanation | None) -> None:
        """Only work in line that depends on nothing but its own objects and the catalog's."""
        demand = replica.workload_sync.account(view.key).demand
        plain = not view.may_be_placed and all(
            resource in queue_sync.RESOURCES for resource, _ in view.topics
        )
        if isinstance(demand, WorkloadInfo) and plain:
            self._kept[view.key] = _Memory(replica.versions(view.key), demand, _copy(answer))


def _copy(answer: Explanation | None) -> Explanation | None:
    """Completing an answer adds to its notes, and replaces its other fields."""
    return answer and answer.model_copy(update={"notes": [*answer.notes]})
