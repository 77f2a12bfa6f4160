"""The result of one trial, and statistics over many."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import NormalDist, fmean
from typing import Any

_Z_SCORE = NormalDist().inv_cdf(0.975)

type TrialKey = tuple[str, str, int]
"""A case's id, the mode, and which repeat."""


@dataclass(frozen=True, slots=True)
class TrialUsage:
    """Turns, tokens, cost and time. `input_tokens` includes the next three counts. `tool_calls` counts leaf calls."""

    model_turns: float
    tool_calls: float
    input_tokens: float
    definition_tokens: float
    result_tokens: float
    cached_tokens: float
    output_tokens: float
    cost: float | None
    model_seconds: float
    tool_seconds: float
    engine_seconds: float

    @property
    def tokens(self) -> float:
        return self.input_tokens + self.output_tokens

    @property
    def seconds(self) -> float:
        return self.model_seconds + self.tool_seconds + self.engine_seconds

    def to_dict(self) -> dict[str, Any]:
        metrics = asdict(self) | {"tokens": self.tokens, "seconds": self.seconds}
        return {name: None if value is None else round(value, 6) for name, value in metrics.items()}


@dataclass(frozen=True, slots=True)
class TrialResult:
    """The result of one repeat of one case in one mode."""

    case: str
    family: str
    mode: str
    repeat: int
    passed: bool
    # The failure messages for each score that the case has assertions for.
    objections: dict[str, list[str]]
    answer: str
    calls: dict[str, int]
    use: TrialUsage
    # Whether some token counts are estimated from the text length.
    estimated: bool
    # Whether it failed because the replayed recording no longer matches.
    misfit: bool
    run_id: str
    fingerprint: str

    @property
    def key(self) -> TrialKey:
        return self.case, self.mode, self.repeat

    @property
    def failure_reasons(self) -> list[str]:
        """All failure messages. Completion failures come first, since they often cause the others."""
        ordered = sorted(self.objections.items(), key=lambda item: item[0] != "completion")
        return [reason for _, reasons in ordered for reason in reasons]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"use": self.use.to_dict()}


def sum_usage(trials: Sequence[TrialResult], divisor: int = 1) -> TrialUsage:
    """Return the summed usage of `trials`, divided by `divisor`."""
    sums: dict[str, Any] = {}
    for field in fields(TrialUsage):
        values = [getattr(trial.use, field.name) for trial in trials]
        sums[field.name] = None if None in values else sum(values) / divisor if divisor > 1 else sum(values)
    return TrialUsage(**sums)


def compute_mean_usage(trials: Sequence[TrialResult]) -> TrialUsage:
    """Return the mean usage per trial."""
    return sum_usage(trials, len(trials))


@dataclass(frozen=True, slots=True)
class PassRate:
    """`passed` out of `of` trials, with a 95% confidence interval from `low` to `high`."""

    passed: int
    of: int
    rate: float
    low: float
    high: float


def compute_pass_rate(trials: Iterable[TrialResult], score: str | None = None) -> PassRate | None:
    """Return the pass rate of `trials`, overall or for `score`, or None if no trial applies.

    Uses the Wilson interval. Repeats of a case are not independent, so the effective sample size grows only as far as
    their outcomes differ.
    """
    by_case: defaultdict[str, list[bool]] = defaultdict(list)
    for trial in trials:
        if score is None or score in trial.objections:
            by_case[trial.case].append(trial.passed if score is None else not trial.objections[score])
    if not by_case:
        return None
    groups = list(by_case.values())
    passed, count = sum(map(sum, groups)), sum(map(len, groups))
    rate = passed / count
    effective_size: float = count
    if 1 < len(groups) < count:
        variance = fmean((fmean(group) - rate) ** 2 for group in groups) / len(groups)
        effective_size = (
            min(count, rate * (1 - rate) / variance) if variance else count if 0 < rate < 1 else len(groups)
        )
    centre, weight = rate + _Z_SCORE**2 / (2 * effective_size), 1 + _Z_SCORE**2 / effective_size
    margin = _Z_SCORE * math.sqrt(rate * (1 - rate) / effective_size + _Z_SCORE**2 / (4 * effective_size**2))
    low, high = max((centre - margin) / weight, 0), min((centre + margin) / weight, 1)
    return PassRate(passed, count, rate, round(low, 4), round(high, 4))


def group_trials(trials: Iterable[TrialResult], attribute: str) -> dict[str, list[TrialResult]]:
    """Group `trials` by the value of `attribute`."""
    groups: dict[str, list[TrialResult]] = {}
    for trial in trials:
        groups.setdefault(getattr(trial, attribute), []).append(trial)
    return groups


def count_passed_cases(trials: Iterable[TrialResult]) -> int:
    """Return the number of cases that passed in every repeat."""
    return sum(all(trial.passed for trial in group) for group in group_trials(trials, "case").values())
