"""The next writes that an application needs. Called again after each, until there are none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from sluice.api.application import BatchApplication
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.resources import BATCH_APPLICATIONS, PODS, WORKLOADS
from sluice.api.workload import Workload
from sluice.api.writes import Create, Delete, Event, Update, Write, merge_patch
from sluice.controllers.application.spec import spec_of
from sluice.controllers.application.status import status_of
from sluice.jobs.yunikorn import TaskPod, groups_workload
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import controller_of, key_of
from sluice.translate.yunikorn.namespaces import NamespaceTerms
from sluice.translate.yunikorn.tree import QueueTree

_REJOIN_WITHIN = 30.0  # seconds after its last task ended in which a new pod still continues an application
_PODS_AT_ONCE = 32  # judged, failed or warned in one step, so that a large application holds up nothing else


@dataclass(frozen=True, slots=True)
class ApplicationView:
    stored: Obj | None  # the BatchApplication
    pods: Sequence[TaskPod]  # oldest first
    groups: Workload | None  # the Workload of its task groups
    tree: QueueTree
    namespace: NamespaceTerms
    retention: float  # seconds


@dataclass(frozen=True, slots=True)
class ApplicationAction:
    writes: Sequence[Write] = ()
    events: Sequence[Event] = ()
    final: bool = False  # it rests on the queues and the namespace, and cannot be undone
    wake_at: float | None = None


def groups_of(store: Store, application: Obj | None) -> Workload | None:
    """Not one that an earlier application of the same name has left."""
    if application is None:
        return None
    namespace, name = key_of(application)
    record = store.get(WORKLOADS, Key(namespace, groups_workload(name)))
    obj = record.load() if record else None
    owned = obj and (controller_of(obj) or {}).get("uid") == application["metadata"]["uid"]
    return Workload.model_validate(obj) if owned else None


def next_step(view: ApplicationView, now: float) -> ApplicationAction:
    stored, unfinished = view.stored, [pod for pod in view.pods if pod.unfinished]
    if stored is None:
        return _create(view, unfinished) if unfinished else ApplicationAction()
    application = BatchApplication.model_validate(stored)
    if application.metadata.deletion_timestamp:
        return ApplicationAction()
    events: list[Event] = []
    if application.spec.rejection:
        action = _while_rejected(view, stored, unfinished)
        if action.writes:
            return action
        events += action.events
    elif unfinished and application.status.finished_at and not _continues(view, application, now):
        return ApplicationAction([Delete(BATCH_APPLICATIONS, stored)])
    elif application.status.reservation == "Failed" and (waiting := _first_waiting(unfinished)):
        return _fail([(pod, application.status.message) for pod in waiting], "ResourceReservationTimeout")
    status, due = status_of(application, view.pods, view.groups, now)
    if patch := merge_patch(stored.get("status") or {}, status.wire()):
        if status.message and status.message != application.status.message:
            reason = "ApplicationRejected" if application.spec.rejection else "ResourceReservationTimeout"
            events.append(Event(stored, reason, status.message, warning=True, routine=False))
        return ApplicationAction(
            [Update(BATCH_APPLICATIONS, stored, {"status": patch}, "status")], events, wake_at=due
        )
    if status.finished_at and (due := seconds(status.finished_at) + view.retention) <= now:
        return ApplicationAction([Delete(BATCH_APPLICATIONS, stored)])
    return ApplicationAction(events=events, wake_at=due)


def without_queues(pods: Sequence[TaskPod]) -> ApplicationAction:
    message = "The pod waits, since YuniKorn's queues.yaml is invalid and there was no good one before it"
    return ApplicationAction(
        events=[Event(pod.load(), "InvalidQueues", message, warning=True) for pod in _first_waiting(pods)]
    )


def _first_waiting(pods: Sequence[TaskPod]) -> list[TaskPod]:
    return list(islice((pod for pod in pods if pod.waits), _PODS_AT_ONCE))


def _create(view: ApplicationView, unfinished: Sequence[TaskPod]) -> ApplicationAction:
    first = next((pod for pod in unfinished if not pod.gated), unfinished[0])
    spec, warnings = spec_of(view.tree, first, view.namespace)
    obj = {"metadata": {"namespace": first.key.namespace, "name": first.application}, "spec": spec.wire()}
    events = [
        Event(first.load(), "ApplicationWarning", text, warning=True, routine=False) for text in warnings
    ]
    return ApplicationAction([Create(BATCH_APPLICATIONS, obj)], events, final=True)


def _continues(view: ApplicationView, application: BatchApplication, now: float) -> bool:
    """Whether pods that come after its end belong to it, rather than to a new application of the same id."""
    if any(pod.may_run for pod in view.pods):
        return True
    queue = view.tree.queues.get(application.spec.queue)
    recent = now < seconds(application.status.finished_at) + _REJOIN_WITHIN
    return recent and not application.spec.task_groups and queue is not None and not queue.draining


def _while_rejected(view: ApplicationView, stored: Obj, unfinished: Sequence[TaskPod]) -> ApplicationAction:
    """Each pod is judged for itself, since it may come from another user, or after the queues were mended."""

    def judged(pods: Iterable[TaskPod]) -> list[tuple[TaskPod, str]]:
        first = islice(pods, _PODS_AT_ONCE)
        return [(pod, spec_of(view.tree, pod, view.namespace)[0].rejection) for pod in first]

    verdicts = judged(pod for pod in unfinished if not pod.comes_back)
    if failing := [(pod, rejection) for pod, rejection in verdicts if rejection]:
        return _fail(failing, "ApplicationRejected")
    verdicts = judged(unfinished)
    if verdicts and (not verdicts[0][1] or not all(pod.gated for pod in unfinished)):
        return ApplicationAction([Delete(BATCH_APPLICATIONS, stored)], final=True)
    return ApplicationAction(
        events=[
            Event(pod.load(), "ApplicationRejected", text, warning=True) for pod, text in verdicts if text
        ]
    )


def _fail(pods: Sequence[tuple[TaskPod, str]], reason: str) -> ApplicationAction:
    failing = [(pod.load(), message) for pod, message in pods]
    return ApplicationAction(
        [
            Update(PODS, pod, {"status": {"phase": "Failed", "reason": reason, "message": message}}, "status")
            for pod, message in failing
        ],
        [Event(pod, reason, message, warning=True, routine=False) for pod, message in failing],
        final=True,
    )
