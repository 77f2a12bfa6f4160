"""The schema of a plan: a subset of the workflow keys, `judge`, and the answer."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, model_validator
from toolplait_workflows.language.syntax import is_expression, parse_expression

from toolplait.core.field_types import ConfigSection, OneOrMore
from toolplait.core.validation import KeyPath
from toolplait.evals.expressions import ExpressionField, JSONExpression
from toolplait.evals.plans.expression_codegen import check_expression_translatable
from toolplait.evals.plans.task_pattern import TaskPattern, normalize_task

_RESERVED_NAMES = ("result", "results", "omit", "true", "false", "null")


class ForClause:
    """A parsed `NAME in EXPR [if CONDITION]` clause. `items` evaluates to the list."""

    def __init__(self, raw: object) -> None:
        text = str(raw).removeprefix("=").strip()
        self.name, separator, _ = text.partition(" in ")
        if not separator or not self.name.isidentifier():
            raise ValueError('should be "NAME in EXPRESSION", optionally followed by "if CONDITION"')
        tree = parse_expression(f"[{self.name} for {text}]")
        filtered = not isinstance(tree, ast.ListComp) or len(tree.generators) > 1 or tree.generators[0].ifs
        self.items = JSONExpression(tree if filtered else tree.generators[0].iter)  # type: ignore[attr-defined]


def _parse_condition(raw: object) -> JSONExpression:
    if not is_expression(raw):
        raise ValueError("must be an expression that starts with =")
    return JSONExpression.from_value(raw)


ConditionField = Annotated[JSONExpression, PlainValidator(_parse_condition)]


class RepeatSection(ConfigSection):
    """The `again` section of a step, which repeats its call while a condition holds."""

    while_: ConditionField = Field(alias="while")
    with_: dict[str, ExpressionField] = Field(default={}, alias="with")
    max: PositiveInt = 1000


class PlanStep(ConfigSection):
    """One step of a plan: a call, a computed value, or a `judge` value."""

    call: str | None = None
    with_: dict[str, ExpressionField] = Field(default={}, alias="with")
    keep: ExpressionField | None = None
    for_: Annotated[ForClause, PlainValidator(ForClause)] | None = Field(default=None, alias="for")
    again: RepeatSection | None = None
    on_error: Literal["fail", "collect"] = "fail"
    if_: ConditionField | None = Field(default=None, alias="if")
    value: ExpressionField | None = None
    # A value that requires the model's judgement, so a program cannot compute it.
    judge: ExpressionField | None = None

    @model_validator(mode="after")
    def _validate_step_kind(self) -> Self:
        if sum(value is not None for value in (self.call, self.value, self.judge)) != 1:
            raise ValueError("a step must have exactly one of call, value and judge")
        if self.call is None and len(self.model_fields_set) > 1:
            raise ValueError("value and judge accept no other keys; write a condition or a loop inside the expression")
        return self

    def iter_expressions(self) -> Iterator[tuple[KeyPath, JSONExpression, set[str]]]:
        """Yield each expression with its key path and the local names that the step binds for it."""
        item = {self.for_.name} if self.for_ else set()
        result_names = item | ({"result", "results"} if self.again else {"result"})
        entries: list[tuple[KeyPath, JSONExpression | None, set[str]]] = [
            (("if",), self.if_, set()),
            (("for",), self.for_.items if self.for_ else None, set()),
            *((("with", name), argument, item) for name, argument in self.with_.items()),
            (("keep",), self.keep, result_names),
            (("value",), self.value, set()),
            (("judge",), self.judge, set()),
        ]
        if self.again:
            entries += [(("again", "while"), self.again.while_, result_names)]
            entries += [
                (("again", "with", name), argument, result_names) for name, argument in self.again.with_.items()
            ]
        return ((path, expression, local_names) for path, expression, local_names in entries if expression is not None)

    @cached_property
    def dependencies(self) -> set[str]:
        return {
            name for _, expression, local_names in self.iter_expressions() for name in expression.names - local_names
        }


class WorkflowCall(ConfigSection):
    """A workflow call that executes the entire plan. If `answer` is omitted, the workflow's result is the answer."""

    call: str
    with_: dict[str, ExpressionField] = Field(default={}, alias="with")
    answer: ExpressionField = JSONExpression.from_value("=result")


def _convert_false_to_none(raw: object) -> object:
    return None if raw is False else raw


class TaskPlan(ConfigSection):
    """The steps and the answer that the scripted model uses for a task."""

    task: Annotated[tuple[Annotated[TaskPattern, PlainValidator(TaskPattern)], ...], OneOrMore] = ()
    steps: dict[str, PlanStep] = Field(default={})
    answer: ExpressionField
    workflow: Annotated[WorkflowCall | None, BeforeValidator(_convert_false_to_none)] = None

    @property
    def tools(self) -> list[str]:
        return list(dict.fromkeys(step.call for step in self.steps.values() if step.call))

    @property
    def is_workflow_substitutable(self) -> bool:
        """Whether a workflow that the plan does not name may replace the plan's steps.

        No workflow can replace a `judge` step.
        """
        return "workflow" not in self.model_fields_set and not any(step.judge for step in self.steps.values())

    def iter_errors(self) -> Iterator[tuple[KeyPath, str]]:
        placeholders = set.intersection(*(set(pattern.placeholders) for pattern in self.task)) if self.task else set()
        names = set(placeholders)
        for name, step in self.steps.items():
            for path, expression, local_names in step.iter_expressions():
                yield from _validate_expression(
                    ("steps", name, *path), expression, names | local_names, in_program=step.judge is None
                )
            if not name.isidentifier() or name in names or name in _RESERVED_NAMES:
                yield (
                    ("steps", name),
                    f'a step cannot be named "{name}": use an identifier that is not reserved or already defined',
                )
            names.add(name)
        yield from _validate_expression(("answer",), self.answer, names, in_program=True)
        if self.workflow is not None:
            for name, expression in self.workflow.with_.items():
                yield from _validate_expression(("workflow", "with", name), expression, placeholders, in_program=False)
            yield from _validate_expression(
                ("workflow", "answer"), self.workflow.answer, placeholders | {"result"}, in_program=False
            )


def _validate_expression(
    path: KeyPath, expression: JSONExpression, names: set[str], *, in_program: bool
) -> Iterator[tuple[KeyPath, str]]:
    try:
        expression.restrict_variables(names)
        if in_program:
            check_expression_translatable(expression)
    except ValueError as error:
        yield path, str(error)


class PlanRegistry:
    """The plans of the scripted model: `general` plans by task pattern, and `exact` plans by task text."""

    def __init__(self, general: Iterable[TaskPlan], exact: Mapping[str, TaskPlan]) -> None:
        pairs = [(pattern, plan) for plan in general for pattern in plan.task]
        self._patterns = sorted(pairs, key=lambda pair: -pair[0].literal_length)
        self._exact = {normalize_task(task): plan for task, plan in exact.items()}
        all_plans = [*(plan for _, plan in pairs), *exact.values()]
        # A workflow that one plan names is not matched to a similar plan, which is probably a variant of it.
        self.named_workflows = {plan.workflow.call for plan in all_plans if plan.workflow}

    def find_plan(self, task: str) -> tuple[TaskPlan, dict[str, Any]] | None:
        """Return the plan for `task` and the values of the task pattern's placeholders, or None if no plan matches."""
        if plan := self._exact.get(normalize_task(task)):
            return plan, {}
        for pattern, plan in self._patterns:
            if (variables := pattern.match_task(task)) is not None:
                return plan, variables
        return None
