"""The way to the scheduler's queues and quota. Giving it an object twice is harmless, and any order will do."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain

from sluice.scheduler import types
from sluice.scheduler.allowance import StepAllowance
from sluice.scheduler.cache.hierarchy import absent
from sluice.scheduler.cache.local_queue import Counters
from sluice.scheduler.cache.records import CohortError
from sluice.scheduler.config_events import ConfigEvents
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.decisions import (
    Admit,
    BudgetReport,
    Changes,
    CohortReport,
    Decision,
    Move,
    NodeReservationReport,
    QueueReport,
    QueueUsage,
)
from sluice.scheduler.diagnosis import detail
from sluice.scheduler.failures import Failures
from sluice.scheduler.flavorassigner.repair import PlacementRepair
from sluice.scheduler.heap import SortKey
from sluice.scheduler.loop import SchedulingLoop
from sluice.scheduler.nodes.booked_capacity import BookedCapacity
from sluice.scheduler.nodes.booking import ReservedNodes
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import AssumedPod
from sluice.scheduler.quantity import millis
from sluice.scheduler.reviews.moves import MoveReview
from sluice.scheduler.reviews.node_reservations import NodeReservationReview
from sluice.scheduler.selectors import Labels
from sluice.scheduler.snapshot import Snapshot
from sluice.scheduler.spare_pods import SplitWorkloads
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import BUILT_IN_QUEUES, AdmissionInfo, Key, MoveLog, Reservation, WorkloadInfo
from sluice.scheduler.unsent_admissions import UnsentAdmissions


class Scheduler:
    """Give it objects, then call `schedule`. Call that again while it is `busy`, and when `wake_at` has come."""

    def __init__(self, settings: types.SchedulerSettings, nodes: NodeCache | None = None) -> None:
        self.settings = settings
        self._context = context = SchedulerContext(settings, nodes or NodeCache())
        self._cache, self._assumed_pods = context.cache, context.assumed_pods
        self._reasons = context.reporter.reasons
        self._loop = SchedulingLoop(context)
        self._config = ConfigEvents(context, self._loop)
        self._hierarchy, self._workloads = self._config.hierarchy, self._config.workload_events
        self._budget_review = self._config.budget_review
        self._reservation_review = NodeReservationReview(
            context.assumed_pods, context.queues, self._hierarchy
        )
        self._moves, self._move_review = context.moves, MoveReview(context, self._hierarchy)
        self._failures = Failures(context, self._hierarchy)
        self._unsent = UnsentAdmissions(context, self._hierarchy, self._workloads)
        self._split = SplitWorkloads(context.cache, self._workloads)
        # The caller keeps these two up to date. `busy` and `wake_at` then tell whether a change concerns anybody.
        self.nodes = context.assumed_pods.node_cache
        self.bookings = BookedCapacity(self.nodes)

    def snapshot(self) -> Snapshot:
        """It can be taken between any two calls, and only copies references."""
        self._hierarchy.rebuild()
        return Snapshot.take(
            self._cache, self._hierarchy, self._assumed_pods, self.bookings, self._reservation_review.specs()
        )

    # Decisions

    def schedule(self, now: float, steps: int = 250) -> list[Decision]:
        """Takes about so many `steps` at most. A step is about one try of one workload."""
        self._failures.retry(now)
        self._cache.trim_retained()
        self._reservation_review.run(now)
        self._hierarchy.rebuild()
        self._budget_review.run(now)
        try:
            self._loop.run(now, steps, self._move_review)
        except CohortError as error:
            self._context.decisions.append(self._failures.stop(error.root, error.__cause__ or error, now))
        decisions = self._unsent.filter(self._context.decisions, now)
        for decision in decisions:
            if isinstance(decision, Admit):
                self._draw_bookings(decision.key)
        decisions += self._budget_review.take_drains() + self._reservation_review.take_drains()
        return self._split.about_whole(decisions)

    def catch_up(self, now: float) -> Steps[None]:
        """Brings the order of the queues up to date, as `schedule` would, but decides nothing."""
        self._reservation_review.run(now)
        self._hierarchy.rebuild()
        self._budget_review.run(now)
        for _ in range(2):  # The first round may only finish ageing to an earlier time.
            while not self._context.queues.catch_up(now, StepAllowance(left=100)):
                yield

    def rescore_wfp_lazily(self) -> None:
        """From now on, `wake_at` leaves out the times at which nothing but the WFP order may change."""
        self._context.queues.wakes_to_rescore = False

    @property
    def unsent_admissions(self) -> Collection[Key]:
        """The workloads that it has admitted, but that `schedule` has not returned yet."""
        return self._unsent.admissions.keys()

    @property
    def busy(self) -> bool:
        """Whether `schedule` has more to do right now."""
        has_work = self._context.reporter.busy or self._context.queues.busy or self._budget_review.busy
        has_work = has_work or self._reservation_review.busy or self._move_review.busy
        return bool(has_work or self._hierarchy.detached or self._unsent.admissions)

    @property
    def wake_at(self) -> float | None:
        """When `schedule` will have more to do, even if nothing changes."""
        reviews = self._budget_review, self._reservation_review, self._move_review
        timers = self._context.reporter, self._failures, *reviews
        times = *self._context.queues.wake_times, *(each.wake_at for each in timers)
        return min((time for time in times if time is not None), default=None)

    @property
    def is_backing_off(self) -> bool:
        """Whether the last call put off some tries only to save work. `wake_at` covers the end of that."""
        return self._context.queues.is_backing_off(self._context.now)

    def is_waiting_for_pod(self, preemptor: Key, uid: str) -> bool:
        """Returns whether this workload still waits for that pod to leave its node."""
        entry = self._cache.pending.get(preemptor)
        return bool(entry and entry.preemption and uid in entry.preemption.assignment.awaited)

    def cancel_pod_preemption(self, uids: Collection[str]) -> None:
        """Takes back a `PreemptPods`, or a part of one: nobody is going to delete these pods."""
        self._assumed_pods.expect_to_stay(uids)

    def pod_bound(self, key: Key, pod_set: str, node: str) -> None:
        """Call it as soon as the node cache has the pod, which would else count twice until the next `reserve`."""
        self._assumed_pods.pod_bound(key, pod_set, node)

    def repair_placement(
        self, workload: WorkloadInfo, admission: AdmissionInfo, replaceable: Mapping[str, Collection[int]]
    ) -> AdmissionInfo | str:
        """Returns the admission with a good node for each `replaceable` rank, or why there is none. It changes nothing.

        `replaceable` has, by pod set, the ranks that no pod is pinned to or whose node has failed.
        """
        reservation, workload = self.reservation(workload.key), self._with_bookings(workload)
        repair = PlacementRepair(
            self._assumed_pods,
            self._hierarchy,
            workload,
            admission,
            replaceable,
            self.reserved_from(workload.key),
        )
        return repair.run(reservation.pods if reservation else ())

    # Configuration

    def set_flavor(self, flavor: types.FlavorInfo) -> None:
        self._hierarchy.set_flavor(flavor.name, flavor)

    def remove_flavor(self, name: str) -> None:
        self._hierarchy.set_flavor(name, None)

    def set_cohort(self, cohort: types.CohortInfo) -> None:
        self._hierarchy.set_cohort(cohort.name, cohort)

    def remove_cohort(self, name: str) -> None:
        self._hierarchy.set_cohort(name, None)

    def set_queue(self, spec: types.ClusterQueueInfo) -> None:
        self._config.set_queue(spec.name, spec)

    def remove_queue(self, name: str) -> None:
        self._config.set_queue(name, None)

    def restore_retained(self, name: str, amounts: Mapping[types.FlavorResource, int]) -> None:
        """Takes what a queue with a quota share held without borrowing, before a restart."""
        if (queue := self._hierarchy.queues.get(name)) and queue.spec.quota_share is not None:
            self._cache.retain(queue, amounts)

    def build_cohorts(self) -> None:
        """Applies the edits so far. That happens anyway when needed, but work that is enqueued later is sorted once."""
        self._hierarchy.rebuild()

    def timing(self, queue: str) -> types.Timing:
        return self._hierarchy.spec_of(queue).timing

    def set_local_queue(self, spec: types.LocalQueueInfo) -> None:
        self._config.set_local_queue(spec)

    def remove_local_queue(self, key: Key) -> None:
        self._config.remove_local_queue(key)

    def set_namespace(self, name: str, labels: Labels) -> None:
        self._config.set_namespace(name, labels)

    def remove_namespace(self, name: str) -> None:
        self._config.set_namespace(name, {})

    # Workloads

    def enqueue(self, workload: WorkloadInfo) -> None:
        """Makes the workload pending, and releases any quota that it held."""
        workload = self._with_bookings(workload)
        if not self._unsent.has(workload):  # the caller cannot know of that admission yet
            self._unsent.forget(workload.key)
            self._split.remove_spare(workload.key)
            self._workloads.set_pending(workload)
            self._moves.note(workload)
            self._draw_bookings(workload.key)

    def reserve(self, workload: WorkloadInfo, reservation: Reservation) -> None:
        """Charges the workload this quota, whether or not there is room. This also confirms an `Admit`."""
        self._unsent.forget(workload.key)
        self._split.set_admitted(self._with_bookings(workload), reservation)
        self._moves.note(workload)
        self._draw_bookings(workload.key)

    def remove(self, key: Key) -> None:
        self._unsent.forget(key)
        self._split.remove_spare(key)
        self._workloads.remove(key)
        self._draw_bookings(key)

    def reservation(self, key: Key) -> Reservation | None:
        admitted = self._cache.admitted.get(key)
        return self._split.whole_reservation(admitted) if admitted else None

    def charged(self, key: Key) -> tuple[WorkloadInfo, Reservation] | None:
        admitted = self._cache.admitted.get(key)
        return (admitted.workload, self._split.whole_reservation(admitted)) if admitted else None

    def workload(self, key: Key) -> WorkloadInfo | None:
        record = self._cache.find(key)
        return record.workload if record else None

    def bookings_changed(self, key: Key) -> bool:
        """Whether the room that is booked for a workload has changed since the scheduler was given it."""
        workload = self.workload(key)
        return workload is not None and workload.bookings != self._with_bookings(workload).bookings

    def _with_bookings(self, workload: WorkloadInfo) -> WorkloadInfo:
        """Returns the workload with the room that its ProvisioningRequests have booked by now."""
        if not workload.provisioning_requests:
            return workload
        booked = chain.from_iterable(map(self.bookings.pod_keys, workload.provisioning_requests))
        return replace(workload, bookings=tuple(booked))

    def _draw_bookings(self, key: Key) -> None:
        """Planned pods take room on the nodes themselves, so a booking must not hold room for them as well."""
        admitted = self._cache.admitted.get(key)
        if admitted and (requests := admitted.workload.provisioning_requests):
            planned = [AssumedPod(key, pod.pod_set, pod.rank) for pod in admitted.reservation.planned_pods]
            self.bookings.plan(key, requests, planned)
        else:
            self.bookings.release_planned(key)

    # Reports

    def end_times(self) -> list[tuple[WorkloadInfo, float]]:
        """Returns the workloads that the caller knows to hold quota, each with the time by which it will end."""
        admitted, unsent = self._cache.admitted, self._unsent.admissions
        return [(each.workload, each.ends_at) for key, each in admitted.items() if key not in unsent]

    def pending_reason(self, key: Key) -> tuple[str, str] | None:
        """Returns the current reason and message of a pending workload."""
        self._hierarchy.rebuild()
        entry = self._cache.pending.get(key)
        return self._reasons.explain(entry)[:2] if entry else None

    def diagnose(self, key: Key, *, brief: bool = False) -> detail.Diagnosis | None:
        """Returns None unless the workload is pending."""
        self._hierarchy.rebuild()
        if (entry := self._cache.pending.get(key)) is None:
            return None
        if brief:
            return detail.diagnose_briefly(self._reasons, entry)
        return detail.diagnose(self._reasons, self._context.backfill, entry)

    def sort_key(self, key: Key) -> SortKey | None:
        """Returns what orders a pending workload in its queue. Lower goes first."""
        entry = self._cache.pending.get(key)
        return entry.queue.order.sort_key(entry) if entry else None

    def queue_report(self, name: str) -> QueueReport:
        self._hierarchy.rebuild()
        queue = self._hierarchy.queues.get(name)
        if queue is None or name in BUILT_IN_QUEUES:
            return QueueReport(absent(name), Counters().report(False), {}, 0.0, (), {})
        usage = queue.counters.report(active=queue.inactive is None)
        path = tuple(cohort.name for cohort in queue.cohorts) or tuple(filter(None, [queue.spec.cohort]))
        requests, share = dict(queue.pending_requests), queue.weighted_share()
        return QueueReport(queue.inactive, usage, requests, share, path, queue.retained)

    def quota_before_borrowing(self, name: str) -> dict[types.FlavorResource, int] | None:
        """Returns a ClusterQueue's nominal quota, or None if it has no cohort to borrow from."""
        self._hierarchy.rebuild()
        queue = self._hierarchy.queues.get(name)
        return {key: quota.total for key, quota in queue.quotas.items()} if queue and queue.parent else None

    def local_queue_usage(self, key: Key) -> QueueUsage:
        self._hierarchy.rebuild()
        local_queue = self._cache.local_queues.get(key)
        if local_queue is None:
            return Counters().report(False)
        queue = self._config.queue_of(local_queue)
        return local_queue.counters.report(active=queue is not None and queue.inactive is None)

    def cohort_report(self, name: str) -> CohortReport:
        self._hierarchy.rebuild()
        cohort = self._hierarchy.cohorts.get(name)
        if cohort is None:
            return CohortReport((), False, {}, {}, 0, 0.0)
        path = tuple(node.name for node in cohort.ancestors())
        totals = {key: quota.total for key, quota in cohort.quotas.items() if quota.total}
        reserved, admitted = dict(cohort.counters.reserved), cohort.counters.admitted
        return CohortReport(path, bool(cohort.cycle), totals, reserved, admitted, cohort.weighted_share())

    def cohort_names(self) -> list[str]:
        self._hierarchy.rebuild()
        return sorted(self._hierarchy.cohorts)

    def take_changes(self) -> Changes:
        """Returns the objects whose reports may have changed since the last call."""
        self._hierarchy.rebuild()
        changes, self._cache.changes = self._cache.changes, Changes()
        if not changes.queues.isdisjoint(BUILT_IN_QUEUES):  # neither they nor their LocalQueues are objects
            changes.queues.difference_update(BUILT_IN_QUEUES)
            changes.local_queues = {key for key in changes.local_queues if key.name}
        return changes

    # Budgets

    def set_budget(self, spec: types.BudgetInfo, use: types.BudgetUse | None = None) -> None:
        """From `use` on, or from nothing, the scheduler counts what the admitted work uses."""
        self._cache.budgets.set(spec, use)

    def remove_budget(self, name: str) -> None:
        self._cache.budgets.remove(name)

    def budgets_due(self, moment: float) -> list[str]:
        """Returns those that are about to run out or renew, so that the caller can correct their use first."""
        return self._budget_review.due_by(moment)

    def budget_report(self, name: str, now: float) -> BudgetReport | None:
        if (meter := self._cache.budgets.meters.get(name)) is None:
            return None
        meter.advance(millis(now))
        return meter.report()

    def drained_by(self, key: Key) -> str | None:
        """Returns why a budget asks that this workload give its quota back, if one does."""
        refusal = next(filter(None, map(self._cache.budgets.draining, self._split.parts(key))), None)
        return refusal.wait_reason().message if refusal else None

    # NodeReservations

    def set_node_reservation(self, spec: types.NodeReservationInfo) -> None:
        self._reservation_review.set(spec)

    def remove_node_reservation(self, name: str) -> None:
        self._reservation_review.remove(name)

    def node_reservation_report(self, name: str) -> NodeReservationReport | None:
        """Returns None until `schedule` or `catch_up` has seen the latest changes to the reservations."""
        return self._reservation_review.report(name)

    def evicting_reservation(self, key: Key) -> str | None:
        """Returns the name of a reservation that asks for this workload to be evicted, if one does."""
        return next(
            (spec.name for spec in map(self._reservation_review.evicting, self._split.parts(key)) if spec),
            None,
        )

    def reserved_from(self, key: Key) -> ReservedNodes | None:
        """Returns the nodes that further pods of an admitted workload may not use."""
        admitted = self._cache.admitted.get(key)
        return self._assumed_pods.reserved_from(admitted) if admitted else self.nodes.reserved

    def may_meet_reservation(self, key: Key) -> bool:
        """Returns whether an admitted workload could still be running when any reservation starts."""
        admitted, accepted = self._cache.admitted.get(key), self._assumed_pods.node_reservations.accepted
        return admitted is not None and any(admitted.ends_at > each.spec.start for each in accepted.values())

    def has_node_fit(self, flavor: str) -> bool:
        """A flavor has it by its own annotation or topology, or while some of its nodes are reserved."""
        found = self._hierarchy.flavors.get(flavor)
        return found is not None and bool(found.node_fit or found.levels)

    # Defragmentation

    def move_log(self, flavor: str) -> MoveLog:
        return self._moves.log(flavor)

    def restore_moves(self, flavor: str, log: MoveLog) -> None:
        """Takes a log from before a restart. Its plan goes on at the next call of `schedule`."""
        self._moves.restore(flavor, log)

    def due_move(self, key: Key) -> Move | None:
        """Returns the move that this workload is to be stopped for, until it is reserved as evicting."""
        return self._moves.due(key)

    # Admission fair sharing

    def sample_usage(self, now: float) -> None:
        for local_queue in self._cache.local_queues.values():
            if self._config.queue_of(local_queue) is not None:
                local_queue.sample(now)
                self._config.share_changed(local_queue)

    def consumed(self, key: Key) -> tuple[Mapping[str, float], float] | None:
        """Returns a LocalQueue's decayed usage, and when that was sampled."""
        local_queue = self._cache.local_queues.get(key)
        if local_queue is None or local_queue.sampled_at is None:
            return None
        return dict(local_queue.consumed), local_queue.sampled_at

    def restore_consumed(self, key: Key, consumed: Mapping[str, float], updated_at: float | None) -> None:
        """Takes a LocalQueue's usage from before a restart. After the first call, only a newer one counts."""
        local_queue = self._cache.local_queue(key)
        if not local_queue.restored or (updated_at or 0.0) > (local_queue.sampled_at or 0.0):
            local_queue.set_history(dict(consumed), updated_at)
            self._config.share_changed(local_queue)

    def local_queue_share(self, key: Key) -> float:
        local_queue = self._cache.local_queues.get(key)
        return local_queue.share if local_queue else 0.0
