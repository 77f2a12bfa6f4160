"""Build the runner of each step, adding wrappers only for the keys that the step sets."""

from collections.abc import Callable
from typing import Any

from toolplait_workflows.expressions import Scope
from toolplait_workflows.language.compiler import CONTEXT_FACTORY_SLOT
from toolplait_workflows.language.operators import OMIT, replace_omit_with_null
from toolplait_workflows.language.strings import to_json
from toolplait_workflows.model import UNDO_REPLY_SLOTS, StepBlock, WorkflowStep, WorkflowValue
from toolplait_workflows.planning import StepPlanner
from toolplait_workflows.running.blocks import build_block_runner
from toolplait_workflows.running.calls import (
    ReplyFetcher,
    ReplyVariables,
    build_reply_call,
    build_reply_scope,
    build_value_call,
    evaluate_condition,
    evaluate_duration,
    evaluate_value_with_timeout,
)
from toolplait_workflows.running.errors import StepFailedError
from toolplait_workflows.running.execution_state import ExecutionScope, StepRunner, UndoLog, copy_slots
from toolplait_workflows.running.loops import build_loop_runner
from toolplait_workflows.running.recovery import (
    SKIPPED,
    CompiledStep,
    build_undo_callback,
    wrap_runner_with_collect,
    wrap_runner_with_finally,
)


class RunnerBuilder:
    """Builds the runners for the blocks and steps of one workflow."""

    def __init__(self, planner: StepPlanner, file: str) -> None:
        self._planner = planner
        self._file = file

    def build_block(
        self,
        block: StepBlock,
        wrap_step: Callable[[CompiledStep], CompiledStep] | None = None,
        wrap_body: Callable[[StepRunner], StepRunner] | None = None,
    ) -> StepRunner:
        """Return the runner of `block`. `wrap_body` wraps the steps and the output, but not `finally`."""
        compiled_steps = {step: self._compile_step(step) for step in block.steps}
        if wrap_step is not None:
            compiled_steps = {step: wrap_step(compiled_step) for step, compiled_step in compiled_steps.items()}
        run = build_block_runner(block, compiled_steps, self._planner, self._file)
        if wrap_body is not None:
            run = wrap_body(run)
        return (
            wrap_runner_with_finally(run, block, [self._compile_step(step) for step in block.cleanup])
            if block.cleanup
            else run
        )

    def _compile_step(self, step: WorkflowStep, skipped_value: Any = None) -> CompiledStep:
        location = f"{self._file}:{step.line}"
        run = self._build_action(step)
        again = step.again
        repeat_values = (again.condition, again.arguments, again.interval, again.max_calls) if again else ()
        output = step.block.output if step.block else None
        run = _wrap_runner_with_context_factory(
            run, step, "", step.operand, step.arguments, step.message, step.keep, output, *repeat_values
        )
        if step.collect:
            run = wrap_runner_with_collect(run, location)
        if step.loop is not None:
            run = build_loop_runner(step, run, self._planner, location)
        if step.condition is not None:
            run = _wrap_runner_with_condition(
                step,
                run,
                self._compile_step(step.otherwise, skipped_value).run if step.otherwise else None,
                skipped_value,
            )
        run = _wrap_runner_with_context_factory(
            run, step, "?", step.condition, step.fallback, step.loop.items if step.loop else None
        )
        return CompiledStep(step, run, location)

    def _build_action(self, step: WorkflowStep) -> StepRunner:
        if step.kind == "call":
            composite = self._planner.get_tool(step).composite
            if not (step.keep or step.undo or step.again):
                return build_value_call(step, composite)
            fetch = build_reply_call(step, composite)
        elif step.block is not None:
            run = _wrap_runner_with_limits(step, self.build_block(step.block))
            if not (step.keep or step.undo):
                return run
            fetch = _wrap_runner_as_fetcher(run)
        elif step.kind == "ask":
            fetch = _wrap_runner_as_fetcher(_build_ask_runner(step))
        elif step.keep is not None:
            fetch = _wrap_runner_as_fetcher(_wrap_runner_with_limits(step, _build_value_runner(step)))
        else:
            return _wrap_runner_with_limits(
                step,
                {"value": _build_value_runner, "wait": _build_wait_runner, "check": _build_check_runner}[step.kind](
                    step
                ),
            )
        if step.undo is not None:
            fetch = _wrap_fetcher_with_undo_log(fetch, self._compile_step(step.undo, SKIPPED))
        return _wrap_fetcher_with_keep(fetch, step.keep, step.timeout)


def _wrap_runner_with_context_factory(
    run: StepRunner, step: WorkflowStep, address_suffix: str, *values: WorkflowValue | None
) -> StepRunner:
    if not any(value and value.volatile for value in values):
        return run
    slots = step.uses

    async def run_step_with_context_factory(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        return await run(
            copy_slots(scope, slots)
            | {CONTEXT_FACTORY_SLOT: execution_scope.execution.build_context_factory(address + address_suffix)},
            execution_scope,
            address,
        )

    return run_step_with_context_factory


def _wrap_runner_with_condition(
    step: WorkflowStep, run: StepRunner, otherwise: StepRunner | None, skipped_value: Any
) -> StepRunner:
    condition, fallback = step.condition, step.fallback
    assert condition is not None

    async def run_step_conditionally(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        if await evaluate_condition(condition, scope, execution_scope, "if"):
            return await run(scope, execution_scope, address)
        if otherwise is not None:
            return await otherwise(scope, execution_scope, f"{address}:otherwise")
        return (
            skipped_value
            if fallback is None or skipped_value is SKIPPED
            else await fallback.evaluator(scope, execution_scope)
        )

    return run_step_conditionally


def _wrap_runner_with_limits(step: WorkflowStep, run: StepRunner) -> StepRunner:
    """Wrap `run` to apply the `timeout` and `retry` of `step`."""

    async def run_step_with_limits(scope: Scope, parent_scope: ExecutionScope, address: str) -> Any:
        with parent_scope.open_child_scope(step.timeout) as execution_scope:
            execution_scope.retries = execution_scope.retries if step.retry is None else step.retry
            return await run(scope, execution_scope, address)

    return run if step.timeout is None and step.retry is None else run_step_with_limits


def _wrap_runner_as_fetcher(run: StepRunner) -> ReplyFetcher:
    async def fetch_reply(scope: Scope, execution_scope: ExecutionScope, address: str) -> tuple[Any, ReplyVariables]:
        value = await run(scope, execution_scope, address)
        return value, {"result": replace_omit_with_null(value)}

    return fetch_reply


def _wrap_fetcher_with_keep(fetch: ReplyFetcher, keep: WorkflowValue | None, timeout: float | None) -> StepRunner:
    async def run_step_with_keep(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        value, reply = await fetch(scope, execution_scope, address)
        return (
            value
            if keep is None
            else await evaluate_value_with_timeout(
                keep, timeout, build_reply_scope(scope, keep, reply), execution_scope
            )
        )

    return run_step_with_keep


def _wrap_fetcher_with_undo_log(fetch: ReplyFetcher, undo: CompiledStep) -> ReplyFetcher:
    """Wrap `fetch` to register `undo` on success, replacing the undo callbacks of its nested steps."""

    async def fetch_and_register_undo(
        scope: Scope, parent_scope: ExecutionScope, address: str
    ) -> tuple[Any, ReplyVariables]:
        undo_log = UndoLog()
        try:
            with parent_scope.open_child_scope(undo_log=undo_log) as execution_scope:
                value, reply = await fetch(scope, execution_scope, address)
            undo_scope = build_undo_scope(scope, reply)
            undo_log.undos = [build_undo_callback(undo, undo_scope, parent_scope, address, undo_log.writes)]
            return value, reply
        finally:
            parent_scope.undo_log.writes += undo_log.writes
            parent_scope.undo_log.undos += undo_log.undos

    def build_undo_scope(scope: Scope, reply: ReplyVariables) -> Scope:
        uses = undo.step.uses
        return copy_slots(scope, uses) | copy_slots(
            {UNDO_REPLY_SLOTS[name]: reply_value for name, reply_value in reply.items()}, uses
        )

    return fetch_and_register_undo


def _get_operand(step: WorkflowStep) -> WorkflowValue:
    assert step.operand is not None
    return step.operand


def _format_message(value: Any) -> str:
    return value if type(value) is str else "" if value is OMIT else to_json(value)


def _build_value_runner(step: WorkflowStep) -> StepRunner:
    evaluate = _get_operand(step).evaluator
    return lambda scope, execution_scope, address: evaluate(scope, execution_scope)


def _build_wait_runner(step: WorkflowStep) -> StepRunner:
    async def run_wait_step(scope: Scope, execution_scope: ExecutionScope, address: str) -> None:
        await execution_scope.wait_seconds(await evaluate_duration(_get_operand(step), scope, execution_scope), address)

    return run_wait_step


def _build_check_runner(step: WorkflowStep) -> StepRunner:
    condition = _get_operand(step)

    async def run_check_step(scope: Scope, execution_scope: ExecutionScope, address: str) -> bool:
        if await evaluate_condition(condition, scope, execution_scope, "check"):
            return True
        default = f"{condition.root.node.text.removeprefix('=').strip()} is not true."
        raise StepFailedError(
            "check_failed",
            _format_message(await step.message.evaluator(scope, execution_scope)) if step.message else default,
        )

    return run_check_step


def _build_ask_runner(step: WorkflowStep) -> StepRunner:
    form = step.form

    async def run_ask_step(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        execution_scope.raise_if_halted(execution_scope.context.has_started_step(address))
        message = _format_message(await _get_operand(step).evaluator(scope, execution_scope))
        # Another step may have failed while a slow expression was evaluated.
        execution_scope.raise_if_halted(execution_scope.context.has_started_step(address))
        if (simulation := execution_scope.execution.simulation).is_dry_run:
            simulation.ask_messages.append(message)
            raise StepFailedError("approval_required", "A dry run does not prompt the user.")
        result = await execution_scope.context.ask(message, form=form.schema if form else None, step=address)
        if (error := result.error) is not None:
            raise StepFailedError(error.code, error.message, declined=error.code == "denied")
        return result.value if form is None else form.defaults | result.value

    return run_ask_step
