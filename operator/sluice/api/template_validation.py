"""Checks on the parts of a Workload's pod templates that Sluice reads. The API server stores them unread."""

from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict, ValidationError

from sluice.api.base import LabelSelectorRequirement, Model, Obj, empty
from sluice.api.flavor import Toleration
from sluice.api.labels import label_problems
from sluice.api.parse_errors import describe
from sluice.api.quantity import quantity_problems


class _Resources(Model):
    # Ignoring a misspelt "requests" would make the pod free.
    model_config = ConfigDict(extra="forbid")

    requests: dict[str, Any] = empty(dict, "What is charged.")
    limits: dict[str, Any] = empty(dict, "What is charged where there is no request.")
    claims: list[Obj] = empty(list, "The devices used.")


class _Container(Model):
    resources: _Resources | None = None
    restart_policy: str | None = None
    ports: list[Obj] | None = None


class _NodeSelectorTerm(Model):
    match_expressions: list[LabelSelectorRequirement] | None = None
    match_fields: list[LabelSelectorRequirement] | None = None


class _NodeSelector(Model):
    node_selector_terms: list[_NodeSelectorTerm] | None = None


class _NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None


class _Affinity(Model):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: Obj | None = None
    pod_anti_affinity: Obj | None = None


class _PodSpec(Model):
    containers: list[_Container] = empty(list, "The main containers.")
    init_containers: list[_Container] = empty(list, "Init containers and sidecars.")
    resources: _Resources | None = None
    overhead: dict[str, Any] = empty(dict, "The runtime's own cost.")
    runtime_class_name: str | None = None
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: list[Toleration] | None = None
    topology_spread_constraints: list[Obj] | None = None
    resource_claims: list[Obj] | None = None
    volumes: list[Obj] | None = None


class _Metadata(Model):
    labels: dict[str, str] = empty(dict, "The pods' labels.")
    annotations: dict[str, str] | None = None


class _Template(Model):
    metadata: _Metadata = empty(_Metadata, "The pods' metadata.")
    spec: _PodSpec = empty(_PodSpec, "The pods' spec.")


def template_problems(template: Obj, path: str) -> Iterator[str]:
    try:
        parsed = _Template.model_validate(template)
    except ValidationError as error:
        yield from describe(error, within=path)
        return
    yield from label_problems(parsed.metadata.labels, f"{path}.metadata.labels")
    spec = parsed.spec
    if "containers" not in spec.model_fields_set and template.keys() - {"metadata"}:
        yield f"{path}.spec.containers: is required"
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            yield from _resources(container.resources, f"{path}.spec.{field}[{index}].resources")
    yield from _resources(spec.resources, f"{path}.spec.resources")
    yield from _amounts(spec.overhead, f"{path}.spec.overhead")


def _resources(resources: _Resources | None, path: str) -> Iterator[str]:
    if resources:
        yield from _amounts(resources.requests, f"{path}.requests")
        yield from _amounts(resources.limits, f"{path}.limits")


def _amounts(amounts: dict[str, Any], path: str) -> Iterator[str]:
    for name, value in amounts.items():
        if name == "pods":
            yield f"{path}[pods]: cannot be requested; every pod counts as one"
        yield from quantity_problems(value, f"{path}[{name}]")
