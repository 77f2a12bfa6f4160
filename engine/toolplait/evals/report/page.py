"""Render the HTML report from its template."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from toolplait.core.formatting import format_count, format_dollars, format_duration, format_integer
from toolplait.evals import formatting
from toolplait.evals.comparison import ModeComparison, ModeSummaries, SweepCurves
from toolplait.evals.report.charts import LabelFormatter, LineChart, StackedBar, build_line_chart, build_stacked_bars
from toolplait.evals.trials import TrialResult, TrialUsage, group_trials

_MODE_DESCRIPTIONS = {
    "loop": "Calls each tool itself",
    "code": "Writes a program",
    "workflow": "Calls a workflow",
    "auto": "Any of the three",
}
_MAX_FAILURES = 200


@dataclass(frozen=True, slots=True)
class BreakdownChart:
    """A stacked bar chart of one metric by mode."""

    title: str
    components: list[str]
    bars: list[StackedBar]


def render_page(comparison: ModeComparison, project: str) -> str:
    """Return the HTML report for `comparison`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_duration": format_duration,
        "format_dollars": format_dollars,
        "format_integer": format_integer,
        "format_percent": formatting.format_percent,
        "format_interval": formatting.format_interval,
        "format_count": format_count,
    }
    failed = [trial for trial in comparison.trials if not trial.passed]
    return environment.get_template("page.html").render(
        comparison=comparison,
        outcome=comparison.outcome,
        project=project,
        report_date=date.today().isoformat(),
        mode_descriptions=_MODE_DESCRIPTIONS,
        winner_summary=_summarize_recommendations(comparison),
        provenance=formatting.describe_provenance(comparison.outcome),
        breakdowns=_build_breakdowns(comparison.modes),
        common_breakdowns=_build_breakdowns(comparison.common),
        sweeps=[(curves.sweep, curves.crossover_summary, _build_sweep_charts(curves)) for curves in comparison.sweeps],
        failures={mode: _deduplicate_by_case(trials) for mode, trials in group_trials(failed, "mode").items()},
        max_failures=_MAX_FAILURES,
    )


def _summarize_recommendations(comparison: ModeComparison) -> str:
    winners = Counter(family.recommended for family in comparison.families if family.recommended)
    if len(winners) < 2:
        return ""
    counts = ", ".join(f"{mode} for {family_count}" for mode, family_count in winners.most_common())
    return f"Taken one kind at a time, the best is {counts}."


def _build_breakdowns(summaries: ModeSummaries) -> list[BreakdownChart]:
    usages = {mode: summary.per_task for mode, summary in summaries.items()}

    def build_breakdown(
        title: str, label: LabelFormatter, components: dict[str, Callable[[TrialUsage], float]]
    ) -> BreakdownChart:
        rows = {
            mode: {name: measure(usage) for name, measure in components.items()} if usage else None
            for mode, usage in usages.items()
        }
        return BreakdownChart(title, list(components), build_stacked_bars(rows, label))

    time: dict[str, Callable[[TrialUsage], float]] = {
        "model": lambda usage: usage.model_seconds,
        "tools": lambda usage: usage.tool_seconds,
        "engine": lambda usage: usage.engine_seconds,
    }
    tokens: dict[str, Callable[[TrialUsage], float]] = {
        "definitions": lambda usage: usage.definition_tokens,
        "results": lambda usage: usage.result_tokens,
        "other input": lambda usage: usage.input_tokens - usage.definition_tokens - usage.result_tokens,
        "output": lambda usage: usage.output_tokens,
    }
    if any(usage and usage.cost for usage in usages.values()):
        last = build_breakdown("Cost", format_dollars, {"cost": lambda usage: usage.cost or 0})
    else:
        last = build_breakdown("Model turns", "{:.1f}".format, {"turns": lambda usage: usage.model_turns})
    return [build_breakdown("Time", format_duration, time), build_breakdown("Tokens", format_integer, tokens), last]


def _build_sweep_charts(curves: SweepCurves) -> dict[str, LineChart]:
    def build_chart(measure: Callable[[TrialUsage], float | None], label: LabelFormatter, metric: str) -> LineChart:
        points = {
            size: {mode: measure(usage) if usage else None for mode, usage in modes.items()}
            for size, modes in curves.points.items()
        }
        return build_line_chart(points, label, curves.crossovers.get(metric))

    time = {"Time": build_chart(lambda usage: usage.seconds, "{:.3g} s".format, "seconds")}
    if any(usage and usage.cost for modes in curves.points.values() for usage in modes.values()):
        return time | {"Cost": build_chart(lambda usage: usage.cost, "${:.3g}".format, "cost")}
    return time | {"Tokens": build_chart(lambda usage: usage.tokens, format_integer, "cost")}


def _deduplicate_by_case(trials: list[TrialResult]) -> list[TrialResult]:
    return [group[0] for group in group_trials(trials, "case").values()]
