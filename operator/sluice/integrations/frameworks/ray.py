"""KubeRay's RayCluster, and the RayJob that makes one and submits to it."""

from collections.abc import Iterator, Sequence

from sluice.api.base import Obj
from sluice.api.frameworks import value_at
from sluice.integrations.frameworks.layout import Layout, Role, whole_number
from sluice.integrations.work import Cause, ComposeError

_SUBMITTER = "submitter"


def _submitter(head: Role) -> Obj:
    """The container that KubeRay uses unless it is given one."""
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    image = head.template["spec"]["containers"][0].get("image", "")
    return {"name": "ray-job-submitter", "image": image, "resources": resources}


def _refuse_autoscaling(obj: Obj, spec: str) -> None:
    if value_at(obj, f"{spec}.enableInTreeAutoscaling"):
        raise ComposeError(
            f"{spec}.enableInTreeAutoscaling must be off, since a reservation has a fixed size"
        )


class RayCluster(Layout):
    def check(self, obj: Obj) -> None:
        _refuse_autoscaling(obj, "spec")

    def _roles(self, obj: Obj) -> Iterator[Role]:
        head, *groups = super()._roles(obj)
        yield head
        for group in groups:
            replicas = max(group.count, whole_number(group.item, "minReplicas", 0))
            group.count = replicas * max(1, whole_number(group.item, "numOfHosts"))
            yield group


class RayJob(RayCluster):
    @staticmethod
    def exempt(obj: Obj) -> bool:
        return bool(value_at(obj, "spec.clusterSelector")) and not value_at(obj, "spec.rayClusterSpec")

    def check(self, obj: Obj) -> None:
        if value_at(obj, "spec.clusterSelector") or not value_at(obj, "spec.rayClusterSpec"):
            raise ComposeError("a queued RayJob needs spec.rayClusterSpec, and no spec.clusterSelector")
        if not value_at(obj, "spec.shutdownAfterJobFinishes"):
            raise ComposeError("spec.shutdownAfterJobFinishes must be true, or its cluster would outlive it")
        _refuse_autoscaling(obj, "spec.rayClusterSpec")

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

    def outcome(self, obj: Obj) -> Cause | None:
        """`Complete` says only that it is over."""
        ended, job = super().outcome(obj), value_at(obj, "status.jobStatus")
        if ended and ended.reason == "Succeeded" and job != "SUCCEEDED":
            return Cause("Failed", str(value_at(obj, "status.message") or "The Ray job did not succeed"))
        return ended
