"""A Workload's pod sets, from the pods and templates that they stand for."""

from sluice.api.base import Obj
from sluice.api.workload import PodSet


def pod_set(name: str, template: Obj, count: int, min_count: int | None = None) -> PodSet:
    metadata = template.get("metadata") or {}
    kept = {part: metadata[part] for part in ("labels", "annotations") if metadata.get(part)}
    return PodSet(
        name=name, count=count, min_count=min_count, template={"metadata": kept, "spec": template["spec"]}
    )


def pod_set_of_pod(name: str, pod: Obj, count: int) -> PodSet:
    return pod_set(name, {"spec": pod["spec"]}, count)
