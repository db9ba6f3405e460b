"""Resumes the Jobs that were suspended only so that they would create a gang's pods anew.

Deleting those pods directly would count against the Job's backoffLimit.
"""

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import JOBS
from sluice.api.writes import Update
from sluice.kube.cached_client import CachedClient
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.translate.records import Record, annotations_of


class JobResumer:
    def __init__(self, state: ClusterState, cluster: CachedClient) -> None:
        self._store, self._cluster = state.store, cluster
        self._queue = WorkQueue(self._reconcile, workers=4, reporters=0)
        state.store.listen(JOBS, self._seen)

    def _seen(self, key: Key, old: Record | None, new: Record | None, obj: Obj | None) -> None:
        if obj and keys.RESTARTING in annotations_of(obj):
            self._queue.add(key)

    async def run(self) -> None:
        await self._queue.run()

    async def _reconcile(self, key: Key, _: Priority) -> None:
        record = self._store.get(JOBS, key)
        if record is None or keys.RESTARTING not in annotations_of(job := record.load()):
            return
        status = job.get("status") or {}
        conditions = {c["type"] for c in status.get("conditions") or () if c["status"] == "True"}
        if job["spec"].get("suspend") and (
            not conditions or status.get("active") or status.get("terminating")
        ):
            return
        patch: Obj = {"metadata": {"annotations": {keys.RESTARTING: None}}}
        if record.workload is None:  # a queued Job is resumed by its own Workload, if that is still admitted
            patch["spec"] = {"suspend": False}
        await self._cluster.write([Update(JOBS, job, patch)])
