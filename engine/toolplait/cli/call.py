"""Call a tool. The tool's schema determines the type of each NAME=VALUE."""

from argparse import ArgumentParser, Namespace

from toolplait.cli.arguments import parse_json_option, split_pairs
from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.prompts import request_terminal_approval
from toolplait.cli.resume import print_run_result
from toolplait.core.argument_coercion import coerce_argument
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters
from toolplait.engine.engine import get_runtime
from toolplait.engine.scoped_engine import open_scoped_engine


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("tool")
    parser.add_argument("pairs", nargs="*", metavar="NAME=VALUE", help="an argument; repeat a name for a list")
    parser.add_argument("--args", metavar="JSON", help="the arguments as JSON, as @FILE, or - for standard input")
    parser.add_argument("--key", help="an idempotency key: the same call with it has one effect")
    execution_group = parser.add_mutually_exclusive_group()
    execution_group.add_argument(
        "--dry-run", action="store_true", help="execute its reads, and print its first writes without executing them"
    )
    execution_group.add_argument("--detach", action="store_true", help="queue it for a worker, and print the run's id")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    texts = split_pairs(args.pairs)
    arguments = {} if args.args is None else parse_json_option("--args", args.args)
    if not isinstance(arguments, dict):
        raise ConfigError(
            f"""--args must be a JSON object, such as '{{"name": "text"}}', got {type(arguments).__name__}."""
        )
    overrides = {"store": None} if args.dry_run else {}
    program = texts["code"][0] if "code" in texts else arguments.get("code")
    async with open_scoped_engine(
        load_project_config(args), args.tool, program, approve=request_terminal_approval, **overrides
    ) as engine:
        entry = get_runtime(engine).catalog.entries.get(args.tool)
        schema = {} if entry is None else entry.tool.input_schema
        arguments |= {name: coerce_argument(schema, name, raw_values) for name, raw_values in texts.items()}
        if args.dry_run:
            from toolplait.sources.workflows.dry_run import execute_dry_run

            dry_run_result = await execute_dry_run(get_runtime(engine), args.tool, arguments, via="cli")
            if args.json:
                print_json(dry_run_result.to_dict())
            else:
                print(escape_control_characters(dry_run_result.format_report()))
            return 0 if dry_run_result.ok else 1
        result = await engine.call(args.tool, arguments, key=args.key, via="cli", detach=args.detach)
        return await print_run_result(engine, result, args)
