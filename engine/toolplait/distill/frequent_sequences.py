"""Mine frequent call sequences: from each tool, extend a workflow IR with the calls that depend on its values."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

from toolplait.distill.binding import sample_items
from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.step_proposals import (
    MIN_READ_RATIO,
    LoopAnchor,
    StepProposal,
    find_anchors,
    pair_calls_with_iterations,
    propose_loops,
    propose_single_call,
)
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.trace_index import CallGroup, IndexedTrace
from toolplait.distill.trace_matching import MISSING, TraceMatch, resolve_path
from toolplait.distill.value_specificity import ValueSpecificity, count_distinct_values, get_specificity
from toolplait.distill.workflow_ir import InputRef, IRStep, WorkflowIR

MAX_SEQUENCE_LENGTH = 8
# These limits bound the work per tool, so that the total time is linear in the size of the history.
_MAX_EXPANSIONS_PER_TOOL = 24
_MAX_SAMPLES = 120
_LOOKAHEAD = 3
# A history mixes tasks, so the source of a read need not explain every call. Unexplained calls count as no saving.
_MIN_MATCH_RATIO = 0.9
_MIN_ANCHOR_RATIO = 2 / 3
type MatchedCalls = Sequence[tuple[TraceMatch, CallGroup]]


def extend_match(match: TraceMatch, workflow_ir: WorkflowIR, step: IRStep) -> TraceMatch | None:
    """Return `match` extended by `step`, or None if the trace lacks the calls of `step` or initial values for its
    inputs.
    """
    match = replace(
        match,
        end=match.indexed_trace.find_next_write(
            match.start, excluded_tools={included_step.tool for included_step in (*workflow_ir, step)}
        ),
    )
    first = next(match.iter_pending_calls(step.tool), None)
    advanced = match.match_step(step, first)
    if advanced is None or (advanced.unmatched_count and not advanced.step_calls[-1]):
        return None
    # A single write step must not match one of several writes: it would process only the first item of a list.
    if (
        workflow_ir
        and not step.loop_stack
        and step.tool in match.indexed_trace.writes
        and next(advanced.iter_pending_calls(step.tool), None)
    ):
        return None
    new_inputs = [
        input_ref
        for input_ref in step.list_inputs()
        if input_ref.step == len(workflow_ir) and input_ref not in step.constant_inputs
    ]
    if workflow_ir and new_inputs and first:
        earlier = [call_group for call_groups in match.step_calls for call_group in call_groups.values()]
        is_next = next(match.iter_remaining_calls()).calls[0].turn == first.calls[0].turn
        if not is_next or any(
            call_group.is_source_of(advanced.inputs.get(input_ref))
            for input_ref in new_inputs
            for call_group in earlier
        ):
            return None
    return advanced if advanced.is_write_order_preserved((*workflow_ir, step)) else None


def find_matches(workflow_ir: WorkflowIR, indexed_traces: Sequence[IndexedTrace]) -> Iterator[TraceMatch]:
    """Yield every match of `workflow_ir` in `indexed_traces`."""
    for start in _build_initial_matches(workflow_ir[0].tool, indexed_traces):
        match: TraceMatch | None = start
        for step_index, step in enumerate(workflow_ir):
            match = match and extend_match(match, workflow_ir[:step_index], step)
        if match:
            yield match


def _build_initial_matches(tool: str, indexed_traces: Sequence[IndexedTrace]) -> list[TraceMatch]:
    return [
        TraceMatch(indexed_trace, position, position + 1)
        for indexed_trace in indexed_traces
        for position in indexed_trace.by_tool.get(tool, ())
    ]


def count_runs(matches: Sequence[TraceMatch]) -> int:
    """Return the number of distinct traces in `matches`."""
    return len({match.indexed_trace for match in matches})


class SequenceMiner:
    """Finds call sequences that occur in at least `min_runs` traces."""

    def __init__(self, tools: TraceToolResolver, writes: bool, min_runs: int) -> None:
        self._tools, self._writes, self._min_runs = tools, writes, min_runs

    def iter_candidates(self, indexed_traces: Sequence[IndexedTrace]) -> Iterator[WorkflowCandidate]:
        by_tool: dict[str, list[IndexedTrace]] = defaultdict(list)
        for indexed_trace in indexed_traces:
            for tool in indexed_trace.by_tool:
                by_tool[tool].append(indexed_trace)
        for tool, tool_traces in sorted(by_tool.items()):
            if self._is_tool_allowed(tool) and len(tool_traces) >= self._min_runs:
                yield from self._expand_candidates_from_tool(tool, _build_initial_matches(tool, tool_traces))

    def _is_tool_allowed(self, tool: str) -> bool:
        return (self._writes or self._tools.is_read(tool)) and not self._tools.is_denied(tool)

    def _expand_candidates_from_tool(self, tool: str, starts: list[TraceMatch]) -> Iterator[WorkflowCandidate]:
        step = propose_single_call(
            (), [(match, match.indexed_trace.call_groups[match.start]) for match in starts], False
        ).step
        seed = WorkflowCandidate((step,), [advanced for match in starts if (advanced := extend_match(match, (), step))])
        if tool in starts[0].indexed_trace.repeat_rules:
            yield seed
        order, seen = count(), set()
        heap = [(0, next(order), seed)]
        for _ in range(_MAX_EXPANSIONS_PER_TOOL):
            for candidate in self._iter_extensions(heapq.heappop(heap)[2]) if heap else ():
                # The same steps in a different order consume the same calls.
                if (
                    consumed_hash := hash(tuple((match.indexed_trace, match.consumed) for match in candidate.matches))
                ) not in seen:
                    seen.add(consumed_hash)
                    yield candidate
                    if len(candidate.workflow_ir) < MAX_SEQUENCE_LENGTH:
                        heapq.heappush(
                            heap, (-sum(len(match.consumed) - 1 for match in candidate.matches), next(order), candidate)
                        )

    def _iter_extensions(self, candidate: WorkflowCandidate) -> Iterator[WorkflowCandidate]:
        following: dict[str, list[tuple[TraceMatch, CallGroup]]] = defaultdict(list)
        for match in candidate.matches:
            for tool, call_group in self._find_next_calls(match).items():
                following[tool].append((match, call_group))
        for tool, calls in following.items():
            if self._is_tool_allowed(tool) and count_runs([match for match, _ in calls]) >= self._min_runs:
                for extended in self._extend_candidate(
                    candidate, sample_items(calls, _MAX_SAMPLES), not self._tools.is_read(tool)
                ):
                    yield extended
                    # Nearly all traces continue with this step, so other continuations are found by extending it.
                    if len(extended.matches) >= _MIN_MATCH_RATIO * len(candidate.matches):
                        return

    def _find_next_calls(self, match: TraceMatch) -> dict[str, CallGroup]:
        next_calls: dict[str, CallGroup] = {}
        for call_group in islice(
            replace(match, end=len(match.indexed_trace.trace.calls)).iter_remaining_calls(), _LOOKAHEAD
        ):
            is_write = call_group.tool in match.indexed_trace.writes
            if is_write or call_group.position < match.end:
                next_calls.setdefault(call_group.tool, call_group)
            if is_write:
                break
        return next_calls

    def _extend_candidate(
        self, candidate: WorkflowCandidate, calls: MatchedCalls, is_write: bool
    ) -> Iterator[WorkflowCandidate]:
        workflow_ir, min_match_ratio = candidate.workflow_ir, 1 if is_write else _MIN_MATCH_RATIO
        if is_write:
            tools = {calls[0][1].tool, *(step.tool for step in workflow_ir)}
            calls = [
                (replace(match, end=match.indexed_trace.find_next_write(match.start, tools)), call_group)
                for match, call_group in calls
            ]
        for proposal in propose_loops(workflow_ir, calls, is_write, min_match_ratio):
            is_repeated = len(proposal.samples) > len({sample.match for sample in proposal.samples})
            is_existing_loop = any(step.loop_stack == proposal.step.loop_stack for step in workflow_ir)
            is_plausible = (is_repeated or is_existing_loop) and (
                proposal.anchor is None or _is_frequent_anchor(proposal.anchor, calls)
            )
            if is_plausible and (extended := self._evaluate_proposal(candidate, proposal, is_write)):
                yield extended
                return
        if extended := self._evaluate_proposal(
            candidate, propose_single_call(workflow_ir, calls, is_write, min_match_ratio), is_write
        ):
            yield extended
            return
        # The source of the value differs between traces.
        for anchor in find_anchors(workflow_ir, calls) if not is_write else ():
            if not anchor.source.loop_stack and _is_frequent_anchor(anchor, calls) and _has_only_keys(anchor):
                anchored_calls = [
                    (match, samples[0].call_group)
                    for match, call_group in calls
                    if (samples := pair_calls_with_iterations(match, call_group.tool, anchor)[0])
                ]
                if anchored_calls and (
                    extended := self._evaluate_proposal(
                        candidate, propose_single_call(workflow_ir, anchored_calls, is_write, min_match_ratio), is_write
                    )
                ):
                    yield extended

    def _evaluate_proposal(
        self, candidate: WorkflowCandidate, proposal: StepProposal, is_write: bool
    ) -> WorkflowCandidate | None:
        step, step_index = proposal.step, len(candidate.workflow_ir)

        def is_varying_input(input_ref: InputRef) -> bool:
            values = [
                resolve_path(sample.value, input_ref.argument)
                if input_ref.step == step_index
                else sample.match.inputs.get(input_ref, MISSING)
                for sample in proposal.samples
            ]
            return count_distinct_values([None if value is MISSING else value for value in values]) > 1

        constant_inputs = frozenset(input_ref for input_ref in step.list_inputs() if not is_varying_input(input_ref))
        new = [input_ref.step == step_index for input_ref in step.list_inputs() if input_ref not in constant_inputs]
        # A call that uses no earlier result belongs to the sequence only if most of its inputs are shared with it.
        if not step.get_source_steps() and (
            2 * sum(new) >= len(new) or any(step.tool == earlier_step.tool for earlier_step in candidate.workflow_ir)
        ):
            return None
        step = replace(step, speculative=bool(proposal.skipped_count) and not is_write, constant_inputs=constant_inputs)
        matches = [
            advanced for match in candidate.matches if (advanced := extend_match(match, candidate.workflow_ir, step))
        ]
        matches_with_calls = [match for match in matches if match.step_calls[-1]]
        matched_count, extra_count = (
            sum(len(match.step_calls[-1]) for match in matches_with_calls),
            sum(match.unmatched_count for match in matches_with_calls),
        )
        has_support = count_runs(matches_with_calls) >= self._min_runs and matched_count >= MIN_READ_RATIO * (
            matched_count + extra_count
        )
        return (
            WorkflowCandidate((*candidate.workflow_ir, step), matches)
            if has_support and (not is_write or len(matches) == len(candidate.matches))
            else None
        )


def _has_only_keys(anchor: LoopAnchor) -> bool:
    """Return whether the path of `anchor` has only keys. Unlike a list index, a key is stable across traces."""
    return all(isinstance(segment, str) for segment in anchor.source.path)


def _is_frequent_anchor(anchor: LoopAnchor, calls: MatchedCalls) -> bool:
    """Return whether `anchor` explains enough of `calls`, ignoring those whose value came from another result."""
    explained_count = unexplained_count = 0
    for match, call_group in calls:
        value = resolve_path(call_group.arguments, anchor.argument)
        if pair_calls_with_iterations(match, call_group.tool, anchor)[0]:
            explained_count += 1
        elif value is MISSING or get_specificity(value) <= ValueSpecificity.SMALL:
            unexplained_count += 1
        else:
            unexplained_count += not any(
                earlier_call.is_source_of(value)
                for call_groups in match.step_calls
                for earlier_call in call_groups.values()
            )
    return explained_count >= _MIN_ANCHOR_RATIO * (explained_count + unexplained_count)
