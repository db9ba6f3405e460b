"""Keeps work to the priority classes that its ClusterQueue allows. Nothing that runs is stopped for it."""

import contextlib
from collections.abc import Iterable, Sequence

from sluice.api import keys
from sluice.api.queue_annotations import ALLOWED_PRIORITY_CLASSES
from sluice.api.resources import PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES, Resource
from sluice.api.user_annotations import priority_classes
from sluice.api.workload import PodSet, Workload
from sluice.jobs.interface import ComposeError
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import labels_of


def of_workload(view: WorkloadView, workload: Workload) -> str:
    """Returns why the queue refuses a pending Workload's priority, or an empty string.

    A pod's class counts even beside the Workload's, since kube-scheduler preempts by it.
    """
    if (allowed := _allowed(view)) is None:
        return ""
    reference, pod_sets = workload.spec.priority_class_ref, workload.spec.pod_sets
    if view.job and view.job.prebuilt:
        with contextlib.suppress(ComposeError):
            pod_sets = [*pod_sets, *(view.job.pod_sets() or ())]
    of_pods = _named_in(pod_sets) | _of_gated_pods(view)
    if reference and reference.kind == WORKLOAD_PRIORITY_CLASSES.kind:
        if refusal := _refusal(view, WORKLOAD_PRIORITY_CLASSES, [reference.name]):
            return refusal
    elif reference:
        of_pods.add(reference.name)
    if refusal := _refusal(view, PRIORITY_CLASSES, of_pods):
        return refusal
    # The author of a Workload may write any number. Otherwise it is its class's, or an administrator's.
    if view.prebuilt and (priority := workload.spec.priority or 0) > (highest := _highest(view, allowed)):
        return f"Its priority of {priority} is above {highest}: {_rule(view, allowed)}"
    return ""


def of_new_pods(view: WorkloadView, workload: Workload) -> str:
    """Like `of_workload`, for gated pods that name another class than their admitted Workload does."""
    if _allowed(view) is None:
        return ""
    return _refusal(view, PRIORITY_CLASSES, _of_gated_pods(view) - _named_in(workload.spec.pod_sets))


def of_new_label(view: WorkloadView, workload: Workload) -> str:
    """Like `of_workload`, for work that was relabelled while it holds quota."""
    if not (view.job and (workload.status.admission or view.job.active)):
        return ""
    name, taken = labels_of(view.job.obj).get(keys.PRIORITY_CLASS), workload.spec.priority_class_ref
    is_new = name and not (taken and (taken.kind, taken.name) == (WORKLOAD_PRIORITY_CLASSES.kind, name))
    return _refusal(view, WORKLOAD_PRIORITY_CLASSES, [name]) if name and is_new else ""


def _allowed(view: WorkloadView) -> list[str] | None:
    queue = view.cluster_queue(view.queue.name)
    return priority_classes(queue.metadata.annotations) if queue else None


def _named_in(pod_sets: Iterable[PodSet]) -> set[str]:
    return {pod_set.pod_spec.get("priorityClassName", "") for pod_set in pod_sets}


def _of_gated_pods(view: WorkloadView) -> set[str]:
    return {pod.priority_class for pod in view.work.pods if pod.is_waiting}


def _default(view: WorkloadView, resource: Resource) -> str:
    """Returns the class that work gets by naming none, which every queue therefore allows."""
    if resource is WORKLOAD_PRIORITY_CLASSES:
        return keys.DEFAULT
    found = view.default_priority_class()
    return found["metadata"]["name"] if found else ""


def _refusal(view: WorkloadView, resource: Resource, names: Iterable[str]) -> str:
    if (allowed := _allowed(view)) is None:
        return ""
    others = set(names).difference(allowed, [""])
    if not (others and (others := others - {_default(view, resource)})):
        return ""
    return f"It names the {resource.kind} {min(others)}, but {_rule(view, allowed)}"


def _highest(view: WorkloadView, allowed: Sequence[str]) -> int:
    kinds = (WORKLOAD_PRIORITY_CLASSES, PRIORITY_CLASSES)
    found = (view.load(kind, name) for kind in kinds for name in (*allowed, _default(view, kind)) if name)
    return max([0, *(each["value"] for each in found if each)])


def _rule(view: WorkloadView, allowed: Sequence[str]) -> str:
    return f"ClusterQueue {view.queue.name} allows only {', '.join(allowed)} ({ALLOWED_PRIORITY_CLASSES})"
