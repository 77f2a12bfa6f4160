"""Catalogs for the tests of search, modes and lint."""

import json

import anyio
from toolplait import Tool
from toolplait.calls.source import ToolSource
from toolplait.core.tool_names import build_upstream_name

from tests.support.paths import get_shared_data_path


async def echo_arguments(arguments):
    return arguments


def create_tool(name, description="", arguments=None, **fields):
    schema = {"type": "object", "properties": arguments or {}}
    return Tool(
        **{"name": name, "description": description, "input_schema": schema, "handler": echo_arguments} | fields
    )


def create_numbered_tools(count, **fields):
    return [create_tool(f"get_part_{index}", f"Get part number {index}.", **fields) for index in range(count)]


def load_real_tools():
    tools = []
    for definition in json.loads((get_shared_data_path("mcp-tools") / "tools.json").read_text()):
        source = definition["server"].replace("livemcp/playwright", "pw").removeprefix("livemcp/")
        annotations = definition.get("annotations", {})
        tools.append(
            create_tool(
                build_upstream_name(source, definition["name"]),
                definition.get("description"),
                input_schema=definition["inputSchema"],
                output_schema=definition.get("outputSchema"),
                annotations=annotations,
                effect="read" if annotations.get("readOnlyHint") else "write",
                source=source,
            )
        )
    return tools


class MutableSource(ToolSource):
    """A source whose tools a test replaces by calling `publish`."""

    name = "changing"

    async def run_source(self, engine, publish):
        self.publish = publish
        publish([])
        await anyio.sleep_forever()


def get_tool_names(tools):
    return [tool.name for tool in tools]
