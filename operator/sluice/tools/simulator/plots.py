"""Line and bar charts as inline SVG. A series takes its colour from the page's class of the same number."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from sluice.api.scalars import format_span

Point = tuple[float, float]
COLOURS = 6
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 280, 56, 24, 12, 44
_BAR, _NAMES, _VALUES = 15, 150, 170  # a bar's height, and the room on its two sides
_LONGEST_NAME = 21  # characters
_SPANS = (1, 10, 60, 600, 3600, 21600, 86400, 864000, 8640000)


class Bar(NamedTuple):
    value: float
    text: str


class Axis(NamedTuple):
    ticks: list[tuple[float, str]]
    share: Callable[[float], float]  # maps a value to its position along the axis, from 0 to 1


def amounts(top: float, suffix: str = "") -> Axis:
    step = _round_step(top)
    ticks = [step * index for index in range(math.ceil(top / step) + 1 + (top <= 0))]
    return Axis([(tick, f"{tick:,.6g}{suffix}") for tick in ticks], lambda value: value / ticks[-1])


def times(top: float) -> Axis:
    unit, size = next(((u, s) for u, s in (("d", 86400), ("h", 3600), ("m", 60)) if top >= 3 * s), ("s", 1))
    axis = amounts(top / size, unit)
    return Axis([(tick * size, label) for tick, label in axis.ticks], lambda value: axis.share(value / size))


def log_times(top: float) -> Axis:
    """The axis is linear up to a second, so that a wait of zero has a place on it."""
    last = next((span for span in _SPANS[1:] if span >= top), top)
    ticks = [(float(span), format_span(span)) for span in (0, *_SPANS[1:]) if span <= last]
    return Axis(ticks, lambda value: math.log1p(value) / math.log1p(last))


def lines(series: Sequence[Sequence[Point]], x: Axis, y: Axis, x_title: str) -> str:
    marks = [_label(_x(x.share(tick)), label) for tick, label in x.ticks]
    for index, points in enumerate(series):
        path = " ".join(f"{_x(x.share(a)):.1f},{_y(y.share(b)):.1f}" for a, b in points)
        marks.append(f'<polyline class="s{index % COLOURS}" points="{path}"/>')
    return _frame(marks, y, x_title)


def bars(groups: Sequence[tuple[str, Sequence[Bar | None]]]) -> str:
    """Lying bars, which leave room for long names. Each has its value beside it, so they need no axis."""
    longest = max((bar.value for _, each in groups for bar in each if bar), default=0) or 1
    marks, top = [], float(_TOP)
    for name, each in groups:
        short = name if len(name) <= _LONGEST_NAME else f"\u2026{name[1 - _LONGEST_NAME :]}"
        place = f'x="{_NAMES - 8}" y="{top + _BAR * len(each) / 2 + 3:.1f}" text-anchor="end"'
        marks.append(f"<text {place}><title>{escape(name)}</title>{escape(short)}</text>")
        for index, bar in enumerate(each):
            if bar:
                # Zero shows its colour too.
                width = max(1.5, bar.value / longest * (_WIDTH - _NAMES - _VALUES))
                box = f'x="{_NAMES}" y="{top:.1f}" width="{width:.1f}" height="{_BAR - 2}"'
                marks.append(f'<rect class="s{index % COLOURS}" {box}/>')
                marks.append(
                    f'<text x="{_NAMES + width + 5:.1f}" y="{top + 11:.1f}">{escape(bar.text)}</text>'
                )
            top += _BAR
        top += _BAR / 2
    return f'<svg viewBox="0 0 {_WIDTH} {top:.0f}" role="img">{"".join(marks)}</svg>'


def _frame(marks: list[str], y: Axis, x_title: str) -> str:
    grid = [
        f'<line x1="{_x(0)}" x2="{_x(1)}" y1="{_y(y.share(tick)):.1f}" y2="{_y(y.share(tick)):.1f}"/>'
        f'<text x="{_LEFT - 6}" y="{_y(y.share(tick)) + 4:.1f}" text-anchor="end">{escape(label)}</text>'
        for tick, label in y.ticks
    ]
    title = f'<text x="{_x(0.5)}" y="{_HEIGHT - 6}" text-anchor="middle">{escape(x_title)}</text>'
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{"".join([*grid, *marks, title])}</svg>'


def _label(x: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{_y(0) + 17}" text-anchor="middle">{escape(text)}</text>'


def _x(share: float) -> float:
    return _LEFT + share * (_WIDTH - _LEFT - _RIGHT)


def _y(share: float) -> float:
    return _HEIGHT - _BOTTOM - share * (_HEIGHT - _TOP - _BOTTOM)


def _round_step(top: float) -> float:
    if top <= 0:
        return 1.0
    magnitude = 10.0 ** math.floor(math.log10(top / 6))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude * 6 >= top * 0.999)
