"""Stage 6 for a composite, which acquires no concurrency slot and is neither cancelled on timeout nor retried."""

from typing import TYPE_CHECKING

from toolplait.calls.rate_limit import enforce_rate_limit
from toolplait.calls.result_conversion import apply_fail_if_expression, convert_to_result
from toolplait.core.results import Result

if TYPE_CHECKING:
    from toolplait.calls.context import Context


async def run_composite_call(call: Context) -> Result:
    """Invoke the handler of the composite `call`, after applying its rate limit and deadline."""
    entry, run = call.entry, call.run
    if (
        entry.rate is not None
        and not call.cleanup
        and not (run.journal and run.journal.has_recorded_call(call.step_path))
    ):
        await enforce_rate_limit(call, entry.rate)
    # Nested calls inherit the deadline and cannot start after it, so in-flight writes finish and undo steps can run.
    call.deadline = min(call.deadline, run.read_clock() + (call.timeout or entry.timeout))
    call.attempts = 1
    if run.journal is not None:
        run.journal.record_running_call(call)
    result = convert_to_result(call, await entry.tool.handler(call.arguments, call))
    return result if entry.fail_if is None else await apply_fail_if_expression(call, result)
