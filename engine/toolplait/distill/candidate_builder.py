"""Build a workflow candidate from runs of one task, omitting failed and unused calls."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from toolplait.core.formatting import format_count
from toolplait.distill.alignment import TraceAlignment
from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.result_usage import ResultUsage
from toolplait.distill.trace_index import CallGroup, CallKey, IndexedTrace, build_call_key
from toolplait.distill.traces import DistillError
from toolplait.distill.value_specificity import iter_leaves


def build_candidate(indexed_traces: Sequence[IndexedTrace]) -> tuple[WorkflowCandidate, list[str]]:
    """Return the candidate for `indexed_traces`, and a note for each kind of call that the candidate omits."""
    _validate_same_task(indexed_traces)
    usage = {indexed_trace: ResultUsage(indexed_trace) for indexed_trace in indexed_traces}
    dropped = {indexed_trace: _find_repeated_reads(indexed_trace) for indexed_trace in indexed_traces}
    repeated = Counter(
        indexed_trace.call_groups[position].tool
        for indexed_trace in indexed_traces
        for position in dropped[indexed_trace]
    )
    unused: Counter[str] = Counter()
    while True:
        aligned = TraceAlignment(usage, dropped)
        candidate = WorkflowCandidate(aligned.workflow_ir, aligned.matches)
        if not (steps := _StepUsageAnalysis(candidate, usage, dropped).find_unused_steps()):
            break
        for match, call_group in (step_call for step in steps for step_call in candidate.list_step_calls(step)):
            unused[call_group.tool] += call_group.position not in dropped[match.indexed_trace]
            dropped[match.indexed_trace].add(call_group.position)
    if (
        not any(step.loop_stack or step.tool in indexed_traces[0].repeat_rules for step in candidate.workflow_ir)
        and len(candidate.workflow_ir) < 2
    ):
        remainder = f"one call to {candidate.workflow_ir[0].tool}" if candidate.workflow_ir else "nothing"
        raise DistillError(f"These runs reduce to {remainder}, so a workflow would save no turn.")
    failed = Counter(
        call.tool for indexed_trace in indexed_traces for call in indexed_trace.trace.calls if call.error is not None
    )
    notes = [
        f"Omitted {format_count(count, kind + ' call')} to {tool}."
        for kind, counts in (("failed", failed), ("repeated", repeated), ("unused", unused))
        for tool, count in counts.items()
    ]
    return replace(
        candidate, intermediate_steps=_StepUsageAnalysis(candidate, usage, dropped).find_intermediate_steps()
    ), notes


def _validate_same_task(indexed_traces: Sequence[IndexedTrace]) -> None:
    common_tools = set(indexed_traces[0].by_tool)
    for indexed_trace in indexed_traces:
        if not indexed_trace.call_groups:
            raise DistillError(
                f"Run {indexed_trace.trace.label} has no successful call, so no workflow can be inferred from it."
            )
        if not (common_tools := common_tools & indexed_trace.by_tool.keys()):
            raise DistillError(
                f"Run {indexed_trace.trace.label} shares no tool with all the runs before it. Specify runs of one task."
            )


def _find_repeated_reads(indexed_trace: IndexedTrace) -> set[int]:
    """Return the positions of reads that returned the same value as an identical earlier read, with no write in
    between.
    """
    repeated: set[int] = set()
    seen: dict[CallKey, CallGroup] = {}
    for position, call_group in indexed_trace.call_groups.items():
        if call_group.tool in indexed_trace.writes:
            seen = {}
        elif (
            first := seen.setdefault(build_call_key(call_group.tool, call_group.arguments), call_group)
        ) is not call_group:
            repeated |= {position} if first.value == call_group.value else set()
    return repeated


class _StepUsageAnalysis:
    """Finds unused steps.

    A read whose usage is uncertain is retained, because removing a required read would break the workflow.
    """

    def __init__(
        self,
        candidate: WorkflowCandidate,
        usage: Mapping[IndexedTrace, ResultUsage],
        dropped: Mapping[IndexedTrace, set[int]],
    ) -> None:
        self._candidate, self._workflow_ir = candidate, candidate.workflow_ir
        dependency_positions = {
            indexed_trace: result_usage.find_used_results(dropped[indexed_trace])
            for indexed_trace, result_usage in usage.items()
        }
        self._writes = [
            n
            for n, step in enumerate(self._workflow_ir)
            if any(step.tool in indexed_trace.writes for indexed_trace in usage)
        ]
        self._sources = {source for step in self._workflow_ir for source in step.get_source_steps()}
        self._dependencies = self._find_steps_at_positions(dependency_positions)
        self._quoted = self._find_steps_at_positions(
            {indexed_trace: result_usage.quoted for indexed_trace, result_usage in usage.items()}
        )
        self._quotable = self._find_steps_at_positions(
            {indexed_trace: result_usage.quotable for indexed_trace, result_usage in usage.items()}
        )
        self._has_answers = all(indexed_trace.trace.answer is not None for indexed_trace in usage)

    def _find_steps_at_positions(self, positions: Mapping[IndexedTrace, set[int]]) -> set[int]:
        return {
            step
            for step in range(len(self._workflow_ir))
            if any(
                call_group.position in positions[match.indexed_trace]
                for match, call_group in self._candidate.list_step_calls(step)
            )
        }

    def find_unused_steps(self) -> list[int]:
        used = {*self._writes, *self._sources, *self._dependencies, *self._quoted}
        return [
            step
            for step in range(len(self._workflow_ir))
            if step not in used and not self._is_step_possibly_required(step)
        ]

    def _is_step_possibly_required(self, step_index: int) -> bool:
        step = self._workflow_ir[step_index]
        if any(condition.input.kind == "switch" for condition in step.conditions):
            return False
        other_inputs = (
            input_ref
            for other_step in self._workflow_ir
            if other_step is not step
            for input_ref in other_step.list_inputs()
        )
        is_connected = bool(step.get_source_steps() or set(step.list_inputs()).intersection(other_inputs))
        if later_writes := [self._workflow_ir[write] for write in self._writes if write > step_index]:
            # The read may have determined whether to write.
            return is_connected and any(write.conditions for write in later_writes)
        if step.loop_stack or step.tool in self._candidate.matches[0].indexed_trace.repeat_rules:
            return True
        if self._quoted - self._sources:
            values = (
                leaf
                for _, call_group in self._candidate.list_step_calls(step_index)
                for _, leaf in iter_leaves(call_group.value)
            )
            # Numbers and booleans can affect an answer that does not quote them.
            return is_connected and (
                step_index not in self._quotable or any(isinstance(value, int | float) for value in values)
            )
        last_used = max({*self._writes, *self._sources}, default=-1)
        return is_connected or (
            step_index > last_used and (last_used < 0 or step_index == len(self._workflow_ir) - 1 == last_used + 1)
        )

    def find_intermediate_steps(self) -> frozenset[int]:
        if not self._has_answers or not self._writes or any(step.conditions for step in self._workflow_ir):
            return frozenset()
        return frozenset(step for step in self._sources - self._quoted - {*self._writes} if step < self._writes[-1])
