"""Execute a plan as direct model calls. Each turn contains every call whose arguments are known."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolplait.agent.model import ToolResult
from toolplait.core.tool import Tool
from toolplait.evals.expressions import JSONExpression
from toolplait.evals.plans.actions import (
    ActionGenerator,
    PlanCallError,
    PlanFailedError,
    PlannedCall,
    normalize_json,
    parse_result,
)
from toolplait.evals.plans.plan_schema import PlanStep, TaskPlan

type VariableScope = Mapping[str, Any]


class _StepTask:
    """An action generator and its pending calls."""

    def __init__(self, actions: ActionGenerator[Any]) -> None:
        self._actions = actions
        self.calls: list[PlannedCall] = []
        self.value: Any = None
        self.send_results(None)

    def send_results(self, results: Any) -> None:
        try:
            self.calls = self._actions.send(results)
        except StopIteration as finished:
            self.calls, self.value = [], finished.value


def _run_turn(pending: Sequence[_StepTask]) -> ActionGenerator[None]:
    results = iter((yield [call for task in pending for call in task.calls]))
    for task in pending:
        task.send_results([next(results) for _ in task.calls])


def execute_plan_with_calls(
    plan: TaskPlan, variables: VariableScope, tools: Mapping[str, Tool]
) -> ActionGenerator[Any]:
    """Execute `plan` with direct tool calls, and return the plan's answer."""
    scope = dict(variables)
    started: dict[str, _StepTask] = {}
    while True:
        # For each earlier step with calls remaining, whether it is a read. Only reads may be reordered.
        remaining_are_reads: list[bool] = []
        for name, step in plan.steps.items():
            is_read = step.call is None or step.call not in tools or tools[step.call].effect == "read"
            can_start = step.call is None or not remaining_are_reads or (is_read and all(remaining_are_reads))
            if name not in started and can_start and step.dependencies <= scope.keys():
                started[name] = _StepTask(_execute_step(step, dict(scope), tools))
            if name in started and not started[name].calls:
                scope[name] = started[name].value
            elif step.call is not None and (name not in started or step.again is not None):
                remaining_are_reads.append(is_read)
        pending = [started[name] for name in plan.steps if name in started and started[name].calls]
        if not pending:
            return plan.answer(scope)
        yield from _run_turn(pending)


def evaluate_arguments(expressions: Mapping[str, JSONExpression], scope: VariableScope) -> dict[str, Any]:
    """Evaluate `expressions` in `scope`, and return them as JSON arguments."""
    return {name: normalize_json(expression(scope)) for name, expression in expressions.items()}


def _execute_step(step: PlanStep, scope: VariableScope, tools: Mapping[str, Tool]) -> ActionGenerator[Any]:
    if expression := step.value or step.judge:
        return expression(scope)
    if step.if_ is not None and not step.if_(scope):
        return None
    if step.for_ is None:
        return (yield from _execute_step_with_error_policy(step, scope, tools))
    items = step.for_.items(scope)
    if not isinstance(items, list):
        raise PlanFailedError(
            f"The plan's `for {step.for_.name}` evaluated to {type(items).__name__}, expected a list."
        )
    tasks = [_StepTask(_execute_step_with_error_policy(step, {**scope, step.for_.name: item}, tools)) for item in items]
    while pending := [task for task in tasks if task.calls]:
        yield from _run_turn(pending)
    return [task.value for task in tasks]


def _execute_step_with_error_policy(
    step: PlanStep, scope: VariableScope, tools: Mapping[str, Tool]
) -> ActionGenerator[Any]:
    if step.on_error == "fail":
        return (yield from _execute_repeated_call(step, scope, tools))
    try:
        return {"ok": True, "value": (yield from _execute_repeated_call(step, scope, tools)), "error": None}
    except PlanCallError as failure:
        return {"ok": False, "value": None, "error": {"code": failure.code, "message": failure.message}}


def _execute_repeated_call(step: PlanStep, scope: VariableScope, tools: Mapping[str, Tool]) -> ActionGenerator[Any]:
    assert step.call is not None
    first = arguments = evaluate_arguments(step.with_, scope)
    results: list[Any] = []
    while True:
        replies: list[ToolResult] = yield [PlannedCall(step.call, arguments)]
        if replies[0].is_skipped:
            continue
        results.append(parse_result(step.call, replies[0], tools))
        result_scope = {**scope, "result": results[-1], "results": results}
        if step.again is None or not step.again.while_(result_scope):
            return step.keep(result_scope) if step.keep else results if step.again else results[0]
        if len(results) == step.again.max:
            raise PlanFailedError(f"{step.call} still had more results after {step.again.max} calls (again.max).")
        arguments = first | evaluate_arguments(step.again.with_, result_scope)
