"""The schemas of Kueue's v1beta1, as edits to those of v1beta2. `conversion` moves objects between them."""

import copy
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from sluice.api.base import Model, Obj, empty, optional
from sluice.api.field_types import Int64, Name, Positive, Timestamp
from sluice.api.flavor import Taint
from sluice.api.openapi import schema_of
from sluice.api.queues import CheckName, LocalQueueFairSharingStatus
from sluice.api.schema import SET, Schema, keyed
from sluice.api.topology_assignment import Levels

RETRY_DELAY_MINUTES = 15

_UNUSED = "No longer filled in."


class _PendingWorkload(Model):
    name: str = Field(description="The workload's name.")
    namespace: str = Field(description="The workload's namespace.")


class _PendingWorkloadsStatus(Model):
    cluster_queue_pending_workload: list[_PendingWorkload] = empty(list, "The head of the queue.")
    last_change_time: Timestamp = Field(description="When that last changed.")


class _TopologyInfo(Model):
    name: Name = Field(description="The Topology.")
    levels: Levels = Field(description="Its node labels.")


class _FlavorStatus(Model):
    name: Name = Field(description="The ResourceFlavor.")
    resources: Annotated[list[str], SET] = empty(list, "The resources that it provides.")
    node_labels: dict[str, str] = empty(dict, "Its node labels.")
    node_taints: list[Taint] = empty(list, "Its node taints.")
    topology: _TopologyInfo | None = optional("Its topology.")


class _Domain(Model):
    values: Annotated[list[Annotated[str, Schema(maxLength=63)]], Schema(minItems=1, maxItems=16)] = Field(
        description="The domain's label value at each level."
    )
    count: Positive = Field(description="How many pods go there.")


def _at(schema: Obj, path: str) -> Obj:
    for name in path.split("."):
        schema = schema["properties"][name]
        schema = schema.get("items", schema)
    return schema


def _add(parent: Obj, name: str, annotation: Any, description: str, **keywords: Any) -> None:
    parent["properties"][name] = {"description": description, **schema_of(annotation), **keywords}


def _rename(parent: Obj, old: str, new: str) -> None:
    parent["properties"][new] = parent["properties"].pop(old)
    for rule in parent.get("x-kubernetes-validations", []):
        rule.update({key: text.replace(old, new) for key, text in rule.items()})


def _cluster_queue(schema: Obj) -> None:
    spec, status = _at(schema, "spec"), _at(schema, "status")
    _rename(spec, "cohortName", "cohort")
    del spec["properties"]["concurrentAdmissionPolicy"]
    checks = Annotated[list[CheckName], Schema(maxItems=64)]
    _add(spec, "admissionChecks", checks, "AdmissionChecks that apply to every flavor.")
    _at(spec, "flavorFungibility.whenCanBorrow")["enum"].append("Borrow")
    _at(spec, "flavorFungibility.whenCanPreempt")["enum"].append("Preempt")
    strategy = _at(spec, "admissionChecksStrategy")
    del strategy["required"], strategy["properties"]["admissionChecks"]["minItems"]
    _add(status, "pendingWorkloadsStatus", _PendingWorkloadsStatus, _UNUSED)
    _add(status, "fairSharing", LocalQueueFairSharingStatus, "Reported while fair sharing is on.")


def _local_queue(schema: Obj) -> None:
    status = _at(schema, "status")
    _rename(status, "flavorsUsage", "flavorUsage")
    _add(status, "flavors", Annotated[list[_FlavorStatus], keyed("name", maxItems=64)], _UNUSED)


def _workload(schema: Obj) -> None:
    spec, status = _at(schema, "spec"), _at(schema, "status")
    del spec["properties"]["priorityClassRef"]
    del spec["properties"]["preemptionGates"], status["properties"]["preemptionGates"]
    del _at(spec, "podSets.topologyRequest")["properties"]["podsetSliceRequiredTopologyConstraints"]
    _add(spec, "priorityClassName", Name, "The class that the priority came from.")
    sources = Literal["kueue.x-k8s.io/workloadpriorityclass", "scheduling.k8s.io/priorityclass", ""]
    description = "That class's kind. Without it, the name is ignored."
    _add(spec, "priorityClassSource", sources, description, default="")
    _rename(status, "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds")
    assignment = _at(status, "admission.podSetAssignments.topologyAssignment")
    del assignment["properties"]["slices"]
    _add(assignment, "domains", list[_Domain], "The domains in rank order.")
    assignment["required"] = ["levels", "domains"]


def _admission_check(schema: Obj) -> None:
    _add(_at(schema, "spec"), "retryDelayMinutes", Int64, "Has no effect.", default=RETRY_DELAY_MINUTES)


def _multikueue_cluster(schema: Obj) -> None:
    schema["properties"]["spec"] = _at(schema, "spec.clusterSource")


_EDITS: dict[str, Callable[[Obj], None]] = {
    "ClusterQueue": _cluster_queue,
    "LocalQueue": _local_queue,
    "Workload": _workload,
    "AdmissionCheck": _admission_check,
    "MultiKueueCluster": _multikueue_cluster,
}
DIFFERING_KINDS = frozenset(_EDITS)


def schema(kind: str, v1beta2: Obj) -> Obj:
    older = copy.deepcopy(v1beta2)
    if kind in _EDITS:
        _EDITS[kind](older)
    return older
