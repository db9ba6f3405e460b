"""Which Workload an object belongs to, and which kind of work stands behind a Workload."""

from collections.abc import Sequence

from sluice.api import frameworks, keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import (
    BATCH_APPLICATIONS,
    DEPLOYMENTS,
    JOBS,
    POD_GROUPS,
    PODS,
    STATEFUL_SETS,
    Resource,
)
from sluice.api.workload import Workload
from sluice.jobs import serving
from sluice.jobs.batch_job import BatchJob
from sluice.jobs.coscheduling import Follower, Gang, PodGroupRecord, gang_workload
from sluice.jobs.frameworks.layout import Lookup
from sluice.jobs.frameworks.leader_worker_set import Groups, LeaderWorkerGroup
from sluice.jobs.frameworks.suspendable import FrameworkJob, Owner
from sluice.jobs.gates import role_hash
from sluice.jobs.interface import GenericJob, Work
from sluice.jobs.pod import LonePod
from sluice.jobs.pod_group import KueuePodGroup
from sluice.jobs.yunikorn import Task, TaskGroups, TaskPod, is_task
from sluice.translate.records import Pod, Record, annotations_of, controller_of, is_gated, labels_of, marked

FRAMEWORKS = {
    "pod": PODS,
    "batch/job": JOBS,
    "deployment": DEPLOYMENTS,
    "statefulset": STATEFUL_SETS,
    frameworks.LEADER_WORKER_SET: frameworks.LEADER_WORKER_SETS,
} | {name: framework.resource for name, framework in frameworks.SUSPENDABLE.items()}
# The kinds that have one Workload for all their pods.
OWNERS: dict[Resource, type[BatchJob | serving.StatefulSet | Gang | TaskGroups]] = {
    BATCH_APPLICATIONS: TaskGroups,
    POD_GROUPS: Gang,
    JOBS: BatchJob,
    STATEFUL_SETS: serving.StatefulSet,
}
_NAMED_BY_UID = (PODS, JOBS, STATEFUL_SETS, *(f.resource for f in frameworks.SUSPENDABLE.values()))
_OWNER_KINDS = {resource.kind for resource in (PODS, *OWNERS, frameworks.LEADER_WORKER_SETS)}


def enabled(configuration: Configuration) -> list[Resource]:
    named = [
        resource for name, resource in FRAMEWORKS.items() if name in configuration.integrations.frameworks
    ]
    return named + [framework.resource for framework in configuration.sluice.custom_frameworks]


def of_framework(obj: Obj, configuration: Configuration) -> bool:
    """Whether its controller is a framework's object."""
    owner = controller_of(obj) or {}
    kind, makers = (
        (owner.get("apiVersion"), owner.get("kind")),
        frameworks.go_betweens(configuration.suspendable),
    )
    return any(kind == (r.api_version, r.kind) for r in makers if r not in frameworks.GO_BETWEENS)


def owner_record(resource: Resource, obj: Obj, configuration: Configuration) -> Record:
    if resource is POD_GROUPS:
        return PodGroupRecord(obj, needs_queue=configuration.manage_jobs_without_queue_name)
    queued = (
        keys.QUEUE in labels_of(obj)
        or configuration.manage_jobs_without_queue_name
        or resource is BATCH_APPLICATIONS
    )
    if resource is frameworks.LEADER_WORKER_SETS:
        return Groups(obj, queued=queued)
    framework = next((f for f in configuration.suspendable if f.resource is resource), None)
    if framework or resource is JOBS:
        # A child may have its owner's labels. The webhook marks one that is queued in its own right.
        labels = labels_of(obj)
        child = keys.CHILD in labels or of_framework(obj, configuration)
        queued = queued and (keys.MANAGED in labels or not child)
    if framework:
        return Owner(framework, obj, queued=queued)
    return Record(obj, OWNERS[resource].workload_name(obj) if queued else None)


def pod_record(pod: Obj, *, gangs: bool = False, tasks: bool = False) -> Pod:
    """`gangs` and `tasks` tell whether PodGroups and YuniKorn's pods are Sluice's to run."""
    if tasks and is_task(pod):
        return TaskPod(pod)
    labels, annotations = labels_of(pod), annotations_of(pod)
    gang = gang_workload(labels[keys.POD_GROUP]) if gangs and labels.get(keys.POD_GROUP) else None
    gates = pod["spec"].get("schedulingGates") or ()
    if labels.get(keys.MANAGED) != "true" and not (
        keys.QUEUE in labels and {"name": keys.ADMISSION_GATE} in gates
    ):
        # A pod that a suspendable owner started carries the marks of its admission.
        role = labels.get(keys.POD_SET, "")
        return Pod(pod, annotations.get(keys.WORKLOAD) if role else None, role, gang=gang)
    if shared := serving.workload_of_member(pod):
        return Pod(pod, shared, keys.MAIN, managed=True, gang=gang)
    # Ungating changes what a role's hash covers, so from then on the label tells.
    role = "" if is_gated(pod["spec"]) else labels.get(keys.POD_SET, "")
    prebuilt = marked(pod, keys.PREBUILT_WORKLOAD)
    if group := marked(pod, keys.GROUP_NAME):
        role = role or annotations.get(keys.ROLE) or role_hash(pod["spec"])
        return Pod(pod, prebuilt or group, role, managed=True, gang=gang)
    own = keys.workload_name(PODS.kind, PODS.group, pod["metadata"]["name"], pod["metadata"]["uid"])
    # An imported member was never let go by its gang's Workload, and keeps the one that it was given.
    joined = is_gated(pod["spec"]) or annotations.get(keys.WORKLOAD) == gang
    if gang and joined and not prebuilt and keys.FOLLOWER not in annotations:
        # Members are placed by their own claims, so those need not split them into roles.
        return Pod(
            pod, gang, role or role_hash(pod["spec"] | {"resourceClaims": None}), managed=True, gang=gang
        )
    return Pod(pod, prebuilt or own, keys.MAIN, managed=True, gang=gang)


def work_of(
    name: str,
    workload: Workload | None,
    owners: Sequence[tuple[Resource, Record]],
    claimants: Sequence[Pod],
    lookup: Lookup,
) -> Work:
    """From the objects that name this Workload, oldest first. Of several, the one that owns it wins."""
    pods = [pod for pod in claimants if name in (pod.workload, pod.charged_to)]
    references = workload.metadata.owner_references if workload else ()
    owned_by = {owner.uid for owner in references if owner.controller or owner.kind in _OWNER_KINDS}
    for resource, record in owners:
        if not record.deleting and (record.uid in owned_by or not owned_by):
            if isinstance(record, Owner):
                return _or_bare(FrameworkJob(record, pods, lookup), workload, owned_by)
            if isinstance(record, Groups):
                return _or_bare(LeaderWorkerGroup(record, name, pods), workload, owned_by)
            if resource is POD_GROUPS:
                return _or_bare(
                    Gang(record, pods, [p for p in claimants if p.workload != name]), workload, owned_by
                )
            return _or_bare(OWNERS[resource](record, pods), workload, owned_by)
    managed = [pod for pod in pods if pod.managed and pod.workload == name != pod.gang]
    first = next(
        (pod for pod in managed if pod.uid in owned_by), managed[0] if managed and not owned_by else None
    )
    if first is None:
        return Work(pods)
    if isinstance(first, TaskPod):  # members of task groups wait for their BatchApplication
        return Work(pods) if first.member else _or_bare(Task(first), workload, owned_by)
    obj = first.load()
    if serving.workload_of_member(obj):
        return Work(pods)
    if marked(obj, keys.GROUP_NAME):
        return _or_bare(KueuePodGroup(managed, workload), workload, owned_by)
    return _or_bare(
        (Follower if keys.FOLLOWER in annotations_of(obj) else LonePod)(first), workload, owned_by
    )


def _or_bare(job: GenericJob, workload: Workload | None, owned_by: set[str]) -> Work:
    """A Workload that someone else wrote is taken over only by work that names it as prebuilt."""
    ours = workload is None or bool(owned_by) or job.prebuilt or made_for_work(workload)
    return job if ours else Work(job.pods)


def usual_name(workload: Obj) -> str | None:
    """The name that Sluice would have given a Workload that was made for one object."""
    uid = labels_of(workload).get(keys.JOB_UID)
    for owner in workload["metadata"].get("ownerReferences") or ():
        for resource in _NAMED_BY_UID if owner["uid"] == uid else ():
            if (owner["apiVersion"], owner["kind"]) == (resource.api_version, resource.kind):
                return keys.workload_name(resource.kind, resource.group, owner["name"], owner["uid"])
    return None


def made_for_work(workload: Workload) -> bool:
    return keys.JOB_UID in workload.metadata.labels or keys.IS_GROUP in workload.metadata.annotations
