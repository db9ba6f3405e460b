"""The jobs of Kubeflow's training operator, and MPIJob."""

from collections.abc import Iterator

from sluice.api.base import Obj
from sluice.api.frameworks import value_at
from sluice.facts.shapes import AddedLabels
from sluice.integrations.batch_job import JOB_POD_LABELS
from sluice.integrations.frameworks.layout import Layout, Role, whole_number

_PREFIX = "training.kubeflow.org/"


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

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        return {
            **(JOB_POD_LABELS if role == "launcher" else {}),
            f"{_PREFIX}operator-name": "mpi-operator",
            f"{_PREFIX}job-name": obj["metadata"]["name"],
            f"{_PREFIX}job-role": role,
            f"{_PREFIX}replica-index": None,
        }
