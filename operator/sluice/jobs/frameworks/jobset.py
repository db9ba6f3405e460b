"""JobSet, whose pods come in replicated Jobs, and Kubeflow's TrainJob, which makes one from a runtime."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import JOB_SET, RUNTIMES, put_at, value_at, values_at
from sluice.api.resources import WORKLOADS
from sluice.jobs.batch_job import JOB_POD_LABELS
from sluice.jobs.frameworks.layout import Layout, Role, whole_number
from sluice.jobs.injection import restore
from sluice.jobs.interface import ComposeError
from sluice.translate.records import annotations_of, controller_of, labels_of
from sluice.translate.shapes import AddedLabels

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
_MANAGER = "kueue.x-k8s.io/manager"  # of the runtime patch that carries an admission
_PATCHED_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the trainer's container, and of MPI's workers
_SCHEDULING = ("nodeSelector", "tolerations", "schedulingGates")


class JobSet(Layout):
    resumes_jobs = True
    _statuses: ClassVar[str] = "status.replicatedJobsStatus.*"

    def _roles(self, obj: Obj) -> Iterator[Role]:
        for role in super()._roles(obj):
            parallelism = whole_number(role.item, "template.spec.parallelism")
            role.pods_per_job = min(
                parallelism, whole_number(role.item, "template.spec.completions", parallelism)
            )
            role.count *= role.pods_per_job
            yield role

    def _jobs(self, obj: Obj, role: Role, *states: str) -> int:
        own = (status for status in values_at(obj, self._statuses) if value_at(status, "name") == role.name)
        return sum(whole_number(status, state, 0) for status in own for state in states)

    def ready(self, obj: Obj) -> bool:
        return all(
            self._jobs(obj, role, "ready", "succeeded") * role.pods_per_job >= role.count
            for role in self.roles(obj)
        )

    def finished_pods(self, obj: Obj) -> dict[str, int]:
        # A restart runs the Jobs that have succeeded again.
        policy = value_at(self._job_set(obj), "spec.failurePolicy", {})
        if value_at(policy, "maxRestarts") or value_at(policy, "rules"):
            return {}
        return {role.name: self._jobs(obj, role, "succeeded") * role.pods_per_job for role in self.roles(obj)}

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        return {
            **JOB_POD_LABELS,
            **dict.fromkeys(_PREFIX + name for name in _OTHER_LABELS),
            f"{_PREFIX}jobset-name": obj["metadata"]["name"],  # a TrainJob gives its own name
            f"{_PREFIX}replicatedjob-name": role,
        }

    def unjudged(self, obj: Obj, role: str) -> tuple[str, ...]:
        """JobSet's webhook keeps each Job in a domain of its own, by rules that it adds to the pods."""
        job_set = self._job_set(obj)
        jobs = [job for job in values_at(job_set, "spec.replicatedJobs.*") if job.get("name") == role]
        parts = [
            job_set,
            *(value_at(job, at, {}) for job in jobs for at in ("template", "template.spec.template")),
        ]
        return (
            (f"the annotation {_EXCLUSIVE}",) if any(_EXCLUSIVE in annotations_of(p) for p in parts) else ()
        )

    def _job_set(self, obj: Obj) -> Obj:
        return obj


class TrainJob(JobSet):
    indirect = True
    _statuses = "status.jobsStatus.*"

    def _roles(self, obj: Obj) -> Iterator[Role]:
        return super()._roles(self._job_set(obj))

    def _job_set(self, obj: Obj) -> Obj:
        """Without an admission.

        The Trainer builds from a copy of the runtime that it takes at its first look, so once its JobSet exists,
        only that tells what will run.
        """
        made = self._lookup(JOB_SET.resource, obj["metadata"]["name"])
        owner = controller_of(made) if made and keys.CHILD in labels_of(made) else None
        if made is None or owner is None or owner["uid"] != obj["metadata"]["uid"]:
            return self._from_runtime(obj)
        for job in values_at(made, "spec.replicatedJobs.*"):
            template = value_at(job, "template.spec.template", {})
            if name := annotations_of(template).get(keys.WORKLOAD):
                pod_sets = values_at(self._lookup(WORKLOADS, name), "spec.podSets.*")
                restore(template, next((s["template"] for s in pod_sets if s["name"] == job["name"]), None))
        return made

    def _from_runtime(self, obj: Obj) -> Obj:
        """As the Trainer will make it, in all that bears on scheduling."""
        reference = value_at(obj, "spec.runtimeRef", {})
        kind, name = reference.get("kind") or "ClusterTrainingRuntime", reference.get("name", "")
        if kind not in RUNTIMES or (runtime := self._lookup(RUNTIMES[kind], name)) is None:
            raise ComposeError(f"{kind} {name} does not exist")
        job_set: Obj = value_at(runtime, "spec.template", {})
        patches: list[Obj] = []
        for other in _patches(obj, own=False):
            _overlay(job_set, {"metadata": value_at(other, "trainingRuntimeSpec.template.metadata")})
            patches += values_at(other, f"{_PATCHED_JOBS}.*")
        for job in values_at(job_set, "spec.replicatedJobs.*"):
            for patch in patches:
                if patch.get("name") == job["name"]:
                    _overlay(job["template"], {"metadata": value_at(patch, "template.metadata")})
                    _overlay(
                        job["template"]["spec"]["template"], value_at(patch, "template.spec.template", {})
                    )
            _size(job, value_at(obj, "spec.trainer", {}), value_at(runtime, "spec.mlPolicy", {}))
        return job_set

    def marked(self, obj: Obj) -> bool:
        return any(value_at(patch, _PATCHED_JOBS) for patch in _patches(obj, own=True))

    def store(self, obj: Obj, roles: Sequence[Role]) -> None:
        """The patch goes last, and repeats the lists that it replaces."""
        jobs = []
        for role in (role for role in roles if keys.WORKLOAD in annotations_of(role.template)):
            metadata = {"labels": labels_of(role.template), "annotations": annotations_of(role.template)}
            spec = {name: value for name in _SCHEDULING if (value := role.template["spec"].get(name))}
            jobs.append(
                {"name": role.name, "template": {"spec": {"template": {"metadata": metadata, "spec": spec}}}}
            )
        own: Obj = {"manager": _MANAGER}
        put_at(own, _PATCHED_JOBS, jobs)
        if patches := _patches(obj, own=False) + [own] * bool(jobs):
            obj["spec"]["runtimePatches"] = patches
        else:
            obj["spec"].pop("runtimePatches", None)


def _patches(obj: Obj, *, own: bool) -> list[Obj]:
    return [p for p in values_at(obj, "spec.runtimePatches.*") if (value_at(p, "manager") == _MANAGER) == own]


def _overlay(template: Obj, patch: Obj) -> None:
    """What a strategic merge does to the fields that decide where a pod can run."""
    for path in ("metadata.labels", "metadata.annotations", "spec.nodeSelector", "spec.affinity"):
        if added := value_at(patch, path):
            put_at(template, path, value_at(template, path, {}) | added)
    if tolerations := value_at(patch, "spec.tolerations"):
        template["spec"]["tolerations"] = tolerations
    for field in ("schedulingGates", "volumes"):
        named = {
            item["name"]: item for part in (template, patch) for item in values_at(part, f"spec.{field}.*")
        }
        if named:
            template["spec"][field] = list(named.values())


def _size(job: Obj, trainer: Obj, policy: Obj) -> None:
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
                    put_at(
                        container, f"resources.{part}", value_at(container, f"resources.{part}", {}) | given
                    )
