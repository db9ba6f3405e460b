"""A coscheduling PodGroup.

Its Workload holds the `minMember` pods that must start together. Every other member is marked as a follower,
and gets a Workload of its own.
"""

from collections import Counter
from collections.abc import Sequence

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.quantity import parse_amount
from sluice.api.resources import POD_GROUPS, PODS, WORKLOADS
from sluice.api.workload import MAX_POD_SETS, PodSet, Workload
from sluice.api.writes import Delete, Update, Write, merge_patch
from sluice.jobs.coscheduling_status import group_status
from sluice.jobs.gated_pods import GatedPods
from sluice.jobs.interface import Actions, Cause, ComposeError, GenericJob, terminate
from sluice.jobs.pod import LonePod
from sluice.jobs.protocols import (
    ComposableJob,
    JobWithNodeFit,
    JobWithoutFinalizer,
    JobWithReclaimablePods,
    JobWithStatus,
)
from sluice.scheduler.types import Resources
from sluice.translate.admissions import held_counts
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import Pod, Record, annotations_of, labels_of

_INHERITED = (keys.QUEUE, keys.PRIORITY_CLASS, keys.MAX_EXECUTION_TIME)


def gang_workload(name: str) -> str:
    """Without the UID, since a pod knows only its PodGroup's name and may be created first."""
    return keys.workload_name(POD_GROUPS.kind, POD_GROUPS.group, name, "")


def _queue_labels(member: Obj, *over: Obj) -> dict[str, str]:
    """A gang without a queue goes by pod priority. So does one whose quota its Job has already paid."""
    labels = {
        key: value for obj in (member, *over) for key, value in labels_of(obj).items() if key in _INHERITED
    }
    if keys.CHARGED_TO in annotations_of(member) or keys.QUEUE not in labels:
        return {key: value for key, value in labels.items() if key == keys.MAX_EXECUTION_TIME}
    return labels


def _relabel(job: GenericJob, labels: dict[str, str]) -> None:
    job.obj["metadata"]["labels"] = {
        k: v for k, v in labels_of(job.obj).items() if k not in _INHERITED
    } | labels
    job.queue = labels.get(keys.QUEUE, "")


class Follower(LonePod, JobWithNodeFit):
    def __init__(self, pod: Pod) -> None:
        super().__init__(pod)
        _relabel(self, _queue_labels(self.obj))


class PodGroupRecord(Record):
    __slots__ = ("needs_queue",)

    def __init__(self, obj: Obj, *, needs_queue: bool) -> None:
        super().__init__(obj, Gang.workload_name(obj))
        self.needs_queue = needs_queue  # all work must be paid for, whether or not it names a queue


class Gang(
    GatedPods, ComposableJob, JobWithNodeFit, JobWithReclaimablePods, JobWithStatus, JobWithoutFinalizer
):
    resource = POD_GROUPS

    def __init__(self, record: Record, pods: Sequence[Pod], others: Sequence[Pod] = ()) -> None:
        """`others` are its followers, and members that Sluice does not hold."""
        super().__init__(record, pods)
        self._others = others
        self._needs_queue = isinstance(record, PodGroupRecord) and record.needs_queue
        self._spec = self.obj.get("spec") or {}
        self._minimum: int = self._spec.get("minMember") or 1
        self._waiting = [pod for pod in pods if pod.waits and not pod.foreign_gates]
        first = next(iter(self._waiting or pods), None)
        _relabel(self, _queue_labels(first.load() if first else {}, self.obj))

    @staticmethod
    def workload_name(obj: Obj) -> str:
        return gang_workload(obj["metadata"]["name"])

    @property
    def adoptable(self) -> bool:
        return False

    @property
    def min_resources(self) -> Resources:
        return {
            name: parse_amount(name, value) for name, value in (self._spec.get("minResources") or {}).items()
        }

    @property
    def bind_timeout(self) -> float | None:
        timeout: int = self._spec.get("scheduleTimeoutSeconds") or 0
        return timeout if timeout > 0 else None

    @property
    def _short(self) -> int:
        """How many must still start together. Members that run or have succeeded count towards the minimum."""
        members = (*self.pods, *self._others)
        return self._minimum - sum(
            pod.phase == "Succeeded" or (pod.may_run and not pod.deleting) for pod in members
        )

    def _chosen(self) -> list[Pod]:
        """Of more than enough members, the most important and then the smallest, which are likeliest to fit."""
        short = self._short
        if not 0 < short <= len(self._waiting):
            return []
        sizes = {role: _size(pods[0]) for role, pods in self.roles.items()} if len(self.roles) > 1 else {}
        return sorted(self._waiting, key=lambda pod: sizes.get(pod.role, ()))[:short]

    def shortfall(self) -> str:
        gates = sorted({gate for pod in self.pods if pod.waits for gate in pod.foreign_gates})
        if not (self._waiting or gates):
            return ""
        count = f"the gang has {self._minimum - self._short + len(self._waiting)} of its {self._minimum} pods"
        return count + f", not counting those behind the scheduling gate {', '.join(gates)}" * bool(gates)

    def candidates(self, workload: Workload) -> Sequence[Pod]:
        if not workload.status.admission:
            return self._chosen()
        if workload.spec.queue_name:
            return self._waiting
        # A reservation that costs nothing has no place for a pod that must pay.
        if self._needs_queue:
            return [pod for pod in self._waiting if pod.charged_to]
        group = self.record.load()
        return [pod for pod in self._waiting if keys.QUEUE not in _queue_labels(pod.load(), group)]

    def pod_sets(self) -> list[PodSet] | None:
        chosen = self._chosen()
        counts, samples = Counter(pod.role for pod in chosen), {pod.role: pod for pod in reversed(chosen)}
        if len(counts) > MAX_POD_SETS:
            raise ComposeError(
                f"the gang has {len(counts)} different shapes of pod, and {MAX_POD_SETS} is the limit"
            )
        if len(queues := self._queues(chosen)) > 1:
            raise ComposeError(f"its pods disagree on {keys.QUEUE}: {', '.join(sorted(queues))}")
        return [pod_set_of_pod(role, samples[role].load(), counts[role]) for role in sorted(counts)] or None

    def _queues(self, pods: Sequence[Pod]) -> set[str]:
        group = self.record.load()
        return {_queue_labels(pod.load(), group).get(keys.QUEUE, "no queue") for pod in pods}

    def describes(self, workload: Workload) -> bool:
        counts = Counter(pod.role for pod in self._chosen())
        return not counts or counts == {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}

    def absent(self, workload: Workload) -> int:
        if workload.status.admission is None:
            return max(0, self._short - len(self._waiting))
        present = Counter(pod.role for pod in self.pods if pod.waits or (pod.may_run and not pod.deleting))
        succeeded = self.reclaimable(workload)
        needed = {s.name: s.count - succeeded.get(s.name, 0) for s in workload.spec.pod_sets}
        return sum(
            max(0, min(held, needed[role]) - present[role]) for role, held in held_counts(workload).items()
        )

    def reclaimable(self, workload: Workload) -> dict[str, int]:
        return Counter(
            pod.role for pod in self.pods if pod.phase == "Succeeded" and workload.status.admission
        )

    def outcome(self, workload: Workload | None) -> Cause | None:
        """A reservation ends once nothing runs, unless the whole gang is there to start."""
        if workload is None or workload.status.admission is None or self.active:
            return None
        if conditions.holding(workload.status.conditions, conditions.EVICTED):
            return None
        wanted = sum(pod_set.count for pod_set in workload.spec.pod_sets)
        given_back = sum(entry.count for entry in workload.status.reclaimable_pods)
        succeeded = max(given_back, sum(self.reclaimable(workload).values()))
        if succeeded < wanted and not self.absent(workload):
            return None
        return Cause(
            "Succeeded" if succeeded >= wanted else "Failed", f"Pods succeeded: {succeeded}/{wanted}."
        )

    def stop(self, workload: Workload | None, cause: Cause, now: float) -> Actions:
        """A gang goes whole, unless it had started nothing."""
        followers = [pod for pod in self._others if pod.managed and self.active]
        return terminate([pod for pod in (*self.pods, *followers) if pod.may_run], cause, now)

    def tidy(self, workload: Workload | None) -> Actions:
        if workload and conditions.holding(workload.status.conditions, conditions.FINISHED):
            return Actions([_deletion(workload)] if self._waiting else self._rejoin())
        if workload and workload.status.admission:
            admitted = conditions.holding(workload.status.conditions, conditions.ADMITTED)
            leaving = conditions.holding(workload.status.conditions, conditions.EVICTED)
            return Actions(self._follow(self._spare(workload)) if admitted and not leaving else [])
        # What an earlier reservation started is no part of the next.
        earlier = [
            pod for pod in self.pods if not pod.gated and not pod.deleting and (pod.may_run or self._waiting)
        ]
        if earlier or self._short > 0:
            return Actions(self._follow(earlier) or self._rejoin())
        return Actions(self._follow(self._waiting) or ([_deletion(workload)] if workload else []))

    def _spare(self, workload: Workload) -> list[Pod]:
        """Members that the reservation has no place for. They wait until those that it has are let go."""
        free = Counter(held_counts(workload))
        free.subtract(pod.role for pod in self.pods if pod.may_run and not pod.deleting)
        return [] if any(free[pod.role] > 0 for pod in self.candidates(workload)) else self._waiting

    def _follow(self, pods: Sequence[Pod]) -> list[Write]:
        labels = {key: value for key, value in labels_of(self.obj).items() if key in _INHERITED}
        patch = {"metadata": {"annotations": {keys.FOLLOWER: "true"}, "labels": labels}}
        return [Update(PODS, pod.load(), patch) for pod in pods]

    def _rejoin(self) -> list[Write]:
        """Followers that still wait must not start alone once the gang has fallen below its minimum."""
        waiting = [pod.load() for pod in self._others if pod.waits and self._short > 0]
        patch = {"metadata": {"annotations": {keys.FOLLOWER: None}}}
        return [Update(PODS, obj, patch) for obj in waiting if keys.FOLLOWER in annotations_of(obj)]

    def report(self) -> Actions:
        stored = self.obj.get("status") or {}
        patch = merge_patch(stored, group_status(stored, self._minimum, [*self.pods, *self._others]))
        return Actions([Update(POD_GROUPS, self.obj, {"status": patch}, "status")] if patch else [])


def _deletion(workload: Workload) -> Delete:
    return Delete(WORKLOADS, {"metadata": workload.metadata.wire()})


def _size(pod: Pod) -> tuple[int, ...]:
    requests = dict(pod.shape.requests)
    cpu, memory = requests.pop("cpu", 0), requests.pop("memory", 0)
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    return -pod.load()["spec"].get("priority", 0), devices, cpu, memory
