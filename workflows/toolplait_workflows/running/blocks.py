"""Execute the steps of a block, stage by stage."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import monotonic
from typing import Any

from toolplait_workflows.expressions import Scope
from toolplait_workflows.model import StepBlock, WorkflowStep
from toolplait_workflows.planning import PlanStage, StepPlanner
from toolplait_workflows.running.errors import STEP_ERRORS, StepFailedError, attach_location
from toolplait_workflows.running.execution_state import ExecutionScope, StepRunner
from toolplait_workflows.running.recovery import CompiledStep
from toolplait_workflows.running.size_limit import SizeAccumulator
from toolplait_workflows.running.worker_pool import DependencyQueue, WorkerPool
from toolplait_workflows.tool_metadata import EffectTraits

# Accepts the address prefix of its steps, stores their values in the scope, and adds them to the size accumulator.
SegmentRunner = Callable[[Scope, ExecutionScope, str, SizeAccumulator], Awaitable[None]]


def build_block_runner(
    block: StepBlock, compiled_steps: Mapping[WorkflowStep, CompiledStep], planner: StepPlanner, file: str
) -> StepRunner:
    """Return a runner that executes the stages of `block` and evaluates its output."""
    segments: list[SegmentRunner] = []
    sequential_steps: list[CompiledStep] = []
    for stage in planner.plan_stages(block):
        steps = [compiled_steps[step] for step in stage.steps]
        if stage.is_concurrent:
            segments += [_build_sequential_runner(sequential_steps), _build_concurrent_runner(stage, steps)]
            sequential_steps = []
        else:
            sequential_steps += steps
    segments.append(_build_sequential_runner(sequential_steps))
    output_location = f"{file}:{(block.output.root.node.key or block.output.root.node).line}" if block.output else file

    async def run_block(scope: Scope, execution_scope: ExecutionScope, address: str) -> Any:
        prefix = f"{address}." if address else ""
        accumulator = SizeAccumulator("the values of the steps", execution_scope.execution.limits.held_size)
        try:
            if execution_scope.execution.simulation.is_dry_run:
                await _execute_dry_run(
                    [compiled_steps[step] for step in block.steps], planner, scope, execution_scope, prefix, accumulator
                )
            else:
                for run_segment in segments:
                    await run_segment(scope, execution_scope, prefix, accumulator)
            return (
                await block.output.evaluator(scope, execution_scope)
                if block.output
                else scope[block.steps[-1].symbol.slot]
            )
        except STEP_ERRORS as error:
            raise attach_location(error, address, output_location) from None

    return run_block


def _build_sequential_runner(steps: Sequence[CompiledStep]) -> SegmentRunner:
    step_entries = [
        (
            compiled_step.step.symbol.slot,
            compiled_step.step.name,
            compiled_step.run,
            compiled_step.location,
            _is_allocating_step(compiled_step.step),
        )
        for compiled_step in steps
    ]

    async def run_steps_sequentially(
        scope: Scope, execution_scope: ExecutionScope, prefix: str, accumulator: SizeAccumulator
    ) -> None:
        for slot, name, run_step, location, allocates_value in step_entries:
            if monotonic() > execution_scope.execution.time_slice_end:
                await execution_scope.execution.yield_control()
            try:
                scope[slot] = value = await run_step(scope, execution_scope, prefix + name)
                if allocates_value:
                    accumulator.add_value_size(value)
            except STEP_ERRORS as error:
                raise attach_location(error, prefix + name, location) from None

    return run_steps_sequentially


def _is_allocating_step(step: WorkflowStep) -> bool:
    """Return whether `step` allocates its value. Selecting from an existing value adds no size."""
    if step.kind != "value" or step.loop or step.otherwise:
        return True
    return any(value and value.allocates for value in (step.operand, step.keep, step.fallback))


def _build_concurrent_runner(stage: PlanStage, steps: Sequence[CompiledStep]) -> SegmentRunner:
    dependency_counter = Counter(dependent for dependents in stage.dependents for dependent in dependents)
    dependency_counts = [dependency_counter[index] for index in range(len(steps))]
    step_runners = [_build_sequential_runner([compiled_step]) for compiled_step in steps]

    async def run_steps_concurrently(
        scope: Scope, parent_scope: ExecutionScope, prefix: str, accumulator: SizeAccumulator
    ) -> None:
        with parent_scope.open_child_scope() as execution_scope:

            def run_step(index: int) -> Awaitable[None]:
                return step_runners[index](scope, execution_scope, prefix, accumulator)

            worker_pool = WorkerPool(
                execution_scope,
                DependencyQueue(dependency_counts, stage.dependents),
                lambda: run_step,
                len(steps),
                stage.must_finish,
            )
            try:
                await worker_pool.run_jobs()
            except StepFailedError:
                # Sequential execution would not have run these steps, so `finally` must not see their values.
                for compiled_step in () if stage.must_finish else steps[int(worker_pool.max_index) :]:
                    scope.pop(compiled_step.step.symbol.slot, None)
                raise

    return run_steps_concurrently


async def _execute_dry_run(
    steps: Sequence[CompiledStep],
    planner: StepPlanner,
    scope: Scope,
    execution_scope: ExecutionScope,
    prefix: str,
    accumulator: SizeAccumulator,
) -> None:
    """Run `steps`, continuing after a withheld write only with independent writes, because a read could be stale."""
    suspension: StepFailedError | None = None
    unknown_slots: set[str] = set()
    for compiled_step in steps:
        step, traits = compiled_step.step, planner.get_traits(compiled_step.step)
        only_writes = step.kind == "call" and EffectTraits.CHANGES in traits and not planner.get_tool(step).composite
        if suspension and (
            step.uses & unknown_slots or (EffectTraits.CALLS in traits and not only_writes) or step.otherwise
        ):
            break
        unknown_slots.add(step.symbol.slot)
        try:
            if suspension and step.kind == "wait":
                continue
            await _build_sequential_runner([compiled_step])(scope, execution_scope, prefix, accumulator)
            unknown_slots.remove(step.symbol.slot)
        except StepFailedError as failure:
            if not failure.is_suspension:
                raise
            suspension = suspension or failure
            if step.kind == "steps" or planner.get_tool(step).composite:
                break
    if suspension is not None:
        raise suspension
