"""The options, progress bar and report footer that `eval` and `bench` share."""

import sys
import textwrap
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any

from toolplait.cli.output import add_json_option
from toolplait.config.bench import BenchSection
from toolplait.config.config import ProjectConfig
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters, format_count, format_dollars
from toolplait.core.json_codec import truncate_text
from toolplait.core.validation import parse_model
from toolplait.evals.case_selection import select_cases
from toolplait.evals.formatting import describe_provenance
from toolplait.evals.suite import list_configured_files, load_suite
from toolplait.evals.suite_runner import EvalOptions, SuiteResult, SuiteRunner
from toolplait.modes import Mode

INTERRUPTED_EXIT_CODE = 130


def build_positive_parser(number_type: type[int] | type[float]) -> Callable[[str], float]:
    """Return an argparse type that parses a positive, finite `number_type`."""

    def parse_number(text: str) -> float:
        if not 0 < (value := number_type(text.removeprefix("$"))) < inf:
            raise ArgumentTypeError(f"the value must be greater than 0, got {text!r}")
        return value

    return parse_number


def add_eval_options(parser: ArgumentParser, concurrency: int) -> None:
    """Add the options that `eval` and `bench` share to `parser`."""
    add_argument = parser.add_argument
    add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="eval files, directories or skills (default: the config's)"
    )
    add_argument(
        "-k", dest="only", action="append", default=[], metavar="TEXT", help="only cases whose family/name has this"
    )
    add_argument("--model", help="default: the config's, or else scripted, which needs no API key")
    add_argument("--base-url", metavar="URL", help="the URL of the model server")
    add_argument(
        "--repeats", type=build_positive_parser(int), default=1, metavar="N", help="run each case this many times"
    )
    add_argument(
        "--concurrency",
        type=build_positive_parser(int),
        default=concurrency,
        metavar="N",
        help=f"the number of read-only cases that run concurrently (default: {concurrency})",
    )
    add_argument(
        "--max-cost",
        type=build_positive_parser(float),
        metavar="DOLLARS",
        help="stop before the run would cost more than this",
    )
    add_argument("--allow-writes", action="store_true", help="run write tools that have neither a reset nor a mock")
    add_argument("--resume", action="store_true", help="keep the finished cases of the last run that stopped early")
    recording_group = parser.add_mutually_exclusive_group()
    recording_group.add_argument("--record", type=Path, metavar="FILE", help="save the model's replies")
    recording_group.add_argument("--replay", type=Path, metavar="FILE", help="use saved replies instead of the model")
    add_json_option(parser)
    simulation_group = parser.add_argument_group(
        "how scripted's time and cost are modelled (default: `bench:` in the config)"
    )
    simulation_group.add_argument("--first-token", metavar="TIME", help="the delay before each reply, such as 600ms")
    simulation_group.add_argument("--token-rate", type=float, metavar="N", help="output tokens per second")
    simulation_group.add_argument("--read-rate", type=float, metavar="N", help="uncached input tokens per second")
    simulation_group.add_argument("--priced-as", metavar="MODEL", help="the model whose list prices apply")


async def run_cases(
    args: Namespace, config: ProjectConfig, modes: Sequence[Mode], sweeps: bool | None = False
) -> SuiteResult:
    """Run the selected eval cases in `modes`. If `sweeps` is None, run the sweeps only if they incur no model cost."""
    if args.replay and args.model:
        raise ConfigError("--replay uses the model of the recording. Omit --model.")
    suite = load_suite(args.paths or list_configured_files(config))
    entries = select_cases(suite, args.only)
    flags = {name: getattr(args, name) for name in BenchSection.model_fields if getattr(args, name) is not None}
    option_names = (
        "model",
        "base_url",
        "repeats",
        "concurrency",
        "max_cost",
        "allow_writes",
        "record",
        "replay",
        "resume",
    )
    bench_settings = parse_model(BenchSection, config.bench.model_dump() | flags, "the command line")
    options = EvalOptions(
        modes=modes, bench_settings=bench_settings, **{name: getattr(args, name) for name in option_names}
    )
    with _show_progress_bar() as on_progress:
        session = SuiteRunner(config, suite, options, on_progress)
        is_free = session.simulated and not (args.replay or args.record or args.only or args.max_cost)
        if not (is_free if sweeps is None else sweeps):
            return await session.run_entries(entries)
        from toolplait.evals.sweeps import build_sweep_groups

        return await session.run_entries(entries, build_sweep_groups())


@contextmanager
def _show_progress_bar() -> Iterator[Callable[[int, int, float], None]]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total, spent: bar.update(
            task, completed=done, total=total, description=format_dollars(spent)
        )


def build_json_header(suite_result: SuiteResult) -> dict[str, Any]:
    """Return the fields that the JSON reports of `eval` and `bench` share."""
    return {
        "model": suite_result.model,
        "simulated": suite_result.simulated,
        "replayed": suite_result.replayed,
        "modelled_with": suite_result.bench_settings,
        "provenance": describe_provenance(suite_result),
        "stopped": suite_result.stop_reason,
        "no_plan": [entry.id for entry in suite_result.unplanned],
    }


def print_wrapped_text(text: str, indent: str = "") -> None:
    """Print `text` with line wrapping.

    Control characters are escaped, because `text` may come from a tool or a model.
    """
    for line in escape_control_characters(text).splitlines() or [""]:
        print(textwrap.fill(line, 118, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False))


def print_report_footer(suite_result: SuiteResult) -> None:
    """Print the provenance of the results, and the skipped and resumed cases."""
    print()
    for kind, text in describe_provenance(suite_result).items():
        print_wrapped_text(f"{kind}: {text}")
    if suite_result.unplanned:
        names = truncate_text(", ".join(entry.id for entry in suite_result.unplanned), 300)
        print_wrapped_text(
            f"Not run or counted, since the scripted model has no plan: "
            f"{format_count(len(suite_result.unplanned), 'case')} ({names})."
        )
    if suite_result.resumed_count:
        print_wrapped_text(f"Restored from an earlier run: {format_count(suite_result.resumed_count, 'result')}.")


def print_early_stop_warning(suite_result: SuiteResult) -> None:
    """Print a warning to stderr if the suite stopped early."""
    if suite_result.stop_reason:
        result_count = len(suite_result.trials) + len(suite_result.sweep_trials)
        resume_hint = (
            f"\nFinished cases are saved ({format_count(result_count, 'result')}): add --resume to continue."
            if result_count
            else ""
        )
        sys.stdout.flush()
        print(escape_control_characters(f"\nStopped early. {suite_result.stop_reason}{resume_hint}"), file=sys.stderr)
