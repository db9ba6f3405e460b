"""Builds a Workload's pod sets from pods and templates, and reads their topology annotations."""

import contextlib
from collections.abc import Mapping

import orjson
from pydantic import ValidationError

from sluice.api.base import Obj
from sluice.api.scalars import parse_count, parse_flag
from sluice.api.workload import PodSet, PodSetTopologyRequest
from sluice.scheduler.types import TopologyRequestInfo
from sluice.translate.records import annotations_of

_PREFIX = "kueue.x-k8s.io/podset-"
_MODES = [f"{_PREFIX}{mode}-topology" for mode in ("required", "preferred", "unconstrained")]
_REQUIRED, _PREFERRED, _UNCONSTRAINED = _MODES
_SLICE_LEVEL, _SLICE_SIZE = f"{_PREFIX}slice-required-topology", f"{_PREFIX}slice-size"
_SLICE_LAYERS = f"{_PREFIX}slice-required-topology-constraints"
POD_SET_GROUP = f"{_PREFIX}group-name"
_ANNOTATIONS = (*_MODES, _SLICE_LEVEL, _SLICE_SIZE, _SLICE_LAYERS, POD_SET_GROUP)
_MAX_LAYERS = 3


def pod_set(name: str, template: Obj, count: int, min_count: int | None = None) -> PodSet:
    metadata = template.get("metadata") or {}
    kept = {part: metadata[part] for part in ("labels", "annotations") if metadata.get(part)}
    request = None
    with contextlib.suppress(ValueError):  # the Workload is then inadmissible, and says why
        request = topology_request(annotations_of(template))
    template = {"metadata": kept, "spec": without_repeated_variables(template["spec"])}
    return PodSet(name=name, count=count, min_count=min_count, template=template, topology_request=request)


def without_repeated_variables(spec: Obj) -> Obj:
    """Keeps each environment variable once, in its first place and with its last value, as Kueue does."""

    def deduplicated(container: Obj) -> Obj:
        try:
            return container | {"env": list({entry["name"]: entry for entry in container["env"]}.values())}
        except (KeyError, TypeError):  # there is no env, or a framework's schema let a malformed one by
            return container

    parts = (part for part in ("initContainers", "containers") if isinstance(spec.get(part), list))
    return spec | {part: list(map(deduplicated, spec[part])) for part in parts}


def pod_set_of_pod(name: str, pod: Obj, count: int) -> PodSet:
    annotations = {key: value for key, value in annotations_of(pod).items() if key in _ANNOTATIONS}
    return pod_set(name, {"metadata": {"annotations": annotations}, "spec": pod["spec"]}, count)


def topology_request(
    annotations: Mapping[str, str], count: int | None = None
) -> PodSetTopologyRequest | None:
    """Raises ValueError, naming the annotation. `count` is the number of pods, if that is known."""
    if not any(key in annotations for key in _ANNOTATIONS):
        return None
    if len(given := [key for key in _MODES if key in annotations]) > 1:
        raise ValueError(f"only one of the annotations {' and '.join(given)} may be set")
    if (unconstrained := parse_flag(annotations.get(_UNCONSTRAINED, "true"))) is None:
        raise ValueError(f"{_UNCONSTRAINED} must be true or false, not {annotations[_UNCONSTRAINED]!r}")
    for key in (_REQUIRED, _PREFERRED, _SLICE_LEVEL):
        if annotations.get(key) == "":
            raise ValueError(f"{key} must name the node label of a topology level")
    if POD_SET_GROUP in annotations and not (_REQUIRED in annotations or _PREFERRED in annotations):
        raise ValueError(f"{POD_SET_GROUP} needs {_REQUIRED} or {_PREFERRED}")
    fields = {
        "required": annotations.get(_REQUIRED),
        "preferred": annotations.get(_PREFERRED),
        "unconstrained": unconstrained if _UNCONSTRAINED in annotations else None,
        "podSetGroupName": annotations.get(POD_SET_GROUP),
        **_slice_fields(annotations),
    }
    try:
        request = PodSetTopologyRequest.model_validate(fields)
    except ValidationError:
        example = '[{"topology": "rack", "size": 4}]'
        raise ValueError(f"{_SLICE_LAYERS} must be a JSON list such as {example}") from None
    previous = None
    for level, size in _slices(request):
        if size < 1 or (count is not None and size > count):
            raise ValueError(f"the slice size for {level} must be from 1 to the number of pods, not {size}")
        if previous and previous % size:
            raise ValueError(f"the slice size for {level}, {size}, must divide the one before it, {previous}")
        previous = size
    return request


def _slice_fields(annotations: Mapping[str, str]) -> Obj:
    if (_SLICE_LEVEL in annotations) != (_SLICE_SIZE in annotations):
        raise ValueError(f"{_SLICE_LEVEL} and {_SLICE_SIZE} go together")
    if _SLICE_LEVEL in annotations:
        if _SLICE_LAYERS in annotations:
            raise ValueError(f"{_SLICE_LAYERS} cannot be combined with {_SLICE_LEVEL}")
        if (size := parse_count(annotations[_SLICE_SIZE])) is None:
            raise ValueError(f"{_SLICE_SIZE} must be a whole number, not {annotations[_SLICE_SIZE]!r}")
        return {"podSetSliceRequiredTopology": annotations[_SLICE_LEVEL], "podSetSliceSize": size}
    if _SLICE_LAYERS not in annotations:
        return {}
    try:
        layers = orjson.loads(annotations[_SLICE_LAYERS])
    except orjson.JSONDecodeError as error:
        raise ValueError(f"{_SLICE_LAYERS} is not JSON: {error}") from None
    if not isinstance(layers, list) or not 0 < len(layers) <= _MAX_LAYERS:
        raise ValueError(f"{_SLICE_LAYERS} must be a JSON list of 1 to {_MAX_LAYERS} levels")
    return {"podsetSliceRequiredTopologyConstraints": layers}


def _slices(request: PodSetTopologyRequest) -> tuple[tuple[str, int], ...]:
    if request.pod_set_slice_required_topology:
        size = 1 if request.pod_set_slice_size is None else request.pod_set_slice_size
        return ((request.pod_set_slice_required_topology, size),)
    return tuple((layer.topology, layer.size) for layer in request.podset_slice_required_topology_constraints)


def topology_request_info(request: PodSetTopologyRequest | None) -> TopologyRequestInfo | None:
    """Returns None for a request that only names the label of the pods' ranks."""
    if request is None:
        return None
    level, slices = request.required or request.preferred, _slices(request)
    if not (level or slices or request.unconstrained):
        return None
    return TopologyRequestInfo(level, bool(request.required), slices, request.pod_set_group_name or "")
