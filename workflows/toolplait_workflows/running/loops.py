"""Execute `for` loops, which run a step for each item of a list."""

from time import monotonic
from typing import Any

from toolplait_workflows.expressions import ExpressionError, Scope
from toolplait_workflows.language.operators import remove_omitted_entries, replace_omit_with_null
from toolplait_workflows.language.resource_limits import describe_type
from toolplait_workflows.model import WorkflowStep
from toolplait_workflows.parsing.steps import can_omit_item
from toolplait_workflows.planning import MUST_FINISH, StepPlanner
from toolplait_workflows.running.errors import STEP_ERRORS, StepFailedError, attach_location
from toolplait_workflows.running.execution_state import ExecutionScope, StepRunner, copy_slots
from toolplait_workflows.running.size_limit import SizeAccumulator
from toolplait_workflows.running.worker_pool import JobRunner, SequentialQueue, WorkerPool


def build_loop_runner(step: WorkflowStep, run_item: StepRunner, planner: StepPlanner, location: str) -> StepRunner:
    """Return a runner that calls `run_item` for each item of the loop of `step`."""
    loop = step.loop
    assert loop is not None
    slots = [symbol.slot for symbol in loop.names]
    slot, unpacks, can_omit_items = slots[0], loop.unpacks, can_omit_item(step)
    concurrency, must_finish = planner.get_concurrency(step), bool(planner.get_traits(step) & MUST_FINISH)
    # An undo inspects the values that `collect` returns for failures.
    retains_values = step.symbol.used or step.is_block_output or step.collect

    async def run_loop(scope: Scope, parent_scope: ExecutionScope, address: str) -> list[Any]:
        items = await loop.items.evaluator(scope, parent_scope)
        if not isinstance(items, list):
            hint = "; iterate over its .items(), .keys() or .values()" if isinstance(items, dict) else ""
            raise ExpressionError(f'"for" needs a list, not {describe_type(replace_omit_with_null(items))}{hint}')
        values: list[Any] = [None] * len(items)
        execution = parent_scope.execution
        progress = execution.progress if address == step.name else None
        finished_count, accumulator = 0, SizeAccumulator('the values of "for"', execution.limits.held_size)

        def create_worker(execution_scope: ExecutionScope) -> JobRunner:
            item_scope = copy_slots(scope, step.uses)

            async def run_iteration(index: int) -> None:
                nonlocal finished_count
                item_address = f"{address}[{index}]"
                try:
                    if monotonic() > execution.time_slice_end:
                        await execution_scope.yield_and_check_deadline()
                    if unpacks:
                        item_scope.update(zip(slots, _unpack_item(items[index], len(slots)), strict=True))
                    else:
                        item_scope[slot] = items[index]
                    value = await run_item(item_scope, execution_scope, item_address)
                    if retains_values:
                        values[index] = accumulator.add_value_size(value)
                except STEP_ERRORS as error:
                    raise attach_location(error, item_address, location) from None
                if progress is not None:
                    await progress.on_item_finished(address, finished_count := finished_count + 1, len(items))

            return run_iteration

        if concurrency == 1 or len(items) < 2:
            await _run_jobs_sequentially(create_worker(parent_scope), len(items), execution.simulation.is_dry_run)
        else:
            with parent_scope.open_child_scope() as execution_scope:
                await WorkerPool(
                    execution_scope,
                    SequentialQueue(len(items)),
                    lambda: create_worker(execution_scope),
                    concurrency,
                    must_finish,
                ).run_jobs()
        return remove_omitted_entries(values) if can_omit_items else values

    return run_loop


async def _run_jobs_sequentially(run_job: JobRunner, size: int, dry: bool) -> None:
    suspension = None
    for index in range(size):
        try:
            await run_job(index)
        except StepFailedError as failure:
            if not (dry and failure.is_suspension):
                raise
            suspension = suspension or failure
    if suspension is not None:
        raise suspension


def _unpack_item(item: Any, size: int) -> list[Any]:
    if not isinstance(item, list) or len(item) != size:
        actual = f"a list of {len(item)}" if isinstance(item, list) else describe_type(item)
        raise ExpressionError(f'"for" has {size} names, so each item must be a list of {size}, not {actual}')
    return item
