"""Run a Python program in the sandbox, with the catalog's tools as its functions."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from toolplait.cli.arguments import parse_json_option
from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_result, print_value
from toolplait.cli.prompts import request_terminal_approval
from toolplait.core.errors import ConfigError
from toolplait.core.tool_names import RUN_CODE
from toolplait.engine.scoped_engine import open_scoped_engine


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="the program, or - for standard input")
    parser.add_argument("--inputs", metavar="JSON", help="values to bind to variables: a JSON object, or @FILE")
    parser.add_argument("--key", help="an idempotency key: the same program with it runs once")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    arguments = {"code": _read_program(args.file)}
    if args.inputs is not None:
        arguments["inputs"] = parse_json_option("--inputs", args.inputs)
        if not isinstance(arguments["inputs"], dict):
            type_name = type(arguments["inputs"]).__name__
            raise ConfigError(f"""--inputs must be a JSON object, such as '{{"days": 3}}', got {type_name}.""")
    config = load_project_config(args)
    if config.code is None:
        raise ConfigError(f"{config.path}: code mode is disabled. Remove `code: false` to run programs.")
    async with open_scoped_engine(config, RUN_CODE, arguments["code"], approve=request_terminal_approval) as engine:
        result = await engine.call(RUN_CODE, arguments, key=args.key, via="cli")
    if args.json or not result.ok:
        return print_result(result, args.json)
    if result.value["stdout"]:
        print_value(result.value["stdout"].removesuffix("\n"))
    if result.value["result"] is not None:
        print_value(result.value["result"])
    return 0


def _read_program(file: str) -> str:
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
