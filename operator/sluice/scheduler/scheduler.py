"""The scheduler's one entrance. Every call is idempotent, and facts may arrive in any order."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from sluice.scheduler.cache.assumed_pods import AssumedPod
from sluice.scheduler.cache.hierarchy import absent
from sluice.scheduler.cache.local_queue import Counters
from sluice.scheduler.cache.records import CohortError
from sluice.scheduler.config_events import ConfigEvents
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.decisions import Admit, Changes, CohortReport, Decision, QueueReport, QueueUsage
from sluice.scheduler.diagnosis.detail import Diagnosis, diagnose, outlines
from sluice.scheduler.failures import Failures
from sluice.scheduler.flavorassigner.repair import PlacementRepair
from sluice.scheduler.loop import SchedulingLoop
from sluice.scheduler.nodes.booked_capacity import BookedCapacity
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.selectors import Labels
from sluice.scheduler.snapshot import copy_records
from sluice.scheduler.types import (
    UNQUEUED,
    AdmissionInfo,
    ClusterQueueInfo,
    CohortInfo,
    FlavorInfo,
    Key,
    LocalQueueInfo,
    Reservation,
    SchedulerSettings,
    Timing,
    WorkloadInfo,
)
from sluice.scheduler.unsent_admissions import UnsentAdmissions


class Scheduler:
    """Tell it facts, then call `schedule`. Call that again while `busy`, and when `wake_at` has come."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self.settings = settings
        self._context = context = SchedulerContext(settings)
        self._loop = SchedulingLoop(context)
        self._config_events = ConfigEvents(context, self._loop)
        self._cache, self._hierarchy, self._workload_events = (
            context.cache,
            self._config_events.hierarchy,
            self._config_events.workload_events,
        )
        self._failures = Failures(context, self._hierarchy)
        self._unsent = UnsentAdmissions(self._cache, self._loop, self._hierarchy, self._workload_events)
        self.bookings = BookedCapacity(self.nodes)
        self._consumers: set[Key] = set()  # the workloads that draw on a booking

    def snapshot(self, queues: Collection[str] | None = None) -> "Scheduler":
        """Returns an independent copy, for forecasts and other what-ifs. Use both on one thread.

        With `queues`, the copy may lack the root cohorts that cannot affect those ClusterQueues. A snapshot can
        be taken between any two calls. It starts an unfinished pass again, from the decisions made so far.
        """
        snapshot = copy_records(self, () if queues is None else self._unrelated_to(queues))
        snapshot._loop.restart_passes()
        return snapshot

    def _unrelated_to(self, names: Collection[str]) -> Iterator[object]:
        """Yields the records of other root cohorts, unless nodes or waitForPodsReady tie those to these queues."""
        queues = self._hierarchy.queues
        wanted = {queues[name].root for name in names if name in queues}
        if not self._hierarchy.is_settled or self.settings.block_until_ready:
            return
        for queue in queues.values():
            if queue.root in wanted and (
                queue.checks_nodes or any(entry.may_be_placed for entry in queue.pending)
            ):
                return
        for root in filter(None, {queue.root for queue in queues.values()} - wanted):
            yield from (root, *root.cohorts, *root.queues)
            for queue in root.queues:
                yield from queue.order.classes.values()

    # Decisions

    def schedule(self, now: float, budget: int = 250) -> list[Decision]:
        """Takes about `budget` steps at most."""
        self._failures.retry(now)
        self._hierarchy.rebuild()
        try:
            decisions = self._loop.schedule(now, budget)
        except CohortError as error:
            if self.settings.virtual:  # a forecast with a cohort missing would be a wrong answer
                raise
            decisions = [
                *self._context.decisions,
                self._failures.stop(error.root, error.__cause__ or error, now),
            ]
        decisions = self._unsent.filter(decisions, now)
        for decision in decisions:
            if isinstance(decision, Admit):
                self._draw_bookings(decision.key)
        return decisions

    @property
    def busy(self) -> bool:
        """Whether `schedule` has more to do right now."""
        return self._loop.busy or self._hierarchy.edited or bool(self._unsent)

    @property
    def wake_at(self) -> float | None:
        """When `schedule` will have more to do, even if no fact changes."""
        times = self._loop.wake_at, self._failures.wake_at
        return min((time for time in times if time is not None), default=None)

    def awaits(self, preemptor: Key, uid: str) -> bool:
        """Whether this workload still waits for that pod to leave its node."""
        entry = self._cache.pending.get(preemptor)
        return (
            entry is not None and entry.preemption is not None and uid in entry.preemption.assignment.awaited
        )

    def spare(self, uids: Collection[str]) -> None:
        """Takes back a `Displace`, or a part of one: nobody is going to delete these pods."""
        self._context.assumed_pods.expect_to_stay(uids)

    def replan(
        self, workload: WorkloadInfo, admission: AdmissionInfo, movable: Mapping[str, Collection[int]]
    ) -> AdmissionInfo | str:
        """The admission with a good place for each `movable` rank, or why there is none. Changes nothing.

        `movable` has, by pod set, the ranks that no pod is pinned to or whose node has failed.
        """
        reservation = self.reservation(workload.key)
        replanning = PlacementRepair(
            self._context.assumed_pods,
            self._hierarchy.flavors,
            self._with_bookings(workload),
            admission,
            movable,
        )
        return replanning.run(reservation.pods if reservation else ())

    # Configuration

    @property
    def nodes(self) -> NodeCache:
        """Feed it like any other fact. `busy` and `wake_at` tell whether a change concerns anybody."""
        return self._context.assumed_pods.node_cache

    def set_flavor(self, flavor: FlavorInfo) -> None:
        self._hierarchy.set_flavor(flavor.name, flavor)

    def remove_flavor(self, name: str) -> None:
        self._hierarchy.set_flavor(name, None)

    def set_cohort(self, cohort: CohortInfo) -> None:
        self._hierarchy.set_cohort(cohort.name, cohort)

    def remove_cohort(self, name: str) -> None:
        self._hierarchy.set_cohort(name, None)

    def set_queue(self, spec: ClusterQueueInfo) -> None:
        self._config_events.set_queue(spec)

    def remove_queue(self, name: str) -> None:
        self._config_events.remove_queue(name)

    def timing(self, queue: str) -> Timing:
        found = self._hierarchy.queues.get(queue)
        return found.spec.timing if found else Timing()

    def set_local_queue(self, spec: LocalQueueInfo) -> None:
        self._config_events.set_local_queue(spec)

    def remove_local_queue(self, key: Key) -> None:
        self._config_events.remove_local_queue(key)

    def set_namespace(self, name: str, labels: Labels) -> None:
        self._config_events.set_namespace(name, labels)

    def remove_namespace(self, name: str) -> None:
        self._config_events.set_namespace(name, None)

    # Workloads

    def submit(self, workload: WorkloadInfo) -> None:
        """It is pending. Quota that it held is released."""
        workload = self._with_bookings(workload)
        if not self._unsent.has(workload):  # the caller cannot know of that admission yet
            self._unsent.forget(workload.key)
            self._workload_events.submit(workload)
            self._draw_bookings(workload.key)

    def reserve(self, workload: WorkloadInfo, reservation: Reservation) -> None:
        """It holds this quota, whether or not there is room. Also confirms an `Admit`."""
        self._unsent.forget(workload.key)
        self._workload_events.reserve(self._with_bookings(workload), reservation)
        self._draw_bookings(workload.key)

    def remove(self, key: Key) -> None:
        self._unsent.forget(key)
        self._workload_events.remove(key)
        self._draw_bookings(key)

    def _with_bookings(self, workload: WorkloadInfo) -> WorkloadInfo:
        """Returns the workload with the room that its ProvisioningRequests have booked by now."""
        if not workload.provisioning_requests:
            return workload
        booked = (key for request in workload.provisioning_requests for key in self.bookings.lent(request))
        return replace(workload, bookings=tuple(booked))

    def _draw_bookings(self, key: Key) -> None:
        """Planned pods occupy nodes themselves, so a booking must not hold room for them as well."""
        admitted = self._cache.admitted.get(key)
        if admitted and (requests := admitted.workload.provisioning_requests):
            planned = [AssumedPod(key, pod.pod_set, pod.rank) for pod in admitted.reservation.slots]
            self.bookings.plan(key, requests, planned)
            self._consumers.add(key)
        elif key in self._consumers:
            self.bookings.plan(key, (), ())
            self._consumers.remove(key)

    def reservation(self, key: Key) -> Reservation | None:
        admitted = self._cache.admitted.get(key)
        return admitted.reservation if admitted else None

    def workload(self, key: Key) -> WorkloadInfo | None:
        record = self._cache.pending.get(key) or self._cache.admitted.get(key)
        return record.workload if record else None

    # Reports

    def holdings(self) -> list[tuple[WorkloadInfo, float]]:
        """The workloads that hold quota, each with the time by which it will have ended."""
        return [
            (admitted.workload, admitted.ends_at)
            for admitted in self._cache.admitted.values()
            if not self._unsent.has(admitted.workload)
        ]

    def verdict(self, key: Key) -> tuple[str, str] | None:
        """The reason and message of a pending workload, as they are now."""
        self._hierarchy.rebuild()
        entry = self._cache.pending.get(key)
        return self._context.reporter.wait_reason(entry) if entry else None

    def diagnose(self, key: Key) -> Diagnosis | None:
        """Of a pending workload."""
        self._hierarchy.rebuild()
        entry = self._cache.pending.get(key)
        return diagnose(self._context, entry) if entry else None

    def outline(self, keys: Collection[Key]) -> dict[Key, Diagnosis]:
        self._hierarchy.rebuild()
        return outlines(self._context, keys)

    def queue_report(self, name: str) -> QueueReport:
        self._hierarchy.rebuild()
        queue = self._hierarchy.queues.get(name)
        if queue is None or name == UNQUEUED:
            return QueueReport(absent(name), Counters().report(False), {}, 0.0, ())
        usage = queue.counters.report(active=queue.inactive is None)
        path = tuple(cohort.name for cohort in queue.cohorts) or tuple(filter(None, [queue.spec.cohort]))
        return QueueReport(queue.inactive, usage, dict(queue.pending_requests), queue.weighted_share(), path)

    def local_queue_usage(self, key: Key) -> QueueUsage:
        self._hierarchy.rebuild()
        local_queue = self._cache.local_queues.get(key)
        if local_queue is None:
            return Counters().report(False)
        queue = self._config_events.queue_of(local_queue)
        return local_queue.counters.report(active=queue is not None and queue.inactive is None)

    def cohort_report(self, name: str) -> CohortReport:
        self._hierarchy.rebuild()
        cohort = self._hierarchy.cohorts.get(name)
        if cohort is None:
            return CohortReport((), False, {}, {}, 0, 0.0)
        path = tuple(node.name for node in cohort.ancestors())
        totals = {key: quota.total for key, quota in cohort.quotas.items() if quota.total}
        counters = cohort.counters
        return CohortReport(
            path,
            bool(cohort.cycle),
            totals,
            dict(counters.reserved),
            counters.admitted,
            cohort.weighted_share(),
        )

    def cohort_names(self) -> list[str]:
        self._hierarchy.rebuild()
        return sorted(self._hierarchy.cohorts)

    def take_changes(self) -> Changes:
        self._hierarchy.rebuild()
        changes = self._context.changes
        if UNQUEUED in changes.queues:
            changes.queues.remove(UNQUEUED)
            changes.local_queues = {key for key in changes.local_queues if key.name}
        taken = Changes(changes.queues, changes.local_queues, changes.cohorts)
        changes.queues, changes.local_queues, changes.cohorts = set(), set(), set()
        return taken

    # Admission fair sharing

    def sample_usage(self, now: float) -> None:
        for local_queue in self._cache.local_queues.values():
            if self._config_events.queue_of(local_queue) is not None:
                local_queue.sample(now)
                self._config_events.note_share(local_queue)

    def consumed(self, key: Key) -> tuple[Mapping[str, float], float] | None:
        local_queue = self._cache.local_queues.get(key)
        if local_queue is None or local_queue.sampled_at is None:
            return None
        return dict(local_queue.consumed), local_queue.sampled_at

    def restore_consumed(self, key: Key, consumed: Mapping[str, float], updated_at: float) -> None:
        """Takes the history from before a restart. After the first call, only a newer one counts."""
        local_queue = self._cache.local_queue(key)
        if not local_queue.restored or updated_at > (local_queue.sampled_at or 0.0):
            local_queue.consumed, local_queue.sampled_at, local_queue.restored = (
                dict(consumed),
                updated_at,
                True,
            )
            local_queue.update_share()
            self._config_events.note_share(local_queue)

    def local_queue_share(self, key: Key) -> float:
        local_queue = self._cache.local_queues.get(key)
        return local_queue.share if local_queue else 0.0
