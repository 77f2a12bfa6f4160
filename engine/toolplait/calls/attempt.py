"""Stage 6 for a leaf tool: rate limit, concurrency limits, timeout, handler invocation and safe retries."""

import logging
import random
import sys
from asyncio import CancelledError
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from toolplait.calls.concurrency_limits import ReleaseCallback
from toolplait.calls.connection_errors import find_connection_error
from toolplait.calls.rate_limit import MAX_DELAY_SECONDS, enforce_rate_limit
from toolplait.calls.result_conversion import apply_fail_if_expression, convert_to_result
from toolplait.calls.shielding import run_shielded_write
from toolplait.calls.threads import SyncHandler, ThreadJob, abandoned_writes, wait_for_abandoned_writes
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import decode, encode
from toolplait.core.results import Result

if TYPE_CHECKING:
    from toolplait.calls.context import Context

_DEFAULT_RETRIES = 2
_INITIAL_BACKOFF_SECONDS = 0.1
_UNCERTAIN_CODES = ("timeout", "unavailable", "outcome_unknown")
_jitter = random.SystemRandom()


async def invoke_handler_with_retries(call: Context) -> Result:
    """Invoke the handler of `call` within the tool's limits, and retry transient failures that are safe to retry."""
    entry = call.entry
    handler = entry.tool.handler
    while True:
        if entry.rate is not None:
            await enforce_rate_limit(call, entry.rate)
        release_callbacks: list[ReleaseCallback] = []
        job = ThreadJob(call, handler) if type(handler) is SyncHandler else None
        try:
            if entry.limiters or not entry.is_read or job is not None:
                await _acquire_limits_and_record_intent(call, release_callbacks, job)
            return await (_run_handler(call, job) if entry.is_read else _run_write(call, job))
        except ToolError as error:
            delay = _get_retry_delay(call, error)
            if delay is None:
                raise _build_final_error(call, error) from None
        finally:
            for release in release_callbacks:
                release()
        await anyio.sleep(delay)


async def _run_handler(call: Context, job: ThreadJob | None) -> Result:
    entry, run = call.entry, call.run
    tool, deadlines = entry.tool, run.runtime.deadlines
    if tool.takes_context and entry.is_read and run.journal is not None:
        run.journal.record_running_call(call)
    # A copy, so that a retry and the history get the original. Only a user's handler may mutate nested values.
    arguments = call.arguments.copy()
    if tool.source == "python":
        for argument in arguments.values():
            if type(argument) is dict or type(argument) is list:
                arguments = decode(encode(arguments))
                break
    caller_error = sys.exception()
    task = deadlines.register_call(call)
    call.attempts += 1
    try:
        if job is not None:
            value = await job.run_function(arguments)
        else:
            value = await (tool.handler(arguments, call) if tool.takes_context else tool.handler(arguments))
    except CancelledError as error:
        deadlines.check_call_expiry(call, task, sent=job is None or not job.never_started)
        if not task.cancelling():
            # The caller was not cancelled, so re-raising would end its task silently.
            raise RuntimeError("The tool awaited a cancelled task or future.") from error
        raise
    except Exception as error:
        if (failure := _translate_error(call, error, caller_error)) is None:
            raise
        raise failure from None
    finally:
        deadlines.unregister_call(call, task)
    result = convert_to_result(call, value)
    return result if entry.fail_if is None else await apply_fail_if_expression(call, result)


async def _run_write(call: Context, job: ThreadJob | None) -> Result:
    """Run the write `call`, deferring cancellation until the handler finishes or times out.

    If `call` is cancelled, store the outcome in `call.late_result`.
    """
    outcome, cancellation = await run_shielded_write(call, _run_handler(call, job))
    if cancellation is None or isinstance(outcome, KeyboardInterrupt):
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
    if isinstance(outcome, Result):
        call.late_result = outcome
        if call.entry.secret_fields:
            call.run.secrets.register_values(outcome.value, call.entry.secret_fields)
    elif isinstance(outcome, ToolError):
        call.late_result = Result.from_error(call.run.id, _build_final_error(call, outcome))
    elif isinstance(outcome, Exception):
        try:
            raise outcome
        except Exception:
            call.run.log_exception(logging.ERROR, f"{call.name} failed")
    raise cancellation


async def _acquire_limits_and_record_intent(
    call: Context, release_callbacks: list[ReleaseCallback], job: ThreadJob | None
) -> None:
    """Acquire the concurrency limits and commit a write's intent. Add the cleanup functions to `release_callbacks`."""
    entry, run = call.entry, call.run
    if abandoned_writes and not entry.is_read:
        await wait_for_abandoned_writes(call)
    for limiter in entry.limiters:
        release_callbacks.append(await limiter.acquire_slot(call))
    if job is not None:
        release_callbacks.append(job.release_quota)
        await job.acquire_quota()
    if entry.is_read:
        return
    if abandoned_writes:
        # Another call of the run may have timed out while this one was queued.
        await wait_for_abandoned_writes(call)
    if call.parent is not None:
        # The last point at which a cancelled composite can be kept from starting another write.
        await checkpoint_if_cancelled()
    if run.ended:
        # For example, a thread that outlived its timeout. The write would not be recorded.
        raise ToolError(f"{call.name} was not called: run {run.id} has ended.", code="conflict", sent=False)
    if run.journal is not None:
        await run.journal.record_intent(call)
    # Invalidate before and after, so that no read that overlapped the write stays cached.
    run.runtime.cache.invalidate_source(entry.tool.source)
    release_callbacks.insert(0, partial(run.runtime.cache.invalidate_source, entry.tool.source))


def _translate_error(call: Context, error: Exception, caller_error: BaseException | None) -> ToolError | None:
    """Return the `ToolError` to report for `error`, or None if `error` should propagate."""
    if isinstance(error, ToolError):
        # A `ToolError` raised while handling a timeout only rewords it. `from None` merely hides the traceback, so
        # `sent=False` is the only way to declare that the write had no effect.
        is_outcome_unknown = error.code == "tool_error" and error.sent and call.entry.tool.effect == "write"
        if is_outcome_unknown and find_connection_error(error, caller_error) is not None:
            return ToolError(error.message, code="unavailable", details=error.details)
        return None
    if isinstance(error, ExceptionGroup) and error.split(ToolError)[1] is None:
        # A task group wraps the exceptions of its tasks. `sent` applies to one task only, so it is omitted.
        translated = [_translate_error(call, member, caller_error) or member for member in error.exceptions]
        failures = [member for member in translated if isinstance(member, ToolError)]
        primary_error = next((member for member in failures if member.code in _UNCERTAIN_CODES), failures[0])
        return ToolError(
            primary_error.message,
            code=primary_error.code,
            retry_after=primary_error.retry_after,
            details=primary_error.details,
        )
    if (cause := find_connection_error(error, caller_error)) is None:
        return None
    call.run.log_exception(logging.WARNING, f"{call.name} lost a connection")
    # Also for a refused connection, `sent` stays true: an earlier request of the same handler may have succeeded.
    return ToolError(
        f"{call.name} could not reach a service that it depends on ({type(cause).__name__}).", code="unavailable"
    )


def _get_retry_delay(call: Context, error: ToolError) -> float | None:
    configured_retries = call.entry.settings.retry if call.retries is None else call.retries
    # A retry of a slow call is usually slow too, so a timeout is retried only if retries are configured.
    is_transient = error.code in ("unavailable", "rate_limited") or (
        error.code == "timeout" and bool(configured_retries)
    )
    is_safe = (call.entry.tool.effect != "write" or not error.sent) and not call.writes
    if not (
        is_transient
        and is_safe
        and 0 < call.attempts <= (_DEFAULT_RETRIES if configured_retries is None else configured_retries)
    ):
        return None
    backoff = min(_INITIAL_BACKOFF_SECONDS * 2.0 ** min(call.attempts - 1, 10), MAX_DELAY_SECONDS) * _jitter.uniform(
        0.5, 1
    )
    delay = max(backoff, error.retry_after or 0)
    return delay if delay <= MAX_DELAY_SECONDS and call.run.read_clock() + delay < call.deadline else None


def _build_final_error(call: Context, error: ToolError) -> ToolError:
    if not error.sent and (call.entry.tool.effect == "write" or call.attempts == 1):
        call.attempts = 0
    elif call.entry.tool.effect == "write" and error.code in ("timeout", "unavailable"):
        hint = "It may or may not have taken effect: verify that before you call it again."
        return ToolError(f"{error.message} {hint}", code="outcome_unknown", details=error.details)
    return error
