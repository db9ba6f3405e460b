"""The jobs of Kubeflow's training operator, and MPIJob."""

from collections.abc import Iterator

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import PodSetPaths, value_at
from sluice.api.resources import JOBS
from sluice.api.writes import Update, Write
from sluice.jobs.framework import FrameworkIntegration, condition, describe, field
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate, whole_number
from sluice.translate.records import controller_of, true_condition
from sluice.translate.shapes import AddedLabels

_PREFIX = "training.kubeflow.org/"


class KubeflowAdapter(FrameworkAdapter):
    def keeps_pods(self, obj: Obj) -> bool:
        """The operators keep the pods when the policy is unset too, but then nobody has asked for that."""
        return bool(value_at(obj, "spec.runPolicy.cleanPodPolicy") == "None")

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        return {
            f"{_PREFIX}operator-name": f"{self.framework.kind.lower()}-controller",
            f"{_PREFIX}job-name": obj["metadata"]["name"],
            f"{_PREFIX}replica-type": pod_set,
            f"{_PREFIX}replica-index": None,
            f"{_PREFIX}job-role": None,
        }


class PyTorchJobAdapter(KubeflowAdapter):
    def min_counts(self, obj: Obj) -> dict[str, int]:
        path = "spec.elasticPolicy.minReplicas"
        return {} if value_at(obj, path) is None else {"worker": whole_number(obj, path)}


class MPIJobAdapter(KubeflowAdapter):
    resumes_jobs = True  # Its launcher is a Job.

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        for pod_set in super()._read_templates(obj):
            if pod_set.name == "worker":
                pod_set.count = whole_number(pod_set.item, "replicas", 0)
            yield pod_set

    def writes_to_resume(self, obj: Obj) -> list[Write]:
        """A launcher that has run can be resumed only once its start time is cleared.

        The operator tries that itself, but the role that it ships with (v0.8.2) lacks the right. The workers would
        then come back and hold their quota without a launcher.
        """
        launcher = self._lookup(JOBS, f"{obj['metadata']['name']}-launcher")
        if launcher is None or (controller_of(launcher) or {}).get("uid") != obj["metadata"]["uid"]:
            return []
        # The API server refuses to mark a Job finished while it has no start time.
        ending = true_condition(launcher, *keys.JOB_FINISHING_CONDITIONS, "Complete", "Failed")
        if ending or not (value_at(launcher, "spec.suspend") and value_at(launcher, "status.startTime")):
            return []
        return [Update(JOBS, launcher, {"status": {"startTime": None}}, "status")]

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        return {
            **(keys.JOB_POD_LABELS if pod_set == "launcher" else {}),
            f"{_PREFIX}operator-name": "mpi-operator",
            f"{_PREFIX}job-name": obj["metadata"]["name"],
            f"{_PREFIX}job-role": pod_set,
            f"{_PREFIX}replica-index": None,
        }


def _integration(kind: str, prefix: str, *order: str) -> FrameworkIntegration:
    """`prefix` starts the name of its field of replica specs, and `order` is that of its pod sets."""
    version, adapter = ("v2beta1", MPIJobAdapter) if kind == "MPIJob" else ("v1", KubeflowAdapter)
    replica_specs = f"spec.{prefix}ReplicaSpecs"
    framework = describe(
        f"kubeflow.org/{version}",
        kind,
        PodSetPaths(each=replica_specs, order=list(order), template="template", count="replicas"),
        suspend="spec.runPolicy.suspend",
        succeeded=condition("Succeeded"),
        failed=condition("Failed"),
        active=field("status.replicaStatuses.*.active"),
        ready=condition("Running"),
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
        managed_by="spec.runPolicy.managedBy",
    )
    if kind == "PyTorchJob":
        return FrameworkIntegration(framework, PyTorchJobAdapter, resize_paths=framework.count_paths)
    return FrameworkIntegration(framework, adapter)


PYTORCH_JOB = _integration("PyTorchJob", "pytorch", "master", "worker")
INTEGRATIONS = (
    PYTORCH_JOB,
    _integration("TFJob", "tf", "chief", "master", "ps", "worker", "evaluator"),
    _integration("XGBoostJob", "xgb", "master", "worker"),
    _integration("JAXJob", "jax", "worker"),
    _integration("PaddleJob", "paddle", "master", "worker"),
    _integration("MPIJob", "mpi", "launcher", "worker"),
)
