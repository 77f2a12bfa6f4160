"""The call pipeline: the only code that invokes a handler. Every call passes through these stages in order."""

import logging
from asyncio import CancelledError
from typing import TYPE_CHECKING

from toolplait.calls.approve import require_approval
from toolplait.calls.attempt import invoke_handler_with_retries
from toolplait.calls.composite import run_composite_call
from toolplait.calls.policy import check_config, check_policy, recheck_policy
from toolplait.calls.secret_tracking import is_cacheable_result, redact_result, register_credentials, reject_placeholder
from toolplait.calls.write_tracking import propagate_writes
from toolplait.core.errors import StoreError, ToolError
from toolplait.core.json_codec import to_json
from toolplait.core.results import Result, ToolFailure

if TYPE_CHECKING:
    from toolplait.calls.catalog_entry import CatalogEntry
    from toolplait.calls.context import Context
    from toolplait.store.journal import RunJournal


async def execute_call(call: Context) -> Result:
    """Run `call` through the seven stages. A failure is returned as a `Result`; only cancellation propagates."""
    _start_call(call)
    try:
        entry = _resolve_tool(call)
        # A resumed run's finished calls already passed every stage, so the current policy does not apply to them.
        if call.run.journal is not None and (result := _replay_from_journal(call, call.run.journal)):
            if entry.credentials:
                # A result that an operator settled has not been checked for credentials.
                register_credentials(call, entry.credentials, result)
            _record_outcome(call, result)
            return result
        _validate_arguments(call)
        _enforce_policy(call)
        result = await _replay_result(call) if entry.cache_seconds or call.run.interceptor else None
        if result is None:
            if entry.may_need_approval:
                await _request_approval(call)
            result = await _attempt_call(call)
        if entry.secret_fields:
            call.run.secrets.register_values(result.value, entry.secret_fields)
    except (Exception, SystemExit) as error:
        result = _convert_exception(call, error)
    except CancelledError, KeyboardInterrupt:
        _record_outcome(call, call.late_result)
        raise
    result = _record_result(call, result)
    if call.run.journal is not None and call.run.runtime.store.is_backlogged:
        await call.run.runtime.store.wait_for_backlog()
    return result


def _start_call(call: Context) -> None:
    run = call.run
    for observer in run.observers:
        observer.started(call)
    if run.journal is not None:
        run.journal.start_call(call)


def _resolve_tool(call: Context) -> CatalogEntry:
    """Stage 1: set `call.entry`, register the secret arguments, and charge the run's budget."""
    run = call.run
    runtime = run.runtime
    entry = run.entries.get(call.name)
    if call.parent is not None and entry is not None and entry.tool.definition is not None:
        entry = _refresh_workflow(call, entry)
    if entry is None:
        # The intended tool may have secret parameters.
        if secret_fields := runtime.catalog.secret_fields:
            run.secrets.register_values(call.arguments, secret_fields)
        raise runtime.catalog.build_missing_tool_error(call.name, runtime.catalog.get_allowed_tools(run.caller))
    if runtime.monitor is not None:
        # `CallRuntime.call` and `CallRuntime.resume` have just refreshed for the root call.
        if call.parent is not None:
            runtime.monitor.apply_changes()
        entry = runtime.catalog.update_entry(entry)
    call.entry = entry
    if entry.secret_fields:
        run.secrets.register_values(call.arguments, entry.secret_fields)
        misnamed = entry.validator.find_misnamed_secrets(call.arguments, entry.secret_fields)
        run.secrets.register_values(misnamed, frozenset(), is_secret=True)
    if entry.is_composite:
        _prepare_secrets(call)
    elif not call.cleanup:
        run.remaining_calls -= 1
    if run.remaining_calls < 0 or call.depth > runtime.limits.depth:
        _check_budget(call)
    return entry


def _refresh_workflow(call: Context, entry: CatalogEntry) -> CatalogEntry | None:
    """Return the current entry of the workflow that the nested `call` starts, or None if the workflow was deleted.

    A running workflow and a resumed run retain their initial definitions.
    """
    run, catalog = call.run, call.run.runtime.catalog
    is_resumed = run.journal is not None and run.journal.replay_state is not None
    if is_resumed or any(ancestor.entry.tool.definition is not None for ancestor in call.iter_ancestors()):
        return entry
    run.runtime.refresh_workflow(call.name)
    if run.entries is not catalog.entries:
        run.entries = {
            **{name: other for name, other in run.entries.items() if other.tool.definition is None},
            **{name: other for name, other in catalog.entries.items() if other.tool.definition is not None},
        }
    return run.entries.get(call.name)


def _replay_from_journal(call: Context, journal: RunJournal) -> Result | None:
    return None if journal.replay_state is None else journal.replay_state.replay_call(call)


def _validate_arguments(call: Context) -> None:
    """Stage 2: check `call.arguments` against the tool's schema."""
    if not call.validated:
        call.arguments = call.entry.validator.validate_arguments(call.arguments, call.add_secret)
    if call.run.journal is not None:
        call.arguments_json = to_json(call.arguments)


def _enforce_policy(call: Context) -> None:
    """Stage 3: raise `ToolError` if the config or the caller's scopes forbid the call."""
    entry, monitor = call.entry, call.run.runtime.monitor
    if monitor is not None and monitor.rejections:
        check_config(call, monitor)
    if entry.is_restricted or call.run.caller.tools is not None:
        check_policy(call)
    if not entry.is_read and not entry.is_composite:
        reject_placeholder(call)


async def _replay_result(call: Context) -> Result | None:
    """Stage 4: return the result of a mock or of the read cache, or None."""
    run = call.run
    result = None if run.interceptor is None else await run.interceptor(call)
    return run.runtime.cache.get_result(call) if result is None and call.entry.cache_seconds else result


async def _request_approval(call: Context) -> None:
    """Stage 5: wait for approval of `call`, and then apply any policy change made during the wait."""
    await require_approval(call)
    if call.run.runtime.monitor is not None:
        recheck_policy(call, call.run.runtime.monitor)


async def _attempt_call(call: Context) -> Result:
    """Stage 6: invoke the handler of `call`, and cache the result if the tool is cacheable."""
    entry, journal = call.entry, call.run.journal
    # A write need not wait for earlier outcomes, since its intent commits them.
    if journal is not None and journal.last_uncommitted_write is not None and entry.is_read:
        await journal.commit_outcomes()
    result = await (run_composite_call(call) if entry.is_composite else invoke_handler_with_retries(call))
    if entry.cache_seconds and is_cacheable_result(call, result):
        call.run.runtime.cache.store_result(call, result)
    return result


def _record_result(call: Context, result: Result) -> Result:
    """Stage 7: record `result`, redacted if `call` is the root call.

    This function is synchronous, so cancellation cannot lose the outcome.
    """
    run = call.run
    entry = run.entries.get(call.name)
    if entry is not None and entry.credentials:
        register_credentials(call, entry.credentials, result)
    # Redacted first, so that a keyed retry or a task gets the redacted result too.
    if call.parent is None and "secrets" in run.__dict__:
        result = redact_result(run.secrets, result)
    if call.writes or result.error is not None or not call.entry.is_read or run.journal is not None or run.observers:
        _record_outcome(call, result)
    return result


def _convert_exception(call: Context, error: BaseException) -> Result:
    if isinstance(error, ToolError):
        return Result.from_error(call.run.id, error)
    if isinstance(error, StoreError):
        return Result(call.run.id, error=ToolFailure("unavailable", f"{call.name} was not run: {error}"))
    return _build_internal_error(call)


def _prepare_secrets(call: Context) -> None:
    run = call.run
    if call.parent is None:
        run.expect_nested_calls()
    if call.entry.tool.kind == "program" and (secret_fields := run.runtime.catalog.secret_fields):
        # Imported late: it loads the sandbox package.
        from toolplait.calls.program_literals import register_program_literals

        register_program_literals(call, secret_fields)


def _build_internal_error(call: Context) -> Result:
    run = call.run
    run.log_exception(logging.ERROR, f"{call.name} failed")
    message = f"{call.name} failed unexpectedly. The log has the cause, under run {run.id}."
    if call.attempts and call.entry.tool.effect == "write" and not call.entry.is_composite:
        message += " It may have partially executed: verify that before you call it again."
    return Result(run.id, error=ToolFailure("internal", message))


def _check_budget(call: Context) -> None:
    limits = call.run.runtime.limits
    if call.depth > limits.depth:
        reason = f"tools are nested more than {limits.depth} deep (limits.depth)"
    elif call.cleanup:
        return
    else:
        reason = f"the run has used its {limits.calls:,} calls (limits.calls)"
    raise ToolError(f"{call.name} was not called: {reason}.", code="limit_exceeded")


def _record_outcome(call: Context, result: Result | None) -> None:
    propagate_writes(call, result)
    if call.run.journal is not None:
        call.run.journal.record_call(call, result)
    for observer in reversed(call.run.observers):
        observer.finished(call, result)
