"""Index a trace for analysis, merging paginated and polled calls into one call group."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolplait.core.json_codec import encode_canonical, to_json
from toolplait.distill.pagination_and_polling import RepeatRule, infer_repeat_rules
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.traces import RunTrace, TraceCall
from toolplait.distill.value_specificity import ValueSpecificity, find_token, get_specificity, iter_leaves, to_text

type CallKey = tuple[str, bytes]


def build_call_key(tool: str, arguments: Any) -> CallKey:
    """Return a hashable key for a call to `tool` with `arguments`."""
    text = encode_canonical(arguments)
    return tool, encode_canonical(_normalize_integral_floats(arguments)) if b".0" in text else text


def _normalize_integral_floats(value: Any) -> Any:
    """Convert the integral floats in `value` to integers, since a model that read 1299.0 sends 1299."""
    if isinstance(value, dict):
        return {key: _normalize_integral_floats(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_normalize_integral_floats, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(eq=False)
class CallGroup:
    """A successful call with the subsequent pagination or polling calls.

    `position` is the call's index in the trace.
    """

    position: int
    calls: list[TraceCall]
    value: Any
    # False if the run stopped before the last page.
    is_complete: bool = True

    @property
    def tool(self) -> str:
        return self.calls[0].tool

    @property
    def arguments(self) -> dict[str, Any]:
        return self.calls[0].arguments

    @cached_property
    def _value_json(self) -> str:
        return to_json(self.value)

    def can_be_source_for(self, later: CallGroup) -> bool:
        """Return whether the group's result was available to `later`.

        A model cannot use a result in the turn that requested the call.
        """
        call = later.calls[0]
        return self.position < later.position and (call.in_program or self.calls[-1].turn < call.turn)

    def is_source_of(self, value: Any) -> bool:
        """Return whether the result contains a leaf of `value` that was not in the call's arguments."""
        leaf_texts = (to_text(leaf) for _, leaf in iter_leaves(value) if get_specificity(leaf) > ValueSpecificity.SMALL)
        arguments_json = to_json(self.arguments)
        return any(
            find_token(text, self._value_json) >= 0 and find_token(text, arguments_json) < 0
            for text in map(_escape_json_string, leaf_texts)
        )


def _escape_json_string(text: str) -> str:
    return to_json(text)[1:-1]


class IndexedTrace:
    """A trace with its calls indexed by position, tool and call key."""

    def __init__(
        self,
        trace: RunTrace,
        tools: TraceToolResolver,
        repeat_rules: Mapping[str, RepeatRule],
        allow_constants: bool = False,
    ) -> None:
        self.trace = trace
        self._key_classifier = tools.key_classifier
        # Whether the user allows its values to be embedded in a workflow.
        self.allow_constants = allow_constants
        self.repeat_rules = repeat_rules
        self.positions: dict[CallKey, list[int]] = defaultdict(list)
        # Includes failed writes: any write invalidates the reads before it.
        self.writes: dict[str, list[int]] = defaultdict(list)
        for position, call in enumerate(trace.calls):
            self.positions[build_call_key(call.tool, call.arguments)].append(position)
            if not tools.is_read(call.tool):
                self.writes[call.tool].append(position)
        self.call_groups: dict[int, CallGroup] = {}
        self.by_tool: dict[str, list[int]] = defaultdict(list)
        merged_positions: set[int] = set()
        for position, call in enumerate(trace.calls):
            if call.error is None and position not in merged_positions:
                repeat_rule = repeat_rules.get(call.tool)
                call_group = (
                    self._merge_repeated_calls(position, repeat_rule, merged_positions)
                    if repeat_rule
                    else CallGroup(position, [call], call.result)
                )
                self.call_groups[position] = call_group
                self.by_tool[call.tool].append(position)

    def can_embed_key(self, key: str) -> bool:
        """Return whether a workflow may contain `key`, a key of a result or of an argument."""
        return self.allow_constants or self._key_classifier.is_field_name(key)

    def _merge_repeated_calls(self, position: int, repeat_rule: RepeatRule, merged_positions: set[int]) -> CallGroup:
        first = self.trace.calls[position]
        call_group, results, end = CallGroup(position, [first], None), [first.result], self.find_next_write(position)
        while repeat_rule.should_continue(first.arguments, results):
            key = build_call_key(first.tool, repeat_rule.build_next_arguments(first.arguments, results))
            later = (
                call_position
                for call_position in self.iter_positions(key, position + 1, end)
                if self.trace.calls[call_position].error is None
            )
            if (next_position := next(later, None)) is None:
                call_group.is_complete = False
                break
            merged_positions.add(position := next_position)
            call_group.calls.append(self.trace.calls[position])
            results.append(call_group.calls[-1].result)
        call_group.value = repeat_rule.combine_results(results)
        return call_group

    def iter_positions(self, key: CallKey, start: int, end: int) -> Iterator[int]:
        return _iter_range(self.positions.get(key, ()), start, end)

    def iter_call_groups(self, tool: str, start: int, end: int) -> Iterator[CallGroup]:
        return (
            self.call_groups[call_position] for call_position in _iter_range(self.by_tool.get(tool, ()), start, end)
        )

    def find_next_write(self, start: int, excluded_tools: Collection[str] = ()) -> int:
        """Return the position of the first write from `start` on that is not in `excluded_tools`, or the call count."""
        end = len(self.trace.calls)
        for tool, positions in self.writes.items():
            if tool not in excluded_tools:
                end = next(_iter_range(positions, start, end), end)
        return end

    def list_writes_between(self, start: int, end: int) -> list[int]:
        """Return the sorted positions of the successful writes from `start` up to `end`."""
        write_positions = (
            call_position for positions in self.writes.values() for call_position in _iter_range(positions, start, end)
        )
        return sorted(call_position for call_position in write_positions if call_position in self.call_groups)


def index_traces(traces: Sequence[RunTrace], tools: TraceToolResolver, allow_constants: bool) -> list[IndexedTrace]:
    """Index `traces`, with the pagination and polling rules inferred from all of them."""
    repeat_rules = infer_repeat_rules(
        traces, tools.is_read, lambda key: allow_constants or tools.key_classifier.is_field_name(key)
    )
    indexed_traces = [IndexedTrace(trace, tools, repeat_rules, allow_constants) for trace in traces]
    finished: Counter[str] = Counter()
    for call_group in (
        call_group for indexed_trace in indexed_traces for call_group in indexed_trace.call_groups.values()
    ):
        finished[call_group.tool] += (len(call_group.calls) > 1) if call_group.is_complete else -1
    # Drop the rule of a tool if most traces stopped before its last page.
    retained_rules = {tool: repeat_rule for tool, repeat_rule in repeat_rules.items() if finished[tool] >= 0}
    return (
        indexed_traces
        if retained_rules == repeat_rules
        else [IndexedTrace(trace, tools, retained_rules, allow_constants) for trace in traces]
    )


def _iter_range(positions: Sequence[int], start: int, end: int) -> Iterator[int]:
    return (positions[index] for index in range(bisect_left(positions, start), bisect_left(positions, end)))
