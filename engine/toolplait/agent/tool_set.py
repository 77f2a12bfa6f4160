"""The tools of one conversation: the definitions sent to the model, and later catalog changes."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from toolplait_common.suggestions import format_suggestion

from toolplait.agent.model import ModelToolDefinition, ModelToolDefinitions
from toolplait.calls.policy import get_policy_error
from toolplait.calls.run import Caller
from toolplait.config.agent import AgentSection
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.tool import Tool
from toolplait.core.tool_names import RUN_CODE
from toolplait.engine.engine import get_runtime
from toolplait.modes import Mode, get_callable_tools, get_mode_tools
from toolplait.sources.builtin.search_tools import CALL_TOOL, SEARCH_TOOLS

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

# Anthropic's limit on deferred tools. Above it, tools are called through `call_tool`.
_MAX_DEFERRED_TOOLS = 10_000
_MAX_NAME_LIST_LENGTH = 2000


class _InitialToolSet:
    """The initial tools of a conversation, shared by conversations with equal settings to avoid rebuilding them."""

    def __init__(self, engine: Engine, settings: AgentSection, caller: Caller, defers_tools: bool) -> None:
        self.listed = listed = get_mode_tools(engine, settings.mode, caller)
        if settings.mode == "code" and RUN_CODE not in listed:
            raise ConfigError("Mode `code` needs run_code, which is denied, hidden or not among this caller's tools.")
        self.available = known = _get_available_tools(engine, settings.mode, caller)
        can_defer = defers_tools and CALL_TOOL in listed and len(known) <= _MAX_DEFERRED_TOOLS
        from_code = _match_tool_names(settings.provider_code, known if CALL_TOOL in listed else listed)
        visible_tools = listed | {name: known[name] for name in from_code}
        self.deferred = {name: tool for name, tool in known.items() if can_defer and name not in visible_tools}
        self.definitions = ModelToolDefinitions(
            ModelToolDefinition(
                name,
                tool.description,
                tool.input_schema,
                tool.settings.strict,
                name not in visible_tools,
                name in from_code,
            )
            for name, tool in (visible_tools | self.deferred).items()
        )
        self.direct = frozenset(self.definitions.by_name)


def _get_available_tools(engine: Engine, mode: Mode, caller: Caller) -> dict[str, Tool]:
    """Return the tools that `mode` can use directly, through `call_tool` or in a program."""
    tools = get_callable_tools(engine, mode, caller)
    return {**get_runtime(engine).catalog.get_allowed_tools(caller), **tools} if mode == "code" else tools


class ToolSet:
    """The tools of one conversation.

    `definitions` is fixed, since a change would invalidate the prompt cache and the model's thinking blocks.
    """

    def __init__(self, engine: Engine, settings: AgentSection, caller: Caller, defers_tools: bool) -> None:
        self._engine, self._mode, self._caller = engine, settings.mode, caller
        self._version = get_runtime(engine).catalog.version
        # Only its description changes within a catalog version: signatures gain inferred types from observed results.
        run_code = get_mode_tools(engine, self._mode, caller).get(RUN_CODE) if self._mode in ("auto", "code") else None
        key = (
            "opening",
            self._mode,
            caller.tools,
            defers_tools,
            settings.provider_code,
            run_code and run_code.description,
        )
        initial_tools = get_runtime(engine).catalog.get_view(
            key, lambda: _InitialToolSet(engine, settings, caller, defers_tools)
        )
        self.definitions, self._direct = initial_tools.definitions, initial_tools.direct
        self._listed, self._available, self._deferred = (
            initial_tools.listed,
            initial_tools.available,
            initial_tools.deferred,
        )

    def get_available_tools(self) -> dict[str, Tool]:
        if self._version == get_runtime(self._engine).catalog.version:
            return self._available
        return _get_available_tools(self._engine, self._mode, self._caller)

    def get_rejection_reason(self, name: str) -> str | None:
        """Return why the model may not call `name` directly, or None.

        The call pipeline rejects unknown and denied tools.
        """
        entry = get_runtime(self._engine).catalog.entries.get(name)
        if name in self._direct or entry is None or get_policy_error(entry, self._caller):
            return None
        return f'"{name}" is not in your list of tools. {self.get_call_hint(name) or "Use those that are."}'

    def get_call_hint(self, name: str) -> str:
        if name in self._direct or name not in self._available:
            return ""
        return f"Call it through {CALL_TOOL}." if CALL_TOOL in self._listed else "Call it in a program, with run_code."

    def get_tools_to_load(self, search_result: Any) -> tuple[str, ...]:
        """Return the names of the deferred tools whose definitions replace `search_result`.

        Return an empty tuple unless every search hit is deferred or listed.
        """
        if not self._deferred:
            return ()
        names = [hit["name"] for hit in search_result["tools"]]
        if not all(name in self._deferred or name in self._listed for name in names):
            return ()
        return tuple(name for name in names if name in self._deferred)

    def consume_change_notice(self) -> str:
        """Return a message for the model that describes the catalog changes since the previous call."""
        if self._version == get_runtime(self._engine).catalog.version:
            return ""
        previous_tools, current_tools = self._available, self.get_available_tools()
        self._version, self._available = get_runtime(self._engine).catalog.version, current_tools
        removed_names = [
            name for name in previous_tools if name not in current_tools and not previous_tools[name].builtin
        ]
        changed_tools = [
            tool
            for name, tool in current_tools.items()
            if not tool.builtin and _has_definition_changed(previous_tools.get(name), tool)
        ]
        changed_names = {tool.name for tool in changed_tools}
        self._deferred = {name: tool for name, tool in self._deferred.items() if name not in changed_names}
        self._listed = {name: tool for name, tool in self._listed.items() if name not in changed_names}
        lines = [f"These tools are gone: {_format_names(removed_names)}."] if removed_names else []
        indirect_tools = {
            tool.kind: name for name, tool in self._listed.items() if tool.kind == "program" or name == CALL_TOOL
        }
        indirect_tool = indirect_tools.get("relay") or indirect_tools.get("program")
        if self._mode != "code" and indirect_tool != CALL_TOOL:
            self._direct |= changed_names
        if changed_tools and indirect_tool and SEARCH_TOOLS in self._listed:
            lines.append(
                f"These tools are new or have changed: {_format_names([tool.name for tool in changed_tools])}. "
                f"Look one up with {SEARCH_TOOLS} before you use it, and call it through {indirect_tool}."
            )
        elif changed_tools:
            descriptions = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                for tool in changed_tools
            ]
            lines.append(f"These tools are new or have changed. Call them like the others: {to_text(descriptions)}")
        return "\n".join(lines)


def _has_definition_changed(old: Tool | None, new: Tool) -> bool:
    if old is None:
        return True
    # The description of `run_code` is derived from the other tools, whose changes are reported separately.
    return new.kind != "program" and (old.description, old.input_schema) != (new.description, new.input_schema)


def _format_names(names: Sequence[str]) -> str:
    return truncate_text(", ".join(names), _MAX_NAME_LIST_LENGTH)


def _match_tool_names(patterns: Sequence[str], tools: Mapping[str, Tool]) -> dict[str, None]:
    names = [name for name, tool in tools.items() if not tool.builtin and tool.kind != "program"] if patterns else []
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ConfigError(
                f'agent.provider_code: "{pattern}" matches no tool of this mode{format_suggestion(pattern, names)}'
            )
    return {name: None for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)}
