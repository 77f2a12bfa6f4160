"""The schema of an eval file."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PlainValidator, StringConstraints, model_validator

from toolplait.core.field_types import ConfigSection, OneOrMore
from toolplait.evals.assertions import AnswerCheck, ValueMatcher
from toolplait.evals.expressions import JSONExpression, ValuePredicate
from toolplait.evals.plans.plan_schema import TaskPlan


def _wrap_in_list(raw: object) -> object:
    return raw if isinstance(raw, list) else [raw]


def _parse_arguments(raw: object) -> ValueMatcher:
    if not isinstance(raw, dict):
        raise ValueError("should be a mapping of arguments, or a list of mappings for several calls")
    return ValueMatcher(raw)


NonEmptyString = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ToolNames = Annotated[tuple[str, ...], OneOrMore]
MockExpression = Annotated[
    JSONExpression, PlainValidator(lambda raw: JSONExpression.from_value(raw).restrict_variables(["arguments"]))
]


class ToolCallSpec(ConfigSection):
    """A tool name and its arguments."""

    call: str
    with_: dict[str, Any] = Field(default={}, alias="with")

    @model_validator(mode="before")
    @classmethod
    def _expand_tool_name(cls, raw: object) -> object:
        return {"call": raw} if isinstance(raw, str) else raw


class StateCheck(ToolCallSpec):
    """A tool call that runs after the agent, with assertions on its result."""

    expect: Annotated[ValueMatcher | None, PlainValidator(ValueMatcher)] = None
    check: Annotated[ValuePredicate | None, PlainValidator(lambda raw: ValuePredicate(raw, "result"))] = None

    @model_validator(mode="after")
    def _require_assertion(self) -> Self:
        if self.expect is None and self.check is None:
            raise ValueError("a state check requires `expect` or `check`")
        return self


class CaseSettings(ConfigSection):
    """Settings that a file defines for all its cases, or a case for itself."""

    family: NonEmptyString | None = None
    reset: Annotated[tuple[ToolCallSpec, ...], BeforeValidator(_wrap_in_list)] = ()
    mock: dict[str, MockExpression] = Field(default={})
    # The response to approval requests and ask steps. If unset, they are declined.
    approve: bool | dict[str, Any] | None = None
    # Writes are rejected, so the case can run concurrently with other read-only cases and share their reset.
    read_only: bool = False


class EvalCase(CaseSettings):
    """A task for the agent, with assertions on its calls, its answer and the resulting state."""

    name: Annotated[NonEmptyString | None, BeforeValidator(lambda name: str(name) if type(name) is int else name)] = (
        None
    )
    input: NonEmptyString
    tools: ToolNames | None = None
    may_call: ToolNames = ()
    never: ToolNames = ()
    arguments: dict[
        str,
        Annotated[
            tuple[Annotated[ValueMatcher, PlainValidator(_parse_arguments)], ...], BeforeValidator(_wrap_in_list)
        ],
    ] = Field(default={})
    max_calls: NonNegativeInt | None = None
    answer: Annotated[
        tuple[Annotated[AnswerCheck, PlainValidator(AnswerCheck)], ...], BeforeValidator(_wrap_in_list)
    ] = ()
    state: Annotated[tuple[StateCheck, ...], BeforeValidator(_wrap_in_list)] = ()
    plan: TaskPlan | None = None

    @model_validator(mode="after")
    def _require_assertion(self) -> Self:
        if (
            self.tools is None
            and self.max_calls is None
            and not (self.never or self.arguments or self.answer or self.state)
        ):
            raise ValueError("this case has no assertion, so it cannot fail. Add tools, arguments, answer or state")
        if self.tools == () and self.arguments.keys() - set(self.may_call):
            raise ValueError("`arguments` is set, but `tools: []` asserts that no tool is called")
        return self

    @property
    def expected_tools(self) -> list[str]:
        """The tools that the agent must call."""
        return list(dict.fromkeys([*(self.tools or ()), *self.arguments]))


class EvalFile(CaseSettings):
    """The cases, plans and shared settings of one eval file."""

    plans: tuple[TaskPlan, ...] = ()
    cases: tuple[EvalCase, ...] = ()
