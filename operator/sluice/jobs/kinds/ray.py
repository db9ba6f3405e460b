"""KubeRay's RayCluster, and the RayJob that makes one and submits to it."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import PodSetPaths, value_at, values_at
from sluice.jobs.framework import FrameworkIntegration, describe, field
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate, whole_number
from sluice.jobs.injection import remove_admission_marks
from sluice.jobs.interface import Cause, ComposeError
from sluice.translate.records import labels_of
from sluice.translate.shapes import AddedLabels

_SUBMITTER = "submitter"


def _submitter(head: PodSetTemplate) -> Obj:
    """Returns the container that KubeRay submits the job with, unless it is given one."""
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    image = head.template["spec"]["containers"][0].get("image", "")
    return {"name": "ray-job-submitter", "image": image, "resources": resources}


def _replicas(group: Obj) -> int:
    """Returns how many replicas KubeRay starts for a worker group."""
    if group.get("suspend"):
        return 0
    wanted, least = whole_number(group, "replicas", 0), whole_number(group, "minReplicas", 0)
    return least if wanted < least else min(wanted, whole_number(group, "maxReplicas", wanted))


class RayClusterAdapter(FrameworkAdapter):
    _cluster_spec: ClassVar[str] = "spec"  # The path at which the cluster is described.

    def validate(self, obj: Obj) -> None:
        if value_at(obj, path := f"{self._cluster_spec}.enableInTreeAutoscaling"):
            raise ComposeError(f"{path} must be off, since a reservation has a fixed size")

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        head, *groups = super()._read_templates(obj)
        yield head
        for group in groups:
            group.count = _replicas(group.item) * max(1, whole_number(group.item, "numOfHosts"))
            yield group

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        groups = values_at(obj, f"{self._cluster_spec}.workerGroupSpecs.*.groupName")
        return {
            "ray.io/is-ray-node": "yes",
            "ray.io/cluster": obj["metadata"]["name"],
            "ray.io/node-type": "head" if pod_set == "head" else "worker",
            "ray.io/group": next((name for name in groups if name.lower() == pod_set), "headgroup"),
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
            "ray.io/identifier": None,
            "ray.io/worker-group-replica-name": None,
            "ray.io/worker-group-replica-index": None,
            "ray.io/replica-host-index": None,
        }


class RayJobAdapter(RayClusterAdapter):
    _cluster_spec = "spec.rayClusterSpec"

    @staticmethod
    def runs_on_other_quota(obj: Obj) -> bool:
        return bool(value_at(obj, "spec.clusterSelector")) and not value_at(obj, "spec.rayClusterSpec")

    def validate(self, obj: Obj) -> None:
        if value_at(obj, "spec.clusterSelector") or not value_at(obj, "spec.rayClusterSpec"):
            raise ComposeError("a queued RayJob needs spec.rayClusterSpec, and no spec.clusterSelector")
        if not value_at(obj, "spec.shutdownAfterJobFinishes"):
            raise ComposeError("spec.shutdownAfterJobFinishes must be true, or its cluster would outlive it")
        super().validate(obj)

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        head, *groups = super()._read_templates(obj)
        mode = value_at(obj, "spec.submissionMode") or "K8sJobMode"
        if mode == "SidecarMode":
            head.sidecars = [_submitter(head)]
        yield from (head, *groups)
        if mode == "K8sJobMode":
            template = value_at(obj, "spec.submitterPodTemplate") or {
                "spec": {"restartPolicy": "Never", "containers": [_submitter(head)]}
            }
            yield PodSetTemplate(_SUBMITTER, 1, template, obj)

    def write_templates(self, obj: Obj, pod_sets: Sequence[PodSetTemplate]) -> None:
        if pod_sets[-1].name == _SUBMITTER and pod_sets[-1].item is obj:
            obj["spec"]["submitterPodTemplate"] = pod_sets[-1].template

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        if pod_set == _SUBMITTER:
            return keys.JOB_POD_LABELS
        # The cluster of each run has a new name.
        return {**super().added_labels(obj, pod_set), "ray.io/cluster": None}

    def status_to_suspend(self, obj: Obj) -> Obj:
        """KubeRay does not look at the flag while an interactive job waits for its user."""
        waits = value_at(obj, "status.jobDeploymentStatus") == "Waiting"
        return {"jobDeploymentStatus": "Suspending"} if waits else {}

    def keeps_pods(self, obj: Obj) -> bool:
        return bool(value_at(obj, "spec.ttlSecondsAfterFinished"))

    def spec_to_clean_up(self) -> Obj:
        return {"ttlSecondsAfterFinished": 0}

    def outcome(self, obj: Obj) -> Cause | None:
        """`Complete` says only that the job is over, so the job's own status decides."""
        ended, job = super().outcome(obj), value_at(obj, "status.jobStatus")
        if ended and ended.reason == "Succeeded" and job != "SUCCEEDED":
            return Cause("Failed", str(value_at(obj, "status.message") or "The Ray job did not succeed"))
        return ended


class RayClusterIntegration(FrameworkIntegration):
    def default_new_job(self, job: Obj, *, paid: bool) -> None:
        """Lets the Job run that KubeRay makes from the head's template, to clean Redis up as a cluster is deleted."""
        template = value_at(job, "spec.template", {})
        if labels_of(template).get("ray.io/node-type") != "redis-cleanup":
            return
        # No node is planned for this Job, and the cluster's deletion waits for it.
        if gates := value_at(template, "spec.schedulingGates"):
            template["spec"]["schedulingGates"] = [
                gate for gate in gates if gate != {"name": keys.TOPOLOGY_GATE}
            ]
        if not paid:
            # The RayJob is gone already. The policies would refuse the marks of its admission, and the cluster's
            # finalizer would stay for ever.
            remove_admission_marks(template["metadata"])
            remove_admission_marks(job["metadata"])


def _pod_sets(spec: str) -> tuple[PodSetPaths, PodSetPaths]:
    workers = PodSetPaths(
        each=f"{spec}.workerGroupSpecs", name_from="groupName", template="template", count="replicas"
    )
    return PodSetPaths(name="head", template=f"{spec}.headGroupSpec.template"), workers


_STATE, _READY = "status.jobDeploymentStatus", field("status.state", "ready")

RAY_CLUSTER = RayClusterIntegration(
    describe(
        "ray.io/v1",
        "RayCluster",
        *_pod_sets("spec"),
        active=_READY,
        ready=_READY,
        managed_by="spec.managedBy",
    ),
    RayClusterAdapter,
)
RAY_JOB = FrameworkIntegration(
    describe(
        "ray.io/v1",
        "RayJob",
        *_pod_sets("spec.rayClusterSpec"),
        succeeded=field(_STATE, "Complete"),
        failed=field(_STATE, "Failed", "ValidationFailed"),
        active=field(_STATE, "Initializing", "Waiting", "Running", "Suspending", "Retrying"),
        ready=field("status.rayClusterStatus.state", "ready"),
        message="status.message",
        managed_by="spec.managedBy",
    ),
    RayJobAdapter,
    creates=[RAY_CLUSTER.resource],
    patches_status=True,  # See `status_to_suspend`.
)
