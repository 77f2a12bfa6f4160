"""Modes, each of which selects the set of tools that is published to a model."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, get_args

from toolplait.calls.policy import get_policy_error
from toolplait.calls.run import LOCAL_CALLER, Caller
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import truncate_text
from toolplait.core.skill_tool_names import RUN_SKILL_SCRIPT, is_skill_tool
from toolplait.core.tool import Tool
from toolplait.core.tool_names import RUN_CODE
from toolplait.engine.engine import get_runtime
from toolplait.sources.builtin.search_tools import CALL_TOOL, SEARCH_TOOLS

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

Mode = Literal["auto", "loop", "code", "workflow"]
MODES: tuple[Mode, ...] = get_args(Mode)

_MAX_SIGNATURE_BYTES = 16_000
_MAX_OVERVIEW_LENGTH = 1_500


class _ToolsByKind:
    """One caller's tools grouped by kind.

    Cached separately from the tool listing, whose signatures change as results are observed.
    """

    def __init__(self, tools: Collection[Tool]) -> None:
        self.skills = [tool for tool in tools if is_skill_tool(tool)]
        self.leaf_tools = [tool for tool in tools if tool.kind == "tool" and not is_skill_tool(tool)]
        self.workflows = [tool for tool in tools if tool.kind == "workflow"]
        self.functions = [*self.workflows, *self.leaf_tools]
        self.leaf_overview = _format_overview(self.leaf_tools)
        self.overview = _format_overview(self.functions)


def get_mode_tools(engine: Engine, mode: Mode, caller: Caller = LOCAL_CALLER) -> dict[str, Tool]:
    """Return the tools that `caller` can list and call directly in `mode`, with their mode-specific descriptions."""
    if mode not in MODES:
        raise ConfigError(f"mode is {mode!r}; use one of {', '.join(MODES)}.")
    tools_by_kind = get_runtime(engine).catalog.get_view(
        ("kinds", caller.tools), lambda: _ToolsByKind(get_runtime(engine).catalog.get_allowed_tools(caller).values())
    )
    if mode == "loop":
        published_tools = tools_by_kind.leaf_tools
    elif mode == "workflow":
        published_tools = tools_by_kind.workflows
    elif mode == "code":
        published_tools = _select_code_mode_tools(engine, caller, tools_by_kind)
    else:
        published_tools = _select_auto_mode_tools(engine, caller, tools_by_kind)
    # Skills are available in every mode.
    runs_scripts = _get_builtin_tool(engine, caller, RUN_CODE) is not None
    skills = [tool for tool in tools_by_kind.skills if runs_scripts or tool.name != RUN_SKILL_SCRIPT]
    return {tool.name: tool for tool in (*published_tools, *skills)}


def get_callable_tools(engine: Engine, mode: Mode, caller: Caller = LOCAL_CALLER) -> dict[str, Tool]:
    """Return the tools that `mode` lists, followed by those available through `search_tools` and `call_tool`."""
    published_tools = get_mode_tools(engine, mode, caller)
    return (
        {**published_tools, **get_runtime(engine).catalog.get_allowed_tools(caller), **published_tools}
        if CALL_TOOL in published_tools
        else published_tools
    )


def _get_builtin_tool(engine: Engine, caller: Caller, name: str) -> Tool | None:
    entry = get_runtime(engine).catalog.entries.get(name)
    if entry is None or get_policy_error(entry, caller):
        return None
    # Without code mode, a user's tool may have the name `run_code`.
    return entry.tool if entry.tool.builtin or entry.tool.kind == "program" else None


def _extend_description(tool: Tool | None, text: str) -> list[Tool]:
    return [] if tool is None else [replace(tool, description=f"{tool.description}\n\n{text}".rstrip())]


def _select_auto_mode_tools(engine: Engine, caller: Caller, tools_by_kind: _ToolsByKind) -> list[Tool]:
    run_code, search, relay = (_get_builtin_tool(engine, caller, name) for name in (RUN_CODE, SEARCH_TOOLS, CALL_TOOL))
    max_tools, tools = get_runtime(engine).limits.listed_tools, tools_by_kind.functions
    if len(tools) <= max_tools or search is None or relay is None:
        if run_code is None:
            return tools
        # The tools are already described in the listing. The signatures add only their result types.
        stubs = _format_signatures(engine, caller, tools, described=False)
        return [
            *tools,
            *_extend_description(run_code, stubs or "Your other tools are its functions."),
            *_extend_description(search, ""),
        ]
    listed_workflows = tools_by_kind.workflows if len(tools_by_kind.workflows) <= max_tools else []
    return [
        *listed_workflows,
        *_extend_description(run_code, f"Every tool is a function here, also those that {SEARCH_TOOLS} finds."),
        *_extend_description(search, tools_by_kind.leaf_overview if listed_workflows else tools_by_kind.overview),
        relay,
    ]


def _select_code_mode_tools(engine: Engine, caller: Caller, tools_by_kind: _ToolsByKind) -> list[Tool]:
    entry = get_runtime(engine).catalog.entries.get(RUN_CODE)
    if entry is None or entry.tool.kind != "program":
        raise ConfigError("Mode `code` needs the sandbox. Pass `CodeMode()` to the engine, or remove `code: false`.")
    run_code, search = (_get_builtin_tool(engine, caller, name) for name in (RUN_CODE, SEARCH_TOOLS))
    if stubs := _format_signatures(engine, caller, tools_by_kind.functions, described=True):
        return [*_extend_description(run_code, stubs), *_extend_description(search, "")]
    return [
        *_extend_description(run_code, f"First find the functions that you need with {SEARCH_TOOLS}."),
        *_extend_description(search, tools_by_kind.overview),
    ]


def _format_signatures(engine: Engine, caller: Caller, tools: Sequence[Tool], *, described: bool) -> str | None:
    """Return the Python signatures of `tools`, or None if they exceed the count or size limit."""
    from toolplait.sources.code.signatures import render_signatures

    if not 0 < len(tools) <= get_runtime(engine).limits.listed_tools:
        return None
    stubs = render_signatures(get_runtime(engine), tools, caller, include_descriptions=described)
    return f"Functions:\n{stubs}" if len(stubs.encode(errors="replace")) <= _MAX_SIGNATURE_BYTES else None


def _format_overview(tools: Sequence[Tool]) -> str:
    """Return a summary of `tools` by source, as a guide for the model's search queries."""
    if not tools:
        return ""
    sources = Counter(tool.source for tool in tools).most_common()
    listing = truncate_text(", ".join(f"{source} ({count})" for source, count in sources), _MAX_OVERVIEW_LENGTH)
    return (
        f"{len(tools):,} tools are not listed, so search before you decide that a job cannot be done. From: {listing}"
    )
