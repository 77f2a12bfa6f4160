"""Resume a run from its journal. Finished steps are not repeated."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from toolplait.calls.run import LOCAL_CALLER
from toolplait.cli.config_discovery import build_engine
from toolplait.cli.output import add_json_option, print_result
from toolplait.cli.prompts import request_terminal_approval
from toolplait.core.results import Result
from toolplait.engine.engine import limit_startup
from toolplait.store.replay import build_recorded_result

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("id", help="the run, from `toolplait runs`")
    parser.add_argument("--detach", action="store_true", help="queue it for a worker")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    engine = build_engine(args, approve=request_terminal_approval)
    async with limit_startup(engine) if args.detach else engine:
        result = await engine.resume(args.id, detach=args.detach)
        if not args.detach and result.ok and (await engine.store.history.get_run(args.id)).caller != LOCAL_CALLER.id:
            # The operator gets another caller's result from the history, with secrets redacted.
            result = next(
                build_recorded_result(call) for call in await engine.store.history.list_calls(args.id) if not call.step
            )
        return await print_run_result(engine, result, args)


async def print_run_result(engine: Engine, result: Result, args: Namespace) -> int:
    """Print `result`, or the run id of a detached run, and return the exit code."""
    if args.detach and result.ok:
        if not await engine.store.has_live_workers():
            print("No worker is running. The run waits until you start `toolplait worker`.", file=sys.stderr)
        if not args.json:
            print(result.run_id)
            return 0
    status = print_result(result, args.json)
    if result.error is not None and result.error.code == "outcome_unknown" and result.run_id not in result.text:
        print(f"Next: toolplait settle {result.run_id}", file=sys.stderr)
    return status
