"""Run eval cases in each mode, and recommend a mode for each task family. No API key is required: see --model."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path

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
from toolplait.evals.comparison import MODES_BY_SIMPLICITY, ModeComparison, ModeSummaries
from toolplait.evals.files import check_path_writable
from toolplait.evals.formatting import format_interval, format_percent
from toolplait.evals.trials import TrialResult, TrialUsage, group_trials
from toolplait.modes import Mode

_MAX_FAILURES = 5
_USAGE_HEADINGS = [
    "turns",
    "calls",
    "tokens",
    "definitions",
    "results",
    "cached",
    "cost",
    "time",
    "model",
    "tools",
    "engine",
]


def _parse_modes(text: str) -> list[Mode]:
    names = text.replace(",", " ").split()
    if not names or set(names) - set(MODES_BY_SIMPLICITY):
        raise ArgumentTypeError(f"expected one or more of {','.join(MODES_BY_SIMPLICITY)}")
    return [mode for mode in MODES_BY_SIMPLICITY if mode in names]


def configure_parser(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("--modes", type=_parse_modes, metavar="M,M", help=f"default: {','.join(MODES_BY_SIMPLICITY)}")
    add_eval_options(parser, concurrency=1)
    add_argument("--html", type=Path, metavar="FILE", help="write a report with charts, in one file")
    add_argument(
        "--sweeps",
        action=BooleanOptionalAction,
        help="also run synthetic tasks of increasing size (default: only for a full suite under scripted)",
    )


async def run_command(args: Namespace) -> int:
    config = load_project_config(args)
    if args.html:
        check_path_writable(args.html)
    modes = args.modes or [mode for mode in MODES_BY_SIMPLICITY if mode != "code" or config.code is not None]
    suite_result = await run_cases(args, config, modes, args.sweeps)
    comparison = ModeComparison(suite_result)
    if args.html and comparison.trials:
        from toolplait.evals.report.page import render_page

        write_file(args.html, render_page(comparison, config.directory.name).encode(errors="replace"))
    if args.json:
        print_json(build_json_header(suite_result) | comparison.to_dict())
    elif comparison.trials:
        _print_comparison(comparison)
        print_report_footer(suite_result)
        if args.html:
            print_wrapped_text(f"\nThe report is in {args.html}.")
    if suite_result.mismatch_count:
        print(
            f"The recording no longer matches {format_count(suite_result.mismatch_count, 'run')}, which count as "
            f"failed.",
            file=sys.stderr,
        )
    print_early_stop_warning(suite_result)
    measured = any(not trial.misfit for trial in comparison.trials)
    return INTERRUPTED_EXIT_CODE if suite_result.interrupted else int(not measured)


def _print_comparison(comparison: ModeComparison) -> None:
    case_count = next(iter(comparison.modes.values())).cases
    simulation_suffix = "; tokens, cost and model time are modelled" * comparison.outcome.simulated
    print_wrapped_text(
        f"{format_count(case_count, 'case')} on {comparison.outcome.model}. "
        f"Metrics are means for a completed task{simulation_suffix}.\n\n"
    )
    print_table(
        ["mode", "passed", *_USAGE_HEADINGS],
        [
            (mode, f"{summary.passed}/{summary.cases}", *_format_usage_cells(summary.per_task))
            for mode, summary in comparison.modes.items()
        ],
    )
    if any(summary.completed.of > case_count for summary in comparison.modes.values()):
        pass_rates = (
            f"{mode} {format_percent(summary.completed)} ({format_interval(summary.completed)})"
            for mode, summary in comparison.modes.items()
        )
        print_wrapped_text(f"\nRuns completed, with 95% intervals: {', '.join(pass_rates)}.")
    _print_common_cases(comparison.common, case_count)
    families = [*comparison.families, comparison.overall] if len(comparison.families) > 1 else comparison.families
    print()
    print_table(
        ["family", *comparison.modes, "use", "why"],
        [
            (
                family.name,
                *(f"{summary.passed}/{summary.cases}" for summary in family.modes.values()),
                family.recommended or "-",
                family.reason,
            )
            for family in families
        ],
    )
    _print_uncompleted_cases(comparison.trials)
    if crossovers := [
        (sweep_result.sweep.title.lower(), sweep_result.crossover_summary)
        for sweep_result in comparison.sweeps
        if sweep_result.crossover_summary
    ]:
        print()
        print_table(["sweep", "on synthetic tasks"], crossovers)


def _print_common_cases(common: ModeSummaries, case_count: int) -> None:
    common_count = next((summary.cases for summary in common.values()), 0)
    if 0 < common_count < case_count:
        print(f"\nOn the {format_count(common_count, 'case')} that every mode completed:\n")
        print_table(
            ["mode", "passed", *_USAGE_HEADINGS],
            [
                (mode, f"{common_count}/{common_count}", *_format_usage_cells(summary.per_task))
                for mode, summary in common.items()
            ],
        )


def _print_uncompleted_cases(trials: Sequence[TrialResult]) -> None:
    """Print the cases that no mode completed, which more likely indicate an error in the case than in a mode."""
    failed = [runs[0] for runs in group_trials(trials, "case").values() if not any(run.passed for run in runs)]
    if failed:
        print_wrapped_text(
            f"\nNo mode completed {format_count(len(failed), 'case')}. `toolplait eval` lists every reason."
        )
        for trial in failed[:_MAX_FAILURES]:
            print_wrapped_text(f"{trial.case} ({trial.mode}): {trial.failure_reasons[0]}", "  ")


def _format_usage_cells(usage: TrialUsage | None) -> list[str]:
    if usage is None:
        return ["-"] * len(_USAGE_HEADINGS)
    return [
        f"{usage.model_turns:.1f}",
        f"{usage.tool_calls:.1f}",
        *map(format_integer, (usage.tokens, usage.definition_tokens, usage.result_tokens, usage.cached_tokens)),
        format_dollars(usage.cost),
        *map(format_duration, (usage.seconds, usage.model_seconds, usage.tool_seconds, usage.engine_seconds)),
    ]
