"""Record whether a write with an unknown outcome took effect.

The run then resumes. With no answer, list such writes.
"""

from argparse import ArgumentParser, Namespace

from msgspec import UNSET

from toolplait.cli import resume
from toolplait.cli.arguments import parse_json_option
from toolplait.cli.config_discovery import build_store
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import to_text
from toolplait.store.records import CallRecord


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("id", help="the run, from `toolplait runs`")
    answer_group = parser.add_mutually_exclusive_group()
    answer_group.add_argument(
        "--happened", action="store_const", const=True, help="it took effect: resume without repeating it"
    )
    answer_group.add_argument(
        "--did-not-happen", dest="happened", action="store_const", const=False, help="a workflow then makes the call"
    )
    parser.add_argument("--result", metavar="JSON", help="with --happened: what the call would have returned")
    parser.add_argument("--step", help="which call, if the run has several")
    parser.add_argument("--no-resume", action="store_true", help="only record the answer")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    async with build_store(args) as store:
        unsettled_calls = await store.recovery.list_unsettled_calls(args.id)
        if not unsettled_calls:
            raise ConfigError(f"Run {args.id} has no write with an unknown outcome.")
        if args.happened is None:
            return _print_unsettled_calls(unsettled_calls, args.json)
        if args.step is None and len(unsettled_calls) > 1:
            raise ConfigError(f"Select the call with --step: {', '.join(call.step or '/' for call in unsettled_calls)}")
        step = unsettled_calls[0].step if args.step is None else f"/{args.step.lstrip('/')}".removesuffix("/")
        result = UNSET if args.result is None else parse_json_option("--result", args.result)
        await store.recovery.settle_call(args.id, step, happened=args.happened, result=result)
        run_record = await store.history.get_run(args.id)
    if len(unsettled_calls) == 1 and run_record.ended is None and not args.no_resume:
        return await resume.run_command(Namespace(**vars(args), detach=run_record.detached))
    return _print_unsettled_calls([call for call in unsettled_calls if call.step != step], args.json)


def _print_unsettled_calls(unsettled_calls: list[CallRecord], as_json: bool) -> int:
    if as_json:
        print_json(unsettled_calls)
    elif unsettled_calls:
        rows = [(call.step or "/", call.tool, to_text(call.arguments)) for call in unsettled_calls]
        print_table(("step", "outcome unknown", "arguments"), rows)
    else:
        print("Settled.")
    return 0
