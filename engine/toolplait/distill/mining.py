"""Mine traces for the few workflows that together save the most turns."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from toolplait_workflows.running.workflow import WorkflowProgram

from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.frequent_sequences import SequenceMiner, find_matches
from toolplait.distill.replay import ReplayResult, compile_workflow, replay_workflow
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.trace_index import IndexedTrace, index_traces
from toolplait.distill.trace_matching import TraceMatch
from toolplait.distill.traces import DistillError, RunTrace
from toolplait.distill.turn_savings import (
    TurnSavings,
    UsesByTrace,
    WorkflowMatch,
    compute_savings,
    compute_total_savings,
)
from toolplait.distill.workflow_writer import GeneratedWorkflow, GenerationOptions, generate_workflow

logger = logging.getLogger("toolplait")
DEFAULT_TOP = 10
DEFAULT_MIN_RUNS = 2


@dataclass(eq=False, slots=True)
class MinedWorkflow:
    """A mined workflow, with its uses in the traces and its savings."""

    candidate: WorkflowCandidate
    generated: GeneratedWorkflow
    program: WorkflowProgram
    uses: UsesByTrace = field(default_factory=dict)
    # The savings in addition to those of the workflows selected before it.
    marginal_savings: TurnSavings = field(default_factory=TurnSavings)
    example: tuple[TraceMatch, ReplayResult] | None = None

    @property
    def standalone_savings(self) -> TurnSavings:
        return compute_total_savings([self.uses])

    async def replay_matches(self, matches: Iterable[TraceMatch], tools: TraceToolResolver) -> UsesByTrace:
        """Replay the workflow on `matches`, and return the uses that complete and reproduce the recorded calls."""
        uses: dict[RunTrace, list[WorkflowMatch]] = defaultdict(list)
        for match in matches:
            replay_result = await replay_workflow(self.program, self.generated.build_arguments(match), match, tools)
            if replay_result.unexpected_writes:
                raise DistillError(
                    f"The workflow would call {replay_result.unexpected_writes[0]} where run "
                    f"{match.indexed_trace.trace.label} did not."
                )
            if replay_result.error is None and _is_consistent_replay(match, replay_result.matched):
                uses[match.indexed_trace.trace].append(
                    _build_use(match, replay_result.matched, replay_result.extra_reads)
                )
                self.example = self.example or (match, replay_result)
        return uses

    async def find_uses(self, traces: Sequence[RunTrace], tools: TraceToolResolver) -> UsesByTrace:
        """Return the uses of the workflow in `traces`, which must be traces that were not used for mining."""
        indexed_traces = [
            IndexedTrace(trace, tools, self.candidate.matches[0].indexed_trace.repeat_rules) for trace in traces
        ]
        return await self.replay_matches(find_matches(self.candidate.workflow_ir, indexed_traces), tools)


def _is_consistent_replay(match: TraceMatch, matched: set[int]) -> bool:
    """Return whether `matched` includes the first call of `match` and skips no write."""
    return match.start in matched and matched.issuperset(
        match.indexed_trace.list_writes_between(match.start, max(matched))
    )


def _build_use(match: TraceMatch, positions: Iterable[int], extra_reads: int) -> WorkflowMatch:
    calls = match.indexed_trace.trace.calls
    return WorkflowMatch(
        calls[match.start], frozenset(calls[position] for position in positions if position != match.start), extra_reads
    )


def _estimate_uses(candidate: WorkflowCandidate) -> UsesByTrace:
    uses: dict[RunTrace, list[WorkflowMatch]] = defaultdict(list)
    for match in candidate.matches:
        start = match.indexed_trace.trace.calls[match.start]
        calls = frozenset(
            call for call_groups in match.step_calls for call_group in call_groups.values() for call in call_group.calls
        )
        uses[match.indexed_trace.trace].append(WorkflowMatch(start, calls - {start}, match.unmatched_count))
    return uses


class _SelectedUses:
    """The uses and savings per trace of the workflows selected so far."""

    def __init__(self) -> None:
        self._uses: dict[RunTrace, list[WorkflowMatch]] = defaultdict(list)
        self._savings: dict[RunTrace, TurnSavings] = defaultdict(TurnSavings)

    def compute_gains(self, uses: UsesByTrace) -> list[TurnSavings]:
        """Return the change in savings for each trace where `uses` changes them."""
        changes = (
            compute_savings(trace, [*self._uses[trace], *trace_uses]) - self._savings[trace]
            for trace, trace_uses in uses.items()
        )
        return [change for change in changes if change != TurnSavings()]

    def add_uses(self, uses: UsesByTrace) -> None:
        for trace, trace_uses in uses.items():
            self._uses[trace] += trace_uses
            self._savings[trace] = compute_savings(trace, self._uses[trace])


async def mine_workflows(
    traces: Sequence[RunTrace],
    tools: TraceToolResolver,
    style: GenerationOptions,
    *,
    top: int = DEFAULT_TOP,
    min_runs: int = DEFAULT_MIN_RUNS,
    writes: bool = False,
) -> list[MinedWorkflow]:
    """Select up to `top` workflows greedily by marginal savings. A candidate is replayed only just before selection."""
    candidates = list(
        SequenceMiner(tools, writes, min_runs).iter_candidates(index_traces(traces, tools, style.constants))
    )
    selected_uses, selected = _SelectedUses(), list[MinedWorkflow]()
    verified: dict[int, MinedWorkflow] = {}

    def rank_candidate(index: int) -> tuple[tuple[int, ...], int, list[TurnSavings]]:
        gains = selected_uses.compute_gains(
            verified[index].uses if index in verified else _estimate_uses(candidates[index])
        )
        gain, workflow_ir = sum(gains, TurnSavings()), candidates[index].workflow_ir
        input_count = len({input_ref for step in workflow_ir for input_ref in step.list_inputs()})
        return (-gain.turns, -gain.program_calls, gain.extra_reads, input_count, len(workflow_ir)), index, gains

    heap = sorted(rank_candidate(index)[:2] for index in range(len(candidates)))
    while heap and len(selected) < top:
        # A gain rarely increases as other workflows are selected, so only the best one is recomputed.
        rank, index, gains = rank_candidate(heapq.heappop(heap)[1])
        if sum(gain.sort_key > (0, 0) for gain in gains) < min_runs or rank[:2] >= (0, 0):
            continue
        if heap and rank > heap[0][0]:
            heapq.heappush(heap, (rank, index))
        elif index not in verified:
            if mined := await _verify_candidate(candidates[index], tools, style):
                verified[index] = mined
                heapq.heappush(heap, (rank, index))
        else:
            mined = verified[index]
            mined.marginal_savings = sum(gains, TurnSavings())
            mined.generated = generate_workflow(
                mined.candidate, tools, style, {workflow.generated.name for workflow in selected}
            )
            if style.tests and mined.example:
                mined.generated.add_test(*mined.example)
            selected_uses.add_uses(mined.uses)
            selected.append(mined)
    return selected


async def _verify_candidate(
    candidate: WorkflowCandidate, tools: TraceToolResolver, style: GenerationOptions
) -> MinedWorkflow | None:
    try:
        generated = generate_workflow(candidate, tools, style)
        mined = MinedWorkflow(candidate, generated, compile_workflow(generated.name, generated.text, tools))
        mined.uses = await mined.replay_matches(candidate.matches, tools)
    except DistillError as error:
        logger.info("Skipped %s: %s", ", ".join(step.tool for step in candidate.workflow_ir), error)
        return None
    return mined
