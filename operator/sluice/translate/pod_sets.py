"""A Workload's pod sets, from the pods and templates that they stand for."""

import contextlib

from sluice.api.base import Obj
from sluice.api.workload import PodSet
from sluice.translate.records import annotations_of
from sluice.translate.topology_requests import ANNOTATIONS, topology_request


def pod_set(name: str, template: Obj, count: int, min_count: int | None = None) -> PodSet:
    metadata = template.get("metadata") or {}
    kept = {part: metadata[part] for part in ("labels", "annotations") if metadata.get(part)}
    request = None
    with contextlib.suppress(ValueError):  # the Workload is then held, with the cause
        request = topology_request(annotations_of(template))
    template = {"metadata": kept, "spec": without_repeated_variables(template["spec"])}
    return PodSet(name=name, count=count, min_count=min_count, template=template, topology_request=request)


def without_repeated_variables(spec: Obj) -> Obj:
    """Each environment variable once, in its first place and with its last value, as Kueue's Workloads have it."""

    def once(container: Obj) -> Obj:
        try:
            return container | {"env": list({entry["name"]: entry for entry in container["env"]}.values())}
        except (KeyError, TypeError):  # it has none, or a framework's schema let a malformed one by
            return container

    parts = (part for part in ("initContainers", "containers") if isinstance(spec.get(part), list))
    return spec | {part: list(map(once, spec[part])) for part in parts}


def pod_set_of_pod(name: str, pod: Obj, count: int) -> PodSet:
    annotations = {key: value for key, value in annotations_of(pod).items() if key in ANNOTATIONS}
    return pod_set(name, {"metadata": {"annotations": annotations}, "spec": pod["spec"]}, count)
