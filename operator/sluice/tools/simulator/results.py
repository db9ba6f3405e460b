"""The figures of a run. Times are seconds, and amounts are cores for cpu and whole units for the rest."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sluice.api.base import Model
from sluice.tools.simulator.run import JobOutcome
from sluice.tools.simulator.scenario import Scenario
from sluice.tools.simulator.trace import Trace, TraceJob

_SLICES = 240  # the number of points on a plot's time axis


class WaitStats(Model):
    jobs: int
    mean: float
    p95: float
    longest: float


class NeverStarted(Model):
    reason: str
    jobs: int
    example: str


class ScenarioResult(Model):
    name: str
    jobs: int  # those that ran to their end or their limit
    skipped: dict[str, int]
    never_started: list[NeverStarted]
    stopped_at_limit: int
    makespan: float
    utilization: dict[str, float]
    wait: WaitStats | None = None  # None if no job ran
    wait_by_queue: dict[str, WaitStats]
    wait_by_size: dict[str, WaitStats]
    preemptions: int
    lost_work: dict[str, float]  # amount times seconds
    notes: list[str]


class SimulationReport(Model):
    jobs: int
    skipped: dict[str, int]
    size_resource: str
    size_classes: list[str]  # in order
    notes: list[str]
    results: list[ScenarioResult]


class Curves(NamedTuple):
    """The series that the page plots. Times count from the first submission."""

    in_use: list[tuple[float, float]]  # of the resource that defines the size classes
    waiting: list[tuple[float, float]]
    waits: list[float]  # sorted


class SizeClasses:
    """Classes jobs by how much they request of one resource: a device if any job requests one, or else cpu."""

    def __init__(self, jobs: Sequence[TraceJob], capacity: Mapping[str, int], edges: Sequence[float]) -> None:
        asked = Counter(r for job in jobs for pod_set in job.pod_sets for r in pod_set.requests)
        self.resource = max(asked, key=lambda r: ("/" in r, r == "cpu", asked[r]), default="cpu")
        largest = max(map(self._size, jobs))
        half = in_units(self.resource, capacity.get(self.resource, 0)) / 2
        ceiling = min(largest, half or largest)
        usual = [edge for edge in (0, *(4**power for power in range(32))) if edge < ceiling]
        self._edges = sorted(set(edges or [*usual, *[half] * (0 < half < largest)]))
        bounds = [f"{edge:.12g}" for edge in self._edges]
        self.labels = list(map(_size_label, ["", *bounds], [*bounds, ""]))

    def label(self, job: TraceJob) -> str:
        return self.labels[bisect_left(self._edges, self._size(job))]

    def _size(self, job: TraceJob) -> float:
        return in_units(self.resource, sum(s.requests.get(self.resource, 0) * s.count for s in job.pod_sets))


def _size_label(low: str, high: str) -> str:
    if not high:
        return f"over {low}" if low else "all"
    if high == "0":
        return "none"
    return f"up to {high}" if low in ("", "0") else f"over {low}, up to {high}"


def in_units(resource: str, amount: float) -> float:
    return amount / 1000 if resource == "cpu" else amount


def summarize(scenario: Scenario, outcomes: Sequence[JobOutcome], sizes: SizeClasses) -> ScenarioResult:
    done = [outcome for outcome in outcomes if not outcome.still_pending]
    attempts = [attempt for outcome in outcomes for attempt in outcome.attempts]
    began = min(outcome.job.submit for outcome in outcomes)
    makespan = max((attempt.end for attempt in attempts), default=began) - began
    work, lost = defaultdict[str, float](float), defaultdict[str, float](float)
    for attempt in attempts:
        for resource, amount in attempt.usage.items():
            work[resource] += amount * (attempt.end - attempt.start)
            if attempt.preempted:
                lost[resource] += in_units(resource, amount) * (attempt.end - attempt.start)
    available = {resource: amount * makespan for resource, amount in scenario.capacity().items()}
    return ScenarioResult(
        name=scenario.name,
        jobs=len(done),
        skipped=dict(scenario.skipped),
        never_started=_never_started(outcomes),
        stopped_at_limit=sum(outcome.duration < (outcome.job.run_time or 0) for outcome in done),
        makespan=makespan,
        utilization={r: work[r] / available[r] for r in sorted(work) if available.get(r)},
        wait=_waits([outcome.wait for outcome in done]) if done else None,
        wait_by_queue=_grouped((outcome.workload.queue, outcome.wait) for outcome in done),
        wait_by_size=_grouped((sizes.label(outcome.job), outcome.wait) for outcome in done),
        preemptions=sum(attempt.preempted for attempt in attempts),
        lost_work=dict(sorted(lost.items())),
        notes=scenario.notes,
    )


def report(trace: Trace, sizes: SizeClasses, results: list[ScenarioResult]) -> SimulationReport:
    used = [label for label in sizes.labels if any(label in result.wait_by_size for result in results)]
    return SimulationReport(
        jobs=len(trace.jobs),
        skipped=dict(trace.skipped),
        size_resource=sizes.resource,
        size_classes=used,
        notes=trace.notes,
        results=results,
    )


def _never_started(outcomes: Sequence[JobOutcome]) -> list[NeverStarted]:
    found: dict[str, NeverStarted] = {}
    for outcome in outcomes:
        if outcome.still_pending:
            reason, message = outcome.still_pending
            example = f"job {outcome.job.name}: {message}"
            found.setdefault(reason, NeverStarted(reason=reason, jobs=0, example=example)).jobs += 1
    return list(found.values())


def _waits(waits: list[float]) -> WaitStats:
    """The percentile uses the nearest-rank method."""
    waits = sorted(waits)
    p95 = waits[math.ceil(len(waits) * 95 / 100) - 1]
    return WaitStats(jobs=len(waits), mean=sum(waits) / len(waits), p95=p95, longest=waits[-1])


def _grouped(waits: Iterable[tuple[str, float]]) -> dict[str, WaitStats]:
    groups = defaultdict(list)
    for name, wait in waits:
        groups[name].append(wait)
    return {name: _waits(groups[name]) for name in sorted(groups)}


def curves(outcomes: Sequence[JobOutcome], resource: str) -> Curves:
    attempts = [attempt for outcome in outcomes for attempt in outcome.attempts]
    began = min(outcome.job.submit for outcome in outcomes)
    ended = max(*(a.end for a in attempts), *(each.job.submit for each in outcomes), began + 1)
    queued = [(attempt.queued, attempt.start, 1.0) for attempt in attempts]
    for each in (each for each in outcomes if each.still_pending):
        queued.append((each.attempts[-1].end if each.attempts else each.job.submit, ended, 1.0))
    return Curves(
        _means([(a.start, a.end, in_units(resource, a.usage[resource])) for a in attempts], began, ended),
        _means(queued, began, ended),
        sorted(outcome.wait for outcome in outcomes if not outcome.still_pending),
    )


def _means(spans: list[tuple[float, float, float]], began: float, ended: float) -> list[tuple[float, float]]:
    """Returns for each slice of time the mean of the summed weights of the spans (start, end, weight)."""
    width = (ended - began) / _SLICES
    steps = [0.0] * (_SLICES + 2)
    for start, end, weight in spans:
        for moment, change in ((start, weight), (end, -weight)):
            index, part = divmod((moment - began) / width, 1)
            steps[int(index)] += change * (1 - part)
            steps[int(index) + 1] += change * part
    points, level = [], 0.0
    for index in range(_SLICES):
        level += steps[index]
        points.append(((index + 0.5) * width, max(0.0, level)))
    return points
