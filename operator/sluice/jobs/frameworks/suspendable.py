"""Any framework's object that is held by a flag, and started by writing its admission into its templates."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from sluice.api import frameworks, keys
from sluice.api.base import Obj
from sluice.api.frameworks import Framework, put_at, value_at
from sluice.api.limits import check_pod_count
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Event, Update, Write, merge_patch
from sluice.jobs.frameworks import child_jobs, jobset, kubeflow, ray, spark
from sluice.jobs.frameworks.layout import Layout, Lookup, Role
from sluice.jobs.gated_pods import all_up, misfit_event
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection, restore, unmark
from sluice.jobs.interface import Actions, Cause, ComposeError, started_event, terminate, within
from sluice.jobs.protocols import (
    JobWithPodChanges,
    JobWithPriorityClass,
    JobWithReclaimablePods,
    SuspendableJob,
)
from sluice.jobs.serving import DECISIVE
from sluice.translate.admissions import held_counts
from sluice.translate.pod_sets import pod_set
from sluice.translate.records import Pod, Record, annotations_of, controller_of, labels_of, marked
from sluice.translate.shapes import AddedLabels
from sluice.translate.topology_requests import topology_request

_LAYOUTS: dict[str, type[Layout]] = {
    **{framework.name: kubeflow.Kubeflow for framework in frameworks.TRAINING_JOBS},
    frameworks.MPI_JOB.name: kubeflow.MPIJob,
    frameworks.JOB_SET.name: jobset.JobSet,
    frameworks.TRAIN_JOB.name: jobset.TrainJob,
    frameworks.RAY_CLUSTER.name: ray.RayCluster,
    frameworks.RAY_JOB.name: ray.RayJob,
    frameworks.SPARK.name: spark.Spark,
}


def layout_of(framework: Framework) -> type[Layout]:
    return _LAYOUTS.get(framework.name, Layout)


def suspend(framework: Framework, obj: Obj) -> None:
    """Checks and holds an object that is being created. Raises ValueError."""
    layout = layout_of(framework)(framework, lambda *_: None)
    try:
        roles = [] if layout.indirect else layout.roles(obj)  # what it names may be created after it
    except ComposeError as error:
        raise ValueError(f"this {framework.kind} cannot be queued: {error}") from None
    check_pod_count(f"the {framework.kind}", sum(role.count for role in roles))
    for role in roles:
        topology_request(annotations_of(role.template), role.count)
    templates = [role.template for role in roles]
    if layout.marked(obj) or any(
        keys.POD_SET in labels_of(t) or keys.MANAGED in labels_of(t) for t in templates
    ):
        for template in templates:
            unmark(template.get("metadata") or {})
            labels_of(template).pop(keys.MANAGED, None)
        layout.store(obj, roles)
    put_at(obj, framework.suspend, True)


class Owner(Record):
    __slots__ = ("framework",)

    def __init__(self, framework: Framework, obj: Obj, *, queued: bool) -> None:
        metadata, group = obj["metadata"], framework.resource.group
        own = keys.workload_name(framework.kind, group, metadata["name"], metadata["uid"])
        queued = queued and not layout_of(framework).exempt(obj)
        super().__init__(obj, (marked(obj, keys.PREBUILT_WORKLOAD) or own) if queued else None)
        self.framework = framework


class FrameworkJob(SuspendableJob, JobWithPodChanges, JobWithReclaimablePods, JobWithPriorityClass):
    def __init__(self, record: Owner, pods: Sequence[Pod], lookup: Lookup) -> None:
        super().__init__(record, pods)
        self._framework, self.resource = record.framework, record.framework.resource
        self._layout = layout_of(record.framework)(record.framework, lookup)
        self._suspended = value_at(self.obj, record.framework.suspend) is True

    @cached_property
    def _marked(self) -> bool:
        return self._layout.marked(self.obj)

    @cached_property
    def _roles(self) -> list[Role]:
        return self._layout.roles(self.record.load())

    @property
    def priority_class(self) -> str:
        path = self._framework.priority_class
        return str(value_at(self.obj, path, "")) if path else ""

    @property
    def started(self) -> bool:
        return not self._suspended or self._marked

    @property
    def holds_back(self) -> bool:
        return self._suspended or bool(self._waiting())

    def _waiting(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.waits and not pod.managed]

    def candidates(self, workload: Workload) -> Sequence[Pod]:
        specs = {s.name: s.template.get("spec") or {} for s in workload.spec.pod_sets}
        return [pod for pod in self._waiting() if pod.role in specs and _fits(pod.load(), specs[pod.role])]

    @property
    def active(self) -> bool:
        if self.outcome(None):
            return super().active
        return not self._suspended or self._layout.active(self.obj) or super().active

    @property
    def keeps_pods(self) -> bool:
        staying = any(pod.may_run and not pod.deleting for pod in self.pods)
        return staying and bool(self.outcome(None)) and self._layout.keeps_pods(self.obj)

    def pod_sets(self) -> list[PodSet]:
        return [pod_set(role.name, role.whole, role.count) for role in self._roles]

    def added_labels(self, pod_set: str) -> AddedLabels:
        return self._layout.added_labels(self.obj, pod_set)

    def unjudged(self, pod_set: str) -> tuple[str, ...]:
        try:
            return self._layout.unjudged(self.obj, pod_set)
        except ComposeError:
            return ()

    def describes(self, workload: Workload) -> bool:
        try:
            if self.prebuilt:
                return self._covered(workload)
            return self._marked or [s.wire() for s in workload.spec.pod_sets] == [
                s.wire() for s in self.pod_sets()
            ]
        except ComposeError:
            return self.prebuilt and self._layout.indirect

    def _covered(self, workload: Workload) -> bool:
        sets = {s.name: s for s in workload.spec.pod_sets}
        return sets.keys() == {role.name for role in self._roles} and all(
            role.count <= sets[role.name].count
            and within(role.whole["spec"], sets[role.name].template.get("spec") or {})
            for role in self._roles
        )

    def outgrew(self, workload: Workload) -> bool:
        if self._layout.indirect and not self._suspended:
            return False
        try:
            return not self._covered(workload) or not (self.started or self._same_flavors(workload))
        except ComposeError:
            return True

    def _same_flavors(self, workload: Workload) -> bool:
        """Whether it would be given the flavors that it has."""
        if self.prebuilt or not self._layout.indirect:
            return self.describes(workload)
        # Its controller fills in much of the templates, and may do so just after the reservation.
        specs = {s.name: s.template.get("spec") or {} for s in workload.spec.pod_sets}
        return all(
            role.template["spec"].get(field) == specs[role.name].get(field)
            for role in self._roles
            for field in DECISIVE
        )

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        try:
            finished = self._layout.finished_pods(self.obj)
        except ComposeError:
            return {}
        running = Counter(pod.role for pod in self.pods if pod.may_run)
        return {
            s.name: max(0, min(finished.get(s.name, 0), s.count - running[s.name]))
            for s in workload.spec.pod_sets
        }

    def outcome(self, workload: Workload | None) -> Cause | None:
        return self._layout.outcome(self.obj)

    def ready(self, workload: Workload) -> bool:
        with contextlib.suppress(ComposeError):
            if (told := self._layout.ready(self.obj)) is not None:
                return told
        return all_up(self.pods, workload)

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        if not self._suspended:
            return self._let_go(workload, injections)
        if writes := self._layout.writes_to_resume(self.obj):
            return Actions(writes)
        obj = self.record.load()
        roles = self._layout.roles(obj)
        for role in roles:
            (injection := injections[role.name]).apply_to_template(role.template)
            if injection.pins is not None and 0 < role.pods_per_job < role.count:
                role.template["metadata"]["annotations"][keys.PODS_PER_JOB] = str(role.pods_per_job)
            if self._layout.resumes_jobs:
                child_jobs.list_entries(role.template)
        # The Trainer refuses a change of patches together with a resumption.
        if not (self._layout.indirect and self._marked):
            self._layout.store(obj, roles)
        if self._layout.indirect and not self._marked:
            return Actions(self._update(obj))
        put_at(obj, self._framework.suspend, False)
        return Actions(self._update(obj), [started_event(self, workload)])

    def _let_go(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        """While their pod set has room. A pod that is still terminating takes up its place."""
        room = Counter(held_counts(workload))
        room.subtract(pod.role for pod in self.pods if pod.may_run)
        fitting, writes = self.candidates(workload), []
        for pod in fitting:
            if room[pod.role] > 0 and injections[pod.role].lets_go(pod.uid):
                room[pod.role] -= 1
                writes.append(ungate(pod, injections[pod.role]))
        misfits = set(self._waiting()).difference(fitting)
        return Actions(writes, [misfit_event(pod.load(), workload) for pod in misfits])

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> Actions:
        if self.outcome(workload):
            return self._stop_leftovers(cause, now)
        obj, running = self.record.load(), self._layout.active(self.obj)
        if not self._suspended:
            put_at(obj, self._framework.suspend, True)
            return Actions(self._update(obj), [Event(self.obj, "Stopped", cause.message, routine=False)])
        if status := self._layout.status_to_suspend(self.obj):
            return Actions([Update(self.resource, self.obj, {"status": status}, "status")])
        # The Trainer refuses a change of patches while Jobs are active.
        if self._marked and not (self._layout.indirect and running):
            return Actions(self._update(self._restored(obj, workload)))
        # Nothing says that the controller knows of these, and they would hold the quota for ever.
        left = [] if running else [pod for pod in self.pods if pod.may_run and _unverified(pod.load())]
        return terminate(left, cause, now)

    def _stop_leftovers(self, cause: Cause, now: float) -> Actions:
        """Pods of a Job or a RayCluster in between would only be made again, so those are the controller's."""
        if self.keeps_pods and (spec := self._layout.spec_to_clean_up()):
            stopped = Event(self.obj, "Stopped", cause.message, routine=False)
            return Actions([Update(self.resource, self.obj, {"spec": spec})], [stopped])
        running = ((pod, pod.load()) for pod in self.pods if pod.may_run)
        own = [
            pod
            for pod, obj in running
            if _unverified(obj) or (controller_of(obj) or {}).get("uid") == self.record.uid
        ]
        return terminate(own, cause, now)

    def _restored(self, obj: Obj, workload: Workload | None) -> Obj:
        roles = [] if self._layout.indirect else self._layout.roles(obj)
        originals = {s.name: s.template for s in workload.spec.pod_sets} if workload else {}
        for role in roles:
            restore(role.template, originals.get(role.name))
        self._layout.store(obj, roles)
        return obj

    def _update(self, obj: Obj) -> list[Write]:
        return [Update(self.resource, self.obj, merge_patch(self.obj, obj))]


def _unverified(pod: Obj) -> bool:
    return labels_of(pod).get(keys.CHILD) == keys.UNVERIFIED


def _fits(pod: Obj, spec: Obj) -> bool:
    """A framework's own controller may add to a template, as KubeRay adds an init container."""
    return not _unverified(pod) or within(pod["spec"], spec)
