"""Builds a Workload's next status. Each stored transition of lifecycle.py sets its conditions and Events here."""

from collections.abc import Sequence

from sluice.api import conditions
from sluice.api.base import Condition
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, PODS_READY, PREEMPTED, QUOTA_RESERVED, REQUEUED
from sluice.api.resources import WORKLOADS
from sluice.api.workload import (
    RequeueState,
    SchedulingStats,
    Workload,
    WorkloadSchedulingStatsEviction,
    WorkloadStatus,
)
from sluice.api.writes import Event, Update, merge_patch
from sluice.jobs.interface import Cause
from sluice.scheduler.decisions import Move
from sluice.scheduler.types import AdmissionInfo
from sluice.state.lifecycle import (
    IN_MEMORY,
    EvictionCause,
    EvictionReason,
    Transition,
    WorkloadState,
    next_state,
)
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions
from sluice.translate.adoption import IMPORTED
from sluice.translate.records import PodRecord


class StatusBuilder:
    """`desired` and `state` are what will be written. The view keeps what is stored."""

    def __init__(self, view: WorkloadView, workload: Workload, tracked: WorkloadState, now: float) -> None:
        self.view, self.now = view, now
        self.state = tracked if view.state is WorkloadState.PENDING and tracked in IN_MEMORY else view.state
        # Parsing the status again is quicker than a deep copy.
        self.desired = WorkloadStatus.model_validate(view.obj.get("status") or {})
        self.workload = workload.model_copy(update={"status": self.desired})
        self._stored = workload.status
        self.events: list[Event] = []
        self.reached: list[str] = []  # the conditions that this change makes True
        self.eviction: WorkloadSchedulingStatsEviction | None = None
        self.preempting_queue = ""
        self.move: Move | None = None  # that it is evicted for
        self.wake_at: float | None = None
        self.no_room = ""  # why its gated pods cannot be pinned just now
        self.stranded: Sequence[PodRecord] = ()  # unbound pods to delete, so that they are created again

    def update(self) -> Update | None:
        patch = merge_patch(self._stored.wire(), self.desired.wire()) if self.desired != self._stored else {}
        if patch and self.view.status_deferred:
            patch |= self.desired.wire()
        return Update(WORKLOADS, self.view.obj, {"status": patch}, "status") if patch else None

    def due(self, moment: float) -> bool:
        """Whether the time has come. If not, the Workload is looked at again then."""
        if moment > self.now:
            self.wake_at = min(moment, self.wake_at or moment)
        return moment <= self.now

    def find(self, kind: str) -> Condition | None:
        return conditions.find(self.desired.conditions, kind)

    def find_true(self, kind: str) -> Condition | None:
        return conditions.find_true(self.desired.conditions, kind)

    def since(self, kind: str) -> float:
        condition = self.find(kind)
        return conditions.seconds(condition.last_transition_time) if condition else self.now

    def put(self, kind: str, holds: bool, reason: str, message: str) -> bool:
        """Sets a condition, and returns whether that changed anything."""
        old = self.find(kind)
        new = holds, reason, conditions.clipped(message)
        if old and (old.status == "True", old.reason, old.message) == new:
            return False
        if holds and not self.find_true(kind):
            self.reached.append(kind)
        generation = self.workload.metadata.generation
        conditions.put(
            self.desired.conditions, kind, holds, reason, message, now=self.now, generation=generation
        )
        return True

    def add_event(
        self, reason: str, message: str, *, warning: bool = False, routine: bool = True, job: bool = False
    ) -> None:
        """Adds an Event on the Workload, or with `job` on what the user submitted."""
        about = (self.view.job and self.view.job.obj) if job else self.view.obj
        if about:
            self.events.append(Event(about, reason, message, warning, routine))

    def warn(self, reason: str, message: str, *, routine: bool = False) -> None:
        """Adds a warning on both the Workload and its job."""
        for job in (False, True):
            self.add_event(reason, message, warning=True, routine=routine, job=job)

    def reserve(self, admission: AdmissionInfo, *, adopted: bool = False) -> None:
        self.state = next_state(self.state, Transition.ADOPT if adopted else Transition.RESERVE)
        self.desired.admission = admissions.api_admission(admission)
        if self.desired.resource_requests:
            self.desired.resource_requests = []
        message = f"Quota reserved in ClusterQueue {admission.queue}"
        self.put(QUOTA_RESERVED, True, IMPORTED if adopted else QUOTA_RESERVED, message)
        for kind in (EVICTED, PREEMPTED):
            if earlier := self.find_true(kind):
                self.put(kind, False, QUOTA_RESERVED, f"Earlier: {earlier.message}")
        self.add_event(QUOTA_RESERVED, message)

    def admit(self, reason: str = ADMITTED) -> None:
        self.state = next_state(self.state, Transition.ADMIT)
        assert self.desired.admission
        message = f"Admitted by ClusterQueue {self.desired.admission.cluster_queue}"
        self.put(ADMITTED, True, reason, message)
        self.add_event(ADMITTED, message)
        if self.view.replaces:
            self._take_over(self.view.replaces)

    def _take_over(self, old: WorkloadView) -> None:
        """The work has run since its first slice's admission, and its time limits still count from then."""
        assert old.workload
        status = old.workload.status
        for kind in (QUOTA_RESERVED, ADMITTED, PODS_READY, conditions.PODS_SCHEDULED):
            if earlier := conditions.find(status.conditions, kind):
                conditions.remove(self.desired.conditions, kind)
                generation = self.workload.metadata.generation
                self.desired.conditions.append(earlier.model_copy(update={"observed_generation": generation}))
        self.desired.accumulated_past_execution_time_seconds = status.accumulated_past_execution_time_seconds
        sizes = (sum(admissions.reserved_counts(each).values()) for each in (old.workload, self.workload))
        message = "Grown from {} to {} pods".format(*sizes)
        self.put(conditions.RESIZED, True, "Grown", message)
        if old.job:
            self.events.append(Event(old.job.obj, "Grown", message))

    def wait(self, reason: str, message: str) -> None:
        old = self.find(QUOTA_RESERVED)
        self.put(QUOTA_RESERVED, False, reason, message)
        self.put(ADMITTED, False, "NoReservation", "It holds no quota")
        if (old is None or old.reason != reason) and reason != "PendingEvaluation":
            self.warn(reason, message, routine=True)

    def release(self, reason: str, message: str, *, ran: bool = True) -> None:
        """Gives the quota back. Nothing may be running. Unless it `ran`, its time limit is not charged."""
        self.state = next_state(self.state, Transition.RELEASE)
        # A move undoes the work of this run, which must not use up its time limit.
        evicted = self.find_true(EVICTED)
        moved = evicted and evicted.reason == EvictionReason.DEFRAGMENTATION
        if ran and self.find_true(ADMITTED) and not moved:
            past = self.desired.accumulated_past_execution_time_seconds or 0
            self.desired.accumulated_past_execution_time_seconds = past + int(self.now - self.since(ADMITTED))
        self.desired.admission = None
        self._reset_checks()
        for kind in (conditions.PODS_SCHEDULED, conditions.RESIZED, conditions.SHRINKING):
            conditions.remove(self.desired.conditions, kind)
        if self.desired.nominated_cluster_names:
            self.desired.nominated_cluster_names = []
        if self.desired.unhealthy_nodes:
            self.desired.unhealthy_nodes = []
        if self.find(PODS_READY):
            self.put(PODS_READY, False, "WaitForStart", "Its pods have not started")
        self.wait(reason, message)

    def evict(self, reason: EvictionReason, message: str, underlying_cause: str = "") -> None:
        cause, under_way = EvictionCause(reason.value, underlying_cause), self.state is WorkloadState.EVICTED
        self.state = next_state(self.state, Transition.EVICT)
        if not self.desired.admission:
            # Retention and the order in the queue count from this eviction, not from one that is over.
            conditions.remove(self.desired.conditions, EVICTED)
        self.put(EVICTED, True, cause.encode(), message)
        self.add_event("DueTo".join(filter(None, ("Evicted", *cause))), message, routine=False)
        self._reset_checks()
        if under_way:
            return  # It is the same eviction, for a graver reason, and has been counted.
        stats = self.desired.scheduling_stats = self.desired.scheduling_stats or SchedulingStats()
        self.eviction = next((e for e in stats.evictions if (e.reason, e.underlying_cause) == cause), None)
        if self.eviction is None:
            self.eviction = WorkloadSchedulingStatsEviction(**cause._asdict(), count=0)
            stats.evictions = [*stats.evictions, self.eviction]
        self.eviction.count += 1

    def _reset_checks(self) -> None:
        """An admission check's verdict holds for one reservation only."""
        for check in self.desired.admission_checks:
            if check.state != "Pending":
                if check.state == "Retry":
                    check.retry_count = (check.retry_count or 0) + 1
                check.message = f"Reset with its reservation; it was {check.state}: {check.message}"
                check.state, check.last_transition_time = "Pending", conditions.timestamp(self.now)
                check.requeue_after_seconds, check.pod_set_updates = None, []

    def requeue(self, holds: bool, reason: str, message: str) -> None:
        # Waits are counted from this condition, so each requeueing starts it anew.
        conditions.remove(self.desired.conditions, REQUEUED)
        self.put(REQUEUED, holds, reason, message)

    def back_off(self, until: float, count: int | None = None) -> None:
        """Keeps it from being requeued before that time. Without a `count` of requeues, the stored one stays."""
        count = count or (self.desired.requeue_state.count if self.desired.requeue_state else None)
        self.desired.requeue_state = RequeueState(count=count, requeue_at=conditions.timestamp(until))

    def finish(self, cause: Cause) -> None:
        self.state = next_state(self.state, Transition.FINISH)
        self.put(FINISHED, True, *cause)
        failed = cause.reason not in ("Succeeded", "Failed")
        message = f"Workload {self.view.key.name} is finished: {cause.message}"
        self.add_event("FinishedWorkload", message, warning=failed, routine=not failed, job=True)
