"""JobSet, whose pods come in replicated Jobs, and Kubeflow's TrainJob, which makes one from a runtime."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import PodSetPaths, put_at, value_at, values_at
from sluice.api.resources import WORKLOADS, Resource
from sluice.jobs.framework import FrameworkIntegration, condition, describe, field
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate, whole_number
from sluice.jobs.injection import INJECTED_FIELDS, restore
from sluice.jobs.interface import ComposeError
from sluice.translate.records import annotations_of, controller_of, labels_of
from sluice.translate.shapes import AddedLabels

_RUNTIMES = {
    kind: Resource("trainer.kubeflow.org", "v1alpha1", kind, f"{kind.lower()}s", namespaced)
    for kind, namespaced in (("ClusterTrainingRuntime", False), ("TrainingRuntime", True))
}
_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_OTHER_LABELS = (
    "jobset-uid",
    "job-index",
    "job-key",
    "job-global-index",
    "job-group-index",
    "group-name",
    "restart-attempt",
)
_MANAGER = "kueue.x-k8s.io/manager"  # The manager of the runtime patch that carries an admission.
_PATCHED_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # The name of the trainer's container, and of MPI's workers.


def pods_per_job(obj: Obj, spec_path: str) -> int:
    """Like `pods_at_once`, for the spec of a Job that the API server has not validated. Raises ComposeError."""
    parallelism = whole_number(obj, f"{spec_path}.parallelism")
    return min(parallelism, whole_number(obj, f"{spec_path}.completions", parallelism))


class JobSetAdapter(FrameworkAdapter):
    resumes_jobs = True
    _statuses: ClassVar[str] = "status.replicatedJobsStatus.*"

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        for pod_set in super()._read_templates(obj):
            pod_set.pods_per_job = pods_per_job(pod_set.item, "template.spec")
            pod_set.count *= pod_set.pods_per_job
            yield pod_set

    def _count_pods(self, obj: Obj, pod_set: PodSetTemplate, *states: str) -> int:
        """Returns how many pods belong to the pod set's Jobs that are in one of these states."""
        own = (each for each in values_at(obj, self._statuses) if value_at(each, "name") == pod_set.name)
        jobs = sum(whole_number(status, state, 0) for status in own for state in states)
        return jobs * pod_set.pods_per_job

    def ready(self, obj: Obj) -> bool:
        return all(self._count_pods(obj, s, "ready", "succeeded") >= s.count for s in self.templates(obj))

    def finished_pods(self, obj: Obj) -> dict[str, int]:
        # A restart runs the Jobs that have succeeded again.
        policy = value_at(self._job_set(obj), "spec.failurePolicy", {})
        if value_at(policy, "maxRestarts") or value_at(policy, "rules"):
            return {}
        return {each.name: self._count_pods(obj, each, "succeeded") for each in self.templates(obj)}

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        return {
            **keys.JOB_POD_LABELS,
            **dict.fromkeys(_PREFIX + name for name in _OTHER_LABELS),
            f"{_PREFIX}jobset-name": obj["metadata"]["name"],  # A TrainJob gives its JobSet its own name.
            f"{_PREFIX}replicatedjob-name": pod_set,
        }

    def unmodeled_constraints(self, obj: Obj, pod_set: str) -> tuple[str, ...]:
        """JobSet's webhook keeps each Job in a domain of its own, by rules that it adds to the pods."""
        job_set = self._job_set(obj)
        jobs = [job for job in values_at(job_set, "spec.replicatedJobs.*") if job.get("name") == pod_set]
        parts = [value_at(job, path, {}) for job in jobs for path in ("template", "template.spec.template")]
        exclusive = any(_EXCLUSIVE in annotations_of(part) for part in (job_set, *parts))
        return (f"the annotation {_EXCLUSIVE}",) if exclusive else ()

    def _job_set(self, obj: Obj) -> Obj:
        return obj


class TrainJobAdapter(JobSetAdapter):
    templates_elsewhere = True
    _statuses = "status.jobsStatus.*"

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        return super()._read_templates(self._job_set(obj))

    def _job_set(self, obj: Obj) -> Obj:
        """Returns the TrainJob's JobSet, without an admission.

        The Trainer builds from a copy of the runtime that it takes at its first reconcile. So once the JobSet
        exists, only that says what will run.
        """
        job_set = self._lookup(JOB_SET.resource, obj["metadata"]["name"])
        owner = controller_of(job_set) if job_set and keys.CHILD in labels_of(job_set) else None
        if job_set is None or owner is None or owner["uid"] != obj["metadata"]["uid"]:
            return self._from_runtime(obj)
        for job in values_at(job_set, "spec.replicatedJobs.*"):
            template = value_at(job, "template.spec.template", {})
            if name := annotations_of(template).get(keys.WORKLOAD):
                pod_sets = values_at(self._lookup(WORKLOADS, name), "spec.podSets.*")
                restore(template, next((s["template"] for s in pod_sets if s["name"] == job["name"]), None))
        return job_set

    def _from_runtime(self, obj: Obj) -> Obj:
        """Returns the JobSet that the Trainer will make, in all that bears on scheduling."""
        reference = value_at(obj, "spec.runtimeRef", {})
        kind, name = reference.get("kind") or "ClusterTrainingRuntime", reference.get("name", "")
        if kind not in _RUNTIMES or (runtime := self._lookup(_RUNTIMES[kind], name)) is None:
            raise ComposeError(f"{kind} {name} does not exist")
        job_set: Obj = value_at(runtime, "spec.template", {})
        patches: list[Obj] = []
        for other in _patches(obj, own=False):
            _overlay(job_set, {"metadata": value_at(other, "trainingRuntimeSpec.template.metadata")})
            patches += values_at(other, f"{_PATCHED_JOBS}.*")
        for job in values_at(job_set, "spec.replicatedJobs.*"):
            for patch in (patch for patch in patches if patch.get("name") == job["name"]):
                _overlay(job["template"], {"metadata": value_at(patch, "template.metadata")})
                _overlay(job["template"]["spec"]["template"], value_at(patch, "template.spec.template", {}))
            _apply_trainer(job, value_at(obj, "spec.trainer", {}), value_at(runtime, "spec.mlPolicy", {}))
        return job_set

    def has_admission(self, obj: Obj) -> bool:
        return any(value_at(patch, _PATCHED_JOBS) for patch in _patches(obj, own=True))

    def write_templates(self, obj: Obj, pod_sets: Sequence[PodSetTemplate]) -> None:
        """Writes a runtime patch. It goes last, and repeats the lists that it replaces."""
        jobs = []
        for each in (each for each in pod_sets if keys.WORKLOAD in annotations_of(each.template)):
            metadata = {"labels": labels_of(each.template), "annotations": annotations_of(each.template)}
            spec = {
                name: value for name in INJECTED_FIELDS["spec"] if (value := each.template["spec"].get(name))
            }
            template = {"metadata": metadata, "spec": spec}
            jobs.append({"name": each.name, "template": {"spec": {"template": template}}})
        own: Obj = {"manager": _MANAGER}
        put_at(own, _PATCHED_JOBS, jobs)
        if patches := _patches(obj, own=False) + [own] * bool(jobs):
            obj["spec"]["runtimePatches"] = patches
        else:
            obj["spec"].pop("runtimePatches", None)


def _patches(obj: Obj, *, own: bool) -> list[Obj]:
    return [p for p in values_at(obj, "spec.runtimePatches.*") if (value_at(p, "manager") == _MANAGER) == own]


def _overlay(template: Obj, patch: Obj) -> None:
    """Applies a strategic merge patch to the fields that decide where a pod can run."""
    for path in ("metadata.labels", "metadata.annotations", "spec.nodeSelector", "spec.affinity"):
        if added := value_at(patch, path):
            put_at(template, path, value_at(template, path, {}) | added)
    if tolerations := value_at(patch, "spec.tolerations"):
        template["spec"]["tolerations"] = tolerations
    for name in ("schedulingGates", "volumes"):
        if items := [item for part in (template, patch) for item in values_at(part, f"spec.{name}.*")]:
            template["spec"][name] = list({item["name"]: item for item in items}.values())


def _apply_trainer(job: Obj, trainer: Obj, policy: Obj) -> None:
    spec, trains = job["template"]["spec"], labels_of(job["template"]).get(_STEP) == "trainer"
    count = whole_number(policy, "numNodes") if trains and policy else whole_number(spec, "parallelism")
    mpi, launcher_works = "mpi" in policy, bool(value_at(policy, "mpi.runLauncherAsNode"))
    if "numNodes" in trainer and (job["name"] == _NODE if mpi else trains):
        count = whole_number(trainer, "numNodes")
        count = max(count - 1, 1) if launcher_works else count
    spec["parallelism"] = spec["completions"] = count
    if trains or (launcher_works and job["name"] == _NODE):
        for container in values_at(spec, "template.spec.containers.*"):
            for part in ("requests", "limits") if container.get("name") == _NODE else ():
                if given := value_at(trainer, f"resourcesPerNode.{part}"):
                    path = f"resources.{part}"
                    put_at(container, path, value_at(container, path, {}) | given)


_REPLICATED_JOBS = PodSetPaths(
    each="spec.replicatedJobs", template="template.spec.template", count="replicas"
)

JOB_SET = FrameworkIntegration(
    describe(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        _REPLICATED_JOBS,
        succeeded=condition("Completed"),
        failed=condition("Failed"),
        active=field("status.replicatedJobsStatus.*.active"),
        managed_by="spec.managedBy",
    ),
    JobSetAdapter,
)
TRAIN_JOB = FrameworkIntegration(
    describe(
        "trainer.kubeflow.org/v1alpha1",
        "TrainJob",
        _REPLICATED_JOBS,  # They are in its runtime's template.
        succeeded=condition("Complete"),
        failed=condition("Failed"),
        active=field("status.jobsStatus.*.active"),
        managed_by="spec.managedBy",
    ),
    TrainJobAdapter,
    creates=[JOB_SET.resource],
    watches=[*_RUNTIMES.values(), JOB_SET.resource],
)
