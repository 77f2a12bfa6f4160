"""Add a server to the config, from the Server Card that its host publishes."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from toolplait.cli.config_discovery import find_config_path
from toolplait.cli.output import add_json_option, print_json
from toolplait.core.errors import ToolError
from toolplait.core.formatting import escape_control_characters
from toolplait.engine.server_registration import register_server


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="a host, an MCP endpoint, a Server Card or a catalog of them")
    parser.add_argument("--name", help="its name in the config, and the prefix of its tools (default: the card's)")
    parser.add_argument("--server", help="the server to add, if the host lists several")
    parser.add_argument("--dry-run", action="store_true", help="show the entry, and write nothing")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    path = find_config_path(args) or Path("toolplait.yaml")
    try:
        entry, is_configured = await register_server(
            path, args.url, name=args.name, server_name=args.server, dry_run=args.dry_run
        )
    except ToolError as error:
        if args.json:
            print_json({"ok": False, "error": error.message})
        else:
            print(escape_control_characters(error.message), file=sys.stderr)
        return 1
    is_written = not is_configured and not args.dry_run
    if args.json:
        entry_details = {"name": entry.name, "entry": entry.settings, "variables": entry.variables}
        print_json({"ok": True, "config": str(path), "written": is_written, **entry_details})
        return 0
    verb = "Added" if is_written else "Already there:" if is_configured else "Would add"
    lines = [f"{verb} {entry.name} in {path}, at {entry.settings['url']}"]
    lines += [f"Set {name} in the environment: {purpose}" for name, purpose in entry.variables.items()]
    lines += ["List its tools with `toolplait tools`, then pin their definitions with `toolplait pin`."] * is_written
    print(escape_control_characters("\n".join(lines)))
    return 0
