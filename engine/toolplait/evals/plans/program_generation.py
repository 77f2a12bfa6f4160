"""Execute a plan as `run_code` programs.

A new program starts after each `judge` step, which the model evaluates itself.
"""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

from toolplait.core.tool import Tool
from toolplait.core.tool_names import RUN_CODE
from toolplait.evals.plans.actions import ActionGenerator, PlannedCall, parse_result
from toolplait.evals.plans.expression_codegen import PythonGenerator
from toolplait.evals.plans.plan_schema import PlanStep, TaskPlan


def execute_plan_with_programs(
    plan: TaskPlan, variables: Mapping[str, Any], tools: Mapping[str, Tool]
) -> ActionGenerator[Any]:
    """Execute `plan` with generated programs, and return the plan's answer."""
    scope = dict(variables)
    program: dict[str, PlanStep] = {}
    steps = list(plan.steps.items())
    for index, (name, step) in enumerate(steps):
        if step.judge is not None and not step.dependencies <= scope.keys():
            needed = plan.answer.names.union(*(later.dependencies for _, later in steps[index:]))
            source = _ProgramBuilder(program, scope, tools)
            pairs = (
                f"{step_name!r}: {source.writer.get_variable_name(step_name)}"
                for step_name in program
                if step_name in needed
            )
            scope |= yield from _run_program(source.build_source(f"{{{', '.join(pairs)}}}"))
            program = {}
        if (expression := step.judge or step.value) and step.dependencies <= scope.keys():
            scope[name] = expression(scope)
        elif step.if_ is not None and step.if_.names <= scope.keys():
            if step.if_(scope):
                program[name] = step.model_copy(update={"if_": None})
            else:
                scope[name] = None
        else:
            program[name] = step
    if not program:
        return plan.answer(scope)
    source = _ProgramBuilder(program, scope, tools)
    return (yield from _run_program(source.build_source(source.writer.generate_expression(plan.answer))))


def _run_program(code: str) -> ActionGenerator[Any]:
    (reply,) = yield [PlannedCall(RUN_CODE, {"code": code})]
    return parse_result(RUN_CODE, reply, {})["result"]


class _ProgramBuilder:
    """Generates the Python source for a sequence of plan steps."""

    def __init__(self, steps: Mapping[str, PlanStep], scope: Mapping[str, Any], tools: Mapping[str, Tool]) -> None:
        self.writer = PythonGenerator(scope, [step.call for step in steps.values() if step.call])
        self._tools = tools
        self._statements = [
            self._generate_step(self.writer.get_variable_name(name), step) for name, step in steps.items()
        ]

    def build_source(self, expression: str) -> str:
        return "\n".join([*self.writer.definitions, *self._statements, expression])

    def _generate_step(self, name: str, step: PlanStep) -> str:
        if step.value is not None:
            return f"{name} = {self.writer.generate_expression(step.value)}"
        code = self._generate_error_handling(name, step) if step.for_ is None else self._generate_loop(name, step)
        return (
            code
            if step.if_ is None
            else f"{name} = None\nif {self.writer.generate_expression(step.if_)}:\n{_indent_block(code)}"
        )

    def _generate_loop(self, name: str, step: PlanStep) -> str:
        assert step.for_ is not None and step.call is not None
        item, items = self.writer.get_variable_name(step.for_.name), self.writer.generate_expression(step.for_.items)
        if step.keep or step.again or step.on_error == "collect":
            helper = (
                f"async def {name}_for({item}):\n{_indent_block(self._generate_error_handling('value', step))}\n    "
                f"return value\n"
            )
            call = f"{name}_for({item})"
        else:
            helper, call = "", f"{step.call}({self.writer.generate_arguments(step.with_, [step.for_.name])})"
        if step.call in self._tools and self._tools[step.call].effect != "read":
            return f"{helper}{name} = [await {call} for {item} in {items}]"
        self.writer.definitions["import asyncio"] = None
        return f"{helper}{name} = await asyncio.gather(*[{call} for {item} in {items}])"

    def _generate_error_handling(self, name: str, step: PlanStep) -> str:
        code = self._generate_calls(name, step)
        if step.on_error == "fail":
            return code
        failure = "{'ok': False, 'value': None, 'error': {'code': failure.code, 'message': failure.message}}"
        success = f"{code}\n{name} = {{'ok': True, 'value': {name}, 'error': None}}"
        return f"try:\n{_indent_block(success)}\nexcept ToolError as failure:\n    {name} = {failure}"

    def _generate_calls(self, name: str, step: PlanStep) -> str:
        local_names = [step.for_.name] if step.for_ else []
        call = f"await {step.call}({self.writer.generate_arguments(step.with_, local_names)})"
        if step.again is None:
            return (
                f"result = {call}\n{name} = {self.writer.generate_expression(step.keep, local_names)}"
                if step.keep
                else f"{name} = {call}"
            )
        next_call = (
            f"result = await {step.call}({self.writer.generate_arguments(step.with_ | step.again.with_, local_names)})"
        )
        body = f"{next_call}\nresults.append(result)"
        if "max" in step.again.model_fields_set:
            body = f"assert len(results) < {step.again.max}, 'too many calls'\n{body}"
        return (
            f"result = {call}\nresults = [result]\n"
            f"while {self.writer.generate_expression(step.again.while_, local_names)}:\n{_indent_block(body)}\n"
            f"{name} = {self.writer.generate_expression(step.keep, local_names) if step.keep else 'results'}"
        )


def _indent_block(code: str) -> str:
    return indent(code, "    ")
