"""Chooses the next write that one worker's copies of a Workload need. It performs no I/O."""

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED
from sluice.api.resources import WORKLOADS
from sluice.api.writes import Create, Delete, Write
from sluice.controllers.driver import Action
from sluice.controllers.multicluster.view import DispatchView, WorkerView, has_had_job, is_deleting
from sluice.jobs.copies import copy_of
from sluice.jobs.gated_pods import GatedPods
from sluice.translate.records import key_of, true_condition

_LONGEST_LABEL = 63


def next_action(view: DispatchView, name: str, origin: str) -> Action:
    worker, local = view.workers[name], view.local
    if not worker.connected or (local.external and local.worker == name):
        return Action()
    if view.runs_on == name:
        return _run(view, worker, origin)
    if not (view.needs_worker and name in view.nominated and name in view.clusters and worker.usable):
        return _remove(view, worker)
    wanted = workload_copy(view, origin)
    if not (worker.workload or worker.jobs):
        return Action([Create(WORKLOADS, wanted)])
    offer = view.offer_on(name)
    # It is made anew for another priority, since Kueue's role for a manager has no right to patch it.
    reprioritized = offer and _priority(offer) != _priority(wanted)
    return _remove(view, worker) if offer is None or reprioritized else Action()


def workload_copy(view: DispatchView, origin: str) -> Obj:
    copy = copy_of(WORKLOADS, view.local.obj)
    copy["metadata"]["labels"][keys.ORIGIN] = origin
    copy["metadata"]["annotations"][keys.RESERVED_AT] = view.reserved_at
    if isinstance(view.job, GatedPods):  # Without this, Kueue does not tell the pods of a change to the copy.
        copy["metadata"]["annotations"][keys.IS_GROUP] = "true"
    return copy


def _priority(workload: Obj) -> object:
    """A worker gives the copy its own value for a class, so only without one does the number count."""
    return workload["spec"].get("priorityClassRef") or workload["spec"].get("priority") or 0


def _run(view: DispatchView, worker: WorkerView, origin: str) -> Action:
    """Whatever has gone wrong on the worker is left as it is, for the manager to see and to act on."""
    job, workload, copy = view.job, view.local.workload, worker.workload
    assert job and workload
    if not (copy and view.is_current(copy) and view.admitted) or worker.refusal or is_deleting(copy):
        return Action()
    if (
        true_condition(copy, EVICTED, FINISHED)
        or not true_condition(copy, ADMITTED)
        or job.finished(workload)
    ):
        return Action()
    outdated = [
        Delete(kind, obj) for kind, obj in worker.jobs if not (view.is_copy_of_job(obj) or is_deleting(obj))
    ]
    if outdated:
        return Action(outdated)
    present = {key_of(obj) for _, obj in worker.jobs}
    if not (missing := [obj for obj in job.copies(workload) if key_of(obj) not in present]):
        return Action()
    if has_had_job(copy) and not present and view.local.suspendable:
        # Its job was deleted there. To create it again could run it beside its own terminating pods.
        return Action([Delete(WORKLOADS, copy)], confirm=[(job.resource, key_of(obj)) for obj in missing])
    for metadata in (obj["metadata"] for obj in missing):
        metadata["labels"][keys.ORIGIN] = origin
        metadata["annotations"][keys.PREBUILT_WORKLOAD] = workload.metadata.name
        if len(workload.metadata.name) <= _LONGEST_LABEL:  # An older Kueue reads only the label.
            metadata["labels"][keys.PREBUILT_WORKLOAD] = workload.metadata.name
    return Action([Create(job.resource, obj) for obj in missing])


def _remove(view: DispatchView, worker: WorkerView) -> Action:
    """The job stays until its pods have gone, so that the manager can tell when it has stopped."""
    waits = bool(view.local.worker)
    writes: list[Write] = [
        Delete(kind, obj, foreground=waits) for kind, obj in worker.jobs if not is_deleting(obj)
    ]
    if not writes and worker.workload and not is_deleting(worker.workload):
        writes = [Delete(WORKLOADS, worker.workload)]
    return Action(writes)
