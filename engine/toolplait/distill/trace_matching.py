"""Match a workflow IR against a trace: the recorded calls of each step, and the input values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from toolplait_workflows.language.regex import findall
from toolplait_workflows.language.strings import lines

from toolplait.core.json_codec import encode_canonical
from toolplait.distill.trace_index import CallGroup, IndexedTrace, build_call_key
from toolplait.distill.value_specificity import to_text
from toolplait.distill.workflow_ir import (
    Binding,
    ComprehensionBinding,
    InputRef,
    IRStep,
    ListBinding,
    LoopRef,
    LoopStack,
    ObjectBinding,
    PathOperation,
    StepResultRef,
    TemplateBinding,
    ValuePath,
    ValueRef,
    WorkflowIR,
    count_common_loops,
    iter_refs_with_paths,
)

MISSING: Any = type("Missing", (), {})()
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"lines": lines, "str": str, "int": int}


class LoopIteration(NamedTuple):
    """One iteration of nested loops."""

    indexes: tuple[int, ...] = ()
    items: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class TraceMatch:
    """One match of a partial workflow IR in a trace. The steps may consume the calls from index `start` up to `end`."""

    indexed_trace: IndexedTrace
    start: int
    end: int
    step_calls: tuple[dict[tuple[int, ...], CallGroup], ...] = ()
    consumed: frozenset[int] = frozenset()
    inputs: dict[InputRef, Any] = field(default_factory=dict)
    # The number of reads that the last step makes and the trace lacks.
    unmatched_count: int = 0

    def iter_pending_calls(self, tool: str) -> Iterator[CallGroup]:
        return (
            call_group
            for call_group in self.indexed_trace.iter_call_groups(tool, self.start, self.end)
            if call_group.position not in self.consumed
        )

    def iter_remaining_calls(self) -> Iterator[CallGroup]:
        call_groups = self.indexed_trace.call_groups
        return (
            call_groups[position]
            for position in range(self.start, self.end)
            if position in call_groups and position not in self.consumed
        )

    def get_source_call(self, ref: ValueRef, iteration: LoopIteration) -> CallGroup | None:
        origin = ref.origin
        return (
            self.step_calls[origin.step].get(iteration.indexes[: len(origin.loop_stack)])
            if isinstance(origin, StepResultRef)
            else None
        )

    def list_iterations(
        self,
        loop_stack: LoopStack,
        parent: LoopIteration = LoopIteration(),  # noqa: B008
    ) -> list[LoopIteration] | None:
        """Return the iterations inside `parent`, or None if a loop source is not a list.

        An unrecorded read has no iterations.
        """
        iterations = [parent]
        for loop in loop_stack[len(parent.indexes) :]:
            nested_iterations = []
            for iteration in iterations:
                if (
                    iteration.indexes
                    and isinstance(loop.iterable.origin, StepResultRef)
                    and not self.get_source_call(loop.iterable, iteration)
                ):
                    continue
                if type(items := self.evaluate_binding(loop.iterable, iteration)) is not list:
                    return None
                nested_iterations += [
                    LoopIteration((*iteration.indexes, index), (*iteration.items, item))
                    for index, item in enumerate(items)
                ]
            iterations = nested_iterations
        return iterations

    def evaluate_binding(self, binding: Binding, iteration: LoopIteration) -> Any:
        match binding:
            case ValueRef(InputRef() as root, path):
                return resolve_path(self.inputs.get(root, MISSING), path)
            case ValueRef(LoopRef() as loop, path):
                return resolve_path(iteration.items[len(loop.loop_stack) - 1], path)
            case ValueRef(_, path):
                call_group = self.get_source_call(binding, iteration)
                return MISSING if call_group is None else resolve_path(call_group.value, path)
            case ObjectBinding(parts):
                # An absent optional input is omitted.
                values = {
                    name: self.evaluate_binding(child_binding, iteration)
                    for name, child_binding in parts
                    if not self._is_absent(child_binding)
                }
                return MISSING if MISSING in values.values() else values
            case ListBinding(items):
                return _propagate_missing_value(
                    [self.evaluate_binding(child_binding, iteration) for child_binding in items]
                )
            case ComprehensionBinding(loop, item):
                iterations = self.list_iterations(
                    loop.loop_stack,
                    LoopIteration(
                        iteration.indexes[: len(loop.loop_stack) - 1], iteration.items[: len(loop.loop_stack) - 1]
                    ),
                )
                return (
                    MISSING
                    if iterations is None
                    else _propagate_missing_value(
                        [self.evaluate_binding(item, nested_iteration) for nested_iteration in iterations]
                    )
                )
            case TemplateBinding(pieces):
                texts = _propagate_missing_value(
                    [
                        child_binding
                        if isinstance(child_binding, str)
                        else self.evaluate_binding(child_binding, iteration)
                        for child_binding in pieces
                    ]
                )
                return MISSING if texts is MISSING else "".join(map(to_text, texts))

    def _is_absent(self, binding: Binding) -> bool:
        return isinstance(binding, ValueRef) and isinstance(binding.root, InputRef) and binding.root not in self.inputs

    def merge_inputs(self, new_inputs: dict[InputRef, Any]) -> TraceMatch:
        return replace(self, inputs=self.inputs | new_inputs)

    def match_step(self, step: IRStep, first: CallGroup | None) -> TraceMatch | None:
        """Return a copy of the match extended by `step`, with inputs from `first`, or None if the trace lacks the calls
        of `step`.
        """
        match = self.merge_inputs(self._extract_new_inputs(step, first)) if first else self
        matched_calls: dict[tuple[int, ...], CallGroup] = {}
        seen: dict[bytes, CallGroup] = {}
        taken, unmatched_count = set(self.consumed), 0
        iterations = match._select_iterations(step)
        if iterations is None:
            return None
        is_write = step.tool in self.indexed_trace.writes
        searches: dict[bytes, Iterator[int]] = {}
        for iteration in iterations:
            if (arguments := match.evaluate_binding(step.arguments, iteration)) is MISSING:
                unmatched_count += 1
                continue
            key = build_call_key(step.tool, arguments)
            search = searches.setdefault(key[1], self.indexed_trace.iter_positions(key, self.start, self.end))
            if (
                position := next(
                    (
                        position
                        for position in search
                        if position in self.indexed_trace.call_groups and position not in taken
                    ),
                    None,
                )
            ) is not None:
                taken.add(position)
                matched_calls[iteration.indexes] = seen[key[1]] = self.indexed_trace.call_groups[position]
            elif key[1] in seen and not is_write:
                matched_calls[iteration.indexes] = seen[key[1]]
            else:
                unmatched_count += 1
        if unmatched_count and not step.speculative:
            return None
        return replace(
            match,
            step_calls=(*self.step_calls, matched_calls),
            consumed=frozenset(taken),
            unmatched_count=unmatched_count,
        )

    def is_write_order_preserved(self, workflow_ir: WorkflowIR) -> bool:
        """Return whether `workflow_ir` has the writes for each loop item in their recorded order."""
        for later, step in enumerate(workflow_ir):
            for earlier, earlier_step in enumerate(workflow_ir[:later]):
                if step.tool not in self.indexed_trace.writes or earlier_step.tool not in self.indexed_trace.writes:
                    continue
                depth = count_common_loops(step.loop_stack, earlier_step.loop_stack)
                latest: dict[tuple[int, ...], int] = {}
                for indexes, call_group in self.step_calls[earlier].items():
                    latest[indexes[:depth]] = max(latest.get(indexes[:depth], -1), call_group.position)
                if any(
                    call_group.position < latest.get(later_indexes[:depth], -1)
                    for later_indexes, call_group in self.step_calls[later].items()
                ):
                    return False
        return True

    def _select_iterations(self, step: IRStep) -> list[LoopIteration] | None:
        if not all(self.inputs.get(condition.input) for condition in step.conditions):
            return []
        iterations = self.list_iterations(step.loop_stack)
        for condition in step.conditions:
            if iterations and condition.selector:
                selected = set(map(encode_canonical, self.inputs[condition.input]))
                values = ((iteration, self.evaluate_binding(condition.selector, iteration)) for iteration in iterations)
                iterations = [
                    iteration
                    for iteration, value in values
                    if value is not MISSING and encode_canonical(value) in selected
                ]
        return iterations

    def _extract_new_inputs(self, step: IRStep, call_group: CallGroup) -> dict[InputRef, Any]:
        values = {
            ref.root: resolve_path(call_group.arguments, argument)
            for argument, ref in iter_refs_with_paths(step.arguments)
            if argument and isinstance(ref.root, InputRef) and ref.root.step == len(self.step_calls)
        }
        return {name: value for name, value in values.items() if value is not MISSING}


def _propagate_missing_value(values: list[Any]) -> Any:
    return MISSING if MISSING in values else values


def resolve_path(value: Any, path: ValuePath) -> Any:
    """Return the value at `path` in `value`, or `MISSING`."""
    for segment in path:
        try:
            value = _apply_segment(value, segment)
        except LookupError, TypeError, ValueError, AttributeError:
            return MISSING
    return value


def _apply_segment(value: Any, segment: str | int | PathOperation) -> Any:
    if not isinstance(segment, PathOperation):
        return value[segment] if type(value) in (dict, list) else MISSING
    if segment.name == "only":
        return value[0] if type(value) is list and len(value) == 1 else MISSING
    if segment.name in ("keys", "values"):
        return list(getattr(value, segment.name)())
    if type(value) not in (str, int, float):
        return MISSING
    return _convert_scalar(value, segment)


@lru_cache(maxsize=64, typed=True)
def _convert_scalar(value: str | float, segment: PathOperation) -> Any:
    """Apply the operation `segment` to `value`. Cached, since every loop iteration may search the same long string."""
    return findall(segment.pattern, str(value)) if segment.name == "findall" else _CONVERSIONS[segment.name](value)
