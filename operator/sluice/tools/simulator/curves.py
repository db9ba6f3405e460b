"""The series that the page plots."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sluice.tools.simulator.groups import in_units
from sluice.tools.simulator.run import JobOutcome

_SLICES = 240  # the number of points on a plot's time axis


class Curves(NamedTuple):
    """Times count from the first submission."""

    in_use: list[tuple[float, float]]  # of the resource that defines the size classes
    waiting: list[tuple[float, float]]
    waits: list[float]  # sorted, and infinite for a job that never started


def curves(outcomes: Sequence[JobOutcome], resource: str, began: float, ended: float) -> Curves:
    attempts = [attempt for outcome in outcomes for attempt in outcome.attempts]
    ended = max(ended, began + 1)
    return Curves(
        _means([(a.start, a.end, in_units(resource, a.usage[resource])) for a in attempts], began, ended),
        _means([(start, end, 1.0) for outcome in outcomes for start, end in outcome.waits], began, ended),
        sorted(math.inf if outcome.still_pending else outcome.wait for outcome in outcomes),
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
