"""Syncs each changed Workload into the scheduler as pending, admitted or removed.

A sync confirms or outdates what assumer.py has assumed.
"""

import contextlib
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace

from sluice.api import conditions
from sluice.api.resources import PODS, WORKLOADS
from sluice.api.workload import Admission, Workload
from sluice.jobs.interface import Cause
from sluice.kube.store import Change
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import Key, WorkloadInfo
from sluice.state import drafts, equal_workloads, quota_reservation, unadmitted_pods, unreadable
from sluice.state.accounting.meter import Meter
from sluice.state.dirty_set import Dirty, DirtySet
from sluice.state.lifecycle import Inadmissible, PendingIn, WorkloadState
from sluice.state.listers import Listers
from sluice.state.owner_index import WorkloadRecord
from sluice.state.pending_counts import Counted, PendingCounts
from sluice.state.queue_sync import ObjectRef
from sluice.state.tracked_workload import NOT_CREATED, TrackedWorkload
from sluice.state.workload_info import pending_info
from sluice.state.workload_view import WorkloadView
from sluice.translate import admissions
from sluice.translate.records import PodRecord

logger = logging.getLogger(__name__)

_CACHED_VIEWS = 256
# In these states, an admission in the scheduler's cache is only assumed, and may be taken back.
_UNCHARGED = (WorkloadState.PENDING, WorkloadState.ASSUMED)


class WorkloadSync:
    def __init__(self, listers: Listers, meter: Meter, wake: Callable[[], None]) -> None:
        """`wake` is called when there is something to sync, or to schedule."""
        self._listers, self._scheduler, self._wake = listers, listers.scheduler, wake
        self._meter = meter
        self.tracked: dict[Key, TrackedWorkload] = {}
        self.dirty, self.counts = DirtySet(), PendingCounts()
        self.leading = False  # From then on, every admission should be this replica's own.
        self._views: OrderedDict[Key, WorkloadView] = OrderedDict()  # the latest few that are not dirty
        listers.owner_index.listeners.append(lambda key: self.mark(key, Dirty.CHANGED))
        listers.dependents.listeners.append(self.mark_stale)
        listers.store.listen(PODS, self._on_pod)

    def get(self, key: Key) -> TrackedWorkload:
        return self.tracked.get(key) or TrackedWorkload()

    def lead(self) -> None:
        """Only the leader makes drafts, so the work that has no Workload yet is synced again."""
        self.leading = True
        for key in [key for key, tracked in self.tracked.items() if tracked.state is WorkloadState.ABSENT]:
            self.mark(key, Dirty.STALE)

    # Marking

    def mark(self, key: Key, why: Dirty) -> None:
        self.dirty.add(key, why)
        self._views.pop(key, None)
        self._wake()

    def mark_stale(self, key: Key) -> None:
        pending = self.leading and self._scheduler.workload(key) and not self._scheduler.reservation(key)
        self.mark(key, Dirty.BACKGROUND if pending else Dirty.STALE)

    def add_dependencies(self, view: WorkloadView) -> None:
        """From now on, a change to anything that the view has looked up marks its key dirty."""
        if tracked := self.tracked.get(view.key):
            self._set_dependencies(view.key, tracked, view.dependencies.union(tracked.dependencies))

    def _set_dependencies(self, key: Key, tracked: TrackedWorkload, refs: set[ObjectRef]) -> None:
        tracked.dependencies = self._listers.dependents.replace(key, tracked.dependencies, refs)

    # Syncing

    def enqueue_equals(self) -> Steps[None]:
        """Shortens the first sync: of waiting Workloads that ask for the same, it syncs one and queues copies.

        The others stay dirty, as after an edit of their queue, so each is synced before anything is done for it.
        """
        synced: dict[int, TrackedWorkload] = {}  # by digest
        for key in [key for key in self.dirty if key not in self.tracked]:
            yield
            with contextlib.suppress(Exception):  # Its own sync logs the cause.
                if key in self.tracked or (found := equal_workloads.waiting(self._listers, key)) is None:
                    continue
                place = found.job.created, found.job.sequence
                if (equal := synced.get(found.digest)) and equal.info:
                    info = replace(
                        equal.info, key=key, uid=found.workload.uid, queued_at=place[0], sequence=place[1]
                    )
                    self._scheduler.enqueue(info)
                    self.tracked[key] = tracked = TrackedWorkload(WorkloadState.PENDING, info=info)
                    self.count(tracked, equal.counted)
                    self.dirty.discard(key)
                    self.dirty.add(key, Dirty.BACKGROUND)
                    continue
                self.sync(key)
                # Some kinds of work take their place in line from elsewhere than their job.
                if (own := self.get(key).info) and (own.queued_at, own.sequence) == place:
                    synced[found.digest] = self.tracked[key]

    def sync_dirty(self) -> Iterator[tuple[Key, bool]]:
        """Syncs what the scheduler's next pass needs. Yields each key, with whether it has changed itself."""
        for key, changed in self.dirty.due():
            # Quota moves between an elastic job's slices, so no pass may come between their syncs.
            chain = self._listers.owner_index.slices.chain(key)
            others = (
                (Key(key.namespace, name) for name in chain.unfinished if name != key.name) if chain else ()
            )
            batch = [(key, changed), *((other, True) for other in others if other in self.dirty)]
            for each, _ in batch:
                with contextlib.suppress(Exception):  # `sync` has charged it and logged the cause.
                    self.sync(each)
            yield from batch

    def view(self, key: Key) -> WorkloadView:
        """Returns a view that is current, and that the scheduler agrees with. Every write is planned on one."""
        view = self._views.get(key)
        stored = self._listers.store.get(WORKLOADS, key)  # The write of a deferred status marks nothing.
        if view is None or view.record is not stored or view.expired(self._listers.clock.now()):
            view = self.sync(key)
            if self._scheduler.busy:
                self._wake()
        return view

    def sync(self, key: Key) -> WorkloadView:
        """Raises if not even a view can be made. The admission in the Workload's status is charged all the same."""
        self.dirty.discard(key)
        tracked = self.tracked.setdefault(key, TrackedWorkload())
        try:
            view = WorkloadView(self._listers, key)
        except Exception as error:
            self._sync_unreadable(key, tracked, error)
            raise
        if _admission_may_land(view, tracked):
            self.add_dependencies(view)  # It stays ASSUMED.
        else:
            tracked.sent_at_version = None
            if view.record:
                tracked.creation_failed_at = None
                if tracked.state is WorkloadState.ABSENT:
                    tracked.refusal = ""  # It was its creation that was refused.
            try:
                self.count(tracked, self._sync_state(view, tracked))
                tracked.unreadable = view.unreadable
                self._meter_usage(key, tracked, view)
            except Exception as error:
                self._sync_unreadable(key, tracked, error)
            self._set_dependencies(key, tracked, view.dependencies)
        if view.record is None and not view.owners and not view.work.pods:
            self._set_dependencies(key, self.tracked.pop(key), set())
        self._views[key] = view
        if len(self._views) > _CACHED_VIEWS:
            self._views.popitem(last=False)
        return view

    def _sync_state(self, view: WorkloadView, tracked: TrackedWorkload) -> Counted | None:
        workload, finished = view.workload, view.state is WorkloadState.FINISHED
        if tracked.growing and not view.replaces:
            tracked.preemption = None  # The preemptor chose its new pods, and it now stands for all of them.
        tracked.growing = view.replaces is not None
        if view.superseded:
            self._remove(view.key, tracked, WorkloadState.FINISHED)
            return _counted(view, view.state) if finished else None
        if view.orphaned and not view.work.active and not view.namespace_exists():
            # It has outlived its namespace, so the API server refuses the writes that would end it.
            self._remove(view.key, tracked, WorkloadState.ABSENT)
            return None
        if workload and workload.status.admission and (not finished or view.work.active):
            self._reserve(view, workload, tracked)
            unchecked = not finished and not view.find_true(conditions.ADMITTED)
            return _counted(view, view.state, "UnsatisfiedAdmissionChecks") if unchecked else None
        tracked.revoked = None
        if any(pod.may_be_running for pod in view.work.pods):
            self._reserve_unadmitted(view, tracked)
            return None
        if workload and not finished:
            return self._enqueue(view, tracked)
        if workload is None and self.leading and not tracked.refusal:
            view.draft = drafts.draft_for(view)
        if view.draft:
            self._enqueue(view.draft.view, tracked)
        else:
            self._remove(view.key, tracked, view.state)
        return _counted(view, view.state) if finished else None

    def _enqueue(self, view: WorkloadView, tracked: TrackedWorkload) -> Counted:
        workload = view.workload
        assert workload
        problem = tracked.refusal or view.unreadable
        info = Inadmissible("Misconfigured", problem) if problem else pending_info(view, workload)
        if isinstance(info, Inadmissible):
            self._remove(view.key, tracked, WorkloadState.INADMISSIBLE, info)
            return _counted(view, tracked.state, info.reason or "PendingEvaluation", info.pending_in)
        if tracked.state is not WorkloadState.ASSUMED or not self.is_current(view.key, info):
            if tracked.info and tracked.info == info:
                info = tracked.info  # The scheduler keeps that one, and a second would cost memory.
            wait = tracked.wait  # The scheduler does not repeat a reason that still holds.
            tracked.observe(WorkloadState.PENDING)
            tracked.info, tracked.wait, tracked.preemption = info, wait, None
            self._scheduler.enqueue(info)
        reason = tracked.wait.reason if tracked.wait else "PendingEvaluation"
        return _counted(view, WorkloadState.PENDING, reason)

    def _remove(
        self, key: Key, tracked: TrackedWorkload, state: WorkloadState, why: Inadmissible | None = None
    ) -> None:
        tracked.observe(state, why)
        tracked.preemption = tracked.shrink = None
        self._scheduler.remove(key)

    def _reserve(self, view: WorkloadView, workload: Workload, tracked: TrackedWorkload) -> None:
        if view.started:
            tracked.revoked = tracked.start_refused_at = None
            tracked.refusals, tracked.was_refused = 0, False
        elif self.leading and _from_former_leader(view, workload, tracked):
            tracked.revoked = Cause(
                "PendingEvaluation", "A former leader's admission arrived too late to count"
            )
        tracked.observe(view.state)
        if quota_reservation.is_leaving(view):
            tracked.preemption = None
        evicting = bool(tracked.preemption or tracked.revoked)
        info, reservation = quota_reservation.of_admitted(
            view, workload, tracked.unpinned, evicting=evicting, shrinking=bool(tracked.shrink)
        )
        if tracked.shrink and (
            reservation.evicting or not reservation.spare or view.find_true(conditions.SHRINKING)
        ):
            tracked.shrink = None
        self._scheduler.reserve(info, reservation)

    def _reserve_unadmitted(self, view: WorkloadView, tracked: TrackedWorkload) -> None:
        earlier = None if tracked.state is WorkloadState.ASSUMED else self._scheduler.reservation(view.key)
        admission = unadmitted_pods.charged(view) or (earlier.admission if earlier else None)
        if admission is None:
            self._remove(view.key, tracked, WorkloadState.UNADMITTED)
            return
        tracked.observe(WorkloadState.UNADMITTED)
        self._scheduler.reserve(
            *quota_reservation.of_unadmitted(view, admission, evicting=bool(tracked.preemption))
        )

    def _sync_unreadable(self, key: Key, tracked: TrackedWorkload, error: Exception) -> None:
        """What cannot be read is charged what its admission says, and is given no more."""
        if tracked.unreadable != (problem := unreadable.describe(error)):
            logger.warning("%s: %s", key, problem, exc_info=None if isinstance(error, ValueError) else error)
        tracked.unreadable = problem
        record = self._listers.store.get(WORKLOADS, key)
        if record and record.version == tracked.sent_at_version:
            return  # Its admission may still land.
        self.count(tracked, None)
        if record and (stored := unreadable.stored_reservation(record, evicting=bool(tracked.preemption))):
            tracked.observe(WorkloadState.ADMITTED)
            self._scheduler.reserve(*stored)
        elif tracked.info or not self._scheduler.reservation(key):
            # This also takes back an assumed admission. Pods that run without one keep their charge.
            self._remove(key, tracked, WorkloadState.INADMISSIBLE, Inadmissible("Misconfigured", problem))
        self._meter_usage(key, tracked, None)

    def _meter_usage(self, key: Key, tracked: TrackedWorkload, view: WorkloadView | None) -> None:
        charged = None if tracked.state in _UNCHARGED else self._scheduler.charged(key)
        tracked.run = self._meter.observe(tracked.run, charged, view, leading=self.leading)

    def _on_pod(self, change: Change) -> None:
        if change.new is None and isinstance(pod := change.old, PodRecord):
            for name in pod.workload_names:
                if run := self.get(Key(pod.key.namespace, name)).run:
                    self._meter.pod_deleted(run, pod)
        elif isinstance(pod := change.new, PodRecord) and pod.node and not getattr(change.old, "node", ""):
            # Another Workload may check its own nodes before this one is synced.
            for name in pod.workload_names:
                self._scheduler.pod_bound(Key(pod.key.namespace, name), pod.pod_set, pod.node)

    def count(self, tracked: TrackedWorkload, counted: Counted | None) -> None:
        self.counts.move(tracked.counted, counted)
        tracked.counted = counted

    def is_current(self, key: Key, info: WorkloadInfo | Inadmissible) -> bool:
        """Whether the scheduler was given the same as `info`."""
        given = self.get(key).info
        if given and given.is_draft and isinstance(info, WorkloadInfo):
            info = drafts.as_drafted(info, given)
        return info == given and not self._scheduler.bookings_changed(key)


def _admission_may_land(view: WorkloadView, tracked: TrackedWorkload) -> bool:
    """Whether the write that was sent could still take effect. One that creates matters while its job needs it."""
    if view.record:
        return view.record.version == tracked.sent_at_version
    with contextlib.suppress(Exception):  # The sync meets it again, and logs it.
        return tracked.sent_at_version == NOT_CREATED and drafts.draft_for(view) is not None
    return False


def _from_former_leader(view: WorkloadView, workload: Workload, tracked: TrackedWorkload) -> bool:
    """Whether an operator has admitted a Workload that this leader had not, or had admitted differently.

    A former leader's write can be under way for any time, and the quota that it counted on may have gone to others.
    """
    reserved, stored = view.find_true(conditions.QUOTA_RESERVED), workload.status.admission
    by_operator = isinstance(view.record, WorkloadRecord) and view.record.admitted_by_operator
    # A Workload that appears with an admission may also have been restored from a backup.
    appeared = view.status_deferred and tracked.state is WorkloadState.ABSENT
    was_waiting = view.job and (tracked.info or tracked.inadmissible)
    # The importer writes as Sluice too, but with a reason of its own.
    by_scheduler = by_operator and reserved and reserved.reason == reserved.type
    if not (by_scheduler and (appeared or was_waiting) and stored):
        return False
    assumed = tracked.admission
    return assumed is None or _charges(admissions.api_admission(assumed)) != _charges(stored)


def _charges(admission: Admission) -> object:
    return admission.cluster_queue, [(e.name, e.count, e.flavors) for e in admission.pod_set_assignments]


def _counted(
    view: WorkloadView, state: WorkloadState, reason: str = "", pending_in: PendingIn = PendingIn.NEITHER
) -> Counted:
    assert view.workload
    local_queue = Key(view.key.namespace, view.workload.spec.queue_name)
    return Counted(view.queue.name, local_queue, state, reason, pending_in)
