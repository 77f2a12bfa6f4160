"""Review the design of the tools, with a fix for each finding. Exits with 1 if there is a warning."""

import fnmatch
from argparse import ArgumentParser, Namespace

import anyio.to_thread
from toolplait_common.suggestions import format_suggestion

from toolplait.cli.config_discovery import build_engine
from toolplait.cli.output import add_json_option, print_json
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters
from toolplait.lint.findings import RULES
from toolplait.lint.report import format_overrides, format_report
from toolplait.lint.review import lint, list_lintable_tools


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("patterns", nargs="*", metavar="TOOL", help="names or patterns of tools, such as 'git_*'")
    for option, help_text in (
        ("--rule", f"only this rule, in full: {', '.join(RULES)}"),
        ("--ignore", "skip this rule"),
    ):
        parser.add_argument(option, action="append", default=[], choices=list(RULES), metavar="RULE", help=help_text)
    parser.add_argument("--all", action="store_true", help="print every finding, and not only the first of each rule")
    parser.add_argument("--strict", action="store_true", help="exit with 1 for advice too")
    parser.add_argument("--overrides", action="store_true", help="print only the `tools:` lines for unannotated tools")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    async with build_engine(args, store=None) as engine:
        # Run in a thread, so that Ctrl-C does not wait for a large catalog.
        findings = await anyio.to_thread.run_sync(lint, engine, abandon_on_cancel=True)
        names = [tool.name for tool in list_lintable_tools(engine)]
    if args.patterns:
        selected_names = {name for pattern in args.patterns for name in _match_tool_names(pattern, names)}
        names, findings = list(selected_names), [finding for finding in findings if finding.tool in selected_names]
    enabled_rules = set(args.rule or RULES) - set(args.ignore)
    findings = [finding for finding in findings if finding.rule in enabled_rules]
    if args.overrides and not args.json:
        print(format_overrides(findings))
        return 0
    failed = any(args.strict or finding.level == "warning" for finding in findings)
    if args.json:
        print_json({"ok": not failed, "tools": len(names), "findings": findings})
    else:
        print(
            escape_control_characters(
                format_report(findings, len(names), show_all=args.all or bool(args.rule or args.patterns))
            )
        )
    return int(failed)


def _match_tool_names(pattern: str, names: list[str]) -> list[str]:
    if matches := fnmatch.filter(names, pattern):
        return matches
    raise ConfigError(
        f'"{pattern}" matches no tool{format_suggestion(pattern, names) or ". `toolplait tools` lists them."}'
    )
