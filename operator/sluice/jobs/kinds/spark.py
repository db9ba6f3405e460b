"""SparkApplication. It has settings rather than templates, and Spark adds an overhead to the memory."""

import copy
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import PodSetPaths, put_at, value_at, values_at
from sluice.api.scalars import parse_count
from sluice.jobs.elastic import asks_to_be_elastic
from sluice.jobs.framework import FrameworkIntegration, describe, field
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate, whole_number
from sluice.jobs.interface import Cause, ComposeError
from sluice.jobs.pod_checks import requests_fit
from sluice.translate.records import PodRecord
from sluice.translate.shapes import AddedLabels

_MEBIBYTES = {"b": 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20, "p": 2**30}
_LEAST_OVERHEAD = 384  # MiB
_DEFAULT_EXECUTORS = 2
_MIN_EXECUTORS = "dynamicAllocation.minExecutors"
_ALLOCATOR = "spark.kubernetes.allocation.pods.allocator"
_STATE, _MESSAGE = "status.applicationState.state", "status.applicationState.errorMessage"
_MAPS = {
    "labels": "metadata.labels",
    "annotations": "metadata.annotations",
    "nodeSelector": "spec.nodeSelector",
}


def _mebibytes(size: object, bare_unit: str = "m") -> int:
    """Parses a size as Java writes it, in which every unit is binary."""
    match = re.fullmatch(r"([0-9]{1,15})(?:([kmgtp])(?:i?b?)|(b))?", str(size).strip().lower())
    if match is None:
        raise ComposeError(f"{size!r} is not a size that Spark reads, such as 512m or 4g")
    return math.floor(int(match[1]) * _MEBIBYTES[match[2] or match[3] or bare_unit])


def _is_on(conf: Obj, key: str) -> bool:
    return str(conf.get(key)).strip().lower() == "true"


def _memory(spec: Obj, role: str) -> int:
    """Returns the MiB that Spark requests for the pod."""
    own, conf = spec.get(role) or {}, spec.get("sparkConf") or {}
    heap = _mebibytes(own.get("memory") or conf.get(f"spark.{role}.memory", "1g"))
    if given := own.get("memoryOverhead") or conf.get(f"spark.{role}.memoryOverhead"):
        overhead = _mebibytes(given)
    else:
        factor = (
            conf.get(f"spark.{role}.memoryOverheadFactor")
            or spec.get("memoryOverheadFactor")
            or conf.get("spark.kubernetes.memoryOverheadFactor")
            or ("0.4" if spec.get("type") in ("Python", "R") else "0.1")
        )
        if not re.fullmatch(r"[0-9]{0,3}\.?[0-9]{1,20}", str(factor)):
            raise ComposeError(f"the memory overhead factor must be a number such as 0.1, not {factor!r}")
        least = _mebibytes(conf.get(f"spark.{role}.minMemoryOverhead", _LEAST_OVERHEAD))
        overhead = max(int(float(factor) * heap), least)
    if role == "executor" and spec.get("type") == "Python":
        overhead += _mebibytes(conf.get("spark.executor.pyspark.memory", 0))
    if role == "executor" and _is_on(conf, "spark.memory.offHeap.enabled"):
        overhead += _mebibytes(conf.get("spark.memory.offHeap.size", 0), "b")
    return heap + overhead


def _prefixed(conf: Obj, prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}


def _configured_devices(conf: Obj, role: str) -> Iterator[tuple[str, str]]:
    """Yields names and amounts. Spark's resource X, from vendor V, is the pod's resource V/X."""
    settings = _prefixed(conf, prefix := f"spark.{role}.resource.")
    for key, amount in settings.items():
        name, _, setting = key.partition(".")
        if setting != "amount":
            continue
        if (count := parse_count(str(amount))) is None:
            raise ComposeError(f"{prefix}{key} must be a whole number, not {amount!r}")
        if count and not settings.get(f"{name}.vendor"):
            raise ComposeError(f"{prefix}{key} needs {prefix}{name}.vendor, such as nvidia.com")
        if count:
            yield f"{settings[f'{name}.vendor']}/{name}", str(count)


def _resources(spec: Obj, role: str, base: Obj) -> Obj:
    own, conf = spec.get(role) or {}, spec.get("sparkConf") or {}
    cpu = (
        own.get("coreRequest")
        or conf.get(f"spark.kubernetes.{role}.request.cores")
        or own.get("cores")
        or conf.get(f"spark.{role}.cores", 1)
    )
    memory = f"{_memory(spec, role)}Mi"
    requests, limits = {"cpu": str(cpu), "memory": memory}, {"memory": memory}
    if limit := own.get("coreLimit") or conf.get(f"spark.kubernetes.{role}.limit.cores"):
        limits["cpu"] = limit
    for name, amount in _configured_devices(conf, role):
        requests[name] = limits[name] = amount
    if (name := value_at(own, "gpu.name")) and (quantity := whole_number(own, "gpu.quantity", 0)):
        requests[name] = limits[name] = str(quantity)
    return {"requests": base.get("requests", {}) | requests, "limits": base.get("limits", {}) | limits}


def _template(spec: Obj, role: str) -> Obj:
    own = spec.get(role) or {}
    template: Obj = copy.deepcopy(own.get("template") or {})
    pod, name = template.setdefault("spec", {}), f"spark-kubernetes-{role}"
    containers = pod.get("containers") or [{"name": name}]
    main = next((container for container in containers if container.get("name") == name), containers[0])
    main["resources"] = _resources(spec, role, main.get("resources") or {})
    pod["containers"] = [*containers, *own.get("sidecars", ())]
    conf = spec.get("sparkConf") or {}
    selector = (
        _prefixed(conf, "spark.kubernetes.node.selector.")
        | value_at(spec, "nodeSelector", {})
        | _prefixed(conf, f"spark.kubernetes.{role}.node.selector.")
    )
    for key, path in _MAPS.items():
        shared = selector if key == "nodeSelector" else {}
        if merged := value_at(template, path, {}) | shared | value_at(own, key, {}):
            put_at(template, path, merged)
    for key in ("initContainers", "tolerations"):
        if added := [item for item in own.get(key) or () if item not in pod.get(key, ())]:
            pod[key] = [*pod.get(key, ()), *added]
    mounted = set(values_at(own, "volumeMounts.*.name"))
    if volumes := [volume for volume in spec.get("volumes") or () if volume["name"] in mounted]:
        pod["volumes"] = [*pod.get("volumes", ()), *volumes]
    pod |= {key: own[key] for key in ("affinity", "priorityClassName", "schedulerName") if own.get(key)}
    return template


def _setting(spec: Obj, path: str, default: int) -> int:
    """Returns a number that a field gives, or else the Spark property of the same name."""
    text = str((spec.get("sparkConf") or {}).get(f"spark.{path}", default))
    if (count := parse_count(text)) is None:
        raise ComposeError(f"spark.{path} must be a whole number, not {text!r}")
    # The operator passes on none of these fields unless `enabled` is set among them.
    ignored = path.startswith("dynamicAllocation.") and not value_at(spec, "dynamicAllocation.enabled")
    return count if ignored else whole_number(spec, path, count)


def _allocates_dynamically(spec: Obj) -> bool:
    configured = _is_on(spec.get("sparkConf") or {}, "spark.dynamicAllocation.enabled")
    return bool(value_at(spec, "dynamicAllocation.enabled")) or configured


def _executors(spec: Obj) -> int:
    """Returns how many executors it starts with."""
    if not _allocates_dynamically(spec):
        return _setting(spec, "executor.instances", _DEFAULT_EXECUTORS)
    paths = ("executor.instances", "dynamicAllocation.initialExecutors", _MIN_EXECUTORS)
    return max(_setting(spec, path, 0) for path in paths)


def _is_starting(obj: Obj) -> bool:
    """Whether the driver has yet to create some of its first executors. It creates a few each second.

    The status lists every executor that there has been. Once one has gone, the driver may never want the rest.
    """
    states = list(values_at(obj, "status.executorState.*"))
    return len(states) < _executors(obj["spec"]) and all(state in ("PENDING", "RUNNING") for state in states)


class SparkAdapter(FrameworkAdapter):
    def validate(self, obj: Obj) -> None:
        spec = obj["spec"]
        if (spec.get("mode") or "cluster") != "cluster":
            raise ComposeError("spec.mode must be cluster, since only then is the driver a pod")
        if (spec.get("sparkConf") or {}).get(_ALLOCATOR) == "statefulset":
            raise ComposeError(f"{_ALLOCATOR} must be direct, since a StatefulSet cannot run on its quota")
        if _allocates_dynamically(spec) and not asks_to_be_elastic(obj):
            raise ComposeError(
                f'dynamic allocation must be off, unless it has the annotation {keys.ELASTIC}: "true"'
            )

    def wanted_counts(self, obj: Obj, pods: Sequence[PodRecord]) -> dict[str, int]:
        """The driver creates and deletes executors by itself, and writes their number nowhere."""
        if not _allocates_dynamically(spec := obj["spec"]):
            return {}
        live = (pod for pod in pods if pod.pod_set == "executor" and not (pod.ended or pod.deleting))
        # An executor of a larger resource profile is never ungated, so quota for it would lie idle.
        limit = _template(spec, "executor")["spec"]
        executors = sum(pod.may_be_running or requests_fit(pod.load()["spec"], limit) for pod in live)
        least = _executors(spec) if _is_starting(obj) else _setting(spec, _MIN_EXECUTORS, 0)
        return {"executor": max(executors, least)}

    def min_counts(self, obj: Obj) -> dict[str, int]:
        """With no executor at all it would hold the driver's quota and do nothing."""
        spec = obj["spec"]
        return {"executor": max(1, _setting(spec, _MIN_EXECUTORS, 0))} if _allocates_dynamically(spec) else {}

    def set_counts(self, obj: Obj, counts: Mapping[str, int]) -> None:
        """The operator restarts an application whose spec changes."""
        return

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        spec = obj["spec"]
        yield PodSetTemplate("driver", 1, _template(spec, "driver"), obj)
        yield PodSetTemplate("executor", _executors(spec), _template(spec, "executor"), obj)

    def write_templates(self, obj: Obj, pod_sets: Sequence[PodSetTemplate]) -> None:
        """The operator refuses a node selector for the application beside those of its pods."""
        spec = obj["spec"]
        spec.pop("nodeSelector", None)
        for role in pod_sets:
            own = spec.setdefault(role.name, {})
            for key, path in (_MAPS | {"tolerations": "spec.tolerations"}).items():
                own.pop(key, None)
                if value := value_at(role.template, path):
                    own[key] = value
            if gates := role.template["spec"].get("schedulingGates"):
                put_at(own, "template.spec.schedulingGates", gates)
                own["template"]["spec"].setdefault("containers", [{"name": f"spark-kubernetes-{role.name}"}])
            else:
                value_at(own, "template.spec", {}).pop("schedulingGates", None)

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        return {
            "spark-role": pod_set,
            "sparkoperator.k8s.io/app-name": obj["metadata"]["name"],
            "sparkoperator.k8s.io/launched-by-spark-operator": "true",
            "sparkoperator.k8s.io/submission-id": None,
            **dict.fromkeys(("spark-app-selector", "spark-app-name", "spark-version")),
            **dict.fromkeys(("spark-exec-id", "spark-exec-resourceprofile-id")),
        }

    def outcome(self, obj: Obj) -> Cause | None:
        """A failed submission is the end unless the restart policy tries again."""
        retries = value_at(obj, "spec.restartPolicy.type", "Never") not in ("", "Never")
        if value_at(obj, _STATE) == "SUBMISSION_FAILED" and not retries:
            reported = value_at(obj, _MESSAGE)
            return Cause("Failed", str(reported or "The submission failed")[:4096])
        return super().outcome(obj)

    def ready(self, obj: Obj) -> bool:
        up = sum(state in ("RUNNING", "COMPLETED") for state in values_at(obj, "status.executorState.*"))
        return bool(super().ready(obj)) and up >= _executors(obj["spec"])


SPARK_APPLICATION = FrameworkIntegration(
    describe(
        "sparkoperator.k8s.io/v1beta2",
        "SparkApplication",
        PodSetPaths(name="driver", template="spec.driver"),
        PodSetPaths(name="executor", template="spec.executor", count="spec.executor.instances"),
        succeeded=field(_STATE, "COMPLETED"),
        failed=field(_STATE, "FAILED"),
        active=field(_STATE, "SUBMITTED", "RUNNING", "SUSPENDING"),
        ready=field(_STATE, "RUNNING"),
        message=_MESSAGE,
    ),
    SparkAdapter,
    resize_paths=(),  # Only the driver resizes it.
)
