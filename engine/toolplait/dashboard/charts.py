"""Chart geometry, in a 100 by 100 view box that the page scales."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from toolplait.core.formatting import format_dollars, format_duration, format_percent, format_quantity
from toolplait.store.metrics.counters import CallCounters
from toolplait.store.metrics.queries import TimeSeries, TimeWindow

ChartValues = Sequence[float | None]


@dataclass(frozen=True, slots=True)
class MetricChart:
    """The labels and SVG paths of one chart."""

    title: str
    headline: str
    max_label: str
    min_label: str
    # Pairs of a CSS class and an SVG path.
    paths: Sequence[tuple[str, str]]
    # The start time and formatted values of each period.
    data_points: Sequence[tuple[str, str]]


# The title, the counter attributes, their formatter, and whether they are drawn as bars.
_CHART_DEFINITIONS: list[tuple[str, tuple[str, ...], Callable[[float | None], str], bool]] = [
    ("Finished / failed", ("finished_count", "failed"), format_quantity, True),
    ("Success rate", ("success_rate",), format_percent, False),
    ("p50 / p99", ("p50", "p99"), format_duration, False),
    ("Invalid arguments", ("invalid_rate",), format_percent, False),
    ("Calls per task", ("calls_per_task",), format_quantity, False),
    ("Tokens", ("tokens",), format_quantity, True),
    ("Cost", ("known_cost",), format_dollars, True),
]


def _get_period_counters(series: TimeSeries, window: TimeWindow) -> list[CallCounters]:
    return [series.by_period.get(period) or CallCounters() for period in window.periods]


def _build_bar_path(values: ChartValues, max_value: float) -> str:
    step = 100 / len(values)
    return "".join(
        f"M{(index + 0.14) * step:.1f} 100v-{max(value / max_value * 100, 1.5):.1f}h{step * 0.72:.1f}V100z"
        for index, value in enumerate(values)
        if value
    )


def _build_line_path(values: ChartValues, min_value: float, max_value: float) -> str:
    """Return the SVG path for `values`. A None value produces a gap, and an isolated value a dash."""
    step, segments = 100 / len(values), []
    for index, value in enumerate(values):
        if value is not None:
            x, y = (index + 0.5) * step, 100 - (value - min_value) / (max_value - min_value) * 100
            is_connected = index and values[index - 1] is not None
            segments.append(f"L{x:.1f} {y:.1f}" if is_connected else f"M{x - step / 2:.1f} {y:.1f}H{x:.1f}")
    return "".join(segments)


def build_charts(series: TimeSeries, window: TimeWindow) -> list[MetricChart]:
    """Return every chart for `series` over `window`."""
    period_counters = _get_period_counters(series, window)
    time_format = "%b %d" if window.bucket_seconds >= 86400 else "%H:%M" if window.bucket_seconds < 3600 else "%a %H:%M"
    starts = [f"{datetime.fromtimestamp(period):{time_format}}" for period in window.periods]
    charts = []
    for title, names, format_value, as_bars in _CHART_DEFINITIONS:
        columns = [list(map(attrgetter(name), period_counters)) for name in names]
        present_values = [value for column in columns for value in column if value is not None]
        max_value, min_value = max(present_values, default=0) or 1, 0.0
        if names == ("success_rate",):
            max_value, min_value = 1, min(min(present_values, default=0) * 10 // 1 / 10, 0.9)
        paths = [
            (f"bars {name}", _build_bar_path(column, max_value))
            if as_bars
            else (f"line {name}", _build_line_path(column, min_value, max_value))
            for name, column in zip(names, columns, strict=True)
        ]
        headline = " / ".join(format_value(getattr(series.total, name)) for name in names)
        data_points = [
            (start, " / ".join(map(format_value, row))) for start, *row in zip(starts, *columns, strict=True)
        ]
        charts.append(
            MetricChart(
                title,
                headline,
                format_value(max_value) if any(present_values) else "",
                format_value(min_value),
                paths,
                data_points,
            )
        )
    return charts


def build_sparkline(series: TimeSeries, window: TimeWindow) -> list[tuple[str, str]]:
    """Return the CSS classes and SVG paths for the finished and failed counts of `series`."""
    period_counters = _get_period_counters(series, window)
    max_value = max(counters.finished_count for counters in period_counters) or 1
    return [
        (f"bars {name}", _build_bar_path(list(map(attrgetter(name), period_counters)), max_value))
        for name in ("finished_count", "failed")
    ]
