"""Render the dependency graph of a workflow, with the critical path in bold."""

import sys
from argparse import ArgumentParser, Namespace

from toolplait_workflows.authoring.graph_rendering import WorkflowGraph

from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.workflow_loading import add_targets_argument, open_target_workflows
from toolplait.core.formatting import escape_control_characters
from toolplait.sources.workflows.source import describe_link_errors


def configure_parser(parser: ArgumentParser) -> None:
    add_targets_argument(parser)
    parser.add_argument("--format", choices=("mermaid", "dot"), default="mermaid", help="default: mermaid")
    parser.add_argument("--dot", dest="format", action="store_const", const="dot", help="the same as --format dot")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    async with open_target_workflows(args) as (_, workflows):
        drawings = [WorkflowGraph(linked) for linked in workflows if not linked.diagnostics]
    for linked in workflows:
        if linked.diagnostics:
            print(escape_control_characters(describe_link_errors(linked)), file=sys.stderr)
    if args.json:
        print_json([drawing.to_dict() for drawing in drawings])
    elif drawings:
        print(
            escape_control_characters(
                "\n\n".join(drawing.to_dot() if args.format == "dot" else drawing.to_mermaid() for drawing in drawings)
            )
        )
    elif not workflows:
        print("There are no workflows to draw.", file=sys.stderr)
    return 0 if len(drawings) == len(workflows) else 1
