"""Render tools as Python function stubs for a model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from toolplait_sandbox.stubs import build_stub, format_schema_annotation

from toolplait.calls.run import LOCAL_CALLER, Caller
from toolplait.core.tool import Tool
from toolplait.sources.code.result_types import ResultTypeObserver

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime

_STUB_CACHE_SIZE = 4096


def render_signatures(
    runtime: CallRuntime, tools: Sequence[Tool], caller: Caller = LOCAL_CALLER, *, include_descriptions: bool = True
) -> str:
    """Return Python stubs for `tools`.

    In code mode, an undeclared return type is inferred from the results that `caller` received.
    """
    result_types = next(
        (observer for observer in runtime.observers if isinstance(observer, ResultTypeObserver)), ResultTypeObserver()
    )
    render_cached_stub = runtime.catalog.get_view(
        _render_tool_stub, lambda: lru_cache(_STUB_CACHE_SIZE)(_render_tool_stub)
    )
    return "\n".join(
        render_cached_stub(tool, include_descriptions, result_types.get_annotation(tool, caller)) for tool in tools
    )


def _render_tool_stub(tool: Tool, include_description: bool, inferred_type: str | None) -> str:
    return_type = inferred_type or (format_schema_annotation(tool.output_schema) if tool.output_schema else None)
    description = tool.description if include_description else ""
    return build_stub(tool.name, description, tool.input_schema, None if return_type == "Any" else return_type)
