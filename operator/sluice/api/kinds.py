"""The model of each kind that Sluice defines."""

from sluice.api.application import BatchApplication
from sluice.api.base import Object
from sluice.api.checks import AdmissionCheck, ProvisioningRequestConfig
from sluice.api.flavor import ResourceFlavor, Topology
from sluice.api.podgroup import PodGroup
from sluice.api.provisioning import ProvisioningRequest
from sluice.api.queues import ClusterQueue, Cohort, LocalQueue
from sluice.api.workload import Workload, WorkloadPriorityClass

MODELS: dict[str, type[Object]] = {
    model.__name__: model
    for model in (
        ResourceFlavor,
        ClusterQueue,
        LocalQueue,
        Workload,
        Cohort,
        WorkloadPriorityClass,
        AdmissionCheck,
        ProvisioningRequestConfig,
        Topology,
        PodGroup,
        ProvisioningRequest,
        BatchApplication,
    )
}
