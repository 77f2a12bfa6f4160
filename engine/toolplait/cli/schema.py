"""Print a JSON Schema of workflow files, with your own tools and their arguments, for completion in an editor."""

from argparse import ArgumentParser, Namespace

from toolplait_workflows.authoring.editor_schema import build_editor_schema
from toolplait_workflows.tool_metadata import ToolMetadata

from toolplait.cli.config_discovery import find_config_path
from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.workflow_loading import open_target_workflows
from toolplait.engine.engine import get_runtime


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="PATH", help="additional workflows to include as tools")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    tools: dict[ToolMetadata, str] = {}
    if find_config_path(args) is not None:
        async with open_target_workflows(args, all_tools=True) as (engine, workflows):
            allowed_tools = (
                entry.tool for entry in get_runtime(engine).catalog.entries.values() if not entry.settings.deny
            )
            tools = {ToolMetadata(tool.name, tool.input_schema): tool.description for tool in allowed_tools}
            invalid_workflows = {
                linked.metadata.name: linked
                for linked in workflows
                if linked.metadata.name not in get_runtime(engine).catalog.entries
            }
            tools |= {linked.metadata: linked.workflow.description for linked in invalid_workflows.values()}
    print_json(build_editor_schema(tools))
    return 0
