"""MultiKueueCluster and MultiKueueConfig: the worker clusters that a manager dispatches work to."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from sluice.api.base import Conditions, Model, Object, empty, optional
from sluice.api.schema import REQUIRED, Schema, ValidationRule

# The controllerName of the admission check, and the managedBy of the work that it dispatches.
CONTROLLER = "kueue.x-k8s.io/multikueue"
SECRET_KEY = "kubeconfig"

ALL_AT_ONCE = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once"
INCREMENTAL = "kueue.x-k8s.io/multikueue-dispatcher-incremental"
EARLIEST_START = "sluice.dev/multikueue-dispatcher-earliest-start"

_WORKER_LINE = "\nWorker "
_Name = Annotated[str, Schema(minLength=1, maxLength=256)]


def check_message(summary: str, workers: Mapping[str, str]) -> str:
    """Returns the message of a Workload's admission check, which has a line for what each worker says."""
    return summary + "".join(
        f"{_WORKER_LINE}{name}: {' '.join(text.split())}" for name, text in workers.items()
    )


def split_message(message: str) -> tuple[str, dict[str, str]]:
    """Undoes `check_message`."""
    summary, *lines = message.split(_WORKER_LINE)
    return summary, {name: text for name, _, text in (line.partition(": ") for line in lines)}


class KubeConfig(Model):
    location: _Name = Field(
        description="A Secret in Sluice's namespace with the key kubeconfig, or a file in Sluice's pods."
    )
    location_type: Literal["Secret", "Path"] = Field("Secret", description="Which of the two it is.")


class ClusterProfileReference(Model):
    name: _Name = Field(description="The ClusterProfile.")


class ClusterSource(Model):
    kube_config: KubeConfig | None = optional("Where the worker's kubeconfig is.")
    cluster_profile_ref: ClusterProfileReference | None = optional(
        "Kept for compatibility with Kueue. Sluice does not connect to such a cluster."
    )


_ONE_SOURCE = ValidationRule(
    "has(self.kubeConfig) != has(self.clusterProfileRef)", "set either kubeConfig or clusterProfileRef"
)


class MultiKueueClusterSpec(Model):
    cluster_source: Annotated[ClusterSource, REQUIRED, _ONE_SOURCE] = empty(
        ClusterSource, "How to reach the worker."
    )


class MultiKueueClusterStatus(Model):
    conditions: Conditions = empty(list, "Active says whether the worker is connected, and if not, why.")


class MultiKueueCluster(Object):
    """A worker: another cluster, with Sluice or Kueue, that runs work which was submitted to this one."""

    kind: str = "MultiKueueCluster"
    spec: MultiKueueClusterSpec = empty(MultiKueueClusterSpec, "How to reach the worker.")
    status: MultiKueueClusterStatus = empty(MultiKueueClusterStatus, "Whether it is connected.")


_UNIQUE = ValidationRule("self.all(a, self.exists_one(b, a == b))", "a cluster is listed twice")


class MultiKueueConfigSpec(Model):
    clusters: Annotated[list[_Name], REQUIRED, Schema(minItems=1, maxItems=20), _UNIQUE] = empty(
        list, "The MultiKueueClusters, with the preferred ones first."
    )
    quota_management: Literal["Manual", "Automated"] | None = optional(
        "Kept for compatibility with Kueue. Sluice never changes the manager's quotas."
    )


class MultiKueueConfig(Object):
    """The workers that an AdmissionCheck dispatches work to."""

    kind: str = "MultiKueueConfig"
    spec: MultiKueueConfigSpec = empty(MultiKueueConfigSpec, "The workers.")
