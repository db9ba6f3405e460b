"""The changes that a Workload's status can go through, each with its Events."""

from collections.abc import Sequence

from sluice.api import conditions
from sluice.api.base import Condition
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, PODS_READY, PREEMPTED, QUOTA_RESERVED, REQUEUED
from sluice.api.resources import WORKLOADS
from sluice.api.workload import SchedulingStats, Workload, WorkloadSchedulingStatsEviction, WorkloadStatus
from sluice.api.writes import Event, Update, merge_patch
from sluice.jobs.interface import Cause
from sluice.scheduler.types import AdmissionInfo
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions
from sluice.translate.records import Pod


def reservation_message(queue: str) -> str:
    return f"Quota reserved in ClusterQueue {queue}"


class StatusBuilder:
    """A draft of the next status. The view keeps the stored one."""

    def __init__(self, view: WorkloadView, workload: Workload, now: float) -> None:
        self.view, self.now = view, now
        self.draft = WorkloadStatus.model_validate(view.obj.get("status") or {})  # quicker than a deep copy
        self.workload = workload.model_copy(update={"status": self.draft})
        self._stored = workload.status
        self.events: list[Event] = []
        self.reached: list[str] = []  # the conditions that this change makes True
        self.eviction: WorkloadSchedulingStatsEviction | None = None
        self.preempting_queue = ""
        self.wake_at: float | None = None
        self.no_room = ""  # why its gated pods cannot be pinned just now
        self.stranded: Sequence[Pod] = ()  # unbound pods to delete, so that they are created again

    def update(self) -> Update | None:
        patch = merge_patch(self._stored.wire(), self.draft.wire()) if self.draft != self._stored else {}
        return Update(WORKLOADS, self.view.obj, {"status": patch}, "status") if patch else None

    def due(self, moment: float) -> bool:
        """Whether the time has come. If not, the Workload is looked at again then."""
        if moment > self.now:
            self.wake_at = min(moment, self.wake_at or moment)
        return moment <= self.now

    def find(self, kind: str) -> Condition | None:
        return conditions.find(self.draft.conditions, kind)

    def holding(self, kind: str) -> Condition | None:
        return conditions.holding(self.draft.conditions, kind)

    def since(self, kind: str) -> float:
        condition = self.find(kind)
        return conditions.seconds(condition.last_transition_time) if condition else self.now

    def put(self, kind: str, holds: bool, reason: str, message: str) -> bool:
        """Whether that changed anything."""
        old = self.find(kind)
        if old and (old.status == "True", old.reason, old.message) == (
            holds,
            reason,
            conditions.clipped(message),
        ):
            return False
        if holds and not self.holding(kind):
            self.reached.append(kind)
        generation = self.workload.metadata.generation
        conditions.put(
            self.draft.conditions, kind, holds, reason, message, now=self.now, generation=generation
        )
        return True

    def tell(
        self, reason: str, message: str, *, warning: bool = False, routine: bool = True, job: bool = False
    ) -> None:
        """An Event on the Workload, or on what the user submitted."""
        about = (self.view.job and self.view.job.obj) if job else self.view.obj
        if about:
            self.events.append(Event(about, reason, message, warning, routine))

    def reserve(self, admission: AdmissionInfo, reason: str = QUOTA_RESERVED) -> None:
        self.draft.admission = admissions.written(admission)
        if self.draft.resource_requests:
            self.draft.resource_requests = []
        message = reservation_message(admission.queue)
        self.put(QUOTA_RESERVED, True, reason, message)
        for kind in (EVICTED, PREEMPTED):
            if earlier := self.holding(kind):
                self.put(kind, False, QUOTA_RESERVED, f"Earlier: {earlier.message}")
        self.tell(QUOTA_RESERVED, message)

    def admit(self, reason: str = ADMITTED) -> None:
        assert self.draft.admission
        message = f"Admitted by ClusterQueue {self.draft.admission.cluster_queue}"
        self.put(ADMITTED, True, reason, message)
        self.tell(ADMITTED, message)

    def wait(self, reason: str, message: str) -> None:
        old = self.find(QUOTA_RESERVED)
        self.put(QUOTA_RESERVED, False, reason, message)
        self.put(ADMITTED, False, "NoReservation", "It holds no quota")
        if (old is None or old.reason != reason) and reason != "PendingEvaluation":
            self.tell(reason, message, warning=True)
            self.tell(reason, message, warning=True, job=True)

    def release(self, reason: str, message: str) -> None:
        """Gives the quota back. Nothing may be running."""
        if self.holding(ADMITTED):
            past = self.draft.accumulated_past_execution_time_seconds or 0
            self.draft.accumulated_past_execution_time_seconds = past + int(self.now - self.since(ADMITTED))
        self.draft.admission = None
        self._reset_checks()
        conditions.remove(self.draft.conditions, conditions.PODS_SCHEDULED)
        if self.draft.unhealthy_nodes:
            self.draft.unhealthy_nodes = []
        if self.find(PODS_READY):
            self.put(PODS_READY, False, "WaitForStart", "Its pods have not started")
        self.wait(reason, message)

    def evict(self, reason: str, message: str, underlying_cause: str = "") -> None:
        counted = self.holding(EVICTED)
        named = f"{reason}DueTo{underlying_cause}" if reason == "Deactivated" and underlying_cause else reason
        if not self.draft.admission:
            # Retention and the order in the queue count from this eviction, not from one that is over.
            conditions.remove(self.draft.conditions, EVICTED)
        self.put(EVICTED, True, named, message)
        self.tell(
            f"EvictedDueTo{reason}" + (f"DueTo{underlying_cause}" if underlying_cause else ""),
            message,
            routine=False,
        )
        self._reset_checks()
        if counted and self.draft.admission:
            return  # the same eviction, for a graver reason
        stats = self.draft.scheduling_stats = self.draft.scheduling_stats or SchedulingStats()
        self.eviction = next(
            (
                entry
                for entry in stats.evictions
                if (entry.reason, entry.underlying_cause) == (reason, underlying_cause)
            ),
            None,
        )
        if self.eviction is None:
            self.eviction = WorkloadSchedulingStatsEviction(
                reason=reason, underlying_cause=underlying_cause, count=0
            )
            stats.evictions = [*stats.evictions, self.eviction]
        self.eviction.count += 1

    def _reset_checks(self) -> None:
        """A verdict holds for one reservation."""
        for check in self.draft.admission_checks:
            if check.state != "Pending":
                if check.state == "Retry":
                    check.retry_count = (check.retry_count or 0) + 1
                check.message = f"Reset with its reservation; it was {check.state}: {check.message}"
                check.state, check.last_transition_time = "Pending", conditions.timestamp(self.now)
                check.requeue_after_seconds, check.pod_set_updates = None, []

    def requeue(self, holds: bool, reason: str, message: str) -> None:
        # Waits are counted from this condition, so each requeueing starts it anew.
        conditions.remove(self.draft.conditions, REQUEUED)
        self.put(REQUEUED, holds, reason, message)

    def finish(self, cause: Cause) -> None:
        self.put(FINISHED, True, *cause)
        failed = cause.reason not in ("Succeeded", "Failed")
        message = f"Workload {self.view.key.name} is finished: {cause.message}"
        self.tell("FinishedWorkload", message, warning=failed, routine=not failed, job=True)
