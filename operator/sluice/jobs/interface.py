"""The interface between a kind of work and the Workload controller. protocols.py has its optional parts.

A job is built from the store's records for one reconcile. Its methods return writes and never perform them.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.resources import PODS, Resource
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Delete, Event, Update, Write, with_finalizer
from sluice.jobs.injection import Injection
from sluice.translate.records import Pod, Record, labels_of, marked
from sluice.translate.requests import pod_requests, with_defaults
from sluice.translate.status import holds


class Cause(NamedTuple):
    reason: str
    message: str


class ComposeError(Exception):
    """The work cannot be described as a Workload until its owner changes it."""


@dataclass(frozen=True, slots=True)
class Actions:
    writes: Sequence[Write] = ()
    events: Sequence[Event] = ()  # recorded once the writes have succeeded


class Work:
    """The pods of a Workload. A Workload that was written by hand, or whose owner is gone, has nothing more."""

    def __init__(self, pods: Sequence[Pod]) -> None:
        self.pods = pods

    @property
    def active(self) -> bool:
        """Whether something may be running. Quota stays reserved for as long as this is true."""
        return any(pod.may_run for pod in self.pods)

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> Actions:
        """Returns the next writes that stop the work, or none once it is sure to stop by itself."""
        return terminate([pod for pod in self.pods if pod.may_run], cause, now)

    def tidy(self, workload: Workload | None) -> Actions:
        """Returns routine clean-up writes, such as removing the finalizers of pods that have ended."""
        return Actions(release([pod for pod in self.pods if pod.ended or pod.deleting]))


class GenericJob(Work, ABC):
    """Work that Sluice creates a Workload for. A kind must implement the three abstract methods."""

    resource: Resource

    def __init__(self, record: Record, pods: Sequence[Pod]) -> None:
        super().__init__(pods)
        self.record = record
        self.obj = record.load()  # Its labels choose the queue, and it gets the Events.
        self.queue = labels_of(self.obj).get(keys.QUEUE, "")
        self.prebuilt = bool(marked(self.obj, keys.PREBUILT_WORKLOAD))
        # Its place in the queue counts from this time. None makes it count from the Workload's creation.
        self.queued_at: float | None = record.created

    @abstractmethod
    def pod_sets(self) -> list[PodSet] | None:
        """Returns what its Workload asks for, or None while that is not known yet. Raises ComposeError."""

    @abstractmethod
    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        """Returns the next writes that let the admitted work run. Raises ConflictError."""

    @abstractmethod
    def ready(self, workload: Workload) -> bool:
        """Whether all its pods are ready or have succeeded, for waitForPodsReady."""

    def outcome(self, workload: Workload | None) -> Cause | None:
        """Returns how the work ended, or None if it has not."""
        return None

    def describes(self, workload: Workload) -> bool:
        """Whether a Workload with no reservation still matches it. If not, the pod sets are updated."""
        return True

    def outgrew(self, workload: Workload) -> bool:
        """Whether it would now use more than its reservation. If so, the Workload is evicted."""
        return False

    @property
    def started(self) -> bool:
        """Whether it has been unsuspended or ungated, even if nothing runs yet."""
        return self.active

    @property
    def holds_back(self) -> bool:
        """Whether some of it is still suspended or gated, so that `start` has work to do."""
        return any(pod.waits for pod in self.pods)

    def candidates(self, workload: Workload) -> Sequence[Pod]:
        """Returns the gated pods that this Workload may ungate."""
        return [pod for pod in self.pods if pod.waits]

    def owners(self) -> list[Obj]:
        """Returns the ownerReferences of its Workload."""
        return [
            owner_reference(self.resource, self.record) | {"controller": True, "blockOwnerDeletion": True}
        ]

    def workload_metadata(self) -> Obj:
        """Returns the labels and annotations of its Workload."""
        return {"labels": {keys.JOB_UID: self.record.uid}}


def started_event(job: GenericJob, workload: Workload) -> Event:
    assert workload.status.admission
    return Event(job.obj, "Started", f"Admitted by ClusterQueue {workload.status.admission.cluster_queue}")


def owner_reference(resource: Resource, record: Record) -> Obj:
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": record.key.name,
        "uid": record.uid,
    }


def within(spec: Obj, limit: Obj) -> bool:
    """Whether a pod spec asks for no more of anything than another does."""
    if len(spec.get("resourceClaims") or ()) > len(limit.get("resourceClaims") or ()):
        return False
    if all(
        spec.get(part) == limit.get(part)
        for part in ("containers", "initContainers", "resources", "overhead")
    ):
        return True
    try:
        asked, allowed = (pod_requests(with_defaults(s, (), None)) for s in (spec, limit))
    except ValueError:
        return False
    return all(amount <= allowed.get(resource, 0) for resource, amount in asked.items())


def release(pods: Sequence[Pod]) -> list[Write]:
    return [
        write
        for pod in pods
        if pod.finalizer
        for write in with_finalizer(PODS, pod.load(), keys.MANAGED, False)
    ]


def targeted(pod: Obj) -> bool:
    """Whether it was Sluice that set out to delete this pod."""
    return holds(pod, keys.TERMINATION_TARGET)


def terminate(pods: Sequence[Pod], cause: Cause, now: float) -> Actions:
    """First the condition that tells each pod's owner why, and on the next call the deletion."""
    writes: list[Write] = []
    events = []
    for obj in (pod.load() for pod in pods if not pod.deleting):
        if targeted(obj):
            writes.append(Delete(PODS, obj))
            events.append(Event(obj, "Stopped", cause.message, routine=False))
        else:
            stored = obj.get("status", {}).get("conditions") or ()
            conditions = [c for c in stored if c["type"] != keys.TERMINATION_TARGET]
            target = {"type": keys.TERMINATION_TARGET, "status": "True", "lastTransitionTime": timestamp(now)}
            patch = {"status": {"conditions": [*conditions, target | cause._asdict()]}}
            writes.append(Update(PODS, obj, patch, "status"))
    return Actions(writes, events)
