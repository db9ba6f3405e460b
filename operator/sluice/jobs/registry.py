"""The list of integrations, and everything that follows from it: what to watch, and which job an object is."""

from collections.abc import Callable, Collection, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import DEPLOYMENTS, JOBS, PODS, REPLICA_SETS, STATEFUL_SETS, Resource
from sluice.api.workload import Workload
from sluice.jobs.framework import CustomIntegration
from sluice.jobs.integration import Integration, JobIntegration, JobRecord, Lookup, PodClaimingIntegration
from sluice.jobs.interface import GenericJob, Work
from sluice.jobs.kinds import (
    appwrapper,
    batch_job,
    coscheduling,
    jobset,
    kubeflow,
    leader_worker_set,
    pod,
    ray,
    ray_service,
    serving,
    spark,
    yunikorn,
)
from sluice.translate.records import ObjectRecord, PodRecord, controller_of, labels_of

INTEGRATIONS: list[Integration] = [
    batch_job.BatchJobIntegration(),
    pod.PodIntegration(),
    serving.DeploymentIntegration(),
    serving.StatefulSetIntegration(),
    jobset.JOB_SET,
    *kubeflow.INTEGRATIONS,
    jobset.TRAIN_JOB,
    ray.RAY_JOB,
    ray.RAY_CLUSTER,
    ray_service.RAY_SERVICE,
    spark.SPARK_APPLICATION,
    appwrapper.APP_WRAPPER,
    leader_worker_set.LeaderWorkerSetIntegration(),
    # Of these two, the first to recognise a pod takes it.
    yunikorn.ApplicationIntegration(),
    coscheduling.PodGroupIntegration(),
]

# Kubernetes' own kinds through which any framework's controller may make its pods.
INTERMEDIATE_KINDS = (JOBS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)
POD_CLAIMERS = [each for each in INTEGRATIONS if isinstance(each, PodClaimingIntegration)]
_NAMED_BY_UID = (PODS, STATEFUL_SETS, *(each.resource for each in INTEGRATIONS if each.suspend_path))
# These kinds may own a Workload without being its controller.
_OWNER_KINDS = {PODS.kind} | {
    each.resource.kind for each in INTEGRATIONS if isinstance(each, JobIntegration) and not each.is_framework
}


def integrations(configuration: Configuration) -> list[Integration]:
    """Returns the integrations that are on. Frameworks come last, with those of `sluice.customFrameworks`."""
    built_in = [each for each in INTEGRATIONS if each.enabled(configuration)]
    built_in.sort(key=lambda each: each.is_framework)
    return [*built_in, *map(CustomIntegration, configuration.sluice.custom_frameworks)]


def frameworks(configuration: Configuration) -> list[Integration]:
    return [each for each in integrations(configuration) if each.is_framework]


def enabled(configuration: Configuration) -> list[Resource]:
    """Returns the kinds whose objects are queued by their own queue label."""
    return [each.resource for each in integrations(configuration) if each.name]


def job_kinds() -> list[Resource]:
    """Returns every built-in kind that owns Workloads, other than Pod, whether or not it is on."""
    return [each.resource for each in INTEGRATIONS if isinstance(each, JobIntegration)]


def watched(configuration: Configuration) -> list[Resource]:
    """Returns the kinds to watch, other than Pod: those that own Workloads, each after those that its jobs read."""
    owners = [each for each in integrations(configuration) if isinstance(each, JobIntegration)]
    return list(dict.fromkeys(resource for each in owners for resource in (*each.watches, each.resource)))


def pod_label(resource: Resource) -> str | None:
    """Returns the label of the pods that must be read again once this kind is watched."""
    return next((each.gang_label or None for each in POD_CLAIMERS if each.resource is resource), None)


def framework_kinds(configuration: Configuration) -> list[Resource]:
    """Returns the enabled and the external frameworks' kinds, and the kinds that the former create."""
    found = frameworks(configuration)
    created = (resource for each in found for resource in each.creates)
    return list(dict.fromkeys((*(each.resource for each in found), *created, *external_kinds(configuration))))


def external_kinds(configuration: Configuration) -> list[Resource]:
    """Returns the kinds that another controller makes Workloads for. They pay for what they create, too."""
    built_in = {(each.resource.api_version, each.resource.kind): each.resource for each in INTEGRATIONS}
    return [built_in.get((r.api_version, r.kind), r) for r in configuration.integrations.external_kinds]


def controller_subresource(resource: Resource) -> str:
    """Returns the subresource that this kind's controller may update, and its users may not."""
    return next((each.controller_subresource for each in INTEGRATIONS if each.resource is resource), "status")


def is_controlled_by(obj: Obj, kinds: Collection[Resource]) -> bool:
    owner = controller_of(obj) or {}
    return any((owner.get("apiVersion"), owner.get("kind")) == (r.api_version, r.kind) for r in kinds)


def reader(resource: Resource, configuration: Configuration) -> Callable[[Obj], ObjectRecord]:
    """Returns the function that makes the store's record of an object of one of the `watched` kinds."""
    owns_workloads = any(each.resource is resource for each in integrations(configuration))
    return _job_reader(resource, configuration) if owns_workloads else ObjectRecord


def owner_record(resource: Resource, obj: Obj, configuration: Configuration) -> JobRecord:
    """Reads one object of a kind that owns Workloads. The record's `workload` is None if it is not queued."""
    return _job_reader(resource, configuration)(obj)


def _job_reader(resource: Resource, configuration: Configuration) -> Callable[[Obj], JobRecord]:
    known = (each for each in (*integrations(configuration), *INTEGRATIONS) if each.resource is resource)
    integration = next(each for each in known if isinstance(each, JobIntegration))
    parents = framework_kinds(configuration)

    def read(obj: Obj) -> JobRecord:
        labels = labels_of(obj)
        queued = keys.QUEUE in labels or configuration.manage_jobs_without_queue_name
        # A child may have copies of its owner's labels. The webhook marks one that is queued in its own right.
        if queued and integration.suspend_path and keys.MANAGED not in labels:
            queued = keys.CHILD not in labels and not is_controlled_by(obj, parents)
        return integration.read(obj, configuration, queued=queued)

    return read


def pod_reader(resources: Collection[Resource]) -> Callable[[Obj], PodRecord]:
    """Returns the function that makes the store's record of a pod, while these kinds are watched."""
    claimers = [each for each in POD_CLAIMERS if each.resource in resources]

    def read(obj: Obj) -> PodRecord:
        for integration in claimers:
            if record := integration.read_pod(obj):
                return record
        return pod.read_pod(obj)

    return read


# This reads a pod as if neither PodGroups nor YuniKorn's applications were on.
pod_record = pod.read_pod


def work_of(
    name: str,
    workload: Workload | None,
    owners: Sequence[tuple[Resource, ObjectRecord]],
    claimants: Sequence[PodRecord],
    lookup: Lookup,
) -> Work:
    """Returns the work behind a Workload. `owners` and `claimants` are the objects that name it, oldest first.

    If several could be the job, the one that the Workload's owner references name wins.
    """
    references = workload.metadata.owner_references if workload else ()
    owned_by = {owner.uid for owner in references if owner.controller or owner.kind in _OWNER_KINDS}
    pods = [each for each in claimants if name in (each.workload, each.charged_to)]
    for _, record in owners:
        if isinstance(record, JobRecord) and not record.deleting and (record.uid in owned_by or not owned_by):
            integration = record.integration
            # A gang also counts its members that have Workloads of their own.
            given = claimants if isinstance(integration, PodClaimingIntegration) else pods
            work: Work = integration.new_job(record, name, given, lookup)
            break
    else:
        work = _work_of_pods(name, workload, pods, owned_by)
    # A Workload that someone else wrote is taken over only by a job that names it as prebuilt.
    ours = workload is None or owned_by or made_for_work(workload)
    return work if ours or (isinstance(work, GenericJob) and work.prebuilt) else Work(work.pods)


def _work_of_pods(
    name: str, workload: Workload | None, pods: Sequence[PodRecord], owned_by: set[str]
) -> Work:
    managed = [each for each in pods if each.managed and each.workload == name != each.gang]
    first = next((each for each in managed if each.uid in owned_by or not owned_by), None)
    if first is None:
        return Work(pods)
    obj = first.load()
    for integration in POD_CLAIMERS:
        if work := integration.work_of_pod(first, obj, pods):
            return work
    return pod.new_job(first, obj, managed, workload) or Work(pods)


def is_serving(workload: Obj) -> bool:
    """Whether a Workload's pods never end by themselves, as a Deployment's do not."""
    owners = {owner["kind"] for owner in workload["metadata"].get("ownerReferences") or ()}
    # Their templates may leave the policy to its default. Kinds that do end fill in another one.
    default = "Always" if owners & {"LeaderWorkerSet", "RayCluster", "RayService"} else None
    specs = [(each.get("template") or {}).get("spec") for each in workload["spec"].get("podSets") or ()]
    return all(isinstance(spec, dict) and spec.get("restartPolicy", default) == "Always" for spec in specs)


def usual_name(workload: Obj) -> str | None:
    """Returns the name that Sluice would have given a Workload that was made for one object."""
    uid = labels_of(workload).get(keys.JOB_UID)
    for owner in workload["metadata"].get("ownerReferences") or ():
        for resource in _NAMED_BY_UID if owner["uid"] == uid else ():
            if (owner["apiVersion"], owner["kind"]) == (resource.api_version, resource.kind):
                return keys.workload_name(resource.kind, resource.group, owner["name"], owner["uid"])
    return None


def made_for_work(workload: Workload) -> bool:
    """Whether Sluice or Kueue created the Workload, rather than a user."""
    if keys.ORIGIN in workload.metadata.labels and not workload.metadata.owner_references:
        return False  # It is a manager's copy, whose work comes only once this cluster is chosen.
    return keys.JOB_UID in workload.metadata.labels or keys.IS_GROUP in workload.metadata.annotations
