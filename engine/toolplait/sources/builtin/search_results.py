"""Format `search_tools` results, with just enough detail to call each tool."""

from collections.abc import Sequence
from typing import Any

from toolplait_common.json_schema.transforms import strip_annotations

from toolplait.calls.context import Context
from toolplait.core.json_codec import encode, truncate_text
from toolplait.core.tool import Tool

_MAX_DETAIL_BYTES = 12_000
_SUMMARY_LENGTH = 100


def summarize_tool(tool: Tool) -> str:
    """Return the start of the description of `tool` on one line."""
    return truncate_text(" ".join(tool.description[: 4 * _SUMMARY_LENGTH].split()), _SUMMARY_LENGTH)


def describe_hits(call: Context, query: str, tools: Sequence[Tool], *, has_more: bool) -> dict[str, Any]:
    """Return descriptions of `tools`.

    The first tool and tools named in `query` are described in full; the others only within `_MAX_DETAIL_BYTES`.
    """
    in_code = call.run.mode == "code" or any(
        ancestor.entry.tool.kind == "program" for ancestor in call.iter_ancestors()
    )
    hits: list[dict[str, Any]] = []
    remaining_bytes, summary_count = _MAX_DETAIL_BYTES, 0
    for tool in tools:
        hit = _describe_tool_with_signature(call, tool) if in_code else _describe_tool_with_schema(tool)
        size = len(encode(hit))
        if size <= remaining_bytes or not hits or ("_" in tool.name and tool.name in query):
            remaining_bytes -= size
        else:
            hit = {"name": tool.name, "description": summarize_tool(tool)}
            summary_count += 1
        hits.append(hit)
    notes = []
    if not hits:
        notes.append("No tool matches. Try other words for the job, or set regex.")
    if summary_count:
        notes.append("Some are only summarised. Search for such a tool's name to see how to call it.")
    if has_more:
        notes.append("More tools match. Narrow the query or raise the limit.")
    return {"tools": hits, "note": " ".join(notes)} if notes else {"tools": hits}


def _describe_tool_with_schema(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "input_schema": strip_annotations(tool.input_schema)}


def _describe_tool_with_signature(call: Context, tool: Tool) -> dict[str, Any]:
    from toolplait.sources.code.signatures import render_signatures

    return {"name": tool.name, "signature": render_signatures(call.run.runtime, [tool], call.caller)}
