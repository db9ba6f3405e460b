"""KubeRay's RayCluster, and the RayJob that makes one and submits to it."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from sluice.api.base import Obj
from sluice.api.frameworks import value_at, values_at
from sluice.jobs.batch_job import JOB_POD_LABELS
from sluice.jobs.frameworks.layout import Layout, Role, whole_number
from sluice.jobs.interface import Cause, ComposeError
from sluice.translate.shapes import AddedLabels

_SUBMITTER = "submitter"


def _submitter(head: Role) -> Obj:
    """The container that KubeRay uses unless it is given one."""
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    image = head.template["spec"]["containers"][0].get("image", "")
    return {"name": "ray-job-submitter", "image": image, "resources": resources}


def _replicas(group: Obj) -> int:
    """As many as KubeRay starts."""
    if group.get("suspend"):
        return 0
    wanted, least = whole_number(group, "replicas", 0), whole_number(group, "minReplicas", 0)
    return least if wanted < least else min(wanted, whole_number(group, "maxReplicas", wanted))


class RayCluster(Layout):
    _cluster: ClassVar[str] = "spec"  # where the cluster is described

    def check(self, obj: Obj) -> None:
        if value_at(obj, path := f"{self._cluster}.enableInTreeAutoscaling"):
            raise ComposeError(f"{path} must be off, since a reservation has a fixed size")

    def _roles(self, obj: Obj) -> Iterator[Role]:
        head, *groups = super()._roles(obj)
        yield head
        for group in groups:
            group.count = _replicas(group.item) * max(1, whole_number(group.item, "numOfHosts"))
            yield group

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        groups = values_at(obj, f"{self._cluster}.workerGroupSpecs.*.groupName")
        return {
            "ray.io/is-ray-node": "yes",
            "ray.io/cluster": obj["metadata"]["name"],
            "ray.io/node-type": "head" if role == "head" else "worker",
            "ray.io/group": next((name for name in groups if name.lower() == role), "headgroup"),
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
            "ray.io/identifier": None,
            "ray.io/worker-group-replica-name": None,
            "ray.io/worker-group-replica-index": None,
            "ray.io/replica-host-index": None,
        }


class RayJob(RayCluster):
    _cluster = "spec.rayClusterSpec"

    @staticmethod
    def exempt(obj: Obj) -> bool:
        return bool(value_at(obj, "spec.clusterSelector")) and not value_at(obj, "spec.rayClusterSpec")

    def check(self, obj: Obj) -> None:
        if value_at(obj, "spec.clusterSelector") or not value_at(obj, "spec.rayClusterSpec"):
            raise ComposeError("a queued RayJob needs spec.rayClusterSpec, and no spec.clusterSelector")
        if not value_at(obj, "spec.shutdownAfterJobFinishes"):
            raise ComposeError("spec.shutdownAfterJobFinishes must be true, or its cluster would outlive it")
        super().check(obj)

    def _roles(self, obj: Obj) -> Iterator[Role]:
        head, *groups = super()._roles(obj)
        mode = value_at(obj, "spec.submissionMode") or "K8sJobMode"
        if mode == "SidecarMode":
            head.sidecars = [_submitter(head)]
        yield from (head, *groups)
        if mode == "K8sJobMode":
            template = value_at(obj, "spec.submitterPodTemplate") or {
                "spec": {"restartPolicy": "Never", "containers": [_submitter(head)]}
            }
            yield Role(_SUBMITTER, 1, template, obj)

    def store(self, obj: Obj, roles: Sequence[Role]) -> None:
        if roles[-1].name == _SUBMITTER and roles[-1].item is obj:
            obj["spec"]["submitterPodTemplate"] = roles[-1].template

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        if role == _SUBMITTER:
            return JOB_POD_LABELS
        return {
            **super().added_labels(obj, role),
            "ray.io/cluster": None,
        }  # each run's cluster has a new name

    def status_to_suspend(self, obj: Obj) -> Obj:
        """KubeRay does not look at the flag while an interactive job waits for its user."""
        waits = value_at(obj, "status.jobDeploymentStatus") == "Waiting"
        return {"jobDeploymentStatus": "Suspending"} if waits else {}

    def keeps_pods(self, obj: Obj) -> bool:
        return bool(value_at(obj, "spec.ttlSecondsAfterFinished"))

    def spec_to_clean_up(self) -> Obj:
        return {"ttlSecondsAfterFinished": 0}

    def outcome(self, obj: Obj) -> Cause | None:
        """`Complete` says only that it is over."""
        ended, job = super().outcome(obj), value_at(obj, "status.jobStatus")
        if ended and ended.reason == "Succeeded" and job != "SUCCEEDED":
            return Cause("Failed", str(value_at(obj, "status.message") or "The Ray job did not succeed"))
        return ended
