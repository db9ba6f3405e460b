"""Reads the Standard Workload Format: one job a line, 18 numbers each, and -1 for what is unknown."""

import math
from collections.abc import Mapping
from pathlib import Path

from sluice.errors import UserError
from sluice.tools.simulator.trace import Trace, TraceJob, pods

_FIELDS = 18
_NUMBER, _SUBMIT, _RUN_TIME, _ALLOCATED, _REQUESTED, _LIMIT, _MEMORY = 0, 1, 3, 4, 7, 8, 9
_GROUPINGS = {"user": 11, "group": 12, "queue": 14, "partition": 15}
_COMMENTS = (";", "#")


def looks_like_swf(text: str) -> bool:
    rows = (words for words in map(str.split, text.splitlines()) if words and words[0][0] not in _COMMENTS)
    first = next(rows, [])
    return len(first) == _FIELDS and all(math.isfinite(_number(word)) for word in first)


def read_swf(path: Path, text: str, columns: Mapping[str, str]) -> Trace:
    """Each job gets one pod for each of its processors."""
    grouping = _GROUPINGS.get(columns.get("queue", "queue").lower())
    if grouping is None or columns.keys() - {"queue"}:
        raise UserError(f"{path}: SWF has fixed columns; only queue= may be set, to {', '.join(_GROUPINGS)}")
    trace = Trace()
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition(";")[0].split()
        if not words or words[0].startswith("#"):
            continue
        values = [_number(word) for word in words]
        if any("\ufffd" in word for word in words):
            raise UserError(f"{path}: line {number} is not UTF-8 text: save the file as UTF-8")
        if bad := [word for word, value in zip(words, values, strict=True) if not math.isfinite(value)]:
            raise UserError(f"{path}: line {number}: {bad[0][:40]!r} is not a number (comments start with ;)")
        if len(values) != _FIELDS:
            raise UserError(f"{path}: line {number}: has {len(values)} fields, but SWF has {_FIELDS}")
        trace.add(_job(values, grouping))
    return trace


def _job(values: list[float], grouping: int) -> TraceJob | str:
    processors = int(values[_REQUESTED] if values[_REQUESTED] > 0 else values[_ALLOCATED])
    if values[_SUBMIT] < 0:
        return "no submit time"
    if processors <= 0:
        return "no processors"
    return TraceJob(
        f"{values[_NUMBER]:.0f}",
        values[_SUBMIT],
        values[_RUN_TIME] if values[_RUN_TIME] >= 0 else None,
        pods(processors, {"cpu": 1000, "memory": max(0, math.ceil(values[_MEMORY] * 1024))}),
        limit=values[_LIMIT] if values[_LIMIT] > 0 else None,
        queue=_name(values[grouping]),
        user=_name(values[_GROUPINGS["user"]]),
    )


def _name(number: float) -> str:
    return f"{number:.0f}" if number >= 0 else ""


def _number(word: str) -> float:
    try:
        value = float(word)
    except ValueError:
        return math.nan
    return value if abs(value) < 2**63 else math.nan
