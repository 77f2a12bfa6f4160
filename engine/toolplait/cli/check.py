"""Validate workflows without running them. Each error is printed as FILE:LINE:COL: message [rule]."""

from argparse import ArgumentParser, Namespace

from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.workflow_loading import add_targets_argument, open_target_workflows
from toolplait.core.formatting import escape_control_characters, format_count
from toolplait.sources.workflows.source import describe_link_errors


def configure_parser(parser: ArgumentParser) -> None:
    add_targets_argument(parser)
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    # The suggestion for a misspelt tool name may come from any upstream.
    async with open_target_workflows(args, all_tools=True) as (_, workflows):
        diagnostics = [diagnostic for linked in workflows for diagnostic in linked.diagnostics]
    valid_count = sum(linked.is_runnable for linked in workflows)
    blocked = [linked for linked in workflows if linked.blocked_by is not None]
    if args.json:
        blocked_entries = [{"file": linked.workflow.file, "calls": linked.blocked_by} for linked in blocked]
        counts = {"files": len(workflows), "right": valid_count}
        print_json(
            {"ok": valid_count == len(workflows), **counts, "diagnostics": diagnostics, "blocked": blocked_entries}
        )
    else:
        for line in (*diagnostics, *map(describe_link_errors, blocked)):
            print(escape_control_characters(str(line)))
        error_summary = f"{format_count(len(diagnostics), 'error')}; " if diagnostics else ""
        verb = "is" if 1 in (valid_count, len(workflows)) else "are"
        print(f"{error_summary}{valid_count:,} of {format_count(len(workflows), 'workflow')} {verb} valid.")
    return 0 if valid_count == len(workflows) else 1
