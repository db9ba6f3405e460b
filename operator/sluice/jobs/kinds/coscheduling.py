"""A coscheduling PodGroup.

Its Workload holds the `minMember` pods that must start together. Every other member is marked as a follower,
and gets a Workload of its own.
"""

from collections import Counter
from collections.abc import Sequence

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.quantity import parse_amount
from sluice.api.resources import POD_GROUPS, PODS, WORKLOADS
from sluice.api.workload import MAX_POD_SETS, PodSet, Workload
from sluice.api.writes import Delete, Update, Write, merge_patch
from sluice.jobs.gated_pods import GatedPods
from sluice.jobs.gates import role_hash
from sluice.jobs.integration import JobRecord, Lookup, PodClaimingIntegration
from sluice.jobs.interface import Cause, ComposeError, GenericJob, JobWrites, Work, terminate_pods
from sluice.jobs.kinds.pod import LonePod, admitted_pod_set, is_lone, is_managed, read_pod
from sluice.jobs.pod_checks import active_pods, free_places
from sluice.jobs.protocols import (
    ComposableJob,
    JobWithNodeFit,
    JobWithoutFinalizer,
    JobWithReclaimablePods,
    JobWithStatus,
)
from sluice.scheduler.quantity import is_device
from sluice.scheduler.types import Resources
from sluice.translate.admissions import reserved_counts
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import (
    PodRecord,
    annotation_or_label,
    annotations_of,
    is_gated,
    labels_of,
    submitter_of,
)

_INHERITED = (keys.QUEUE, keys.PRIORITY_CLASS, keys.MAX_EXECUTION_TIME, keys.NODE_RESERVATION)


class PodGroupRecord(JobRecord):
    __slots__ = ("needs_queue",)
    needs_queue: bool  # All work must be paid for, whether or not it names a queue.


class PodGroupIntegration(PodClaimingIntegration):
    resource, gang_label = POD_GROUPS, keys.POD_GROUP

    def enabled(self, configuration: Configuration) -> bool:
        return configuration.sluice.pod_groups.enabled

    def read(self, obj: Obj, configuration: Configuration, *, queued: bool) -> JobRecord:
        """A PodGroup without a queue has a Workload too, since its pods must still be placed together."""
        record = PodGroupRecord(obj, _workload_name(obj["metadata"]["name"]), self)
        record.needs_queue = configuration.manage_jobs_without_queue_name
        return record

    def new_job(self, record: JobRecord, name: str, pods: Sequence[PodRecord], lookup: Lookup) -> GenericJob:
        own = [pod for pod in pods if name in (pod.workload, pod.charged_to)]
        return Gang(record, own, [pod for pod in pods if pod.workload != name])

    def read_pod(self, obj: Obj) -> PodRecord | None:
        if not (pod_group := labels_of(obj).get(keys.POD_GROUP)):
            return None
        gang, annotations = _workload_name(pod_group), annotations_of(obj)
        # An imported member was never ungated by its gang's Workload, and keeps the one that it was given.
        joined = is_gated(obj["spec"]) or annotations.get(keys.WORKLOAD) == gang
        separate = keys.FOLLOWER in annotations or annotation_or_label(obj, keys.PREBUILT_WORKLOAD)
        if separate or not (joined and is_managed(obj) and is_lone(obj)):
            return read_pod(obj, gang)
        # Members are placed by their own ResourceClaims, so those need not split them into pod sets.
        pod_set = admitted_pod_set(obj) or role_hash(obj["spec"] | {"resourceClaims": None})
        return PodRecord(obj, gang, pod_set, managed=True, gang=gang)

    def work_of_pod(self, pod: PodRecord, obj: Obj, pods: Sequence[PodRecord]) -> Work | None:
        return GangFollower(pod, obj) if keys.FOLLOWER in annotations_of(obj) and is_lone(obj) else None


def _workload_name(pod_group: str) -> str:
    """The name leaves out the UID, since a pod knows only its PodGroup's name and may be created first."""
    return keys.workload_name(POD_GROUPS.kind, POD_GROUPS.group, pod_group, "")


def _inherited(obj: Obj) -> dict[str, str]:
    return {key: value for key, value in labels_of(obj).items() if key in _INHERITED}


def _queue_labels(member: Obj, pod_group: Obj | None = None) -> dict[str, str]:
    """Returns a gang's queue labels. It has no queue or class if it names no queue, or if its Job has paid."""
    labels = _inherited(member) | _inherited(pod_group or {})
    if keys.CHARGED_TO in annotations_of(member):
        return {key: value for key, value in labels.items() if key == keys.MAX_EXECUTION_TIME}
    if keys.QUEUE not in labels:
        labels.pop(keys.PRIORITY_CLASS, None)
    return labels


def _relabel(job: GenericJob, labels: dict[str, str]) -> None:
    """Gives these queue labels to the job's copy of its object, which its Workload is made from. Nothing is written."""
    kept = {key: value for key, value in labels_of(job.obj).items() if key not in _INHERITED}
    job.obj["metadata"]["labels"] = kept | labels
    job.queue = labels.get(keys.QUEUE, "")


class GangFollower(LonePod, JobWithNodeFit):
    """A member beyond `minMember`, which is admitted on its own."""

    def __init__(self, pod: PodRecord, obj: Obj) -> None:
        super().__init__(pod, obj)
        _relabel(self, _queue_labels(self.obj))


class Gang(
    GatedPods, ComposableJob, JobWithNodeFit, JobWithReclaimablePods, JobWithStatus, JobWithoutFinalizer
):
    resource = POD_GROUPS

    def __init__(self, record: JobRecord, pods: Sequence[PodRecord], others: Sequence[PodRecord]) -> None:
        """`others` are the followers, and the members that Sluice does not gate."""
        super().__init__(record, pods)
        self._others = others
        self._needs_queue = isinstance(record, PodGroupRecord) and record.needs_queue
        self._spec = self.obj.get("spec") or {}
        self._minimum: int = self._spec.get("minMember") or 1
        self._waiting = [pod for pod in pods if pod.is_waiting and not pod.foreign_gates]
        first = next(iter(self._waiting or pods), None)
        self._first_member = first.load() if first else {}
        _relabel(self, _queue_labels(self._first_member, self.obj))

    @property
    def submitter(self) -> str:
        """The webhook sees the members, and not the PodGroup."""
        return submitter_of(self._first_member)

    @property
    def adoptable(self) -> bool:
        return False

    @property
    def min_resources(self) -> Resources:
        given = self._spec.get("minResources") or {}
        return {name: parse_amount(name, value) for name, value in given.items()}

    @property
    def bind_timeout(self) -> float | None:
        timeout: int = self._spec.get("scheduleTimeoutSeconds") or 0
        return timeout if timeout > 0 else None

    @property
    def _still_needed(self) -> int:
        """How many pods must still start together. Members that run or have succeeded count towards the minimum."""
        members = (*self.pods, *self._others)
        return self._minimum - len(active_pods(members)) - sum(pod.phase == "Succeeded" for pod in members)

    def _chosen(self) -> list[PodRecord]:
        """Returns the members to start. Of more than enough, the highest priority and then the smallest go first."""
        needed = self._still_needed
        if not 0 < needed <= len(self._waiting):
            return []
        several = len(self.members) > 1
        order = {name: _choice_order(pods[0]) for name, pods in self.members.items() if several}
        return sorted(self._waiting, key=lambda pod: order.get(pod.pod_set, ()))[:needed]

    def incomplete_message(self) -> str:
        gates = sorted({gate for pod in self.pods if pod.is_waiting for gate in pod.foreign_gates})
        if not (self._waiting or gates):
            return ""
        count = f"the gang has {self._minimum - self._still_needed + len(self._waiting)} of its {self._minimum} pods"
        return count + f", not counting those behind the scheduling gate {', '.join(gates)}" * bool(gates)

    def ungatable_pods(self, workload: Workload) -> Sequence[PodRecord]:
        if not workload.status.admission:
            return self._chosen()
        if workload.spec.queue_name:
            return self._waiting
        # A reservation that uses no quota has no room for a pod that must pay.
        if self._needs_queue:
            return [pod for pod in self._waiting if pod.charged_to]
        group = self.record.load()
        return [pod for pod in self._waiting if keys.QUEUE not in _queue_labels(pod.load(), group)]

    def pod_sets(self) -> list[PodSet] | None:
        chosen = self._chosen()
        counts = Counter(pod.pod_set for pod in chosen)
        samples = {pod.pod_set: pod for pod in reversed(chosen)}
        if len(counts) > MAX_POD_SETS:
            raise ComposeError(
                f"the gang has {len(counts)} different shapes of pod, and {MAX_POD_SETS} is the limit"
            )
        group = self.record.load()
        queues = {_queue_labels(pod.load(), group).get(keys.QUEUE, "no queue") for pod in chosen}
        if len(queues) > 1:
            raise ComposeError(f"its pods disagree on {keys.QUEUE}: {', '.join(sorted(queues))}")
        return [pod_set_of_pod(name, samples[name].load(), counts[name]) for name in sorted(counts)] or None

    def matches(self, workload: Workload) -> bool:
        counts = Counter(pod.pod_set for pod in self._chosen())
        return not counts or counts == workload.spec.pod_counts

    def missing_pod_count(self, workload: Workload) -> int:
        if workload.status.admission is None:
            return max(0, self._still_needed - len(self._waiting))
        present = [*active_pods(self.pods), *(pod for pod in self.pods if pod.is_waiting)]
        counts, succeeded = Counter(pod.pod_set for pod in present), Counter(self.reclaimable_pods(workload))
        wanted, reserved = workload.spec.pod_counts, reserved_counts(workload)
        return sum(
            max(0, min(n, wanted[name] - succeeded[name]) - counts[name]) for name, n in reserved.items()
        )

    def reclaimable_pods(self, workload: Workload) -> dict[str, int]:
        succeeded = Counter(pod.pod_set for pod in self.pods if pod.phase == "Succeeded")
        return succeeded if workload.status.admission else {}

    def finished(self, workload: Workload | None) -> Cause | None:
        """A reservation ends once nothing runs, unless the whole gang is there to start."""
        if (
            not (workload and workload.status.admission)
            or self.active
            or workload.is_true(conditions.EVICTED)
        ):
            return None
        wanted = workload.spec.pod_count
        reclaimed = sum(entry.count for entry in workload.status.reclaimable_pods)
        succeeded = max(reclaimed, sum(self.reclaimable_pods(workload).values()))
        if succeeded < wanted and not self.missing_pod_count(workload):
            return None
        reason = "Succeeded" if succeeded >= wanted else "Failed"
        return Cause(reason, f"Pods succeeded: {succeeded}/{wanted}.")

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> JobWrites:
        """Stops the followers too, unless the gang's own Workload has nothing running."""
        followers = [pod for pod in self._others if pod.managed and self.active]
        return terminate_pods([pod for pod in (*self.pods, *followers) if pod.may_be_running], cause, now)

    def clean_up(self, workload: Workload | None) -> JobWrites:
        if workload and workload.is_true(conditions.FINISHED):
            return JobWrites([_deletion(workload)] if self._waiting else self._recall_followers())
        if workload and workload.status.admission:
            running = workload.is_true(conditions.ADMITTED) and not workload.is_true(conditions.EVICTED)
            return JobWrites(self._make_followers(self._surplus(workload)) if running else [])
        # Members that an earlier Workload started become followers, so that the next one does not count them.
        ungated = [pod for pod in self.pods if not (pod.gated or pod.deleting)]
        earlier = ungated if self._waiting else active_pods(ungated)
        # Lowering minMember must not let the members of a stopped gang go on as followers.
        if earlier or self._still_needed > 0 or (workload and not workload.spec.active):
            return JobWrites(self._make_followers(earlier) or self._recall_followers())
        return JobWrites(self._make_followers(self._waiting) or ([_deletion(workload)] if workload else []))

    def _surplus(self, workload: Workload) -> list[PodRecord]:
        """Returns the members that the reservation has no room for, once it has ungated those that it has room for."""
        free = free_places(workload, active_pods(self.pods))
        return [] if any(free[pod.pod_set] > 0 for pod in self.ungatable_pods(workload)) else self._waiting

    def _make_followers(self, pods: Sequence[PodRecord]) -> list[Write]:
        patch = {"metadata": {"annotations": {keys.FOLLOWER: "true"}, "labels": _inherited(self.obj)}}
        return [Update(PODS, pod.load(), patch) for pod in pods]

    def _recall_followers(self) -> list[Write]:
        """Followers that still wait must not start alone once the gang has fallen below its minimum."""
        waiting = [pod.load() for pod in self._others if pod.is_waiting and self._still_needed > 0]
        patch = {"metadata": {"annotations": {keys.FOLLOWER: None}}}
        return [Update(PODS, obj, patch) for obj in waiting if keys.FOLLOWER in annotations_of(obj)]

    def status_writes(self) -> JobWrites:
        stored = self.obj.get("status") or {}
        patch = merge_patch(stored, group_status(stored, self._minimum, [*self.pods, *self._others]))
        return JobWrites(self.patch({"status": patch}, "status") if patch else [])


def _deletion(workload: Workload) -> Delete:
    return Delete(WORKLOADS, {"metadata": workload.metadata.wire()})


def _choice_order(pod: PodRecord) -> tuple[int, ...]:
    requests = dict(pod.shape.requests)
    cpu, memory = requests.pop("cpu", 0), requests.pop("memory", 0)
    devices = sum(amount for name, amount in requests.items() if is_device(name))
    return -pod.load()["spec"].get("priority", 0), devices, cpu, memory


def group_status(stored: Obj, minimum: int, pods: Sequence[PodRecord]) -> Obj:
    """Returns a PodGroup's phase and counters, by coscheduling's rules."""
    if stored.get("phase") in ("Finished", "Failed"):
        return stored
    # An interrupted pod is replaced, and must not put the group in a final phase.
    phases = Counter(pod.phase for pod in pods if not (pod.interrupted and (pod.ended or pod.gone)))
    running, succeeded, failed = phases["Running"], phases["Succeeded"], phases["Failed"]
    if phases.total() < minimum:
        phase = "Pending"
    elif succeeded >= minimum:
        phase = "Finished"
    elif failed and failed + running + succeeded >= minimum:
        phase = "Failed"
    else:
        phase = "Running" if running + succeeded >= minimum else "Scheduling"
    status = stored | {"phase": phase, "running": running, "succeeded": succeeded, "failed": failed}
    if phase != "Pending" and not stored.get("occupiedBy"):
        owners = pods[0].load()["metadata"].get("ownerReferences") or ()
        if names := sorted(f"{pods[0].key.namespace}/{owner['name']}" for owner in owners):
            status["occupiedBy"] = ",".join(names)
    return status
