"""Plays a scenario, and records what became of each job."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.simulation.driver import SimulationDriver, Started
from sluice.scheduler.types import AdmissionInfo, Key, WorkloadInfo
from sluice.tools.simulator.scenario import Scenario
from sluice.tools.simulator.trace import TraceJob


class Attempt(NamedTuple):
    queued: float
    start: float
    end: float
    usage: Counter[str]
    preempted: bool


@dataclass(slots=True)
class JobOutcome:
    job: TraceJob
    workload: WorkloadInfo
    attempts: list[Attempt] = field(default_factory=list)
    still_pending: tuple[str, str] | None = None  # the reason and message, if it never ended

    @property
    def wait(self) -> float:
        """The job's whole time in the queue, including after preemptions."""
        return sum(attempt.start - attempt.queued for attempt in self.attempts)

    @property
    def duration(self) -> float:
        """How long an attempt runs if it is not preempted. Each attempt starts from the beginning."""
        assert self.job.run_time is not None
        return min(self.job.run_time, self.workload.run_limit or self.job.run_time)


def play(scenario: Scenario, progress: Callable[[int, int], None]) -> list[JobOutcome]:
    """`progress` is called with the number of jobs that have ended, and the total."""
    outcomes = {workload.key: JobOutcome(job, workload) for workload, job in scenario.workloads()}
    arrivals = sorted((each.workload for each in outcomes.values()), key=lambda w: w.queued_at)
    driver = SimulationDriver(scenario.scheduler, arrivals[0].queued_at, lambda w: outcomes[w.key].duration)
    running: dict[Key, Started] = {}
    ended = 0
    for event in driver.play(arrivals):
        key = event.workload.key
        if isinstance(event, Started):
            running[key] = event
            continue
        began, attempts = running.pop(key), outcomes[key].attempts
        queued = attempts[-1].end if attempts else event.workload.queued_at
        usage = _usage(event.workload, began.admission)
        attempts.append(Attempt(queued, began.at, event.at, usage, event.preemptor is not None))
        if event.preemptor is None:
            ended += 1
            progress(ended, len(outcomes))
    for key, outcome in outcomes.items():
        outcome.still_pending = scenario.scheduler.pending_reason(key)
    return list(outcomes.values())


def _usage(workload: WorkloadInfo, admission: AdmissionInfo) -> Counter[str]:
    """Returns what the workload uses, including what it takes on nodes without being charged quota."""
    usage = Counter[str]()
    for pod_set, assignment in zip(workload.pod_sets, admission.assignments, strict=True):
        on_nodes = {resource: amount * assignment.count for resource, amount in pod_set.shape.requests}
        usage.update({**on_nodes, **assignment.usage})
    return usage
