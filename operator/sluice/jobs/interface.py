"""The interface between a kind of work and the Workload controller. protocols.py has its optional parts.

A job is built from the store's records for one reconcile. Its methods return writes and never perform them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.resources import PODS, Resource
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Delete, Event, Update, Write, merge_patch, with_finalizer
from sluice.jobs import sweeps
from sluice.jobs.injection import Injection
from sluice.jobs.pod_checks import is_termination_target
from sluice.translate.records import ObjectRecord, PodRecord, annotation_or_label, labels_of, submitter_of


class Cause(NamedTuple):
    """Why work ended or must stop, as a condition says it."""

    reason: str
    message: str


class ComposeError(Exception):
    """The work cannot be described as a Workload until its owner changes it."""


@dataclass(frozen=True, slots=True)
class JobWrites:
    writes: Sequence[Write] = ()
    events: Sequence[Event] = ()  # These are recorded once the writes have succeeded.


class Work:
    """The pods of a Workload. A Workload that was written by hand, or whose owner is gone, has nothing more."""

    def __init__(self, pods: Sequence[PodRecord]) -> None:
        self.pods = pods

    @property
    def active(self) -> bool:
        """Whether something may be running. Quota stays reserved for as long as this is true."""
        return any(pod.may_be_running for pod in self.pods)

    @property
    def submitter(self) -> str:
        """The user whose work this is, or an empty string."""
        return submitter_of(self.pods[0].load()) if self.pods else ""

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> JobWrites:
        """Returns the next writes that stop the work, or none once it is sure to stop by itself."""
        return terminate_pods([pod for pod in self.pods if pod.may_be_running], cause, now)

    def clean_up(self, workload: Workload | None) -> JobWrites:
        """Returns routine clean-up writes, such as removing the finalizers of pods that have ended."""
        return JobWrites(remove_finalizers([pod for pod in self.pods if pod.ended or pod.deleting]))


class GenericJob(Work, ABC):
    """Work that Sluice creates a Workload for. A kind must implement the three abstract methods."""

    resource: Resource

    def __init__(self, record: ObjectRecord, pods: Sequence[PodRecord], obj: Obj | None = None) -> None:
        """`obj` is the record's object, if the caller has loaded it already."""
        super().__init__(pods)
        self.record = record
        self.obj = obj or record.load()  # Its labels choose the queue, and it gets the Events.
        self.queue = labels_of(self.obj).get(keys.QUEUE, "")
        self.prebuilt = bool(annotation_or_label(self.obj, keys.PREBUILT_WORKLOAD))
        # Its place in the queue counts from this time. None makes it count from the Workload's creation.
        self.queued_at: float | None = record.created

    @abstractmethod
    def pod_sets(self) -> list[PodSet] | None:
        """Returns what its Workload asks for, or None while that is not known yet. Raises ComposeError."""

    @abstractmethod
    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        """Returns the next writes that let the admitted work run. Raises ConflictError."""

    @abstractmethod
    def pods_ready(self, workload: Workload) -> bool:
        """Whether all its pods are ready or have succeeded, for waitForPodsReady."""

    def finished(self, workload: Workload | None) -> Cause | None:
        """Returns how the work ended, or None if it has not."""
        return None

    def matches(self, workload: Workload) -> bool:
        """Whether a Workload with no reservation still matches it. If not, the pod sets are updated."""
        return True

    def exceeds_reservation(self, workload: Workload) -> bool:
        """Whether it would now use more than its reservation. If so, the Workload is evicted."""
        return False

    @property
    def submitter(self) -> str:
        return submitter_of(self.obj)

    @property
    def started(self) -> bool:
        """Whether it has been unsuspended or ungated, even if nothing runs yet."""
        return self.active

    @property
    def is_held(self) -> bool:
        """Whether some of it is still suspended or gated, so that `start` has work to do."""
        return any(pod.is_waiting for pod in self.pods)

    def ungatable_pods(self, workload: Workload) -> Sequence[PodRecord]:
        """Returns the gated pods that this Workload may ungate."""
        return [pod for pod in self.pods if pod.is_waiting]

    def owner_references(self) -> list[Obj]:
        """Returns the ownerReferences of its Workload."""
        name, uid = self.record.key.name, self.record.uid
        return [self.resource.owner_reference(name, uid, controller=True, blockOwnerDeletion=True)]

    def patch(self, patch: Obj, subresource: str = "") -> list[Write]:
        """Returns the write that applies a merge patch to the job's own object."""
        return [Update(self.resource, self.obj, patch, subresource)]

    def update(self, changed: Obj) -> list[Write]:
        """Returns the write that makes the job's own object equal to a changed copy of it."""
        return self.patch(merge_patch(self.obj, changed))

    def workload_metadata(self) -> Obj:
        """Returns the labels and annotations of its Workload."""
        return {"labels": {keys.JOB_UID: self.record.uid}}


def started_event(job: GenericJob, workload: Workload) -> Event:
    assert workload.status.admission
    return Event(job.obj, "Started", f"Admitted by ClusterQueue {workload.status.admission.cluster_queue}")


def stopped_event(obj: Obj, cause: Cause) -> Event:
    return Event(obj, "Stopped", cause.message, routine=False, action=cause.reason)


def remove_finalizers(pods: Iterable[PodRecord]) -> list[Write]:
    objects = (pod.load() for pod in pods if pod.finalizer)
    return [write for obj in objects for write in with_finalizer(PODS, obj, keys.MANAGED, False)]


def terminate_pods(pods: Iterable[PodRecord], cause: Cause, now: float) -> JobWrites:
    """Returns the next step in deleting each pod.

    A pod first gets a condition that tells its owner why. A sweep's pod is then released from its Job.
    """
    writes: list[Write] = []
    events = []
    for obj in (pod.load() for pod in pods if not pod.deleting):
        if not is_termination_target(obj):
            writes.append(set_pod_condition(obj, keys.TERMINATION_TARGET, cause, now))
        elif release := sweeps.release_from_job(obj, cause.reason):
            writes.append(release)
        else:
            writes.append(Delete(PODS, obj))
            events.append(stopped_event(obj, cause))
    return JobWrites(writes, events)


def set_pod_condition(pod: Obj, kind: str, cause: Cause, now: float) -> Update:
    others = [c for c in pod.get("status", {}).get("conditions") or () if c["type"] != kind]
    condition = {"type": kind, "status": "True", "lastTransitionTime": timestamp(now), **cause._asdict()}
    return Update(PODS, pod, {"status": {"conditions": [*others, condition]}}, "status")
