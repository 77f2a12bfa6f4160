"""Align several traces of one task into one workflow IR, from the first call to the last."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

from toolplait.distill.binding import ArgumentBinder, ArgumentSample, get_argument_name
from toolplait.distill.naming import NameAllocator
from toolplait.distill.privacy import MIN_EVIDENCE_COUNT
from toolplait.distill.result_usage import ResultUsage
from toolplait.distill.step_proposals import (
    MIN_READ_RATIO,
    StepProposal,
    propose_loops,
    propose_single_call,
    rank_proposal,
)
from toolplait.distill.trace_index import CallGroup, IndexedTrace
from toolplait.distill.trace_matching import MISSING, LoopIteration, TraceMatch
from toolplait.distill.traces import DistillError
from toolplait.distill.value_specificity import count_distinct_values, is_identifier_name
from toolplait.distill.workflow_ir import (
    InputRef,
    LoopRef,
    ObjectBinding,
    StepCondition,
    ValueRef,
    WorkflowIR,
    is_nested_in,
    iter_refs_with_paths,
)

MAX_STEPS = 60


class TraceAlignment:
    """The workflow IR of several traces.

    `matches` has one entry per trace, in order. Calls in `dropped` are skipped.
    """

    def __init__(self, usage: Mapping[IndexedTrace, ResultUsage], dropped: Mapping[IndexedTrace, set[int]]) -> None:
        self.workflow_ir: WorkflowIR = ()
        self.matches = [
            TraceMatch(indexed_trace, 0, len(indexed_trace.trace.calls), consumed=frozenset(dropped[indexed_trace]))
            for indexed_trace in usage
        ]
        self._usage = usage
        self._used = {
            indexed_trace: result_usage.find_used_results(dropped[indexed_trace]) | result_usage.quoted
            for indexed_trace, result_usage in usage.items()
        }
        while tool := self._select_next_tool():
            if len(self.workflow_ir) == MAX_STEPS:
                raise DistillError(
                    f"These runs would need more than {MAX_STEPS} steps. Specify shorter runs of one task."
                )
            self._add_step(tool)

    def _is_write_tool(self, tool: str) -> bool:
        return any(tool in match.indexed_trace.writes for match in self.matches)

    def _iter_next_calls(self, match: TraceMatch) -> Iterator[CallGroup]:
        """Yield the candidate next calls of `match`: the reads before the next write, or else that write."""
        for index, call_group in enumerate(match.iter_remaining_calls()):
            is_write = call_group.tool in match.indexed_trace.writes
            if not is_write or index == 0:
                yield call_group
            if is_write:
                return

    def _select_next_tool(self) -> str | None:
        ready = [
            list(dict.fromkeys(call_group.tool for call_group in self._iter_next_calls(match)))
            for match in self.matches
        ]

        def get_sort_key(tool: str) -> tuple[bool, bool, int]:
            pairs = zip(self.matches, ready, strict=True)
            blocked = any(tool not in tools and next(match.iter_pending_calls(tool), None) for match, tools in pairs)
            return blocked, self._is_write_tool(tool), sum(tool in tools[1:] for tools in ready)

        tool = min((tools[0] for tools in ready if tools), key=get_sort_key, default=None)
        if tool and get_sort_key(tool)[:2] == (True, True):
            raise _build_write_order_error()
        return tool

    def _add_step(self, tool: str) -> None:
        calls = [(match, first) for match in self.matches if (first := self._find_first_call(match, tool))]
        is_write = self._is_write_tool(tool)
        for proposal in self._iter_proposals(calls, is_write):
            if self._try_apply_proposal(proposal, is_write):
                if not all(match.is_write_order_preserved(self.workflow_ir) for match in self.matches if is_write):
                    raise _build_write_order_error()
                return
        raise DistillError(
            f"The calls to {tool} have no consistent pattern in these runs. Specify fewer runs of one task."
        )

    def _find_first_call(self, match: TraceMatch, tool: str) -> CallGroup | None:
        """Return the next call to `tool`, preferring one whose result was used so that the traces stay aligned."""
        call_groups = [call_group for call_group in self._iter_next_calls(match) if call_group.tool == tool]
        used = (call_group for call_group in call_groups if call_group.position in self._used[match.indexed_trace])
        return next(used, call_groups[0]) if call_groups else None

    def _iter_proposals(self, calls: list[tuple[TraceMatch, CallGroup]], is_write: bool) -> Iterator[StepProposal]:
        loop_proposals = [
            proposal
            for proposal in propose_loops(self.workflow_ir, calls, is_write)
            if self._is_valid_loop(proposal, calls)
        ]
        tied_proposals = [
            proposal
            for proposal in loop_proposals
            if rank_proposal(self.workflow_ir, proposal) == rank_proposal(self.workflow_ir, loop_proposals[0])
        ]
        # A write is not put in a loop if a loop over another list explains the calls equally well.
        if not is_write or len({proposal.step.loop_stack for proposal in tied_proposals}) == 1:
            yield from loop_proposals
        yield from self._propose_input_loop(calls, is_write)
        yield propose_single_call(self.workflow_ir, calls, is_write)

    def _is_valid_loop(self, proposal: StepProposal, calls: list[tuple[TraceMatch, CallGroup]]) -> bool:
        counts, loop_stack = Counter(sample.match for sample in proposal.samples), proposal.step.loop_stack
        explained = {sample.call_group for sample in proposal.samples}
        if len(counts) < len(calls) or explained.isdisjoint(call_group for _, call_group in calls):
            return False
        loop_steps = [step for step in self.workflow_ir if is_nested_in(step.loop_stack, loop_stack)]
        if max(counts.values()) > 1 or any(step.conditions for step in loop_steps):
            return True
        return not proposal.skipped_count and bool(
            loop_steps or any(match.list_iterations(loop_stack) == [] for match in self.matches)
        )

    def _propose_input_loop(self, calls: list[tuple[TraceMatch, CallGroup]], is_write: bool) -> Iterator[StepProposal]:
        """Yield a step that calls the tool once per item of a list input, if that explains `calls`."""
        groups = {match: self._find_batch_calls(match, first) for match, first in calls}
        sizes = {len(group) for group in groups.values()}
        if len(sizes) == 1 and max(sizes) < MIN_EVIDENCE_COUNT:
            return
        varying = list(dict.fromkeys(name for group in groups.values() for name in _find_varying_arguments(group)))
        if not varying or any(
            name not in call_group.arguments for g in groups.values() for call_group in g for name in varying
        ):
            return
        is_single_argument = len(varying) == 1
        list_input = InputRef(len(self.workflow_ir), tuple(varying) if is_single_argument else (), "each")
        loop = LoopRef(ValueRef(list_input))

        def build_item(call_group: CallGroup) -> Any:
            return (
                call_group.arguments[varying[0]]
                if is_single_argument
                else {name: call_group.arguments[name] for name in varying}
            )

        samples = []
        for match in self.matches:
            match.inputs[list_input] = [build_item(call_group) for call_group in groups.get(match, ())]
            for index, call_group in enumerate(groups.get(match, ())):
                fixed_arguments = {name: value for name, value in call_group.arguments.items() if name not in varying}
                samples.append(
                    ArgumentSample(
                        match, LoopIteration((index,), (build_item(call_group),)), call_group, fixed_arguments
                    )
                )
        if fixed_bindings := ArgumentBinder(self.workflow_ir, (loop,), is_write).bind_fields(samples):
            item_bindings = tuple((name, ValueRef(loop, () if is_single_argument else (name,))) for name in varying)
            step = propose_single_call(self.workflow_ir, calls, is_write).step
            yield StepProposal(
                replace(step, arguments=ObjectBinding(item_bindings + fixed_bindings.entries), loop_stack=(loop,)),
                samples,
            )

    def _find_batch_calls(self, match: TraceMatch, first: CallGroup) -> list[CallGroup]:
        """Return the calls to the tool of `first` that depend on no result from `first` onward."""
        dependencies = self._usage[match.indexed_trace].dependencies
        group = [
            call_group
            for call_group in match.iter_pending_calls(first.tool)
            if max(dependencies[call_group.position], default=-1) < first.position <= call_group.position
        ]
        if count_distinct_values([call_group.arguments for call_group in group]) == len(group):
            return group
        return [*takewhile(lambda call_group: call_group.tool == first.tool, match.iter_remaining_calls())] or [first]

    def _try_apply_proposal(self, proposal: StepProposal, is_write: bool) -> bool:
        first_calls = {sample.match: sample.call_group for sample in reversed(proposal.samples)}
        expected_count = Counter(sample.match for sample in proposal.samples)
        for conditions, speculative in self._iter_condition_options(proposal, is_write):
            step = replace(proposal.step, conditions=conditions, speculative=speculative)
            advanced_matches = [match.match_step(step, first_calls.get(match)) for match in self.matches]
            pairs = zip(self.matches, advanced_matches, strict=True)
            if all(after and _has_consumed_calls(after, before, expected_count[before]) for before, after in pairs):
                self.workflow_ir, self.matches = (*self.workflow_ir, step), list(filter(None, advanced_matches))
                return True
        return False

    def _iter_condition_options(
        self, proposal: StepProposal, is_write: bool
    ) -> Iterator[tuple[tuple[StepCondition, ...], bool]]:
        """Yield `(conditions, is_speculative)` options for the proposed step, with the fewest conditions first."""
        step, step_index = proposal.step, len(self.workflow_ir)
        source_conditions = [
            condition for source in sorted(step.get_source_steps()) for condition in self.workflow_ir[source].conditions
        ]
        inherited = tuple(
            dict.fromkeys(
                condition for condition in source_conditions if self._is_condition_in_scope(condition, proposal)
            )
        )
        present = {sample.match for sample in proposal.samples}
        switch = StepCondition(InputRef(step_index, (), "switch"))
        for match in self.matches:
            match.inputs[switch.input] = match in present
        has_unread_pages = any(
            not call_group.is_complete
            for match in present
            for source in step.get_source_steps()
            for call_group in match.step_calls[source].values()
        )
        if not (is_write and step.loop_stack and has_unread_pages):
            yield inherited, False
            yield (*inherited, switch), False
        for earlier in dict.fromkeys(
            condition for earlier_step in self.workflow_ir for condition in earlier_step.conditions
        ):
            if earlier.item and earlier not in inherited and self._is_condition_in_scope(earlier, proposal):
                yield (*inherited, earlier), False
        useful = len(proposal.samples) >= MIN_READ_RATIO * (len(proposal.samples) + proposal.skipped_count)
        has_pending_writes = any(
            call_group.tool in match.indexed_trace.writes
            for match in self.matches
            for call_group in match.iter_remaining_calls()
        )
        if step.loop_stack and useful and not has_pending_writes:
            yield inherited if len(present) == len(self.matches) else (*inherited, switch), True
        if (choice := self._build_selection_condition(proposal)) and choice.selector:
            for match in self.matches:
                match_samples = (sample for sample in proposal.samples if sample.match is match)
                match.inputs[choice.input] = [
                    match.evaluate_binding(choice.selector, sample.iteration) for sample in match_samples
                ]
            yield (*inherited, choice), False

    def _build_selection_condition(self, proposal: StepProposal) -> StepCondition | None:
        """Return a condition that the caller selected the loop item.

        Return None if the item or an enclosing item has no identifier.
        """
        if (anchor := proposal.anchor) is None:
            return None
        step_index, parent_loops = len(self.workflow_ir), anchor.source.loop_stack[:-1]
        if not parent_loops:
            return StepCondition(InputRef(step_index, anchor.argument, "chosen"), anchor.source)
        parent_identifiers = [next(self._iter_item_identifiers(loop, proposal), None) for loop in parent_loops]
        names, identifiers = (
            NameAllocator(),
            [*filter(None, parent_identifiers), (get_argument_name(anchor.argument), anchor.source)],
        )
        fields = ObjectBinding(tuple((names.allocate_name([name], ()), ref) for name, ref in identifiers))
        return (
            StepCondition(InputRef(step_index, (), "chosen"), anchor.source, fields)
            if all(parent_identifiers)
            else None
        )

    def _iter_item_identifiers(self, loop: LoopRef, proposal: StepProposal) -> Iterator[tuple[str, ValueRef]]:
        """Yield `(name, reference)` pairs that identify the items of `loop`: the step's arguments first, then id
        fields.
        """
        step_refs, *earlier_refs = (
            [
                (get_argument_name(argument_path), ref)
                for argument_path, ref in iter_refs_with_paths(step.arguments)
                if argument_path and ref.root == loop
            ]
            for step in (proposal.step, *self.workflow_ir)
        )
        first = proposal.samples[0]
        item = first.match.evaluate_binding(ValueRef(loop), first.iteration)
        keys = filter(is_identifier_name, item if isinstance(item, dict) else ())
        ids = ((key, ValueRef(loop, (key,))) for key in keys if first.match.indexed_trace.can_embed_key(key))
        for name, ref in chain(sorted(step_refs, key=lambda pair: not is_identifier_name(pair[0])), ids, *earlier_refs):
            if all(_is_unique_per_iteration(match, ref) for match in self.matches):
                yield name, ref

    def _is_condition_in_scope(self, condition: StepCondition, proposal: StepProposal) -> bool:
        return condition.item is None or is_nested_in(proposal.step.loop_stack, condition.item.loop_stack)


def _is_unique_per_iteration(match: TraceMatch, ref: ValueRef) -> bool:
    iteration_values = [
        [row.indexes[:-1], match.evaluate_binding(ref, row)] for row in match.list_iterations(ref.loop_stack) or ()
    ]
    return all(value is not MISSING for _, value in iteration_values) and count_distinct_values(
        iteration_values
    ) == len(iteration_values)


def _has_consumed_calls(after: TraceMatch, before: TraceMatch, expected_count: int) -> bool:
    consumed_count = len(after.consumed) - len(before.consumed)
    return consumed_count >= expected_count if expected_count else consumed_count == 0


def _find_varying_arguments(group: Sequence[CallGroup]) -> list[str]:
    names = dict.fromkeys(name for call_group in group for name in call_group.arguments)
    return [
        name for name in names if count_distinct_values([call_group.arguments.get(name) for call_group in group]) > 1
    ]


def _build_write_order_error() -> DistillError:
    return DistillError("The writes in these runs have no consistent order. Specify runs that write in the same order.")
