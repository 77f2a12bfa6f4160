"""Generate a workflow from runs of one task. With no ids, find the call sequences that would save the most turns."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolplait.cli.config_discovery import build_engine, find_config_path, load_project_config
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters
from toolplait.core.tool_names import to_identifier
from toolplait.distill.mining import DEFAULT_MIN_RUNS, DEFAULT_TOP, MinedWorkflow, mine_workflows
from toolplait.distill.naming import format_list
from toolplait.distill.runs import distill_traces
from toolplait.distill.stored_traces import load_recent_traces, load_traces
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.traces import DistillError, RunTrace, read_traces
from toolplait.distill.turn_savings import compute_total_savings, count_turns
from toolplait.distill.workflow_files import save_workflow
from toolplait.distill.workflow_writer import GenerationOptions
from toolplait.engine.engine import get_runtime, use_pinned_definitions

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not an integer of 1 or more")
    return int(text)


def configure_parser(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("runs", nargs="*", metavar="RUN_ID", help="agent or code runs of one task; with --from, line numbers")
    add_argument(
        "--from", dest="file", type=Path, metavar="FILE", help="read traces from JSON Lines instead of the history"
    )
    add_argument(
        "--out", type=Path, metavar="DIR", help="write each workflow to DIR/NAME.yaml, unless that file exists"
    )
    add_argument("--name", help="the workflow's name, with run ids")
    add_argument("--tests", action="store_true", help="put recorded calls under `tests:`; they are users' data")
    add_argument("--constants", action="store_true", help="inline any value or key that all runs share, even a name")
    add_argument(
        "--read", action="append", default=[], metavar="TOOL", help="a name or pattern of unknown tools that only read"
    )
    add_argument("--writes", action="store_true", help="mining: include writes too, where they always followed")
    add_argument(
        "--top",
        type=_parse_positive_integer,
        default=DEFAULT_TOP,
        metavar="N",
        help="mining: at most N workflows (%(default)s)",
    )
    add_argument(
        "--min-runs",
        type=_parse_positive_integer,
        default=DEFAULT_MIN_RUNS,
        metavar="N",
        help="mining: seen in N runs (%(default)s)",
    )
    add_argument(
        "--last",
        type=_parse_positive_integer,
        default=10_000,
        metavar="N",
        help="mining: the last N runs of the history (%(default)s)",
    )
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    if args.name is not None and not (args.runs and args.name and to_identifier(args.name) == args.name):
        raise ConfigError(
            f"--name requires run ids, and accepts up to 64 letters, digits and underscores; got {args.name!r}."
        )
    async with AsyncExitStack() as stack:
        engine = None
        if args.file is None or find_config_path(args):
            overrides = {} if args.file is None else {"store": None}
            engine = use_pinned_definitions(build_engine(args, **overrides))
            get_runtime(engine).catalog.quiet = True
            await stack.enter_async_context(engine)
        traces = await _load_traces(args, engine)
        tools = TraceToolResolver(traces, engine, args.read)
    style = GenerationOptions(args.tests, args.constants, args.name)
    return await (_distill_workflow if args.runs else _mine_workflows)(args, traces, tools, style)


async def _load_traces(args: Namespace, engine: Engine | None) -> list[RunTrace]:
    if args.file is None and engine is not None:
        history = engine.store.history
        return await (load_traces(history, args.runs) if args.runs else load_recent_traces(history, args.last))
    lines = {trace.label: trace for trace in read_traces(args.file)}
    if missing_lines := [number for number in args.runs if number not in lines]:
        raise ConfigError(
            f'{args.file} has no trace on line "{missing_lines[0]}". With --from, specify runs by line number.'
        )
    return [lines[number] for number in dict.fromkeys(args.runs or lines)]


async def _distill_workflow(
    args: Namespace, traces: list[RunTrace], tools: TraceToolResolver, style: GenerationOptions
) -> int:
    try:
        distilled = await distill_traces(traces, tools, style)
    except DistillError as error:
        if args.json:
            print_json({"ok": False, "error": error.message})
        raise DistillError(escape_control_characters(error.message)) from None
    save_result = save_workflow(args.out, distilled.name, distilled.text)
    ok = save_result.get("status") != "exists"
    if args.json:
        print_json({"ok": ok, **asdict(distilled), **save_result})
        return int(not ok)
    if not save_result:
        print(distilled.text, end="")
    lines = [
        *distilled.notes,
        *_describe_assumptions(tools),
        distilled.summary,
        *([_format_save_status(save_result), *_build_config_hint(args)] if save_result else []),
    ]
    # If the workflow is on stdout, the other output goes to stderr, so that a redirected file stays valid.
    print(escape_control_characters("\n".join(lines)), file=sys.stdout if save_result and ok else sys.stderr)
    return int(not ok)


async def _mine_workflows(
    args: Namespace, traces: list[RunTrace], tools: TraceToolResolver, style: GenerationOptions
) -> int:
    mined_workflows = await mine_workflows(
        traces, tools, style, top=args.top, min_runs=args.min_runs, writes=args.writes
    )
    turns, saving = count_turns(traces), compute_total_savings(mined.uses for mined in mined_workflows)
    rows = [
        _build_row(mined) | save_workflow(args.out, mined.generated.name, mined.generated.text)
        for mined in mined_workflows
    ]
    if args.json:
        totals = {"runs": len(traces), "turns": turns, "turns_saved": saving.turns, "extra_reads": saving.extra_reads}
        print_json({"ok": True, **totals, "workflows": rows, "taken_for_reads": tools.inferred_reads})
        return 0
    if rows:
        columns = ("name", "runs", "turns_saved", "turns_added", "extra_reads")
        headings = ["workflow", "runs", "saves", "adds", "extra reads", "calls"]
        print_table(headings, ([*(row[key] for key in columns), " > ".join(row["tools"])] for row in rows))
        print(
            f"\nReplayed on the {len(traces):,} runs that they come from, together they save {saving.turns:,} of "
            f"{turns:,} turns with tool calls ({saving.turns / turns:.0%}), for {saving.extra_reads:,} extra reads."
        )
        if saving.program_calls:
            print(f"They also replace {saving.program_calls:,} calls in programs.")
        print(
            escape_control_characters(
                "\n".join([*map(_format_save_status, rows), *_build_config_hint(args)])
                if args.out
                else "Write them with --out DIR."
            )
        )
        if not args.writes and any(not tools.is_read(call.tool) for trace in traces for call in trace.calls):
            print("These only read. To include the runs' writes, add --writes, or name the runs of one task.")
    else:
        kind = "calls" if args.writes else "reads"
        print(f"No sequence of {kind} occurs in {args.min_runs} or more of the {len(traces):,} runs.")
        print("Name runs of one task to distill just those" + ("." if args.writes else ", or add --writes."))
    notes = [f"{row['name']}: {note}" for row in rows for note in row["notes"]]
    for line in [*notes, *_describe_assumptions(tools)]:
        print(escape_control_characters(line))
    return 0


def _build_row(mined: MinedWorkflow) -> dict[str, Any]:
    return {
        "name": mined.generated.name,
        "tools": [step.tool + "*" * bool(step.loop_stack) for step in mined.candidate.workflow_ir],
        "runs": len(mined.uses),
        "turns_saved": mined.standalone_savings.turns,
        "turns_added": mined.marginal_savings.turns,
        "extra_reads": mined.standalone_savings.extra_reads,
        "notes": mined.generated.notes,
        "text": mined.generated.text,
    }


def _describe_assumptions(tools: TraceToolResolver) -> list[str]:
    """Return messages that state what was assumed about tools that no catalog describes."""
    reads, writes = (
        sorted(name for name, read in tools.inferred_reads.items() if read is kind) for kind in (True, False)
    )
    lines = [f"Assumed to be reads, by their names: {format_list(reads)}."] if reads else []
    lines += [f"Assumed to be writes: {format_list(writes)}. Name any that only read with --read."] * bool(writes)
    if not all(tools.key_classifier.classifications.values()):
        lines.append("Some values were not traced, since their keys may be personal names. If not, add --constants.")
    return lines


def _build_config_hint(args: Namespace) -> list[str]:
    if not find_config_path(args):
        return []
    output_directory = args.out.resolve()
    if any(output_directory.is_relative_to(path.resolve()) for path in load_project_config(args).workflows):
        return []
    return [f"To use what is in {args.out}, list that directory under `workflows:` in the config."]


def _format_save_status(save_result: dict[str, Any]) -> str:
    return {
        "written": "Wrote {file}.",
        "unchanged": "{file} has this workflow already.",
        "exists": "{file} exists with different content, and was not overwritten. Move it, or pass another --out.",
    }[save_result["status"]].format(file=save_result["file"])
