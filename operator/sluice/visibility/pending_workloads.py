"""Kueue's visibility API: the pending Workloads of a ClusterQueue or a LocalQueue, with their positions."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from sluice.api.base import Obj
from sluice.api.resources import WORKLOADS
from sluice.api.visibility import MAX_ITEMS
from sluice.kube.client import ApiError
from sluice.kube.store import Store
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import WorkloadInfo

_DEFAULT_LIMIT = 1000
_PER_STEP = 2000  # Workloads
_OWNER_FIELDS = ("apiVersion", "kind", "name", "uid")


def page_of(query: Mapping[str, str]) -> slice:
    """As in Kueue, a limit of 0 means the default, and a negative number counts as 0."""
    try:
        offset, limit = (int(query.get(name) or 0) for name in ("offset", "limit"))
    except ValueError:
        raise ApiError(400, "BadRequest", "offset and limit must be whole numbers") from None
    offset, limit = max(offset, 0), min(max(limit or _DEFAULT_LIMIT, 0), MAX_ITEMS)
    return slice(offset, offset + limit)


def namespaces(order: Sequence[WorkloadInfo]) -> Steps[list[str]]:
    parts = []
    for start in range(0, len(order), _PER_STEP):
        parts.append({each.key.namespace: None for each in order[start : start + _PER_STEP]})
        yield
    return list(dict.fromkeys(chain(*parts)))


def pending_workloads(
    store: Store, order: Sequence[WorkloadInfo], shown: Callable[[WorkloadInfo], bool], page: slice
) -> Steps[list[Obj]]:
    """The page is cut from those that are `shown`. Their positions count the others too."""
    items, index, in_local_queue = [], 0, Counter[tuple[str, str]]()
    for position, workload in enumerate(order):
        if index >= page.stop:
            break
        local_queue = workload.key.namespace, workload.local_queue
        if shown(workload):
            if index >= page.start and (record := store.get(WORKLOADS, workload.key)):
                positions = {
                    "positionInClusterQueue": position,
                    "positionInLocalQueue": in_local_queue[local_queue],
                }
                items.append(_item(record.load()["metadata"], workload) | positions)
                yield
            index += 1
            in_local_queue[local_queue] += 1
        if not position % _PER_STEP:
            yield
    return items


def _item(metadata: Obj, workload: WorkloadInfo) -> Obj:
    kept = {field: metadata.get(field) for field in ("name", "namespace", "creationTimestamp")}
    if owners := metadata.get("ownerReferences"):
        kept["ownerReferences"] = [{field: owner[field] for field in _OWNER_FIELDS} for owner in owners]
    return {"metadata": kept, "priority": workload.priority, "localQueueName": workload.local_queue}
