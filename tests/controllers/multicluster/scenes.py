"""Shows the planners one state of a manager and its workers."""

from sluice.api import keys, multikueue
from sluice.api.config import MultiKueue
from sluice.api.resources import JOBS
from sluice.controllers.multicluster import worker_plan
from sluice.controllers.multicluster.plan import DispatchPlanner
from sluice.controllers.multicluster.view import DispatchView, WorkerView
from sluice.state.workload_view import WorkloadView
from tests.clocks import NOW
from tests.controllers.workload.harness import Scene, admitted, ago, having, held_job, started

EMPTY = WorkerView(connected=True)


def lost(seconds):
    return WorkerView(problem="is not connected", lost_since=NOW - seconds)


class Dispatch:
    """A Job that has had quota on the manager for 30 s. It is admitted and resumed if it is `on` a worker."""

    def __init__(self, on=None, nominated=(), managed_by=multikueue.CONTROLLER, **settings):
        self.scene, self.settings = Scene(), MultiKueue.model_validate(settings)
        self.job = held_job(spec={"managedBy": managed_by, "ttlSecondsAfterFinished": 0})
        self.workload = admitted(self.scene.compose(self.job))
        check = {"name": "dispatch", "state": "Ready" if on else "Pending", "lastTransitionTime": ago(30)}
        self.workload["status"]["admissionChecks"] = [check | {"message": ""}]
        if on:
            self.workload["status"]["clusterName"] = on
            self.job = started(self.job, self.workload)
        else:
            self.workload["status"]["nominatedClusterNames"] = list(nominated)
            self.workload = having(self.workload, "Admitted", "UnsatisfiedAdmissionChecks", False)

    def evict(self):
        self.workload = having(self.workload, "Evicted", "Preempted")
        self.workload["status"]["admissionChecks"][0]["state"] = "Pending"
        self.job["spec"]["suspend"] = True
        return self

    def view(self, **workers):
        self.scene.show(self.job, self.workload)
        local = WorkloadView(self.scene.state.listers, self.scene.key)
        return DispatchView(local, local.workload.status.admission_checks[0], list(workers), workers)

    def offer(self, admitted_ago=None):
        """A worker that has a copy of the Workload."""
        copy = worker_plan.workload_copy(self.view(), "multikueue") | {"status": {}}
        return WorkerView(True, workload=copy if admitted_ago is None else admitted(copy, admitted_ago))

    def running(self, status=None):
        """A worker that has copies of the Workload and the Job."""
        view = self.view()
        [job], copy = view.job.copies(view.local.workload), self.offer(10).workload
        copy["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "job"}]
        job["metadata"]["annotations"][keys.PREBUILT_WORKLOAD] = copy["metadata"]["name"]
        return WorkerView(True, workload=copy, jobs=[(JOBS, job | {"status": status or {}})])

    def on_manager(self, now=NOW, seen_at=NOW, **workers):
        """The patch of the status that the next write has. The action is left in `action`."""
        self.action = DispatchPlanner(self.view(**workers), self.settings, now, seen_at).next_action()
        return self.action.writes[0].patch["status"] if self.action.writes else {}

    def verdict(self, **workers):
        checks = self.on_manager(**workers).get("admissionChecks")
        return checks and (checks[0]["state"], checks[0]["message"])

    def nominates(self, **arguments):
        stored = self.workload["status"]["nominatedClusterNames"]
        return self.on_manager(**arguments).get("nominatedClusterNames", stored) or []

    def on_worker(self, name, **workers):
        """The next writes, as "Verb Kind"."""
        self.action = worker_plan.next_action(self.view(**workers), name, "multikueue")
        return [f"{type(write).__name__} {write.resource.kind}" for write in self.action.writes]
