"""PodGroup, coscheduling's gang."""

from pydantic import Field

from sluice.api.base import Model, Object, empty, optional
from sluice.api.field_types import Positive, Quantity, Timestamp


class PodGroupSpec(Model):
    min_member: Positive | None = optional("No member starts until this many can start together.")
    min_resources: dict[str, Quantity] = empty(
        dict, "What must be free in the cluster for the gang to start."
    )
    schedule_timeout_seconds: int | None = optional(
        "How long the released members may take to bind. Unset or 0 uses the default."
    )


class PodGroupStatus(Model):
    # Not a Literal: coscheduling's CRD stores any string, and its older releases had other phases.
    phase: str = Field("", description="Pending, Scheduling, Running, Finished or Failed.")
    occupied_by: str = Field("", description="The owners of the member pods, as namespace/name.")
    running: int = Field(0, description="Members that are running.")
    succeeded: int = Field(0, description="Members that have succeeded.")
    failed: int = Field(0, description="Members that have failed.")
    schedule_start_time: Timestamp | None = optional("When scheduling of the gang began.")


class PodGroup(Object):
    """Pods that start together or not at all. They join with the scheduling.x-k8s.io/pod-group label."""

    api_version: str = "scheduling.x-k8s.io/v1alpha1"
    kind: str = "PodGroup"
    spec: PodGroupSpec = empty(PodGroupSpec, "What the gang needs in order to start.")
    status: PodGroupStatus = empty(PodGroupStatus, "How far it has come.")
