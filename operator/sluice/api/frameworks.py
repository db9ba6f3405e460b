"""Describes a suspendable kind by paths into its objects, as users do in `sluice.customFrameworks`."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sluice.api.base import Model, Obj, empty, optional
from sluice.api.parse_errors import matching
from sluice.api.resources import DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS, Resource

_resource = cache(Resource)


_FIELD = "[A-Za-z][A-Za-z0-9_]*"
_Path = Annotated[str, matching(rf"{_FIELD}(\.{_FIELD})*", "a path, such as spec.template")]
_Paths = Annotated[str, matching(rf"{_FIELD}(\.({_FIELD}|\*))*", "a path, such as status.roles.*.active")]
_GROUP = r"[a-z0-9-]+(\.[a-z0-9-]+)+"
_ApiVersion = Annotated[
    str, matching(f"{_GROUP}/[a-z0-9]+", "a CRD's group and version, such as example.com/v1")
]
_KindName = Annotated[str, matching("[A-Z][A-Za-z0-9]*", "a kind, such as Simulation")]
_Plural = Annotated[str, matching("[a-z][a-z0-9]*", "a plural in lower case, such as simulations")]


def values_at(obj: Any, path: str) -> Iterator[Any]:
    """Yields the values at a dotted path, in which `*` stands for each item of a list or a map."""
    step, _, rest = path.partition(".")
    if step == "*":
        found = list(obj.values()) if isinstance(obj, dict) else obj if isinstance(obj, list) else []
    else:
        found = [obj[step]] if isinstance(obj, dict) and obj.get(step) is not None else []
    for value in found:
        yield from values_at(value, rest) if rest else (value,)


def value_at(obj: Any, path: str, default: Any = None) -> Any:
    return next(values_at(obj, path), default)


def put_at(obj: Obj, path: str, value: object) -> None:
    *steps, last = path.split(".")
    for step in steps:
        if not isinstance(obj.get(step), dict):
            obj[step] = {}
        obj = obj[step]
    obj[last] = value


class StatusMatcher(Model):
    """Matches a condition or a field in an object's status."""

    condition: str = Field("", description="The type of an entry of status.conditions that is True.")
    path: _Paths | None = optional("A field that has one of `values`.")
    values: list[str] = empty(list, "Unset means anything but empty, false or 0.")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if bool(self.condition) == bool(self.path) or (self.condition and self.values):
            raise ValueError("needs either condition, or path with optional values")
        return self

    def shown_by(self, obj: Obj) -> Obj | None:
        return self.match(obj)

    def match(self, obj: Obj) -> Obj | None:
        """Returns the matching condition, an empty map for a matching field, or None if nothing matches."""
        if self.path:
            found = values_at(obj, self.path)
            return {} if any(str(v) in self.values if self.values else v for v in found) else None
        conditions = (c for c in values_at(obj, "status.conditions.*") if isinstance(c, dict))
        return next(
            (c for c in conditions if (c.get("type"), c.get("status")) == (self.condition, "True")), None
        )


class PodSetPaths(Model):
    """Locates one pod set, or with `each` one for each item of a list or a map. Paths then start at the item."""

    each: _Path | None = optional("A list or a map whose items are pod sets.")
    name: str = Field("main", description="The pod set's name. With `each`, a map's keys are the names.")
    name_from: _Path = Field("name", description="Where an item of a list has its name.")
    order: list[str] = empty(list, "Names that come first, in this order.")
    template: _Path = Field(description="The pod template.")
    count: _Path | None = optional("The number of pods. Where it is missing, 1.")


class Framework(Model):
    api_version: _ApiVersion = Field(description="The group and version.")
    kind: _KindName = Field(description="The kind, which must be namespaced.")
    plural: _Plural = Field(description="Its name in URLs and in RBAC rules.")
    suspend: Annotated[_Path, matching(r"spec\..*", "under spec")] = Field(
        "spec.suspend", description="The flag that keeps it from having pods."
    )
    pod_sets: Annotated[list[PodSetPaths], Field(min_length=1)] = Field(
        description="Where its pods are described."
    )
    succeeded: list[StatusMatcher] = empty(list, "Any of these means that it has succeeded.")
    failed: list[StatusMatcher] = empty(list, "Any of these means that it has failed for good.")
    active: list[StatusMatcher] = empty(
        list, "Any of these means that it may still run, although it is suspended."
    )
    ready: list[StatusMatcher] = empty(
        list, "Any of these means that its pods are ready. Unset: they are counted."
    )
    message: _Path | None = optional("Where it says why it ended, if no condition does.")
    priority_class: _Path | None = optional("A PriorityClass that outranks its templates'.")

    @cached_property
    def resource(self) -> Resource:
        group, _, version = self.api_version.partition("/")
        return _resource(group, version, self.kind, self.plural)

    @property
    def name(self) -> str:
        return f"{self.resource.group}/{self.kind.lower()}"


def _framework(api_version: str, kind: str, *pod_sets: PodSetPaths, **fields: Any) -> Framework:
    plural = f"{kind.lower()}s"
    return Framework(api_version=api_version, kind=kind, plural=plural, pod_sets=list(pod_sets), **fields)


def _condition(kind: str) -> list[StatusMatcher]:
    return [StatusMatcher(condition=kind)]


def _field(path: str, *values: str) -> list[StatusMatcher]:
    return [StatusMatcher(path=path, values=list(values))]


def _kubeflow(kind: str, field: str, *order: str, version: str = "v1") -> Framework:
    return _framework(
        f"kubeflow.org/{version}",
        kind,
        PodSetPaths(
            each=f"spec.{field}ReplicaSpecs", order=list(order), template="template", count="replicas"
        ),
        suspend="spec.runPolicy.suspend",
        succeeded=_condition("Succeeded"),
        failed=_condition("Failed"),
        active=_field("status.replicaStatuses.*.active"),
        ready=_condition("Running"),
        priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
    )


def _ray_cluster(spec: str) -> tuple[PodSetPaths, PodSetPaths]:
    return (
        PodSetPaths(name="head", template=f"{spec}.headGroupSpec.template"),
        PodSetPaths(
            each=f"{spec}.workerGroupSpecs", name_from="groupName", template="template", count="replicas"
        ),
    )


_REPLICATED_JOBS = PodSetPaths(
    each="spec.replicatedJobs", template="template.spec.template", count="replicas"
)
_RAY_STATE, _SPARK_STATE = "status.jobDeploymentStatus", "status.applicationState.state"

JOB_SET = _framework(
    "jobset.x-k8s.io/v1alpha2",
    "JobSet",
    _REPLICATED_JOBS,
    succeeded=_condition("Completed"),
    failed=_condition("Failed"),
    active=_field("status.replicatedJobsStatus.*.active"),
)
TRAIN_JOB = _framework(
    "trainer.kubeflow.org/v1alpha1",
    "TrainJob",
    _REPLICATED_JOBS,  # of its runtime's template
    succeeded=_condition("Complete"),
    failed=_condition("Failed"),
    active=_field("status.jobsStatus.*.active"),
)
RAY_JOB = _framework(
    "ray.io/v1",
    "RayJob",
    *_ray_cluster("spec.rayClusterSpec"),
    succeeded=_field(_RAY_STATE, "Complete"),
    failed=_field(_RAY_STATE, "Failed", "ValidationFailed"),
    active=_field(_RAY_STATE, "Initializing", "Waiting", "Running", "Suspending", "Retrying"),
    ready=_field("status.rayClusterStatus.state", "ready"),
    message="status.message",
)
RAY_CLUSTER = _framework(
    "ray.io/v1",
    "RayCluster",
    *_ray_cluster("spec"),
    active=_field("status.state", "ready"),
    ready=_field("status.state", "ready"),
)
SPARK = _framework(
    "sparkoperator.k8s.io/v1beta2",
    "SparkApplication",
    PodSetPaths(name="driver", template="spec.driver"),
    PodSetPaths(name="executor", template="spec.executor", count="spec.executor.instances"),
    succeeded=_field(_SPARK_STATE, "COMPLETED"),
    failed=_field(_SPARK_STATE, "FAILED"),
    active=_field(_SPARK_STATE, "SUBMITTED", "RUNNING", "SUSPENDING"),
    ready=_field(_SPARK_STATE, "RUNNING"),
    message="status.applicationState.errorMessage",
)
TRAINING_JOBS = (
    _kubeflow("PyTorchJob", "pytorch", "master", "worker"),
    _kubeflow("TFJob", "tf", "chief", "master", "ps", "worker", "evaluator"),
    _kubeflow("XGBoostJob", "xgb", "master", "worker"),
    _kubeflow("JAXJob", "jax", "worker"),
    _kubeflow("PaddleJob", "paddle", "master", "worker"),
)
MPI_JOB = _kubeflow("MPIJob", "mpi", "launcher", "worker", version="v2beta1")
SUSPENDABLE = {
    framework.name: framework
    for framework in (JOB_SET, *TRAINING_JOBS, MPI_JOB, TRAIN_JOB, RAY_JOB, RAY_CLUSTER, SPARK)
}

# What a framework's controller may make its pods through, besides the objects of another framework.
GO_BETWEENS = (JOBS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)
RUNTIMES = {
    kind: Resource("trainer.kubeflow.org", "v1alpha1", kind, f"{kind.lower()}s", namespaced)
    for kind, namespaced in (("ClusterTrainingRuntime", False), ("TrainingRuntime", True))
}
# What a TrainJob's pods are read from.
TRAIN_JOB_SOURCES = (*RUNTIMES.values(), JOB_SET.resource)
LEADER_WORKER_SET = "leaderworkerset.x-k8s.io/leaderworkerset"
LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets")


def go_betweens(enabled: Sequence[Framework]) -> list[Resource]:
    """Every kind that may stand between one of these and its pods, whether or not it is queued itself."""
    made = {TRAIN_JOB.name: JOB_SET, RAY_JOB.name: RAY_CLUSTER}
    frameworks = (*enabled, *(made[f.name] for f in enabled if f.name in made))
    return list(dict.fromkeys((*GO_BETWEENS, *(f.resource for f in frameworks))))


def controller_subresource(resource: Resource) -> str:
    """The subresource that this kind's controller may update, and its users may not.

    The roles that projects ship for users can include the status, as Kubeflow's for MPIJobs does, but never the
    finalizers. Of other kinds' controllers, only the right to the status can be assumed.
    """
    return "finalizers" if any(f.resource == resource for f in SUSPENDABLE.values()) else "status"
