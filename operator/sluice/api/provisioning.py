"""ProvisioningRequest, the cluster autoscaler's way to ask for room for a group of pods."""

import hashlib
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from sluice.api.base import Condition, Model, Object, empty
from sluice.api.field_types import Name, Positive
from sluice.api.schema import IMMUTABLE, REQUIRED, Schema, keyed

CHECK_CONTROLLER = "kueue.x-k8s.io/provisioning-request"

CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"

ACCEPTED = "Accepted"
PROVISIONED = "Provisioned"
FAILED = "Failed"
BOOKING_EXPIRED = "BookingExpired"
CAPACITY_REVOKED = "CapacityRevoked"

# The annotations of a pod that consumes a request, as pairs of name and class. The second is the older.
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
CLASS_NAME = "autoscaling.x-k8s.io/provisioning-class-name"
CONSUMER_ANNOTATIONS = (
    (CONSUMES, CLASS_NAME),
    (
        "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
        "cluster-autoscaler.kubernetes.io/provisioning-class-name",
    ),
)

PLACEHOLDER_FOR = "sluice.dev/placeholder-for"  # A label with the request's UID.
PLACEHOLDER_SET = "sluice.dev/placeholder-set"  # A label with the index of its pod set.
PLACEHOLDER_REQUEST = "sluice.dev/provisioning-request"  # An annotation with the request's name.
PLACEHOLDER_AVOIDS = "sluice.dev/avoided-nodes"  # An annotation with the nodes that other requests booked.
PLACEHOLDER_MARKS = "sluice.dev/marked-host"  # A label on a marker pod, with the hostname of its node.
PLACEHOLDER_CLASS = "sluice-placeholder"
PLACEHOLDER_PRIORITY = -10  # The lowest priority that autoscalers still add nodes for.

_LONGEST_STEM = 247

Parameters = Annotated[dict[str, Annotated[str, Schema(maxLength=255)]], Schema(maxProperties=100)]


class Reference(Model):
    name: Name = Field("", description="The name of a PodTemplate in the request's namespace.")


class ProvisioningPodSet(Model):
    pod_template_ref: Reference = Field(description="What each pod looks like.")
    count: Positive = Field(description="How many such pods need room.")


class ProvisioningRequestSpec(Model):
    pod_sets: Annotated[list[ProvisioningPodSet], REQUIRED, IMMUTABLE, Schema(minItems=1, maxItems=32)] = (
        empty(list, "The pods that need room, all at once. Immutable.")
    )
    provisioning_class_name: Annotated[Name, REQUIRED, IMMUTABLE] = Field(
        "",
        description="check-capacity.autoscaling.x-k8s.io books room on the present nodes; "
        "best-effort-atomic-scale-up.autoscaling.x-k8s.io adds nodes. Immutable.",
    )
    parameters: Annotated[Parameters, IMMUTABLE] = empty(
        dict, "Settings that the class understands, such as noRetry or ValidUntilSeconds. Immutable."
    )


class ProvisioningRequestStatus(Model):
    conditions: Annotated[list[Condition], keyed("type")] = empty(
        list, "Accepted, then Provisioned or Failed. BookingExpired once the room is no longer held."
    )
    provisioning_class_details: Annotated[
        dict[str, Annotated[str, Schema(maxLength=32768)]], Schema(maxProperties=64)
    ] = empty(dict, "Whatever else the class has to report.")


class ProvisioningRequest(Object):
    """A request for enough nodes to hold a group of pods, answered for all of them or none."""

    api_version: str = "autoscaling.x-k8s.io/v1"
    kind: str = "ProvisioningRequest"
    spec: Annotated[ProvisioningRequestSpec, REQUIRED] = empty(ProvisioningRequestSpec, "The room to find.")
    status: ProvisioningRequestStatus = empty(ProvisioningRequestStatus, "The answer.")


def consumed_request(annotations: Mapping[str, str]) -> str:
    """Returns the name of the request that a pod with these annotations consumes, or an empty string."""
    for name, class_name in CONSUMER_ANNOTATIONS:
        if name in annotations and class_name in annotations:
            return annotations[name]
    return ""


def object_name(text: str) -> str:
    """Shortens a name as Kueue does, so that either operator finds the other's requests and templates."""
    if len(text) <= _LONGEST_STEM:
        return text
    digest = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
    return f"{text[:_LONGEST_STEM].rstrip('.')}-{digest[:5]}"


def gang_request_name(workload: str) -> str:
    """Returns the name of the request that asks for nodes for a PodGroup which fits nowhere."""
    return object_name(f"{workload}-nodes")
