"""Keeps the scheduler's accounts equal to the cluster's, plus the decisions that are not written yet."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from sluice.api import conditions
from sluice.api.resources import WORKLOADS
from sluice.api.workload import Admission, Workload
from sluice.controllers.workload.status_builder import reservation_message
from sluice.jobs.interface import Cause
from sluice.scheduler import types
from sluice.scheduler.decisions import Admit, Preempt, Wait
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Key
from sluice.state import consumed_requests, unadmitted_pods, unreadable, usage
from sluice.state.creation_order import CreationOrder
from sluice.state.pending_counts import PendingCounts, Standing, State
from sluice.state.queue_sync import ObjectRef
from sluice.state.workload_info import Inadmissible, demand
from sluice.state.workload_view import Listers, WorkloadView
from sluice.translate import admissions

logger = logging.getLogger(__name__)

# Seconds that others get the quota of a Workload whose admission or start was refused. It doubles each time.
_REFUSAL_HOLD, _LONGEST_HOLD = 10.0, 300.0
_START_PATIENCE = 3.0  # seconds of refusals until a Workload that cannot start gives its quota back


@dataclass(slots=True)
class WorkloadRecord:
    """What is known of one key beyond what the cluster stores."""

    topics: tuple[ObjectRef, ...] = ()
    demand: types.WorkloadInfo | Inadmissible | None = None
    wait: Wait | None = None
    admit: Admit | None = None
    # The Workload's version when its admission was sent. Until that moves on, the write may still land.
    sent_at_version: int | None = None
    preempt: Preempt | None = None
    unreadable: str = ""  # why it or its work cannot be read
    refusal: str = ""
    refusals: int = 0
    unstartable_since: float | None = None
    revoked: Cause | None = None  # why a reservation that has started nothing is to be given back
    unpinned: usage.Unpinned = field(default_factory=dict)  # too unsure to be worth storing


class WorkloadSync:
    def __init__(self, sources: Listers, scheduler: Scheduler, changed: Callable[[Key], None]) -> None:
        self._sources, self._scheduler, self._changed = sources, scheduler, changed
        self._accounts: dict[Key, WorkloadRecord] = {}
        self._dependents: dict[ObjectRef, set[Key]] = {}
        self.arrivals = CreationOrder(changed)
        self.pending_counts = PendingCounts()
        self.deciding = False  # from then on, every admission is this replica's own
        sources.queue_sync.subscribe(self._topic_changed, quotas=False)

    @property
    def keys(self) -> Collection[Key]:
        return self._accounts.keys()

    def account(self, key: Key) -> WorkloadRecord:
        return self._accounts.get(key) or WorkloadRecord()

    def _topic_changed(self, topic: ObjectRef) -> None:
        for key in self._dependents.get(topic, ()):
            self._changed(key)

    def settle(self, key: Key) -> WorkloadView:
        """Tells the scheduler where this key stands now. If that raises, what its status holds is charged."""
        account = self._accounts.setdefault(key, WorkloadRecord())
        try:
            view = WorkloadView(self._sources, key)
        except Exception as error:
            self._fall_back(key, account, error)
            raise
        if not (view.record and view.record.version == account.sent_at_version):
            account.sent_at_version = None
            try:
                self.pending_counts.set(key, self._tell_scheduler(view, account))
                consumed_requests.draw(view)
                account.unreadable = view.unreadable
            except Exception as error:
                self._fall_back(key, account, error)
        self.follow(view, keep=account.sent_at_version is not None)
        if view.record is None and not view.owners and not view.work.pods:
            self._subscribe(key, account, ())
            del self._accounts[key]
        return view

    def _fall_back(self, key: Key, account: WorkloadRecord, error: Exception) -> None:
        """What cannot be read is charged what its admission says, and is given no more."""
        if account.unreadable != (problem := unreadable.described(error)):
            logger.warning("%s: %s", key, problem, exc_info=None if isinstance(error, ValueError) else error)
        account.unreadable = problem
        record = self._sources.store.get(WORKLOADS, key)
        if record and record.version == account.sent_at_version:
            return  # its admission may still land
        self.pending_counts.set(key, None)
        if record and (stored := unreadable.stored_reservation(record, doomed=bool(account.preempt))):
            account.demand, account.wait, account.admit = None, None, None
            self._scheduler.reserve(*stored)
        elif isinstance(account.demand, types.WorkloadInfo) or not self._scheduler.reservation(key):
            # Whatever the scheduler has granted to one that is in line is not stored yet.
            self._withdraw(key, account, Inadmissible("Misconfigured", problem))

    def still_asks(self, key: Key) -> bool:
        """Whether a waiting Workload asks for what the scheduler was last told. Changes nothing."""
        view = WorkloadView(self._sources, key)
        return view.workload is not None and demand(view, view.workload) == self.account(key).demand

    def follow(self, view: WorkloadView, *, keep: bool = True) -> None:
        """From now on, a change to anything that the view looked up wakes its key."""
        if account := self._accounts.get(view.key):
            topics = view.topics | set(account.topics) if keep else view.topics
            if len(topics) != len(account.topics) or not topics.issuperset(account.topics):
                self._subscribe(view.key, account, tuple(topics))

    def _subscribe(self, key: Key, account: WorkloadRecord, topics: tuple[ObjectRef, ...]) -> None:
        for topic in account.topics:
            self._dependents[topic].discard(key)
            if not self._dependents[topic]:
                del self._dependents[topic]
        for topic in topics:
            self._dependents.setdefault(topic, set()).add(key)
        account.topics = topics

    def _tell_scheduler(self, view: WorkloadView, account: WorkloadRecord) -> Standing | None:
        workload, finished = view.workload, view.holding(conditions.FINISHED)
        if view.orphaned and not view.work.active and not view.namespace_exists():
            # It outlived its namespace, so the API server refuses the writes that would end it.
            self._withdraw(view.key, account, None)
            return None
        if workload and workload.status.admission and (not finished or view.work.active):
            self._reserve(view, workload, account)
            unchecked = not finished and not view.holding(conditions.ADMITTED)
            return _standing(view, "reserved", "UnsatisfiedAdmissionChecks") if unchecked else None
        account.revoked = None
        if any(pod.may_run for pod in view.work.pods):
            self._reserve_strays(view, account)
            return None
        account.preempt = account.preempt if account.admit else None
        if workload is None or finished:
            self._withdraw(view.key, account, None)
            return _standing(view, "finished") if finished else None
        if view.key in self.arrivals:
            return None
        problem = account.refusal or view.unreadable
        wanted = Inadmissible("Misconfigured", problem) if problem else demand(view, workload)
        if isinstance(wanted, Inadmissible):
            self._withdraw(view.key, account, wanted)
            return _standing(view, wanted.state, wanted.reason or "PendingEvaluation")
        if not (account.admit and wanted == account.demand):
            account.demand, account.admit, account.preempt = wanted, None, None
            self._scheduler.submit(wanted)
        return _standing(view, "queued", account.wait.reason if account.wait else "PendingEvaluation")

    def _withdraw(self, key: Key, account: WorkloadRecord, hold: Inadmissible | None) -> None:
        account.demand, account.wait, account.admit, account.preempt = hold, None, None, None
        self._scheduler.remove(key)

    def _reserve(self, view: WorkloadView, workload: Workload, account: WorkloadRecord) -> None:
        if view.work.active or (view.job and view.job.started):
            account.revoked, account.unstartable_since, account.refusals = None, None, 0
        elif self.deciding and _from_former_leader(view, workload, account):
            account.revoked = Cause(
                "PendingEvaluation", "A former leader's admission arrived too late to count"
            )
        account.demand, account.wait, account.admit = None, None, None
        if usage.is_leaving(view):
            account.preempt = None
        doomed = bool(account.preempt or account.revoked)
        self._scheduler.reserve(*usage.of_admitted(view, workload, account.unpinned, doomed=doomed))

    def _reserve_strays(self, view: WorkloadView, account: WorkloadRecord) -> None:
        known = None if account.admit else self._scheduler.reservation(view.key)
        admission = unadmitted_pods.charged(view) or (known.admission if known else None)
        if admission is None:
            self._withdraw(view.key, account, None)
            return
        account.demand, account.wait, account.admit = None, None, None
        self._scheduler.reserve(*usage.of_strays(view, admission, doomed=bool(account.preempt)))

    def take(self, decision: Admit | Preempt | Wait) -> None:
        account = self._accounts[decision.key]
        match decision:
            case Admit():
                account.admit, account.wait = decision, None
                account.unpinned = {e.name: e.nodes for e in decision.admission.assignments if e.unjudged}
            case Preempt():
                account.preempt = decision
            case Wait():
                account.wait = decision
                if standing := self.pending_counts.get(decision.key):
                    self.pending_counts.set(decision.key, standing._replace(reason=decision.reason))

    def refuse(self, key: Key, message: str) -> None:
        """Takes back an admission that the API server would not store."""
        account = self._accounts[key]
        account.sent_at_version, account.admit, account.refusal = None, None, message

        def retry() -> None:
            account.refusal = ""
            self._changed(key)

        asyncio.get_running_loop().call_later(min(_REFUSAL_HOLD * 2**account.refusals, _LONGEST_HOLD), retry)
        account.refusals = min(account.refusals + 1, 10)
        self._changed(key)

    def cannot_start(self, key: Key, message: str) -> None:
        """Another webhook or a policy may refuse for good, and the quota must not be idle for good."""
        account, now = self.account(key), time.monotonic()
        account.unstartable_since = account.unstartable_since or now
        if (
            key in self._accounts
            and not account.refusal
            and now - account.unstartable_since > _START_PATIENCE
        ):
            account.revoked = Cause("Misconfigured", message)
            self.refuse(key, message)


def _from_former_leader(view: WorkloadView, workload: Workload, account: WorkloadRecord) -> bool:
    """A write can be under way for any time, and the quota that it counted on may have gone to others."""
    reserved, stored = view.holding(conditions.QUOTA_RESERVED), workload.status.admission
    if not (
        account.demand and view.job and reserved and stored and reserved.reason == conditions.QUOTA_RESERVED
    ):
        return False
    if reserved.message != reservation_message(stored.cluster_queue):
        return False  # an administrator's
    own = admissions.written(account.admit.admission) if account.admit else None
    return own is None or _charges(own) != _charges(stored)


def _charges(admission: Admission) -> object:
    return admission.cluster_queue, [(e.name, e.count, e.flavors) for e in admission.pod_set_assignments]


def _standing(view: WorkloadView, state: State, reason: str = "") -> Standing:
    assert view.workload
    return Standing(view.queue_name, Key(view.key.namespace, view.workload.spec.queue_name), state, reason)
