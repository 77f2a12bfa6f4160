"""List runs, newest first, or show one as a tree of its calls."""

import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

import anyio

from toolplait.cli.config_discovery import build_engine, build_store
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.core.formatting import escape_control_characters, format_duration
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.store.records import UNFINISHED_STATUSES, CallRecord, RunRecord
from toolplait.store.replay import get_parent_step
from toolplait.store.store import RunStore

_NEXT_COMMAND = {"interrupted": "resume", "approval_required": "approve", "outcome_unknown": "settle"}


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="the run to show")
    parser.add_argument("--tool", metavar="NAME", help="list the callers of this tool, including nested calls")
    parser.add_argument("--status", choices=("ok", "failed", "cancelled", *UNFINISHED_STATUSES))
    parser.add_argument("--caller")
    parser.add_argument("-n", "--limit", type=int, help="how many runs to list (default: 50, with --json 10000)")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="with an id: print each call as it finishes, until the run ends"
    )
    parser.add_argument("--alerts", action="store_true", help="report the alerts instead, and exit 1 if any fires")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    if args.alerts:
        from toolplait.cli.alert_report import print_alerts

        async with build_engine(args) as engine:
            return await print_alerts(engine, args.json)
    async with build_store(args) as store:
        await (_print_runs(store, args) if args.id is None else _print_run(store, args))
    return 0


async def _print_runs(store: RunStore, args: Namespace) -> None:
    limit = (10_000 if args.json else 50) if args.limit is None else max(args.limit, 0)
    runs = await store.history.list_runs(limit + 1, status=args.status, tool=args.tool, caller=args.caller)
    if len(runs) > limit:
        print(f"These are the newest {limit:,} runs; raise --limit to see more.", file=sys.stderr)
    if args.json:
        print_json(runs[:limit])
        return
    if not runs:
        print("No runs match." if args.tool or args.status or args.caller else "No runs are recorded yet.")
        return
    if args.tool:
        callers = await store.history.list_callers(args.tool)
        rows = [
            (caller["caller"], caller["via"], caller["through"], caller["calls"], _format_timestamp(caller["last"]))
            for caller in callers
        ]
        print_table(("caller", "via", "through", f"calls to {args.tool}", "last"), rows)
        print()
    print_table(
        ("run", "started", "tool", "status", "calls", "time", "caller", "via"),
        [
            (
                run_record.id,
                _format_timestamp(run_record.started),
                run_record.tool,
                _format_status(run_record),
                run_record.calls,
                _format_run_duration(run_record),
                run_record.caller,
                run_record.via,
            )
            for run_record in runs[:limit]
        ],
    )


async def _follow_run(store: RunStore, run_id: str) -> None:
    printed_steps: set[str] = set()
    call_count = None
    while (run_record := await store.history.get_run(run_id)).status in ("queued", "running"):
        calls = await store.history.list_calls(run_id) if run_record.calls != call_count else []
        for call in calls:
            if call.status != "running" and call.step not in printed_steps:
                printed_steps.add(call.step)
                print(escape_control_characters(f"{_format_label(call)}  {call.status}"), file=sys.stderr)
        if calls and all(call.step in printed_steps for call in calls if call.kind == "tool"):
            call_count = run_record.calls
        await anyio.sleep(0.2)


async def _print_run(store: RunStore, args: Namespace) -> None:
    if args.follow:
        await _follow_run(store, args.id)
    run_record, calls = await store.history.get_run(args.id), await store.history.list_calls(args.id)
    if args.json:
        print_json(asdict(run_record) | {"calls": calls})
        return
    print(
        escape_control_characters(
            f"{run_record.id}  {_format_status(run_record)}  {_format_timestamp(run_record.started)}  "
            f"{run_record.caller} via {run_record.via}\n"
        )
    )
    children = defaultdict(list)
    for call in calls:
        children[get_parent_step(call.step) if call.step else None].append(call)
    rows = [
        (
            label,
            call.status,
            format_duration(call.started - calls[0].started),
            format_duration(call.latency),
            _format_detail(call),
        )
        for label, call in _iterate_tree_rows(children, None, "")
    ]
    print_table(("call", "status", "at", "time", "arguments"), rows)
    for root in children[None]:
        if root.status != "running":
            print(escape_control_characters(f"\n{root.error or truncate_text(to_text(root.result), 2000)}"))
    if run_record.status in _NEXT_COMMAND:
        print(f"\nNext: toolplait {_NEXT_COMMAND[run_record.status]} {run_record.id}")


def _iterate_tree_rows(
    children: dict[str | None, list[CallRecord]], step: str | None, prefix: str
) -> Iterator[tuple[str, CallRecord]]:
    for call in children[step]:
        is_last = call is children[step][-1]
        label = _format_label(call)
        yield (label if step is None else f"{prefix}{'└─' if is_last else '├─'} {label}"), call
        yield from _iterate_tree_rows(
            children, call.step, "" if step is None else prefix + ("   " if is_last else "│  ")
        )


def _format_label(call: CallRecord) -> str:
    name = call.step.rpartition("/")[2]
    return call.tool if not name or name.isdigit() else f"{name}: {call.tool}"


def _format_detail(call: CallRecord) -> str:
    if call.kind == "model":
        return f"{call.input_tokens:,} tokens in, {call.output_tokens:,} out"
    return truncate_text(to_text(call.arguments), 70)


def _format_status(run: RunRecord) -> str:
    return f"failed: {run.error_code}" if run.status == "failed" else run.status


def _format_timestamp(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"


def _format_run_duration(run: RunRecord) -> str:
    return format_duration(None if run.ended is None else run.ended - run.started)
