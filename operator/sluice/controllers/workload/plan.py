"""Chooses the next write that a Workload, its job and its pods need. It performs no I/O.

The reconciler asks again after each write. For a pod that fits, `_create` returns its Workload, which carries its
admission, and `_start` the write that removes the gate. For one that has waited, `_advance` returns the admission (see
transitions.py), and `_start` follows. reconciler.py sends them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sluice.api import initial_status, keys
from sluice.api.conditions import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED
from sluice.api.resources import WORKLOADS, Resource
from sluice.api.workload import Workload
from sluice.api.writes import Create, Delete, Event, Update, Write, with_finalizer
from sluice.controllers.driver import Action
from sluice.controllers.workload import (
    bind_timeout,
    reserved_nodes,
    resizing,
    timeouts,
    topology_assignment,
    transitions,
    warnings,
)
from sluice.controllers.workload.dry_runs import DryRuns
from sluice.jobs.injection import ConflictError, injections
from sluice.jobs.interface import Cause, ComposeError, GenericJob, JobWrites, terminate_pods
from sluice.jobs.protocols import (
    ComposableJob,
    JobWithCustomDelete,
    JobWithoutFinalizer,
    JobWithStatus,
    SuspendableJob,
)
from sluice.jobs.registry import external_kinds, is_controlled_by
from sluice.scheduler.types import Key
from sluice.state import drafts, priority_classes, unreadable
from sluice.state.lifecycle import WorkloadState
from sluice.state.status_builder import StatusBuilder
from sluice.state.tracked_workload import TrackedWorkload
from sluice.state.workload_spec import spec_patch
from sluice.state.workload_view import Draft, WorkloadView

_STRANDED = Cause("Stranded", "Its planned node had no room")
_INCOMPLETE_AFTER = 5.0  # seconds after its latest pod until an incomplete group is worth a warning


@dataclass(slots=True, kw_only=True)
class WorkloadAction(Action):
    view: WorkloadView  # that it was planned on
    status: StatusBuilder | None = None  # the change of status that it writes
    starts: bool = False  # It unsuspends or ungates the work, or must come before that.


class WorkloadPlanner:
    def __init__(
        self, view: WorkloadView, tracked: TrackedWorkload, now: float, dry_runs: DryRuns | None = None
    ) -> None:
        self._view, self._tracked, self._now, self._dry_runs = view, tracked, now, dry_runs
        self._itself = [(WORKLOADS, view.key)]
        self._requeue_at: float | None = None
        self.warnings: list[Event] = []  # of lasting problems, to record whether or not anything is written

    def next_action(self) -> WorkloadAction:
        view = self._view
        action = self._with_workload(view.workload) if view.workload else self._without_workload()
        self.warnings += [warning for due_at, warning in warnings.of_pods(view) if self._due(due_at)]
        if action is None:
            writes = unreadable.report(view.obj, self._tracked.unreadable, self._now) if view.obj else []
            if not writes and isinstance(view.job, JobWithStatus):
                writes = list(view.job.status_writes().writes)
            action = self._action(writes, low_priority=bool(writes))
        action.requeue_at = self._requeue_at
        return action

    def _with_workload(self, workload: Workload) -> WorkloadAction | None:
        view = self._view
        status = StatusBuilder(view, workload, self._tracked.state, self._now)
        if view.chain and resizing.is_retired(view):
            action = self._of_job(JobWrites(resizing.retire(status)))
        elif view.chain and (first := self._of_job(resizing.of_other_slices(status, self._tracked))):
            action = first
        elif workload.metadata.deletion_timestamp:
            action = self._while_deleted(workload)
        elif view.orphaned and not view.work.active:
            action = self._when_orphaned(status)
        else:
            self.warnings += warnings.name_conflicts(view, workload)
            self.warnings += warnings.refused_priority(view, workload)
            self.warnings += warnings.ignored_checkpoint(view, self._now)
            action = (
                self._stop(workload)
                or self._update_spec(workload)
                or self._update_pod_changes(workload)
                or (self._resize(status) if view.elastic else None)
                or self._advance(status)
                or self._clean_up(workload)
                or self._of_job(terminate_pods(status.stranded, _STRANDED, self._now))
                or self._start(status)
                or self._retire(status)
                or self._report(status)
            )
        if status.wake_at is not None:
            self._due(status.wake_at)
        return action

    def _due(self, moment: float) -> bool:
        """Whether the time has come. If not, the Workload is planned again then."""
        if moment > self._now:
            self._requeue_at = min(moment, self._requeue_at or math.inf)
        return moment <= self._now

    def _action(
        self, writes: Sequence[Write], events: Sequence[Event] = (), **options: Any
    ) -> WorkloadAction:
        return WorkloadAction(writes, events, view=self._view, **options)

    def _of_job(
        self, actions: JobWrites, confirm: Sequence[tuple[Resource, Key]] = (), starts: bool = False
    ) -> WorkloadAction | None:
        self.warnings += [event for event in actions.events if event.warning]
        events = [event for event in actions.events if not event.warning]
        if not actions.writes:
            return None
        return self._action(actions.writes, events, confirm=confirm, starts=starts)

    def _of_status(self, status: StatusBuilder, low_priority: bool = False) -> WorkloadAction | None:
        if not (update := status.update()):
            return None
        return self._action([update], status.events, status=status, low_priority=low_priority)

    def _warn(self, job: GenericJob, message: str) -> None:
        self.warnings.append(Event(job.obj, "ErrWorkloadCompose", message, warning=True, routine=False))

    # Creating and updating the Workload

    def _without_workload(self) -> WorkloadAction | None:
        view, job = self._view, self._view.job
        if action := self._of_job(view.work.clean_up(None), self._itself):
            return action
        if self._tracked.preemption and not (self._tracked.admission or view.adoptable):
            return self._preempt_unadmitted(None)
        if job is None:
            self.warnings += warnings.missing_pod_group(view)
        if job is None or not view.namespace_managed():
            return None
        if job.finished(None):
            late = (pod.load() for pod in job.pods if pod.is_waiting)
            message = warnings.already_finished(view)
            self.warnings += [Event(pod, "WorkloadNameConflict", message, warning=True) for pod in late]
            return None
        if view.suspendable and job.started:
            cause = Cause("NoMatchingWorkload", "Suspended, since it has no admitted Workload")
            if action := self._of_job(job.stop(None, cause, self._now), self._itself):
                return action
        if job.prebuilt:
            self._warn(job, f"Waiting for the prebuilt Workload {view.key.name} to be created")
            return None
        return self._create(job)

    def _create(self, job: GenericJob) -> WorkloadAction | None:
        view = self._view
        try:
            workload = view.draft.workload if view.draft else drafts.compose(view, job)
        except ComposeError as error:
            self._warn(job, f"No Workload can be made: {error}")
            return None
        if workload is None:
            missing = job.incomplete_message() if isinstance(job, ComposableJob) else ""
            if missing and self._due(max(pod.created for pod in job.pods) + _INCOMPLETE_AFTER):
                self._warn(job, f"No Workload is made yet: {missing}")
            return None
        created = Event(job.obj, "CreatedWorkload", f"Created Workload {view.key.name}")
        status = self._initial_status(view.draft) if view.draft else None
        if status and (admitted := initial_status.with_status(workload, status.desired.wire())):
            return self._action([Create(WORKLOADS, admitted)], [created], status=status)
        return self._action([Create(WORKLOADS, workload)], [created])

    def _initial_status(self, draft: Draft) -> StatusBuilder | None:
        """Returns None unless the work may start as soon as its Workload exists."""
        view, workload, tracked = draft.view, draft.view.workload, self._tracked
        # After a try that may have landed, the admission is no longer kept in step with the job.
        if not (workload and tracked.admission) or tracked.sent_at_version is not None:
            return None
        if self._dry_runs and any(self._dry_runs.plan(view, workload, self._now)):
            return None  # Its pods may turn out to differ from those that were admitted.
        status = StatusBuilder(view, workload, tracked.state, self._now)
        transitions.advance(status, tracked)
        return status if status.state is WorkloadState.ADMITTED else None

    def _update_spec(self, workload: Workload) -> WorkloadAction | None:
        view, events = self._view, []
        if not (patch := spec_patch(view, workload)):
            return None
        if view.job and "spec" in patch and "active" not in patch["spec"]:
            events.append(Event(view.job.obj, "UpdatedWorkload", f"Updated Workload {view.key.name}"))
        return self._action([Update(WORKLOADS, view.obj, patch)], events)

    def _update_pod_changes(self, workload: Workload) -> WorkloadAction | None:
        if self._dry_runs is None:
            return None
        plan = self._dry_runs.plan(self._view, workload, self._now)
        if plan.retry_at is not None:
            self._due(plan.retry_at)
        if plan.untried:
            return self._action([], wait_for=partial(self._dry_runs.create, plan.untried, self._now))
        return self._action([Update(WORKLOADS, self._view.obj, plan.patch)]) if plan.patch else None

    def _resize(self, status: StatusBuilder) -> WorkloadAction | None:
        resizing.record_shrinking(status, self._tracked)
        return self._of_status(status) or self._of_job(resizing.follow_job(status, self._tracked))

    def _advance(self, status: StatusBuilder) -> WorkloadAction | None:
        transitions.advance(status, self._tracked)
        return self._of_status(status)

    def _report(self, status: StatusBuilder) -> WorkloadAction | None:
        transitions.report(status, self._tracked)
        return self._of_status(status, low_priority=True)

    # Starting and stopping the work

    def _clean_up(self, workload: Workload) -> WorkloadAction | None:
        view = self._view
        starts = bool(view.job) and view.state is WorkloadState.ADMITTED and not view.started
        return self._of_job(view.work.clean_up(workload), starts=starts)

    def _start(self, status: StatusBuilder) -> WorkloadAction | None:
        view, job, workload = self._view, self._view.job, status.workload
        admission = workload.status.admission
        may_start = view.state is WorkloadState.ADMITTED and not view.find_true(DEACTIVATION_TARGET)
        if not (job and admission and may_start and job.is_held):
            return None
        if view.worker and not view.suspendable:
            return None  # Its pods run on the worker, and stay gated here.
        names = {name for entry in admission.pod_set_assignments for name in entry.flavors.values()}
        flavors = {name: flavor for name in names if (flavor := view.flavor(name))}
        if missing := names - flavors.keys():
            self._warn(job, f"No more pods can start until ResourceFlavor {min(missing)} exists again")
            return None
        if refusal := priority_classes.of_new_pods(view, workload):
            self._warn(job, f"No more pods can start until one is replaced. {refusal}")
            return None
        try:
            added = injections(workload, flavors)
            if view.elastic:
                resizing.limit(view, workload, added)
            topology_assignment.pin(view, added, self._now)
            reserved_nodes.keep_off(view, added)
            return None if status.no_room else self._of_job(job.start(workload, added), starts=True)
        except ConflictError as error:
            if job.active:
                self._warn(job, f"A pod cannot start: {error}")
                return None
            status.finish(Cause("FailedToStart", f"It cannot start: {error}"))
            return self._of_status(status)

    def _stop(self, workload: Workload) -> WorkloadAction | None:
        view, job, tracked = self._view, self._view.job, self._tracked
        reserved = workload.status.admission is not None
        if reserved and (evicted := view.find_true(EVICTED)):
            if view.external and is_controlled_by(view.obj, external_kinds(view.configuration)):
                return None  # Its controller suspends it. A pod that was deleted first could make it fail.
            cause = Cause(f"WorkloadEvictedDueTo{evicted.reason}", evicted.message)
            restarts_owners = view.eviction and view.eviction.policy.restarts_owners
            by_owners = job and not view.suspendable and restarts_owners
            if by_owners and (writes := bind_timeout.suspend_owners(view)) is not None:
                return self._of_job(JobWrites(writes))
            if isinstance(job, SuspendableJob) and timeouts.must_fail(view):
                return self._of_job(job.fail(workload, cause, self._now))
            return self._of_job(view.work.stop(workload, cause, self._now))
        if job and view.suspendable and view.state is WorkloadState.FINISHED and job.finished(workload):
            if view.keeps_pods:
                return self._preempt_unadmitted(workload)
            # Workers and parameter servers never exit by themselves, and would hold the quota for ever.
            cause = Cause("WorkloadFinished", f"Deleted, since its {job.resource.kind} has ended")
            return self._of_job(job.stop(workload, cause, self._now), [(job.resource, job.record.key)])
        if job and view.suspendable and job.started and not (reserved and view.find_true(ADMITTED)):
            cause = Cause("NotAdmitted", "Suspended, since its Workload is not admitted")
            return self._of_job(job.stop(workload, cause, self._now), self._itself)
        if tracked.preemption and not (reserved or tracked.admission or view.adoptable):
            return self._preempt_unadmitted(workload)
        return None

    def _preempt_unadmitted(self, workload: Workload | None) -> WorkloadAction | None:
        """Carries out a preemption of pods that have no admission which could be evicted."""
        if self._tracked.preemption is None:
            return None
        preemptor = transitions.describe_preemptor(self._view, self._tracked.preemption)
        cause = Cause("WorkloadEvictedDueToPreempted", f"Preempted by {preemptor}")
        return self._of_job(self._view.work.stop(workload, cause, self._now), self._itself)

    # Removing the Workload

    def _remove_finalizer(self) -> list[Write]:
        return with_finalizer(WORKLOADS, self._view.obj, keys.IN_USE, False)

    def _while_deleted(self, workload: Workload) -> WorkloadAction | None:
        view, job = self._view, self._view.job
        if job and not isinstance(job, JobWithoutFinalizer):
            stop = job.stop_for_deleted_workload if isinstance(job, JobWithCustomDelete) else job.stop
            cause = Cause("WorkloadDeleted", "Its Workload was deleted")
            if action := self._of_job(stop(workload, cause, self._now)):
                return action
        if action := self._of_job(view.work.clean_up(workload)):
            return action
        if view.work.active and not isinstance(job, JobWithoutFinalizer):
            return self._preempt_unadmitted(workload)
        gone = [Event(job.obj, "DeletedWorkload", f"Workload {view.key.name} was deleted")] if job else []
        return self._of_job(JobWrites(self._remove_finalizer(), gone))

    def _when_orphaned(self, status: StatusBuilder) -> WorkloadAction | None:
        view = self._view
        if action := self._of_job(view.work.clean_up(view.workload)):
            return action
        if view.references:
            # An owner that the store has never seen may only be newer than its watch.
            unseen = [
                (kind, key) for kind, key, uid in view.references if kind and not view.store.deleted(uid)
            ]
            return self._action(self._remove_finalizer() or [Delete(WORKLOADS, view.obj)], confirm=unseen)
        if view.state is not WorkloadState.FINISHED:
            status.finish(Cause("OwnerNotFound", "The work that it was made for is gone"))
        return self._of_status(status) or self._retire(status)

    def _retire(self, status: StatusBuilder) -> WorkloadAction | None:
        """Applies the retention policies, once nothing runs."""
        view, job = self._view, self._view.job
        retention = view.configuration.object_retention_policies.workloads
        if finished := view.find_true(FINISHED):
            if view.work.active:
                return None
            if writes := self._remove_finalizer():
                return self._action(writes)
            may_go_on = view.suspendable or finished.reason not in ("Succeeded", "Failed")
            if job and may_go_on and not job.finished(None):
                return None  # The Workload would be made again, and start or fail again.
            kept = retention.after_finished
            expired = kept is not None and self._due(status.since(FINISHED) + kept)
            return self._action([Delete(WORKLOADS, view.obj)]) if expired else None
        kept = retention.after_deactivated_by_kueue
        by_sluice = view.eviction and view.eviction.deactivated_by_sluice
        deactivated = by_sluice and not status.workload.spec.active
        if not deactivated or kept is None or view.work.active or not self._due(status.since(EVICTED) + kept):
            return None
        resource, obj = (job.resource, job.obj) if job else (WORKLOADS, view.obj)
        writes = job.remove() if isinstance(job, JobWithCustomDelete) else [Delete(resource, obj)]
        event = Event(obj, "Deleted", f"Deleted {kept:g} s after its Workload was deactivated", routine=False)
        return self._of_job(JobWrites(writes, [event]), self._itself)
