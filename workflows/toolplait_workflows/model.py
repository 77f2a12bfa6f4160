"""The parsed workflow model: names are resolved and expressions compiled, but tools are not yet resolved."""

import ast
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from toolplait_common.documents.tree import DocumentNode
from toolplait_common.json_schema import Schema

from toolplait_workflows.diagnostics import WorkflowDiagnostic
from toolplait_workflows.expressions import CompiledExpression, EvaluationCaller, Scope
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits

StepKind = Literal["call", "value", "wait", "check", "ask", "steps"]

# The scope slots of the reply for `keep` and `again`, of the reply for `undo`, and of the error for `finally`.
REPLY_SLOTS = {name: f"${name}" for name in ("result", "results", "text", "blocks")}
UNDO_REPLY_SLOTS = {name: f"$undo.{name}" for name in REPLY_SLOTS}
ERROR_SLOT = "$error"


@dataclass(eq=False, slots=True)
class ScopeSymbol:
    """A name that an expression can reference. `slot` is its scope key, unique even if `name` is not."""

    name: str
    slot: str
    kind: Literal["input", "step", "item", "given"]
    may_omit: bool = False
    used: bool = False
    # Whether it is used anywhere other than in the text of a `message` or an `ask`.
    used_outside_messages: bool = False


@dataclass(eq=False, slots=True)
class ValueNode:
    """A literal, an expression, or a list or mapping of value nodes."""

    node: DocumentNode
    literal: bool = False
    data: Any = None
    children: dict[str, ValueNode] | list[ValueNode] | None = None
    # The expression tree, or None if parsing failed. For a literal, the expression that it resembles, if any.
    tree: ast.expr | None = None
    names: Mapping[str, ScopeSymbol] = field(default_factory=dict)
    may_omit: bool = False

    def iterate_nodes(self) -> Iterator[ValueNode]:
        yield self
        for child in self.children.values() if isinstance(self.children, dict) else self.children or ():
            yield from child.iterate_nodes()


@dataclass(frozen=True)
class WorkflowValue:
    """A value in a workflow file, with its lazily compiled evaluator and the slots that it reads."""

    root: ValueNode
    build: Callable[[], CompiledExpression]
    uses: frozenset[str]
    volatile: bool
    # Whether evaluation can allocate a large value, rather than only select an existing one.
    allocates: bool

    @cached_property
    def evaluator(self) -> Callable[[Scope, EvaluationCaller], Awaitable[Any]]:
        """The evaluation function, compiled on first use because most loaded workflows are never run."""
        return self.build().evaluate_async


@dataclass(frozen=True, slots=True)
class ForLoop:
    """A `for` clause. `items` evaluates to the filtered items.

    If `unpacks` is true, each item is unpacked into `names`.
    """

    names: tuple[ScopeSymbol, ...]
    unpacks: bool
    items: WorkflowValue


@dataclass(frozen=True, slots=True)
class RepeatClause:
    """The `again` clause of a step, for pagination and polling."""

    condition: WorkflowValue | None
    arguments: WorkflowValue | None
    interval: WorkflowValue | None
    max_calls: WorkflowValue | None
    stops_at_max: bool


@dataclass(frozen=True, slots=True)
class FieldSet:
    """Named, typed fields: the inputs of a workflow or the form of an `ask` step."""

    schema: Schema
    defaults: dict[str, Any]
    optional: frozenset[str]


@dataclass(eq=False, slots=True)
class WorkflowStep:
    """One parsed step of a workflow."""

    name: str
    node: DocumentNode
    symbol: ScopeSymbol
    kind: StepKind = "value"
    tool: str = ""
    # The value of the key that determines the step's kind: `value`, `wait`, `check` or `ask`.
    operand: WorkflowValue | None = None
    arguments: WorkflowValue | None = None
    message: WorkflowValue | None = None
    form: FieldSet | None = None
    block: StepBlock | None = None
    keep: WorkflowValue | None = None
    condition: WorkflowValue | None = None
    fallback: WorkflowValue | None = None
    otherwise: WorkflowStep | None = None
    loop: ForLoop | None = None
    # The maximum number of concurrent items, if the step sets it.
    concurrency: int | None = None
    again: RepeatClause | None = None
    retry: int | None = None
    timeout: float | None = None
    collect: bool = False
    undo: WorkflowStep | None = None
    # The slots that the step and its nested steps read, and those that they depend on only for ordering.
    uses: frozenset[str] = frozenset()
    after: frozenset[str] = frozenset()
    # Whether it is the last step of a block with no `output`, so its value is the block's value.
    is_block_output: bool = False

    @property
    def line(self) -> int:
        return (self.node.key or self.node).line

    def get_node(self, key: str) -> DocumentNode:
        """Return the value node of `key`, or the node of the step's name if `key` is absent."""
        children = self.node.children
        return children[key] if isinstance(children, dict) and key in children else self.node.key or self.node

    def get_child_steps(self) -> list[WorkflowStep]:
        block_steps = [*self.block.steps, *self.block.cleanup] if self.block else []
        return [*block_steps, *(step for step in (self.otherwise, self.undo) if step)]

    def iterate_steps(self) -> Iterator[WorkflowStep]:
        yield self
        for step in self.get_child_steps():
            yield from step.iterate_steps()


@dataclass(eq=False, slots=True)
class StepBlock:
    """A sequence of steps with an optional output and `finally` steps."""

    steps: list[WorkflowStep] = field(default_factory=list)
    output: WorkflowValue | None = None
    # The steps under `finally`.
    cleanup: list[WorkflowStep] = field(default_factory=list)
    parallel: bool = False

    def iterate_steps(self) -> Iterator[WorkflowStep]:
        for step in (*self.steps, *self.cleanup):
            yield from step.iterate_steps()


@dataclass(frozen=True, slots=True)
class MockReply:
    """One reply of a mocked tool, for calls whose arguments include `arguments`."""

    arguments: dict[str, Any] = field(default_factory=dict)
    value: Any = None
    blocks: list[dict[str, Any]] | None = None
    # A code and a message.
    error: tuple[str, str] | None = None


@dataclass(eq=False, slots=True)
class InlineTest:
    """One inline test of a workflow."""

    name: str
    line: int
    arguments: dict[str, Any] = field(default_factory=dict)
    replies: dict[str, list[MockReply]] = field(default_factory=dict)
    # Keyed by step name, or by "*" for every `ask` step.
    answers: dict[str, Any] = field(default_factory=dict)
    now: float | None = None
    expect: DocumentNode | None = None
    # The expected error code, or None for any, and a substring of the message.
    error: tuple[str | None, str] | None = None
    # Each entry is a tool name and a subset of its arguments.
    writes: list[tuple[str, dict[str, Any]]] | None = None
    # The nodes that contain a tool name.
    tool_names: list[DocumentNode] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Workflow:
    """A parsed workflow file and its diagnostics."""

    name: str
    file: str
    limits: WorkflowLimits = DEFAULT_LIMITS
    text: str = ""
    # The source lines that diagnostic locations refer to.
    lines: list[str] = field(default_factory=list)
    name_node: DocumentNode = field(default_factory=lambda: DocumentNode(None, 1, 1))
    description: str = ""
    inputs: FieldSet = field(default_factory=lambda: FieldSet({"type": "object"}, {}, frozenset()))
    body: StepBlock = field(default_factory=StepBlock)
    timeout: float | None = None
    inline_tests: list[InlineTest] = field(default_factory=list)
    diagnostics: list[WorkflowDiagnostic] = field(default_factory=list)
    # The called tool names, each with the first step that calls it.
    calls: dict[str, WorkflowStep] = field(default_factory=dict)
    # Whether the file was parsed far enough to determine its inputs.
    is_parsed: bool = False
