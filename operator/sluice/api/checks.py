"""AdmissionCheck and ProvisioningRequestConfig: what must hold between reserving quota and starting."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.api.base import Conditions, Model, Object, empty, optional
from sluice.api.field_types import DnsLabel, LabelKey, Name
from sluice.api.provisioning import Parameters
from sluice.api.schema import IMMUTABLE, REQUIRED, SET, Schema, keyed


class AdmissionCheckParametersReference(Model):
    api_group: Name = Field(description="The object's API group.")
    kind: Annotated[str, Schema(maxLength=63, pattern="^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$")] = Field(
        description="The object's kind."
    )
    name: DnsLabel = Field(description="The object's name.")


class AdmissionCheckSpec(Model):
    controller_name: Annotated[str, REQUIRED, IMMUTABLE, Schema(minLength=1, maxLength=253)] = Field(
        "", description="Who runs the check, such as kueue.x-k8s.io/provisioning-request. Immutable."
    )
    parameters: AdmissionCheckParametersReference | None = optional(
        "An object that holds that controller's settings."
    )


class AdmissionCheckStatus(Model):
    conditions: Conditions = empty(list, "The check's controller sets Active once it can run the check.")


class AdmissionCheck(Object):
    """A test that a workload must pass after its quota is reserved and before it starts."""

    kind: str = "AdmissionCheck"
    spec: AdmissionCheckSpec = empty(AdmissionCheckSpec, "Who runs the check, and with what settings.")
    status: AdmissionCheckStatus = empty(AdmissionCheckStatus, "Whether the check is in service.")


class ProvisioningRequestRetryStrategy(Model):
    backoff_limit_count: int = Field(3, description="Retries before the workload is deactivated.")
    backoff_base_seconds: int = Field(
        60, description="The wait before the first retry. It doubles each time."
    )
    backoff_max_seconds: int = Field(1800, description="The longest wait.")


class ProvisioningRequestPodSetUpdatesNodeSelector(Model):
    key: LabelKey = Field(description="The node label to select on.")
    value_from_provisioning_class_detail: Annotated[str, Schema(minLength=1, maxLength=32768)] = Field(
        description="The entry of the request's status.provisioningClassDetails that holds the value."
    )


class ProvisioningRequestPodSetUpdates(Model):
    node_selector: Annotated[list[ProvisioningRequestPodSetUpdatesNodeSelector], keyed("key", maxItems=8)] = (
        empty(list, "Node selector entries that steer the pods to the new nodes.")
    )


class ProvisioningRequestConfigSpec(Model):
    provisioning_class_name: Annotated[Name, REQUIRED] = Field("", description="The class of the requests.")
    parameters: Parameters = empty(
        dict, "Passed to each request. A workload's annotations can override them."
    )
    managed_resources: Annotated[list[str], SET, Schema(maxItems=100)] = empty(
        list, "Ask only for the pod sets that use one of these resources. Empty means all pod sets."
    )
    retry_strategy: Annotated[ProvisioningRequestRetryStrategy, Schema(default={})] = empty(
        ProvisioningRequestRetryStrategy, "What to do when a request fails."
    )
    pod_set_updates: ProvisioningRequestPodSetUpdates | None = optional(
        "Changes to the pods, taken from the answer to the request."
    )
    pod_set_merge_policy: (
        Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None
    ) = optional("Which pod sets to ask for as one. Unset merges none.")


class ProvisioningRequestConfig(Object):
    """How an AdmissionCheck asks an autoscaler for a workload's nodes."""

    kind: str = "ProvisioningRequestConfig"
    spec: ProvisioningRequestConfigSpec = empty(ProvisioningRequestConfigSpec, "The requests to make.")
