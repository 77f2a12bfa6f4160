"""Track the writes of a composite, so that its failure lists those that were not undone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from toolplait.core.errors import SUSPENDING_CODES
from toolplait.core.results import Result, ToolFailure, WriteRecord
from toolplait.core.write_summary import describe_writes

if TYPE_CHECKING:
    from toolplait.calls.context import Context


def propagate_writes(call: Context, result: Result | None) -> None:
    """Attach the writes of `call` to `result` and to the parent call. `result` is None for a cancelled call."""
    writes = call.writes or []
    if result is not None and result.error is not None:
        nested_summaries = call.run.write_summaries.pop(call.step_path, set())
        if writes and not call.replayed:
            result.error = _append_write_summary(call, result.error, writes, nested_summaries)
        if call.parent is not None and (summary := result.error.details.write_summary):
            call.run.write_summaries.setdefault(call.parent.step_path, set()).update(nested_summaries, [summary])
    if not writes and call.attempts and not call.entry.is_read and not call.entry.is_composite:
        if call.took_effect or (result is not None and result.error is None):
            writes = [WriteRecord(call.step_path, call.name, call.arguments)]
        elif result is None or (result.error is not None and result.error.code in ("outcome_unknown", "timeout")):
            writes = [WriteRecord(call.step_path, call.name, call.arguments, "unknown")]
    if not writes:
        return
    if result is not None:
        result.writes = writes
    if call.parent is not None and not call.cleanup:
        if call.parent.writes is None:
            call.parent.writes = []
        call.parent.writes += writes


def _append_write_summary(
    call: Context, failure: ToolFailure, writes: Sequence[WriteRecord], nested_summaries: set[str]
) -> ToolFailure:
    if call.entry.tool.kind == "relay":
        return failure
    # Remove a nested composite's list: this list includes its writes, which may have been undone since.
    message = failure.message
    # Longest first, since one summary can be a prefix of another.
    for summary in sorted(nested_summaries, key=len, reverse=True):
        message = message.replace(summary, "")
    has_uncompensated_writes = any(write.state != "undone" for write in writes)
    code = "partial" if has_uncompensated_writes and failure.code not in SUSPENDING_CODES else failure.code
    details = replace(failure.details, write_summary=describe_writes(call.run.id, call.run.secrets, writes))
    if code != failure.code:
        details = replace(details, cause_code=failure.code)
        message = f"{call.name} failed part of the way through ({failure.code}): {message}"
    return ToolFailure(code, f"{message}{details.write_summary}", details=details)
