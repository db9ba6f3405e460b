"""What every kind of work can tell and do. Instances are snapshots: they decide writes and perform none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.resources import PODS, Resource
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Delete, Event, Update, Write, with_finalizer
from sluice.jobs.injection import Injection
from sluice.scheduler.types import Resources
from sluice.translate.records import Pod, Record, labels_of, marked
from sluice.translate.requests import pod_requests, with_defaults
from sluice.translate.shapes import AddedLabels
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
    """Pods and nothing else: all that a hand-written Workload has, or one whose owner is gone."""

    def __init__(self, pods: Sequence[Pod]) -> None:
        self.pods = pods

    @property
    def active(self) -> bool:
        """Something may be running, so quota stays held."""
        return any(pod.may_run for pod in self.pods)

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> Actions:
        """The next writes towards nothing running; none once that is only a matter of time."""
        return terminate([pod for pod in self.pods if pod.may_run], cause, now)

    def tidy(self, workload: Workload | None) -> Actions:
        """Lets go of pods whose end nobody needs to remember."""
        return Actions(release([pod for pod in self.pods if pod.ended or pod.deleting]))


class GenericJob(Work):
    """Work that Sluice keeps a Workload for. `obj` carries its labels and gets its Events."""

    resource: Resource
    # It makes pods from a template, and can be held again. Otherwise its pod sets are taken from real pods.
    suspendable: ClassVar[bool] = False
    # Its Workload remembers something that deleting it at once would lose.
    needs_finalizer: ClassVar[bool] = True
    # It is placed on nodes whatever its flavors say, and so has something to wait for even without a queue.
    node_fit: ClassVar[bool] = False
    # Some of its pods are no use without the rest.
    all_or_nothing: ClassVar[bool] = True

    application = ""  # the BatchApplication that has chosen its queue
    preemptible: bool | None = None  # in an application; None leaves it to the PriorityClass

    def __init__(self, record: Record, pods: Sequence[Pod]) -> None:
        super().__init__(pods)
        self.record = record
        self.obj = record.load()

    @property
    def queue(self) -> str:
        return labels_of(self.obj).get(keys.QUEUE, "")

    @cached_property
    def prebuilt(self) -> bool:
        return bool(marked(self.obj, keys.PREBUILT_WORKLOAD))

    @property
    def priority_class(self) -> str:
        """A PriorityClass that it goes by, whatever its pod sets say."""
        return ""

    @property
    def queued_at(self) -> float | None:
        """When it joined the queue, if that was before its Workload was made."""
        return self.record.created

    @property
    def started(self) -> bool:
        """It has been let go, whether or not anything runs yet."""
        return self.active

    @property
    def holds_back(self) -> bool:
        """Some of it has not been let go."""
        return any(pod.waits for pod in self.pods)

    @property
    def adoptable(self) -> bool:
        """It runs and cannot be held again, so a missing admission is written after the fact."""
        return False

    @property
    def keeps_pods(self) -> bool:
        """It has ended, and its user asked that the pods which still run be left alone."""
        return False

    @property
    def min_resources(self) -> Resources:
        """What must be free on all nodes together."""
        return {}

    @property
    def bind_timeout(self) -> float | None:
        """In seconds, if it has one of its own."""
        return None

    def candidates(self, workload: Workload) -> Sequence[Pod]:
        """The gated pods that this Workload is to let go."""
        return [pod for pod in self.pods if pod.waits]

    def added_labels(self, pod_set: str) -> AddedLabels:
        """The labels that its pods will have, beyond those of the pod set's template."""
        return {}

    def unjudged(self, pod_set: str) -> tuple[str, ...]:
        """In words, the hard constraints that its pods will get and that no template shows."""
        return ()

    def report(self) -> Actions:
        """Brings a status of its own up to date."""
        return Actions()

    def owners(self) -> list[Obj]:
        return [
            owner_reference(self.resource, self.record) | {"controller": True, "blockOwnerDeletion": True}
        ]

    def workload_metadata(self) -> Obj:
        return {"labels": {keys.JOB_UID: self.record.uid}}

    def pod_sets(self) -> list[PodSet] | None:
        """None until there is enough to describe. Raises ComposeError."""
        raise NotImplementedError

    def shortfall(self) -> str:
        """What its user has yet to create before there are pod sets, in words."""
        return ""

    def describes(self, workload: Workload) -> bool:
        """Whether a Workload with no reservation still asks for the right thing."""
        return True

    def outgrew(self, workload: Workload) -> bool:
        """Whether it would now use more than its reservation."""
        return False

    def outcome(self, workload: Workload | None) -> Cause | None:
        """How it ended, if it has."""
        return None

    def on_hold(self) -> Cause | None:
        """Why it wants no quota just now."""
        return None

    def ready(self, workload: Workload) -> bool:
        raise NotImplementedError

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        """By pod set, the pods that will never need quota again."""
        return {}

    def absent(self, workload: Workload) -> int:
        """Pods that someone else must create again."""
        return 0

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        """Raises ConflictError."""
        raise NotImplementedError

    def started_event(self, workload: Workload) -> Event:
        assert workload.status.admission
        return Event(
            self.obj, "Started", f"Admitted by ClusterQueue {workload.status.admission.cluster_queue}"
        )

    def fail(self, workload: Workload, cause: Cause, now: float) -> Actions:
        """Stops it for good, and where its controller can be made to, has that mark it as failed."""
        return self.stop(workload, cause, now)

    def abandon(self, workload: Workload, cause: Cause, now: float) -> Actions:
        """Its Workload is being deleted."""
        return self.stop(workload, cause, now)

    def remove(self) -> list[Write]:
        """Deletes the work itself."""
        return [Delete(self.resource, self.obj)]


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
