"""Resumes the Jobs that were suspended only so that they would create a gang's pods anew.

Deleting those pods directly would count against the Job's backoffLimit.
"""

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import JOBS
from sluice.api.writes import Update
from sluice.controllers.driver import Action, Reconciler
from sluice.kube.cached_client import CachedClient
from sluice.kube.store import Change
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.translate.records import annotations_of


class JobResumer(Reconciler[Key, Action]):
    def __init__(self, state: ClusterState, client: CachedClient) -> None:
        super().__init__(client, state.clock, workers=4, report_workers=0)
        self._store = state.store
        state.store.listen(JOBS, self._on_job)

    def _on_job(self, change: Change) -> None:
        if change.obj and keys.RESTARTING in annotations_of(change.obj):
            self.queue.add(change.key)

    async def plan(self, key: Key) -> Action:
        record = self._store.get(JOBS, key)
        if record is None or keys.RESTARTING not in annotations_of(job := record.load()):
            return Action()
        status = job.get("status") or {}
        noticed = any(c["status"] == "True" for c in status.get("conditions") or ())
        if job["spec"].get("suspend") and (not noticed or status.get("active") or status.get("terminating")):
            return Action()  # The Job controller has not finished deleting the pods.
        patch: Obj = {"metadata": {"annotations": {keys.RESTARTING: None}}}
        if record.workload is None:  # A queued Job is resumed by its own Workload, if that is still admitted.
            patch["spec"] = {"suspend": False}
        return Action([Update(JOBS, job, patch)])
