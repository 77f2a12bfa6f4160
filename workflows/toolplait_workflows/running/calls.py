"""Execute call steps: single calls, pagination and polling."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolplait_common.durations import parse_duration

from toolplait_workflows.expressions import ExpressionError, Scope
from toolplait_workflows.language.compiler import CONTEXT_FACTORY_SLOT
from toolplait_workflows.language.decoded import attach_source_text
from toolplait_workflows.language.operators import replace_omit_with_null
from toolplait_workflows.language.resource_limits import describe_type
from toolplait_workflows.model import REPLY_SLOTS, UNDO_REPLY_SLOTS, RepeatClause, WorkflowStep, WorkflowValue
from toolplait_workflows.running.errors import StepFailedError
from toolplait_workflows.running.execution_state import ExecutionScope, StepRunner, UndoLog, copy_slots
from toolplait_workflows.running.host import HostResult
from toolplait_workflows.running.size_limit import SizeAccumulator

DEFAULT_MAX_CALLS = 100
CallSender = Callable[[Any, ExecutionScope, str], Awaitable[HostResult]]
ReplyVariables = dict[str, Any]
"""The variables that `keep`, `again` and `undo` can reference, by name."""
type ReplyFetcher = Callable[[Scope, ExecutionScope, str], Awaitable[tuple[Any, ReplyVariables]]]


@dataclass(slots=True)
class SubworkflowState:
    """The state shared by a workflow and its calling workflow, in addition to the arguments and the result."""

    caller: object
    retries: int | None
    undo_log: UndoLog = field(default_factory=UndoLog)
    failure: StepFailedError | None = None


SUBWORKFLOW_STATE: ContextVar[SubworkflowState | None] = ContextVar("handover", default=None)


async def evaluate_condition(condition: WorkflowValue, scope: Scope, execution_scope: ExecutionScope, key: str) -> bool:
    """Evaluate `condition`. Raises an `ExpressionError` that names `key` if the result is not a boolean."""
    value = await condition.evaluator(scope, execution_scope)
    if type(value) is not bool:
        raise ExpressionError(f'"{key}" must be a boolean, not {describe_type(replace_omit_with_null(value))}')
    return value


async def evaluate_duration(duration: WorkflowValue, scope: Scope, execution_scope: ExecutionScope) -> float:
    """Evaluate `duration` and return the result in seconds."""
    value = await duration.evaluator(scope, execution_scope)
    try:
        return parse_duration(value)
    except (ValueError, OverflowError) as error:
        raise ExpressionError(str(error)[-300:]) from None


def build_reply_scope(scope: Scope, value: WorkflowValue, reply: ReplyVariables) -> Scope:
    """Return a separate scope for evaluating `value` with `reply`, which the shared scope must not retain."""
    reply_scope = copy_slots(scope, value.uses | {CONTEXT_FACTORY_SLOT} if value.volatile else value.uses)
    for name, reply_value in reply.items():
        reply_scope[REPLY_SLOTS[name]] = reply_value
    return reply_scope


async def evaluate_value_with_timeout(
    value: WorkflowValue, timeout: float | None, scope: Scope, execution_scope: ExecutionScope
) -> Any:
    """Evaluate `value` within `timeout` seconds. A `timeout` of None adds no limit."""
    if timeout is None:
        return await value.evaluator(scope, execution_scope)
    with execution_scope.open_child_scope(timeout) as child_scope:
        return await value.evaluator(scope, child_scope)


async def _get_empty_arguments(_scope: Scope, _execution_scope: ExecutionScope) -> dict[str, Any]:
    return {}


def _get_arguments_evaluator(step: WorkflowStep) -> Callable[[Scope, ExecutionScope], Awaitable[Any]]:
    if step.arguments is None:
        return _get_empty_arguments
    return (
        step.arguments.evaluator
        if step.timeout is None
        else partial(evaluate_value_with_timeout, step.arguments, step.timeout)
    )


def _build_sender(step: WorkflowStep, composite: bool) -> CallSender:
    tool, retries, again = step.tool, step.retry, step.again
    # With `again`, the timeout covers all calls together, and a repeated identical call must bypass the cache.
    timeout = None if again else step.timeout
    fresh = again is not None and (again.interval is not None or again.arguments is None)

    def send_call(arguments: Any, execution_scope: ExecutionScope, address: str) -> Awaitable[HostResult]:
        if execution_scope.halted:
            execution_scope.raise_if_halted(execution_scope.context.has_started_step(address))
        return execution_scope.context.call(
            tool,
            arguments,
            step=address,
            timeout=timeout,
            retries=execution_scope.retries if retries is None else retries,
            fresh=fresh,
            deadline=execution_scope.deadline,
            cleanup=execution_scope.cleanup,
        )

    async def send_composite_call(arguments: Any, execution_scope: ExecutionScope, address: str) -> HostResult:
        subworkflow_state = SubworkflowState(
            execution_scope.context, execution_scope.retries if retries is None else retries
        )
        token = SUBWORKFLOW_STATE.set(subworkflow_state)
        try:
            result = await send_call(arguments, execution_scope, address)
        finally:
            SUBWORKFLOW_STATE.reset(token)
        execution_scope.undo_log.undos += subworkflow_state.undo_log.undos
        if (subworkflow_failure := subworkflow_state.failure) is not None and (error := result.error) is not None:
            execution_scope.undo_log.writes += result.writes
            reported = {"code": error.code, "message": error.message}
            raise StepFailedError(
                subworkflow_failure.code,
                subworkflow_failure.message,
                reported=reported,
                declined=subworkflow_failure.declined,
                cause_code=subworkflow_failure.cause_code,
            )
        return result

    return send_composite_call if composite else send_call


def _record_result(result: HostResult, execution_scope: ExecutionScope) -> None:
    execution_scope.undo_log.writes += result.writes
    if (error := result.error) is not None:
        raise StepFailedError(error.code, error.message, cause_code=error.details.cause_code)


def build_value_call(step: WorkflowStep, composite: bool) -> StepRunner:
    """Return a runner for a call step that needs only the result value, which is the common case."""
    send = _build_sender(step, composite)
    arguments = _get_arguments_evaluator(step)

    async def run_call(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        result = await send(await arguments(scope, execution_scope), execution_scope, address)
        if result.error is not None or result.writes:
            _record_result(result, execution_scope)
        return attach_source_text(result.value, result.source_text)

    return run_call


def build_reply_call(step: WorkflowStep, composite: bool) -> ReplyFetcher:
    """Return a fetcher for a call step whose reply is used by `keep`, `again` or `undo`."""
    send = _build_sender(step, composite)
    arguments = _get_arguments_evaluator(step)
    uses_text, uses_blocks = (
        bool({REPLY_SLOTS[name], UNDO_REPLY_SLOTS[name]} & step.uses) for name in ("text", "blocks")
    )
    returns_results = step.again is not None and step.again.interval is None and step.keep is None
    # A step that uses only its last result needs only the count of the earlier results.
    retains_results = returns_results or bool({REPLY_SLOTS["results"], UNDO_REPLY_SLOTS["results"]} & step.uses)

    async def fetch_reply(call_arguments: Any, execution_scope: ExecutionScope, address: str) -> ReplyVariables:
        result = await send(call_arguments, execution_scope, address)
        _record_result(result, execution_scope)
        reply = {"result": attach_source_text(result.value, result.source_text)}
        if uses_text:
            reply["text"] = result.text
        if uses_blocks:
            reply["blocks"] = list(result.blocks)
        return reply

    async def call_tool_once(scope: Scope, execution_scope: ExecutionScope, address: str) -> tuple[Any, ReplyVariables]:
        reply = await fetch_reply(await arguments(scope, execution_scope), execution_scope, address)
        return reply["result"], reply

    async def call_tool_repeatedly(
        scope: Scope, parent_scope: ExecutionScope, address: str
    ) -> tuple[Any, ReplyVariables]:
        again, initial_arguments, results = step.again, await arguments(scope, parent_scope), []
        assert again is not None
        accumulator = SizeAccumulator(
            'the results of "again"',
            parent_scope.execution.limits.held_size,
            "request fewer results, or raise the limit",
        )
        with parent_scope.open_child_scope(step.timeout) as execution_scope:
            reply = await fetch_reply(initial_arguments, execution_scope, address)
            while True:
                results.append(accumulator.add_value_size(reply["result"]) if retains_results else None)
                reply["results"] = results
                if not await _should_repeat_call(again, scope, execution_scope, reply):
                    return (reply["result"] if again.interval else results), reply
                call_address = f"{address}#{len(results) + 1}"
                call_arguments = (
                    await _merge_arguments(initial_arguments, again.arguments, scope, execution_scope, reply)
                    if again.arguments
                    else initial_arguments
                )
                if again.interval is not None:
                    await execution_scope.wait_seconds(
                        await evaluate_duration(
                            again.interval, build_reply_scope(scope, again.interval, reply), execution_scope
                        ),
                        call_address,
                    )
                else:
                    await execution_scope.yield_and_check_deadline()
                reply = await fetch_reply(call_arguments, execution_scope, call_address)

    return call_tool_repeatedly if step.again else call_tool_once


async def _should_repeat_call(
    again: RepeatClause, scope: Scope, execution_scope: ExecutionScope, reply: ReplyVariables
) -> bool:
    assert again.condition is not None
    if not await evaluate_condition(
        again.condition, build_reply_scope(scope, again.condition, reply), execution_scope, "while"
    ):
        return False
    max_calls = (
        await again.max_calls.evaluator(build_reply_scope(scope, again.max_calls, reply), execution_scope)
        if again.max_calls
        else DEFAULT_MAX_CALLS
    )
    if type(max_calls) is not int:
        raise ExpressionError(f'"max" must be an integer, not {describe_type(max_calls)}')
    if len(reply["results"]) >= max_calls and not again.stops_at_max:
        hint = 'Raise "max", or keep the results so far with "on_max: stop".'
        raise StepFailedError("limit_exceeded", f'"while" was still true after {len(reply["results"]):,} calls. {hint}')
    return len(reply["results"]) < max_calls


async def _merge_arguments(
    initial_arguments: Any,
    overrides: WorkflowValue,
    scope: Scope,
    execution_scope: ExecutionScope,
    reply: ReplyVariables,
) -> dict[str, Any]:
    changes = await overrides.evaluator(build_reply_scope(scope, overrides, reply), execution_scope)
    if not isinstance(changes, dict) or not isinstance(initial_arguments, dict):
        raise ExpressionError('"with" must be an object that maps argument names to values')
    # An argument that evaluates to `omit` is removed, even if the first call had it.
    overridden_names = overrides.root.children or ()
    return {name: value for name, value in initial_arguments.items() if name not in overridden_names} | changes
