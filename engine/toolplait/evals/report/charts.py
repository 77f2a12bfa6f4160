"""Compute chart coordinates. The page template draws the marks and escapes their text."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

type LabelFormatter = Callable[[float], str]

_BAR_START, _BAR_LENGTH = 78, 185
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 238, 10, 140


@dataclass(frozen=True, slots=True)
class BarSegment:
    """One segment of a stacked bar."""

    x: float
    width: float
    title: str


@dataclass(frozen=True, slots=True)
class StackedBar:
    """The stacked bar of one mode."""

    mode: str
    segments: list[BarSegment]
    end: float
    total: str


def build_stacked_bars(rows: Mapping[str, Mapping[str, float] | None], label: LabelFormatter) -> list[StackedBar]:
    """Return one bar per mode in `rows`, with a segment per component. None means that the mode has no data."""
    max_total = max((sum(components.values()) for components in rows.values() if components), default=0) or 1
    bars = []
    for mode, components in rows.items():
        x, segments = float(_BAR_START), []
        for name, value in (components or {}).items():
            segments.append(
                BarSegment(round(x, 2), round(value / max_total * _BAR_LENGTH, 2), f"{name}: {label(value)}")
            )
            x += segments[-1].width
        bars.append(
            StackedBar(mode, segments, round(x, 2), label(sum(components.values())) if components else "none completed")
        )
    return bars


@dataclass(frozen=True, slots=True)
class ChartPoint:
    """A point of a line chart, with its tooltip."""

    x: float
    y: float
    title: str


@dataclass(frozen=True, slots=True)
class LineChart:
    """The lines, failure marks and axis ticks of a chart."""

    lines: dict[str, list[ChartPoint]]
    # Where a mode failed its task.
    failures: list[tuple[str, ChartPoint]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    crossover: float | None


def build_line_chart(
    points: Mapping[int, Mapping[str, float | None]], label: LabelFormatter, crossover: int | None
) -> LineChart:
    """Return a chart of `points` with logarithmic axes, so that a crossover at small sizes stays visible."""
    values = [value for modes in points.values() for value in modes.values() if value] or [1]
    ticks = _compute_ticks(min(values), max(values))
    scale_x, scale_y = (
        _build_log_scale(min(points), max(points), _LEFT, _RIGHT),
        _build_log_scale(ticks[0], ticks[-1], _BOTTOM, _TOP),
    )
    lines: dict[str, list[ChartPoint]] = {}
    failures = []
    for size, modes in points.items():
        for row, (mode, value) in enumerate(modes.items()):
            if value:
                lines.setdefault(mode, []).append(
                    ChartPoint(scale_x(size), scale_y(value), f"{mode} at {size:,}: {label(value)}")
                )
            else:
                failures.append((mode, ChartPoint(scale_x(size), _TOP + 4 + 9 * row, f"{mode} failed at {size:,}")))
    x_ticks = [(scale_x(size), f"{size:,}") for size in points]
    crossover_x = None if crossover in (None, min(points)) else scale_x(crossover or 1)
    return LineChart(lines, failures, x_ticks, [(scale_y(tick), label(tick)) for tick in ticks], crossover_x)


def _build_log_scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    span = math.log(high / low) or 1
    return lambda value: round(start + (end - start) * math.log(value / low) / span, 1)


def _compute_ticks(low: float, high: float) -> Sequence[float]:
    ratio = high / low
    steps = (1,) if ratio > 200 else (1, 3) if ratio > 30 else (1, 2, 5) if ratio > 3 else (1, 1.5, 2, 3, 5, 7)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    numbers = [step * 10.0**power for power in powers for step in steps]
    first, last = max(number for number in numbers if number <= low), min(number for number in numbers if number > high)
    return [number for number in numbers if first <= number <= last]
