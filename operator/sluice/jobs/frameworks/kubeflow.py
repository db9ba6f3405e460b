"""The jobs of Kubeflow's training operator, and MPIJob."""

from collections.abc import Iterator

from sluice.api.base import Obj
from sluice.api.frameworks import value_at
from sluice.api.resources import JOBS
from sluice.api.writes import Update, Write
from sluice.jobs.batch_job import JOB_POD_LABELS
from sluice.jobs.frameworks.layout import Layout, Role, whole_number
from sluice.translate.records import controller_of
from sluice.translate.shapes import AddedLabels
from sluice.translate.status import holds

_PREFIX = "training.kubeflow.org/"
_ENDING = ("SuccessCriteriaMet", "FailureTarget", "Complete", "Failed")  # conditions of a Job


class Kubeflow(Layout):
    def keeps_pods(self, obj: Obj) -> bool:
        """The operators keep them when the policy is unset too, but then nobody has asked for that."""
        return bool(value_at(obj, "spec.runPolicy.cleanPodPolicy") == "None")

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        return {
            f"{_PREFIX}operator-name": f"{self.framework.kind.lower()}-controller",
            f"{_PREFIX}job-name": obj["metadata"]["name"],
            f"{_PREFIX}replica-type": role,
            f"{_PREFIX}replica-index": None,
            f"{_PREFIX}job-role": None,
        }


class MPIJob(Kubeflow):
    resumes_jobs = True  # its launcher

    def _roles(self, obj: Obj) -> Iterator[Role]:
        for role in super()._roles(obj):
            if role.name == "worker":
                role.count = whole_number(role.item, "replicas", 0)
            yield role

    def writes_to_resume(self, obj: Obj) -> list[Write]:
        """A launcher that has run can be resumed only once its start time is cleared.

        The operator tries that itself, but the role that it ships with (v0.8.2) lacks the right. The workers would
        then come back and hold their quota without a launcher.
        """
        launcher = self._lookup(JOBS, f"{obj['metadata']['name']}-launcher")
        if launcher is None or (controller_of(launcher) or {}).get("uid") != obj["metadata"]["uid"]:
            return []
        # The API server refuses to mark a Job finished while it has no start time.
        ending = any(holds(launcher, kind) for kind in _ENDING)
        if ending or not (value_at(launcher, "spec.suspend") and value_at(launcher, "status.startTime")):
            return []
        return [Update(JOBS, launcher, {"status": {"startTime": None}}, "status")]

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        return {
            **(JOB_POD_LABELS if role == "launcher" else {}),
            f"{_PREFIX}operator-name": "mpi-operator",
            f"{_PREFIX}job-name": obj["metadata"]["name"],
            f"{_PREFIX}job-role": role,
            f"{_PREFIX}replica-index": None,
        }
