"""A batch/v1 Job. It waits suspended, and its admission is written into its template when it is resumed."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.limits import check_pod_count
from sluice.api.resources import JOBS
from sluice.api.scalars import parse_count, parse_flag
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Event, Write
from sluice.jobs import copies as dispatch
from sluice.jobs import sweeps
from sluice.jobs.elastic import ElasticJob, asks_to_be_elastic
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection, has_elastic_gate, remove_admission_marks, restore
from sluice.jobs.integration import JobIntegration, JobRecord, Lookup
from sluice.jobs.interface import Cause, GenericJob, JobWrites, started_event, stopped_event
from sluice.jobs.kinds.serving import mark_pods
from sluice.jobs.pod_checks import active_pods, pods_at_once, requests_fit
from sluice.jobs.protocols import DispatchableJob, JobWithAddedLabels, JobWithReclaimablePods
from sluice.translate.admissions import reserved_counts
from sluice.translate.pod_sets import pod_set, topology_request, without_repeated_variables
from sluice.translate.records import PodRecord, annotations_of, controller_of, labels_of, true_condition
from sluice.translate.shapes import AddedLabels


class BatchJobIntegration(JobIntegration):
    name, resource, suspend_path = "batch/job", JOBS, "spec.suspend"
    dispatchable, managed_by_path = True, "spec.managedBy"

    def hold(self, obj: Obj, old: Obj | None) -> None:
        if sweeps.requested(obj):
            _mark_sweep(obj)
            return
        _validate(obj)
        spec = obj["spec"]
        spec["suspend"] = True
        remove_admission_marks(spec["template"].get("metadata") or {})
        labels_of(spec["template"]).pop(keys.MANAGED, None)
        annotations_of(obj).pop(keys.SCALED_DOWN, None)
        annotations_of(spec["template"]).pop(keys.SUSPENDING_PARENT, None)  # It may be a copy of a sweep.

    def workload_name(self, obj: Obj) -> str | None:
        return None if sweeps.is_sweep(obj) else super().workload_name(obj)

    def has_ended(self, obj: Obj) -> bool:
        return bool(true_condition(obj, "Complete", "Failed"))

    def new_job(self, record: JobRecord, name: str, pods: Sequence[PodRecord], lookup: Lookup) -> GenericJob:
        return BatchJob(record, pods)


def _mark_sweep(job: Obj) -> None:
    template = job["spec"]["template"]
    check_pod_count("the Job", pods_at_once(job))
    topology_request(annotations_of(template))
    remove_admission_marks(template.get("metadata") or {})
    labels = labels_of(job) | {keys.MANAGED: "true"}
    wanted = (*sweeps.QUEUE_LABELS, keys.MANAGED, *sweeps.handed_down(labels))
    mark_pods(template, labels, wanted, sweeps.PARENT, {})
    template["metadata"]["annotations"] |= sweeps.handed_down(annotations_of(job))


def _validate(job: Obj) -> None:
    spec, annotations = job["spec"], annotations_of(job)
    count = pods_at_once(job)
    check_pod_count("the Job", count)
    key = keys.MIN_PARALLELISM
    if asks_to_be_elastic(job) and key in annotations:
        if not parse_count(annotations[key]):
            raise ValueError(f"{key} must be a whole number from 1, not {annotations[key]!r}")
        if parse_flag(annotations.get(keys.COMPLETIONS_EQUAL_PARALLELISM, "")):
            raise ValueError(
                f"an elastic Job keeps its completions, so it cannot have {keys.COMPLETIONS_EQUAL_PARALLELISM}"
            )
    elif key in annotations and _min_count(job, count) is None:
        raise ValueError(
            f"{key} must be at least 1 and below the Job's {count} pods, not {annotations[key]!r}"
        )
    key = keys.COMPLETIONS_EQUAL_PARALLELISM
    if (equal := parse_flag(annotations.get(key, "false"))) is None:
        raise ValueError(f"{key} must be true or false, not {annotations[key]!r}")
    indexed = spec.get("completionMode") == "Indexed"
    if equal and not (indexed and spec.get("completions") == spec.get("parallelism", 1)):
        raise ValueError(f"{key} needs an Indexed Job whose completions equal its parallelism")
    topology_request(annotations_of(spec["template"]), count)


def _min_count(job: Obj, count: int) -> int | None:
    return parse_count(annotations_of(job).get(keys.MIN_PARALLELISM, ""), count - 1) or None


def _comparable(pod_sets: Sequence[PodSet]) -> list[tuple[object, ...]]:
    """Leaves out what Kueue writes differently for the same Job: the labels with its name, and the rank label."""
    return [
        (
            (each.name, each.count, each.min_count),
            {k: v for k, v in labels_of(each.template).items() if k not in keys.JOB_NAME_LABELS},
            annotations_of(each.template),
            without_repeated_variables(each.pod_spec),
        )
        for each in pod_sets
    ]


def _index_count(ranges: str) -> int:
    """Returns how many indexes a list such as `1,3-5` holds."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in bounds)


class BatchJob(ElasticJob, DispatchableJob, JobWithAddedLabels, JobWithReclaimablePods):
    resource = JOBS

    def __init__(self, record: JobRecord, pods: Sequence[PodRecord]) -> None:
        super().__init__(record, pods)
        self._may_start_elastic = record.may_start_elastic
        self._spec, self._status = self.obj["spec"], self.obj.get("status", {})
        self._conditions = {each["type"]: each for each in self._status.get("conditions") or ()}
        self._suspended = bool(self._spec.get("suspend"))
        self._has_admission = keys.WORKLOAD in annotations_of(self._spec["template"])

    @property
    def started(self) -> bool:
        return not self._suspended or self._has_admission

    @property
    def is_held(self) -> bool:
        if keys.RESTARTING in annotations_of(self.obj):
            return False
        return self._suspended or not self._has_admission or bool(self.gated_pods())

    @cached_property
    def elastic(self) -> bool:
        """A Job that was started without the gate keeps its size until it is stopped."""
        if not asks_to_be_elastic(self.obj):
            return False
        return has_elastic_gate(self._spec["template"]) if self.started else self._may_start_elastic

    def wanted_counts(self) -> dict[str, int]:
        """A Job that is dispatched again starts from the beginning, whatever its status counts as done."""
        return {keys.MAIN: self._pods_needed() if self.undispatchable else pods_at_once(self.obj)}

    def min_counts(self) -> dict[str, int]:
        least = parse_count(annotations_of(self.obj).get(keys.MIN_PARALLELISM, ""))
        return {keys.MAIN: least} if least else {}

    def set_counts(self, obj: Obj, counts: Mapping[str, int]) -> dict[str, int]:
        if keys.MAIN not in counts:
            return {}
        obj["spec"]["parallelism"] = counts[keys.MAIN]
        return {keys.MAIN: self._spec.get("parallelism", 1)}

    def by_seniority(self, pods: Sequence[PodRecord]) -> list[PodRecord]:
        return sorted(pods, key=lambda pod: (not pod.node, pod.phase != "Running", not pod.ready))

    def ungatable_pods(self, workload: Workload) -> Sequence[PodRecord]:
        return self.gated_pods()

    @property
    def active(self) -> bool:
        if self.finished(None):
            return super().active
        # Until the Job controller has seen the suspension, it may still create pods.
        not_observed = self._conditions.get("Suspended", {}).get("status") == "False"
        return not self._suspended or not_observed or bool(self._status.get("active")) or super().active

    def pod_sets(self) -> list[PodSet]:
        template, count = self.record.load()["spec"]["template"], pods_at_once(self.obj)
        for label in keys.JOB_UID_LABELS:
            labels_of(template).pop(label, None)
        if self.elastic:
            return [pod_set(keys.MAIN, template, self.wanted_counts()[keys.MAIN])]
        return [pod_set(keys.MAIN, template, count, _min_count(self.obj, count))]

    def added_labels(self, pod_set: str) -> AddedLabels:
        labels = labels_of(self._spec["template"])
        return {keys.JOB_INDEX_LABEL: None, **{k: labels[k] for k in keys.JOB_UID_LABELS if k in labels}}

    def matches(self, workload: Workload) -> bool:
        if not self.prebuilt:
            return self._has_admission or _comparable(workload.spec.pod_sets) == _comparable(self.pod_sets())
        return self._same_pods(workload) and (
            self._has_admission or self.elastic or workload.spec.pod_sets[0].count == pods_at_once(self.obj)
        )

    def _same_pods(self, workload: Workload) -> bool:
        sets = workload.spec.pod_sets
        return len(sets) == 1 and requests_fit(self._spec["template"]["spec"], sets[0].pod_spec)

    def exceeds_reservation(self, workload: Workload) -> bool:
        if self.elastic:
            return not (self._same_pods(workload) if self.started else self.matches(workload))
        reserved = sum(reserved_counts(workload).values())
        too_many = self._pods_needed() > reserved
        if self.started:
            return too_many or not self._same_pods(workload) or self._has_orphaned_pods(reserved)
        return (too_many and not workload.spec.pod_sets[0].min_count) or not self.matches(workload)

    def _has_orphaned_pods(self, reserved: int) -> bool:
        """Whether pods were relabelled out of the Job's selector, and the Job has made others in their place."""
        running = active_pods(self.pods)
        owners = (controller_of(pod.load()) for pod in running)
        return len(running) > reserved and any(
            not owner or owner["uid"] != self.record.uid for owner in owners
        )

    def clean_up(self, workload: Workload | None) -> JobWrites:
        """A Job replaces pods that are still terminating. If more terminate than its quota holds, make it wait."""
        reserved = sum(reserved_counts(workload).values()) if workload else 0
        piling_up = 0 < reserved < sum(pod.may_be_running and pod.deleting for pod in self.pods)
        if not piling_up or self.elastic or self._spec.get("podReplacementPolicy") == "Failed":
            return super().clean_up(workload)
        message = "More pods are terminating than its quota holds: from now on, a replacement waits for its pod to end"
        event = Event(self.obj, "ReplacementDelayed", message, routine=False)
        return JobWrites(self.patch({"spec": {"podReplacementPolicy": "Failed"}}), [event])

    def _pods_needed(self) -> int:
        """Returns the most pods that the Job will still run at once."""
        done: int = self._status.get("succeeded", 0)
        if self._spec.get("completionMode") == "Indexed":
            lists = (self._status.get(key, "") for key in ("completedIndexes", "failedIndexes"))
            done = sum(map(_index_count, lists))
        parallelism: int = self._spec.get("parallelism", 1)
        completions: int = self._spec.get("completions", parallelism)
        return max(0, min(parallelism, completions - done))

    def reclaimable_pods(self, workload: Workload) -> dict[str, int]:
        if self.elastic:  # Its Workload's count falls instead.
            return {}
        first = workload.spec.pod_sets[0]
        needed = max(self._pods_needed(), sum(pod.may_be_running for pod in self.pods))
        # Pods that a partial admission left out were never held, and the last pod's quota returns as the Job ends.
        if first.min_count and self._has_admission and needed == self._spec.get("parallelism"):
            return {}
        ending = not needed and self._spec.get("parallelism") != 0
        return {first.name: first.count - needed} if needed < first.count and not ending else {}

    def finished(self, workload: Workload | None) -> Cause | None:
        for kind, reason in (("Complete", "Succeeded"), ("Failed", "Failed")):
            if (condition := self._conditions.get(kind, {})).get("status") == "True":
                return Cause(reason, condition.get("message") or f"The Job {reason.lower()}")
        return None

    def pods_ready(self, workload: Workload) -> bool:
        if self.elastic:
            return self.admitted_pods_ready(workload)
        uncounted = (self._status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
        ready: int = self._status.get("ready", 0) + self._status.get("succeeded", 0) + len(uncounted)
        # An index that has failed for good will have no more pods.
        return ready + _index_count(self._status.get("failedIndexes", "")) >= pods_at_once(self.obj)

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        (injection,) = injections.values()
        if (self._has_admission or self.elastic) and not self._suspended:
            pods = [pod for pod in self.gated_pods() if injection.may_ungate(pod.uid)]
            if self.elastic:
                del pods[max(0, injection.count - sum(pod.may_be_running for pod in self.pods)) :]
            return JobWrites([ungate(pod, injection) for pod in pods])
        selector = self._spec["template"]["spec"].get("nodeSelector") or {}
        if not self._suspended and injection.node_selector.items() <= selector.items():
            return JobWrites()  # An older Kueue started it, and left no marks.
        path = BatchJobIntegration.managed_by_path
        if self._suspended and (warning := dispatch.runs_nowhere(self.obj, path, workload)):
            return JobWrites(events=[warning])
        if not self._has_admission and (writes := self._make_editable()):
            return JobWrites(writes)
        job = self.record.load()
        job["spec"]["suspend"] = False
        if not self._has_admission:
            injection.apply_to_template(job["spec"]["template"])
            if workload.spec.pod_sets[0].min_count and injection.count < self._pods_needed():
                self._resize(job, injection.count)
        return JobWrites(self.update(job), [started_event(self, workload)])

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> JobWrites:
        if self.finished(workload):
            return JobWrites()
        if not self._suspended:
            return JobWrites(self._make_editable(), [stopped_event(self.obj, cause)])
        if self._is_finishing():
            # The API server refuses to mark a Job finished while it has no start time, so it is given one back.
            restored = self.patch({"status": {"startTime": timestamp(now)}}, "status")
            return JobWrites([] if self._status.get("startTime") else restored)
        if not self._has_admission:
            return JobWrites()
        return JobWrites(self._make_editable() or self.update(self._restored(workload)))

    def fail(self, workload: Workload, cause: Cause, now: float) -> JobWrites:
        """Sets a deadline that has passed. The Job controller checks deadlines only while a Job is not suspended."""
        if self._suspended or self._spec.get("managedBy", keys.JOB_CONTROLLER) != keys.JOB_CONTROLLER:
            return self.stop(workload, cause, now)
        if self.finished(workload) or self._spec.get("activeDeadlineSeconds") == 1:
            return JobWrites()
        return JobWrites(self.patch({"spec": {"activeDeadlineSeconds": 1}}), [stopped_event(self.obj, cause)])

    @property
    def undispatchable(self) -> str:
        return dispatch.not_managed(self.obj, BatchJobIntegration.managed_by_path)

    def copies(self, workload: Workload) -> list[Obj]:
        job = self._restored(workload) if self._has_admission else self.record.load()
        spec = job["spec"]
        spec["suspend"] = True
        spec.pop("ttlSecondsAfterFinished", None)  # The copy must last until its end is mirrored.
        if self.elastic:  # Kueue refuses the two together.
            annotations_of(job).pop(keys.MIN_PARALLELISM, None)
        if not spec.get("manualSelector"):
            del spec["selector"]
            for label in (*keys.JOB_UID_LABELS, *keys.JOB_NAME_LABELS):
                labels_of(spec["template"]).pop(label, None)
        return [dispatch.unmanaged_copy(JOBS, job, BatchJobIntegration.managed_by_path)]

    def pass_on_edits(self, copy: Obj) -> None:
        # Under partial admission, each cluster writes the size that it has admitted.
        if self.elastic or keys.MIN_PARALLELISM not in annotations_of(self.obj):
            copy["spec"] |= {
                key: self._spec[key] for key in ("parallelism", "completions") if key in self._spec
            }

    def mirror(self, copies: Mapping[str, Obj]) -> list[Write]:
        # A start time would keep the admission from being written into a suspended Job.
        if self._suspended or not (copy := copies.get(self.record.key.name)):
            return []
        return dispatch.set_status(JOBS, self.obj, dispatch.job_status(self.obj, copy))

    def reset_status(self, now: float) -> Sequence[Write]:
        return dispatch.set_status(JOBS, self.obj, dispatch.suspended_job_status(self.obj, now))

    def _is_finishing(self) -> bool:
        """Whether its last pods ended as it was being suspended, and the Job controller is about to say so."""
        return bool(true_condition(self.obj, *keys.JOB_FINISHING_CONDITIONS))

    def _make_editable(self) -> list[Write]:
        """The API server lets a template change only while the Job is suspended and has no start time."""
        if not self._suspended:
            return self.patch({"spec": {"suspend": True}})
        if self._status.get("startTime"):
            return self.patch({"status": {"startTime": None}}, "status")
        return []

    def _restored(self, workload: Workload | None) -> Obj:
        job = self.record.load()
        template = job["spec"]["template"]
        annotations_of(job).pop(keys.STOPPING, None)
        selected = {*keys.JOB_UID_LABELS, *keys.JOB_NAME_LABELS}
        selected.update(self._spec["selector"].get("matchLabels", ()))
        kept = {key: value for key, value in labels_of(template).items() if key in selected}
        restore(template, workload.spec.pod_sets[0].template if workload else None)
        template["metadata"] = template.get("metadata", {}) | {
            "labels": labels_of(template) | kept,
            "annotations": annotations_of(template),
        }
        if workload:
            original = workload.spec.pod_sets[0]
            # A parallelism that is not the admitted one is the user's own edit.
            admission = workload.status.admission
            admitted = admission.pod_set_assignments[0].count if admission else self._spec.get("parallelism")
            if original.min_count and self._spec.get("parallelism") == admitted:
                self._resize(job, original.count)
        return job

    @staticmethod
    def _resize(job: Obj, count: int) -> None:
        job["spec"]["parallelism"] = count
        if parse_flag(annotations_of(job).get(keys.COMPLETIONS_EQUAL_PARALLELISM, "")):
            job["spec"]["completions"] = count
