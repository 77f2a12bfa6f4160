"""Write the definitions of upstream tools to the lock file. A tool whose definition then changes is rejected."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_json
from toolplait.core.formatting import escape_control_characters, format_count
from toolplait.engine.pinning import update_pins


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="pin only these (default: all)")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if anything differs")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    update = await update_pins(load_project_config(args), args.sources, check_only=args.check)
    ok = not any(report["error"] for report in update.reports) and not (update.differs and args.check)
    if args.json:
        print_json({"ok": ok, "lock": str(update.path), "written": update.written, "sources": update.reports})
    else:
        _print_reports(update.reports, update.path.name, update.differs, args.check)
    return 0 if ok else 1


def _print_reports(reports: list[dict[str, Any]], file: str, differs: bool, check: bool) -> None:
    for report in reports:
        if report["error"]:
            pins_suffix = "" if report["first"] else "; its pins are kept"
            print(escape_control_characters(f"{report['name']}: could not be listed{pins_suffix}"), file=sys.stderr)
            continue
        lines = [f"{report['name']}: {format_count(report['tools'], 'tool')}"]
        lines += [] if report["first"] else [f"  added {name}" for name in report["added"]]
        lines += [f"  removed {name}" for name in report["removed"]]
        for name, text in report["changed"].items():
            lines += [f"  changed {name}", *(f"    {line}" for line in text.splitlines())]
        print(escape_control_characters("\n".join(lines)))
    if differs:
        print(f"{file} is out of date. Run `toolplait pin` to accept this." if check else f"Wrote {file}. Commit it.")
    elif not reports:
        print("There is nothing to pin: the config has no entries under mcpServers or openapi.")
    elif not any(report["error"] for report in reports):
        print(f"{file} is up to date.")
