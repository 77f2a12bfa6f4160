"""Convert a handler's return value to a `Result`."""

from typing import TYPE_CHECKING, Any

from toolplait_workflows.language.resource_limits import ExpressionError, LimitError

from toolplait.core.errors import ErrorCode, ToolError
from toolplait.core.json_codec import ENCODING_ERRORS, encode, truncate_text
from toolplait.core.json_values import encode_lossless_json
from toolplait.core.results import Reply, Result

if TYPE_CHECKING:
    from toolplait.calls.context import Context


def convert_to_result(call: Context, value: Any) -> Result:
    """Return `value` as a `Result`. JSON encoding validates, measures and copies `value`."""
    if type(value) is int or type(value) is bool or value is None:
        return Result(call.run.id, value)
    if type(value) is Result:
        return Result(call.run.id, None, value.json, value.error, value.content_blocks)
    blocks = None
    if type(value) is Reply:
        value, blocks = value.value, value.blocks
    try:
        # The values of other sources were decoded from JSON.
        is_exact = type(value) is str or call.entry.tool.source != "python"
        json = encode(value) if is_exact else encode_lossless_json(value, call.add_secret)
    except ENCODING_ERRORS as error:
        raise build_invalid_result_error(
            call, ToolError(f"its result is not JSON-serializable: {truncate_text(str(error))}")
        ) from None
    size = len(json) + sum(len(block.get("data", "")) for block in blocks or ())
    if size > (limit := call.run.runtime.limits.result_size):
        reason = f"its result of {size:,} bytes is over the limit of {limit:,} (limits.result_size); ask for less"
        raise build_invalid_result_error(call, ToolError(reason, code="limit_exceeded"))
    return Result(call.run.id, value if type(value) is str else None, json, None, blocks)


def build_invalid_result_error(call: Context, error: ToolError) -> ToolError:
    """Mark `call` as having taken effect, and return `error` with a warning not to repeat a write."""
    call.took_effect = True
    warning = "" if call.entry.is_read else " Its work is done, so do not call it again."
    return ToolError(f"{call.name} ran, but {error.message}.{warning}", code=error.code)


async def apply_fail_if_expression(call: Context, result: Result) -> Result:
    """Return `result`, or raise `ToolError` if the tool's `fail_if` expression is true for `result`."""
    if call.entry.fail_if is None or result.error is not None:
        return result
    if call.entry.secret_fields:
        # The failure would quote the result.
        call.run.secrets.register_values(result.value, call.entry.secret_fields)
    try:
        failed = await call.entry.fail_if.evaluate_async(
            result=result.value, text=result.text, blocks=list(result.blocks)
        )
    except ExpressionError as error:
        code: ErrorCode = "limit_exceeded" if isinstance(error, LimitError) else "tool_error"
        raise build_invalid_result_error(
            call, ToolError(f"its fail_if could not be evaluated: {error}", code=code)
        ) from None
    if failed:
        raise ToolError(result.text)
    return result
