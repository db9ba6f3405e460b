"""How a Workload finds its ClusterQueue. All that sets YuniKorn's tasks and unqueued gangs apart is here."""

from dataclasses import replace

from sluice.api import keys
from sluice.api.resources import PODS, PRIORITY_CLASSES
from sluice.api.workload import Workload
from sluice.jobs.interface import GenericJob, Work
from sluice.jobs.kinds.yunikorn import TaskPod
from sluice.jobs.protocols import ApplicationJob, JobWithNodeFit
from sluice.scheduler.types import UNQUEUED, WorkloadInfo
from sluice.state.lifecycle import Inadmissible, PendingIn
from sluice.state.listers import Lookups
from sluice.translate.yunikorn.pod_metadata import preemptible


class QueueResolver:
    """The usual way: the Workload names a LocalQueue, which names a ClusterQueue."""

    obeys_stop_policy = True
    changes_at: float | None = None  # when time alone changes what `complete` returns
    queue_of_pods = ""  # where pods that run with no admission are charged, if not where their labels say

    def __init__(self, name: str) -> None:
        """It keeps no `Lookups`: that is its own view, and the cycle would keep both until a garbage collection."""
        self.name = name  # the ClusterQueue that it holds quota in or waits for; empty if there is none

    def inadmissible(self, lookups: Lookups, workload: Workload) -> Inadmissible | None:
        """Returns why the Workload cannot join that queue, if it cannot."""
        name, namespace = workload.spec.queue_name, lookups.key.namespace
        if not name:
            return Inadmissible("Misconfigured", f"It names no queue: add the label {keys.QUEUE}")
        entry = lookups.local_queue(name)
        if entry is None:
            return Inadmissible("Misconfigured", f"LocalQueue {name} does not exist in namespace {namespace}")
        if entry.problem:
            return Inadmissible(
                "Misconfigured", f"LocalQueue {name} is invalid: {entry.problem}", PendingIn.LOCAL_QUEUE
            )
        if entry.obj.spec.stopped:
            return Inadmissible("Suspended", f"LocalQueue {name} is stopped", PendingIn.LOCAL_QUEUE)
        if lookups.only_declared(self.name):
            message = f"LocalQueue {name} points to a queue that takes only YuniKorn's applications"
            return Inadmissible("Misconfigured", message)
        return None

    def complete(self, lookups: Lookups, info: WorkloadInfo, workload: Workload) -> WorkloadInfo:
        """Adds what this kind of queue changes about the Workload's order and its right to preempt."""
        return info


class _UnqueuedResolver(QueueResolver):
    """A gang with no queue needs no quota, only nodes. It preempts by pod priority, as under kube-scheduler."""

    obeys_stop_policy = False

    def inadmissible(self, lookups: Lookups, workload: Workload) -> None:
        return None

    def complete(self, lookups: Lookups, info: WorkloadInfo, workload: Workload) -> WorkloadInfo:
        return replace(info, preempts_pods=_may_preempt(workload))


class _ApplicationResolver(QueueResolver):
    """A YuniKorn task runs in its application's queue. Pods whose job is gone still count towards its limits."""

    def __init__(self, lookups: Lookups, name: str, application: str, job: GenericJob | None) -> None:
        self._application = info = lookups.application(application)
        self._job = job if isinstance(job, ApplicationJob) else None
        self.queue_of_pods, self.obeys_stop_policy = info.queue if info else "", self._job is None
        super().__init__(name or (self.queue_of_pods if self._job else ""))
        if job and info and info.preemption_delay:
            delay_ends_at = job.record.created + info.preemption_delay + 1  # Timestamps are rounded down.
            self.changes_at = delay_ends_at if delay_ends_at > lookups.made_at else None

    def inadmissible(self, lookups: Lookups, workload: Workload) -> Inadmissible | None:
        if self._job is None:
            return super().inadmissible(lookups, workload)
        if self._application is None:
            return Inadmissible()  # The application is about to get its queue, or tells the pod why not.
        if self._application.reserving and self._job.resource is PODS:
            message = f"Waiting until the task groups of application {self._job.application} have room"
            return Inadmissible("PendingEvaluation", message)
        return None

    def complete(self, lookups: Lookups, info: WorkloadInfo, workload: Workload) -> WorkloadInfo:
        if (application := self._application) is None:
            return info
        policy, allowed = application.policy, self._job.preemptible if self._job else None
        if allowed is None and (reference := workload.spec.priority_class_ref):
            allowed = preemptible(lookups.load(PRIORITY_CLASSES, reference.name) or {})
        policy = replace(
            policy,
            preemptible=policy.preemptible and allowed is not False,
            preempts=policy.preempts and not self.changes_at and _may_preempt(workload),
        )
        # Applications go in their order of submission, and the tasks of each in theirs. The three numbers are
        # packed into one, most significant first, so that the scheduler compares all workloads alike.
        sequence = (application.sequence << 128) + (int(info.queued_at) << 64) + info.sequence
        return replace(info, queued_at=application.submitted_at, sequence=sequence, application_policy=policy)


def _may_preempt(workload: Workload) -> bool:
    specs = (pod_set.template.get("spec") or {} for pod_set in workload.spec.pod_sets)
    return all(spec.get("preemptionPolicy") != "Never" for spec in specs)


def resolve_queue(lookups: Lookups, work: Work, workload: Workload | None) -> QueueResolver:
    name, job = "", work if isinstance(work, GenericJob) else None
    if workload and workload.status.admission:
        name = workload.status.admission.cluster_queue
    elif workload and not workload.spec.queue_name and isinstance(job, JobWithNodeFit):
        # Where all work must have a queue, so must a gang, unless its Job has paid for its pods.
        paid = bool(work.pods) and all(pod.charged_to for pod in work.pods)
        name = UNQUEUED if paid or not lookups.configuration.manage_jobs_without_queue_name else ""
    elif (
        workload
        and not isinstance(job, ApplicationJob)
        and (local := lookups.local_queue(workload.spec.queue_name))
    ):
        name = local.obj.spec.cluster_queue
    member = job if isinstance(job, ApplicationJob) else next(iter(work.pods), None)
    if isinstance(member, ApplicationJob | TaskPod):
        return _ApplicationResolver(lookups, name, member.application, job)
    return (_UnqueuedResolver if name == UNQUEUED else QueueResolver)(name)
