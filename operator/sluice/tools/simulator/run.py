"""Plays a scenario, and records what became of each job."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from sluice.scheduler.decisions import BUDGET_EXHAUSTED
from sluice.scheduler.simulation.driver import SimulationDriver, Started
from sluice.scheduler.types import AdmissionInfo, Key, WorkloadInfo
from sluice.tools.simulator.scenario import Scenario
from sluice.tools.simulator.trace import TraceJob


class SimulatedAttempt(NamedTuple):
    queued: float
    start: float
    end: float
    usage: Counter[str]
    preempted: bool  # or drained or moved: its work was lost
    moved: bool = False


@dataclass(slots=True)
class JobOutcome:
    job: TraceJob
    workload: WorkloadInfo | None  # None if the scenario has no queue for it
    attempts: list[SimulatedAttempt] = field(default_factory=list)
    still_pending: tuple[str, str] | None = None  # the reason and message, if it never ended
    waited_until: float = math.inf  # when such a job was withdrawn, or the replay ended
    saved: float = 0.0  # the seconds of work that its checkpoints have kept from earlier attempts

    @property
    def waits(self) -> list[tuple[float, float]]:
        """From when to when it was in the queue, including after preemptions."""
        spans = [(attempt.queued, attempt.start) for attempt in self.attempts]
        return [*spans, (self.last_queued, self.waited_until)] if self.still_pending else spans

    @property
    def last_queued(self) -> float:
        return self.attempts[-1].end if self.attempts else self.job.submit

    @property
    def wait(self) -> float:
        """For a job that never started, this is only as long as the replay shows."""
        return sum(max(0.0, end - start) for start, end in self.waits)

    @property
    def duration(self) -> float:
        """How long it runs if it is not preempted."""
        assert self.job.run_time is not None and self.workload
        return min(self.job.run_time, self.workload.run_limit or self.job.run_time)

    @property
    def remaining(self) -> float:
        return self.duration - self.saved


def play(
    scenario: Scenario, progress: Callable[[int, int], None], checkpoint_every: float = math.inf
) -> list[JobOutcome]:
    """`progress` is called with the number of jobs that have ended, and the total. Call `end_replay` afterwards."""
    found, scheduler = scenario.workloads(), scenario.scheduler
    outcomes = {workload.key: JobOutcome(job, workload) for workload, job in found}
    arrivals = sorted((workload for workload, _ in found), key=lambda w: w.queued_at)
    driver = SimulationDriver(scheduler, arrivals[0].queued_at, lambda w: outcomes[w.key].remaining)
    running: dict[Key, Started] = {}
    checkpoints: dict[Key, float] = {}  # of the attempts that are running

    def plan_checkpoint(began: Started) -> None:
        due = driver.now + checkpoint_every
        if due < began.at + outcomes[began.workload.key].remaining < math.inf:
            driver.call_at(due, partial(checkpoint, began))

    def checkpoint(began: Started) -> None:
        key = began.workload.key
        if running.get(key) is began and (held := scheduler.reservation(key)):
            checkpoints[key] = driver.now
            scheduler.reserve(began.workload, replace(held, checkpointed_at=driver.now))
            plan_checkpoint(began)

    def withdraw(key: Key) -> None:
        if key not in running and (why := scheduler.pending_reason(key)):
            outcomes[key].still_pending, outcomes[key].waited_until = why, driver.now
            scheduler.remove(key)

    def stop(key: Key, at: float, preempted: bool, moved: bool = False) -> None:
        began, outcome = running.pop(key), outcomes[key]
        usage = _usage(began.workload, began.admission)
        if (saved_at := checkpoints.pop(key, None)) is not None and preempted:
            # The part up to its last checkpoint counts as an attempt that was not lost.
            outcome.attempts.append(SimulatedAttempt(outcome.last_queued, began.at, saved_at, usage, False))
            outcome.saved += saved_at - began.at
            began = began._replace(at=saved_at)
        outcome.attempts.append(SimulatedAttempt(outcome.last_queued, began.at, at, usage, preempted, moved))

    for workload, job in found:
        if job.withdrawn_at is not None:
            driver.call_at(max(job.submit, job.withdrawn_at), partial(withdraw, workload.key))
    ended = 0
    for event in driver.play(arrivals):
        if isinstance(event, Started):
            running[event.workload.key] = event
            plan_checkpoint(event)
            continue
        stop(event.workload.key, event.at, event.preemptor is not None, event.move is not None)
        if event.preemptor and not scheduler.workload(event.workload.key):
            why = f"Budget {event.preemptor.name} drained it each time before it could finish"
            outcomes[event.workload.key].still_pending = BUDGET_EXHAUSTED, why
        if event.preemptor is None:
            ended += 1
            progress(ended, len(outcomes))
    for key in list(running):
        stop(key, math.inf, False)
    for key, outcome in outcomes.items():
        outcome.still_pending = outcome.still_pending or scheduler.pending_reason(key)
    lost = (JobOutcome(job, None, still_pending=("NoQueue", "")) for job in scenario.without_queue)
    return [*outcomes.values(), *lost]


def end_replay(runs: Sequence[Sequence[JobOutcome]], at_least: float | None) -> tuple[float, float]:
    """Ends serving work and hopeless waits. Returns when the replay began and ended.

    All scenarios end together. Otherwise the one that starts least would end first, and show the shortest waits.
    """
    everything = [outcome for outcomes in runs for outcome in outcomes]
    moments = [outcome.job.submit for outcome in everything]
    began = min(moments)
    moments += (at for each in everything for attempt in each.attempts for at in (attempt.start, attempt.end))
    moments += (each.waited_until for each in everything)
    end = max(at for at in (*moments, at_least or began) if at < math.inf)
    for outcome in everything:
        outcome.waited_until = min(outcome.waited_until, end)
        if outcome.attempts and outcome.attempts[-1].end > end:
            outcome.attempts[-1] = outcome.attempts[-1]._replace(end=end)
    return began, end


def _usage(workload: WorkloadInfo, admission: AdmissionInfo) -> Counter[str]:
    """Returns what the workload uses, including what it takes on nodes without being charged quota."""
    usage = Counter[str]()
    for pod_set, assignment in zip(workload.pod_sets, admission.assignments, strict=True):
        on_nodes = {resource: amount * assignment.count for resource, amount in pod_set.shape.requests}
        usage.update({**on_nodes, **assignment.usage})
    return usage
