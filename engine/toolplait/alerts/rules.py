"""Alert rules: threshold checks on the metrics of the latest window, and catalog changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from toolplait.alerts.definition_drift import find_changed_definitions
from toolplait.config.alerts import AlertsSection, AlertThresholds
from toolplait.core.formatting import format_count, format_dollars, format_duration, format_percent, format_quantity
from toolplait.engine.engine import get_runtime
from toolplait.store.metrics.aggregation import ALL, UNKNOWN_TOOL
from toolplait.store.metrics.counters import CallCounters
from toolplait.store.metrics.queries import MetricsReader, TimeSeries, TimeWindow

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

type AlertKind = Literal[
    "success", "p99", "invalid_arguments", "calls_per_task", "budget", "deprecated", "changed_definition"
]
_ORDER = ("changed_definition", "budget", "success", "invalid_arguments", "p99", "calls_per_task", "deprecated")


@dataclass(frozen=True, slots=True)
class FiringAlert:
    """An alert that is firing. `alert` is also the key of its threshold under `alerts:`."""

    alert: AlertKind
    tool: str | None
    message: str
    value: float | None = None
    threshold: float | None = None
    mode: str | None = None


async def find_alerts(engine: Engine, metrics: MetricsReader, settings: AlertsSection) -> list[FiringAlert]:
    """Return the alerts that are firing, based on the calls that `metrics` has aggregated."""
    window = TimeWindow.from_last_seconds(settings.window, finest=True)
    tools = await metrics.get_series_by_tool(window)
    modes = await metrics.get_series_by_mode(window)
    alerts = list(_check_budget(modes[ALL].total, settings))
    for name, series in sorted(tools.items(), key=lambda item: -item[1].total.calls):
        thresholds = settings.get_tool_thresholds(name)
        alerts += _check_rates(name, series.total, thresholds)
        entry = get_runtime(engine).catalog.entries.get(name)
        if entry is not None and entry.settings.deprecated and thresholds.deprecated and series.total.calls:
            message = f"{name} is deprecated, and had {format_count(series.total.calls, 'call')}."
            alerts.append(FiringAlert("deprecated", name, message, series.total.calls))
        if series.total.kind in ("agent", "workflow", "program") and thresholds.calls_per_task is not None:
            baseline_series = await metrics.get_series_by_mode(
                window.get_preceding_window(settings.baseline_window), name
            )
            alerts += _check_growth(name, await metrics.get_series_by_mode(window, name), baseline_series, thresholds)
    for name, message in (await find_changed_definitions(engine, settings.window)).items():
        if settings.get_tool_thresholds(name).changed_definition:
            alerts.append(FiringAlert("changed_definition", name, message))
    return sorted(alerts, key=lambda alert: _ORDER.index(alert.alert))


def _check_budget(runs: CallCounters, settings: AlertsSection) -> Iterator[FiringAlert]:
    if settings.budget is None:
        return
    if runs.cost > settings.budget:
        message = f"Models cost {format_dollars(runs.cost)}, over the budget of {format_dollars(settings.budget)}."
        yield FiringAlert("budget", None, message, runs.cost, settings.budget)
    elif runs.unpriced:
        message = (
            f"The budget cannot be checked: the price of {runs.unpriced:,} of the models' turns is not known. "
            "Set `prices` under `agent:`."
        )
        yield FiringAlert("budget", None, message, None, settings.budget)


def _check_rates(name: str, counters: CallCounters, thresholds: AlertThresholds) -> Iterator[FiringAlert]:
    # An unknown tool never succeeds, and its failure already counts against its caller.
    if counters.finished_count < thresholds.min_calls or name == UNKNOWN_TOOL:
        return
    success, invalid, p99 = counters.success_rate or 0, counters.invalid_rate or 0, counters.p99 or 0
    finished, calls = format_count(counters.finished_count, "call"), format_count(counters.calls, "call")
    if thresholds.success is not None and success < thresholds.success:
        message = (
            f"{name} succeeded in {format_percent(success)} of {finished}, under {format_percent(thresholds.success)}."
        )
        yield FiringAlert("success", name, message, success, thresholds.success)
    if (max_invalid_rate := thresholds.invalid_arguments) is not None and invalid > max_invalid_rate:
        message = (
            f"{name} got invalid arguments in {format_percent(invalid)} of {calls}, over "
            f"{format_percent(max_invalid_rate)}."
        )
        yield FiringAlert("invalid_arguments", name, message, invalid, max_invalid_rate)
    # Agent tasks always take seconds, so an agent's p99 is checked only if it is configured by name.
    if (
        thresholds.p99 is not None
        and p99 > thresholds.p99
        and (counters.kind != "agent" or _has_explicit_p99(thresholds, name))
    ):
        message = f"{name} has a p99 of {format_duration(p99)} in {finished}, over {format_duration(thresholds.p99)}."
        yield FiringAlert("p99", name, message, p99, thresholds.p99)


def _has_explicit_p99(thresholds: AlertThresholds, name: str) -> bool:
    return (
        isinstance(thresholds, AlertsSection)
        and name in thresholds.tools
        and "p99" in thresholds.tools[name].model_fields_set
    )


def _check_growth(
    name: str,
    current_series: Mapping[str, TimeSeries],
    baseline_series: Mapping[str, TimeSeries],
    thresholds: AlertThresholds,
) -> Iterator[FiringAlert]:
    """Yield an alert for each mode whose calls per task exceed the threshold.

    Modes are compared separately, since their mix may change.
    """
    assert thresholds.calls_per_task is not None
    for mode, series in current_series.items():
        baseline_counters = baseline_series[mode].total if mode in baseline_series else CallCounters()
        baseline = thresholds.baseline or (
            baseline_counters.calls_per_task if baseline_counters.tasks >= thresholds.min_calls else None
        )
        calls_per_task = series.total.calls_per_task or 0
        should_check = mode != ALL and series.total.tasks >= thresholds.min_calls
        if should_check and baseline and calls_per_task > baseline * thresholds.calls_per_task:
            message = (
                f"{name} makes {format_quantity(calls_per_task)} calls a task in {mode} mode, "
                f"over {thresholds.calls_per_task:g} times its baseline of {format_quantity(baseline)}."
            )
            yield FiringAlert(
                "calls_per_task", name, message, calls_per_task, baseline * thresholds.calls_per_task, mode
            )
