"""Conversion of a `Result` to a `tools/call` result."""

import logging
from collections.abc import Sequence
from typing import Any, cast

from mcp_types import ContentBlock
from pydantic import TypeAdapter, ValidationError

from toolplait.core.json_codec import to_text
from toolplait.core.results import Block, Result, ToolFailure
from toolplait.serving.tool_presentation import MCPToolAdapter

logger = logging.getLogger("toolplait")

_CONTENT_ADAPTER = TypeAdapter(list[ContentBlock])


def build_call_result(result: Result, adapter: MCPToolAdapter | None) -> dict[str, Any]:
    """Return `result` as a `tools/call` result, with structured content from `adapter`."""
    meta = {"toolplait/run-id": result.run_id}
    if result.error is not None:
        return build_error_call_result(result.error, meta)
    payload = {"resultType": "complete", "content": _build_content(result), "isError": False, "_meta": meta}
    structured = None if adapter is None else adapter.build_structured_content(result)
    return payload if structured is None else payload | {"structuredContent": structured}


def _build_content(result: Result) -> Sequence[Block]:
    if result.content_blocks is None:
        return result.blocks
    try:
        blocks = _CONTENT_ADAPTER.validate_python(result.content_blocks, by_name=False)
    except ValidationError:
        # The SDK would replace the result with a protocol error, although the tool has already run.
        logger.warning("The blocks of run %s are not MCP content; its value is sent instead", result.run_id)
        return [{"type": "text", "text": to_text(result.value)}]
    # Some servers encode an absent field as null, which makes strict clients reject the result.
    return cast(list[Block], _CONTENT_ADAPTER.dump_python(blocks, by_alias=True, exclude_none=True))


def build_error_call_result(error: ToolFailure, meta: dict[str, Any]) -> dict[str, Any]:
    """Return `error` as a `tools/call` result, with its code added to `meta`."""
    # No structured content: some clients check it against the output schema even for an error.
    meta = meta | {"toolplait/error-code": error.code}
    if error.retry_after is not None:
        meta["toolplait/retry-after"] = error.retry_after
    text_block = {"type": "text", "text": f"{error.code}: {error.message}"}
    return {"resultType": "complete", "content": [text_block], "isError": True, "_meta": meta}
