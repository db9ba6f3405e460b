"""The pods of a YuniKorn application, which it calls tasks.

Each task has a Workload of its own, except that the members of task groups share their application's. That one
reserves for all of them before most exist. A member that it has no room for is marked as a follower, and gets its
own.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from sluice.api import conditions, keys
from sluice.api.application import APPLICATION_ID, SCHEDULER, TASK, TASK_GROUP_NAME, BatchApplication
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import BATCH_APPLICATIONS, PODS
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Update
from sluice.jobs import gates
from sluice.jobs.gated_pods import GatedPods
from sluice.jobs.integration import JobRecord, Lookup, PodClaimingIntegration
from sluice.jobs.interface import Cause, GenericJob, JobWrites, Work
from sluice.jobs.kinds.pod import LonePod, own_workload_name
from sluice.jobs.pod_checks import active_pods, free_places
from sluice.jobs.protocols import ApplicationJob, IncrementalJob, JobWithoutFinalizer, JobWithReclaimablePods
from sluice.translate.admissions import reserved_counts
from sluice.translate.pod_sets import pod_set
from sluice.translate.records import PodRecord, annotations_of, controller_of, labels_of
from sluice.translate.requests import pod_requests
from sluice.translate.yunikorn import pod_metadata
from sluice.translate.yunikorn.quotas import dns_label, object_name


class ApplicationIntegration(PodClaimingIntegration):
    resource = BATCH_APPLICATIONS

    def enabled(self, configuration: Configuration) -> bool:
        return configuration.sluice.applications.enabled

    def read(self, obj: Obj, configuration: Configuration, *, queued: bool) -> JobRecord:
        return JobRecord(obj, task_groups_workload_name(obj["metadata"]["name"]), self)

    def new_job(self, record: JobRecord, name: str, pods: Sequence[PodRecord], lookup: Lookup) -> GenericJob:
        return TaskGroups(record, pods)

    def read_pod(self, obj: Obj) -> PodRecord | None:
        return TaskPod(obj) if is_task(obj) else None

    def work_of_pod(self, pod: PodRecord, obj: Obj, pods: Sequence[PodRecord]) -> Work | None:
        if not isinstance(pod, TaskPod):
            return None
        # Members of task groups wait for their BatchApplication.
        return Work(pods) if pod.member else Task(pod, obj)


def gate(pod: Obj, application_id: str) -> None:
    """Gates a pod that is being created, as a task of this application. Raises ValueError."""
    gates.gate(pod)
    pod["metadata"]["labels"][TASK] = "true"
    pod["metadata"]["annotations"][APPLICATION_ID] = application_id


def task_groups_workload_name(application: str) -> str:
    """The name leaves out the application's UID, since the pods are created first."""
    return keys.workload_name(BATCH_APPLICATIONS.kind, BATCH_APPLICATIONS.group, application, "")


def is_task(pod: Obj) -> bool:
    """Whether the pod was gated as a task, or YuniKorn itself bound it and nothing else pays for it."""
    labels, spec = labels_of(pod), pod["spec"]
    if TASK in labels:
        return APPLICATION_ID in annotations_of(pod)
    queued = keys.MANAGED in labels or keys.POD_SET in labels
    return spec.get("schedulerName") == SCHEDULER and bool(spec.get("nodeName")) and not queued


class TaskPod(PodRecord):
    __slots__ = (
        "application",
        "application_id",
        "comes_back",
        "group",
        "has_claims",
        "member",
        "requests",
        "unfinished",
    )

    def __init__(self, obj: Obj) -> None:
        namespace = obj["metadata"]["namespace"]
        annotations = annotations_of(obj) if TASK in labels_of(obj) else {}
        self.application_id = annotations.get(APPLICATION_ID) or pod_metadata.application_id(obj, namespace)
        self.application = object_name(self.application_id)
        self.group = annotations.get(TASK_GROUP_NAME, "")
        self.member = bool(self.group) and keys.FOLLOWER not in annotations
        self.requests = pod_requests(obj["spec"])
        self.has_claims = bool(obj["spec"].get("resourceClaims"))
        # Its controller would replace it at once and without end, if it were failed.
        self.comes_back = obj["spec"].get("restartPolicy") == "Always" and controller_of(obj) is not None
        if self.member:
            workload, pod_set = task_groups_workload_name(self.application), dns_label(self.group)
        else:
            workload, pod_set = own_workload_name(obj), keys.MAIN
        super().__init__(obj, workload, pod_set, managed=True)
        self.unfinished = self.is_waiting or self.may_be_running

    def fits(self, reserved: Mapping[str, int]) -> bool:
        """Whether it fits in what a task group reserves for one pod. A task group cannot reserve DRA devices."""
        small_enough = all(amount <= reserved.get(name, 0) for name, amount in self.requests.items())
        return small_enough and not self.has_claims


class Task(LonePod, ApplicationJob):
    def __init__(self, pod: TaskPod, obj: Obj) -> None:
        super().__init__(pod, obj)
        self.queue = ""
        self.application, self.preemptible = pod.application, pod_metadata.preemptible(self.obj)


class TaskGroups(GatedPods, ApplicationJob, IncrementalJob, JobWithReclaimablePods, JobWithoutFinalizer):
    """All task groups of an application. Its driver is of use alone, and its executors may never come."""

    resource = BATCH_APPLICATIONS

    def __init__(self, record: JobRecord, pods: Sequence[PodRecord]) -> None:
        super().__init__(record, pods)
        application = BatchApplication.model_validate(self.obj)
        self._spec, self._status = application.spec, application.status
        self._groups = {dns_label(group.name): group for group in self._spec.task_groups}
        self._reserved = {name: pod_metadata.member_requests(group) for name, group in self._groups.items()}
        self._released = not self._groups or self._status.reservation in ("Released", "Failed")
        self.queue = ""
        self.application, self.preemptible = record.key.name, self._spec.preemptible

    @property
    def submitter(self) -> str:
        """Sluice creates the BatchApplication, so only the pods say whose it is."""
        return Work(self.pods).submitter

    @property
    def adoptable(self) -> bool:
        return False

    def pod_sets(self) -> list[PodSet] | None:
        # A reservation that was held and lost its Workload is not made twice.
        if self._released or self._status.reservation == "Held":
            return None
        priority = {"priority": self._spec.priority, "priorityClassName": self._spec.priority_class_name}
        sets = []
        for name, group in self._groups.items():
            template = pod_metadata.member_template(group)
            template["spec"] |= {key: value for key, value in priority.items() if value}
            sets.append(pod_set(name, template, group.min_member))
        return sets

    def _fits_group(self, pod: PodRecord) -> bool:
        reserved = self._reserved.get(pod.pod_set)
        return reserved is not None and isinstance(pod, TaskPod) and pod.fits(reserved)

    def ungatable_pods(self, workload: Workload) -> Sequence[PodRecord]:
        return [pod for pod in self.pods if not self._released and pod.is_waiting and self._fits_group(pod)]

    def pods_ready(self, workload: Workload) -> bool:
        return self.active and all(pod.ready for pod in self.pods if pod.may_be_running)

    def reclaimable_pods(self, workload: Workload) -> dict[str, int]:
        """The quota of a member that failed is kept for its replacement, until the reservation is released."""
        if workload.status.admission is None:
            return {}
        running = Counter(pod.pod_set for pod in self.pods if pod.may_be_running)
        # Older pods ran under an earlier use of the application's id.
        since = conditions.seconds(self._spec.submitted_at)
        done = Counter(pod.pod_set for pod in self.pods if pod.phase == "Succeeded" and pod.created >= since)
        reclaimable = {}
        for name, group in self._groups.items():
            unused = max(0, group.min_member - running[name])
            spent = done[name] + self._status.outgrown.get(group.name, 0)
            reclaimable[name] = unused if self._released else min(unused, spent)
        return reclaimable

    def finished(self, workload: Workload | None) -> Cause | None:
        if workload is None or self.active:
            return None
        if self._status.reservation == "Failed":
            return Cause("Failed", self._status.message)
        if self._released or (workload.status.admission and not any(reserved_counts(workload).values())):
            return Cause("Succeeded", "Its application needs the reservation no more")
        return None

    def clean_up(self, workload: Workload | None) -> JobWrites:
        # Pods that wait in an application that has ended are about to fail, or to start another.
        closed = self._status.finished_at or self._status.reservation == "Failed" or self._spec.rejection
        leaving = [] if closed else self._unplaced(workload)
        if workload is None or workload.status.admission is None:
            leaving += [pod for pod in self.pods if pod.may_be_running]
        patch = {"metadata": {"annotations": {keys.FOLLOWER: "true"}}}
        return JobWrites([Update(PODS, pod.load(), patch) for pod in leaving])

    def _unplaced(self, workload: Workload | None) -> list[PodRecord]:
        """Returns the waiting pods that the reservation will not ungate."""
        waiting = [pod for pod in self.pods if pod.is_waiting]
        if self._released:
            return waiting
        free = Counter({name: group.min_member for name, group in self._groups.items()})
        if workload and workload.status.admission:
            if workload.is_true(conditions.EVICTED):
                return []
            free = free_places(workload, active_pods(self.pods))
        unplaced = []
        for pod in waiting:
            if self._fits_group(pod) and free[pod.pod_set] > 0:
                free[pod.pod_set] -= 1
            else:
                unplaced.append(pod)
        return unplaced
