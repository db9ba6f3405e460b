"""The CustomResourceDefinitions. `python -m sluice.api.crds DIR` writes them out."""

import argparse
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from sluice.api import keys, resources, v1beta1
from sluice.api.application import BatchApplication
from sluice.api.base import Obj, Object
from sluice.api.budget import Budget
from sluice.api.checks import AdmissionCheck, ProvisioningRequestConfig
from sluice.api.flavor import ResourceFlavor, Topology
from sluice.api.multikueue import MultiKueueCluster, MultiKueueConfig
from sluice.api.node_reservation import NodeReservation
from sluice.api.openapi import kind_schema
from sluice.api.podgroup import PodGroup
from sluice.api.provisioning import ProvisioningRequest
from sluice.api.queues import ClusterQueue, Cohort, LocalQueue
from sluice.api.usage import UsageTotal
from sluice.api.workload import Workload, WorkloadPriorityClass

WEBHOOK_SERVICE = "sluice-webhook"

_HEADER = "# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.\n"
_UNCONVERTED = "Sluice is uninstalled, so nothing converts: v1beta1 has the fields of v1beta2"


@dataclass(frozen=True)
class _Kind:
    resource: resources.Resource
    model: type[Object]
    short_names: Sequence[str]
    columns: Sequence[Obj] = ()
    selectable: Sequence[str] = ()

    @property
    def name(self) -> str:
        return f"{self.resource.plural}.{self.resource.group}"


def _column(name: str, path: str, of: str = "string", *, wide: bool = False) -> Obj:
    return {"name": name, "type": of, "jsonPath": path} | ({"priority": 1} if wide else {})


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_PENDING = _column("Pending Workloads", ".status.pendingWorkloads", "integer")

_KINDS = (
    _Kind(resources.FLAVORS, ResourceFlavor, ["flavor", "flavors", "rf"]),
    _Kind(
        resources.CLUSTER_QUEUES,
        ClusterQueue,
        ["cq"],
        [
            _column("Cohort", ".spec.cohortName"),
            _column("Strategy", ".spec.queueingStrategy", wide=True),
            _PENDING,
            _column("Admitted Workloads", ".status.admittedWorkloads", "integer", wide=True),
        ],
    ),
    _Kind(
        resources.LOCAL_QUEUES,
        LocalQueue,
        ["queue", "queues", "lq"],
        [
            _column("ClusterQueue", ".spec.clusterQueue"),
            _PENDING,
            _column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
        ],
    ),
    _Kind(
        resources.WORKLOADS,
        Workload,
        ["kwl", "kueueworkload", "kueueworkloads"],
        [
            _column("Queue", ".spec.queueName"),
            _column("Reserved in", ".status.admission.clusterQueue"),
            _column("Admitted", ".status.conditions[?(@.type=='Admitted')].status"),
            _column("Finished", ".status.conditions[?(@.type=='Finished')].status"),
            _AGE,
        ],
        selectable=[".status.admission.clusterQueue"],
    ),
    _Kind(resources.COHORTS, Cohort, ["co"]),
    _Kind(
        resources.WORKLOAD_PRIORITY_CLASSES,
        WorkloadPriorityClass,
        ["wpc"],
        [_column("Value", ".value", "integer")],
    ),
    _Kind(resources.ADMISSION_CHECKS, AdmissionCheck, ["ac"]),
    _Kind(resources.PROVISIONING_CONFIGS, ProvisioningRequestConfig, ["prc"]),
    _Kind(
        resources.MULTIKUEUE_CLUSTERS,
        MultiKueueCluster,
        ["mkc"],
        [
            _column("Connected", ".status.conditions[?(@.type=='Active')].status"),
            _column("Message", ".status.conditions[?(@.type=='Active')].message", wide=True),
            _AGE,
        ],
    ),
    _Kind(resources.MULTIKUEUE_CONFIGS, MultiKueueConfig, ["mkconf"]),
    _Kind(resources.TOPOLOGIES, Topology, ["topo"]),
    _Kind(
        resources.POD_GROUPS,
        PodGroup,
        ["pg", "pgs"],
        [
            _column("Phase", ".status.phase"),
            _column("MinMember", ".spec.minMember", "integer"),
            _column("Running", ".status.running", "integer"),
            _column("Succeeded", ".status.succeeded", "integer"),
            _column("Failed", ".status.failed", "integer"),
            _AGE,
        ],
    ),
    _Kind(resources.PROVISIONING_REQUESTS, ProvisioningRequest, ["provreq", "provreqs"], [_AGE]),
    _Kind(
        resources.BATCH_APPLICATIONS,
        BatchApplication,
        ["bapp", "bapps"],
        [
            _column("Queue", ".spec.queue"),
            _column("User", ".spec.user"),
            _column("State", ".status.state"),
            _column("Tasks", ".status.counts.total", "integer"),
            _column("Running", ".status.counts.running", "integer"),
            _column("Waiting", ".status.counts.waiting", "integer"),
            _column("CPU", ".status.usage.cpu"),
            _column("Memory", ".status.usage.memory"),
            _column("Message", ".status.message", wide=True),
            _AGE,
        ],
    ),
    _Kind(
        resources.USAGE_TOTALS,
        UsageTotal,
        ["ut"],
        [_column("Start", ".spec.start"), _column("Counted until", ".spec.countedUntil"), _AGE],
    ),
    _Kind(
        resources.BUDGETS,
        Budget,
        ["bud"],
        [
            _column("ClusterQueue", ".spec.clusterQueue"),
            _column("Cohort", ".spec.cohort"),
            _column("In namespace", ".spec.namespace"),
            _column("User", ".spec.user"),
            _column("Period", ".spec.period"),
            _column("Percent used", ".status.usedPercent", "integer"),
            _column("Status", ".status.conditions[?(@.type=='Exhausted')].reason"),
            _column("Renews", ".status.renewsAt", wide=True),
            _column("Message", ".status.conditions[?(@.type=='Exhausted')].message", wide=True),
        ],
    ),
    _Kind(
        resources.NODE_RESERVATIONS,
        NodeReservation,
        ["nres"],
        [
            _column("Start", ".spec.start"),
            _column("End", ".spec.end"),
            _column("Nodes", ".status.nodeCount", "integer"),
            _column("ClusterQueues", ".spec.clusterQueues"),
            _column("Phase", ".status.phase"),
            _column("Clear", ".status.conditions[?(@.type=='Clear')].status"),
            _column("Message", ".status.conditions[?(@.type=='Clear')].message", wide=True),
        ],
    ),
)

MODELS = {kind.resource.kind: kind.model for kind in _KINDS}
# The CRDs that need the conversion webhook. The operator points them at itself when it starts.
CONVERTED = tuple(kind.name for kind in _KINDS if kind.resource.kind in v1beta1.DIFFERING_KINDS)


def definitions() -> list[Obj]:
    return [_definition(kind) for kind in _KINDS]


def _definition(kind: _Kind) -> Obj:
    resource = kind.resource
    spec: Obj = {
        "group": resource.group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": {
            "kind": resource.kind,
            "listKind": f"{resource.kind}List",
            "plural": resource.plural,
            "singular": resource.kind.lower(),
            "shortNames": list(kind.short_names),
        },
    }
    if kind.name in CONVERTED:
        service = {
            "name": WEBHOOK_SERVICE,
            "namespace": keys.USUAL_NAMESPACE,
            "path": "/convert",
            "port": 443,
        }
        # The null takes the place of the URL that `sluice run --local` may have left.
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": None, "service": service}}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    stored = _stored_version(kind)
    spec["versions"] = [stored] if resource.version == "v1alpha1" else [stored, _v1beta1(resource, stored)]
    return {
        **resources.CRDS.type_meta,
        "metadata": {"name": kind.name, "labels": {"app.kubernetes.io/name": "sluice"}},
        "spec": spec,
    }


def _stored_version(kind: _Kind) -> Obj:
    schema = kind_schema(kind.model)
    version: Obj = {"name": kind.resource.version, "served": True, "storage": True}
    if kind.columns:
        version["additionalPrinterColumns"] = [dict(column) for column in kind.columns]
    if kind.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in kind.selectable]
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    return version | {"schema": {"openAPIV3Schema": schema}}


def _v1beta1(resource: resources.Resource, stored: Obj) -> Obj:
    version = copy.deepcopy(stored)
    # The server refuses selectable fields that are the same in versions whose schemas differ.
    version.pop("selectableFields", None)
    for column in version.get("additionalPrinterColumns", []):
        column["jsonPath"] = column["jsonPath"].replace("cohortName", "cohort")
    schema = v1beta1.schema(resource.kind, version.pop("schema")["openAPIV3Schema"])
    warning = f"v1beta1 {resource.kind} is deprecated; use {resource.api_version}"
    return version | _deprecated(warning) | {"schema": {"openAPIV3Schema": schema}}


def _deprecated(warning: str) -> Obj:
    return {"name": "v1beta1", "storage": False, "deprecated": True, "deprecationWarning": warning}


def without_conversion(crd: Obj) -> Obj:
    """Returns a patch for a stored CRD's spec that serves v1beta1 without the webhook.

    v1beta1 gets the schema of the stored version, since its own would drop every field that was renamed.
    """
    [stored] = [version for version in crd["spec"]["versions"] if version["storage"]]
    alias = stored | _deprecated(_UNCONVERTED)
    return {"conversion": {"strategy": "None", "webhook": None}, "versions": [stored, alias]}


def restored_versions(crd: Obj) -> Obj:
    """Returns a patch for a stored CRD's spec that restores the schema which `without_conversion` replaced."""
    if all(version.get("deprecationWarning") != _UNCONVERTED for version in crd["spec"]["versions"]):
        return {}
    [kind] = [kind for kind in _KINDS if kind.name == crd["metadata"]["name"]]
    return {"versions": _definition(kind)["spec"]["versions"]}


def files() -> dict[str, str]:
    """Returns each definition as YAML, by file name."""
    return {
        f"{crd['metadata']['name']}.yaml": _HEADER + yaml.safe_dump(crd, sort_keys=False, width=110)
        for crd in definitions()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Write Sluice's CRDs, one YAML file each.")
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files().items():
        (directory / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
