"""A batch/v1 Job, held by `suspend`."""

from collections.abc import Mapping, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.limits import check_pod_count
from sluice.api.resources import JOBS
from sluice.api.scalars import parse_count, parse_flag
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Event, Update, merge_patch
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection, restore, unmark
from sluice.jobs.interface import Actions, Cause, started_event, within
from sluice.jobs.protocols import JobWithPodChanges, JobWithReclaimablePods, SuspendableJob
from sluice.translate.admissions import held_counts
from sluice.translate.pod_sets import pod_set
from sluice.translate.records import Pod, Record, annotations_of, controller_of, labels_of, marked
from sluice.translate.shapes import AddedLabels
from sluice.translate.topology_requests import topology_request

_JOB_CONTROLLER = "kubernetes.io/job-controller"
_UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")
_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
# Of the pods of a Job that is yet to be made.
JOB_POD_LABELS: AddedLabels = dict.fromkeys((*_UID_LABELS, *_NAME_LABELS, _INDEX_LABEL))


def suspend(job: Obj) -> None:
    """Checks and holds a Job that is being created. Raises ValueError."""
    spec, annotations = job["spec"], annotations_of(job)
    count = _count(spec)
    check_pod_count("the Job", count)
    if keys.MIN_PARALLELISM in annotations and _min_count(job, count) is None:
        given = annotations[keys.MIN_PARALLELISM]
        raise ValueError(
            f"{keys.MIN_PARALLELISM} must be at least 1 and below the Job's {count} pods, not {given!r}"
        )
    equal = annotations.get(keys.COMPLETIONS_EQUAL_PARALLELISM, "false")
    if parse_flag(equal) is None:
        raise ValueError(f"{keys.COMPLETIONS_EQUAL_PARALLELISM} must be true or false, not {equal!r}")
    if parse_flag(equal) and (
        spec.get("completionMode") != "Indexed" or spec.get("completions") != spec.get("parallelism", 1)
    ):
        raise ValueError(
            f"{keys.COMPLETIONS_EQUAL_PARALLELISM} needs an Indexed Job whose completions equal its parallelism"
        )
    topology_request(annotations_of(spec["template"]), count)
    spec["suspend"] = True
    unmark(spec["template"].get("metadata") or {})
    labels_of(spec["template"]).pop(keys.MANAGED, None)


def _count(spec: Obj) -> int:
    parallelism: int = spec.get("parallelism", 1)
    completions: int = spec.get("completions", parallelism)
    return min(parallelism, completions)


def _min_count(job: Obj, count: int) -> int | None:
    return parse_count(annotations_of(job).get(keys.MIN_PARALLELISM, ""), count - 1) or None


def _essence(stored: PodSet) -> Obj:
    """Without what Kueue writes otherwise for the same Job: the labels of its name, and of its pods' ranks."""
    labels = {key: value for key, value in labels_of(stored.template).items() if key not in _NAME_LABELS}
    metadata = {"labels": labels, "annotations": annotations_of(stored.template)}
    template = {"metadata": metadata, "spec": stored.template.get("spec") or {}}
    return pod_set(stored.name, template, stored.count, stored.min_count).wire()


def _index_count(ranges: str) -> int:
    """The size of a list such as `1,3-5`."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in bounds)


class BatchJob(SuspendableJob, JobWithPodChanges, JobWithReclaimablePods):
    resource = JOBS

    def __init__(self, record: Record, pods: Sequence[Pod]) -> None:
        super().__init__(record, pods)
        self._spec, self._status = self.obj["spec"], self.obj.get("status", {})
        self._conditions = {
            condition["type"]: condition for condition in self._status.get("conditions") or ()
        }
        self._injected = keys.WORKLOAD in annotations_of(self._spec["template"])

    @staticmethod
    def workload_name(obj: Obj) -> str:
        metadata = obj["metadata"]
        own = keys.workload_name(JOBS.kind, JOBS.group, metadata["name"], metadata["uid"])
        return marked(obj, keys.PREBUILT_WORKLOAD) or own

    @property
    def started(self) -> bool:
        return not self._spec.get("suspend") or self._injected

    @property
    def holds_back(self) -> bool:
        if keys.RESTARTING in annotations_of(self.obj):
            return False
        return bool(self._spec.get("suspend")) or not self._injected or bool(self._unpinned())

    def _unpinned(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.waits and not pod.managed]

    def candidates(self, workload: Workload) -> Sequence[Pod]:
        return self._unpinned()

    @property
    def active(self) -> bool:
        if self.outcome(None):
            return super().active
        # Until the Job controller has seen the suspension, it may still create pods.
        unseen = self._conditions.get("Suspended", {}).get("status") == "False"
        return not self._spec.get("suspend") or unseen or bool(self._status.get("active")) or super().active

    def pod_sets(self) -> list[PodSet]:
        template, count = self.record.load()["spec"]["template"], _count(self._spec)
        for label in _UID_LABELS:
            labels_of(template).pop(label, None)
        return [pod_set(keys.MAIN, template, count, _min_count(self.obj, count))]

    def added_labels(self, pod_set: str) -> AddedLabels:
        labels = labels_of(self._spec["template"])
        return {_INDEX_LABEL: None, **{key: labels[key] for key in _UID_LABELS if key in labels}}

    def describes(self, workload: Workload) -> bool:
        if not self.prebuilt:
            return self._injected or [*map(_essence, workload.spec.pod_sets)] == [
                *map(_essence, self.pod_sets())
            ]
        return self._same_pods(workload) and (
            self._injected or workload.spec.pod_sets[0].count == _count(self._spec)
        )

    def _same_pods(self, workload: Workload) -> bool:
        sets = workload.spec.pod_sets
        return len(sets) == 1 and within(self._spec["template"]["spec"], sets[0].template.get("spec") or {})

    def outgrew(self, workload: Workload) -> bool:
        held = sum(held_counts(workload).values())
        too_many = self._needed() > held
        if self.started:
            return too_many or not self._same_pods(workload) or self._escaped(held)
        return (too_many and not workload.spec.pod_sets[0].min_count) or not self.describes(workload)

    def _escaped(self, held: int) -> bool:
        """Pods were relabelled out of the Job's selector, and it has made others in their place."""
        running = [pod for pod in self.pods if pod.may_run and not pod.deleting]
        owners = (controller_of(pod.load()) for pod in running)
        return len(running) > held and any(not owner or owner["uid"] != self.record.uid for owner in owners)

    def tidy(self, workload: Workload | None) -> Actions:
        """A Job replaces a pod that is still terminating. Once that has happened twice over, it must wait."""
        held = sum(held_counts(workload).values()) if workload else 0
        piling = 0 < held < sum(pod.may_run and pod.deleting for pod in self.pods)
        if not piling or self._spec.get("podReplacementPolicy") == "Failed":
            return super().tidy(workload)
        message = "More pods are terminating than its quota holds: from now on, a replacement waits for its pod to end"
        patch = {"spec": {"podReplacementPolicy": "Failed"}}
        return Actions(
            [Update(JOBS, self.obj, patch)], [Event(self.obj, "ReplacementDelayed", message, routine=False)]
        )

    def _needed(self) -> int:
        """The most pods that it will still run at once."""
        done: int = self._status.get("succeeded", 0)
        if self._spec.get("completionMode") == "Indexed":
            done = sum(
                _index_count(self._status.get(name, "")) for name in ("completedIndexes", "failedIndexes")
            )
        parallelism: int = self._spec.get("parallelism", 1)
        completions: int = self._spec.get("completions", parallelism)
        return max(0, min(parallelism, completions - done))

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        first = workload.spec.pod_sets[0]
        needed = max(self._needed(), sum(pod.may_run for pod in self.pods))
        # Pods that a partial admission left out were never held, and the last pod's quota returns as the Job ends.
        if first.min_count and self._injected and needed == self._spec.get("parallelism"):
            return {}
        ending = not needed and self._spec.get("parallelism") != 0
        return {first.name: first.count - needed} if needed < first.count and not ending else {}

    def outcome(self, workload: Workload | None) -> Cause | None:
        for kind, reason in (("Complete", "Succeeded"), ("Failed", "Failed")):
            if (condition := self._conditions.get(kind, {})).get("status") == "True":
                return Cause(reason, condition.get("message") or f"The Job {reason.lower()}")
        return None

    def ready(self, workload: Workload) -> bool:
        uncounted = (self._status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
        ready: int = self._status.get("ready", 0) + self._status.get("succeeded", 0) + len(uncounted)
        # An index that has failed for good will have no more pods.
        return ready + _index_count(self._status.get("failedIndexes", "")) >= _count(self._spec)

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        (injection,) = injections.values()
        if self._injected and not self._spec.get("suspend"):
            return Actions([ungate(pod, injection) for pod in self._unpinned() if injection.lets_go(pod.uid)])
        selector = self._spec["template"]["spec"].get("nodeSelector") or {}
        if not self._spec.get("suspend") and injection.node_selector.items() <= selector.items():
            return Actions()  # an older Kueue started it, and left no marks
        if not self._injected and (writes := self._make_editable()):
            return Actions(writes)
        job = self.record.load()
        job["spec"]["suspend"] = False
        if not self._injected:
            injection.apply_to_template(job["spec"]["template"])
            if workload.spec.pod_sets[0].min_count and injection.count < self._needed():
                self._resize(job, injection.count)
        return Actions([Update(JOBS, self.obj, merge_patch(self.obj, job))], [started_event(self, workload)])

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> Actions:
        if self.outcome(workload):
            return Actions()
        if not self._spec.get("suspend"):
            return Actions(self._make_editable(), [Event(self.obj, "Stopped", cause.message, routine=False)])
        if self._concluding():
            # The API server refuses to mark a Job finished while it has no start time, so it is given one back.
            restored = Update(JOBS, self.obj, {"status": {"startTime": timestamp(now)}}, "status")
            return Actions([] if self._status.get("startTime") else [restored])
        if not self._injected:
            return Actions()
        return Actions(
            self._make_editable() or [Update(JOBS, self.obj, merge_patch(self.obj, self._restored(workload)))]
        )

    def fail(self, workload: Workload, cause: Cause, now: float) -> Actions:
        """By a deadline that has passed. The Job controller looks at that only while the Job is not suspended."""
        if self._spec.get("suspend") or self._spec.get("managedBy", _JOB_CONTROLLER) != _JOB_CONTROLLER:
            return self.stop(workload, cause, now)
        if self.outcome(workload) or self._spec.get("activeDeadlineSeconds") == 1:
            return Actions()
        update = Update(JOBS, self.obj, {"spec": {"activeDeadlineSeconds": 1}})
        return Actions([update], [Event(self.obj, "Stopped", cause.message, routine=False)])

    def _concluding(self) -> bool:
        """Its last pods ended as it was being suspended, and the Job controller is about to say so."""
        kinds = ("SuccessCriteriaMet", "FailureTarget")
        return any(self._conditions.get(kind, {}).get("status") == "True" for kind in kinds)

    def _make_editable(self) -> list[Update]:
        """The API server lets a template change only while the Job is suspended and has no start time."""
        if not self._spec.get("suspend"):
            return [Update(JOBS, self.obj, {"spec": {"suspend": True}})]
        if self._status.get("startTime"):
            return [Update(JOBS, self.obj, {"status": {"startTime": None}}, "status")]
        return []

    def _restored(self, workload: Workload | None) -> Obj:
        job = self.record.load()
        template = job["spec"]["template"]
        annotations_of(job).pop(keys.STOPPING, None)
        selected = (*_UID_LABELS, *_NAME_LABELS, *self._spec["selector"].get("matchLabels", ()))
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
