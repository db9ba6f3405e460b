"""KubeRay's RayCluster, and the RayJob that makes one and submits to it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.equality import semantically_equal
from sluice.api.frameworks import PodSetPaths, value_at, values_at
from sluice.jobs.elastic import asks_to_be_elastic
from sluice.jobs.framework import FrameworkIntegration, describe, field
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate, whole_number
from sluice.jobs.injection import has_elastic_gate, remove_admission_marks
from sluice.jobs.interface import Cause, ComposeError
from sluice.translate.records import PodRecord, controller_of, labels_of
from sluice.translate.shapes import AddedLabels

_SUBMITTER = "submitter"
_STATE = "status.jobDeploymentStatus"
# Ray's autoscaler writes the first two fields of a worker group. The others bound its size.
_SIZE_FIELDS = ("replicas", "scaleStrategy", "minReplicas", "maxReplicas", "suspend")


def _submitter(head: PodSetTemplate) -> Obj:
    """Returns the container that KubeRay submits the job with, unless it is given one."""
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    image = head.template["spec"]["containers"][0].get("image", "")
    return {"name": "ray-job-submitter", "image": image, "resources": resources}


def _autoscaler(cluster: Obj) -> Obj:
    """Returns the container that KubeRay adds to the head of an autoscaling cluster."""
    usual = {part: {"cpu": "500m", "memory": "512Mi"} for part in ("requests", "limits")}
    image = cluster["headGroupSpec"]["template"]["spec"]["containers"][0].get("image", "")
    resources = value_at(cluster, "autoscalerOptions.resources", usual)
    return {"name": "autoscaler", "image": image, "resources": resources}


def _pod_count(group: Obj) -> int:
    return _replicas(group) * max(1, whole_number(group, "numOfHosts"))


def _replicas(group: Obj) -> int:
    """Returns how many replicas KubeRay starts for a worker group."""
    if group.get("suspend"):
        return 0
    wanted, least = whole_number(group, "replicas", 0), whole_number(group, "minReplicas", 0)
    return least if wanted < least else min(wanted, whole_number(group, "maxReplicas", wanted))


def _by_pod_set(cluster: Obj) -> dict[str, Obj]:
    return {str(group.get("groupName")).lower(): group for group in values_at(cluster, "workerGroupSpecs.*")}


class RayClusterAdapter(FrameworkAdapter):
    _cluster_spec: ClassVar[str] = "spec"  # The path at which the cluster is described.
    # The paths that may name the RayCluster that was made from that.
    _made_cluster: ClassVar[Sequence[str]] = ()

    def validate(self, obj: Obj) -> None:
        path = f"{self._cluster_spec}.enableInTreeAutoscaling"
        if value_at(obj, path) and not asks_to_be_elastic(obj):
            raise ComposeError(f'{path} must be off, unless it has the annotation {keys.ELASTIC}: "true"')

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        head, *groups = super()._read_templates(obj)
        if (cluster := value_at(obj, self._cluster_spec)).get("enableInTreeAutoscaling"):
            head.sidecars = [_autoscaler(cluster)]
        yield head
        for group in groups:
            group.count = _pod_count(group.item)
            yield group

    def _worker_groups(self, obj: Obj) -> dict[str, Obj]:
        """Returns them by pod set. The autoscaler resizes the RayCluster that runs, and never its owner."""
        for name in filter(None, (value_at(obj, path) for path in self._made_cluster)):
            cluster = self._lookup(RAY_CLUSTER.resource, name)
            if cluster and (controller_of(cluster) or {}).get("uid") == obj["metadata"]["uid"]:
                return _by_pod_set(cluster["spec"])
        return _by_pod_set(value_at(obj, self._cluster_spec))

    def gates_new_pods(self, obj: Obj) -> bool:
        groups = self._worker_groups(obj).values()
        return bool(groups) and all(has_elastic_gate(group["template"]) for group in groups)

    def wanted_counts(self, obj: Obj, pods: Sequence[PodRecord]) -> dict[str, int]:
        return {name: _pod_count(group) for name, group in self._worker_groups(obj).items()}

    def min_counts(self, obj: Obj) -> dict[str, int]:
        """The hosts of one replica are of use only together, so such a group has all its pods or none."""
        groups = self._worker_groups(obj).items()
        return {
            name: whole_number(g, "minReplicas", 0)
            for name, g in groups
            if whole_number(g, "numOfHosts") <= 1
        }

    def set_counts(self, obj: Obj, counts: Mapping[str, int]) -> None:
        """Under the autoscaler, KubeRay removes no pod for a lower count. It does replace a pod that is deleted."""
        return

    def resizes_copy(self, obj: Obj) -> bool:
        return obj["kind"] == RAY_CLUSTER.resource.kind and not value_at(obj, "spec.enableInTreeAutoscaling")

    def pass_on_edits(self, obj: Obj, copy: Obj) -> None:
        if not (asks_to_be_elastic(obj) and self.resizes_copy(obj)):
            return
        originals = _by_pod_set(obj["spec"])
        for name, group in _by_pod_set(copy["spec"]).items():
            original = originals.get(name, group).copy()
            # The scale strategy names pods, which only the worker has.
            for key in (key for key in _SIZE_FIELDS if key != "scaleStrategy"):
                group.pop(key, None)
                group |= {key: original[key]} if key in original else {}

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
    _made_cluster = ("status.rayClusterName",)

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
            head.sidecars = [*head.sidecars, _submitter(head)]
        yield from (head, *groups)
        if mode == "K8sJobMode":
            template = value_at(obj, "spec.submitterPodTemplate") or {
                "spec": {"restartPolicy": "Never", "containers": [_submitter(head)]}
            }
            yield PodSetTemplate(_SUBMITTER, 1, template, obj)

    def min_counts(self, obj: Obj) -> dict[str, int]:
        """KubeRay submits the job only once every pod of the cluster runs."""
        return super().min_counts(obj) if value_at(obj, _STATE) == "Running" else {}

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
        waits = value_at(obj, _STATE) == "Waiting"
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


def _without_sizes(cluster: Obj) -> Obj:
    groups = values_at(cluster, "workerGroupSpecs.*")
    return cluster | {
        "workerGroupSpecs": [{k: v for k, v in g.items() if k not in _SIZE_FIELDS} for g in groups]
    }


class RayClusterIntegration(FrameworkIntegration):
    def only_resizes(self, obj: Obj, old: Obj) -> bool:
        gated = all(map(has_elastic_gate, values_at(old, "spec.workerGroupSpecs.*.template")))
        return gated and semantically_equal(
            _without_sizes(obj.get("spec") or {}), _without_sizes(old["spec"])
        )

    def default_new_job(self, job: Obj, *, paid: bool) -> None:
        """Lets the Job run that KubeRay makes from the head's template, to clean Redis up as a cluster is deleted."""
        template = value_at(job, "spec.template", {})
        if labels_of(template).get("ray.io/node-type") != "redis-cleanup":
            return
        # No node is planned for this Job, and the cluster's deletion waits for it.
        if gates := value_at(template, "spec.schedulingGates"):
            template["spec"]["schedulingGates"] = [
                gate for gate in gates if gate.get("name") not in (keys.TOPOLOGY_GATE, keys.ELASTIC)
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


_READY = field("status.state", "ready")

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
    resize_paths=[f"spec.workerGroupSpecs.*.{name}" for name in _SIZE_FIELDS],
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
    watches=[RAY_CLUSTER.resource],
    resize_paths=(),  # Its RayCluster is resized instead.
    patches_status=True,  # See `status_to_suspend`.
)
