"""List the catalog, search it, or show one tool in full."""

import json
import sys
from argparse import ArgumentParser, Namespace
from shutil import get_terminal_size
from typing import Any

from toolplait.calls.run import LOCAL_CALLER
from toolplait.cli.config_discovery import build_engine
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.formatting import escape_control_characters
from toolplait.core.json_codec import truncate_text
from toolplait.core.tool import Tool
from toolplait.engine.engine import Engine, get_runtime
from toolplait.modes import MODES, get_mode_tools
from toolplait.sources.builtin.search_results import summarize_tool

_DEFAULT_SEARCH_LIMIT = 10


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("query", nargs="*", metavar="QUERY", help="words to search for")
    parser.add_argument("--regex", action="store_true", help="read the query as a regular expression")
    parser.add_argument(
        "--limit", type=int, metavar="N", help=f"at most N tools (a keyword search: {_DEFAULT_SEARCH_LIMIT})"
    )
    parser.add_argument("--show", metavar="TOOL", help="one tool in full, with its schemas and settings")
    parser.add_argument("--mode", choices=MODES, help="only what a model sees in this mode")
    parser.add_argument("--format", choices=["anthropic", "openai"], help="print function-calling schemas")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise ConfigError(f"--limit must be at least 1, got {args.limit}.")
    if args.show and args.query:
        raise ConfigError("Pass a query or --show TOOL, not both.")
    # The engine logs each unavailable source and each omitted tool.
    async with build_engine(args, store=None) as engine:
        try:
            tools = await _select_tools(engine, args)
        except ToolError as error:
            raise ConfigError(escape_control_characters(error.message)) from None
        incomplete = any(problem.tool is None for problem in engine.problems)
    if args.format:
        from toolplait.agent.schemas import function_schemas

        print_json(function_schemas(tools, args.format))
    elif args.json:
        print_json(_serialize_tool(tools[0]) if args.show else [_serialize_tool(tool) for tool in tools])
    elif args.show:
        print(escape_control_characters(_format_tool_details(tools[0])))
    elif tools:
        _print_tool_table(tools)
    else:
        print("No tool matches." if args.query else "There are no tools to list.", file=sys.stderr)
    if incomplete and not args.show:
        print(
            "A source is unavailable or blocked, so its tools are missing. `toolplait doctor` checks each one.",
            file=sys.stderr,
        )
    return 0


async def _select_tools(engine: Engine, args: Namespace) -> list[Tool]:
    published_tools = engine.tools if args.mode is None else get_mode_tools(engine, args.mode)
    if args.show:
        entry = get_runtime(engine).catalog.entries.get(args.show)
        if entry is None:
            raise get_runtime(engine).catalog.build_missing_tool_error(args.show, get_runtime(engine).catalog.entries)
        return [published_tools.get(args.show, entry.tool)]
    if not args.query:
        return list(published_tools.values())[: args.limit]
    matches = await get_runtime(engine).discovery.find_tools(
        " ".join(args.query), len(engine.tools), LOCAL_CALLER, regex=args.regex
    )
    # The modes that hide tools expose them through search.
    visible_tools = [tool for tool in matches if tool.name in published_tools or args.mode in ("auto", "code")]
    return visible_tools[: args.limit or (None if args.regex else _DEFAULT_SEARCH_LIMIT)]


def _print_tool_table(tools: list[Tool]) -> None:
    rows = [(tool.name, tool.effect, tool.source) for tool in tools]
    used_width = sum(max(map(len, column)) + 2 for column in zip(("tool", "effect", "source"), *rows, strict=True))
    description_width = max(40, get_terminal_size((200, 0)).columns - used_width)
    table_rows = [
        (*row, truncate_text(summarize_tool(tool), description_width)) for row, tool in zip(rows, tools, strict=True)
    ]
    print_table(["tool", "effect", "source", "description"], table_rows)


def _serialize_settings(tool: Tool) -> dict[str, Any]:
    return tool.settings.model_dump(mode="json", exclude_defaults=True)


def _serialize_tool(tool: Tool) -> dict[str, Any]:
    names = ("name", "description", "effect", "kind", "source", "input_schema", "output_schema")
    metadata = {name: getattr(tool, name) for name in names}
    return metadata | {"annotations": dict(tool.annotations), "settings": _serialize_settings(tool)}


def _format_tool_details(tool: Tool) -> str:
    sections = [f"{tool.name} ({tool.kind}, {tool.effect}), from {tool.origin or tool.source}", tool.description]
    data = _serialize_tool(tool)
    for key in ("input_schema", "output_schema", "annotations", "settings"):
        if data[key]:
            sections.append(f"{key}: {json.dumps(data[key], indent=2, ensure_ascii=False)}")
    return "\n\n".join(filter(None, sections))
