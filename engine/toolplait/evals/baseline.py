"""Store the pass rates of each case as a baseline, and detect regressions against it."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from toolplait.config.files import write_file
from toolplait.core.errors import ConfigError
from toolplait.evals.files import read_json
from toolplait.evals.scoring import SCORE_LABELS
from toolplait.evals.trials import TrialResult, compute_pass_rate, group_trials

type PassRates = dict[str, float]


@dataclass(frozen=True, slots=True)
class EvalBaseline:
    """The pass rates of each case for one model and mode."""

    model: str
    mode: str
    cases: dict[str, PassRates]

    @classmethod
    def from_trials(cls, model: str, mode: str, trials: Sequence[TrialResult]) -> EvalBaseline:
        return cls(model, mode, {case: _compute_rates(group) for case, group in group_trials(trials, "case").items()})

    @classmethod
    def read_baseline(cls, path: Path) -> EvalBaseline:
        if not path.exists():
            raise ConfigError(f"{path}: the baseline file does not exist. Create it with --save-baseline {path}.")
        return read_json(path, cls, "a baseline")

    def write_baseline(self, path: Path) -> None:
        write_file(path, f"{json.dumps(asdict(self), indent=2, sort_keys=True)}\n".encode())


@dataclass(frozen=True, slots=True)
class BaselineComparison:
    """The result of comparing a run with a baseline. `drop` is the mean loss per case; gains do not offset it."""

    ok: bool
    drop: float
    dropped: list[str]
    improved: list[str]
    # Cases that are not in the baseline, and cases that are no longer in the suite.
    new: list[str]
    gone: list[str]


def compare_baselines(
    baseline: EvalBaseline, current: EvalBaseline, selected_cases: Collection[str], tolerance: float
) -> BaselineComparison:
    """Compare `current` with `baseline` on `selected_cases`.

    A case that did not run, or is new and fails, has regressed.
    """
    losses, dropped, improved = [], [], []
    for case in selected_cases:
        old, new = baseline.cases.get(case, {"passed": 1.0}), current.cases.get(case)
        if new is None and case not in baseline.cases:
            continue
        decreases = {name: rate - (new.get(name, rate) if new else 0) for name, rate in old.items()}
        worst = max(decreases, key=decreases.__getitem__, default="passed")
        losses.append(max(decreases.get(worst, 0), 0))
        if losses[-1] > 0:
            change = (
                f"{SCORE_LABELS.get(worst, worst)} {old[worst]:.0%} -> {new[worst]:.0%}" if new else "it did not run"
            )
            dropped.append(f"{case}: {change if case in baseline.cases else 'it is new, and fails'}")
        elif decreases.get("passed", 0) < 0:
            improved.append(case)
    drop = sum(losses) / max(len(losses), 1)
    added = [case for case in current.cases if case not in baseline.cases]
    removed = [case for case in baseline.cases if case not in selected_cases]
    return BaselineComparison(drop <= tolerance + 1e-9, round(drop, 4), dropped, improved, added, removed)


def _compute_rates(trials: Sequence[TrialResult]) -> PassRates:
    pass_rates = {name or "passed": compute_pass_rate(trials, name) for name in (None, *SCORE_LABELS)}
    return {name: round(pass_rate.rate, 4) for name, pass_rate in pass_rates.items() if pass_rate is not None}
