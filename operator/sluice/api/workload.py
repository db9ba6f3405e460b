"""Workload, the unit of admission, and WorkloadPriorityClass.

Every admission writes a Workload twice, so its schema has no CEL: `workload_validation` holds those rules.
"""

from typing import Annotated, Literal

from pydantic import Field

from sluice.api.base import Conditions, Model, Obj, Object, empty, optional
from sluice.api.conditions import find_true
from sluice.api.field_types import Count, DnsLabel, Name, Positive, Quantity, Timestamp
from sluice.api.flavor import Toleration
from sluice.api.queues import CheckName
from sluice.api.schema import ATOMIC, REQUIRED, Schema, keyed
from sluice.api.topology_assignment import TopologyAssignment

MAX_POD_SETS = 18

CheckState = Literal["Pending", "Ready", "Retry", "Rejected"]

_PER_POD_SET = keyed("name", maxItems=MAX_POD_SETS)
_Word = Annotated[str, Schema(minLength=1, maxLength=63)]
_Key = Annotated[str, Schema(maxLength=317)]


class PodsetSliceRequiredTopologyConstraint(Model):
    topology: _Key = Field(description="The level within one domain of which each slice must fit.")
    size: Positive = Field(description="Pods in a slice.")


class PodSetTopologyRequest(Model):
    required: _Key | None = optional("The level within one domain of which all pods must fit.")
    preferred: _Key | None = optional("The level to try first, before wider ones.")
    unconstrained: bool | None = optional("Place the pods wherever there is room.")
    pod_index_label: _Key | None = optional("The pod label that holds a pod's rank.")
    sub_group_index_label: _Key | None = optional("The pod label that holds its subgroup's rank.")
    sub_group_count: Count | None = optional("How many subgroups there are.")
    pod_set_group_name: Annotated[str, Schema(maxLength=256)] | None = optional(
        "Pod sets with the same group name share a flavor and a domain."
    )
    pod_set_slice_required_topology: _Key | None = optional(
        "The level within one domain of which each slice must fit."
    )
    pod_set_slice_size: Positive | None = optional("Pods in a slice.")
    podset_slice_required_topology_constraints: Annotated[
        list[PodsetSliceRequiredTopologyConstraint], Schema(maxItems=3)
    ] = empty(list, "Slices within slices, widest first, in place of podSetSliceRequiredTopology.")


class PodSet(Model):
    name: DnsLabel = Field("main", description="Unique within the workload.")
    template: Annotated[Obj, REQUIRED] = empty(
        dict, "A pod template. Its requests, node selector, affinity and tolerations decide the admission."
    )
    count: Count = Field(1, description="How many such pods there are.")
    min_count: Positive | None = optional("The fewest pods worth starting. One pod set at most may have it.")
    topology_request: PodSetTopologyRequest | None = optional("How close the pods must be.")

    @property
    def pod_spec(self) -> Obj:
        return self.template.get("spec") or {}


class PriorityClassRef(Model):
    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"] = Field(description="The class's API group.")
    kind: Literal["WorkloadPriorityClass", "PriorityClass"] = Field(description="The class's kind.")
    name: Name = Field(description="The class's name.")


class PreemptionGate(Model):
    name: _Word = Field(description="The gate's name.")


class WorkloadSpec(Model):
    pod_sets: Annotated[list[PodSet], _PER_POD_SET, Schema(minItems=1)] = empty(
        list, "Groups of identical pods, admitted all together. Frozen while quota is reserved."
    )
    queue_name: Name = Field("", description="The LocalQueue to wait in. Frozen while quota is reserved.")
    priority: int | None = optional("Higher goes first, and may preempt lower. Unset means 0.")
    priority_class_ref: PriorityClassRef | None = optional("Where the priority came from.")
    active: bool = Field(True, description="False evicts the workload and keeps it out of the queue.")
    maximum_execution_time_seconds: Positive | None = optional(
        "The workload is deactivated once it has been admitted this long in all."
    )
    preemption_gates: Annotated[list[PreemptionGate], keyed("name", maxItems=8)] = empty(
        list, "Kept for compatibility with MultiKueue; Sluice does not act on it."
    )

    @property
    def pod_count(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @property
    def pod_specs(self) -> dict[str, Obj]:
        return {pod_set.name: pod_set.pod_spec for pod_set in self.pod_sets}

    @property
    def pod_counts(self) -> dict[str, int]:
        return {pod_set.name: pod_set.count for pod_set in self.pod_sets}


class PodSetAssignment(Model):
    name: DnsLabel = Field("main", description="The pod set.")
    flavors: dict[str, Name] = empty(dict, "The flavor that each resource comes from.")
    resource_usage: dict[str, Quantity] = empty(dict, "The quota that the whole pod set was given.")
    count: Count | None = optional("How many pods were admitted. Unset means all.")
    topology_assignment: TopologyAssignment | None = optional("Where the pods are to run.")
    # Not a Literal: Kueue's v1beta1 stores any string here.
    delayed_topology_request: Annotated[str, Schema(enum=["Pending", "Ready"])] | None = optional(
        "Pending while placement waits for nodes that are being provisioned."
    )


class Admission(Model):
    cluster_queue: Name = Field("", description="The ClusterQueue whose quota is held.")
    pod_set_assignments: Annotated[list[PodSetAssignment], _PER_POD_SET] = empty(
        list, "What each pod set got."
    )


class PodSetUpdate(Model):
    name: DnsLabel = Field(description="The pod set.")
    labels: dict[str, str] = empty(dict, "Labels to add to its pods.")
    annotations: dict[str, str] = empty(dict, "Annotations to add to its pods.")
    node_selector: dict[str, str] = empty(dict, "Entries to add to its pods' node selector.")
    tolerations: Annotated[list[Toleration], Schema(maxItems=8)] = empty(
        list, "Tolerations to add to its pods."
    )


class AdmissionCheckState(Model):
    name: CheckName = Field(description="The AdmissionCheck.")
    state: CheckState = Field(
        description="Ready lets the workload start, Retry requeues it, and Rejected deactivates it."
    )
    last_transition_time: Annotated[Timestamp, REQUIRED] = Field(
        "", description="When the state last changed."
    )
    message: Annotated[str, REQUIRED, Schema(maxLength=32768)] = Field("", description="Why, for people.")
    requeue_after_seconds: Count | None = optional(
        "With Retry, how long after lastTransitionTime to queue again."
    )
    retry_count: Count | None = optional("How often this check has asked for a retry.")
    pod_set_updates: Annotated[list[PodSetUpdate], Schema(maxItems=MAX_POD_SETS)] = empty(
        list, "Changes to make to the pods as they start. Frozen while the check is Ready."
    )


class RequeueState(Model):
    count: Count | None = optional("How often the workload has been sent back with a delay.")
    requeue_at: Timestamp | None = optional("When it joins the queue again.")


class ReclaimablePod(Model):
    name: DnsLabel = Field(description="The pod set.")
    count: Count = Field(description="How many of its pods no longer need quota.")


class PodSetRequest(Model):
    name: DnsLabel = Field(description="The pod set.")
    resources: dict[str, Quantity] = empty(
        dict, "What all its pods need, after exclusions and transformations."
    )


class WorkloadSchedulingStatsEviction(Model):
    reason: Annotated[str, Schema(maxLength=316)] = Field(description="The Evicted condition's reason.")
    underlying_cause: Annotated[str, REQUIRED, Schema(maxLength=316)] = Field(
        "", description="What lay behind it. May be empty."
    )
    count: Count = Field(description="How often it happened.")


class SchedulingStats(Model):
    evictions: Annotated[
        list[WorkloadSchedulingStatsEviction], keyed("reason", "underlyingCause", maxItems=256)
    ] = empty(list, "Evictions, counted by cause.")


class UnhealthyNode(Model):
    name: Annotated[str, Schema(maxLength=253)] = Field(description="The node.")


class PreemptionGateState(Model):
    name: _Word = Field(description="The gate's name.")
    position: Literal["Closed", "Open"] = Field(description="Whether the gate lets preemption through.")
    last_transition_time: Timestamp = Field(description="When the position last changed.")


_Cluster = Annotated[str, Schema(maxLength=256)]


class WorkloadStatus(Model):
    conditions: Conditions = empty(
        list,
        "QuotaReserved says what a waiting workload lacks. Admitted, Evicted and Finished follow its life.",
    )
    admission: Annotated[Admission, ATOMIC] | None = optional(
        "The reserved quota. Set or cleared, never edited."
    )
    admission_checks: Annotated[list[AdmissionCheckState], keyed("name", maxItems=8)] = empty(
        list, "The state of each check that must pass, written by the check's controller."
    )
    requeue_state: RequeueState | None = optional("The backoff after an eviction.")
    reclaimable_pods: Annotated[list[ReclaimablePod], _PER_POD_SET] = empty(
        list, "Pods whose quota has been given back early. Counts cannot fall while quota is reserved."
    )
    resource_requests: Annotated[list[PodSetRequest], _PER_POD_SET] = empty(
        list, "What a waiting workload asks for."
    )
    accumulated_past_execution_time_seconds: int | None = optional(
        "Time spent admitted before the present admission."
    )
    scheduling_stats: SchedulingStats | None = optional("The workload's history.")
    unhealthy_nodes: Annotated[list[UnhealthyNode], keyed("name", maxItems=8)] = empty(
        list, "Assigned nodes that have failed and await a replacement."
    )
    preemption_gates: Annotated[list[PreemptionGateState], keyed("name", maxItems=8)] = empty(
        list, "Kept for compatibility with MultiKueue."
    )
    cluster_name: _Cluster | None = optional("The worker that was chosen to run it.")
    nominated_cluster_names: Annotated[list[_Cluster], Schema(maxItems=20)] = empty(
        list, "The workers that it is offered to, until one is chosen. A dispatcher sets them."
    )


class Workload(Object):
    """Work that asks for quota as a whole: a pod, a Job or a gang. Sluice makes one for each."""

    kind: str = "Workload"
    spec: WorkloadSpec = empty(WorkloadSpec, "What the work needs, and where it waits.")
    status: WorkloadStatus = empty(WorkloadStatus, "What it was given, or why it waits.")

    def is_true(self, condition: str) -> bool:
        return find_true(self.status.conditions, condition) is not None


class WorkloadPriorityClass(Object):
    """A priority for queueing and preemption that leaves the pods' own priority alone."""

    kind: str = "WorkloadPriorityClass"
    value: int = Field(description="Higher goes first. A change reaches the workloads that use this class.")
    description: Annotated[str, Schema(maxLength=2048)] = Field("", description="When to use this class.")
