"""Create a working starter project: a config, tools, a workflow and eval cases. No file is overwritten."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from toolplait.cli.output import add_json_option, print_json
from toolplait.config.starter_project import create_starter_project

_NEXT_COMMANDS = [
    ("toolplait bench", "compare the loop, code and workflows; it needs no key"),
    ("toolplait tools", "list the tools"),
    ("toolplait call hand_over_tasks giver=Ada taker=Bao", "run the workflow"),
    ("toolplait serve", "serve them all to an MCP client"),
]


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: current directory"
    )
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    directory: Path = args.directory
    targets = create_starter_project(directory)
    if args.json:
        print_json({"folder": str(directory), "files": list(map(str, targets))})
        return 0
    print(f"Created {', '.join(map(str, targets))}.\n\nNext:")
    if directory.resolve() != Path.cwd():
        print(f"  cd {shlex.quote(str(directory))}")
    for command, purpose in _NEXT_COMMANDS:
        print(f"  {command:<52}# {purpose}")
    return 0
