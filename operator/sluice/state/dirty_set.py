"""When each account is brought up to date: before the scheduler's next pass, or in turn between passes."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice

from sluice.api.config import Configuration
from sluice.kube.store import Store
from sluice.scheduler.decisions import Decision, Failure, Preempt, PreemptPods
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import Key, WorkloadInfo
from sluice.state.node_sync import NodeSync
from sluice.state.owner_index import OwnerIndex
from sluice.state.queue_sync import QueueSync
from sluice.state.workload_sync import WorkloadSync
from sluice.state.workload_view import Listers, WorkloadView

_DEFERRED_AT_ONCE = 100  # between two passes of the scheduler; each takes about a millisecond
_MOST_LATECOMERS = 500  # keys that change during a catch-up, and still hold up the scheduler's pass
_KEPT_VIEWS = 256


class DirtySet:
    """An edit to a queue concerns all that wait in it, and other work must not wait until each has been looked at.

    So the scheduler may decide on an older picture of a waiting Workload. That starts nothing, since a write is
    planned on a fresh view, and it stops nothing, since `decide` looks at a preemptor first.
    """

    def __init__(
        self,
        configuration: Configuration,
        *,
        store: Store,
        queue_sync: QueueSync,
        scheduler: Scheduler,
        nodes: NodeSync,
        wake: Callable[[], None],
    ) -> None:
        self._scheduler, self._wake = scheduler, wake
        self.claims = OwnerIndex(store, self._work_changed)
        sources = Listers(configuration, store, queue_sync, self.claims, scheduler, nodes)
        self.workload_sync = WorkloadSync(sources, scheduler, self._recheck)
        self._changed: OrderedDict[Key, None] = OrderedDict()  # its Workload or its work has
        self._stale: OrderedDict[Key, None] = OrderedDict()  # only something that it refers to has
        self._deferred: OrderedDict[Key, None] = OrderedDict()  # the same, and it waits in the scheduler
        self._views: OrderedDict[Key, WorkloadView] = OrderedDict()  # the latest few, until their key changes

    @property
    def behind(self) -> bool:
        return bool(self._changed or self._stale or self._deferred)

    def _work_changed(self, key: Key) -> None:
        self._mark(key, self._changed)

    def _recheck(self, key: Key) -> None:
        waits = (
            self.workload_sync.deciding
            and self._scheduler.workload(key)
            and not self._scheduler.reservation(key)
        )
        self._mark(key, self._deferred if waits else self._stale)

    def _mark(self, key: Key, among: OrderedDict[Key, None]) -> None:
        among[key] = None
        self._views.pop(key, None)
        self._wake()

    def catch_up(self) -> Iterator[tuple[Key, bool]]:
        """Settles what the scheduler's next pass needs. Yields each key, with whether it has changed itself.

        Keys change while the caller pauses. They are settled too, so that the scheduler sees the cluster as of one
        moment, unless they keep coming: then nothing would ever be admitted.
        """
        for keys in (self._changed, self._stale):
            yield from self._sweep(keys)
        yield from self._sweep(self._deferred, _DEFERRED_AT_ONCE)
        latecomers = 0
        while (self._changed or self._stale) and latecomers < _MOST_LATECOMERS:
            for keys in (self._changed, self._stale):
                latecomers += len(keys)
                yield from self._sweep(keys)

    def _sweep(self, keys: OrderedDict[Key, None], most: int | None = None) -> Iterator[tuple[Key, bool]]:
        """Settles those that are there now. What one edit marks is thus settled together, or not at all."""
        for key in list(islice(keys, most)):
            if key not in keys:
                continue
            changed = key in self._changed
            with contextlib.suppress(Exception):  # the ledger has charged it, and logged the cause
                self._settle(key)
            yield key, changed

    def view(self, key: Key, now: float) -> WorkloadView:
        """As things are now, and as the scheduler has been told."""
        view = self._views.get(key)
        if view is None or view.expired(now):
            view = self._settle(key)
            if self._scheduler.busy:
                self._wake()
        return view

    def _settle(self, key: Key) -> WorkloadView:
        for unsettled in (self._changed, self._stale, self._deferred):
            unsettled.pop(key, None)  # the scheduler's pass is due all the same
        view = self._views[key] = self.workload_sync.settle(key)
        if len(self._views) > _KEPT_VIEWS:
            self._views.popitem(last=False)
        return view

    def decide(self, now: float) -> list[Decision]:
        """One pass of the scheduler, without its evictions for a Workload that may not start after all."""
        decisions = self._scheduler.schedule(now)
        preemptors = {d.preemptor for d in decisions if isinstance(d, Preempt | PreemptPods)}
        outdated = {key for key in preemptors if self._is_unsettled(key) and not self._still_asks(key)}
        if failed := {queue for d in decisions if isinstance(d, Failure) for queue in d.queues}:
            for key in [key for key in self.workload_sync.keys if self._queue_of(key) in failed]:
                self._recheck(key)
            outdated |= {key for key in preemptors if self._queue_of(key) in failed}
        standing = []
        for decision in decisions:
            if not (isinstance(decision, Preempt | PreemptPods) and decision.preemptor in outdated):
                standing.append(decision)
                continue
            self._mark(decision.preemptor, self._stale)
            if isinstance(decision, Preempt):
                self._mark(decision.key, self._stale)  # which tells the scheduler that it stays
            else:
                self._scheduler.spare(decision.uids)
        return standing

    def _is_unsettled(self, key: Key) -> bool:
        return key in self._changed or key in self._stale or key in self._deferred

    def _queue_of(self, key: Key) -> str | None:
        if reservation := self._scheduler.reservation(key):
            return reservation.admission.queue
        asked = self.workload_sync.account(key).demand
        return asked.queue if isinstance(asked, WorkloadInfo) else None

    def _still_asks(self, key: Key) -> bool:
        try:
            return self.workload_sync.still_asks(key)
        except Exception:
            return False  # settling it is next, and logs the cause
