"""Failure handling: `on_error: collect`, `undo` and `finally`."""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anyio

from toolplait_workflows.expressions import Scope
from toolplait_workflows.language.operators import replace_omit_with_null
from toolplait_workflows.model import ERROR_SLOT, StepBlock, WorkflowStep
from toolplait_workflows.running.errors import STEP_ERRORS, StepFailedError, attach_location
from toolplait_workflows.running.execution_state import ExecutionScope, StepRunner, WorkflowExecution
from toolplait_workflows.running.host import HostWrite

# The value of an undo step whose `if` is false.
SKIPPED = object()
_MAX_CLEANUP_ERRORS = 20


@dataclass(frozen=True, slots=True)
class CompiledStep:
    """A step with its runner and source location."""

    step: WorkflowStep
    run: StepRunner
    location: str


def _get_failure_key(address: str) -> str:
    return f"{address}:failed"


async def _replay_failure(
    run: StepRunner, scope: Scope, execution_scope: ExecutionScope, address: str, recorded_failure: dict[str, Any]
) -> StepFailedError:
    """Replay only the journaled calls and return the recorded failure, because a failure such as a timeout would not
    recur.
    """
    with execution_scope.open_child_scope() as replay:
        replay.halt_execution()
        replay.replaying = True
        try:
            await run(scope, replay, address)
        except STEP_ERRORS as error:
            if isinstance(error, StepFailedError) and error.is_suspension:
                raise
    return StepFailedError(**recorded_failure)


def wrap_runner_with_collect(run: StepRunner, location: str) -> StepRunner:
    """Wrap `run` to return `{ok, value, error}` instead of raising, for `on_error: collect`."""

    async def run_and_collect_outcome(scope: Scope, execution_scope: ExecutionScope, address: str) -> dict[str, Any]:
        if (recorded_failure := execution_scope.context.get_recorded_value(_get_failure_key(address))) is not None:
            failure = await _replay_failure(run, scope, execution_scope, address, recorded_failure)
        else:
            try:
                return {
                    "ok": True,
                    "value": replace_omit_with_null(await run(scope, execution_scope, address)),
                    "error": None,
                }
            except STEP_ERRORS as error:
                failure = attach_location(error, address, location)
            # Also propagate the failure if the enclosing deadline has expired, because the step did not cause it.
            if (
                failure.is_suspension
                or failure.declined
                or failure.stopped
                or execution_scope.halted
                or execution_scope.remaining_seconds <= 0
            ):
                raise failure
            execution_scope.context.record_value(_get_failure_key(address), failure.to_json())
        failure.clear_traceback()
        return {"ok": False, "value": None, "error": failure.to_error_dict()}

    return run_and_collect_outcome


def build_undo_callback(
    undo: CompiledStep, scope: Scope, execution_scope: ExecutionScope, address: str, writes: Sequence[HostWrite]
) -> Callable[[], Awaitable[None]]:
    """Return a callback that runs `undo` and, on success, marks `writes` as undone."""
    execution = execution_scope.execution

    async def run_undo() -> None:
        undo_address = f"{address}:undo"
        try:
            value = await undo.run(
                scope, ExecutionScope.create_cleanup_scope(execution, undo.step.timeout), undo_address
            )
        except STEP_ERRORS as error:
            raise attach_location(error, undo_address, undo.location) from None
        if value is not SKIPPED and not (undo.step.collect and _has_failures(value, undo.step)):
            for write in writes:
                write.state = "undone" if write.state == "done" else write.state

    return run_undo


def _has_failures(collected: Any, step: WorkflowStep) -> bool:
    outcomes = collected if step.loop and isinstance(collected, list) else [collected]
    return any(isinstance(outcome, dict) and outcome.get("ok") is False for outcome in outcomes)


def wrap_runner_with_undo(run: StepRunner) -> StepRunner:
    """Wrap the runner of an entire workflow to run its undo callbacks in reverse order on failure."""

    async def run_workflow_with_undo(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        if (recorded_failure := execution_scope.context.get_recorded_value(_get_failure_key(""))) is not None:
            execution_scope.execution.failed = True
            failure = await _replay_failure(run, scope, execution_scope, address, recorded_failure)
        else:
            try:
                return await run(scope, execution_scope, address)
            except StepFailedError as error:
                if error.is_suspension:
                    raise
                failure = error
            _mark_execution_failed(execution_scope.execution, failure)
        undos, cleanup_errors = execution_scope.undo_log.undos, []
        while undos:
            try:
                await undos.pop()()
            except StepFailedError as cleanup_error:
                cleanup_errors.append(_raise_if_suspension(cleanup_error, failure))
        raise _attach_cleanup_errors(failure, cleanup_errors)

    return run_workflow_with_undo


def _mark_execution_failed(execution: WorkflowExecution, failure: StepFailedError) -> None:
    """Record `failure`, so that the run starts no further steps even after a resume."""
    if not execution.failed:
        execution.failed = True
        execution.context.record_value(_get_failure_key(""), failure.to_json())


def _raise_if_suspension(cleanup_error: StepFailedError, failure: StepFailedError | None) -> StepFailedError:
    if cleanup_error.is_suspension:
        cleanup_error.cause += "" if failure is None else f"\nIt is cleaning up after this: {failure.message}"
        raise cleanup_error
    return cleanup_error


def _attach_cleanup_errors(failure: StepFailedError, cleanup_errors: Sequence[StepFailedError]) -> StepFailedError:
    failure.notes += [cleanup_error.message for cleanup_error in cleanup_errors[:_MAX_CLEANUP_ERRORS]]
    if len(cleanup_errors) > _MAX_CLEANUP_ERRORS:
        failure.notes.append(f"and {len(cleanup_errors) - _MAX_CLEANUP_ERRORS:,} more")
    return failure


def wrap_runner_with_finally(run: StepRunner, block: StepBlock, cleanup: Sequence[CompiledStep]) -> StepRunner:
    """Wrap `run` to execute the `finally` steps of `block` afterwards."""
    slots = frozenset(step.symbol.slot for step in (*block.steps, *block.cleanup))

    async def run_block_with_cleanup(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        prefix = f"{address}.finally" if address else "finally"
        execution_scope.raise_if_halted(execution_scope.context.get_recorded_value(prefix))
        execution_scope.context.record_value(prefix, True)
        # A scope is reused across loop items, so remove the values of the previous item.
        for slot in slots:
            scope.pop(slot, None)
        try:
            value = await run(scope, execution_scope, address)
        except StepFailedError as failure:
            if failure.is_suspension:
                raise
            raise _attach_cleanup_errors(
                failure, await run_cleanup_steps(scope, execution_scope, prefix, failure)
            ) from None
        except CancelledError:
            if execution_scope.context.is_handing_off:
                raise
            cancelled = StepFailedError("conflict", "The run was cancelled.", prefix, cleanup[0].location)
            _mark_execution_failed(execution_scope.execution, cancelled)
            with anyio.CancelScope(shield=True), suppress(StepFailedError):
                await run_cleanup_steps(scope, execution_scope, prefix, cancelled)
            raise
        if cleanup_errors := await run_cleanup_steps(scope, execution_scope, prefix, None):
            raise _attach_cleanup_errors(cleanup_errors[0], cleanup_errors[1:])
        return value

    async def run_cleanup_steps(
        scope: Scope, execution_scope: ExecutionScope, prefix: str, failure: StepFailedError | None
    ) -> list[StepFailedError]:
        unfinished = {slot for slot in slots if slot not in scope}
        cleanup_scope = scope | dict.fromkeys(unfinished) | {ERROR_SLOT: failure and failure.to_error_dict()}
        cleanup_errors = []
        for compiled_step in cleanup:
            step, address = compiled_step.step, f"{prefix}.{compiled_step.step.name}"
            # Skip a step that uses a missing value, since it could clean up the wrong resource, unless its `if` tests
            # that value.
            if (step.uses & unfinished) - (step.condition.uses if step.condition else frozenset()):
                continue
            try:
                cleanup_scope[step.symbol.slot] = await compiled_step.run(
                    cleanup_scope, ExecutionScope.create_cleanup_scope(execution_scope.execution, step.timeout), address
                )
                unfinished.discard(step.symbol.slot)
            except STEP_ERRORS as error:
                cleanup_errors.append(
                    _raise_if_suspension(attach_location(error, address, compiled_step.location), failure)
                )
        return cleanup_errors

    return run_block_with_cleanup
