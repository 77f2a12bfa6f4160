"""Build rows of the `calls` table, with their approximate sizes in bytes."""

from functools import lru_cache
from typing import Any

from toolplait.core import clock
from toolplait.core.errors import NO_DETAILS
from toolplait.core.json_codec import ENCODING_ERRORS, compute_digest, to_json, truncate_text
from toolplait.core.results import Result
from toolplait.core.tool import Tool
from toolplait.store.database import Row
from toolplait.store.protocols import JournaledCall
from toolplait.store.records import ModelUsage

# Approximate bytes that a row uses in addition to its JSON.
ROW_OVERHEAD_BYTES = 250


def build_call_row(
    call: JournaledCall, status: str, result: Result | None = None, attempts: int = 0, kind: str = "tool"
) -> tuple[Row, int]:
    """Return the row for `call` with `status` and `result`, and its approximate size in bytes."""
    name, effect, definition = call.name, "read", None
    if (entry := getattr(call, "entry", None)) is None:
        name = sanitize_name(name)
    else:
        kind, effect = entry.tool.kind, entry.tool.effect
        if entry.tool.definition is not None and call.attempts:
            definition = compute_definition_digest(entry.tool)
    arguments = call.arguments_json or _encode_json_or_null(call.arguments)
    error = value = blocks = details = None
    size = 0
    if result is not None and result.error is not None:
        error = _encode_json_or_null(result.error.message.encode(errors="replace").decode())
        if result.error.details is not NO_DETAILS:
            details = _encode_json_or_null(result.error.details.to_json())
    elif result is not None:
        value, size = result.json.decode(), len(result.json)
        blocks = None if result.content_blocks is None else _encode_blocks(result, value)
    latency = None if status == "running" else clock.get_time() - call.started_at
    row = (
        call.run.id, call.step_path, call.span_id, call.parent and call.parent.span_id, name, kind, effect, status,
        call.started_at, latency, attempts or call.attempts, int(call.cached), size,
        None, None, None, None, None, definition, call.waited, arguments, error, value, blocks, details,
    )  # fmt: skip
    return row, ROW_OVERHEAD_BYTES + len(arguments) + size + len(error or blocks or "") + len(details or "")


def build_model_row(turn: JournaledCall, usage: ModelUsage) -> tuple[Row, int]:
    """Return the row for a model turn, and its approximate size in bytes."""
    assert turn.parent is not None
    model, sent, received = (
        sanitize_name(usage.model),
        _encode_json_or_null(usage.sent),
        _encode_json_or_null(usage.received),
    )
    status, error = ("ok", None) if usage.error is None else ("unavailable", _encode_json_or_null(usage.error))
    row = (
        turn.run.id, turn.step_path, usage.span_id or turn.span_id, turn.parent.span_id, model, "model", "read", status,
        usage.started, usage.latency, 1, 0, len(received),
        model, usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cost, None, 0.0,
        sent, error, received, None, None,
    )  # fmt: skip
    return row, ROW_OVERHEAD_BYTES + len(sent) + len(received)


def _encode_blocks(result: Result, value: str) -> str | None:
    """Return the blocks of `result` as JSON, or None if they equal the default text block for `value`."""
    if result.source_text is not None:
        return _encode_json_or_null(result.blocks)
    text = result.value if value.startswith('"') else value
    return None if list(result.blocks) == [{"type": "text", "text": text}] else _encode_json_or_null(result.blocks)


@lru_cache(maxsize=1024)
def compute_definition_digest(tool: Tool) -> str:
    """Return the digest of the workflow definition of `tool`."""
    return compute_digest(dict(tool.definition or {}))


def sanitize_name(name: str) -> str:
    """Return the untrusted `name`, escaped and truncated so that any database accepts it."""
    return truncate_text(name if name.isprintable() else ascii(name)[1:-1])


def _encode_json_or_null(value: Any) -> str:
    try:
        return to_json(value)
    except ENCODING_ERRORS:
        return "null"
