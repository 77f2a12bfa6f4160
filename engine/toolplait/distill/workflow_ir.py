"""The intermediate representation (IR) of a workflow: its calls and the source of each argument, without names."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

type ArgumentPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class PathOperation:
    """A path segment other than a key or an index. `only` selects the item of a list that always had exactly one."""

    name: Literal["only", "keys", "values", "lines", "findall", "str", "int"]
    pattern: str = ""
    # The text from the recorded result that the pattern contains.
    label: str = ""


ValuePath = tuple[str | int | PathOperation, ...]


@dataclass(frozen=True, slots=True)
class InputRef:
    """A workflow input, identified by the first argument that uses it.

    The kind `each` is a list with one item per call, `chosen` is a list that selects loop items, and `switch` is a
    boolean that enables the call.
    """

    step: int
    argument: ArgumentPath
    kind: Literal["value", "each", "chosen", "switch"] = "value"

    @property
    def loop_stack(self) -> LoopStack:
        return ()


@dataclass(frozen=True, slots=True)
class StepResultRef:
    """The result of a step in the current iteration of its loops."""

    step: int
    loop_stack: LoopStack


@dataclass(frozen=True, slots=True)
class LoopRef:
    """A loop over a list. As the root of a `ValueRef`, it is the current item."""

    iterable: ValueRef

    @property
    def loop_stack(self) -> LoopStack:
        return (*self.iterable.loop_stack, self)


type LoopStack = tuple[LoopRef, ...]
"""The loops around something, outermost first."""


@dataclass(frozen=True, slots=True)
class ValueRef:
    """A path into an input, a step result or a loop item."""

    root: InputRef | StepResultRef | LoopRef
    path: ValuePath = ()

    @property
    def loop_stack(self) -> LoopStack:
        return self.root.loop_stack

    @property
    def origin(self) -> InputRef | StepResultRef:
        return self.root.iterable.origin if isinstance(self.root, LoopRef) else self.root


@dataclass(frozen=True, slots=True)
class ObjectBinding:
    """An object with a binding for each key."""

    entries: tuple[tuple[str, Binding], ...]


@dataclass(frozen=True, slots=True)
class ListBinding:
    """A fixed-length list with a binding for each item."""

    items: tuple[Binding, ...]


@dataclass(frozen=True, slots=True)
class ComprehensionBinding:
    """A list with one item per iteration of a loop."""

    loop: LoopRef
    item: Binding


@dataclass(frozen=True, slots=True)
class TemplateBinding:
    """A string concatenated from literals and references."""

    segments: tuple[str | ValueRef, ...]


type Binding = ValueRef | ObjectBinding | ListBinding | ComprehensionBinding | TemplateBinding


@dataclass(frozen=True, slots=True)
class StepCondition:
    """A boolean input or, with `item`, a test that the caller selected the current loop item."""

    input: InputRef
    item: ValueRef | None = None
    # In nested loops the caller also identifies the enclosing items, since an item may occur in several lists.
    identifiers: ObjectBinding | None = None

    @property
    def selector(self) -> Binding | None:
        """The value that the input lists for each selected iteration."""
        return self.identifiers or self.item


@dataclass(frozen=True, slots=True)
class IRStep:
    """One tool call in a workflow IR, with its enclosing loops and conditions."""

    tool: str
    arguments: ObjectBinding
    loop_stack: LoopStack = ()
    conditions: tuple[StepCondition, ...] = ()
    # Whether it reads every item of a list, although the runs read only some.
    speculative: bool = False
    # The inputs that had the same value in all runs.
    constant_inputs: frozenset[InputRef] = frozenset()

    def iter_refs(self) -> Iterator[ValueRef]:
        yield from iter_binding_refs(self.arguments)
        yield from (loop.iterable for loop in self.loop_stack)
        for condition in self.conditions:
            yield ValueRef(condition.input)
            yield from iter_binding_refs(condition.selector or "")

    def get_source_steps(self) -> set[int]:
        return {ref.origin.step for ref in self.iter_refs() if isinstance(ref.origin, StepResultRef)}

    def list_inputs(self) -> list[InputRef]:
        return list(dict.fromkeys(ref.origin for ref in self.iter_refs() if isinstance(ref.origin, InputRef)))


type WorkflowIR = tuple[IRStep, ...]


def iter_binding_refs(binding: Binding | str) -> Iterator[ValueRef]:
    """Yield the references in `binding`."""
    return (ref for _, ref in iter_refs_with_paths(binding))


def iter_refs_with_paths(
    binding: Binding | str, path: ArgumentPath = ()
) -> Iterator[tuple[ArgumentPath | None, ValueRef]]:
    """Yield each reference in `binding` with its argument path, or with None if it is only part of an argument."""
    match binding:
        case ValueRef():
            yield path, binding
        case ObjectBinding(children):
            yield from (
                located_ref for name, child in children for located_ref in iter_refs_with_paths(child, (*path, name))
            )
        case ListBinding(children):
            yield from (
                located_ref
                for index, child in enumerate(children)
                for located_ref in iter_refs_with_paths(child, (*path, index))
            )
        case ComprehensionBinding(loop, item):
            yield from ((None, ref) for ref in (loop.iterable, *iter_binding_refs(item)))
        case TemplateBinding(children):
            yield from ((None, ref) for child in children for ref in iter_binding_refs(child))


def is_nested_in(child: LoopStack, parent: LoopStack) -> bool:
    """Return whether the loop stack `child` starts with `parent`."""
    return child[: len(parent)] == parent


def count_common_loops(left: LoopStack, right: LoopStack) -> int:
    """Return the number of loops that `left` and `right` have in common."""
    # A loop includes its enclosing loops, so equal loops have equal prefixes.
    return sum(left_loop == right_loop for left_loop, right_loop in zip(left, right, strict=False))


def is_in_scope(workflow_ir: WorkflowIR, step: int, loop_stack: LoopStack) -> bool:
    """Return whether a next step in `loop_stack` can use the result of `step`, which requires that no later step exited
    the loops of `step`.
    """
    step_loops = workflow_ir[step].loop_stack
    return is_nested_in(loop_stack, step_loops) and all(
        is_nested_in(later.loop_stack, step_loops) for later in workflow_ir[step:]
    )
