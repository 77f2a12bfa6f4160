"""Compare the trials of all modes, and recommend a mode for each family of cases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolplait.evals.suite_runner import SuiteResult
from toolplait.evals.sweeps import SWEEPS, ParameterSweep
from toolplait.evals.trials import (
    PassRate,
    TrialResult,
    TrialUsage,
    compute_mean_usage,
    compute_pass_rate,
    count_passed_cases,
    group_trials,
    sum_usage,
)
from toolplait.modes import Mode

# Modes within this factor of the best are tied, and the first in `MODES_BY_SIMPLICITY` is recommended.
_TIE_FACTOR = 1.05
MODES_BY_SIMPLICITY: tuple[Mode, ...] = ("loop", "code", "workflow", "auto")


@dataclass(frozen=True, slots=True)
class ModeSummary:
    """The results of one mode on a set of cases. `passed` counts the cases that passed in every repeat."""

    cases: int
    passed: int
    completed: PassRate
    total: TrialUsage
    # The mean over the passed trials only, since a mode that fails early would otherwise appear fast and cheap.
    per_task: TrialUsage | None

    @classmethod
    def from_trials(cls, trials: Sequence[TrialResult]) -> ModeSummary:
        completed, passed_trials = compute_pass_rate(trials), [trial for trial in trials if trial.passed]
        assert completed is not None
        cases = len(group_trials(trials, "case"))
        return cls(
            cases,
            count_passed_cases(trials),
            completed,
            sum_usage(trials),
            compute_mean_usage(passed_trials) if passed_trials else None,
        )

    def to_dict(self) -> dict[str, Any]:
        counts = {"cases": self.cases, "passed": self.passed, "completed": self.completed}
        return counts | self.total.to_dict() | {"per_task": self.per_task and self.per_task.to_dict()}


type ModeSummaries = dict[str, ModeSummary]


@dataclass(frozen=True, slots=True)
class FamilySummary:
    """The results of each mode on one family of cases, with the recommended mode."""

    name: str
    modes: ModeSummaries
    recommended: str | None
    reason: str


@dataclass(frozen=True, slots=True)
class SweepCurves:
    """The usage of a sweep by value and mode. None means that the mode failed the task."""

    sweep: ParameterSweep
    points: dict[int, dict[str, TrialUsage | None]]

    def find_crossover(self, measure: Callable[[TrialUsage], float | None]) -> int | None:
        """Return the first value from which code mode stays below loop mode in `measure`, or None."""
        start = None
        for value, modes in self.points.items():
            loop, code = (measure(usage) if usage else None for usage in (modes.get("loop"), modes.get("code")))
            start = (start or value) if code is not None and (loop is None or code < loop) else None
        return start

    @property
    def crossovers(self) -> dict[str, int | None]:
        if not all({"loop", "code"} <= modes.keys() for modes in self.points.values()):
            return {}
        return {
            "seconds": self.find_crossover(lambda usage: usage.seconds),
            "cost": self.find_crossover(get_cost_or_tokens),
        }

    @property
    def crossover_summary(self) -> str:
        """A sentence that states from which value code mode is faster and cheaper than loop mode."""
        if not self.crossovers:
            return ""
        first, unit = next(iter(self.points)), self.sweep.unit
        labels = [("faster", "still slower at the end"), ("cheaper", "still dearer at the end")]
        clauses = [
            opposite
            if value is None
            else f"{label} at every size"
            if value == first
            else f"{label} from {value:,} {unit}"
            for (label, opposite), value in zip(labels, self.crossovers.values(), strict=True)
        ]
        return f"Against the loop, code is {clauses[0]}, and {clauses[1]}."


def get_cost_or_tokens(usage: TrialUsage) -> float:
    """Return the cost of `usage`, or the token count if the cost is unknown or zero."""
    return usage.cost or usage.tokens


class ModeComparison:
    """A comparison of the modes on the cases that finished in every mode, so that an aborted run is comparable."""

    def __init__(self, outcome: SuiteResult) -> None:
        self.outcome = outcome
        self.trials = _filter_trials_finished_in_all_modes(outcome.trials, len(outcome.modes))
        self.modes = _summarize_modes(self.trials)
        self.common = _summarize_modes(_filter_trials_passed_in_all_modes(self.trials))
        self.families = [
            _summarize_family(name, trials) for name, trials in group_trials(self.trials, "family").items()
        ]
        self.overall = _summarize_family("all together", self.trials)
        by_case = group_trials(_filter_trials_finished_in_all_modes(outcome.sweep_trials, len(outcome.modes)), "case")
        self.sweeps = [curves for sweep in SWEEPS if (curves := _build_curves(sweep, by_case)).points]

    def to_dict(self) -> dict[str, Any]:
        return {
            "modes": _serialize_summaries(self.modes),
            "recommended": self.overall.recommended,
            "passed_by_all": _serialize_summaries(self.common),
            "families": {
                family.name: {
                    "recommended": family.recommended,
                    "reason": family.reason,
                    "modes": _serialize_summaries(family.modes),
                }
                for family in self.families
            },
            "sweeps": {
                curves.sweep.name: {
                    "unit": curves.sweep.unit,
                    "code_beats_loop_from": curves.crossovers,
                    "points": [
                        {"value": value, "modes": {mode: usage and usage.to_dict() for mode, usage in modes.items()}}
                        for value, modes in curves.points.items()
                    ],
                }
                for curves in self.sweeps
            },
            "results": [trial.to_dict() for trial in self.trials],
        }


def _serialize_summaries(summaries: ModeSummaries) -> dict[str, Any]:
    return {mode: summary.to_dict() for mode, summary in summaries.items()}


def _summarize_modes(trials: Sequence[TrialResult]) -> ModeSummaries:
    return {mode: ModeSummary.from_trials(group) for mode, group in group_trials(trials, "mode").items()}


def _filter_trials_finished_in_all_modes(trials: Sequence[TrialResult], mode_count: int) -> list[TrialResult]:
    repeats = (
        repeat_trials
        for group in group_trials(trials, "case").values()
        for repeat_trials in group_trials(group, "repeat").values()
    )
    return [trial for repeat_trials in repeats if len(repeat_trials) == mode_count for trial in repeat_trials]


def _filter_trials_passed_in_all_modes(trials: Sequence[TrialResult]) -> list[TrialResult]:
    return [
        trial
        for group in group_trials(trials, "case").values()
        if all(case_trial.passed for case_trial in group)
        for trial in group
    ]


def _build_curves(sweep: ParameterSweep, by_case: Mapping[str, Sequence[TrialResult]]) -> SweepCurves:
    trials_by_value = {value: by_case.get(f"sweep:{sweep.name}/{value}") for value in sweep.values}
    points = {
        value: {mode: summary.per_task for mode, summary in _summarize_modes(trials).items()}
        for value, trials in trials_by_value.items()
        if trials
    }
    return SweepCurves(sweep, points)


def _summarize_family(name: str, trials: Sequence[TrialResult]) -> FamilySummary:
    """Recommend the mode that passes the most `trials`. Break ties by time and cost, with equal weights."""
    modes = _summarize_modes(trials)
    max_passed = max((summary.completed.passed for summary in modes.values()), default=0)
    if not max_passed:
        return FamilySummary(name, modes, None, "No mode completes any of these.")
    tied = [mode for mode, summary in modes.items() if summary.completed.passed == max_passed]
    # Time and cost can be compared only on the same tasks.
    passed_groups = group_trials((trial for trial in trials if trial.passed and trial.mode in tied), "case").values()
    shared = [trial for group in passed_groups if len(group_trials(group, "mode")) == len(tied) for trial in group]
    usages = {mode: compute_mean_usage(group) for mode, group in group_trials(shared, "mode").items()}
    if not usages:
        return FamilySummary(name, modes, None, f"A tie: {' and '.join(tied)} complete as many, but not the same ones.")
    min_seconds, min_cost = (
        min(usage.seconds for usage in usages.values()),
        min(map(get_cost_or_tokens, usages.values())),
    )
    scores = {
        mode: _compute_ratio(usage.seconds, min_seconds) + _compute_ratio(get_cost_or_tokens(usage), min_cost)
        for mode, usage in usages.items()
    }
    best = next(
        mode for mode in MODES_BY_SIMPLICITY if mode in scores and scores[mode] <= min(scores.values()) * _TIE_FACTOR
    )
    other_modes = [mode for mode in sorted(scores, key=scores.__getitem__) if mode != best]
    if not other_modes:
        return FamilySummary(name, modes, best, "It completes the most cases.")
    # Prefer loop mode as the reference, since it is the default, and auto mode mostly duplicates the best mode.
    reference_mode = min(other_modes, key=lambda mode: (mode != "loop", mode == "auto"))
    best_usage, reference_usage = usages[best], usages[reference_mode]
    cost_label = "cost" if best_usage.cost else "tokens"
    time, cost = (
        _format_change(best_usage.seconds, reference_usage.seconds, "time"),
        _format_change(get_cost_or_tokens(best_usage), get_cost_or_tokens(reference_usage), cost_label),
    )
    reason = f"{time.capitalize()} and {cost} than {reference_mode}."
    if not any(usage.tool_calls for usage in usages.values()):
        reason = "No tool is called, so only the size of the prompt differs."
    elif best == "auto":
        reason += f" Next best: {other_modes[0]}."
    return FamilySummary(name, modes, best, reason)


def _compute_ratio(value: float, base: float) -> float:
    return value / base if base else 1


def _format_change(value: float, base: float, metric: str) -> str:
    change = round((_compute_ratio(value, base) - 1) * 100)
    less = "fewer" if metric == "tokens" else "less"
    return f"{abs(change)}% {'more' if change > 0 else less} {metric}" if change else f"no more {metric}"
