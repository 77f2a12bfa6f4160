import random

import pytest
from toolplait.evals.baseline import EvalBaseline, compare_baselines
from toolplait.evals.comparison import ModeComparison
from toolplait.evals.suite_runner import SuiteResult
from toolplait.evals.trials import TrialResult, TrialUsage, compute_pass_rate


def build_trials(*cases):
    return [
        TrialResult(str(case), "f", "loop", repeat, bool(passed), {}, "", {}, None, False, False, "", "")
        for case, outcomes in enumerate(cases)
        for repeat, passed in enumerate(outcomes)
    ]


def test_confidence_interval_is_the_wilson_interval():
    for pass_rate in (
        compute_pass_rate(build_trials(*[[1]] * 8, *[[0]] * 2)),
        compute_pass_rate(build_trials([1] * 8 + [0] * 2)),
    ):
        assert (pass_rate.rate, pass_rate.low, pass_rate.high) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)


@pytest.mark.parametrize("pass_count", [0, 8, 10])
def test_repeats_that_always_agree_add_no_confidence(pass_count):
    single_trial_rate, repeated_trial_rate = (
        compute_pass_rate(build_trials(*[[case < pass_count] * repeats for case in range(10)])) for repeats in (1, 20)
    )
    assert (repeated_trial_rate.low, repeated_trial_rate.high) == (single_trial_rate.low, single_trial_rate.high)


def test_interval_coverage_matches_the_confidence_level():
    generator, covered_count = random.Random(1), 0
    for _ in range(400):
        probabilities = [generator.betavariate(1.6, 0.4) for _ in range(30)]
        pass_rate = compute_pass_rate(
            build_trials(*[[generator.random() < probability for _ in range(5)] for probability in probabilities])
        )
        covered_count += pass_rate.low <= 0.8 <= pass_rate.high
    assert 0.91 < covered_count / 400 < 0.99


@pytest.mark.parametrize(
    ("before", "now", "tolerance", "ok"),
    [
        ([[1], [0]], [[1], [0]], 0, True),
        ([[1], [0]], [[0], [1]], 0, False),
        ([[1], [1]], [[1]], 0, False),
        ([[1]], [[1], [0]], 0, False),
        ([[1] * 5] * 2, [[1] * 5, [1, 1, 1, 1, 0]], 0.1, True),
        ([[1] * 5] * 2, [[1] * 5, [1, 1, 1, 0, 0]], 0.1, False),
    ],
)
def test_a_regression_is_not_masked_by_an_improvement_or_a_missing_case(before, now, tolerance, ok):
    old, new = (EvalBaseline.from_trials("m", "loop", build_trials(*cases)) for cases in (before, now))
    assert compare_baselines(old, new, ["0", "1"], tolerance).ok == ok


def test_modes_are_not_ranked_by_their_speed_on_different_tasks():
    def build_trial(case, mode, passed, seconds):
        usage = TrialUsage(1, 1, 1, 0, 0, 0, 1, 1, seconds, 0, 0)
        return TrialResult(case, "f", mode, 1, passed, {}, "", {}, usage, False, False, "", "")

    def get_recommended_mode(*trial_rows):
        outcome = SuiteResult(
            "m", False, False, ["loop", "code"], None, [], [], [build_trial(*row) for row in trial_rows]
        )
        return ModeComparison(outcome).overall.recommended

    disjoint_trials = [
        ("hard", "loop", True, 90),
        ("hard", "code", False, 1),
        ("easy", "loop", False, 1),
        ("easy", "code", True, 1),
    ]
    assert get_recommended_mode(*disjoint_trials) is None
    assert get_recommended_mode(*disjoint_trials, ("both", "loop", True, 2), ("both", "code", True, 4)) == "loop"
