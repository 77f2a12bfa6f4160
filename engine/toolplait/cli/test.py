"""Run the tests inside workflows. Tools are mocked: none is called."""

from argparse import ArgumentParser, Namespace
from textwrap import indent
from typing import Any

from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.workflow_loading import add_targets_argument, open_target_workflows
from toolplait.core.formatting import escape_control_characters, format_count
from toolplait.engine.engine import get_runtime
from toolplait.sources.workflows.inline_tests import run_case
from toolplait.sources.workflows.source import describe_link_errors


def configure_parser(parser: ArgumentParser) -> None:
    add_targets_argument(parser)
    parser.add_argument("-k", metavar="TEXT", default="", help="only the tests with this in their name")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    tests: list[dict[str, Any]] = []
    async with open_target_workflows(args) as (engine, workflows):
        for linked in workflows:
            workflow = linked.workflow
            cases = [case for case in workflow.inline_tests if args.k in case.name] if linked.is_runnable else []
            case_results = [
                (case.name, case.line, await run_case(get_runtime(engine), workflow, case)) for case in cases
            ]
            for name, line, problems in (
                case_results if linked.is_runnable else [("check", 1, [describe_link_errors(linked)])]
            ):
                location = {"workflow": workflow.name, "file": workflow.file, "line": line}
                tests.append({**location, "name": name, "ok": not problems, "problems": problems})
    failed = [test for test in tests if not test["ok"]]
    if args.json:
        print_json({"ok": not failed, "passed": len(tests) - len(failed), "failed": len(failed), "tests": tests})
        return int(bool(failed))
    for test in failed:
        print(escape_control_characters(f"FAILED {test['file']}:{test['line']}: {test['workflow']}: {test['name']}"))
        print(indent(escape_control_characters("\n".join(test["problems"])), "  "), end="\n\n")
    untested_count = sum(linked.is_runnable and not linked.workflow.inline_tests for linked in workflows)
    untested_suffix = f"; {format_count(untested_count, 'workflow')} with no tests" if untested_count else ""
    print(f"{len(tests) - len(failed):,} passed, {len(failed):,} failed{untested_suffix}.")
    return int(bool(failed))
