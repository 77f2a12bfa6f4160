"""Cancel a run. An active run stops once no write is in flight. Its writes are not undone."""

from argparse import ArgumentParser, Namespace

from toolplait.cli.config_discovery import build_store
from toolplait.cli.output import add_json_option, print_json
from toolplait.core.formatting import escape_control_characters


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("id", help="the run, from `toolplait runs`")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    async with build_store(args) as store:
        await store.recovery.cancel_run(args.id)
        run_record = await store.history.wait_for(args.id)
        errors = [call.error for call in await store.history.list_calls(args.id) if not call.step and call.error]
    if args.json:
        print_json(run_record)
    elif run_record.status == "cancelled" and errors:
        print(escape_control_characters(errors[0]))
    else:
        print(f"Run {args.id}: {run_record.status}.")
    return 0
