"""The job of a framework's object: how it is started, stopped and dispatched. Its adapter reads the object."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.equality import semantically_equal
from sluice.api.frameworks import put_at, value_at
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Write
from sluice.jobs import child_jobs
from sluice.jobs import copies as dispatch
from sluice.jobs.elastic import ElasticJob, asks_to_be_elastic, under_feature_gate
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate
from sluice.jobs.gated_pods import stays_gated_event
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection, restore
from sluice.jobs.integration import JobRecord
from sluice.jobs.interface import (
    Cause,
    ComposeError,
    JobWrites,
    started_event,
    stopped_event,
    terminate_pods,
)
from sluice.jobs.pod_checks import (
    SCHEDULING_FIELDS,
    active_pods,
    all_ready,
    requests_fit,
    same_fields,
)
from sluice.jobs.protocols import (
    DispatchableJob,
    JobWithAddedLabels,
    JobWithPriorityClass,
    JobWithReclaimablePods,
)
from sluice.translate.pod_sets import pod_set
from sluice.translate.records import PodRecord, annotations_of, controller_of, labels_of
from sluice.translate.shapes import AddedLabels


class FrameworkJob(
    ElasticJob, DispatchableJob, JobWithAddedLabels, JobWithReclaimablePods, JobWithPriorityClass
):
    def __init__(
        self, record: JobRecord, pods: Sequence[PodRecord], adapter: FrameworkAdapter, may_be_elastic: bool
    ) -> None:
        super().__init__(record, pods)
        self._may_be_elastic, self._may_start_elastic = may_be_elastic, record.may_start_elastic
        self._adapter, self._framework, self.resource = adapter, adapter.framework, adapter.framework.resource
        self._suspended = value_at(self.obj, self._framework.suspend) is True

    @cached_property
    def _has_admission(self) -> bool:
        return self._adapter.has_admission(self.obj)

    @cached_property
    def _templates(self) -> list[PodSetTemplate]:
        with under_feature_gate(obj := self.record.load(), self._may_start_elastic or self.started):
            return self._adapter.templates(obj)

    @property
    def priority_class(self) -> str:
        path = self._framework.priority_class
        return str(value_at(self.obj, path, "")) if path else ""

    @property
    def started(self) -> bool:
        return not self._suspended or self._has_admission

    @property
    def is_held(self) -> bool:
        return self._suspended or bool(self.gated_pods())

    @cached_property
    def elastic(self) -> bool:
        """An object that was started without the gate keeps its size until it is stopped."""
        if not (self._may_be_elastic and asks_to_be_elastic(self.obj)):
            return False
        if not self.started:
            return self._may_start_elastic
        return keys.RESIZABLE in annotations_of(self.obj) or self._adapter.gates_new_pods(self.obj)

    def wanted_counts(self) -> dict[str, int]:
        try:
            return self._adapter.wanted_counts(self.obj, self.pods)
        except ComposeError:
            return {}

    def min_counts(self) -> dict[str, int]:
        try:
            return self._adapter.min_counts(self.obj)
        except ComposeError:
            return {}

    def set_counts(self, obj: Obj, counts: Mapping[str, int]) -> dict[str, int] | None:
        try:
            return self._adapter.set_counts(obj, counts)
        except ComposeError:
            return None

    def ungatable_pods(self, workload: Workload) -> Sequence[PodRecord]:
        specs = workload.spec.pod_specs
        return [
            pod for pod in self.gated_pods() if pod.pod_set in specs and _fits(pod.load(), specs[pod.pod_set])
        ]

    @property
    def active(self) -> bool:
        if self.finished(None):
            return super().active
        return not self._suspended or self._adapter.active(self.obj) or super().active

    @property
    def keeps_pods(self) -> bool:
        return bool(active_pods(self.pods) and self.finished(None)) and self._adapter.keeps_pods(self.obj)

    def pod_sets(self) -> list[PodSet]:
        return [pod_set(each.name, each.with_sidecars, each.count) for each in self._templates]

    def added_labels(self, pod_set: str) -> AddedLabels:
        return self._adapter.added_labels(self.obj, pod_set)

    def unmodeled_constraints(self, pod_set: str) -> tuple[str, ...]:
        try:
            return self._adapter.unmodeled_constraints(self.obj, pod_set)
        except ComposeError:
            return ()

    def matches(self, workload: Workload) -> bool:
        try:
            if self.prebuilt:
                return self._fits_in(workload)
            return self._has_admission or semantically_equal(
                [s.wire() for s in workload.spec.pod_sets], [s.wire() for s in self.pod_sets()]
            )
        except ComposeError:
            return self.prebuilt and self._adapter.templates_elsewhere

    def _fits_in(self, workload: Workload) -> bool:
        """Sidecars are left out once it runs, since an older Kueue's Workload lacks them. The real pods are charged."""
        sets = {s.name: s for s in workload.spec.pod_sets}
        return sets.keys() == {each.name for each in self._templates} and all(
            (self.elastic or each.count <= sets[each.name].count)
            and requests_fit(
                (each.with_sidecars if self._suspended else each.template)["spec"], sets[each.name].pod_spec
            )
            for each in self._templates
        )

    def exceeds_reservation(self, workload: Workload) -> bool:
        if self._adapter.templates_elsewhere and not self._suspended:
            return False
        try:
            return not self._fits_in(workload) or not (self.started or self._same_flavors(workload))
        except ComposeError:
            return True

    def _same_flavors(self, workload: Workload) -> bool:
        """Whether the job would still be given the flavors that it has."""
        if self.prebuilt or not self._adapter.templates_elsewhere:
            return self.matches(workload)
        # Its controller fills in much of the templates, and may do so just after the reservation.
        specs = workload.spec.pod_specs
        return all(same_fields(t.template["spec"], specs[t.name], SCHEDULING_FIELDS) for t in self._templates)

    def reclaimable_pods(self, workload: Workload) -> dict[str, int]:
        try:
            finished = self._adapter.finished_pods(self.obj)
        except ComposeError:
            return {}
        running = Counter(pod.pod_set for pod in self.pods if pod.may_be_running)
        return {
            s.name: max(0, min(finished.get(s.name, 0), s.count - running[s.name]))
            for s in workload.spec.pod_sets
        }

    def finished(self, workload: Workload | None) -> Cause | None:
        return self._adapter.outcome(self.obj)

    def pods_ready(self, workload: Workload) -> bool:
        if self.elastic:
            return self.admitted_pods_ready(workload)
        with contextlib.suppress(ComposeError):
            if (reported := self._adapter.ready(self.obj)) is not None:
                return reported
        return all_ready(self.pods, workload)

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        if not self._suspended:
            return self._ungate_pods(workload, injections)
        if warning := dispatch.runs_nowhere(self.obj, self._framework.managed_by or "", workload):
            return JobWrites(events=[warning])
        if writes := self._adapter.writes_to_resume(self.obj):
            return JobWrites(writes)
        obj = self.record.load()
        pod_sets = self._adapter.templates(obj)
        for each in pod_sets:
            (injection := injections[each.name]).apply_to_template(each.template)
            if injection.pins is not None and 0 < each.pods_per_job < each.count:
                each.template["metadata"]["annotations"][keys.PODS_PER_JOB] = str(each.pods_per_job)
            if self._adapter.resumes_jobs:
                child_jobs.record_entries(each.template)
        # The Trainer refuses a change of patches together with a resumption.
        if not (self._adapter.templates_elsewhere and self._has_admission):
            self._adapter.write_templates(obj, pod_sets)
        if self._adapter.templates_elsewhere and not self._has_admission:
            return JobWrites(self.update(obj))
        annotations_of(obj).pop(keys.RESIZABLE, None)
        if self.elastic:
            obj["metadata"]["annotations"][keys.RESIZABLE] = "true"
        put_at(obj, self._framework.suspend, False)
        return JobWrites(self.update(obj), [started_event(self, workload)])

    def _ungate_pods(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        """Ungates pods while their pod set has room. A pod that is still terminating takes up room."""
        room = Counter({name: injection.count for name, injection in injections.items()})
        room.subtract(pod.pod_set for pod in self.pods if pod.may_be_running)
        fitting, writes = self.ungatable_pods(workload), []
        for pod in fitting:
            if room[pod.pod_set] > 0 and injections[pod.pod_set].may_ungate(pod.uid):
                room[pod.pod_set] -= 1
                writes.append(ungate(pod, injections[pod.pod_set]))
        too_large = set(self.gated_pods()).difference(fitting)
        return JobWrites(writes, [stays_gated_event(pod.load(), workload) for pod in too_large])

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> JobWrites:
        if self.finished(workload):
            return self._stop_leftovers(cause, now)
        obj, running = self.record.load(), self._adapter.active(self.obj)
        if not self._suspended:
            put_at(obj, self._framework.suspend, True)
            return JobWrites(self.update(obj), [stopped_event(self.obj, cause)])
        if status := self._adapter.status_to_suspend(self.obj):
            return JobWrites(self.patch({"status": status}, "status"))
        # The Trainer refuses a change of patches while Jobs are active.
        if self._has_admission and not (self._adapter.templates_elsewhere and running):
            return JobWrites(self.update(self._restored(obj, workload)))
        # The controller may not know of unverified pods, and they would hold the quota for ever.
        left = [] if running else [pod for pod in self.pods if pod.may_be_running and _unverified(pod.load())]
        return terminate_pods(left, cause, now)

    @property
    def undispatchable(self) -> str:
        reason = dispatch.not_managed(self.obj, self._framework.managed_by or "")
        if not reason and self.elastic and not self._adapter.resizes_copy(self.obj):
            kinds = "a Job, or a RayCluster without the autoscaler,"
            return f"only {kinds} can be elastic on a worker: create it again without {keys.ELASTIC}"
        return reason

    def copies(self, workload: Workload) -> list[Obj]:
        obj = self._restored(self.record.load(), workload) if self._has_admission else self.record.load()
        put_at(obj, self._framework.suspend, True)
        return [dispatch.unmanaged_copy(self.resource, obj, self._framework.managed_by or "")]

    def pass_on_edits(self, copy: Obj) -> None:
        self._adapter.pass_on_edits(self.obj, copy)

    def mirror(self, copies: Mapping[str, Obj]) -> list[Write]:
        if self._suspended or not (copy := copies.get(self.record.key.name)):
            return []
        return dispatch.set_status(self.resource, self.obj, copy.get("status") or {})

    def reset_status(self, now: float) -> Sequence[Write]:
        return dispatch.set_status(self.resource, self.obj, dispatch.emptied(self.obj.get("status") or {}))

    def _stop_leftovers(self, cause: Cause, now: float) -> JobWrites:
        """Stops the pods that still run after the job has ended."""
        if self.keeps_pods and (spec := self._adapter.spec_to_clean_up()):
            return JobWrites(self.patch({"spec": spec}), [stopped_event(self.obj, cause)])
        own = [pod for pod in self.pods if pod.may_be_running and self._is_ours_to_delete(pod.load())]
        return terminate_pods(own, cause, now)

    def _is_ours_to_delete(self, pod: Obj) -> bool:
        """A Job or a RayCluster in between would only make its pods again, so those are left to the controller."""
        return _unverified(pod) or (controller_of(pod) or {}).get("uid") == self.record.uid

    def _restored(self, obj: Obj, workload: Workload | None) -> Obj:
        pod_sets = [] if self._adapter.templates_elsewhere else self._adapter.templates(obj)
        annotations_of(obj).pop(keys.RESIZABLE, None)
        originals = {s.name: s.template for s in workload.spec.pod_sets} if workload else {}
        for each in pod_sets:
            restore(each.template, originals.get(each.name))
        self._adapter.write_templates(obj, pod_sets)
        return obj


def _unverified(pod: Obj) -> bool:
    return labels_of(pod).get(keys.CHILD) == keys.UNVERIFIED


def _fits(pod: Obj, spec: Obj) -> bool:
    """Only an unverified pod is compared, since a controller may add to a template, as KubeRay does."""
    return not _unverified(pod) or requests_fit(pod["spec"], spec)
