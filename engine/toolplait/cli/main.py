"""The CLI entry point. It imports only the requested command, so `--help` loads no SDK."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from toolplait.core.errors import ConfigError, StoreError, ToolError

# Each command is a module of this package with `configure_parser(parser)` and `async run_command(args) -> int`.
COMMANDS = {
    "init": "create a working starter project",
    "tools": "list or search the catalog",
    "call": "call a tool",
    "code": "run a program in the sandbox",
    "agent": "run a task with a model, or chat",
    "serve": "serve the catalog over MCP, and REST with --http",
    "check": "find errors in workflows",
    "test": "run the tests inside workflows",
    "graph": "draw a workflow",
    "schema": "print a JSON Schema of workflows, for editors",
    "eval": "score a model on eval cases",
    "bench": "compare the loop, code and workflows on eval cases",
    "distill": "turn recorded runs into workflows",
    "runs": "list runs, or show one",
    "resume": "resume a stopped run",
    "approve": "answer a run's approval requests",
    "settle": "record whether a write with an unknown outcome happened",
    "cancel": "cancel a run that has not finished",
    "ui": "open the dashboard",
    "worker": "execute runs from the queue",
    "store": "copy the store to another database",
    "lint": "review the design of the tools",
    "pin": "pin the definitions of upstream tools",
    "add": "add a server to the config from its Server Card",
    "skills": "list skills, or approve one",
    "doctor": "check every source, the sandbox and the model",
}


def _build_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<9}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="toolplait",
        usage="toolplait [-c CONFIG] COMMAND ...",
        description="One catalog of tools, run three ways: a model loop, sandboxed Python and YAML workflows.",
        epilog=f"commands:\n{listing}\n\n`toolplait COMMAND --help` has each command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_common_options(parser)
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, help="the config file (default: toolplait.yaml)")
    parser.add_argument("-v", "--verbose", action="store_true", help="log more, with tracebacks")


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv` and return its exit code."""
    parser = _build_parser()
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"toolplait {version('toolplait')}")
        return 0
    if args.command is None:
        parser.print_help()
        return 2
    if args.command not in COMMANDS:
        from toolplait_common.suggestions import format_suggestion

        parser.error(f'there is no command "{args.command}"{format_suggestion(args.command, COMMANDS)}')
    try:
        from toolplait.cli.process import execute_command

        command = import_module(f"toolplait.cli.{args.command}")
        command_parser = argparse.ArgumentParser(prog=f"toolplait {args.command}", description=command.__doc__)
        _add_common_options(command_parser)
        command.configure_parser(command_parser)
        return execute_command(command.run_command, command_parser.parse_intermixed_args(args.rest, args))
    except (ConfigError, StoreError) as error:
        print(error, file=sys.stderr)
        return 2
    except ToolError as error:
        print(error, file=sys.stderr)
        return 1
    except UnicodeEncodeError as error:
        print(f"This is not valid Unicode: {error.object[:80]!a}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
