"""The next write that a Workload and its work need. Called again after each, until there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED
from sluice.api.resources import WORKLOADS, Resource
from sluice.api.workload import Workload
from sluice.api.writes import Create, Delete, Event, Update, Write, with_finalizer
from sluice.controllers.workload import bind_timeout, pod_warnings, timeouts, topology_assignment, transitions
from sluice.controllers.workload.dry_runs import DryRuns, pod_of, stored_changes
from sluice.controllers.workload.status_builder import StatusBuilder
from sluice.jobs.injection import ConflictError, injections
from sluice.jobs.interface import Actions, Cause, ComposeError, GenericJob, terminate
from sluice.jobs.new_workload import WorkloadPriority, execution_limit, new_workload
from sluice.jobs.protocols import (
    AdoptableJob,
    ComposableJob,
    JobWithCustomDelete,
    JobWithoutFinalizer,
    JobWithStatus,
    SuspendableJob,
)
from sluice.scheduler.types import Key
from sluice.state import unreadable
from sluice.state.execution_time import execution_time
from sluice.state.workload_info import defaulted_spec
from sluice.state.workload_spec import priority_of, spec_patch
from sluice.state.workload_sync import WorkloadRecord
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import labels_of

_ARRIVAL_PATIENCE = 5.0  # seconds after its latest pod until an incomplete group is worth a warning


@dataclass(frozen=True, slots=True)
class WorkloadAction:
    writes: Sequence[Write] = ()
    events: Sequence[Event] = ()
    # Read live first. Watches of different kinds lag each other, and this step cannot be undone.
    confirm: Sequence[tuple[Resource, Key]] = ()
    status: StatusBuilder | None = None  # the change of status that it writes
    report: bool = False  # it only says why the Workload waits
    starts: bool = False  # it lets the work run
    dry_runs: Sequence[Obj] = ()  # pods to try out, in a step with no writes


class WorkloadPlanner:
    def __init__(
        self,
        view: WorkloadView,
        account: WorkloadRecord,
        preemptor: tuple[str, str],
        now: float,
        dry_runs: DryRuns | None = None,
    ) -> None:
        self._dry_runs = dry_runs
        self._view, self._account, self._preemptor, self._now = view, account, preemptor, now
        self._itself = [(WORKLOADS, view.key)]
        self.problems: list[Event] = []  # lasting ones, found on the way
        self.wake_at: float | None = None

    def next_step(self) -> WorkloadAction | None:
        step, job = self._workload_step(), self._view.job
        for due_at, warning in pod_warnings.of_pods(self._view):
            if due_at <= self._now:
                self.problems.append(warning)
            else:
                self._wake(due_at)
        if step:
            return step
        writes = (
            unreadable.report(self._view.obj, self._account.unreadable, self._now) if self._view.obj else []
        )
        writes = writes or list(job.report().writes if isinstance(job, JobWithStatus) else ())
        return WorkloadAction(writes, report=True) if writes else None

    def _wake(self, moment: float | None) -> None:
        if moment is not None:
            self.wake_at = min(moment, self.wake_at or math.inf)

    def _workload_step(self) -> WorkloadAction | None:
        workload = self._view.workload
        if workload is None:
            return self._without_workload()
        if workload.metadata.deletion_timestamp:
            return self._while_deleted(workload)
        if self._view.orphaned and not self._view.work.active:
            return self._when_orphaned(workload)
        self._name_outsiders(workload)
        status = StatusBuilder(self._view, workload, self._now)
        step = (
            self._stop(workload)
            or self._follow_work(workload)
            or self._follow_dry_runs(workload)
            or self._advance(status)
            or self._step(self._view.work.tidy(workload))
            or self._step(
                terminate(status.stranded, Cause("Stranded", "Its planned node had no room"), self._now)
            )
            or self._start(status)
            or self._retire(status)
            or self._report(status)
        )
        self._wake(status.wake_at)
        return step

    def _step(self, actions: Actions, confirm: Sequence[tuple[Resource, Key]] = ()) -> WorkloadAction | None:
        self.problems += [event for event in actions.events if event.warning]
        news = [event for event in actions.events if not event.warning]
        return WorkloadAction(actions.writes, news, confirm) if actions.writes else None

    def _problem(self, job: GenericJob, message: str) -> None:
        self.problems.append(Event(job.obj, "ErrWorkloadCompose", message, warning=True, routine=False))

    def _without_workload(self) -> WorkloadAction | None:
        view, job = self._view, self._view.job
        if step := self._step(view.work.tidy(None), self._itself):
            return step
        if self._account.preempt and not (isinstance(job, AdoptableJob) and job.adoptable):
            return self._stop_strays(None)
        for pod in view.work.pods if job is None else ():
            if pod.waits and pod.gang == view.key.name:
                message = f"Waiting for PodGroup {labels_of(pod.load())[keys.POD_GROUP]} to be created"
                self.problems.append(Event(pod.load(), "PodGroupNotFound", message, warning=True))
        if job is None or not view.in_scope():
            return None
        if job.outcome(None):
            message = f"Workload {view.key.name} has finished: delete its pods, or use another name"
            late = (pod.load() for pod in job.pods if pod.waits)
            self.problems += [Event(pod, "WorkloadNameConflict", message, warning=True) for pod in late]
            return None
        if isinstance(job, SuspendableJob) and job.started:
            cause = Cause("NoMatchingWorkload", "Suspended, since it has no admitted Workload")
            if step := self._step(job.stop(None, cause, self._now), self._itself):
                return step
        if job.prebuilt:
            self._problem(job, f"Waiting for the prebuilt Workload {view.key.name} to be created")
            return None
        return self._create(job)

    def _create(self, job: GenericJob) -> WorkloadAction | None:
        try:
            pod_sets = job.pod_sets()
        except ComposeError as error:
            self._problem(job, f"No Workload can be made: {error}")
            return None
        if pod_sets is None:
            self._name_shortfall(job)
            return None
        # With a class that does not exist it is made all the same, to say so in its condition.
        priority = priority_of(self._view, job, pod_sets)
        copied = self._view.configuration.integrations.label_keys_to_copy
        limit = execution_time(self._view, job.queue, execution_limit(job.obj))
        workload = new_workload(
            job,
            pod_sets,
            priority if isinstance(priority, WorkloadPriority) else WorkloadPriority(),
            copied,
            limit,
        )
        created = Event(job.obj, "CreatedWorkload", f"Created Workload {self._view.key.name}")
        return WorkloadAction([Create(WORKLOADS, workload)], [created])

    def _name_shortfall(self, job: GenericJob) -> None:
        if isinstance(job, ComposableJob) and (shortfall := job.shortfall()):
            overdue_at = max(pod.created for pod in job.pods) + _ARRIVAL_PATIENCE
            if overdue_at <= self._now:
                self._problem(job, f"No Workload is made yet: {shortfall}")
            else:
                self._wake(overdue_at)

    def _while_deleted(self, workload: Workload) -> WorkloadAction | None:
        view, job = self._view, self._view.job
        if job and not isinstance(job, JobWithoutFinalizer):
            cause = Cause("WorkloadDeleted", "Its Workload was deleted")
            stop = job.abandon if isinstance(job, JobWithCustomDelete) else job.stop
            if step := self._step(stop(workload, cause, self._now)):
                return step
        if step := self._step(view.work.tidy(workload)):
            return step
        if view.work.active and not isinstance(job, JobWithoutFinalizer):
            return self._stop_strays(workload) if self._account.preempt else None
        gone = [Event(job.obj, "DeletedWorkload", f"Workload {view.key.name} was deleted")] if job else []
        return self._step(Actions(with_finalizer(WORKLOADS, view.obj, keys.IN_USE, False), gone))

    def _when_orphaned(self, workload: Workload) -> WorkloadAction | None:
        view = self._view
        doubtful = [(kind, key) for kind, key, uid in view.references if kind and not view.store.deleted(uid)]
        if step := self._step(view.work.tidy(workload)):
            return step
        if view.references:
            unheld = with_finalizer(WORKLOADS, view.obj, keys.IN_USE, False)
            return WorkloadAction(unheld or [Delete(WORKLOADS, view.obj)], confirm=doubtful)
        status = StatusBuilder(view, workload, self._now)
        if not view.holding(FINISHED):
            status.finish(Cause("OwnerNotFound", "The work that it was made for is gone"))
        step = _status_step(status) or self._retire(status)
        self._wake(status.wake_at)
        return step

    def _name_outsiders(self, workload: Workload) -> None:
        """Work that names this Workload and cannot have it would otherwise wait in silence."""
        view, job = self._view, self._view.job
        served = {job.record.uid, *(owner["uid"] for owner in job.owners())} if job else set()
        message = f"Workload {view.key.name} belongs to other work"
        if (finished := view.holding(FINISHED)) and finished.reason in ("Succeeded", "Failed"):
            served = {owner.uid for owner in workload.metadata.owner_references}
            message = f"Workload {view.key.name} has finished: delete its pods, or use another name"
        members = bool(
            job and not (finished or isinstance(job, SuspendableJob)) and job.record not in view.work.pods
        )
        waiting = [
            pod for pod in view.work.pods if pod.waits and pod.managed and not members and not pod.gang
        ]
        for record in (*(record for _, record in view.owners if not record.deleting), *waiting):
            if record.uid not in served and not view.orphaned:
                self.problems.append(Event(record.load(), "WorkloadNameConflict", message, warning=True))

    def _stop(self, workload: Workload) -> WorkloadAction | None:
        view, job = self._view, self._view.job
        reserved = workload.status.admission is not None
        if reserved and (evicted := view.holding(EVICTED)):
            cause = Cause(f"WorkloadEvictedDueTo{evicted.reason}", evicted.message)
            by_owners = (
                evicted.reason in (topology_assignment.PLACEMENT_FAILED, "NodeFailures")
                and job
                and not isinstance(job, SuspendableJob)
            )
            if by_owners and (writes := bind_timeout.suspend_owners(view)) is not None:
                return self._step(Actions(writes))
            if isinstance(job, SuspendableJob) and timeouts.must_fail(view):
                return self._step(job.fail(workload, cause, self._now))
            return self._step(view.work.stop(workload, cause, self._now))
        if isinstance(job, SuspendableJob) and view.holding(FINISHED) and job.outcome(workload):
            return self._stop_leftovers(workload, job)
        admitted = reserved and view.holding(ADMITTED)
        if isinstance(job, SuspendableJob) and job.started and not admitted:
            cause = Cause("NotAdmitted", "Suspended, since its Workload is not admitted")
            return self._step(job.stop(workload, cause, self._now), self._itself)
        if (
            not reserved
            and not self._account.admit
            and self._account.preempt
            and not (isinstance(job, AdoptableJob) and job.adoptable)
        ):
            return self._stop_strays(workload)
        return None

    def _stop_leftovers(self, workload: Workload, job: SuspendableJob) -> WorkloadAction | None:
        """Workers and parameter servers never exit by themselves, and would hold the quota for ever."""
        if job.keeps_pods:
            return self._stop_strays(workload) if self._account.preempt else None
        cause = Cause("WorkloadFinished", f"Deleted, since its {job.resource.kind} has ended")
        return self._step(job.stop(workload, cause, self._now), [(job.resource, job.record.key)])

    def _stop_strays(self, workload: Workload | None) -> WorkloadAction | None:
        cause = Cause("WorkloadEvictedDueToPreempted", f"Preempted by {self._preemptor[0]}")
        return self._step(self._view.work.stop(workload, cause, self._now), self._itself)

    def _follow_work(self, workload: Workload) -> WorkloadAction | None:
        view = self._view
        if not (patch := spec_patch(view, workload)):
            return None
        told = view.job and "spec" in patch and "active" not in patch["spec"]
        events = (
            [Event(view.job.obj, "UpdatedWorkload", f"Updated Workload {view.key.name}")]
            if view.job and told
            else []
        )
        return WorkloadAction([Update(WORKLOADS, view.obj, patch)], events)

    def _follow_dry_runs(self, workload: Workload) -> WorkloadAction | None:
        """Before any admission is written. Only where nodes or taints decide is it worth the requests."""
        view, job, known = self._view, self._view.job, self._dry_runs
        waits = not (workload.status.admission or view.holding(FINISHED))
        if not (known and waits and isinstance(job, SuspendableJob) and not job.prebuilt):
            return None
        if not (view.may_be_placed or any(flavor.spec.node_taints for flavor in view.queue_flavors)):
            return None
        try:
            stored = stored_changes(workload)
            pods = {
                s.name: pod_of(view.key.namespace, s.template, defaulted_spec(view, s))
                for s in workload.spec.pod_sets
            }
        except ValueError:  # the Workload is held, with this as its reason
            return None
        wanted = {}
        for name, pod in pods.items():
            if (result := known.get(pod, self._now)) is None:
                return WorkloadAction(
                    dry_runs=[pod for pod in pods.values() if not known.get(pod, self._now)]
                )
            self._wake(result.expires_at if result.transient else None)
            if changes := stored.get(name) if result.transient else result.changes:
                wanted[name] = changes
        patch = {
            "metadata": {"annotations": {keys.POD_CHANGES: orjson.dumps(wanted).decode() if wanted else None}}
        }
        return None if wanted == stored else WorkloadAction([Update(WORKLOADS, view.obj, patch)])

    def _advance(self, status: StatusBuilder) -> WorkloadAction | None:
        transitions.advance(status, self._account, self._preemptor)
        return _status_step(status)

    def _start(self, status: StatusBuilder) -> WorkloadAction | None:
        view, job, workload = self._view, self._view.job, status.workload
        admission = workload.status.admission
        leaving = (
            view.holding(EVICTED) or view.holding(FINISHED) or view.holding(conditions.DEACTIVATION_TARGET)
        )
        if job is None or admission is None or leaving or not view.holding(ADMITTED) or not job.holds_back:
            return None
        names = {name for entry in admission.pod_set_assignments for name in entry.flavors.values()}
        flavors = {name: flavor for name in names if (flavor := view.flavor(name))}
        if missing := names - flavors.keys():
            self._problem(job, f"No more pods can start until ResourceFlavor {min(missing)} exists again")
            return None
        try:
            added = injections(workload, flavors)
            topology_assignment.pin(view, workload, added, self._now)
            step = None if status.no_room else self._step(job.start(workload, added))
            return replace(step, starts=True) if step else None
        except ConflictError as error:
            if job.active:
                self._problem(job, f"A pod cannot start: {error}")
                return None
            status.finish(Cause("FailedToStart", f"It cannot start: {error}"))
            return _status_step(status)

    def _retire(self, status: StatusBuilder) -> WorkloadAction | None:
        view, retention = self._view, self._view.configuration.object_retention_policies.workloads
        if finished := view.holding(FINISHED):
            if view.work.active:
                return None
            if unheld := with_finalizer(WORKLOADS, view.obj, keys.IN_USE, False):
                return WorkloadAction(unheld)
            ran_its_course = finished.reason in ("Succeeded", "Failed")
            if (
                view.job
                and (isinstance(view.job, SuspendableJob) or not ran_its_course)
                and not view.job.outcome(None)
            ):
                return None  # it would be made again, and start or fail again
            if retention.after_finished is not None and status.due(
                status.since(FINISHED) + retention.after_finished
            ):
                return WorkloadAction([Delete(WORKLOADS, view.obj)])
            return None
        evicted, kept = view.holding(EVICTED), retention.after_deactivated_by_kueue
        by_sluice = (
            evicted and evicted.reason.startswith("DeactivatedDueTo") and not status.workload.spec.active
        )
        if (
            by_sluice
            and kept is not None
            and not view.work.active
            and status.due(status.since(EVICTED) + kept)
        ):
            message = f"Deleted {kept:g} s after its Workload was deactivated"
            about = view.job.obj if view.job else view.obj
            writes: list[Write] = [Delete(view.job.resource if view.job else WORKLOADS, about)]
            if isinstance(view.job, JobWithCustomDelete):
                writes = view.job.remove()
            return self._step(
                Actions(writes, [Event(about, "Deleted", message, routine=False)]), self._itself
            )
        return None

    def _report(self, status: StatusBuilder) -> WorkloadAction | None:
        transitions.report(status, self._account)
        return _status_step(status, report=True)


def _status_step(status: StatusBuilder, *, report: bool = False) -> WorkloadAction | None:
    update = status.update()
    return WorkloadAction([update], status.events, status=status, report=report) if update else None
