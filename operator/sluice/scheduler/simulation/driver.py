"""Drives a scheduler in virtual time, in the controllers' place. Work starts and stops at once."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from sluice.scheduler.decisions import Admit, Drain, Failure, Move, Preempt, PreemptPods
from sluice.scheduler.heap import LazyHeap
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import AdmissionInfo, Key, WorkloadInfo

# Each attempt starts from the beginning, so work that outlasts its budget would be drained for ever.
_MOST_DRAINS = 3


class Started(NamedTuple):
    at: float
    workload: WorkloadInfo
    admission: AdmissionInfo


class Stopped(NamedTuple):
    at: float
    workload: WorkloadInfo
    preemptor: Key | None  # None if it came to its end, and a name without a namespace after a `Drain`
    move: Move | None = None  # if it starts again at once, on other nodes


class _Run(NamedTuple):
    workload: WorkloadInfo
    ends_at: float
    returns: bool  # to its queue, if it is preempted


class SimulationDriver:
    """Work that holds quota in the scheduler already runs to its limit."""

    def __init__(
        self,
        scheduler: Scheduler,
        now: float,
        duration: Callable[[WorkloadInfo], float | None],
        steps: int = 250,
    ) -> None:
        """Each call of the scheduler takes about so many `steps`."""
        self._scheduler, self._duration, self.now, self._steps = scheduler, duration, now, steps
        self._runs: dict[Key, _Run] = {}
        self._endings: LazyHeap[Key] = LazyHeap()
        self._order, self._drains = count(), Counter[Key]()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []  # a heap
        self._sample_at = now if scheduler.settings.usage_decay else math.inf
        for workload, ends_at in scheduler.end_times():
            # It cannot return to its queue, since a reservation does not say what it would ask for.
            self._begin(_Run(workload, max(now, ends_at), returns=False))

    def call_at(self, moment: float, callback: Callable[[], None]) -> None:
        """The callback may change the scheduler. It is called after the decisions of that moment."""
        heapq.heappush(self._timers, (moment, next(self._order), callback))

    def play(self, arrivals: Iterable[WorkloadInfo] = ()) -> Iterator[Started | Stopped]:
        """Plays until nothing more can happen. `arrivals` must be in the order of their `queued_at`."""
        return filter(None, self.steps(arrivals))

    def steps(self, arrivals: Iterable[WorkloadInfo] = ()) -> Iterator[Started | Stopped | None]:
        """Like `play`, but it also yields None after each call of the scheduler, for a caller that must pause."""
        coming = deque(arrivals)
        while True:
            while self._next_ending() <= self.now:
                yield self._stop(self._endings.first(), None)
            while coming and coming[0].queued_at <= self.now:
                self._scheduler.enqueue(coming.popleft())
            if self._sample_at <= self.now and (decay := self._scheduler.settings.usage_decay):
                self._scheduler.sample_usage(self.now)
                self._sample_at = self.now + decay.sampling_interval
            yield from self.schedule_now()
            while self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
                yield from self.schedule_now()
            wake_at = self._scheduler.wake_at
            upcoming = min(
                self._next_ending(),
                coming[0].queued_at if coming else math.inf,
                self._timers[0][0] if self._timers else math.inf,
                math.inf if wake_at is None else wake_at,
            )
            if upcoming == math.inf:
                return
            self.now = max(self.now, min(upcoming, self._sample_at))

    def _next_ending(self) -> float:
        return self._runs[self._endings.first()].ends_at if self._endings else math.inf

    def stop_next(self) -> Stopped | None:
        """Ends the run that is next to end, without moving the time on. Of runs with no limit, that is the oldest."""
        return self._stop(self._endings.first(), None) if self._endings else None

    def schedule_now(self) -> Iterator[Started | Stopped | None]:
        """Carries out the decisions that are due now, and yields None after each call of the scheduler."""
        scheduler, busy = self._scheduler, True
        while busy:
            for decision in scheduler.schedule(self.now, self._steps):
                if isinstance(decision, Admit):
                    yield self._start(decision)
                elif isinstance(decision, Preempt) and decision.key in self._runs:
                    yield self._stop(decision.key, decision.preemptor)
                elif isinstance(decision, Drain) and decision.key in self._runs:  # two may ask for one
                    yield self._drain(decision)
                elif isinstance(decision, Move):
                    yield from self._move(decision)
                elif isinstance(decision, PreemptPods):
                    for uid in decision.uids:
                        scheduler.nodes.remove_pod(uid)
                elif isinstance(decision, Failure):  # a result with a cohort missing would be wrong
                    raise decision.error
            yield None
            busy = scheduler.busy

    def _start(self, decision: Admit) -> Started:
        workload = self._scheduler.workload(decision.key)
        reservation = self._scheduler.reservation(decision.key)
        assert workload and reservation
        self._scheduler.reserve(workload, replace(reservation, admitted=True, ready=True))
        duration = self._duration(workload)
        self._begin(_Run(workload, math.inf if duration is None else self.now + duration, returns=True))
        return Started(self.now, workload, decision.admission)

    def _begin(self, run: _Run) -> None:
        self._runs[run.workload.key] = run
        self._endings.put(run.workload.key, (run.ends_at, next(self._order)))

    def _drain(self, decision: Drain) -> Stopped:
        key = decision.key
        self._drains[key] += self._scheduler.evicting_reservation(key) != decision.by
        if self._drains[key] >= _MOST_DRAINS:
            self._runs[key] = self._runs[key]._replace(returns=False)
        return self._stop(key, Key("", decision.by))

    def _move(self, decision: Move) -> Iterator[Stopped]:
        if run := self._runs.get(decision.key):  # a preemption of the same call may have stopped it
            workload = run.workload if run.returns else _asking_for(run.workload, decision.info.admission)
            self._runs[decision.key] = _Run(replace(workload, moved=True), run.ends_at, returns=True)
            yield self._stop(decision.key, decision.preemptor)._replace(move=decision)

    def _stop(self, key: Key, preemptor: Key | None) -> Stopped:
        scheduler, run = self._scheduler, self._runs.pop(key)
        self._endings.discard(key)
        reservation = scheduler.reservation(key)
        for uid in reservation.pods if reservation else ():
            scheduler.nodes.remove_pod(uid)
        if preemptor and run.returns:
            scheduler.enqueue(replace(run.workload, waiting_since=self.now))
        else:
            scheduler.remove(key)
        return Stopped(self.now, run.workload, preemptor)


def _asking_for(workload: WorkloadInfo, admission: AdmissionInfo) -> WorkloadInfo:
    """Returns the workload with the requests that its admission pays for."""
    held, pod_sets = {each.name: each for each in admission.assignments}, []
    for pod_set in workload.pod_sets:
        if (each := held.get(pod_set.name)) and each.count:
            requests = {name: amount // each.count for name, amount in each.usage.items() if name != "pods"}
            pod_sets.append(replace(pod_set, count=each.count, min_count=None, requests=requests, shared={}))
    return replace(workload, pod_sets=tuple(pod_sets))
