"""Decides the next writes for one application: create it, update its status, fail its pods or delete it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from sluice.api.application import BatchApplication
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.resources import BATCH_APPLICATIONS, NAMESPACES, PODS, WORKLOADS
from sluice.api.workload import Workload
from sluice.api.writes import Create, Delete, Event, Update, Write, merge_patch
from sluice.controllers.application.spec import spec_of
from sluice.controllers.application.status import status_of
from sluice.controllers.driver import Action, Then
from sluice.jobs.kinds.yunikorn import TaskPod, task_groups_workload_name
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import controller_of, key_of
from sluice.translate.yunikorn.namespaces import NamespaceSettings
from sluice.translate.yunikorn.tree import QueueTree

_REJOIN_WITHIN = 30.0  # seconds after its last task ended in which a new pod still continues an application
_PODS_AT_ONCE = 32  # checked, failed or warned in one action, so that a large application delays no other


@dataclass(frozen=True, slots=True)
class ApplicationView:
    stored: Obj | None  # the BatchApplication
    pods: Sequence[TaskPod]  # oldest first
    groups: Workload | None  # the Workload of its task groups
    tree: QueueTree
    namespace: NamespaceSettings
    retention: float  # seconds for which a finished application is kept


def task_groups_workload(store: Store, application: Obj | None) -> Workload | None:
    """Returns the Workload of the task groups, unless an earlier application of the same name left it."""
    if application is None:
        return None
    namespace, name = key_of(application)
    record = store.get(WORKLOADS, Key(namespace, task_groups_workload_name(name)))
    obj = record.load() if record else None
    owned = obj and (controller_of(obj) or {}).get("uid") == application["metadata"]["uid"]
    return Workload.model_validate(obj) if owned else None


def next_action(view: ApplicationView, now: float) -> Action:
    stored, unfinished = view.stored, [pod for pod in view.pods if pod.unfinished]
    if stored is None:
        return _create(view, unfinished) if unfinished else Action()
    application = BatchApplication.model_validate(stored)
    if application.metadata.deletion_timestamp:
        return Action()
    events: list[Event] = []
    if application.spec.rejection:
        if (action := _while_rejected(view, stored, unfinished)).writes:
            return action
        events += action.events
    elif unfinished and application.status.finished_at and not _continues(view, application, now):
        return Action([Delete(BATCH_APPLICATIONS, stored)])
    elif application.status.reservation == "Failed" and (waiting := _first_waiting(unfinished)):
        return _fail([(pod, application.status.message) for pod in waiting], "ResourceReservationTimeout")
    status, due = status_of(application, view.pods, view.groups, now)
    if patch := merge_patch(stored.get("status") or {}, status.wire()):
        if status.message and status.message != application.status.message:
            reason = "ApplicationRejected" if application.spec.rejection else "ResourceReservationTimeout"
            events.append(Event(stored, reason, status.message, warning=True, routine=False))
        update = Update(BATCH_APPLICATIONS, stored, {"status": patch}, "status")
        return Action([update], events, then=Then.STOP, requeue_at=due)
    if status.finished_at and (due := seconds(status.finished_at) + view.retention) <= now:
        return Action([Delete(BATCH_APPLICATIONS, stored)])
    return Action(events=events, requeue_at=due)


def confirmed(namespace: str, writes: Sequence[Write] = (), events: Sequence[Event] = ()) -> Action:
    """Returns an action that depends on the queues and the namespace and cannot be undone, so both are read live."""
    return Action(writes, events, confirm=[(NAMESPACES, Key("", namespace))], then=Then.REQUEUE)


def without_queues(namespace: str, pods: Sequence[TaskPod]) -> Action:
    message = "The pod waits, since YuniKorn's queues.yaml is invalid and there was no good one before it"
    events = [Event(pod.load(), "InvalidQueues", message, warning=True) for pod in _first_waiting(pods)]
    return confirmed(namespace, events=events)


def _first_waiting(pods: Sequence[TaskPod]) -> list[TaskPod]:
    return list(islice((pod for pod in pods if pod.is_waiting), _PODS_AT_ONCE))


def _create(view: ApplicationView, unfinished: Sequence[TaskPod]) -> Action:
    first = next((pod for pod in unfinished if not pod.gated), unfinished[0])
    spec, warnings = spec_of(view.tree, first, view.namespace)
    obj = {"metadata": {"namespace": first.key.namespace, "name": first.application}, "spec": spec.wire()}
    events = [Event(first.load(), "ApplicationWarning", w, warning=True, routine=False) for w in warnings]
    return confirmed(first.key.namespace, [Create(BATCH_APPLICATIONS, obj)], events)


def _continues(view: ApplicationView, application: BatchApplication, now: float) -> bool:
    """Whether pods that come after an application's end belong to it, or start a new one with the same id."""
    if any(pod.may_be_running for pod in view.pods):
        return True
    queue = view.tree.queues.get(application.spec.queue)
    recent = now < seconds(application.status.finished_at) + _REJOIN_WITHIN
    return recent and not application.spec.task_groups and queue is not None and not queue.draining


def _while_rejected(view: ApplicationView, stored: Obj, unfinished: Sequence[TaskPod]) -> Action:
    """Each pod is checked by itself, since it may come from another user, or after the queues were fixed."""

    def rejections(pods: Iterable[TaskPod]) -> list[tuple[TaskPod, str]]:
        first = islice(pods, _PODS_AT_ONCE)
        return [(pod, spec_of(view.tree, pod, view.namespace)[0].rejection) for pod in first]

    # A pod that its controller would only create again is left waiting instead of failed.
    checked = rejections(pod for pod in unfinished if not pod.comes_back)
    if failing := [(pod, rejection) for pod, rejection in checked if rejection]:
        return _fail(failing, "ApplicationRejected")
    checked = rejections(unfinished)
    if checked and (not checked[0][1] or not all(pod.gated for pod in unfinished)):
        return confirmed(key_of(stored).namespace, [Delete(BATCH_APPLICATIONS, stored)])
    events = [Event(pod.load(), "ApplicationRejected", text, warning=True) for pod, text in checked if text]
    return Action(events=events)


def _fail(pods: Sequence[tuple[TaskPod, str]], reason: str) -> Action:
    failing = [(pod.load(), message) for pod, message in pods]
    writes = [
        Update(PODS, pod, {"status": {"phase": "Failed", "reason": reason, "message": message}}, "status")
        for pod, message in failing
    ]
    events = [Event(pod, reason, message, warning=True, routine=False) for pod, message in failing]
    return confirmed(pods[0][0].key.namespace, writes, events)
