"""Score a model on eval cases, in one mode.

Exits with 1 if a case fails or, with --baseline, if any case has regressed.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.eval_options import (
    INTERRUPTED_EXIT_CODE,
    add_eval_options,
    build_json_header,
    print_early_stop_warning,
    print_report_footer,
    print_wrapped_text,
    run_cases,
)
from toolplait.cli.output import print_json, print_table
from toolplait.config.files import write_file
from toolplait.core.formatting import format_count, format_dollars, format_duration, format_integer
from toolplait.core.json_codec import truncate_text
from toolplait.evals.baseline import BaselineComparison, EvalBaseline, compare_baselines
from toolplait.evals.files import check_path_writable
from toolplait.evals.formatting import format_interval, format_percent
from toolplait.evals.junit import build_junit_xml
from toolplait.evals.scoring import SCORE_LABELS
from toolplait.evals.suite_runner import SuiteResult
from toolplait.evals.trials import compute_mean_usage, compute_pass_rate, count_passed_cases, group_trials, sum_usage
from toolplait.modes import MODES

_MIN_SELECTION_RATE = 0.9
_MAX_PRINTED_FAILURES = 25


def _parse_fraction(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 <= value < 1:
        raise ArgumentTypeError(f"expected a fraction such as 5% or 0.05, got {text!r}")
    return value


def configure_parser(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("--mode", choices=MODES, help="default: agent.mode in the config")
    add_eval_options(parser, concurrency=4)
    add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    add_argument("--baseline", type=Path, metavar="FILE", help="fail only if a case regresses from this baseline")
    add_argument(
        "--tolerance",
        type=_parse_fraction,
        default=0.0,
        metavar="RATIO",
        help="the fraction of the suite that may regress, such as 5%%",
    )
    add_argument("--save-baseline", type=Path, metavar="FILE", help="write this run's pass rates")


async def run_command(args: Namespace) -> int:
    config = load_project_config(args)
    mode = args.mode or config.agent.mode
    baseline = None if args.baseline is None else EvalBaseline.read_baseline(args.baseline)
    for path in filter(None, (args.junit, args.save_baseline)):
        check_path_writable(path)
    suite_result = await run_cases(args, config, [mode])
    current = EvalBaseline.from_trials(suite_result.model, mode, suite_result.trials)
    case_ids = dict.fromkeys(entry.id for entry in [*(job.entry for job in suite_result.jobs), *suite_result.unplanned])
    comparison = None if baseline is None else compare_baselines(baseline, current, case_ids, args.tolerance)
    passed = all(trial.passed for trial in suite_result.trials) if comparison is None else comparison.ok
    ok = passed and not suite_result.stop_reason and not suite_result.mismatch_count
    if args.junit:
        write_file(args.junit, build_junit_xml(suite_result))
    # Neither a regression nor a partial run may become the next baseline.
    if (
        args.save_baseline
        and not suite_result.stop_reason
        and not suite_result.mismatch_count
        and (comparison is None or comparison.ok)
    ):
        current.write_baseline(args.save_baseline)
    if args.json:
        print_json({"ok": ok, **_build_json_report(suite_result), "baseline": comparison})
    elif suite_result.trials:
        _print_failures(suite_result)
        _print_scores(suite_result)
        print_report_footer(suite_result)
        if baseline is not None and comparison is not None:
            _print_baseline_comparison(baseline, comparison)
    print_early_stop_warning(suite_result)
    return INTERRUPTED_EXIT_CODE if suite_result.interrupted else int(not ok)


def _build_warnings(suite_result: SuiteResult) -> list[str]:
    selection = compute_pass_rate(suite_result.trials, "selection")
    if selection is None or selection.rate >= _MIN_SELECTION_RATE:
        return []
    return [
        f"Tool selection is {format_percent(selection)}, under {_MIN_SELECTION_RATE:.0%}. "
        f"Names and descriptions are the "
        "usual cause: check them with `toolplait lint`."
    ]


def _build_json_report(suite_result: SuiteResult) -> dict[str, Any]:
    trials = suite_result.trials
    by_case = group_trials(trials, "case")
    return build_json_header(suite_result) | {
        "mode": suite_result.modes[0],
        "cases": len(by_case),
        "passed": count_passed_cases(trials),
        "pass_rate": compute_pass_rate(trials),
        "scores": {name: compute_pass_rate(trials, name) for name in SCORE_LABELS},
        "warnings": _build_warnings(suite_result),
        "total": sum_usage(trials).to_dict(),
        "by_family": {family: compute_pass_rate(group) for family, group in group_trials(trials, "family").items()},
        "by_case": {case: compute_pass_rate(group) for case, group in by_case.items()},
        "results": [trial.to_dict() for trial in trials],
    }


def _print_failures(suite_result: SuiteResult) -> None:
    failing = [
        group
        for group in group_trials(suite_result.trials, "case").values()
        if not all(case_trial.passed for case_trial in group)
    ]
    for group in failing[:_MAX_PRINTED_FAILURES]:
        trial, rate = next(case_trial for case_trial in group if not case_trial.passed), compute_pass_rate(group)
        repeat_summary = (
            f", passed {rate.passed} of {rate.of} times, {format_interval(rate)}" if rate and rate.of > 1 else ""
        )
        print_wrapped_text(f"FAIL {trial.case} (run {trial.run_id}{repeat_summary})")
        for reason in trial.failure_reasons[:5]:
            print_wrapped_text(reason, "  ")
        if trial.answer and trial.answer not in trial.failure_reasons:
            print_wrapped_text(f"answer: {truncate_text(' '.join(trial.answer.split()))}", "  ")
    if len(failing) > _MAX_PRINTED_FAILURES:
        print(f"... and {len(failing) - _MAX_PRINTED_FAILURES} more, which --json and --junit have.")
    if failing:
        print()


def _print_scores(suite_result: SuiteResult) -> None:
    trials = suite_result.trials
    case_count = len(group_trials(trials, "case"))
    print_wrapped_text(
        f"{suite_result.model} in {suite_result.modes[0]} mode: "
        f"{count_passed_cases(trials)} of {format_count(case_count, 'case')} passed.\n\n"
    )
    pass_rates = {label: compute_pass_rate(trials, name) for name, label in SCORE_LABELS.items()} | {
        "all of these": compute_pass_rate(trials)
    }
    rows = [
        (label, format_percent(pass_rate), f"{pass_rate.passed}/{pass_rate.of}", format_interval(pass_rate))
        for label, pass_rate in pass_rates.items()
        if pass_rate
    ]
    print_table(["score", "rate", "runs", "95% interval"], rows)
    mean_usage, total = compute_mean_usage(trials), sum_usage(trials)
    cost = "would have cost" if suite_result.simulated or suite_result.replayed else "cost"
    print(
        f"\nA case took {mean_usage.model_turns:.1f} turns, {mean_usage.tool_calls:.1f} calls, "
        f"{format_integer(mean_usage.tokens)} tokens and "
        f"{format_duration(mean_usage.seconds)}{', as modelled' * suite_result.simulated}."
        + ("" if total.cost is None else f" The run {cost} {format_dollars(total.cost)}.")
    )
    for warning in _build_warnings(suite_result):
        print_wrapped_text(f"WARNING: {warning}")


def _print_baseline_comparison(baseline: EvalBaseline, comparison: BaselineComparison) -> None:
    state = "no drop" if not comparison.dropped else f"{comparison.drop:.1%} dropped, which is tolerated"
    state = state if comparison.ok else f"{comparison.drop:.1%} DROPPED"
    print_wrapped_text(f"\nCompared with the baseline ({baseline.model}, {baseline.mode}): {state}.")
    for line in comparison.dropped:
        print_wrapped_text(line, "  ")
    for cases, label in (
        (comparison.improved, "Better"),
        (comparison.new, "New"),
        (comparison.gone, "Not in this run"),
    ):
        if cases:
            print_wrapped_text(f"{label}: {truncate_text(', '.join(cases), 300)}", "  ")
