"""Estimates when pending workloads will start, if all work runs to its limit and no more arrives."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.simulation.driver import SimulationDriver, Started, Stopped
from sluice.scheduler.types import Key

_MOST_EVENTS = 200_000
_MAX_BACKOFF_SECONDS = 3.0  # a root cohort's backoff, and then the nodes'


class Forecast(NamedTuple):
    starts_at: float | None  # None if no known end makes room for it
    victims: tuple[Key, ...]  # that it preempts


class Forecaster:
    """Plays a snapshot of the scheduler forward, or one of the root cohorts of `queues`.

    Until `run` is called, `snapshot` has made the decisions that are due now, and no later ones.
    """

    def __init__(
        self, scheduler: Scheduler, keys: Iterable[Key], now: float, queues: Collection[str] | None = None
    ) -> None:
        self.snapshot = scheduler.snapshot(queues)
        self._driver = SimulationDriver(self.snapshot, now, lambda workload: workload.run_limit)
        self._victims: dict[Key, list[Key]] = {key: [] for key in keys}
        self._starts: dict[Key, float] = {}
        while True:
            for event in self._driver.schedule_now():
                self._note(event._replace(at=now))
            # Work that only waits out the scheduler's backoff counts as starting now.
            wake_at = self.snapshot.wake_at if self.snapshot.is_backing_off else None
            if wake_at is None or wake_at > now + _MAX_BACKOFF_SECONDS:
                break
            self._driver.now = max(self._driver.now, wake_at)

    def run(self) -> dict[Key, Forecast]:
        events = islice(self._driver.play(), _MOST_EVENTS)
        while len(self._starts) < len(self._victims) and (event := next(events, None)):
            self._note(event)
        return {key: Forecast(self._starts.get(key), tuple(each)) for key, each in self._victims.items()}

    def _note(self, event: Started | Stopped) -> None:
        if isinstance(event, Started):
            if event.workload.key in self._victims:
                self._starts.setdefault(event.workload.key, event.at)
        elif event.preemptor in self._victims and event.preemptor not in self._starts:
            self._victims[event.preemptor].append(event.workload.key)
