"""Builds the Workload for a job."""

from collections.abc import Collection
from dataclasses import dataclass

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import KUEUE_GROUP
from sluice.api.scalars import parse_count
from sluice.api.workload import PodSet
from sluice.jobs.elastic import ElasticJob
from sluice.jobs.interface import GenericJob
from sluice.jobs.protocols import JobWithoutFinalizer
from sluice.translate.records import annotations_of, labels_of

# This annotation keeps the class's value as last copied, so that a priority edited by hand stays until that changes.
PRIORITY_CLASS_VALUE = "sluice.dev/priority-class-value"


@dataclass(frozen=True, slots=True)
class WorkloadPriority:
    value: int = 0
    workload_class: str = ""
    pod_class: str = ""

    @property
    def reference(self) -> Obj | None:
        if self.workload_class:
            return {"group": KUEUE_GROUP, "kind": "WorkloadPriorityClass", "name": self.workload_class}
        if self.pod_class:
            return {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": self.pod_class}
        return None


def execution_limit(obj: Obj) -> int | None:
    """Returns the seconds that the object may run, or None if its label is missing or invalid."""
    return parse_count(labels_of(obj).get(keys.MAX_EXECUTION_TIME, "")) or None


def new_workload(
    job: GenericJob,
    pod_sets: list[PodSet],
    priority: WorkloadPriority,
    copied_labels: Collection[str],
    limit: int | None,
) -> Obj:
    metadata = job.workload_metadata()
    labels = {key: value for key, value in labels_of(job.obj).items() if key in copied_labels}
    annotations = {
        key: value
        for key, value in annotations_of(job.obj).items()
        if key.startswith(keys.PROVISIONING_PREFIX) or key == keys.ADMISSION_GATED_BY
    }
    if submitter := job.submitter:
        annotations[keys.SUBMITTER] = submitter
    if isinstance(job, ElasticJob) and job.elastic:
        annotations |= {keys.ELASTIC: "true", keys.SLICE_NAME: job.record.workload or ""}
    if priority.workload_class:
        annotations[PRIORITY_CLASS_VALUE] = str(priority.value)
    spec = {
        "queueName": job.queue,
        "podSets": [pod_set.wire() for pod_set in pod_sets],
        "priority": priority.value,
        "priorityClassRef": priority.reference,
        "maximumExecutionTimeSeconds": limit,
    }
    return {
        "metadata": {
            "namespace": job.record.key.namespace,
            "name": job.record.workload,
            "labels": labels | metadata.get("labels", {}),
            "annotations": annotations | metadata.get("annotations", {}),
            "ownerReferences": job.owner_references(),
            "finalizers": [] if isinstance(job, JobWithoutFinalizer) else [keys.IN_USE],
        },
        "spec": {name: value for name, value in spec.items() if value not in (None, "")},
    }
